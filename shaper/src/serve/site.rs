//! What the HTTP server and the crew share.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

use super::notify::Tally;
use crate::kernel::link::Link;
use crate::kernel::{Attachment, LinkHooks, Target};

/// How the following of a policy file is going.
#[derive(Clone, Copy, Default)]
pub struct Reloads {
    /// Whether the file, as it is now, is in force on every interface that exists.
    pub is_current: bool,
    pub failures: u64,
    /// Unix time.
    pub last_success_seconds: u64,
    /// Whether the state could be written.
    pub is_saved: bool,
}

pub struct Site {
    /// None stands for all that are attached.
    pub interfaces: Vec<String>,
    /// Rules beyond this many on an interface count only in its totals.
    pub metrics_rules: usize,
    pub notifications: Arc<Tally>,
    pub reloads: Mutex<Option<Reloads>>,
}

impl Site {
    pub fn reloads(&self) -> std::sync::MutexGuard<'_, Option<Reloads>> {
        self.reloads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_idle_pattern(&self, word: &str) -> bool {
        let Ok(Some(target @ Target::Set(set))) = &Target::find(word) else { return false };
        set.names().next().is_none() && target.links().is_ok_and(|links| links.is_empty())
    }

    pub fn interfaces(&self) -> Result<Vec<String>> {
        if self.interfaces.is_empty() { attached_interfaces() } else { Ok(self.interfaces.clone()) }
    }
}

/// The word for each attachment.
pub fn attached_interfaces() -> Result<Vec<String>> {
    let (mut words, mut programs) = (BTreeSet::new(), BTreeSet::new());
    for hooks in Link::all()?.iter().filter_map(|link| LinkHooks::on(link).ok()) {
        if hooks.program_id().is_some_and(|id| programs.insert(id)) {
            let set =
                hooks.is_member().is_ok_and(|it| it).then(|| Attachment::find(&hooks.link).ok()?);
            words.insert(set.flatten().map_or(hooks.link.name, |attachment| attachment.name()));
        }
    }
    Ok(words.into_iter().collect())
}
