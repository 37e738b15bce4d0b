//! What a command asks of a commit.

use anyhow::Result;

use super::stored::LiftedBan;
use super::stored::StoredPolicy;
use super::stored::part;
use super::waits;
use crate::kernel::sys::clock;
use crate::kernel::sys::mode::Mode;
use crate::policy::lists::{Action, ListEdit, Lists, Timed};
use crate::policy::{Policy, Rules, check_prefix_count};

/// What to replace in a policy. The rest is carried over without being read or compiled.
#[derive(Default)]
pub struct Change {
    pub rules: Option<Rules>,
    pub lists: Option<Lists>,
    pub timed: Option<Timed>,
    /// Whether it is to the layer of `allow` and `deny`, which a trial neither holds up nor undoes.
    pub is_to_entries: bool,
    /// `Some(None)` turns the limits off.
    pub mode: Option<Option<Mode>>,
    /// Bans that this change lifts, which come back if it is a trial that runs out.
    pub lifted_bans: Vec<LiftedBan>,
    /// What the queue had dropped, if this change removes it.
    pub queue_drops: u64,
}

impl Change {
    /// Replaces what a policy file gives, and keeps the entries that commands made.
    pub fn to_policy(stored: &StoredPolicy, policy: &Policy) -> Result<Self> {
        let mut lists = stored.lists()?;
        let lists_differ = lists.policy.allow != policy.allow || lists.policy.deny != policy.deny;
        (lists.policy.allow, lists.policy.deny) = (policy.allow.clone(), policy.deny.clone());
        let rules = (stored.rules != policy.rules).then(|| policy.rules.clone());
        Ok(Self { rules, lists: lists_differ.then_some(lists), ..Self::default() })
    }

    /// What an `allow` or `deny` command does. A part that stays the same is not compiled again.
    pub fn to_lists(stored: &StoredPolicy, edit: &ListEdit) -> Result<Self> {
        let (old_lists, old_timed) = (stored.lists()?, stored.timed()?);
        let (mut lists, mut timed) = (old_lists.clone(), old_timed.clone());
        edit.apply(&mut lists, &mut timed, clock::now());
        Ok(Self {
            lists: (lists != old_lists).then_some(lists),
            timed: (timed != old_timed).then_some(timed),
            is_to_entries: true,
            ..Self::default()
        })
    }

    /// The limits that hold for an interface as a whole, or only in the kernel.
    pub fn check(&self, base: &StoredPolicy) -> Result<()> {
        self.rules.as_ref().map_or(Ok(()), waits::check_waits)?;
        // Reading long lists takes time, so their documents' lengths are looked at first.
        const SHORTEST_PREFIX: usize = r#""::/0","#.len();
        let in_rules = self.rules.as_ref().unwrap_or(&base.rules).prefix_count();
        let stored =
            [part::LISTS, part::TIMED].map(|part| base.document(part).map_or(0, <[u8]>::len));
        let has_room = in_rules <= base.rules.prefix_count()
            || check_prefix_count(in_rules + (stored[0] + stored[1]) / SHORTEST_PREFIX).is_ok();
        if self.lists.is_none() && self.timed.is_none() && has_room {
            return Ok(());
        }
        let lasting = self.lists.as_ref().map_or_else(
            || base.lists().map(|lists| lists.prefix_count()),
            |lists| Ok(lists.prefix_count()),
        )?;
        let count = |timed: &Timed| {
            Action::BOTH
                .iter()
                .flat_map(|&action| timed[action].values())
                .map(|entries| entries.len())
                .sum::<usize>()
        };
        let lapsing = self
            .timed
            .as_ref()
            .map_or_else(|| base.timed().map(|timed| count(&timed)), |timed| Ok(count(timed)))?;
        check_prefix_count(in_rules + lasting + lapsing)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rules.is_none()
            && self.lists.is_none()
            && self.timed.is_none()
            && self.mode.is_none()
            && self.lifted_bans.is_empty()
    }
}
