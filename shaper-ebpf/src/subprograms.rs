//! Makes each of the core's subprograms a global function, which the verifier checks only once.

use shaper_common::abi::{Cpu, Verdict};
use shaper_common::pipeline::Subprograms;
use shaper_common::pipeline::rare::{self, Ruling, Weighing};

use crate::maps::Maps;

/// A global function takes a reference as a pointer, and must allow for its being null.
macro_rules! make_global {
    ($(fn $name:ident($($cpu:ident)?; $($number:ident: $kind:ty),*) -> $result:ty = $never:expr;)*) => {
        impl Subprograms<'static> for Maps {$(
            #[inline(always)]
            fn $name(self, $($cpu: &mut Cpu,)? $($number: $kind),*) -> $result {
                #[unsafe(no_mangle)]
                #[inline(never)]
                fn $name($($cpu: *mut Cpu,)? $($number: $kind),*) -> $result {
                    $(
                        // SAFETY: the only caller, below, passes a reference.
                        let Some($cpu) = (unsafe { $cpu.as_mut() }) else { return $never };
                    )?
                    rare::$name(Maps, $($cpu,)? $($number),*)
                }
                $name($($cpu,)? $($number),*)
            }
        )*}
    };
}

shaper_common::with_subprograms!(make_global);
