//! An interface that shaper holds, or a set of them: finding it, changing its policy, and keeping its hooks in step.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use sha2::{Digest, Sha256};
use shaper_common::abi::{Features, Mode};

use super::hooks::members::{Members, Verifying};
use super::hooks::needs::Needs;
use super::hooks::on_link::LinkHooks;
use super::hooks::queue;
use super::store::change::Change;
use super::store::maps;
use super::store::open::Store;
use super::store::retune::Retuner;
use super::store::roster::Roster;
use super::store::stored::StoredPolicy;
use super::sys::link::Link;
use super::sys::lock::ChangeLock;
use super::sys::privilege;
use super::target::Target;
use super::upper_devices::despite_upper_devices;
use super::{modes, scope};
use crate::compile::features_for;
use crate::error::shell_word;
use crate::policy::{Rule, Rules};
use crate::report::{InterfaceReport, Party, QueueReport, Report};

#[derive(Debug)]
pub struct NotAttached(pub String);

impl fmt::Display for NotAttached {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "shaper is not attached to {}: start with `shaper attach {} --rate 1000pps --monitor`",
            self.0.escape_debug(),
            shell_word(&self.0)
        )
    }
}

impl std::error::Error for NotAttached {}

pub(super) fn warn_if_untidy(tidied: Result<()>) {
    if let Err(error) = tidied {
        log::warn!("cannot remove what is no longer needed: {error:#}");
    }
}

pub struct Attachment {
    /// The interface, or one of the set.
    pub link: Link,
    pub store: Store,
    pub program_id: u32,
    pub(super) locks: Vec<ChangeLock>,
    pub(super) verifying: Option<Verifying>,
}

/// Its name, safe to print.
impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.name().escape_debug().fmt(f)
    }
}

impl Attachment {
    /// An interface that may have the attachment which `word` names.
    pub fn link_of(word: &str) -> Result<Link> {
        privilege::require()?;
        match Target::named(word)? {
            Target::One(link) => Ok(link),
            set => Ok(set.held()?.ok_or_else(|| NotAttached(word.into()))?.link),
        }
    }

    /// A set that is not just this one's would have a command change more, or less, than it says.
    fn named(found: Option<Self>, word: &str) -> Result<Self> {
        let attachment = found.ok_or_else(|| NotAttached(word.into()))?;
        if let Some(Target::Set(set)) = Target::find(word)? {
            ensure!(
                attachment.current().notes.interfaces.as_ref() == Some(&set),
                "{set} is not one attachment: {} belongs to that of {attachment}, and `shaper show` lists them all",
                attachment.link
            );
        }
        Ok(attachment)
    }

    /// Opens it for reading. That needs no lock.
    pub fn open(word: &str) -> Result<Self> {
        Self::named(Self::find(&Self::link_of(word)?)?, word)
    }

    /// The same attachment, as it is now. One interface is followed through a change of its name.
    pub fn reopen(&self) -> Result<Self> {
        match self.store.is_set() {
            true => Self::open(&self.name()),
            false => Self::find(&self.link)?.ok_or_else(|| NotAttached(self.name()).into()),
        }
    }

    /// The word for it on a command line.
    pub fn name(&self) -> String {
        let set = self.current().notes.interfaces.as_ref();
        set.map_or_else(|| self.link.name.clone(), ToString::to_string)
    }

    /// A word that finds it now, though its interface has been renamed.
    pub fn link_name(&self) -> Result<String> {
        if self.store.is_set() { Ok(self.name()) } else { Ok(self.link.reread()?.name) }
    }

    /// Whether both are one attachment, before and after a change of its program.
    pub fn has_counters_of(&self, other: &Self) -> Result<bool> {
        Ok(self.store.maps.id(maps::CPUS)? == other.store.maps.id(maps::CPUS)?)
    }

    /// What the locks of its jobs go by.
    pub fn key(&self) -> String {
        match self.store.is_set() {
            true => hex::encode(&Sha256::digest(self.name())[..8]),
            false => self.link.index.to_string(),
        }
    }

    pub fn members(&self) -> Result<Members> {
        Members::of(&self.link, &self.store)
    }

    /// The same, but one that has lost its program counts as not attached.
    pub fn open_deciding(name: &str) -> Result<Self> {
        let attachment = Self::open(name)?;
        if attachment.lacks_hook()? {
            Err(NotAttached(attachment.name()).into())
        } else {
            Ok(attachment)
        }
    }

    pub fn find(link: &Link) -> Result<Option<Self>> {
        // A program may be replaced between our reading its id and opening it.
        let attachment = Self::on(link).or_else(|_| Self::on(link))?;
        Ok(attachment.filter(|attachment| {
            attachment.store.mode().is_some() || attachment.store.state.trial.is_some()
        }))
    }

    fn on(link: &Link) -> Result<Option<Self>> {
        let hooks = LinkHooks::on(link)?;
        let (Some(program_id), Some(maps)) = (hooks.program_id(), hooks.maps()?) else {
            return Ok(None);
        };
        let store = Store::open(maps).map_err(|error| {
            anyhow!("{link} is held by another release of shaper ({error:#}): run `shaper attach {link}` to take it over with its policy")
        })?;
        Ok(Some(Self { link: hooks.link, store, program_id, locks: Vec::new(), verifying: None }))
    }

    /// Opens it for changing, once no other command is.
    pub fn lock(word: &str) -> Result<Self> {
        Self::named(Self::lock_link(&Self::link_of(word)?)?, word)
    }

    /// The same, after finishing whatever a lapsed trial or a killed command has left to do.
    pub fn lock_link(link: &Link) -> Result<Option<Self>> {
        let (lock, _) = scope::lock(link)?;
        let Some(mut attachment) = Self::on(link)? else { return Ok(None) };
        attachment.locks.push(lock);
        attachment.tidy()?;
        Ok(Some(attachment).filter(|attachment| {
            attachment.store.mode().is_some() || attachment.store.state.trial.is_some()
        }))
    }

    /// Changes one rule of a large policy to what `edit` makes of it, where only its limits differ and
    /// nothing else needs doing. Otherwise it changes nothing, and gives none.
    pub fn retune(
        interface: &str,
        rule: &str,
        edit: impl FnOnce(&Rules) -> Result<Option<Rule>>,
    ) -> Result<Option<Rule>> {
        privilege::require()?;
        // A set's name is in the document that this leaves unread.
        let Target::One(link) = Target::named(interface)? else { return Ok(None) };
        let (_lock, hooks) = scope::lock(&link)?;
        let Some(retuner) = hooks.maps()?.map(Retuner::open).transpose()?.flatten() else {
            return Ok(None);
        };
        let store = retuner.store();
        let members = Members::of(&link, store)?;
        let is_whole = store.mode().is_some_and(|mode| members.have_hooks(mode))
            && members.have_filters(store, store.features())?;
        if is_whole { retuner.retune(rule, edit) } else { Ok(None) }
    }

    pub fn current(&self) -> &StoredPolicy {
        &self.store.state.current
    }

    /// Lets the kernel verify the programs that these rules need, while they are compiled.
    pub fn get_ready_for(&mut self, rules: &Rules) -> Result<()> {
        self.verifying = self
            .members()?
            .verify_ahead(&self.store, self.store.features() | features_for(rules))?;
        Ok(())
    }

    /// Makes the change that `edit` gives. During a trial it is asked about both policies.
    pub fn commit(
        &mut self,
        trial: Option<Duration>,
        edit: impl Fn(&StoredPolicy) -> Result<Change>,
    ) -> Result<()> {
        assert!(!self.locks.is_empty(), "changes need the lock");
        let queue_drops = self.queue()?.map_or(0, |queue| queue.dropped);
        let is_to_entries = Cell::new(false);
        let edit = |stored: &StoredPolicy| {
            let change = edit(stored)?;
            is_to_entries.set(change.outlasts_trial && change.rules.is_none());
            let ends_queue = change
                .rules
                .as_ref()
                .is_some_and(|rules| !features_for(rules).intersects(Features::QUEUES));
            Ok(Change {
                queue_drops: if ends_queue && trial.is_none() { queue_drops } else { 0 },
                ..change
            })
        };
        let result = self.store.prepare(trial, edit).and_then(|prepared| {
            let features = self.store.features()
                | prepared.as_ref().map_or(Features::empty(), |it| it.features);
            self.refuse_untagged(features - self.store.features())?;
            let mut verifying = self.verifying.take();
            self.on_hooks(|members, store| members.provide(store, features, verifying.take()))?;
            prepared.map_or(Ok(()), |prepared| self.store.switch_to(prepared))
        });
        // fail2ban may empty and fill a list many times a minute, which is no cause for a new program.
        self.tidy_after_change(result.is_ok() && !is_to_entries.get());
        result
    }

    fn refuse_untagged(&self, added: Features) -> Result<()> {
        if self.store.mode() == Some(Mode::Native) && added.intersects(Features::ANSWERS) {
            for link in self.members()?.links() {
                if let Some(obstacle) = modes::obstacle_to_answers(&link, added)? {
                    bail!(
                        "{obstacle}: run that, or `shaper attach {} --mode tc`",
                        shell_word(&self.name())
                    );
                }
            }
        }
        Ok(())
    }

    /// Runs a job that may replace programs. A first try may leave the store with maps that not all have.
    fn on_hooks(&mut self, mut job: impl FnMut(&Members, &mut Store) -> Result<()>) -> Result<()> {
        let mut first = Some(self.members()?);
        despite_upper_devices(&first.iter().flat_map(Members::links).collect::<Vec<_>>(), || {
            let members = first.take().map_or_else(|| self.members(), Ok)?;
            self.store.follow(members.maps()?)?;
            job(&members, &mut self.store)
        })
    }

    /// Keeps the change that is on trial, and says whether there was one.
    pub fn confirm(&mut self) -> Result<bool> {
        let was_on_trial = self.store.confirm()?;
        self.tidy_after_change(true);
        Ok(was_on_trial)
    }

    /// Once a change is in force the command has not failed, and the next one tidies up too.
    pub(super) fn tidy_after_change(&mut self, may_shrink: bool) {
        warn_if_untidy(self.tidy().and_then(|()| {
            let store = &self.store;
            match may_shrink
                && store.mode().is_some()
                && !store.loaded().is_loaded_for(store.features())
            {
                true => self.on_hooks(Members::shrink),
                false => Ok(()),
            }
        }));
        self.program_id = LinkHooks::on(&self.link)
            .ok()
            .and_then(|it| it.program_id())
            .unwrap_or(self.program_id);
    }

    /// Lets other commands change it, and this one's messages out.
    pub fn unlock(&mut self) {
        self.locks.clear();
    }

    /// Removes what no live policy needs.
    pub(super) fn tidy(&mut self) -> Result<()> {
        self.store.sweep()?;
        self.on_hooks(|members, store| members.remove_all_but(Needs::of(store)))
    }

    /// Of all its interfaces together.
    fn queue(&self) -> Result<Option<QueueReport>> {
        if !self.store.features().intersects(Features::QUEUES) {
            return Ok(None);
        }
        let mut sum = None;
        self.members()?.each(|member| {
            if let Some(queue) =
                queue::find(&member.link)?.map_or(Ok(None), |it| queue::report(&it))?
            {
                let sum: &mut QueueReport = sum.get_or_insert_default();
                (sum.waiting, sum.dropped) =
                    (sum.waiting + queue.waiting, sum.dropped + queue.dropped);
            }
            Ok(())
        })?;
        Ok(sum)
    }

    /// Whether somebody has removed the program that decides, and left the rest.
    pub fn lacks_hook(&self) -> Result<bool> {
        let members = self.members()?;
        Ok(self.store.mode().is_some_and(|mode| !members.have_hooks(mode)))
    }

    /// Whether somebody has removed a filter or a device that a queue or an `out-` limit depends on.
    pub fn lacks_filters(&self) -> Result<bool> {
        Ok(!self.members()?.have_filters(&self.store, self.store.features())?)
    }

    pub fn report(&self, top: usize) -> Result<Report> {
        let earlier = self.current().runtime.queue_drops;
        let queue = self.queue()?.or((earlier > 0).then(QueueReport::default));
        let queue = queue.map(|queue| QueueReport { dropped: queue.dropped + earlier, ..queue });
        let mut report = Report { interface: self.name(), queue, ..self.store.report(top)? };
        let links = self.members()?.links();
        let by_member =
            self.store.is_set().then(|| Roster::counts(&self.store.meters())).transpose()?;
        let of_link = |link: &Link| {
            let [passed, dropped] = match &by_member {
                Some(all) => all.get(&link.index).copied().unwrap_or_default().map(Into::into),
                None => [report.counts.passed, report.counts.dropped],
            };
            InterfaceReport { name: link.name.clone(), mode: report.mode, passed, dropped }
        };
        report.interfaces = links.iter().map(of_link).collect();
        report.sources.retain_mut(|row| {
            let Party::Interface { index, name } = &mut row.source else { return true };
            links
                .iter()
                .find(|link| link.index == *index)
                .inspect(|link| name.clone_from(&link.name))
                .is_some()
        });
        Ok(report)
    }
}
