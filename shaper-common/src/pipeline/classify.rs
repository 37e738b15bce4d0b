//! Finds the frame's list or rule.

use super::attempt::Attempt;
use super::subprograms::Subprograms;
use crate::abi::bits::rolled;
use crate::abi::{Cpu, Fork, Packet, RuleId};
use crate::classify::{by_fields, is_rule, may_be_listed};
use crate::packet::Kind;

#[inline(always)]
pub(super) fn classify<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    (kind, own): (Kind, &Packet),
    attempt: Attempt,
) -> Option<RuleId> {
    if kind != Kind::Ip {
        return Some(RuleId::LINK);
    }
    let Some(policy) = memory.slot(cpu.tick.slot) else { return Some(RuleId::DEFAULT) };
    if may_be_listed(&policy.filter, attempt.packet(own, cpu)) {
        attempt.rarely()?;
        cpu.frame.rule = RuleId(memory.match_source(cpu));
        for _ in rolled(Fork::MAX_STEPS) {
            if is_rule(cpu.frame.rule.0) {
                break;
            }
            memory.follow_link(cpu);
        }
        let rule = cpu.frame.rule;
        if rule != RuleId::DEFAULT {
            return Some(rule);
        }
    }
    Some(by_fields(&policy.fields, cpu.tick.features, attempt.packet(own, cpu)))
}
