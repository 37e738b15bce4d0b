//! Finds the frame's list or rule.

use super::attempt::Attempt;
use super::subprograms::Subprograms;
use crate::abi::{Cpu, Packet, RuleId};
use crate::classify::{by_fields, may_be_listed};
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
        let rule = RuleId(memory.match_address(cpu));
        if rule != RuleId::DEFAULT {
            return Some(rule);
        }
    }
    Some(by_fields(&policy.fields, cpu.tick.features, attempt.packet(own, cpu)))
}
