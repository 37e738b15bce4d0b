//! Moves sources to a table of another size.

use shaper_common::abi::{Cpu, Detail, Direction, Entry, Fate};

use super::admitter::Admitter;
use crate::policy::counted;
use crate::table::{Pending, Table, Tracked};

#[derive(Clone, Copy)]
pub struct Migration<'a> {
    pub from: &'a Table,
    pub to: Admitter<'a>,
}

impl<'a> Migration<'a> {
    /// Fills a table that no program uses yet. Bans go in first, and then the stalest sources, which
    /// make way if the table is too small.
    pub fn copy_all(self, pending: &Pending) {
        let mut sources: Vec<_> = self.from.all().collect();
        sources.sort_by_cached_key(|source| {
            (!source.is_banned(self.to.now), !source.status().idle(self.to.now.stamp()))
        });
        let mut cpu: Box<Cpu> = bytemuck::zeroed_box();
        for old in sources {
            let Some(new) = self.admit(&mut cpu, old) else { continue };
            let loses_ban = old.is_banned(self.to.now) && !self.to.has_room_for_ban(new);
            let [from, to] = [old.index, new.index].map(|index| index as usize);
            self.to
                .table
                .entries
                .write(to, &self.from.entries.read_bytes(from, size_of::<Entry>()));
            self.to
                .table
                .details
                .write(to, &self.from.details.read_bytes(from, size_of::<Detail>()));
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
        for old in self.from.all().filter(|source| source.is_banned(self.to.now)) {
            match self.admit(&mut cpu, old).filter(|&new| self.to.has_room_for_ban(new)) {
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

    fn admit(self, cpu: &mut Cpu, old: Tracked) -> Option<Tracked<'a>> {
        let id = old.detail.rule.get();
        let sources = self.to.grouping(id)?;
        let grouping = match old.direction() {
            Direction::In if old.is_subnet() => sources.subnets(),
            Direction::In => sources,
            Direction::Out => sources.outgoing(),
        };
        let key = self.to.key(cpu, id, grouping, old.address());
        (key.id == old.entry.id.get()).then(|| self.to.admit(cpu, key))?
    }
}
