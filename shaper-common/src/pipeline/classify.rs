//! Finds the frame's list or rule.

use super::subprograms::Subprograms;
use crate::abi::{Cpu, Features, RuleId};
use crate::classify::{by_fields, may_be_listed};
use crate::packet::Kind;

#[inline(always)]
pub(super) fn classify<'m>(memory: impl Subprograms<'m>, cpu: &mut Cpu, kind: Kind) -> RuleId {
    if kind != Kind::Ip {
        core::hint::cold_path();
        return RuleId::LINK;
    }
    if !cpu.tick.features.contains(Features::CLASSIFY) {
        return RuleId::DEFAULT;
    }
    let Some(policy) = memory.slot(cpu.tick.slot) else { return RuleId::DEFAULT };
    if may_be_listed(&policy.filter, &cpu.frame.packet) {
        core::hint::cold_path();
        let rule = RuleId(memory.match_address(cpu));
        if rule != RuleId::DEFAULT {
            return rule;
        }
    }
    by_fields(&policy.fields, cpu.tick.features, &cpu.frame.packet)
}
