//! Allowed and denied prefixes: the policy's own, and the layer that `allow` and `deny` make.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use shaper_common::abi::Nanos;

use super::prefix::Prefixes;
use super::shrinkage::{Lengths, MaxRemoved};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allow,
    Deny,
}

impl Action {
    pub const BOTH: [Self; 2] = [Self::Allow, Self::Deny];
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if *self == Self::Allow { "allow" } else { "deny" })
    }
}

/// One of something for each action.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ByAction<T> {
    pub allow: T,
    pub deny: T,
}

impl<T> std::ops::Index<Action> for ByAction<T> {
    type Output = T;

    fn index(&self, action: Action) -> &T {
        if action == Action::Allow { &self.allow } else { &self.deny }
    }
}

impl<T> std::ops::IndexMut<Action> for ByAction<T> {
    fn index_mut(&mut self, action: Action) -> &mut T {
        if action == Action::Allow { &mut self.allow } else { &mut self.deny }
    }
}

/// The entries that do not lapse. This is a stored format: see `docs/architecture.md`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lists {
    pub policy: ByAction<Prefixes>,
    /// By the name of their list, which is empty for entries made without `--list`.
    pub commands: ByAction<BTreeMap<String, Prefixes>>,
    /// How long the policy's files were, for `max-removed`.
    #[serde(default, skip_serializing_if = "Lengths::is_empty")]
    pub lengths: Lengths,
}

/// The entries made with `--for`: by list, and then the monotonic nanosecond at which each lapses.
/// Beside long lists it also holds the latest lasting ones, whose deadline never comes.
pub type Timed = ByAction<BTreeMap<String, BTreeMap<IpNet, u64>>>;

impl Lists {
    /// Every list of an action, with its name; the policy's own has none.
    pub fn of(&self, action: Action) -> impl Iterator<Item = (Option<&str>, &Prefixes)> {
        let named =
            self.commands[action].iter().map(|(name, prefixes)| (Some(name.as_str()), prefixes));
        [(None, &self.policy[action])].into_iter().chain(named)
    }

    pub fn prefix_count(&self) -> usize {
        Action::BOTH
            .iter()
            .flat_map(|&action| self.of(action))
            .map(|(_, prefixes)| prefixes.len())
            .sum()
    }
}

/// A list that commands make, in words.
pub fn list_name(action: Action, name: &str) -> String {
    if name.is_empty() { action.to_string() } else { format!("{action} list {name}") }
}

/// An entry that covers some address.
pub struct Covering {
    pub action: Action,
    pub entry: IpNet,
    /// Whether it was made without `--for`.
    pub lasts: bool,
}

/// What an `allow` or `deny` command does.
#[derive(Clone, Debug)]
pub struct ListEdit {
    pub action: Action,
    pub list: String,
    pub prefixes: Prefixes,
    /// First empty the list.
    pub clear: bool,
    pub remove: bool,
    /// For how many nanoseconds the new entries hold.
    pub lifetime: Option<u64>,
    /// How much shorter it may leave the list.
    pub max_removed: Option<MaxRemoved>,
}

impl ListEdit {
    /// The list, in words.
    pub fn list_name(&self) -> String {
        list_name(self.action, &self.list)
    }

    /// Refuses to replace a list with one that is too much shorter.
    pub fn check_length(&self, lists: &Lists, timed: &Timed, now: Nanos) -> Result<()> {
        let Some(max_removed) = self.max_removed else { return Ok(()) };
        let lasting = lists.commands[self.action].get(&self.list).map_or(0, |list| list.len());
        let lapsing = timed[self.action].get(&self.list).into_iter().flatten();
        let before = lasting + lapsing.filter(|(_, until)| **until > now.0).count();
        max_removed.check(&self.list_name(), before, self.prefixes.len())
    }

    /// A prefix is in a list once, so the latest command decides whether and when it lapses.
    pub fn apply(&self, lists: &mut Lists, timed: &mut Timed, now: Nanos) {
        let stays = |prefix: &IpNet| !self.clear && !self.prefixes.has(prefix);
        let added = if self.remove { &[] } else { &self.prefixes[..] };

        let lasting = lists.commands[self.action].entry(self.list.clone()).or_default();
        let newly_lasting = added.iter().filter(|_| self.lifetime.is_none());
        *lasting =
            lasting.iter().filter(|prefix| stays(prefix)).chain(newly_lasting).copied().collect();
        lists.commands[self.action].retain(|_, prefixes| !prefixes.is_empty());

        let lapsing = timed[self.action].entry(self.list.clone()).or_default();
        lapsing.retain(|prefix, _| stays(prefix));
        if let Some(lifetime) = self.lifetime {
            lapsing.extend(added.iter().map(|&prefix| (prefix, now.plus(lifetime).0)));
        }
        for action in Action::BOTH {
            timed[action].retain(|_, entries| {
                entries.retain(|_, until| *until > now.0);
                !entries.is_empty()
            });
        }
    }
}
