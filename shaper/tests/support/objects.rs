//! The BPF programs and maps of one lab. Those of the machine's other users, and of other tests, are
//! none of its business.

use std::collections::BTreeSet;

use aya::maps::{HashMap, Map, MapData, MapInfo, MapType};
use aya::programs::loaded_programs;

use super::{Lab, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Object {
    Program(u32),
    Map(u32),
}

impl Object {
    /// Those that it keeps alive, or none if it is gone.
    fn holds(self) -> Option<Vec<Self>> {
        match self {
            Self::Program(id) => {
                let program = loaded_programs().flatten().find(|program| program.id() == id)?;
                Some(program.map_ids().ok()??.into_iter().map(Self::Map).collect())
            }
            Self::Map(id) => {
                let info = MapInfo::from_id(id).ok()?;
                let kind = match info.map_type().unwrap() {
                    MapType::ArrayOfMaps => Self::Map,
                    MapType::ProgramArray => Self::Program,
                    _ => return Some(Vec::new()),
                };
                let ids: HashMap<_, u32, u32> =
                    Map::HashMap(MapData::from_id(id).ok()?).try_into().unwrap();
                Some(
                    (0..info.max_entries())
                        .flat_map(|place| ids.get(&place, 0))
                        .map(kind)
                        .collect(),
                )
            }
        }
    }
}

/// All that hangs on the lab's hooks now.
fn in_use(lab: &Lab) -> BTreeSet<Object> {
    let traces = lab.traces();
    let ids = traces.split(" id ").skip(1).flat_map(|rest| rest.split(' ').next().unwrap().parse());
    let (mut found, mut next) = (BTreeSet::new(), Vec::from_iter(ids.map(Object::Program)));
    while let Some(object) = next.pop() {
        if found.insert(object) {
            next.extend(object.holds().into_iter().flatten());
        }
    }
    assert_eq!(found.is_empty(), !traces.contains("xdp") && !traces.contains(" bpf "), "{traces}");
    found
}

pub struct Objects {
    at_first: usize,
    seen: BTreeSet<Object>,
}

impl Objects {
    pub fn of(lab: &Lab) -> Self {
        let seen = in_use(lab);
        Self { at_first: seen.len(), seen }
    }

    pub fn note(&mut self, lab: &Lab) {
        self.seen.extend(in_use(lab));
    }

    /// No more are in use than at first, and the kernel frees all others that were noted.
    pub fn assert_none_left_over(&self, lab: &Lab) {
        let now = in_use(lab);
        assert!(now.len() <= self.at_first, "{} have become {now:?}", self.at_first);
        for object in self.seen.difference(&now) {
            eventually(&format!("{object:?} is freed"), || object.holds().is_none());
        }
    }
}
