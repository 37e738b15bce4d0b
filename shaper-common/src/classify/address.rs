//! The lists, and the rules that name an address.

use bytemuck::must_cast_ref;

use crate::abi::bits::opaque;
use crate::abi::{
    DEADLINES_IN_BLOCK, Deadlines, Direction, Features, Filter, Fork, Memory, Packet, RuleId, Tick,
    Trees,
};

/// Whether a list or a rule with `drop` may have the packet's source.
#[inline(always)]
pub fn may_be_listed<'m>(memory: impl Memory<'m>, tick: &Tick, packet: &Packet) -> bool {
    tick.features.intersects(Features::LISTS.union(Features::DROPS))
        && may_be_in(memory, Filter::Lists, packet)
}

/// Whether a limit that has to be searched for may take the packet.
#[inline(always)]
pub fn may_be_named<'m>(memory: impl Memory<'m>, tick: &Tick, packet: &Packet) -> bool {
    tick.features.contains(Features::SEARCHED_LIMITS) && may_be_in(memory, Filter::Rules, packet)
}

/// Whether a rule's `except` may have the packet's source. The filter has those only where no limit needs it.
#[inline(always)]
pub fn may_be_excepted<'m>(memory: impl Memory<'m>, tick: &Tick, packet: &Packet) -> bool {
    tick.features.contains(Features::SEARCHED_LIMITS) || may_be_in(memory, Filter::Rules, packet)
}

#[inline(always)]
fn may_be_in<'m>(memory: impl Memory<'m>, filter: Filter, packet: &Packet) -> bool {
    let bit = opaque(filter.bit(packet.source[0], packet.is_ipv6(), memory.filter_shift()) as u64)
        as usize;
    u32::from(memory.filter_byte(bit / 8)) >> (bit % 8) & 1 != 0
}

/// The id of the list that has the packet's source; `default` for none. `find` searches some trees for it.
#[inline(always)]
pub fn list_of<'m>(memory: impl Memory<'m>, tick: &Tick, find: impl Fn(&Trees) -> u32) -> RuleId {
    let policy = memory.slot(tick.slot);
    let mut listed = RuleId(find(&policy.lists));
    if listed == RuleId::ALLOW {
        return listed;
    }
    let timed = if policy.timed.is_empty() { 0 } else { find(&policy.timed) };
    if timed != 0
        && let Some(block) = memory.block(policy.timed.array, timed / DEADLINES_IN_BLOCK as u32)
    {
        let all: &[Deadlines; DEADLINES_IN_BLOCK] = must_cast_ref(block);
        let deadlines = &all[timed as usize % DEADLINES_IN_BLOCK];
        if tick.now < deadlines.allowed_until {
            return RuleId::ALLOW;
        }
        if tick.now < deadlines.denied_until {
            listed = RuleId::DENY;
        }
    }
    if tick.direction.get() == Direction::In { listed } else { RuleId::DEFAULT }
}

/// Whether a link is the id of a rule, and not a step towards one.
#[inline(always)]
pub const fn is_rule(link: u32) -> bool {
    link & (Trees::BRANCH | Trees::CLAUSES | Trees::FORK) == 0
}

/// What a link to a fork leads to; a fork that leads nowhere if the array has gone.
#[inline(always)]
pub fn take_fork<'m>(memory: impl Memory<'m>, array: u32, link: u32) -> Fork {
    let block = memory.block(array, link & !Trees::FORK);
    block.map_or(Fork { root: 0, otherwise: 0 }, |block| *block.start())
}
