//! What the HTTP server and the reconciler share.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use crate::kernel::Presence;
use crate::kernel::link::Link;

/// How the following of a policy file is going.
#[derive(Clone, Copy, Default)]
pub struct Reloads {
    /// Whether the file, as it is now, is in force on every interface that exists.
    pub is_current: bool,
    pub failures: u64,
    /// Unix time.
    pub last_success_seconds: u64,
}

pub struct Site {
    /// None stands for all that are attached.
    pub interfaces: Vec<String>,
    /// Rules beyond this many on an interface count only in its totals.
    pub metrics_rules: usize,
    pub has_fleet: bool,
    pub reloads: Mutex<Option<Reloads>>,
}

impl Site {
    pub fn reloads(&self) -> std::sync::MutexGuard<'_, Option<Reloads>> {
        self.reloads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn interfaces(&self) -> Result<Vec<String>> {
        if self.interfaces.is_empty() { attached_interfaces() } else { Ok(self.interfaces.clone()) }
    }
}

pub fn attached_interfaces() -> Result<Vec<String>> {
    let is_attached =
        |link: &Link| Presence::on(link).is_ok_and(|presence| presence.program_id().is_some());
    Ok(Link::all()?.into_iter().filter(is_attached).map(|link| link.name).collect())
}
