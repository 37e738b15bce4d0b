//! The source table, as the loader sees it.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use shaper_common::abi::{
    Cpu, Detail, Direction, Entry, Nanos, Owner, Penalty, RecentCounts, SOURCE_FATES, Size, Status,
    Tags, WAYS, Weight,
};

use crate::policy::prefix::from_words;
use crate::region::Region;

pub const DEFAULT_CAPACITY: u32 = 1 << 18;

pub struct Table {
    pub tags: Region<Tags>,
    pub entries: Region<Entry>,
    pub details: Region<Detail>,
}

/// An entry that is in use.
#[derive(Clone, Copy)]
pub struct Tracked<'a> {
    pub index: u32,
    pub entry: &'a Entry,
    pub detail: &'a Detail,
}

/// The state of every CPU, by [`Direction`].
pub type Cpus = [Vec<Cpu>; 2];

/// By an entry's index, and then by [`shaper_common::abi::Fate`].
pub type Pending = HashMap<u32, [Size; SOURCE_FATES]>;

impl Tracked<'_> {
    pub fn is_ipv6(&self) -> bool {
        self.detail.is_ipv6.get() != 0
    }

    pub fn is_subnet(&self) -> bool {
        self.entry.owner().0 & Owner::SUBNET != 0
    }

    pub fn direction(&self) -> Direction {
        if self.entry.owner().0 & Owner::OUT == 0 { Direction::In } else { Direction::Out }
    }

    /// The owner of its source's incoming frames, or of those of the sources in its subnet.
    pub fn source_owner(&self) -> Owner {
        Owner(self.entry.owner().0 & !(Owner::SUBNET | Owner::OUT))
    }

    /// That of some frame of the source.
    pub fn address(&self) -> IpAddr {
        from_words(self.detail.address.get(), self.is_ipv6())
    }

    pub fn prefix(&self, length: u8) -> IpNet {
        let address = self.address();
        IpNet::new(address, length).map_or(address.into(), |prefix| prefix.trunc())
    }

    pub fn status(&self) -> Status {
        Status(self.entry.status.get())
    }

    /// By [`shaper_common::abi::Fate`].
    pub fn counts(&self, pending: &Pending) -> [Size; SOURCE_FATES] {
        let recent = RecentCounts(self.entry.recent.get()).unpack();
        let pending = pending.get(&self.index).copied().unwrap_or_default();
        std::array::from_fn(|fate| {
            [0, 1].map(|unit| {
                self.detail.counts[fate][unit]
                    .get()
                    .wrapping_add(recent[fate][unit] + pending[fate][unit])
            })
        })
    }

    pub fn banned_until(&self) -> Nanos {
        Penalty(self.detail.penalty.get()).banned_until()
    }

    pub fn is_banned(&self, now: Nanos) -> bool {
        // The status is at hand, and spares most entries a look at their details.
        self.status().is_banned() && now < self.banned_until()
    }

    /// Lifts any ban, and refills the allowance.
    pub fn pardon(&self) {
        self.detail.penalty.set(Penalty::NONE.0);
        self.entry.status.set(self.status().pardoned().0);
    }

    /// Has its frames charged so many times over; once, if none.
    pub fn set_weight(&self, weight: Option<Weight>) {
        weight.inspect(|&weight| self.detail.weight.set(weight));
        // A frame may change the status meanwhile, and the caller's next round then mends this.
        let status = self.status();
        self.entry.status.compare_and_swap(status.0, status.spread(weight.is_some()).0);
    }

    pub fn ban(&self, until: Nanos) {
        self.detail.penalty.set(Penalty::ban(until).0);
        self.entry.status.set(self.status().banned(true).0);
    }
}

impl Table {
    pub fn private(capacity: u32) -> io::Result<Self> {
        let length = capacity as usize;
        Ok(Self {
            tags: Region::private(length / WAYS as usize)?,
            entries: Region::private(length)?,
            details: Region::private(length)?,
        })
    }

    pub fn capacity(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn get(&self, index: u32) -> Option<Tracked<'_>> {
        let entry = self.entries.get(index as usize).filter(|entry| entry.owner().0 != 0)?;
        Some(Tracked { index, entry, detail: &self.details[index as usize] })
    }

    pub fn all(&self) -> impl Iterator<Item = Tracked<'_>> {
        (0..self.capacity()).filter_map(|index| self.get(index))
    }

    /// The drops that CPUs have yet to add to entries.
    pub fn pending(&self, cpus: &Cpus) -> Pending {
        let mut sums = Pending::new();
        for drops in cpus.iter().flatten().flat_map(|cpu| &cpu.drops) {
            if self.get(drops.index).is_some_and(|tracked| tracked.entry.id.get() == drops.id) {
                let sum = &mut sums.entry(drops.index).or_default()[drops.mark.fate() as usize];
                *sum = [sum[0] + drops.size[0], sum[1] + drops.size[1]];
            }
        }
        sums
    }
}
