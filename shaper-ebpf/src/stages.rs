//! Makes each of the core's rarer stages a global function, which the verifier checks only once.

use shaper_common::cpu::Cpu;
use shaper_common::decide::Hook;
use shaper_common::policy::Bank;
use shaper_common::rule::Rule;
use shaper_common::stages::{Stages, direct};
use shaper_common::table::{Grouping, Shape};
use shaper_common::verdict::Verdict;

use crate::maps::Maps;

/// A global function takes references as pointers, and must allow for their being null.
macro_rules! global_stages {
    ($(fn $name:ident($($reference:ident: $target:ty),*; $($number:ident: $kind:ty),*) -> $result:ty = $never:expr;)*) => {
        impl Stages<'static> for Maps {$(
            #[inline(always)]
            fn $name(self, cpu: &mut Cpu, $($reference: &$target,)* $($number: $kind),*) -> $result {
                #[unsafe(no_mangle)]
                #[inline(never)]
                fn $name(cpu: *mut Cpu, $($reference: *const $target,)* $($number: $kind),*) -> $result {
                    // SAFETY: the only caller, below, passes references.
                    let references = unsafe { (cpu.as_mut(), $($reference.as_ref()),*) };
                    let (Some(cpu), $(Some($reference)),*) = references else { return $never };
                    direct::$name(Maps, cpu, $($reference,)* $($number),*)
                }
                $name(cpu, $($reference,)* $($number),*)
            }
        )*}
    };
}

global_stages! {
    fn select(;) -> u32 = 0;
    fn plan_rule(;) -> u32 = 0;
    fn seat_source(bank: Bank, rule: Rule;) -> u32 = u32::MAX;
    fn admit(shape: Shape, grouping: Grouping; hash: u64) -> u32 = u32::MAX;
    fn greet(rule: Rule; slot: u32) -> u32 = 0;
    fn judge(; slot: u32, hook: Hook) -> Verdict = Verdict::Pass;
    fn advance_windows(rule: Rule; slot: u32) -> u32 = 0;
    fn seat_subnet(bank: Bank, rule: Rule;) -> u32 = u32::MAX;
    fn take_subnet(rule: Rule; slot: u32) -> Verdict = Verdict::Pass;
    fn take_total(rule: Rule; slot: u32) -> Verdict = Verdict::Pass;
    fn strike(rule: Rule; slot: u32) -> u32 = 0;
}
