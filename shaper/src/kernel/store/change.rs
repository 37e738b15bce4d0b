//! What a command asks of a commit.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use anyhow::Result;
use ipnet::IpNet;

use super::notes::Notes;
use super::stored::LiftedBan;
use super::stored::StoredPolicy;
use super::stored::{LASTING, Part};
use super::waits;
use crate::compile::interfaces::{Interface, named_by};
use crate::kernel::sys::clock;
use crate::kernel::sys::link::Link;
use crate::policy::lists::{Action, Covering, ListEdit, Lists, Timed};
use crate::policy::{Overlay, Policy, Rules, check_prefix_count, shrinkage};
use shaper_common::abi::{Counters, Mode, RuleId};

/// What to replace in a policy. The rest is carried over without being read or compiled.
#[derive(Default)]
pub struct Change {
    pub rules: Option<Rules>,
    pub lists: Option<Lists>,
    pub timed: Option<Timed>,
    pub notes: Option<Notes>,
    /// Whether a trial neither holds it up nor undoes it, as for `allow` and `deny`, and for the service.
    pub outlasts_trial: bool,
    /// By name, what the rules had counted before these maps were made.
    pub counted: Option<Rc<BTreeMap<String, [Counters; 2]>>>,
    /// `Some(None)` turns the limits off.
    pub mode: Option<Option<Mode>>,
    /// Bans that this change lifts, which come back if it is a trial that runs out.
    pub lifted_bans: Vec<LiftedBan>,
    /// What the queue had dropped, if this change removes it.
    pub queue_drops: u64,
}

impl Change {
    /// A command's: replaces what a policy file gives, and keeps the entries that commands made.
    pub fn to_policy(stored: &StoredPolicy, policy: &Policy) -> Result<Self> {
        let lists: Lists = stored.read(Part::Lists)?;
        let change = Self::to_rules(stored, |rules, overlay| {
            rules.differences(&policy.rules).iter().for_each(|item| overlay.forget_lapses(item));
            *rules = policy.rules.clone();
            for (action, new) in [(Action::Allow, &policy.allow), (Action::Deny, &policy.deny)] {
                if stored.notes.served_as.is_some() && lists.policy[action] != *new {
                    overlay.cover_list(action, &lists.policy[action], new);
                }
            }
            Ok(())
        })?;
        Ok(Self { lists: with_lists_of(policy, lists)?, ..change })
    }

    /// A command's: what `edit` makes of the rules, if that differs.
    pub fn to_rules(
        stored: &StoredPolicy,
        edit: impl FnOnce(&mut Rules, &mut Overlay) -> Result<()>,
    ) -> Result<Self> {
        let (mut rules, mut notes) = (stored.rules.clone(), stored.notes.clone());
        edit(&mut rules, &mut notes.overlay)?;
        if notes.served_as.is_some() {
            for item in stored.rules.differences(&rules) {
                notes.overlay.cover(&item, stored.rules.written(&item));
            }
            notes.overlay.tidy(&rules);
        }
        Ok(Self::to(stored, rules, notes))
    }

    /// To these, as far as they differ.
    pub fn to(stored: &StoredPolicy, rules: Rules, notes: Notes) -> Self {
        let notes = (notes != stored.notes).then_some(notes);
        Self { rules: (rules != stored.rules).then_some(rules), notes, ..Self::default() }
    }

    /// Has the rules compiled again, if an interface that they name has come, gone or been renamed.
    pub fn follow_interfaces(&mut self, stored: &StoredPolicy) -> Result<()> {
        if self.rules.is_none() && interfaces_named_by(&stored.rules)? != stored.runtime.interfaces
        {
            self.rules = Some(stored.rules.clone());
        }
        Ok(())
    }

    /// The notes and the counts lie in the rules' document.
    pub(super) fn needs_compiling(&self) -> bool {
        self.rules.is_some() || self.notes.is_some() || self.counted.is_some()
    }

    /// What an `allow` or `deny` command does. A part that stays the same is not compiled again.
    pub fn to_lists(stored: &StoredPolicy, edit: &ListEdit) -> Result<Self> {
        let (old_timed, now): (Timed, _) = (stored.read(Part::Timed)?, clock::now());
        if can_spare_long_lists(stored, &old_timed, edit) {
            // The deadline saturates.
            let lifetime = edit.lifetime.or(Some(LASTING));
            let mut timed = old_timed.clone();
            ListEdit { lifetime, ..edit.clone() }.apply(&mut Lists::default(), &mut timed, now);
            let timed = (timed != old_timed).then_some(timed);
            return Ok(Self { timed, outlasts_trial: true, ..Self::default() });
        }
        let old_lists: Lists = stored.read(Part::Lists)?;
        let (mut lists, mut timed) = (stored.with_latest(old_lists.clone())?, stored.timed()?);
        edit.check_length(&lists, &timed, now)?;
        edit.apply(&mut lists, &mut timed, now);
        Ok(Self {
            lists: (lists != old_lists).then_some(lists),
            timed: (timed != old_timed).then_some(timed),
            outlasts_trial: true,
            ..Self::default()
        })
    }

    /// The entries that cover an address once this is made to `base`. Where the long lists stay and
    /// allow it, they are not read, and their entry is given as the address itself.
    pub fn entries_covering(&self, base: &StoredPolicy, address: IpAddr) -> Result<Vec<Covering>> {
        let (host, now, mut entries) = (IpNet::from(address), clock::now(), Vec::new());
        let mut stored = Lists::default();
        match self.lists.is_none().then(|| base.long_lists_give(&host)) {
            None | Some(RuleId::DEFAULT) => {}
            Some(RuleId::ALLOW) => {
                entries.push(Covering { action: Action::Allow, entry: host, lasts: true })
            }
            Some(_) => stored = base.read(Part::Lists)?,
        }
        let timed = self.timed.clone().map_or_else(|| base.read(Part::Timed), Ok)?;
        for action in Action::BOTH {
            let lasting = self.lists.as_ref().unwrap_or(&stored).of(action);
            let lasting = lasting.filter_map(|(_, list)| Some((list.covering(&host)?, LASTING)));
            let lapsing = timed[action].values().flatten().map(|(&entry, &until)| (entry, until));
            let live = lapsing.filter(|(entry, until)| *until > now.0 && entry.contains(&address));
            let covering = |(entry, until)| Covering { action, entry, lasts: until == LASTING };
            entries.extend(lasting.chain(live).map(covering));
        }
        Ok(entries)
    }

    /// The limits that hold for an interface as a whole, or only in the kernel.
    pub fn check(&self, base: &StoredPolicy) -> Result<()> {
        self.rules.as_ref().map_or(Ok(()), waits::check_waits)?;
        self.rules.as_ref().map_or(Ok(()), Rules::check_fleet)?;
        let quota =
            self.rules.iter().flat_map(|it| it.iter()).find(|(_, rule)| rule.quota.is_some());
        if let Some((name, _)) =
            quota.filter(|_| self.notes.as_ref().unwrap_or(&base.notes).served_as.is_none())
        {
            anyhow::bail!(
                "rule {name} has a quota, and only the service counts usage: run `shaper serve IFACE --config FILE`, or leave the quota out"
            );
        }
        let in_rules = self.rules.as_ref().unwrap_or(&base.rules).prefix_count();
        let lasting = self.lists.as_ref().map_or(base.header.listed as usize, Lists::prefix_count);
        let lapsing = match &self.timed {
            Some(timed) => deadlines(timed).count(),
            None if self.lists.is_none() && in_rules <= base.rules.prefix_count() => return Ok(()),
            None => deadlines(&base.read(Part::Timed)?).count(),
        };
        check_prefix_count(in_rules + lasting + lapsing)
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.needs_compiling()
            && self.lists.is_none()
            && self.timed.is_none()
            && self.mode.is_none()
            && self.lifted_bans.is_empty()
    }
}

/// The stored `lists` with a policy's own in their place, unless that changes nothing.
pub fn with_lists_of(policy: &Policy, mut lists: Lists) -> Result<Option<Lists>> {
    shrinkage::check(&policy.editions, &lists.lengths)?;
    let lengths = shrinkage::lengths(&policy.editions);
    if (&lists.policy.allow, &lists.policy.deny, &lists.lengths)
        == (&policy.allow, &policy.deny, &lengths)
    {
        return Ok(None);
    }
    lists.lengths = lengths;
    (lists.policy.allow, lists.policy.deny) = (policy.allow.clone(), policy.deny.clone());
    Ok(Some(lists))
}

pub(super) fn interfaces_named_by(rules: &Rules) -> Result<Vec<Interface>> {
    if rules.values().all(|rule| rule.interface.is_empty()) {
        return Ok(Vec::new());
    }
    let mut all = Link::all()?;
    all.sort_by_key(|link| link.index);
    Ok(named_by(rules, all.into_iter().map(|Link { index, name, .. }| Interface { index, name })))
}

fn deadlines(timed: &Timed) -> impl Iterator<Item = u64> {
    Action::BOTH
        .into_iter()
        .flat_map(|action| timed[action].values())
        .flatten()
        .map(|entry| *entry.1)
}

/// Whether an edit can be made among the timed entries alone, and is much quicker for that.
fn can_spare_long_lists(stored: &StoredPolicy, timed: &Timed, edit: &ListEdit) -> bool {
    /// So many prefixes compile in a few milliseconds.
    const FEW: usize = 10_000;
    let only_adds = !edit.remove && edit.lifetime.is_none();
    let is_unlisted = |prefix| stored.long_lists_give(prefix) == RuleId::DEFAULT;
    stored.header.listed as usize > FEW
        && !edit.clear
        && deadlines(timed).filter(|&until| until == LASTING).count() + edit.prefixes.len() <= FEW
        && (only_adds || edit.prefixes.iter().all(is_unlisted))
}
