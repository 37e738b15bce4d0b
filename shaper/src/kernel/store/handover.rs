//! Writes a new slot's rules, each to carry on from the rule that it replaces.

use std::collections::HashSet;

use shaper_common::abi::{Direction, Nanos, Rule, RuleId};

use super::stored::{Part, StoredPolicy};
use crate::compile::{self, rule::Draft};
use crate::kernel::sys::clock;

/// A policy that is written but for its changed limits, which wait for the moment of the commit.
pub struct Written {
    pub policy: StoredPolicy,
    waiting: Vec<(Direction, RuleId, Draft)>,
}

/// The policies that a new one follows, the latest first, and the ids that each has.
pub struct Earlier<'a> {
    policies: Vec<(&'a StoredPolicy, Vec<bool>)>,
    /// The rules that the first has yet to write, by direction and id.
    unwritten: HashSet<(usize, RuleId)>,
}

impl<'a> Earlier<'a> {
    pub fn new(written: Option<&'a Written>, live: impl Iterator<Item = &'a StoredPolicy>) -> Self {
        let all = written.map(|it| &it.policy).into_iter().chain(live);
        let waiting = written.into_iter().flat_map(|it| &it.waiting);
        Self {
            policies: all.map(|stored| (stored, stored.runtime.ids.in_use())).collect(),
            unwritten: waiting.map(|&(way, id, _)| (way as usize, id)).collect(),
        }
    }

    /// Whether this is the latest of them.
    pub fn latest_is(&self, stored: &StoredPolicy) -> bool {
        self.policies.first().is_some_and(|(latest, _)| latest.slot == stored.slot)
    }

    /// No id changes hands between policies that are live together.
    fn rule(&self, direction: Direction, id: RuleId) -> Option<Rule> {
        let holders = self.policies.iter().filter(|(_, ids)| ids.get(id.0 as usize) == Some(&true));
        holders.filter_map(|(stored, _)| stored.compiled_rule(direction, id)).next()
    }
}

impl Written {
    /// For a slot that shares its rules with the one before.
    pub fn whole(policy: StoredPolicy) -> Self {
        Self { policy, waiting: Vec::new() }
    }

    /// Writes the rules that do not depend on the moment of the commit. If the slot has a copy of
    /// the latest policy's rules, that is needed `only` for some.
    pub fn start(policy: StoredPolicy, only: Option<&[String]>, earlier: &Earlier) -> Self {
        let mut waiting = Vec::new();
        compile::drafts(
            &policy.rules,
            only,
            &policy.runtime.ids,
            clock::clocks(),
            |way, id, draft| {
                let is_known = !earlier.unwritten.contains(&(way as usize, id));
                match draft.timeless(earlier.rule(way, id).as_ref()).filter(|_| is_known) {
                    Some(rule) => write(&policy, way, id, &rule),
                    None => waiting.push((way, id, draft)),
                }
            },
        );
        Self { policy, waiting }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Writes the others, to take over at `epoch`. It may be done again, for a later one.
    pub fn finish(&self, epoch: Nanos, earlier: &Earlier) {
        for &(way, id, ref draft) in &self.waiting {
            write(&self.policy, way, id, &draft.take_over(earlier.rule(way, id).as_ref(), epoch));
        }
    }
}

fn write(policy: &StoredPolicy, direction: Direction, id: RuleId, rule: &Rule) {
    let place = (policy.header.first_rule(direction) + id.0) as usize;
    policy.blocks(Part::Rules).inspect(|blocks| blocks.write(place, bytemuck::bytes_of(rule)));
}
