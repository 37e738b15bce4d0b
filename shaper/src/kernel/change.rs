//! What a command asks of a commit.

use anyhow::Result;

use super::{Edition, LiftedBan, Mode, clock, queue};
use crate::error::require;
use crate::policy::lists::{Action, ListEdit, Lists, Timed};
use crate::policy::{Policy, Rules, check_prefix_count};

/// What to replace in an edition. The rest is carried over without being read or compiled.
#[derive(Default)]
pub struct Change {
    pub rules: Option<Rules>,
    pub lists: Option<Lists>,
    pub timed: Option<Timed>,
    /// `Some(None)` turns the limits off.
    pub mode: Option<Option<Mode>>,
    /// Bans that this change lifts, which come back if it is a trial that runs out.
    pub lifted_bans: Vec<LiftedBan>,
    /// What the queue had dropped, if this change removes it.
    pub queue_drops: u64,
}

impl Change {
    /// Replaces what a policy file gives, and keeps the entries that commands made.
    pub fn to_policy(edition: &Edition, policy: &Policy) -> Result<Self> {
        let mut lists = edition.lists()?;
        let lists_differ = lists.policy.allow != policy.allow || lists.policy.deny != policy.deny;
        (lists.policy.allow, lists.policy.deny) = (policy.allow.clone(), policy.deny.clone());
        let rules = (edition.rules != policy.rules).then(|| policy.rules.clone());
        Ok(Self { rules, lists: lists_differ.then_some(lists), ..Self::default() })
    }

    /// What an `allow` or `deny` command does. A part that stays the same is not compiled again.
    pub fn to_lists(edition: &Edition, edit: &ListEdit) -> Result<Self> {
        let (old_lists, old_timed) = (edition.lists()?, edition.timed()?);
        let (mut lists, mut timed) = (old_lists.clone(), old_timed.clone());
        edit.apply(&mut lists, &mut timed, clock::now());
        let lapsing: usize = Action::BOTH
            .iter()
            .flat_map(|&action| timed[action].values())
            .map(|entries| entries.len())
            .sum();
        check_prefix_count(lists.prefix_count() + lapsing + edition.rules.prefix_count())?;
        Ok(Self {
            lists: (lists != old_lists).then_some(lists),
            timed: (timed != old_timed).then_some(timed),
            ..Self::default()
        })
    }

    /// The limits that hold for an interface as a whole, or only in the kernel.
    pub fn check(&self, base: &Edition) -> Result<()> {
        for (name, rule) in
            self.rules.iter().flat_map(|rules| rules.iter()).filter(|(_, rule)| rule.is_queued())
        {
            for limit in rule.rate.iter().filter_map(|rate| rule.limit(rate.lane)) {
                let fits = limit.longest_wait_ns() <= queue::LONGEST_WAIT.as_nanos() as f64;
                require!(
                    fits,
                    "the queue of rule {name} is out of range at {}: a frame can wait an hour at most, so shorten it",
                    limit.rate
                );
            }
        }
        let Some(lists) = &self.lists else { return Ok(()) };
        check_prefix_count(
            lists.prefix_count() + self.rules.as_ref().unwrap_or(&base.rules).prefix_count(),
        )
    }

    pub(super) fn is_empty(&self) -> bool {
        self.touches_only_lists() && self.lists.is_none() && self.timed.is_none()
    }

    pub(super) fn touches_only_lists(&self) -> bool {
        self.rules.is_none() && self.mode.is_none() && self.lifted_bans.is_empty()
    }
}
