//! The one way through the core.

use super::input::{Hook, Input};
use super::judge::Case;
use super::subprograms::Subprograms;
use super::{classify, count, judge, look_up, parse, tick};
use crate::abi::{Conditions, Cpu, Verdict};
use crate::packet::Kind;

/// Decides and counts a frame, and leaves the details in `cpu.frame`.
#[inline(always)]
pub fn decide<'m>(memory: impl Subprograms<'m>, cpu: &mut Cpu, input: &impl Input) -> Verdict {
    tick::check(memory, cpu);
    let (kind, size) = parse::parse(cpu, input);
    let rule = classify::classify(memory, cpu, kind);
    tick::check_rule(memory, cpu, rule);

    let hook = input.hook();
    let here =
        if hook == Hook::Xdp { Conditions::DECIDED_IN_XDP } else { Conditions::DECIDED_IN_TC };
    if !cpu.rule(rule).conditions.contains(here) {
        core::hint::cold_path();
        return Verdict::NotMine;
    }
    if kind == Kind::NotIp {
        core::hint::cold_path();
        return count::for_rule(memory, cpu, rule, size, Verdict::Pass);
    }

    // Each arm gets its own copy of the last two stages. Joined, they would carry a source that may
    // be missing, and the verifier refuses to move a register that was never written.
    match look_up::source(memory, cpu, rule) {
        Some(source) => conclude(memory, cpu, Case { rule, source: Some(source), size, hook }),
        None => conclude(memory, cpu, Case { rule, source: None, size, hook }),
    }
}

#[inline(always)]
fn conclude<'m>(memory: impl Subprograms<'m>, cpu: &mut Cpu, case: Case<'m>) -> Verdict {
    let verdict = judge::judge(memory, cpu, case);
    if verdict == Verdict::NotMine {
        return verdict;
    }
    let source = case.source.map(|source| source.found);
    count::for_source(memory, cpu, case.rule, source, case.size, verdict);
    count::for_rule(memory, cpu, case.rule, case.size, verdict)
}
