//! The source table, as the loader sees it.

use std::collections::HashMap;
use std::io;

use bytemuck::Zeroable;
use ipnet::IpNet;
use shaper_common::ban::Penalty;
use shaper_common::cpu::Cpu;
use shaper_common::packet::{Packet, flag};
use shaper_common::table::{Detail, Entry, Grouping, Shape, Status, Tags, WAYS, slot_at};
use shaper_common::time::Nanos;

use crate::policy::prefix::from_words;
use crate::region::Region;

pub const DEFAULT_CAPACITY: u32 = 1 << 18;

pub struct Table {
    pub tags: Region<Tags>,
    pub entries: Region<Entry>,
    pub details: Region<Detail>,
}

/// A slot that is in use.
#[derive(Clone, Copy)]
pub struct Tracked<'a> {
    pub slot: u32,
    pub entry: &'a Entry,
    pub detail: &'a Detail,
}

impl Tracked<'_> {
    pub fn prefix(&self) -> IpNet {
        let address = from_words(self.detail.address.get(), self.detail.is_ipv6.get() != 0);
        IpNet::new(address, self.detail.prefix_length.get())
            .map_or(address.into(), |prefix| prefix.trunc())
    }

    pub fn banned_until(&self) -> Nanos {
        Penalty(self.detail.penalty.get()).banned_until()
    }

    pub fn is_banned(&self, now: Nanos) -> bool {
        // The status is at hand, and spares most entries a look at their details.
        Status(self.entry.status.get()).is_banned() && now < self.banned_until()
    }

    /// Lifts any ban, and refills the allowance.
    pub fn pardon(&self) {
        self.detail.penalty.set(Penalty::NONE.0);
        self.entry.status.set(Status(self.entry.status.get()).pardoned().0);
    }

    pub fn ban(&self, until: Nanos) {
        self.detail.penalty.set(Penalty::ban(until).0);
        let status = &self.entry.status;
        status.set(Status(status.get()).banned(true).0);
    }
}

impl Table {
    pub fn private(capacity: u32) -> io::Result<Self> {
        let slots = capacity as usize;
        Ok(Self {
            tags: Region::private(slots / WAYS as usize)?,
            entries: Region::private(slots)?,
            details: Region::private(slots)?,
        })
    }

    pub fn capacity(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn get(&self, slot: u32) -> Option<Tracked<'_>> {
        let entry = self.entries.get(slot as usize).filter(|entry| entry.owner() != 0)?;
        Some(Tracked { slot, entry, detail: &self.details[slot as usize] })
    }

    pub fn all(&self) -> impl Iterator<Item = Tracked<'_>> {
        (0..self.capacity()).filter_map(|slot| self.get(slot))
    }

    /// The drops that CPUs have yet to add to entries, by slot.
    pub fn pending_drops(&self, cpus: &[Cpu]) -> HashMap<u32, [u64; 2]> {
        let mut sums = HashMap::new();
        for pending in cpus.iter().flat_map(|cpu| &cpu.drops) {
            if self.get(pending.slot).is_some_and(|tracked| tracked.entry.id.get() == pending.id) {
                let [packets, bytes] = sums.entry(pending.slot).or_insert([0; 2]);
                (*packets, *bytes) = (*packets + pending.size[0], *bytes + pending.size[1]);
            }
        }
        sums
    }

    /// Fills this table, which no program uses yet, from one of another size. Bans go in first.
    pub fn inherit(
        &mut self,
        shape: &Shape,
        old: &Self,
        cpus: &[Cpu],
        groupings: &HashMap<u64, Grouping>,
        now: Nanos,
    ) {
        let pending = old.pending_drops(cpus);
        let mut sources: Vec<_> = old.all().collect();
        sources.sort_by_cached_key(|tracked| {
            (!tracked.is_banned(now), Status(tracked.entry.status.get()).idle(now.stamp()))
        });
        for tracked in sources {
            let Some(grouping) = groupings.get(&tracked.entry.owner()) else { continue };
            let flags = if tracked.detail.is_ipv6.get() != 0 { flag::IPV6 } else { 0 };
            let hash = grouping.hash(
                shape,
                &Packet { source: tracked.detail.address.get(), flags, ..Packet::zeroed() },
            );
            let set = hash.set(shape);
            let mut ways = (0..WAYS).map(|step| (hash.home_way() + step) % WAYS);
            if let Some(way) = ways.find(|&way| self.get(slot_at(set, way)).is_none()) {
                self.tags[set as usize].set(way, hash.tag());
                let slot = slot_at(set, way);
                self.entries.copy_in(slot as usize, tracked.entry);
                self.details.copy_in(slot as usize, tracked.detail);
                // The CPUs' pending drops name the old slot, and will be thrown away.
                if let Some(&size) = pending.get(&tracked.slot).filter(|_| slot != tracked.slot) {
                    self.details[slot as usize].dropped.add(size);
                }
            }
        }
    }
}
