//! Keeps interfaces attached to a policy file.
//!
//! It looks at the files four times a second. That sees an edit in place, an editor's rename and
//! Kubernetes' swap of a symbolic link alike, on any file system.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};

use super::site::Site;
use crate::compile;
use crate::error::require;
use crate::kernel::link::Link;
use crate::kernel::{self, Attachment, Change, Installed, Mode, Presence, Request};
use crate::policy::{Policy, file};

const LOOK_EVERY: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// For each file, its inode, length and time of change.
type Signature = Vec<Option<(u64, u64, i64, i64)>>;

pub struct Reconciler {
    /// The policy file, and then its lists.
    files: Vec<PathBuf>,
    loaded: Signature,
    is_file_good: bool,
    /// It holds the last good policy.
    request: Request,
    interfaces: HashMap<String, Progress>,
}

#[derive(Clone, PartialEq)]
enum Progress {
    Absent,
    /// Attached by this process, with the last good policy or with an earlier one.
    Attached {
        is_current: bool,
    },
    Failed {
        at: Instant,
        error: String,
    },
}

impl Reconciler {
    pub fn load(path: PathBuf, request: Request) -> Result<Self> {
        require!(
            path != *"-",
            "serve follows a file as it changes, which standard input does not: give a path"
        );
        let mut reconciler = Self {
            files: vec![path],
            loaded: Vec::new(),
            is_file_good: true,
            request,
            interfaces: HashMap::new(),
        };
        reconciler.request.policy = Some(reconciler.read()?);
        Ok(reconciler)
    }

    fn signature(&self) -> Signature {
        self.files
            .iter()
            .map(|path| {
                path.metadata()
                    .ok()
                    .map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
            })
            .collect()
    }

    fn read(&mut self) -> Result<Policy> {
        // Taken before reading, so that a change in the meantime is seen as one.
        let (before, known) = (self.signature(), self.files.clone());
        self.files.truncate(1);
        let policy = file::load_noting(&known[0], &mut self.files);
        self.loaded = self.signature();
        for (path, signature) in self.files.iter().zip(&mut self.loaded) {
            *signature = known
                .iter()
                .position(|known| known == path)
                .map_or(*signature, |place| before[place]);
        }
        let policy = policy?;
        let warnings = kernel::check_waits(&policy.rules)
            .and_then(|()| compile::check(&policy.rules))
            .with_context(|| crate::policy::name_of(&known[0]))?;
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(policy)
    }

    pub(super) fn follow(mut self, site: &Site, hangups: &Receiver<()>) {
        let mut previous = self.loaded.clone();
        loop {
            let is_told = match hangups.recv_timeout(LOOK_EVERY) {
                Err(RecvTimeoutError::Disconnected) => return,
                signal => signal.is_ok(),
            };
            // A file that is still changing may be half written.
            let signature = self.signature();
            if is_told || (signature != self.loaded && signature == previous) {
                self.reload(site);
            }
            previous = signature;
            self.tend(site);
        }
    }

    fn reload(&mut self, site: &Site) {
        let policy = self.read();
        self.is_file_good = policy.is_ok();
        match policy {
            Ok(policy) => {
                self.request.policy = Some(policy);
                self.interfaces.retain(|_, progress| !matches!(progress, Progress::Failed { .. }));
                for progress in self.interfaces.values_mut() {
                    if let Progress::Attached { is_current } = progress {
                        *is_current = false;
                    }
                }
            }
            Err(error) => {
                log::error!("{error:#}; the last good policy stays in force");
                site.reloads().iter_mut().for_each(|reloads| reloads.failures += 1);
            }
        }
    }

    /// Brings each interface to the last good policy.
    pub(super) fn tend(&mut self, site: &Site) {
        let (mut is_current, mut has_changed, mut failures) = (self.is_file_good, false, 0);
        for name in &site.interfaces {
            let before = self.interfaces.get(name);
            let after = match before {
                Some(failed @ Progress::Failed { at, .. }) if at.elapsed() < RETRY_AFTER => failed.clone(),
                _ => self.attend(name, before).unwrap_or_else(|error| {
                    let error = format!("{error:#}");
                    if !matches!(before, Some(Progress::Failed { error: known, .. }) if *known == error) {
                        log::error!("{error}; trying again every {} s", RETRY_AFTER.as_secs());
                        failures += 1;
                    }
                    Progress::Failed { at: Instant::now(), error }
                }),
            };
            is_current &= !matches!(after, Progress::Failed { .. });
            has_changed |= before != Some(&after);
            self.interfaces.insert(name.clone(), after);
        }
        if let Some(reloads) = site.reloads().as_mut() {
            (reloads.is_current, reloads.failures) = (is_current, reloads.failures + failures);
            if is_current && has_changed {
                reloads.last_success_seconds =
                    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            }
        }
    }

    fn attend(&self, name: &str, before: Option<&Progress>) -> Result<Progress> {
        let Some(link) = Link::find(name)? else {
            if before != Some(&Progress::Absent) {
                log::warn!(
                    "there is no interface {}; it will be attached when it appears",
                    name.escape_debug()
                );
            }
            return Ok(Progress::Absent);
        };
        let is_attached = Presence::on(&link)?.program_id().is_some();
        match (before, &self.request.policy) {
            (Some(Progress::Attached { is_current: true }), Some(policy)) if is_attached => {
                if policy.rules.values().any(|rule| rule.is_queued())
                    && Attachment::open(name)?.lacks_queue()?
                {
                    Attachment::lock(name)?.commit(None, |_| Ok(Change::default()))?;
                    log::warn!("a part of the queue of {link} was removed, and has been put back");
                }
            }
            (Some(Progress::Attached { .. }), Some(policy)) if is_attached => {
                Attachment::lock(name)?.commit(None, |stored| Change::to_policy(stored, policy))?;
                log::info!("{link} has the policy in {}", crate::policy::name_of(&self.files[0]));
            }
            _ => {
                let Installed { attachment, reason, .. } = kernel::install(name, &self.request)?;
                let reason = reason.map(|reason| format!(", because {reason}")).unwrap_or_default();
                log::info!(
                    "attached to {link} in {} mode{reason}",
                    attachment.store.mode().map_or("no", Mode::name)
                );
            }
        }
        Ok(Progress::Attached { is_current: true })
    }
}
