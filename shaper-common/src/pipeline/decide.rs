//! The one way through the core.

use super::attempt::Attempt;
use super::input::{Hook, Input};
use super::judge::Case;
use super::subprograms::Subprograms;
use super::{classify, count, judge, look_up, parse, tick};
use crate::abi::{Cpu, Fate, Features, RuleFlags, RuleId, Verdict};
use crate::packet::Kind;

/// Decides and counts a frame. Only a first attempt gives none, and only a final one leaves
/// the details in `cpu.frame`.
#[inline(always)]
pub fn decide<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    input: &impl Input,
    attempt: Attempt,
) -> Option<Verdict> {
    let hook = input.hook();
    let tick_key = tick::check(memory, cpu, hook, attempt);
    if hook == Hook::Egress && !cpu.tick.features.contains(Features::OUT) {
        return Some(Verdict::NotMine);
    }
    // The parser is compiled into each arm, so that a policy of one rule reads no ports.
    let (kind, packet, size, rule) = if cpu.tick.features.contains(Features::CLASSIFY) {
        let (kind, packet, size) = parse::parse(cpu, input, true, attempt)?;
        (kind, packet, size, classify::classify(memory, cpu, (kind, &packet), attempt)?)
    } else {
        let has_flows = attempt == Attempt::Final && cpu.tick.features.intersects(Features::QUEUES);
        let (kind, packet, size) =
            parse::parse(cpu, input, has_flows || input.is_merged(), attempt)?;
        (kind, packet, size, if kind == Kind::Ip { RuleId::DEFAULT } else { RuleId::LINK })
    };
    if !tick::check_rule(memory, cpu, (tick_key, rule), hook, attempt)? {
        return Some(Verdict::NotMine);
    }
    if attempt == Attempt::Final && cpu.rule(rule).flags.contains(RuleFlags::PER_DESTINATION) {
        cpu.frame.packet.swap_addresses();
    }
    let case = Case { rule, packet: &packet, source: None, size, hook, attempt };
    if kind == Kind::NotIp {
        count::for_rule(memory, cpu, case, Fate::Passed, Verdict::Pass);
        return Some(Verdict::Pass);
    }
    // Each arm gets its own copy of the last two stages. Joined, they would carry a source that may
    // be missing, and the verifier refuses to move a register that was never written.
    match look_up::source(memory, cpu, rule, &packet, attempt)? {
        Some(source) => conclude(memory, cpu, Case { source: Some(source), ..case }),
        None => conclude(memory, cpu, case),
    }
}

#[inline(always)]
fn conclude<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    case: Case<'_, 'm, M>,
) -> Option<Verdict> {
    Some(match judge::judge(memory, cpu, case)? {
        Verdict::NotMine => Verdict::NotMine,
        verdict => count::count(memory, cpu, case, verdict),
    })
}
