//! The storage and the clock that the core works on: the kernel's, or a replay's.

use super::bits::opaque;
use super::block::Block;
use super::cache::{CachedRule, Tick, TickKey};
use super::features::Features;
use super::fleet::Fleet;
use super::group::{GROUPS_IN_BLOCK, Group, GroupId, GroupState, GroupStates};
use super::head::Head;
use super::plan::{BLOCKS_OF_A_PLAN, Plan, Totals};
use super::profile::Profile;
use super::queue::{Flow, QueueState};
use super::rule::{RULES_IN_BLOCK, Rule, RuleId};
use super::shared::Word;
use super::slot::{FieldTables, Slot};
use super::sockets::{Connections, Cookies};
use super::source::{Entry, Histories, Index, Ledger, Misses, Pace, Tags};
use super::state::{Chunk, FIRST_RULES, RULES_IN_CHUNK, RuleState, RuleStates};
use super::time::Nanos;

/// The source table, and the rules that its entries belong to. The loader has this much too.
pub trait Sources<'m>: Copy {
    /// Whether the program has the code of any of these. The verifier removes what is behind a no.
    #[inline(always)]
    fn is_loaded(self, _: Features) -> bool {
        true
    }

    /// A multiple of [`super::WAYS`].
    fn capacity(self) -> u64;
    /// Those of the entry's set.
    fn tags(self, index: Index) -> &'m Tags;
    fn entry(self, index: Index) -> &'m Entry;
    fn second_word(self, index: Index) -> &'m Word;
    fn ledger(self, index: Index) -> Option<&'m Ledger>;
    /// These three may be missing while no rule needs them.
    fn pace(self, index: Index) -> Option<&'m Pace>;
    fn queue_state(self, index: Index) -> Option<&'m QueueState>;
    fn histories(self, index: Index) -> Option<&'m Histories>;

    fn block(self, array: u32, index: u32) -> Option<&'m Block>;

    /// None for a number past the table, such as [`crate::table::NO_ENTRY`].
    #[inline(always)]
    fn index(self, number: u32) -> Option<Index> {
        Some(opaque(number.into())).filter(|&number| number < self.capacity()).map(Index)
    }

    /// A rule as it is in the tick's direction.
    #[inline(always)]
    fn rule(self, tick: &Tick, RuleId(id): RuleId) -> Option<&'m Rule> {
        (id < tick.sections.rule_count).then_some(())?;
        let block = self.block(tick.array, tick.sections.rules + id / RULES_IN_BLOCK as u32)?;
        Some(&block.start::<[Rule; RULES_IN_BLOCK]>()[opaque(id.into()) as usize % RULES_IN_BLOCK])
    }

    #[inline(always)]
    fn plan(self, tick: &Tick, number: u64) -> Option<&'m Plan> {
        let index = tick.sections.plans.wrapping_add(number as u32 * BLOCKS_OF_A_PLAN);
        self.block(tick.array, index).map(Block::start)
    }

    #[inline(always)]
    fn group(self, tick: &Tick, GroupId(id): GroupId) -> Option<&'m Group> {
        let index = tick.sections.groups.wrapping_add(u32::from(id) / GROUPS_IN_BLOCK as u32);
        let groups: &[Group; GROUPS_IN_BLOCK] = self.block(tick.array, index)?.start();
        Some(&groups[opaque(id.into()) as usize % GROUPS_IN_BLOCK])
    }

    #[inline(always)]
    fn totals(self, tick: &Tick, number: u64) -> Option<&'m Totals> {
        let index = tick.sections.plans.wrapping_add(number as u32 * BLOCKS_OF_A_PLAN + 1);
        self.block(tick.array, index).map(Block::start)
    }
}

pub trait Memory<'m>: Sources<'m> {
    fn head(self) -> &'m Head;
    fn slot(self, number: u32) -> &'m Slot;
    fn fields(self, slot: u32) -> &'m FieldTables;
    /// A byte of the [`super::Filter`]s, and their shift.
    fn filter_byte(self, place: usize) -> u8;
    fn filter_shift(self) -> u32;

    fn first_states(self) -> &'m [RuleStates; FIRST_RULES];
    fn chunk(self, number: u32) -> Option<&'m Chunk>;
    fn group_states(self, place: usize) -> &'m GroupStates;
    fn misses(self) -> &'m Misses;
    fn flow(self, index: u32) -> Option<&'m Flow>;
    fn profile(self, rule: RuleId) -> Option<&'m Profile>;

    /// These two are none where there are no sockets.
    fn cookies(self) -> Option<&'m Cookies> {
        None
    }

    fn connections(self) -> Option<&'m Connections> {
        None
    }

    /// None where there is no fleet to be a member of.
    fn fleet(self) -> Option<&'m Fleet> {
        None
    }

    /// A number that is cheap to read, and rises at least every few milliseconds.
    fn tick(self) -> u64;
    fn now(self) -> Nanos;

    #[inline(always)]
    fn tick_key(self) -> TickKey {
        TickKey(self.tick().wrapping_add(self.head().commits.get()) << TickKey::SHIFT)
    }

    #[inline(always)]
    fn rule_states(self, id: RuleId) -> Option<&'m RuleStates> {
        match id.among_first(FIRST_RULES) {
            Some(place) => self.first_states().get(place),
            None if !self.is_loaded(Features::ADDRESSES) => None,
            None => {
                let chunk = self.chunk(id.0 / RULES_IN_CHUNK as u32)?;
                Some(&chunk.states[opaque(id.0.into()) as usize % RULES_IN_CHUNK])
            }
        }
    }

    /// In the tick's direction.
    #[inline(always)]
    fn group_state(self, tick: &Tick, id: GroupId) -> &'m GroupState {
        &self.group_states(id.place())[tick.direction.0 as usize % 2]
    }

    /// That of a cached rule, in the tick's direction.
    #[inline(always)]
    fn state_of(self, tick: &Tick, rule: &CachedRule) -> Option<&'m RuleState> {
        // An index and not a branch, which would double the paths that the verifier walks.
        Some(&self.rule_states(rule.id)?[tick.direction.0 as usize % 2])
    }
}
