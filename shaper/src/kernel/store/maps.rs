//! An attachment's maps, by the names that `shaper-ebpf` gives them.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, HashMap, Map, MapData, MapInfo};
use aya::programs::ProgramInfo;
use aya_obj::generated::bpf_map_type::{self, BPF_MAP_TYPE_ARRAY, BPF_MAP_TYPE_PERCPU_ARRAY};
use shaper_common::abi::Constants;

use crate::region::{Region, Resident};

pub const HEAD: &str = "SHAPER_HEAD";
pub const SLOTS: &str = "SHAPER_SLOTS";
pub const FIELDS: &str = "SHAPER_FIELDS";
pub const FILTERS: &str = "SHAPER_FILTERS";
pub const BLOCKS: &str = "SHAPER_BLOCKS";
pub const STATES: &str = "SHAPER_STATES";
pub const CHUNKS: &str = "SHAPER_CHUNKS";
pub const GROUPS: &str = "SHAPER_GROUPS";
pub const TAGS: &str = "SHAPER_TAGS";
pub const ENTRIES: &str = "SHAPER_ENTRIES";
pub const WORDS: &str = "SHAPER_WORDS";
pub const LEDGERS: &str = "SHAPER_LEDGERS";
pub const PACES: &str = "SHAPER_PACES";
pub const QUEUES: &str = "SHAPER_QUEUES";
pub const WINDOWS: &str = "SHAPER_WINDOWS";
pub const MISSES: &str = "SHAPER_MISSES";
pub const FLOWS: &str = "SHAPER_FLOWS";
pub const PROFILES: &str = "SHAPER_PROFILES";
pub const REPLIES: &str = "SHAPER_REPLIES";
pub const COOKIES: &str = "SHAPER_COOKIES";
pub const FLEET: &str = "SHAPER_FLEET";
pub const CPUS: &str = "SHAPER_CPUS";
pub const MEMBERS: &str = "SHAPER_MEMBERS";
pub const SAMPLES: &str = "SHAPER_SAMPLES";
pub const NOTICES: &str = "SHAPER_NOTICES";
pub const LOGS: &str = "AYA_LOGS";
/// Each loading has its own.
pub const CONSTANTS: &str = ".rodata.shaper";

pub const ALL: [&str; 27] = [
    HEAD, SLOTS, FIELDS, FILTERS, BLOCKS, STATES, CHUNKS, TAGS, ENTRIES, WORDS, LEDGERS, PACES,
    QUEUES, WINDOWS, MISSES, FLOWS, PROFILES, REPLIES, COOKIES, FLEET, CPUS, SAMPLES, NOTICES,
    GROUPS, MEMBERS, LOGS, CONSTANTS,
];

pub const BPF_F_MMAPABLE: u32 = 1 << 10;
pub const BPF_F_INNER_MAP: u32 = 1 << 12;

/// Open maps, which stay alive while this does.
pub struct Maps(BTreeMap<&'static str, MapData>);

impl FromIterator<(&'static str, MapData)> for Maps {
    fn from_iter<I: IntoIterator<Item = (&'static str, MapData)>>(maps: I) -> Self {
        Self(maps.into_iter().collect())
    }
}

impl Maps {
    pub fn of_program(program: &ProgramInfo) -> Result<Self> {
        let mut maps = BTreeMap::new();
        for id in program.map_ids()?.unwrap_or_default() {
            let map = MapData::from_id(id)?;
            let info = map.info()?;
            maps.extend(
                ALL.into_iter()
                    .find(|name| info.name_as_str() == Some(name))
                    .map(|name| (name, map)),
            );
        }
        Ok(Self(maps))
    }

    pub fn get(&self, name: &str) -> Result<&MapData> {
        self.0.get(name).with_context(|| format!("the program has no map {name}"))
    }

    pub fn id(&self, name: &str) -> Result<u32> {
        Ok(self.get(name)?.info()?.id())
    }

    /// Another handle on a map, for aya's typed wrappers to own.
    pub fn duplicate(&self, name: &str) -> Result<MapData> {
        Ok(MapData::from_fd(self.get(name)?.fd().as_fd().try_clone_to_owned()?)?)
    }

    pub fn region<T: Resident>(&self, name: &str) -> Result<Region<T>> {
        region(self.get(name)?).with_context(|| format!("cannot open the map {name}"))
    }

    pub fn duplicate_all(&self) -> Result<Self> {
        self.0.keys().map(|&name| Ok((name, self.duplicate(name)?))).collect()
    }

    /// What the program that has these was loaded with.
    pub fn constants(&self) -> Result<Constants> {
        let array: Array<_, [u8; size_of::<Constants>()]> =
            Map::Array(self.duplicate(CONSTANTS)?).try_into()?;
        Ok(bytemuck::pod_read_unaligned(&array.get(&0, 0)?))
    }

    /// Whether each of these is the map of that name among `others`, but for the constants.
    pub fn are_among(&self, others: &Self) -> Result<bool> {
        for (name, map) in self.0.iter().filter(|(name, _)| **name != CONSTANTS) {
            let other = others.0.get(name).map(MapData::info).transpose()?;
            if other.map(|it| it.id()) != Some(map.info()?.id()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The bytes that the maps' values take.
    pub fn memory(&self) -> Result<u64> {
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)? as u64;
        let size = |(name, map): (&&str, &MapData)| {
            let info = map.info()?;
            Ok(u64::from(info.max_entries())
                * u64::from(info.value_size().max(1))
                * if [CPUS, MEMBERS].contains(name) { cpus } else { 1 })
        };
        self.0.iter().map(size).sum()
    }
}

/// Maps an array, after checking that its values are what we take them for.
pub fn region<T: Resident>(map: &MapData) -> Result<Region<T>> {
    let info: MapInfo = map.info()?;
    // One value may be a run of items.
    let (size, length) = (info.value_size() as usize, info.max_entries() as usize);
    ensure!(
        size == size_of::<T>() || (length == 1 && size.is_multiple_of(size_of::<T>())),
        "its values have {size} bytes, not {}",
        size_of::<T>()
    );
    Ok(Region::of_map(map.fd().as_fd(), length * size / size_of::<T>())?)
}

/// A new array of so many values of `size` bytes.
pub fn create_array(name: &str, shape: (usize, usize), flags: u32) -> Result<MapData> {
    create(BPF_MAP_TYPE_ARRAY, name, shape, flags)
}

/// The same for one of the programs' own maps.
pub fn create_named(name: &str, shape: (usize, usize)) -> Result<MapData> {
    match name {
        MEMBERS => create(BPF_MAP_TYPE_PERCPU_ARRAY, name, shape, 0),
        _ => create_array(name, shape, BPF_F_MMAPABLE),
    }
}

fn create(
    kind: bpf_map_type,
    name: &str,
    (size, length): (usize, usize),
    flags: u32,
) -> Result<MapData> {
    let shape = aya_obj::Map::new_from_params(
        kind as u32,
        size_of::<u32>() as u32,
        size as u32,
        length as u32,
        flags,
    );
    MapData::create(shape, name, None).with_context(|| {
        format!(
            "the kernel cannot spare {} bytes for a map: free some memory, lower --max-sources, or raise the cgroup's limit",
            length * size
        )
    })
}

/// An array of maps.
///
/// Each change returns only once every frame that was under way has left the program, which makes
/// it the barrier that commits rely on.
pub struct MapOfMaps(HashMap<MapData, u32, u32>);

impl MapOfMaps {
    /// aya's own wrapper for an array of maps cannot empty a place; that of a hash map makes the same calls.
    pub fn new(maps: &Maps, name: &str) -> Result<Self> {
        Ok(Self(Map::HashMap(maps.duplicate(name)?).try_into()?))
    }

    pub fn fill(&mut self, number: u32, map: &MapData) -> Result<()> {
        Ok(self.0.insert(number, map.fd().as_fd().as_raw_fd() as u32, 0)?)
    }

    /// The place may be empty already, if a command was killed.
    pub fn empty(&mut self, number: u32) {
        let _ = self.0.remove(&number);
    }
}
