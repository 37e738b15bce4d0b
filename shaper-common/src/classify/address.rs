//! The lists, and the rules that name a source.

use bytemuck::must_cast_ref;

use super::clause::first_match;
use crate::abi::{
    DEADLINES_IN_BLOCK, Deadlines, Memory, Nanos, Packet, PrefixFilter, RuleId, SlotHeader, Trees,
};

#[inline(always)]
pub fn may_be_listed(filter: &PrefixFilter, packet: &Packet) -> bool {
    let bit = PrefixFilter::bit(packet.source[0], packet.is_ipv6());
    filter.0[bit / 64] >> (bit % 64) & 1 != 0
}

/// The list or the rule that takes the packet for its source, or else `default`.
#[inline(always)]
pub fn by_address<'m>(
    memory: impl Memory<'m>,
    policy: &SlotHeader,
    packet: &Packet,
    now: Nanos,
) -> RuleId {
    let block = |array, index| memory.block(array, index);
    let listed = RuleId(policy.lists.find(block, packet));
    if listed == RuleId::ALLOW {
        return listed;
    }
    let timed = policy.timed.find(block, packet);
    if timed != 0
        && let Some(block) = block(policy.timed.array, timed / DEADLINES_IN_BLOCK as u32)
    {
        let all: &[Deadlines; DEADLINES_IN_BLOCK] = must_cast_ref(block);
        let deadlines = &all[timed as usize % DEADLINES_IN_BLOCK];
        if now < deadlines.allowed_until {
            return RuleId::ALLOW;
        }
        if now < deadlines.denied_until {
            return RuleId::DENY;
        }
    }
    if listed == RuleId::DENY {
        return listed;
    }
    match policy.rules.find(block, packet) {
        rule if rule & Trees::CLAUSES == 0 => RuleId(rule),
        first => first_match(memory, policy.rules.array, first & !Trees::CLAUSES, packet),
    }
}
