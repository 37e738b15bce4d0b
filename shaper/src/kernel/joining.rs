//! Interfaces that come to a set which is already attached.

use anyhow::{Result, bail};
use shaper_common::abi::Mode;

use super::attachment::Attachment;
use super::hooks::members::Members;
use super::hooks::needs::{Needs, add_filters};
use super::hooks::on_link::LinkHooks;
use super::install::Request;
use super::modes::{Wanted, candidates_on};
use super::placement;
use super::store::change::Change;
use super::store::program::Programs;
use super::store::roster::Roster;
use super::sys::link::Link;
use super::sys::lock::Lock;
use super::target::links_of;
use crate::error::shell_word;

/// What came of an interface's joining.
pub enum Joining {
    Joined,
    /// It does not suit the mode that the set runs in, so all have to be attached again.
    NeedsOtherMode,
    Refused(anyhow::Error),
}

impl Attachment {
    /// The interfaces that its set names, and that lack its program.
    pub fn absentees(&self, members: &Members) -> Result<Vec<Link>> {
        let Some(set) = &self.current().notes.interfaces else { return Ok(Vec::new()) };
        let mut links = links_of(set)?;
        links.retain(|link| members.all.iter().all(|it| it.link.index != link.index));
        Ok(links)
    }

    /// Whether an interface that the rules name has come, gone or been renamed, or a member has gone.
    pub fn is_out_of_date(&self, members: &Members) -> Result<bool> {
        let mut change = Change::default();
        change.follow_interfaces(self.current())?;
        let has_lost =
            || anyhow::Ok(Roster::read(&self.store.maps)?.indexes().count() > members.all.len());
        Ok(!change.is_empty() || (self.store.is_set() && has_lost()?))
    }

    /// Gives `links` the programs that the members run. The caller holds the lock.
    pub fn take_in(&mut self, links: &[Link], request: &Request) -> Result<Vec<Joining>> {
        let mut change = Change::default();
        change.follow_interfaces(self.current())?;
        if !change.is_empty() {
            self.commit(None, |stored| {
                let mut change = Change { outlasts_trial: true, ..Change::default() };
                change.follow_interfaces(stored).map(|()| change)
            })?;
        }
        if !self.store.is_set() {
            return Ok(Vec::new());
        }
        let (members, mut roster) = (self.members()?, Roster::read(&self.store.maps)?);
        roster.retain(|index| members.all.iter().any(|it| it.link.index == index))?;
        let mode = self.store.state.live().find_map(|stored| self.store.mode_of(stored));
        let (Some(mode), [_, ..]) = (mode, links) else { return Ok(Vec::new()) };
        let mut programs = members.running_programs(&self.store)?;
        let join = |link| self.join(link, (&mut roster, &mut programs), (mode, request.wanted()));
        Ok(links.iter().map(join).map(|it| it.unwrap_or_else(Joining::Refused)).collect())
    }

    fn join(
        &self,
        link: &Link,
        (roster, programs): (&mut Roster, &mut Programs),
        (mode, wanted): (Mode, Wanted),
    ) -> Result<Joining> {
        let (_lock, hooks) = (Lock::for_changes(link)?, LinkHooks::on(link)?);
        if hooks.program_id().is_some() {
            bail!(
                "{link} is attached apart from {self}: run `shaper detach {}` for it to join",
                shell_word(&link.name)
            );
        }
        let wanted = wanted.or((mode != Mode::Native).then_some(mode));
        if !candidates_on(&hooks, wanted, &self.members_or_none(link)?, self.store.features())?
            .0
            .contains(&mode)
        {
            return Ok(Joining::NeedsOtherMode);
        }
        roster.enrol(link)?;
        let placed = placement::put(&hooks, programs, mode);
        if placed.is_err() && wanted.mode.is_none() {
            return Ok(Joining::NeedsOtherMode);
        }
        // Were the limits left without their queue, the next look would not try again.
        placed.and_then(|()| add_filters(link, programs, self.store.features())).inspect_err(
            |_| {
                let _ = LinkHooks::on(link).and_then(|it| it.remove_all_but(Needs::default()));
            },
        )?;
        Ok(Joining::Joined)
    }

    /// All that the set names, where `link` is a bond's member and so depends on the others.
    fn members_or_none(&self, link: &Link) -> Result<Vec<Link>> {
        let set = self.current().notes.interfaces.as_ref().filter(|_| link.controller.is_some());
        set.map_or(Ok(Vec::new()), links_of)
    }
}
