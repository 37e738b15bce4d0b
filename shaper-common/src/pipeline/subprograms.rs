//! The way from the stages to their rare work.
//!
//! The verifier walks an ordinary function again for every path that calls it, and these would take
//! it past its limit. It checks a global function once. A generic function cannot be global, so the
//! stages call each through this trait, and the eBPF crate puts a global function in between. Such a
//! function takes only pointers and plain numbers, and must return a number.

use super::rare::{self, Ruling, Weighing};
use crate::abi::{Cpu, Memory, Verdict};

/// Hands the signatures of the subprograms to the macro `$each`.
#[macro_export]
macro_rules! with_subprograms {
    ($each:ident) => {
        $each! {
            fn begin_tick(cpu; key: u64, direction: u32) -> u32 = 0;
            fn load_rule(cpu;) -> u32 = 0;
            fn add_to_profile(cpu;) -> u32 = 0;
            fn match_source(cpu; is_past_drops: u32) -> u32 = 0;
            fn follow_link(cpu;) -> u32 = 0;
            fn admit(cpu; hash: u64, id: u64, was_drawn: u32) -> u32 = u32::MAX;
            fn refresh_source(cpu; index: u32) -> u32 = 0;
            fn refresh_subnet(cpu; index: u32) -> u32 = 0;
            fn refund(cpu; index: u32) -> u32 = 0;
            fn surcharge(cpu; index: u32) -> u32 = 0;
            fn note_offence(cpu; index: u32) -> u32 = 0;
            fn note_refusal(cpu; share: u32, status: u64) -> u32 = 0;
            fn depth_share_of(cpu; index: u32, status: u64) -> u32 = 0;
            fn weigh(cpu; share: u32, status: u64) -> Weighing = Weighing::Refused;
            fn charge_opening(cpu;) -> u32 = 0;
            fn note_cookie(cpu; index: u32) -> u32 = 0;
            fn accept_cookie(cpu;) -> u32 = 0;
            fn fills_queue(cpu; index: u32) -> u32 = 0;
            fn establish(cpu;) -> u32 = 0;
            fn regulate(cpu; index: u32, only_looks: u32) -> Ruling = Ruling::Go;
            fn enqueue(cpu; index: u32, spent_packets: i64, spent_bytes: i64) -> Verdict = Verdict::Pass;
            fn count_shared(cpu; packets: u32, bytes: u32) -> u32 = 0;
            fn flush_drops(cpu; index: u32) -> u32 = 0;
            fn count_in_detail(; index: u32, is_refused: u32, mark: u32, packets: u64, bytes: u64) -> u32 = 0;
        }
    };
}

macro_rules! declare {
    ($(fn $name:ident($($cpu:ident)?; $($number:ident: $kind:ty),*) -> $result:ty = $never:expr;)*) => {
        /// Each method's default is the function of the same name in [`rare`].
        pub trait Subprograms<'m>: Memory<'m> {$(
            fn $name(self, $($cpu: &mut Cpu,)? $($number: $kind),*) -> $result {
                rare::$name(self, $($cpu,)? $($number),*)
            }
        )*}
    };
}

with_subprograms!(declare);
