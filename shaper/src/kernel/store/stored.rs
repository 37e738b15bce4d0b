//! The documents that a policy is stored as, and how to read them back from the maps.
//!
//! Every release must read these as every earlier one wrote them. `tests/fixtures` keeps a sample.

use anyhow::{Context, Result};
use aya::maps::MapData;

use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shaper_common::abi::{
    BLOCKS_OF_A_PLAN, Block, Direction, DocumentRef, Documents, Head, LAYOUT_VERSION,
    RULES_IN_BLOCK, Rule as CompiledRule, RuleId, Shared, Slot,
};

use super::document::read_rules;
use super::maps;
use super::notes::Notes;
use crate::compile::ids::RuleIds;
use crate::compile::interfaces::Interface;
use crate::compile::terms::Terms;
use crate::policy::lists::{Action, Lists, Timed};
use crate::policy::prefix::to_words;
use crate::policy::{Policy, Rules};
use crate::region::Region;

pub(crate) fn is_our_layout(head: &Head) -> bool {
    head.layout_version.get() == LAYOUT_VERSION
}

/// The places in [`Documents`].
#[derive(Clone, Copy)]
pub enum Part {
    Rules,
    Lists,
    Timed,
}

/// The deadline of an entry among the timed ones that does not lapse. Beside long lists, a few new
/// entries go there, so that those lists need not be compiled again.
pub const LASTING: u64 = u64::MAX;

/// What goes with the rules, and means something only under the map layout that wrote it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Runtime {
    pub ids: RuleIds,
    /// The ids of the maps of [`shaper_common::abi::Chunk`]s.
    pub chunks: Vec<u32>,
    /// Those that the rules named when they were compiled.
    pub interfaces: Vec<Interface>,
    /// What earlier queues of this attachment had dropped.
    pub queue_drops: u64,
    /// To be put back, if this policy comes into force because a trial ran out.
    pub lifted_bans: Vec<LiftedBan>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LiftedBan {
    pub index: u32,
    pub id: u64,
    pub until_ns: u64,
}

pub type Blocks = Region<Shared<Block>>;

/// A block array, kept alive by our handle even if a commit replaces it.
pub struct OpenArray {
    pub map: MapData,
    pub blocks: Blocks,
}

/// One whole policy as it is stored. The lists, which may be long, are read only when asked for.
pub struct StoredPolicy {
    pub rules: Rules,
    pub notes: Notes,
    pub runtime: Runtime,
    /// What compiling the rules warned of, if this process did that.
    pub warnings: Vec<String>,
    pub(crate) slot: usize,
    /// As it was when it was read; zeroes under another layout than ours.
    pub(crate) header: Slot,
    pub(crate) documents: Documents,
    pub(crate) arrays: [Option<OpenArray>; 3],
}

impl StoredPolicy {
    /// Reads a slot's documents. Under another layout than ours the runtime is left empty.
    pub(crate) fn open(head: &Head, slot: usize, header: Slot) -> Result<Self> {
        let mut stored = Self::unread(head, slot, header)?;
        if let Some(document) = stored.document(Part::Rules) {
            (stored.rules, stored.notes, stored.runtime) = match is_our_layout(head) {
                true => read_rules(&document),
                false => read_rules(&document).map(|(rules, notes, serde::de::IgnoredAny)| {
                    (rules, notes, Runtime::default())
                }),
            }
            .map_err(|error| anyhow::anyhow!("cannot read the stored policy: {error:#}"))?;
        }
        Ok(stored)
    }

    /// The same, for a caller that knows the rules and their runtime.
    pub(crate) fn unread(head: &Head, slot: usize, header: Slot) -> Result<Self> {
        let documents = head.documents[slot].get();
        let open = |place: &DocumentRef| {
            let map = (place.map_id != 0).then(|| MapData::from_id(place.map_id)).transpose()?;
            map.map(|map| anyhow::Ok(OpenArray { blocks: maps::region(&map)?, map })).transpose()
        };
        let arrays = [open(&documents[0])?, open(&documents[1])?, open(&documents[2])?];
        let (rules, notes, runtime, warnings) = Default::default();
        Ok(Self { rules, notes, runtime, warnings, slot, header, documents, arrays })
    }

    pub(crate) fn blocks(&self, part: Part) -> Option<&Blocks> {
        Some(&self.arrays[part as usize].as_ref()?.blocks)
    }

    /// None for an id that no rule has, or a direction that has no rules.
    pub(crate) fn compiled_rule(
        &self,
        direction: Direction,
        RuleId(id): RuleId,
    ) -> Option<CompiledRule> {
        let sections = direction.of(&self.header.sections);
        let (blocks, id) =
            (self.blocks(Part::Rules).filter(|_| id < sections.rule_count)?, id as usize);
        let offset = id % RULES_IN_BLOCK * size_of::<CompiledRule>();
        let rule: CompiledRule =
            blocks.read_within(sections.rules as usize + id / RULES_IN_BLOCK, offset);
        (rule.owners[0].0 != 0).then_some(rule)
    }

    /// The first block of a plan.
    pub(super) fn place_of_plan(&self, direction: Direction, plan: u32) -> usize {
        (direction.of(&self.header.sections).plans + plan * BLOCKS_OF_A_PLAN) as usize
    }

    pub(super) fn terms(&self, direction: Direction, plan: u32) -> Option<Terms> {
        let (blocks, place) = (self.blocks(Part::Rules)?, self.place_of_plan(direction, plan));
        Some(Terms { plan: blocks.read(place), totals: blocks.read(place + 1) })
    }

    /// The blocks from the first rule to the last plan.
    pub(crate) fn compiled_rules(&self) -> Vec<Block> {
        let Some(blocks) = self.blocks(Part::Rules) else { return Vec::new() };
        let end = self.documents[Part::Rules as usize].offset as usize / size_of::<Block>();
        (self.header.sections[0].rules as usize..end).map(|place| blocks.read(place)).collect()
    }

    /// A number that changes with this part, and with no other.
    pub(crate) fn edition(&self, part: Part) -> u32 {
        self.documents[part as usize].map_id
    }

    /// Every document starts with a block.
    pub fn document(&self, part: Part) -> Option<Vec<u8>> {
        let DocumentRef { offset, length, .. } = self.documents[part as usize];
        Some(self.blocks(part)?.read_bytes(offset as usize / size_of::<Block>(), length as usize))
    }

    /// A document as it is stored.
    pub(crate) fn read<T: DeserializeOwned + Default>(&self, part: Part) -> Result<T> {
        self.document(part).map_or_else(
            || Ok(T::default()),
            |document| serde_json::from_slice(&document).context("cannot read the stored lists"),
        )
    }

    /// The entries that do not lapse.
    pub fn lists(&self) -> Result<Lists> {
        self.with_latest(self.read(Part::Lists)?)
    }

    /// Those of [`Self::lists`] among which are all that cover one of `prefixes` with `action`. It
    /// reads the long lists only if they have any.
    pub fn lists_around(&self, prefixes: &[IpNet], action: Action) -> Result<Lists> {
        let may_cover = |prefix: &IpNet| match self.long_lists_give(prefix) {
            RuleId::DEFAULT => false,
            RuleId::DENY => action == Action::Deny,
            _ => true,
        };
        if prefixes.iter().any(may_cover) {
            self.lists()
        } else {
            self.with_latest(Lists::default())
        }
    }

    /// What the compiled lists make of a prefix's first address.
    pub(crate) fn long_lists_give(&self, prefix: &IpNet) -> RuleId {
        let block = |_, index: u32| Some(self.blocks(Part::Lists)?.read::<Block>(index as usize));
        RuleId(self.header.lists.find(block, &to_words(prefix.network()), prefix.addr().is_ipv6()))
    }

    /// Adds the lasting entries that lie among the timed ones.
    pub(crate) fn with_latest(&self, mut lists: Lists) -> Result<Lists> {
        let timed: Timed = self.read(Part::Timed)?;
        for action in Action::BOTH {
            for (name, entries) in &timed[action] {
                let mut latest = entries.iter().filter(|entry| *entry.1 == LASTING).peekable();
                if latest.peek().is_some() {
                    let list = lists.commands[action].entry(name.clone()).or_default();
                    *list = list.iter().chain(latest.map(|entry| entry.0)).copied().collect();
                }
            }
        }
        Ok(lists)
    }

    /// The entries that lapse.
    pub fn timed(&self) -> Result<Timed> {
        let mut timed: Timed = self.read(Part::Timed)?;
        for action in Action::BOTH {
            timed[action].retain(|_, entries| {
                entries.retain(|_, until| *until != LASTING);
                !entries.is_empty()
            });
        }
        Ok(timed)
    }

    /// The part that a policy file gives, from this policy's `lists`.
    pub fn policy(&self, lists: &Lists) -> Policy {
        Policy {
            rules: self.rules.clone(),
            allow: lists.policy.allow.clone(),
            deny: lists.policy.deny.clone(),
            ..Policy::default()
        }
    }
}
