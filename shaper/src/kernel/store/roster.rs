//! The interfaces of an attachment that has several, and what each has counted.

#![expect(unsafe_code, reason = "aya has its own trait for plain data")]

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use aya::maps::{Map, MapData, PerCpuArray};
use shaper_common::abi::{INTERFACE_PLACES, INTERFACE_PROBES, Member, Size, place_of_interface};

use super::maps::{self, Maps};
use crate::kernel::sys::link::Link;

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
struct PlainMember(Member);

// SAFETY: `Member` is `bytemuck::Pod`, which promises as much.
unsafe impl aya::Pod for PlainMember {}

pub struct Roster {
    map: PerCpuArray<MapData, PlainMember>,
    /// By index: its place, and the frames that it has passed and dropped.
    members: BTreeMap<u32, (u32, [Size; 2])>,
}

impl Roster {
    pub fn read(maps: &Maps) -> Result<Self> {
        let map: PerCpuArray<_, PlainMember> =
            Map::PerCpuArray(maps.duplicate(maps::MEMBERS)?).try_into()?;
        let mut members = BTreeMap::new();
        for place in 0..INTERFACE_PLACES.min(map.len()) {
            let cpus = map.get(&place, 0)?;
            let sum = |part: fn(&Member) -> Size| {
                [0, 1]
                    .map(|unit| cpus.iter().fold(0, |sum, it| part(&it.0)[unit].wrapping_add(sum)))
            };
            if let index @ 1.. = cpus[0].0.index {
                members.insert(index as u32, (place, [sum(|it| it.passed), sum(|it| it.dropped)]));
            }
        }
        Ok(Self { map, members })
    }

    /// Some may be gone, or have lost the program.
    pub fn indexes(&self) -> impl Iterator<Item = u32> {
        self.members.keys().copied()
    }

    /// What an interface has passed and dropped.
    pub fn counts(&self, index: u32) -> [Size; 2] {
        self.members.get(&index).map_or_else(Default::default, |(_, counts)| *counts)
    }

    /// The program passes the frames of an interface by until it is enrolled.
    pub fn enrol(&mut self, link: &Link) -> Result<()> {
        if self.members.contains_key(&link.index) {
            return Ok(());
        }
        let mut places = (0..INTERFACE_PROBES).map(|probe| place_of_interface(link.index, probe));
        let place = places.find(|place| self.members.values().all(|(taken, _)| taken != place));
        let place = place
            .with_context(|| format!("the set has no room for {link}: attach it by itself"))?;
        self.members.insert(link.index, (place, Default::default()));
        self.write(place, link.index)
    }

    pub fn retain(&mut self, stays: impl Fn(u32) -> bool) -> Result<()> {
        let gone = Vec::from_iter(self.members.extract_if(.., |&index, _| !stays(index)));
        gone.into_iter().try_for_each(|(_, (place, _))| self.write(place, 0))
    }

    fn write(&mut self, place: u32, index: u32) -> Result<()> {
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        let member = PlainMember(Member { index: index.into(), ..Member::default() });
        Ok(self.map.set(place, vec![member; cpus].try_into()?, 0)?)
    }
}
