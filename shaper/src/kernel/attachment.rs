//! An interface that shaper holds: finding it, changing its policy, and keeping its hooks in step.

use std::fmt;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Result, anyhow};
use aya::programs::ProgramInfo;

use super::edition::Edition;
use super::link::Link;
use super::lock::Lock;
use super::maps::{self, Maps};
use super::program::{self, Programs};
use super::store::Store;
use super::{Change, Mode, privilege, queue, tc};
use crate::report::{QueueReport, Report};

#[derive(Debug)]
pub struct NotAttached(pub Link);

impl fmt::Display for NotAttached {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "shaper is not attached to {0}: start with `shaper attach {0} --rate 1000pps`",
            self.0
        )
    }
}

impl std::error::Error for NotAttached {}

/// What is on an interface's hooks.
pub struct Presence {
    pub link: Link,
    /// shaper's XDP program.
    pub xdp: Option<(Mode, ProgramInfo)>,
    /// Somebody else's.
    pub other_xdp: Option<ProgramInfo>,
    pub filters: Vec<tc::Filter>,
}

impl Presence {
    pub fn on(link: &Link) -> Result<Self> {
        let link = link.reread()?;
        let xdp = link
            .xdp
            .map(|(mode, id)| program::with_id(id).map(|program| (mode, program)))
            .transpose()?;
        let (xdp, other_xdp) = match xdp {
            Some((_, other)) if other.name_as_str() != Some(program::XDP) => (None, Some(other)),
            ours => (ours, None),
        };
        Ok(Self { xdp, other_xdp, filters: tc::filters(&link)?, link })
    }

    /// The id of the program whose maps count. If a command was killed between hooks, XDP's.
    pub fn program_id(&self) -> Option<u32> {
        let in_tc = || self.filters.iter().find(|filter| filter.is_decider())?.program;
        self.xdp.as_ref().map(|(_, program)| program.id()).or_else(in_tc)
    }

    pub(super) fn maps(&self) -> Result<Option<Maps>> {
        self.program_id().map(|id| Maps::of_program(&program::with_id(id)?)).transpose()
    }

    /// Takes out all that shaper has on the interface, but for what `keep` lists.
    pub(super) fn remove_all_but(&self, keep: Needs) -> Result<()> {
        if let Some((mode, program)) = self.xdp.as_ref().filter(|_| !keep.xdp) {
            self.link.swap_xdp(*mode, Some(program.fd()?.as_fd()), None)?;
        }
        if !keep.queue {
            self.filters
                .iter()
                .filter(|filter| filter.is_diverter())
                .try_for_each(|filter| tc::remove(&self.link, filter))?;
        }
        if !keep.decider {
            self.filters
                .iter()
                .filter(|filter| filter.is_decider())
                .try_for_each(|filter| tc::remove(&self.link, filter))?;
        }
        if keep.queue { Ok(()) } else { queue::remove(&self.link) }
    }

    /// Whether the queue is whole, with a deciding filter that runs on the maps of `store`.
    fn has_queue(&self, store: &Store) -> Result<bool> {
        let decider = self
            .filters
            .iter()
            .find(|filter| filter.is_decider())
            .and_then(|filter| filter.program);
        let head = |maps: &Maps| anyhow::Ok(maps.get(maps::HEAD)?.info()?.id());
        let decides =
            decider.map(|id| head(&Maps::of_program(&program::with_id(id)?)?)).transpose()?
                == Some(head(&store.maps)?);
        Ok(decides
            && self.filters.iter().any(tc::Filter::is_diverter)
            && queue::find(&self.link)?.is_some_and(|ifb| ifb.is_up))
    }

    /// Builds the queue for `store`, or what is missing of it.
    pub(super) fn provide_queue(&self, store: &Store) -> Result<()> {
        if self.has_queue(store)? {
            Ok(())
        } else {
            add_queue(&self.link, &mut store.programs(self.link.has_ethernet_header)?)
        }
    }
}

/// What a policy needs on its interface.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    xdp: bool,
    decider: bool,
    queue: bool,
}

impl Needs {
    pub fn of(store: &Store) -> Self {
        let Some(mode) = store.state.live().find_map(|edition| store.mode_of(edition)) else {
            return Self::default();
        };
        let queue = store.needs_queue();
        Self { xdp: mode != Mode::Tc, decider: mode == Mode::Tc || queue, queue }
    }
}

/// Builds the queue from its far end, so that no frame is ever sent to something unfinished.
pub(super) fn add_queue(link: &Link, programs: &mut Programs) -> Result<()> {
    let ifb = queue::provide(link)?;
    tc::put_decider(link, programs.fd(program::DECIDER)?)?;
    tc::put_diverter(link, programs.fd(program::DIVERTER)?, &ifb)
}

pub struct Attachment {
    pub link: Link,
    pub store: Store,
    pub program_id: u32,
    pub(super) lock: Option<Lock>,
}

impl Attachment {
    /// Opens it for reading. That needs no lock.
    pub fn open(name: &str) -> Result<Self> {
        privilege::require()?;
        let link = Link::named(name)?;
        Self::find(&link)?.ok_or_else(|| NotAttached(link).into())
    }

    pub fn find(link: &Link) -> Result<Option<Self>> {
        // A program may be replaced between our reading its id and opening it.
        let attachment = Self::on(link).or_else(|_| Self::on(link))?;
        Ok(attachment.filter(|attachment| {
            attachment.store.mode().is_some() || attachment.store.state.trial.is_some()
        }))
    }

    fn on(link: &Link) -> Result<Option<Self>> {
        let presence = Presence::on(link)?;
        let (Some(program_id), Some(maps)) = (presence.program_id(), presence.maps()?) else {
            return Ok(None);
        };
        let store = Store::open(maps).map_err(|error| {
            anyhow!("{link} is held by another release of shaper ({error:#}): run `shaper attach {link}` to take it over with its policy")
        })?;
        Ok(Some(Self { link: presence.link, store, program_id, lock: None }))
    }

    /// Opens it for changing, once no other command is.
    pub fn lock(name: &str) -> Result<Self> {
        privilege::require()?;
        let link = Link::named(name)?;
        Self::lock_link(&link)?.ok_or_else(|| NotAttached(link).into())
    }

    /// The same, after finishing whatever a lapsed trial or a killed command has left to do.
    pub fn lock_link(link: &Link) -> Result<Option<Self>> {
        let lock = Lock::for_changes(link)?;
        let Some(mut attachment) = Self::on(link)? else { return Ok(None) };
        attachment.lock = Some(lock);
        attachment.tidy()?;
        Ok(Some(attachment).filter(|attachment| {
            attachment.store.mode().is_some() || attachment.store.state.trial.is_some()
        }))
    }

    pub fn current(&self) -> &Edition {
        &self.store.state.current
    }

    /// Makes the change that `edit` gives. During a trial it is asked about both editions.
    pub fn commit(
        &mut self,
        trial: Option<Duration>,
        edit: impl Fn(&Edition) -> Result<Change>,
    ) -> Result<()> {
        assert!(self.lock.is_some(), "changes need the lock");
        let queue_drops = self.queue()?.map_or(0, |queue| queue.dropped);
        let edit = |edition: &Edition| {
            let change = edit(edition)?;
            let ends_queue = change
                .rules
                .as_ref()
                .is_some_and(|rules| !rules.values().any(|rule| rule.is_queued()));
            Ok(Change {
                queue_drops: if ends_queue && trial.is_none() { queue_drops } else { 0 },
                ..change
            })
        };
        let result = self.store.prepare(trial, edit).and_then(|prepared| {
            let needs_queue =
                prepared.as_ref().map_or(self.store.needs_queue(), |prepared| prepared.needs_queue);
            if needs_queue {
                Presence::on(&self.link)?.provide_queue(&self.store)?;
            }
            prepared.map_or(Ok(()), |prepared| self.store.switch_to(prepared))
        });
        // Once the change is in force the command has not failed, and the next one tidies up too.
        if let Err(error) = self.tidy() {
            log::warn!("cannot remove what the policy does not need: {error:#}");
        }
        result
    }

    /// Keeps the change that is on trial, and says whether there was one.
    pub fn confirm(&mut self) -> Result<bool> {
        let was_on_trial = self.store.confirm()?;
        self.tidy()?;
        Ok(was_on_trial)
    }

    /// Removes what no live edition needs.
    pub(super) fn tidy(&mut self) -> Result<()> {
        self.store.sweep()?;
        Presence::on(&self.link)?.remove_all_but(Needs::of(&self.store))
    }

    fn queue(&self) -> Result<Option<QueueReport>> {
        queue::find(&self.link)?.map_or(Ok(None), |ifb| queue::report(&ifb))
    }

    /// Whether somebody has removed a filter or a device that rules with a queue depend on.
    pub fn lacks_queue(&self) -> Result<bool> {
        Ok(self.store.needs_queue() && !Presence::on(&self.link)?.has_queue(&self.store)?)
    }

    pub fn report(&self, top: usize) -> Result<Report> {
        let earlier = self.current().runtime.queue_drops;
        let queue = if self.store.needs_queue() {
            self.queue()?
        } else {
            (earlier > 0).then(QueueReport::default)
        };
        let queue = queue.map(|queue| QueueReport { dropped: queue.dropped + earlier, ..queue });
        Ok(Report { interface: self.link.name.clone(), queue, ..self.store.report(top)? })
    }
}
