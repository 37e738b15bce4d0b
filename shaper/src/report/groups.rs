//! The tree of groups in a report: which is full, and who is in it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use shaper_common::abi::{Counters, Direction, Stamp};

use super::collect::Snapshot;
use super::counts::Counts;
use super::model::{Report, RuleCounts, RuleReport};
use super::states::plus;
use crate::compile::ids::RuleIds;
use crate::policy::{Kind, Rules, ancestors};

#[derive(Clone, Debug, Serialize)]
pub struct GroupReport {
    pub name: String,
    pub parent: Option<String>,
    #[serde(flatten)]
    pub incoming: RuleCounts,
    pub out: RuleCounts,
    /// How many groups lie above it.
    #[serde(skip)]
    pub depth: usize,
    /// How many rules lie below it, at any depth.
    #[serde(skip)]
    pub rules: usize,
}

impl GroupReport {
    pub fn going(&self, direction: Direction) -> &RuleCounts {
        direction.pick([&self.incoming, &self.out])
    }

    pub fn is_full(&self, direction: Direction) -> bool {
        self.going(direction).total_reached == Some(true)
    }
}

/// For each group that has any: how many rules lie below it, and the sums of what they have counted.
fn sums_by_group(
    rules: &Rules,
    own: impl Fn(&str) -> [Counters; 2],
) -> HashMap<&str, (usize, [Counters; 2])> {
    let mut sums = HashMap::<_, (usize, [Counters; 2])>::new();
    for (name, rule) in rules.iter().filter(|(_, rule)| rule.parent.is_some()) {
        let own = own(name);
        for (group, _) in ancestors(rules.of(Kind::Group), rule) {
            let (count, sum) = sums.entry(group).or_default();
            (*count, *sum) = (*count + 1, [0, 1].map(|way| plus(sum[way], own[way])));
        }
    }
    sums
}

/// Has each group of the new rules go on from what it has counted under the old.
pub fn carry_groups(
    (old, old_ids): (&Rules, &RuleIds),
    (new, ids): (&Rules, &mut RuleIds),
    by_id: &[[Counters; 2]],
) {
    let [before, after] = [(old, old_ids), (new, &*ids)].map(|(rules, ids)| {
        sums_by_group(rules, |name| ids.own_counters(name, |id| by_id[id.0 as usize]))
    });
    for (name, identity) in &mut ids.groups {
        let [before, after] =
            [&before, &after].map(|sums| sums.get(&**name).copied().unwrap_or_default().1);
        let carried = old_ids
            .groups
            .get(name)
            .and_then(|it| it.carried.as_deref().copied())
            .unwrap_or_default();
        let carried = [0, 1]
            .map(|way| plus(plus(carried[way], before[way]), after[way].map(u64::wrapping_neg)));
        identity.carried = (carried != <[Counters; 2]>::default()).then(|| carried.into());
    }
}

impl Snapshot<'_> {
    /// Each comes right before those below it.
    pub(super) fn groups(&self) -> Vec<GroupReport> {
        let (groups, sums) =
            (self.rules.of(Kind::Group), sums_by_group(self.rules, |name| self.counters(name)));
        let mut by_path = BTreeMap::new();
        for (name, group) in groups.iter() {
            let (identity, (rules, sum)) =
                (&self.ids.groups[name], sums.get(&**name).copied().unwrap_or_default());
            let [incoming, out] = Direction::BOTH.map(|way| {
                let state =
                    self.states.groups.get(usize::from(identity.id().0)).map(|both| way.of(both));
                let is_reached = state.is_some_and(|it| {
                    it.reached.is_within(Stamp::steps_in_ms(1000), self.now.stamp())
                });
                let carried = way.pick(identity.carried.as_deref().copied().unwrap_or_default());
                let counts = plus(way.pick(sum), carried).into();
                RuleCounts {
                    counts,
                    total_reached: Some(is_reached),
                    fleet_share: None,
                    warmed: None,
                }
            });
            let mut path = Vec::from_iter(
                [&**name].into_iter().chain(ancestors(groups, group).map(|it| it.0)),
            );
            path.reverse();
            let (parent, depth) = (group.parent.clone(), path.len() - 1);
            by_path.insert(
                path,
                GroupReport { name: name.clone(), parent, incoming, out, depth, rules },
            );
        }
        by_path.into_values().collect()
    }
}

impl Report {
    /// Up to so many, in the order of the tree: first those that are full, and then those nearest the top.
    pub fn groups_to_show(&self, way: Direction, most: usize) -> Vec<&GroupReport> {
        let mut groups = Vec::from_iter(self.groups.iter().enumerate());
        groups.sort_by_key(|(_, it)| (!it.is_full(way), it.depth));
        groups.truncate(most);
        groups.sort_by_key(|(place, _)| *place);
        groups.into_iter().map(|(_, it)| it).collect()
    }

    /// The rules at any depth below a group, those that have offered most first.
    pub fn rules_in(&self, group: &GroupReport, way: Direction) -> Vec<&RuleReport> {
        let rest = self.groups.iter().skip_while(|it| it.name != group.name).skip(1);
        let below = Vec::from_iter(
            rest.take_while(|it| it.depth > group.depth).chain([group]).map(|it| &it.name),
        );
        let below = std::collections::HashSet::<_>::from_iter(below);
        let mut rules = Vec::from_iter(
            self.rules.iter().filter(|it| it.parent.as_ref().is_some_and(|it| below.contains(it))),
        );
        let offered = |counts: &Counts| (counts.passed + counts.dropped).bytes;
        rules.retain(|it| offered(&it.going(way).counts) > 0);
        rules.sort_by_key(|it| Reverse(offered(&it.going(way).counts)));
        rules
    }
}
