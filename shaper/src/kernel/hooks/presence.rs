//! What is on an interface's hooks, and adding or removing shaper's part of it.

use std::os::fd::AsFd;

use anyhow::Result;
use aya::programs::ProgramInfo;

use super::queue;
use super::tc;
use crate::kernel::store::maps::{self, Maps};
use crate::kernel::store::open::Store;
use crate::kernel::store::program::{self, Programs};
use crate::kernel::sys::link::Link;
use shaper_common::abi::Mode;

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

    pub(crate) fn maps(&self) -> Result<Option<Maps>> {
        self.program_id().map(|id| Maps::of_program(&program::with_id(id)?)).transpose()
    }

    /// Takes out all that shaper has on the interface, but for what `keep` lists.
    pub(crate) fn remove_all_but(&self, keep: Needs) -> Result<()> {
        self.unhook(keep)?;
        if keep.queue { Ok(()) } else { queue::remove(&self.link) }
    }

    /// The step of a detachment that ends the limits.
    pub(crate) fn remove_deciding_hook(&self) -> Result<()> {
        let has_xdp = self.xdp.is_some();
        self.unhook(Needs { xdp: false, decider: has_xdp, queue: has_xdp })
    }

    fn unhook(&self, keep: Needs) -> Result<()> {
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
        Ok(())
    }

    /// Whether the program on the interface runs on the maps of `store`.
    pub(crate) fn runs_on(&self, store: &Store) -> Result<bool> {
        runs_on(self.program_id(), store)
    }

    /// Whether the hook that decides in this mode has shaper's program. With a queue, its tc filter
    /// outlasts an XDP program that somebody has removed, and decides nothing.
    pub fn has_hook(&self, mode: Mode) -> bool {
        match mode {
            Mode::Tc => self.filters.iter().any(tc::Filter::is_decider),
            _ => self.xdp.is_some(),
        }
    }

    /// Whether the queue is whole, with a deciding filter that runs on the maps of `store`.
    pub(crate) fn has_queue(&self, store: &Store) -> Result<bool> {
        let decider = self
            .filters
            .iter()
            .find(|filter| filter.is_decider())
            .and_then(|filter| filter.program);
        Ok(runs_on(decider, store)?
            && self.filters.iter().any(tc::Filter::is_diverter)
            && queue::find(&self.link)?.is_some_and(|ifb| ifb.is_up))
    }

    /// Builds the queue for `store`, or what is missing of it.
    pub(crate) fn provide_queue(&self, store: &Store) -> Result<()> {
        if self.has_queue(store)? {
            Ok(())
        } else {
            add_queue(&self.link, &mut store.programs(self.link.has_ethernet_header)?)
        }
    }
}

fn runs_on(program_id: Option<u32>, store: &Store) -> Result<bool> {
    let Some(id) = program_id else { return Ok(false) };
    let head = |maps: &Maps| anyhow::Ok(maps.get(maps::HEAD)?.info()?.id());
    Ok(head(&Maps::of_program(&program::with_id(id)?)?)? == head(&store.maps)?)
}

/// What a policy needs on its interface.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    xdp: bool,
    decider: bool,
    queue: bool,
}

impl Needs {
    pub fn of(store: &Store) -> Self {
        let Some(mode) = store.state.live().find_map(|stored| store.mode_of(stored)) else {
            return Self::default();
        };
        let queue = store.needs_queue();
        Self { xdp: mode != Mode::Tc, decider: mode == Mode::Tc || queue, queue }
    }
}

/// Builds the queue from its far end, so that no frame is ever sent to something unfinished.
pub(crate) fn add_queue(link: &Link, programs: &mut Programs) -> Result<()> {
    programs.get(program::DIVERTER)?;
    let ifb = queue::provide(link)?;
    tc::put_decider(link, programs.fd(program::DECIDER)?)?;
    tc::put_diverter(link, programs.fd(program::DIVERTER)?, &ifb)
}
