//! The interfaces of an attachment that has several, and what each has counted.

#![expect(unsafe_code, reason = "aya has its own trait for plain data")]

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use aya::maps::{Map, MapData, PerCpuArray};
use shaper_common::abi::{
    Direction, Fates, INTERFACE_PLACES, INTERFACE_PROBES, Member, place_of_interface,
};

use super::maps::{self, Maps};
use super::meters::Meters;
use crate::kernel::sys::link::Link;

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
struct PlainMember(Member);

// SAFETY: `Member` is `bytemuck::Pod`, which promises as much.
unsafe impl aya::Pod for PlainMember {}

fn sum(all: impl Iterator<Item = Fates>) -> Fates {
    all.fold(Fates::default(), |sums, it| {
        [0, 1].map(|fate| [0, 1].map(|unit| sums[fate][unit].wrapping_add(it[fate][unit])))
    })
}

pub struct Roster {
    map: PerCpuArray<MapData, PlainMember>,
    /// By index: its place, and what the CPUs have left with it.
    members: BTreeMap<u32, (u32, Fates)>,
}

impl Roster {
    pub fn read(maps: &Maps) -> Result<Self> {
        let map: PerCpuArray<_, PlainMember> =
            Map::PerCpuArray(maps.duplicate(maps::MEMBERS)?).try_into()?;
        let mut members = BTreeMap::new();
        for place in 0..INTERFACE_PLACES.min(map.len()) {
            let cpus = map.get(&place, 0)?;
            if let index @ 1.. = cpus[0].0.index {
                members.insert(index as u32, (place, sum(cpus.iter().map(|it| it.0.fates))));
            }
        }
        Ok(Self { map, members })
    }

    /// Some may be gone, or have lost the program.
    pub fn indexes(&self) -> impl Iterator<Item = u32> {
        self.members.keys().copied()
    }

    /// What each interface has passed and dropped, by its index.
    ///
    /// A CPU may move its counts from its seat to the member between two readings, which then both miss
    /// them. So the members are read again, and a count never falls below what it was.
    pub fn counts(meters: &Meters) -> Result<BTreeMap<u32, Fates>> {
        let (before, cpus) = (Self::read(meters.maps)?, meters.cpus()?);
        let count = |(index, (_, after)): (u32, (u32, Fates))| {
            let seats = Direction::In.of(&cpus).iter().filter(|it| it.seat.index == index);
            let left = before.members.get(&index).map(|(_, fates)| *fates);
            let all = sum(seats.map(|it| it.seat.fates).chain(left));
            (index, [0, 1].map(|fate| all[fate].max(after[fate])))
        };
        Ok(Self::read(meters.maps)?.members.into_iter().map(count).collect())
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
