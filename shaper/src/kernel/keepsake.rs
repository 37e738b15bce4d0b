//! Keeps the entries of `allow` and `deny` commands for when their interface loses them.

use std::collections::BTreeMap;

use anyhow::Result;

use super::attachment::Attachment;
use super::store::change::Change;
use super::store::maps::Maps;
use super::store::open::Store;
use super::store::stored::StoredPolicy;
use crate::policy::lists::{ByAction, Timed};
use crate::policy::prefix::Prefixes;

/// A hold on an attachment's maps. They outlive its program and its interface, with every change
/// that was made up to the last moment.
pub struct Keepsake {
    pub program_id: u32,
    maps: Maps,
}

/// The layer that `allow` and `deny` make. Timed entries keep their deadlines.
pub struct Entries {
    lasting: ByAction<BTreeMap<String, Prefixes>>,
    timed: Timed,
}

impl Keepsake {
    pub fn of(attachment: Attachment) -> Self {
        Self { program_id: attachment.program_id, maps: attachment.store.maps }
    }

    /// Entries that were on trial are left out, since nobody can confirm them now.
    pub fn entries(self) -> Result<Entries> {
        let state = Store::open(self.maps)?.state;
        let stored = state.trial.as_ref().map_or(&state.current, |trial| &trial.fallback);
        Ok(Entries { lasting: stored.lists()?.commands, timed: stored.timed()? })
    }
}

impl Entries {
    pub fn is_empty(&self) -> bool {
        self.lasting == ByAction::default() && self.timed == Timed::default()
    }

    /// Makes them part of the first change to an attachment.
    pub(super) fn add_to(&self, change: &mut Change, stored: &StoredPolicy) -> Result<()> {
        let mut lists = change.lists.take().map_or_else(|| stored.lists(), Ok)?;
        lists.commands = self.lasting.clone();
        (change.lists, change.timed) = (Some(lists), Some(self.timed.clone()));
        Ok(())
    }
}
