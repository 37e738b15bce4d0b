//! The one way through the core.

use super::attempt::Attempt;
use super::input::{Hook, Input};
use super::judge::Case;
use super::subprograms::Subprograms;
use super::{classify, count, judge, look_up, parse, sockets, tick};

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
        (kind, packet, size, classify::classify(memory, cpu, input, (kind, &packet), attempt)?)
    } else {
        let has_flows = attempt == Attempt::Final && cpu.tick.features.intersects(Features::QUEUES);
        let (kind, packet, size) =
            parse::parse(cpu, input, has_flows || input.is_merged(), attempt)?;
        (kind, packet, size, if kind == Kind::Ip { RuleId::DEFAULT } else { RuleId::LINK })
    };
    if !tick::check_rule(memory, cpu, (tick_key, rule), input, attempt)? {
        return Some(Verdict::NotMine);
    }
    let mut is_free = kind == Kind::NotIp;
    if attempt == Attempt::Final && hook != Hook::Egress && kind == Kind::Ip {
        let is_for_tc =
            |cpu: &Cpu| hook == Hook::Xdp && cpu.rule(rule).flags.contains(RuleFlags::QUEUED);
        is_free = sockets::is_free_reply(cpu, input, rule);
        match (is_for_tc(cpu), is_free) {
            (true, true) => return Some(Verdict::NotMine),
            (false, false) => sockets::welcome(memory, cpu, input, rule),
            _ => {}
        }
    }
    if attempt == Attempt::Final && cpu.rule(rule).flags.contains(RuleFlags::PER_DESTINATION) {
        cpu.frame.packet.swap_addresses();
    }
    let case = Case { rule, packet: &packet, source: None, size, hook, attempt };
    if is_free {
        count::for_rule(memory, cpu, case, Fate::Passed, Verdict::Pass);
        return Some(Verdict::Pass);
    }
    // Each arm gets its own copy of the last two stages. Joined, they would carry a source that may
    // be missing, and the verifier refuses to move a register that was never written.
    match look_up::source(memory, cpu, rule, &packet, attempt)? {
        Some(source) => conclude(memory, cpu, input, Case { source: Some(source), ..case }),
        None => conclude(memory, cpu, input, case),
    }
}

#[inline(always)]
fn conclude<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    input: &impl Input,
    case: Case<'_, 'm, M>,
) -> Option<Verdict> {
    let mut verdict = judge::judge(memory, cpu, input, case)?;
    if verdict == Verdict::NotMine {
        return Some(verdict);
    }
    if case.attempt == Attempt::Final && case.hook != Hook::Egress {
        verdict = sockets::answer(memory, cpu, input, case.index(), verdict);
    }
    Some(count::count(memory, cpu, case, verdict))
}
