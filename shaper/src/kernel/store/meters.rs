//! Reads what an attachment has counted.

#![expect(unsafe_code, reason = "aya has its own trait for plain data")]

use anyhow::Result;
use aya::maps::{Map, MapData, PerCpuArray};
use ipnet::IpNet;
use shaper_common::abi::{Cpu, Direction, Grouping, Profile};

use super::maps::{self, Maps};
use super::stored::{Runtime, StoredPolicy};
use crate::kernel::sys::clock;
use crate::policy::Per;
use crate::policy::prefix::Prefixes;
use crate::region::Region;
use crate::report::{Snapshot, States};
use crate::table::{Cpus, Table, Tracked};

pub struct Meters<'a> {
    pub(super) maps: &'a Maps,
    pub(super) table: &'a Table,
    pub(super) current: &'a StoredPolicy,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct PlainCpu(Cpu);

// SAFETY: `Cpu` is `bytemuck::Pod`, which promises as much.
unsafe impl aya::Pod for PlainCpu {}

/// What a [`Snapshot`] needs besides the store.
pub struct Readings {
    states: States,
    profiles: Region<Profile>,
    cpus: Cpus,
}

impl<'a> Meters<'a> {
    pub(crate) fn cpus(&self) -> Result<Cpus> {
        let array: PerCpuArray<_, PlainCpu> =
            Map::PerCpuArray(self.maps.duplicate(maps::CPUS)?).try_into()?;
        let of = |direction: Direction| {
            anyhow::Ok(array.get(&(direction as u32), 0)?.iter().map(|cpu| cpu.0).collect())
        };
        Ok([of(Direction::In)?, of(Direction::Out)?])
    }

    pub(crate) fn rule_states(&self, runtime: &Runtime) -> Result<States> {
        let chunks = runtime.chunks.iter().map(|&id| maps::region(&MapData::from_id(id)?));
        Ok(States {
            first: self.maps.region(maps::STATES)?,
            groups: self.maps.region(maps::GROUPS)?,
            chunks: chunks.collect::<Result<_>>()?,
        })
    }

    /// The entries of sources and subnets that lie within any of `prefixes`, or around one.
    pub fn tracked_within(&self, prefixes: &Prefixes) -> Vec<Tracked<'a>> {
        let StoredPolicy { rules, runtime, .. } = self.current;
        let owners = runtime.ids.by_owner();
        let overlaps = |source: &IpNet| {
            prefixes.iter().any(|prefix| prefix.contains(source) || source.contains(prefix))
        };
        let is_within = |tracked: &Tracked| {
            let Some((name, identity)) = owners.get(&tracked.source_owner()) else { return false };
            match rules.get(name).filter(|rule| rule.shared) {
                _ if tracked.is_subnet() => overlaps(
                    &tracked.prefix(Grouping::SUBNET_LENGTHS[usize::from(tracked.is_ipv6())]),
                ),
                _ if identity.per == Per::Interface => false,
                Some(shared) => {
                    shared.counted_prefixes().is_empty()
                        || shared.counted_prefixes().iter().any(overlaps)
                }
                None => overlaps(&tracked.prefix(identity.prefix_length(tracked.is_ipv6()))),
            }
        };
        self.table.all().filter(is_within).collect()
    }

    /// The bytes of kernel memory in use.
    pub fn memory(&self) -> Result<u64> {
        let current = self.current;
        let blocks = current.arrays.iter().flatten().map(|array| size_of_val(&*array.blocks));
        let states = self.rule_states(&current.runtime)?;
        let states = states.chunks.iter().map(|chunk| size_of_val(&**chunk));
        Ok(self.maps.memory()? + blocks.chain(states).sum::<usize>() as u64)
    }

    /// Lends `job` all that has been counted.
    pub fn inspect<T>(&self, job: impl FnOnce(&Snapshot) -> T) -> Result<T> {
        Ok(job(&self.snapshot(&self.readings()?)))
    }

    pub(crate) fn readings(&self) -> Result<Readings> {
        Ok(Readings {
            states: self.rule_states(&self.current.runtime)?,
            profiles: self.maps.region(maps::PROFILES)?,
            cpus: self.cpus()?,
        })
    }

    pub(crate) fn snapshot(&self, readings: &'a Readings) -> Snapshot<'a> {
        let (StoredPolicy { rules, runtime, .. }, table) = (self.current, self.table);
        let Readings { states, profiles, cpus } = readings;
        Snapshot { rules, ids: &runtime.ids, table, states, profiles, cpus, now: clock::now() }
    }
}
