//! Gives a store the programs and the maps that a policy needs, and no more.

use anyhow::Result;
use aya::maps::MapData;
use bytemuck::Zeroable;
use shaper_common::abi::{ActiveSlot, Features, Head, LAYOUT_VERSION, Slot, TableKeys};

use super::maps;
use super::open::{Store, open_table};
use super::program::{Options, Programs};
use crate::region::Region;

impl Store {
    /// New maps, under which every frame is passed and none counted.
    pub fn create(options: Options, features: Features) -> Result<(Programs, Self)> {
        let mut secret = [0; 4];
        getrandom::fill(bytemuck::cast_slice_mut(&mut secret))?;
        Self::create_with((options, features), |_| None, secret)
    }

    fn create_with<'a>(
        (options, features): (Options, Features),
        adopted: impl Fn(&str) -> Option<&'a MapData>,
        secret: [u64; 4],
    ) -> Result<(Programs, Self)> {
        let programs = Programs::new(options.constants(features), adopted)?;
        let head: Region<Head> = programs.maps.region(maps::HEAD)?;
        head[0].layout_version.set(LAYOUT_VERSION);
        head[0].active.set(ActiveSlot::settled(0).0);
        let store = Self::open(programs.maps.duplicate_all()?)?;
        let keys = TableKeys::new(secret, options.capacity);
        store.slots.write(0, bytemuck::bytes_of(&Slot { keys, ..Slot::zeroed() }));
        Ok((programs, store))
    }

    /// New maps with a table of another size, and with this one's policy and counters. Its sources
    /// follow with [`Self::inherit_sources`] and [`Self::inherit_bans`].
    pub(crate) fn resized(self, options: Options, features: Features) -> Result<(Programs, Self)> {
        const KEPT: [&str; 13] = [
            maps::GROUPS,
            maps::MEMBERS,
            maps::FLEET,
            maps::PROFILES,
            maps::COOKIES,
            maps::REPLIES,
            maps::CPUS,
            maps::FLOWS,
            maps::CHUNKS,
            maps::STATES,
            maps::LOGS,
            maps::NOTICES,
            maps::SAMPLES,
        ];
        let kept = |name: &str| self.maps.get(name).ok().filter(|_| KEPT.contains(&name));
        let current = &self.state.current;
        let (programs, mut store) = Self::create_with(
            (options, features | self.features()),
            kept,
            current.header.keys.secret,
        )?;
        let slot = Slot { keys: store.header(0).keys, ..self.header(current.slot) };
        store.slots.write(0, bytemuck::bytes_of(&slot));
        store.loaded().write_fields(0, self.loaded().fields_of(current)?.as_deref())?;
        let mut arrays = maps::MapOfMaps::new(&store.maps, maps::BLOCKS)?;
        for (document, open) in current.documents.iter().zip(&current.arrays) {
            open.as_ref().map_or(Ok(()), |open| arrays.fill(document.array, &open.map))?;
        }
        store.head().documents[0].set(current.documents);
        // Both programs use the same tick caches for a moment, and must never find the other's valid.
        store.head().commits.add(self.head().commits.get() + (1 << 40));
        store.reread()?;
        store.loaded().write_filters(store.state.live())?;
        store.predecessor = Some(self.table);
        Ok((programs, store))
    }

    /// Goes on with the maps of these programs, which are about to take the hooks over.
    pub(crate) fn adopt(&mut self, programs: &Programs) -> Result<()> {
        self.follow(Some(programs.maps.duplicate_all()?))
    }

    /// Goes on with the maps of a program that has the same table.
    pub(crate) fn follow(&mut self, maps: Option<maps::Maps>) -> Result<()> {
        let Some(maps) = maps else { return Ok(()) };
        let has_other_maps = !maps.are_among(&self.maps)?;
        (self.constants, self.maps) = (maps.constants()?, maps);
        if has_other_maps {
            self.table = open_table(&self.maps, self.head())?;
            self.loaded().write_filters(self.state.live())?;
        }
        Ok(())
    }

    /// Makes `programs` those with just these features, and adopts them.
    pub(crate) fn fit(&mut self, programs: &mut Programs, features: Features) -> Result<()> {
        let options = Options::of(&programs.constants);
        if programs.constants != options.constants(features) {
            *programs = self.loaded().programs_as(options, features)?;
        }
        self.adopt(programs)
    }
}
