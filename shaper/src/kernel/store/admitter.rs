//! Gives a source its entry from outside the program, by the core's own way. Frames may be using the table.

use bytemuck::{Zeroable, must_cast_ref};
use shaper_common::abi::{
    Block, Cpu, Detail, Entry, Flow, Grouping, Head, Memory, Nanos, Packet, PacketFlags,
    PolicySlot, Profile, Rule, RuleId, RuleStates, TableShape, Tags, WAYS,
};
use shaper_common::table::ban::MAX_BANS_IN_SET;
use shaper_common::table::{Key, admit};
use std::net::IpAddr;

use crate::policy::prefix::to_words;
use crate::table::{Table, Tracked};

#[derive(Clone, Copy)]
pub struct Admitter<'a> {
    pub table: &'a Table,
    pub shape: TableShape,
    /// By id.
    pub rules: &'a [Block],
    pub now: Nanos,
}

impl<'a> Admitter<'a> {
    /// What a rule counts as one source of incoming frames.
    pub fn grouping(self, id: RuleId) -> Option<Grouping> {
        Some(must_cast_ref::<_, Rule>(self.rules.get(id.0 as usize)?).grouping)
    }

    /// Puts a frame of this source in `cpu`, which is only room to work in, and gives its key.
    pub fn key(self, cpu: &mut Cpu, id: RuleId, grouping: Grouping, address: IpAddr) -> Key {
        let flags = if address.is_ipv6() { PacketFlags::IPV6 } else { PacketFlags::empty() };
        cpu.frame.packet = Packet { source: to_words(address), flags, ..Packet::zeroed() };
        (cpu.frame.rule, cpu.tick.table, cpu.tick.now) = (id, self.shape, self.now);
        grouping.key(&self.shape, &cpu.frame.packet)
    }

    /// The entry for what [`Self::key`] has just given.
    pub fn admit(self, cpu: &mut Cpu, key: Key) -> Option<Tracked<'a>> {
        self.table.get(admit::admit(self, cpu, key))
    }

    pub fn has_room_for_ban(self, source: Tracked) -> bool {
        let first = source.index / WAYS * WAYS;
        let others = (first..first + WAYS).filter(|&index| index != source.index);
        let bans =
            others.filter_map(|index| self.table.get(index)).filter(|it| it.is_banned(self.now));
        bans.count() < MAX_BANS_IN_SET as usize
    }
}

/// As much as admitting needs.
impl<'a> Memory<'a> for Admitter<'a> {
    fn head(self) -> Option<&'a Head> {
        None
    }

    fn slot(self, _: u32) -> Option<&'a PolicySlot> {
        None
    }

    fn block(self, _: u32, index: u32) -> Option<&'a Block> {
        self.rules.get(index as usize)
    }

    fn rule_states(self, _: RuleId) -> Option<&'a RuleStates> {
        None
    }

    fn flow(self, _: u32) -> Option<&'a Flow> {
        None
    }

    fn profile(self, _: RuleId) -> Option<&'a Profile> {
        None
    }

    fn tags(self, set: u32) -> Option<&'a Tags> {
        self.table.tags.get(set as usize)
    }

    fn entry(self, index: u32) -> Option<&'a Entry> {
        self.table.entries.get(index as usize)
    }

    fn detail(self, index: u32) -> Option<&'a Detail> {
        self.table.details.get(index as usize)
    }

    fn tick(self) -> u64 {
        self.now.0
    }

    fn now(self) -> Nanos {
        self.now
    }
}
