//! The lists, and the rules that name an address.

use bytemuck::must_cast_ref;

use super::clause::first_match;
use crate::abi::{
    Block, Cpu, DEADLINES_IN_BLOCK, Deadlines, Direction, Features, Fork, Memory, Packet,
    PrefixFilter, RuleId, SlotHeader, Tick, Trees,
};

#[inline(always)]
pub fn may_be_listed(filter: &PrefixFilter, packet: &Packet) -> bool {
    let bit = PrefixFilter::bit(packet.source[0], packet.is_ipv6());
    filter.0[bit / 64] >> (bit % 64) & 1 != 0
}

/// The id of the list that has the packet's source, or else the link to the rules for that source.
/// If the policy has rules with `drop`, that is to those until the search `is_past_drops`.
#[inline(always)]
pub fn by_source<'m>(
    memory: impl Memory<'m>,
    policy: &SlotHeader,
    packet: &Packet,
    tick: &Tick,
    is_past_drops: bool,
) -> u32 {
    let block = |array, index| memory.block(array, index);
    let find = |trees: &Trees| trees.find(block, &packet.source, packet.is_ipv6());
    if is_past_drops {
        return find(&policy.rules);
    }
    let mut listed = RuleId(find(&policy.lists));
    if listed == RuleId::ALLOW {
        return listed.0;
    }
    let timed = find(&policy.timed);
    if timed != 0
        && let Some(block) = block(policy.timed.array, timed / DEADLINES_IN_BLOCK as u32)
    {
        let all: &[Deadlines; DEADLINES_IN_BLOCK] = must_cast_ref(block);
        let deadlines = &all[timed as usize % DEADLINES_IN_BLOCK];
        if tick.now < deadlines.allowed_until {
            return RuleId::ALLOW.0;
        }
        if tick.now < deadlines.denied_until {
            listed = RuleId::DENY;
        }
    }
    if listed == RuleId::DENY && tick.direction.get() == Direction::In {
        return listed.0;
    }
    if !tick.features.contains(Features::DROPS) {
        return find(&policy.rules);
    }
    let root = if packet.is_ipv6() { policy.drop_roots[1] } else { policy.drop_roots[0] };
    Trees::descend(block, policy.rules.array, root, &packet.source, packet.is_ipv6())
}

/// Whether a link is the id of a rule, and not a step towards one.
#[inline(always)]
pub const fn is_rule(link: u32) -> bool {
    link & (Trees::CLAUSES | Trees::FORK) == 0
}

/// One step from a link among the rules. Where none takes the frame, the way ends at `default`.
#[inline(always)]
pub fn follow<'m>(memory: impl Memory<'m>, cpu: &Cpu, mut link: u32) -> u32 {
    let (array, packet) = (cpu.tick.rules, &cpu.frame.packet);
    let mut otherwise = RuleId::DEFAULT.0;
    if link & Trees::FORK != 0 {
        let Some(block) = memory.block(array, link & !Trees::FORK) else { return otherwise };
        let [fork, ..]: &[Fork; size_of::<Block>() / size_of::<Fork>()] = must_cast_ref(block);
        let blocks = |_, index| memory.block(array, index);
        link = Trees::descend(blocks, array, fork.root, &packet.destination, packet.is_ipv6());
        otherwise = fork.otherwise;
    }
    if link & Trees::CLAUSES != 0 {
        link = first_match(memory, array, link & !Trees::CLAUSES, cpu).0;
    }
    if link == RuleId::DEFAULT.0 { otherwise } else { link }
}
