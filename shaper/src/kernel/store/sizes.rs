//! How large each map is, for the features that a program is loaded with.

use shaper_common::abi::{
    Connections, Constants, Entry, FIRST_RULES, FLOWS, Features, FieldTables, Filter, Flow,
    GROUP_IDS, GroupStates, Head, Histories, INTERFACE_PLACES, Ledger, Member, Misses,
    POLICY_SLOTS, PROFILES, Pace, Profile, QueueState, RuleStates, Slot, Tags, WAYS, Word,
};

use super::maps;

pub struct SizedMap {
    pub name: &'static str,
    /// What the object has in its place.
    pub placeholder: &'static str,
    /// The bytes of a value, and how many there are.
    pub shape: (usize, usize),
}

/// Those that the loader makes. One that no rule needs has room for one item, or for none.
pub fn sized_maps(constants: &Constants) -> [SizedMap; 18] {
    let Constants { features, on_demand, .. } = *constants;
    let sources = constants.capacity as usize;
    let variable = |name, placeholder, bytes: usize| SizedMap {
        name,
        placeholder,
        shape: (bytes.max(size_of::<Word>()), 1),
    };
    let array = |name, size, length: usize| SizedMap {
        name,
        placeholder: name,
        shape: (size, length.max(1)),
    };
    let with =
        |all: Features, any: Features, count: usize| if all.intersects(any) { count } else { 0 };
    let filters = Filter::words(constants.filter_shift) * size_of::<Word>();
    [
        variable(maps::HEAD, ".bss.head", size_of::<Head>()),
        variable(maps::SLOTS, ".bss.slots", POLICY_SLOTS * size_of::<Slot>()),
        variable(
            maps::FIELDS,
            ".bss.fields",
            with(features, Features::RULES, POLICY_SLOTS * size_of::<FieldTables>()),
        ),
        variable(maps::FILTERS, ".bss.filters", with(features, Features::LISTS, filters)),
        variable(maps::STATES, ".bss.states", FIRST_RULES * size_of::<RuleStates>()),
        variable(maps::TAGS, ".bss.tags", sources / WAYS as usize * size_of::<Tags>()),
        variable(maps::ENTRIES, ".bss.entries", sources * size_of::<Entry>()),
        variable(maps::WORDS, ".bss.words", sources * size_of::<Word>()),
        variable(
            maps::GROUPS,
            ".bss.groups",
            with(on_demand, Features::GROUPS, GROUP_IDS).max(1) * size_of::<GroupStates>(),
        ),
        variable(maps::MISSES, ".bss.misses", size_of::<Misses>()),
        variable(
            maps::REPLIES,
            ".bss.replies",
            with(features, Features::REPLIES, size_of::<Connections>()),
        ),
        array(maps::MEMBERS, size_of::<Member>(), (constants.is_set * INTERFACE_PLACES) as usize),
        array(maps::LEDGERS, size_of::<Ledger>(), sources),
        array(maps::PACES, size_of::<Pace>(), with(on_demand, Features::TOTALS, sources)),
        array(
            maps::QUEUES,
            size_of::<QueueState>(),
            with(on_demand, Features::DISCIPLINE, sources),
        ),
        array(maps::WINDOWS, size_of::<Histories>(), with(on_demand, Features::WINDOWS, sources)),
        array(maps::FLOWS, size_of::<Flow>(), with(on_demand, Features::QUEUES, FLOWS as usize)),
        array(maps::PROFILES, size_of::<Profile>(), with(on_demand, Features::PROFILES, PROFILES)),
    ]
}
