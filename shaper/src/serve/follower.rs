//! Keeps what a word names attached, with the policy of the files and what commands have laid over it.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use shaper_common::abi::Features;

use super::files::Edition;
use super::herald::Herald;
use super::state::Memory;
use super::watcher::Watcher;
use crate::compile::features_for;
use crate::doctor::{self, Session, Setup};
use crate::kernel::link::Link;
use crate::kernel::{
    self, Attachment, Change, Installed, Joining, Mode, Request, Standby, StoredPolicy, Target,
};

const BY_FILES: &str = "its files";

#[derive(Clone, Copy)]
pub struct Settings {
    pub request: Request,
    /// Whether a policy may cut off the SSH session that the service was started in.
    pub is_forced: bool,
    pub has_fleet: bool,
}

pub struct Follower {
    settings: Settings,
    pub memory: Memory,
    pub wanted: Arc<Edition>,
    /// The last that was put in force: by this process, or else by an earlier one.
    last_good: Option<Arc<Edition>>,
    /// Whether this process has put its programs on the hooks, and said so.
    has_attached: bool,
    standby: Option<Standby>,
    /// The indexes of interfaces that could not join the set. The first of the errors stands for all.
    refused: (BTreeSet<u32>, Option<(std::time::Instant, String)>),
}

impl Follower {
    pub fn new(
        settings: Settings,
        memory: Memory,
        wanted: Arc<Edition>,
        last_good: Option<Arc<Edition>>,
    ) -> Self {
        Self {
            settings,
            memory,
            wanted,
            last_good,
            has_attached: false,
            standby: None,
            refused: Default::default(),
        }
    }

    pub fn has_policy(&self) -> bool {
        self.last_good.is_some()
    }

    fn is_current(&self) -> bool {
        self.last_good.as_ref().is_some_and(|it| Arc::ptr_eq(it, &self.wanted))
    }

    pub fn tend(
        &mut self,
        word: &str,
        watcher: &mut Option<Watcher>,
        herald: &mut Herald,
    ) -> Result<()> {
        let is_ours = |it: &Watcher| {
            self.has_attached && self.memory.is_in(it.attachment.store.state.settled())
        };
        let Some(held) = watcher.as_mut().filter(|it| is_ours(it)) else {
            return self.start(word, watcher, herald);
        };
        let reloaded = if self.is_current() { Ok(()) } else { self.reload(held, herald) };
        let (attachment, members) = (&held.attachment, held.attachment.members()?);
        if attachment.store.mode().is_some_and(|mode| !members.have_hooks(mode)) {
            return self.start(word, watcher, herald);
        }
        let needs_filters =
            attachment.store.features().intersects(Features::QUEUE | Features::EGRESS);
        let lacks_filters = needs_filters && attachment.lacks_filters()?;
        let (absentees, is_out_of_date) =
            (attachment.absentees(&members)?, attachment.is_out_of_date(&members)?);
        if lacks_filters {
            held.commit(herald, "", |_| Ok(Change::default()))?;
            log::warn!(
                "a filter or the queue of {} was removed, and has been put back",
                held.attachment
            );
        }
        self.refused.0.retain(|&index| absentees.iter().any(|link| link.index == index));
        let is_new = absentees.iter().any(|link| !self.refused.0.contains(&link.index));
        let is_due = self.refused.1.as_ref().is_some_and(|(at, _)| at.elapsed().as_secs() >= 5);
        if (is_new || is_due || is_out_of_date) && !self.take_in(held, &absentees, herald)? {
            self.settings.request.mode = Some(Mode::Tc);
            return self.start(word, watcher, herald);
        }
        // This comes last, since it may fail for as long as one of a set is refused.
        if let Some(hooks) = members.all.iter().find(|it| it.is_overtaken()) {
            log::warn!("another program went first on {}, so shaper attaches again", hooks.link);
            return reloaded.and(self.start(word, watcher, herald));
        }
        reloaded
    }

    /// Why some interface of the set is not limited.
    pub fn refusal(&self) -> Option<&str> {
        self.refused.1.as_ref().filter(|_| !self.refused.0.is_empty()).map(|(_, error)| &**error)
    }

    /// Says whether the set's mode suits them all.
    fn take_in(&mut self, held: &mut Watcher, links: &[Link], herald: &mut Herald) -> Result<bool> {
        let request = &self.settings.request;
        let outcomes =
            held.with_lock(herald, "", |attachment| attachment.take_in(links, request))?;
        let mut suits_all = true;
        self.refused = Default::default();
        for (link, outcome) in links.iter().zip(outcomes) {
            match outcome {
                Joining::Joined => log::info!("{link} has joined {}", held.attachment),
                Joining::NeedsOtherMode => suits_all = false,
                Joining::Refused(error) if Link::with_index(link.index)?.is_some() => {
                    log::warn!("nothing limits {link}: {error:#}");
                    self.refused.0.insert(link.index);
                    self.refused.1 = Some((std::time::Instant::now(), format!("{error:#}")));
                }
                Joining::Refused(_) => {}
            }
        }
        Ok(suits_all)
    }

    fn edit(
        &self,
        edition: &Edition,
        links: Vec<Link>,
    ) -> impl Fn(&StoredPolicy) -> Result<Change> {
        let session = Session::through(links, "add --force").filter(|_| !self.settings.is_forced);
        move |stored| {
            Session::spare(session.as_ref(), stored, self.memory.lay_over(&edition.policy, stored)?)
        }
    }

    fn reload(&mut self, held: &mut Watcher, herald: &mut Herald) -> Result<()> {
        let (before, links) = (Setup::of(&held.attachment), held.attachment.members()?.links());
        held.commit(herald, BY_FILES, self.edit(&self.wanted, links))?;
        self.note_good(self.wanted.clone());
        self.warn(&held.attachment, Some(before));
        Ok(())
    }

    fn note_good(&mut self, edition: Arc<Edition>) {
        self.memory.keep_files(&edition.texts);
        self.last_good = Some(edition);
    }

    /// Where the newest policy cannot be put in force, the last good one is better than none.
    fn start(
        &mut self,
        word: &str,
        watcher: &mut Option<Watcher>,
        herald: &mut Herald,
    ) -> Result<()> {
        let result = self.start_with(self.wanted.clone(), word, watcher, herald);
        if let Some(last_good) =
            self.last_good.clone().filter(|_| result.is_err() && !self.is_current())
        {
            self.start_with(last_good, word, watcher, herald)?;
        }
        result
    }

    fn start_with(
        &mut self,
        edition: Arc<Edition>,
        word: &str,
        watcher: &mut Option<Watcher>,
        herald: &mut Herald,
    ) -> Result<()> {
        let target = Target::find(word)?;
        let links = target.as_ref().map_or(Ok(Vec::new()), Target::links)?;
        let request =
            Request { features: features_for(&edition.policy.rules), ..self.settings.request };
        let is_known = self.last_good.as_ref().is_some_and(|it| Arc::ptr_eq(it, &edition));
        let standby = self.standby.take().filter(|_| is_known);
        if links.is_empty() {
            self.standby =
                Some(standby.map_or_else(
                    || self.stand_by(word, target.is_some(), &edition, &request),
                    Ok,
                )?);
            self.note_good(edition);
            return Ok(());
        }
        let is_afresh = standby.is_none()
            && watcher
                .as_ref()
                .is_none_or(|it| it.attachment.current().runtime.ids.inherited.is_none());
        let Installed { mut attachment, reason, .. } =
            kernel::install(word, &request, standby, self.edit(&edition, links))?;
        if is_afresh {
            self.memory.restore_bans(&attachment.store);
        }
        attachment.unlock();
        if !self.settings.has_fleet {
            crate::fleet::leave(&attachment)?;
        }
        let mode = attachment.store.mode().map_or("no", Mode::name);
        let reason = reason.map(|reason| format!(", because {reason}")).unwrap_or_default();
        log::info!("attached to {attachment} in {mode} mode{reason}");
        self.warn(&attachment, None);
        self.note_good(edition);
        self.has_attached = true;
        match watcher {
            Some(watcher) => {
                watcher.attachment = attachment;
                watcher.note_changes(herald, BY_FILES)
            }
            None => Watcher::new(attachment).map(|new| *watcher = Some(new)),
        }
    }

    /// Has all ready, so that an interface which appears need not wait for the verifier.
    fn stand_by(
        &self,
        word: &str,
        is_set: bool,
        edition: &Edition,
        request: &Request,
    ) -> Result<Standby> {
        let standby = Standby::new(is_set, request, self.edit(edition, Vec::new()))?;
        self.memory.restore_bans(&standby.store);
        log::warn!(
            "there is no interface {}; it will be attached when it appears",
            word.escape_debug()
        );
        Ok(standby)
    }

    fn warn(&self, attachment: &Attachment, before: Option<Setup>) {
        let lockouts = doctor::denied_gateways(attachment, &Change::default(), None);
        let alone = doctor::without_fleet(attachment).filter(|_| !self.settings.has_fleet);
        // Rules that commands have made may clash with those of the files.
        let mut warnings = attachment.current().warnings.clone();
        warnings.retain(|it| !self.wanted.warnings.contains(it));
        warnings.extend(doctor::new_gaps(attachment, before));
        for warning in warnings.into_iter().chain(lockouts).chain(alone) {
            log::warn!("{warning}");
        }
    }
}
