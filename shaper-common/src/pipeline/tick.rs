//! Keeps the tick cache true: it lapses with each kernel tick, and with each commit.

use core::hint::cold_path;

use super::subprograms::Subprograms;
use crate::abi::{Cpu, RuleId};

#[inline(always)]
pub(super) fn check<'m>(memory: impl Subprograms<'m>, cpu: &mut Cpu) {
    let commits = memory.head().map_or(0, |head| head.commits.get());
    let key = memory.tick().wrapping_add(commits);
    if key != cpu.tick.key {
        cold_path();
        memory.begin_tick(cpu, key);
    }
}

#[inline(always)]
pub(super) fn check_rule<'m>(memory: impl Subprograms<'m>, cpu: &mut Cpu, rule: RuleId) {
    cpu.frame.rule = rule;
    if cpu.rule(rule).key != cpu.tick.generation + u64::from(rule.0) {
        cold_path();
        memory.load_rule(cpu);
    }
}
