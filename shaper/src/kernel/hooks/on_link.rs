//! What is on an interface's hooks, and adding or removing shaper's part of it.

use std::os::fd::AsFd;

use anyhow::Result;
use aya::programs::ProgramInfo;

use super::needs::Needs;
use super::queue;
use super::tc;
use crate::kernel::store::maps::{self, Maps};
use crate::kernel::store::open::Store;
use crate::kernel::store::program;
use crate::kernel::sys::link::Link;
use shaper_common::abi::{Direction, Mode};

/// What is on an interface's hooks.
pub struct LinkHooks {
    pub link: Link,
    /// shaper's XDP program.
    pub xdp: Option<(Mode, ProgramInfo)>,
    /// Somebody else's.
    pub other_xdp: Option<ProgramInfo>,
    pub filters: Vec<tc::Filter>,
}

impl LinkHooks {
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

    /// None if the interface has gone meanwhile.
    pub fn if_there(link: &Link) -> Result<Option<Self>> {
        link.unless_gone(Self::on(link))
    }

    pub(super) fn decider(&self, direction: Direction) -> Option<&tc::Filter> {
        self.filters.iter().find(|filter| filter.is_decider() && filter.direction == direction)
    }

    /// The id of the program whose maps count. If a command was killed between hooks, XDP's.
    pub fn program_id(&self) -> Option<u32> {
        let in_tc = || self.filters.iter().find(|filter| filter.is_decider())?.program;
        self.xdp.as_ref().map(|(_, program)| program.id()).or_else(in_tc)
    }

    pub(crate) fn maps(&self) -> Result<Option<Maps>> {
        self.program_id().map(|id| Maps::of_program(&program::with_id(id)?)).transpose()
    }

    /// Whether the interface is one of a set.
    pub(crate) fn is_member(&self) -> Result<bool> {
        let constants = self.maps()?.and_then(|maps| maps.constants().ok());
        Ok(constants.is_some_and(|it| it.is_set != 0))
    }

    /// Takes out all that shaper has on the interface, but for what `keep` lists.
    pub(crate) fn remove_all_but(&self, keep: Needs) -> Result<()> {
        self.unhook(keep)?;
        tc::remove_doubles(&self.link)?;
        if keep.has_queue() { Ok(()) } else { queue::remove(&self.link) }
    }

    /// The step of a detachment that ends the limits.
    pub(crate) fn remove_deciding_hook(&self) -> Result<()> {
        let kept =
            [self.xdp.is_some(), self.xdp.is_some() || self.decider(Direction::In).is_some()];
        self.unhook(Needs { xdp: false, deciders: kept, queues: kept })
    }

    pub(crate) fn remove_xdp(&self) -> Result<()> {
        let Some((mode, program)) = &self.xdp else { return Ok(()) };
        self.link.swap_xdp(*mode, Some(program.fd()?.as_fd()), None)
    }

    fn unhook(&self, keep: Needs) -> Result<()> {
        if !keep.xdp {
            self.remove_xdp()?;
        }
        let unneeded = |is_kind: fn(&tc::Filter) -> bool, kept: [bool; 2]| {
            self.filters.iter().filter(move |filter| is_kind(filter) && !filter.direction.of(&kept))
        };
        unneeded(tc::Filter::is_diverter, keep.queues)
            .chain(unneeded(tc::Filter::is_decider, keep.deciders))
            .try_for_each(|filter| tc::remove(&self.link, filter))
    }

    /// Whether the program on the interface runs on the maps of `store`.
    pub(crate) fn runs_on(&self, store: &Store) -> Result<bool> {
        let Some(maps) = self.maps()? else { return Ok(false) };
        Ok(maps.id(maps::HEAD)? == store.maps.id(maps::HEAD)?)
    }

    /// Whether another program has pushed in before one of shaper's on tcx, and may accept frames unseen.
    pub fn is_overtaken(&self) -> bool {
        let first = |way| self.filters.iter().find(|filter| filter.direction == way);
        Direction::BOTH.into_iter().any(|way| {
            self.decider(way).is_some_and(tc::Filter::is_on_tcx)
                && first(way).is_some_and(|it| !it.is_ours())
        })
    }

    /// Whether the hook that decides in this mode has shaper's program. With a queue, its tc filter
    /// outlasts an XDP program that somebody has removed, and decides nothing.
    pub fn has_hook(&self, mode: Mode) -> bool {
        match mode {
            Mode::Tc => self.decider(Direction::In).is_some(),
            _ => self.xdp.is_some(),
        }
    }
}
