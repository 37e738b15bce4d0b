//! Moves sources to a table of another size, by the core's own way of admitting them.

use bytemuck::{Zeroable, must_cast_ref};
use shaper_common::abi::{
    Block, Cpu, Detail, Direction, Entry, Fate, Flow, Head, Memory, Nanos, Packet, PacketFlags,
    PolicySlot, Profile, Rule, RuleId, RuleStates, TableShape, Tags, WAYS,
};
use shaper_common::table::admit;
use shaper_common::table::ban::MAX_BANS_IN_SET;

use crate::policy::counted;
use crate::table::{Pending, Table, Tracked};

#[derive(Clone, Copy)]
pub struct Migration<'a> {
    pub from: &'a Table,
    pub to: &'a Table,
    pub shape: TableShape,
    /// By id.
    pub rules: &'a [Block],
    pub now: Nanos,
}

impl<'a> Migration<'a> {
    /// Fills a table that no program uses yet. Bans go in first, and then the stalest sources, which
    /// make way if the table is too small.
    pub fn copy_all(self, pending: &Pending) {
        let mut sources: Vec<_> = self.from.all().collect();
        sources.sort_by_cached_key(|source| {
            (!source.is_banned(self.now), !source.status().idle(self.now.stamp()))
        });
        let mut cpu: Box<Cpu> = bytemuck::zeroed_box();
        for old in sources {
            let Some(new) = self.admit(&mut cpu, old) else { continue };
            let loses_ban = old.is_banned(self.now) && !self.has_room_for_ban(new);
            let [from, to] = [old.index, new.index].map(|index| index as usize);
            self.to.entries.write(to, &self.from.entries.read_bytes(from, size_of::<Entry>()));
            self.to.details.write(to, &self.from.details.read_bytes(from, size_of::<Detail>()));
            if loses_ban {
                new.pardon();
            }
            // The CPUs' pending drops name the old index, and will be thrown away.
            if let Some(sizes) = pending.get(&old.index).filter(|_| from != to) {
                for fate in [Fate::Dropped, Fate::WouldDrop] {
                    new.detail.count(fate, sizes[fate as usize]);
                }
            }
        }
    }

    /// Brings over the bans that were made since. Frames may be using the new table.
    pub fn copy_bans(self) {
        let mut cpu: Box<Cpu> = bytemuck::zeroed_box();
        let mut lost = 0;
        for old in self.from.all().filter(|source| source.is_banned(self.now)) {
            match self.admit(&mut cpu, old).filter(|&new| self.has_room_for_ban(new)) {
                Some(new) => new.ban(old.banned_until().max(new.banned_until())),
                None => lost += 1,
            }
        }
        if lost > 0 {
            log::warn!(
                "the new table has no room for {}, as bans may fill three quarters of it: raise --max-sources",
                counted(lost, "ban", "bans")
            );
        }
    }

    fn has_room_for_ban(self, new: Tracked) -> bool {
        let first = new.index / WAYS * WAYS;
        let others = (first..first + WAYS).filter(|&index| index != new.index);
        let bans =
            others.filter_map(|index| self.to.get(index)).filter(|it| it.is_banned(self.now));
        bans.count() < MAX_BANS_IN_SET as usize
    }

    fn admit(self, cpu: &mut Cpu, old: Tracked) -> Option<Tracked<'a>> {
        let id = old.detail.rule.get();
        let rule: &Rule = must_cast_ref(self.rules.get(id.0 as usize)?);
        let grouping = match old.direction() {
            Direction::In if old.is_subnet() => rule.grouping.subnets(),
            Direction::In => rule.grouping,
            Direction::Out => rule.grouping.outgoing(),
        };
        let flags = if old.is_ipv6() { PacketFlags::IPV6 } else { PacketFlags::empty() };
        cpu.frame.packet = Packet { source: old.detail.address.get(), flags, ..Packet::zeroed() };
        (cpu.frame.rule, cpu.tick.table, cpu.tick.now) = (id, self.shape, self.now);
        let key = grouping.key(&self.shape, &cpu.frame.packet);
        (key.id == old.entry.id.get()).then(|| self.to.get(admit::admit(self, cpu, key)))?
    }
}

/// As much as admitting needs.
impl<'a> Memory<'a> for Migration<'a> {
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
        self.to.tags.get(set as usize)
    }

    fn entry(self, index: u32) -> Option<&'a Entry> {
        self.to.entries.get(index as usize)
    }

    fn detail(self, index: u32) -> Option<&'a Detail> {
        self.to.details.get(index as usize)
    }

    fn tick(self) -> u64 {
        self.now.0
    }

    fn now(self) -> Nanos {
        self.now
    }
}
