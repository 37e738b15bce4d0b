//! The rules' shared state and counters, wherever each rule has them.

use shaper_common::abi::{
    Chunk, Counter, Counters, Direction, FIRST_RULES, Fate, GroupStates, RULES_IN_CHUNK, RuleId,
    RuleStates, Unit, Word,
};

use crate::region::Region;
use crate::table::Cpus;

pub struct States {
    pub first: Region<RuleStates>,
    /// By id. It has one item, unless a rule has a total above it.
    pub groups: Region<GroupStates>,
    /// Each has one item.
    pub chunks: Vec<Region<Chunk>>,
}

impl States {
    /// How many chunks so many ids need.
    pub fn chunks_for(ids: usize) -> usize {
        if ids > FIRST_RULES { ids.div_ceil(RULES_IN_CHUNK) } else { 0 }
    }

    /// The chunk of a rule that is not among the first, and its place there.
    fn chunk_of(&self, RuleId(id): RuleId) -> Option<(&Chunk, usize)> {
        let id = Some(id as usize).filter(|&id| id >= FIRST_RULES)?;
        Some((self.chunks.get(id / RULES_IN_CHUNK)?.first()?, id % RULES_IN_CHUNK))
    }
}

pub fn states_of(states: &States, id: RuleId) -> Option<&RuleStates> {
    states
        .first
        .get(id.0 as usize)
        .or_else(|| states.chunk_of(id).map(|(chunk, place)| &chunk.states[place]))
}

pub(super) fn plus<const N: usize>(a: [u64; N], b: [u64; N]) -> [u64; N] {
    std::array::from_fn(|index| a[index].wrapping_add(b[index]))
}

/// All that was ever counted under an id, by direction.
pub fn counters_of(id: RuleId, states: &States, cpus: &Cpus) -> [Counters; 2] {
    Direction::BOTH.map(|way| {
        let Some((chunk, place)) = states.chunk_of(id) else {
            let own = way.of(cpus).iter().filter_map(|cpu| cpu.counts.rules.get(id.0 as usize));
            return own.copied().fold(Counters::default(), plus);
        };
        let mut counters = way.of(&chunk.counters)[place].each_ref().map(Word::get);
        for unit in Unit::BOTH {
            counters[Counter::of(Fate::Passed, unit).0] =
                way.of(&chunk.passed)[place][unit as usize].get();
        }
        counters
    })
}
