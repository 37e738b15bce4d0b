//! Hands the frames of an attachment's interfaces to its programs, with no moment at which none decides.

use std::os::fd::AsFd;

use anyhow::{Context, Result};
use shaper_common::abi::{Direction, Mode};

use super::hooks::members::Members;
use super::hooks::on_link::LinkHooks;
use super::hooks::tc;
use super::store::open::Store;
use super::store::program::{self, Programs};
use super::sys::link::Link;

/// All members decide in one mode, since the programs on their other hooks go by the store's.
pub(super) fn hook_up(
    links: &[Link],
    programs: &mut Programs,
    store: &mut Store,
    mode: Mode,
) -> Result<()> {
    let members = Members::on(links)?;
    let in_use = members.all.iter().find_map(|it| it.xdp.as_ref().map(|(mode, _)| *mode));
    // The kernel runs native or generic XDP, never both, so tc stands in between the two.
    let Some(old_mode) = in_use.filter(|&old| old != mode && mode != Mode::Tc) else {
        if members.program_id().is_none() {
            store.move_to(mode);
        }
        members.each(|hooks| put(hooks, programs, mode))?;
        store.move_to(mode);
        // An XDP program on other maps would not hear that it is to stand aside.
        return members.each(|hooks| {
            let is_stale = mode == Mode::Tc && hooks.xdp.is_some() && !hooks.runs_on(store)?;
            if is_stale { hooks.remove_xdp() } else { Ok(()) }
        });
    };
    programs.fd(program::XDP)?;
    members.each(|hooks| put(hooks, programs, Mode::Tc))?;
    store.move_to(Mode::Tc);
    let moved = move_xdp(links, programs, mode);
    if moved.is_err() {
        move_xdp(links, programs, old_mode)?;
    }
    store.move_to(if moved.is_ok() { mode } else { old_mode });
    moved
}

/// While tc decides.
fn move_xdp(links: &[Link], programs: &mut Programs, mode: Mode) -> Result<()> {
    Members::on(links)?.each(|hooks| {
        let link = &hooks.link;
        if let Some((old_mode, old)) = hooks.xdp.as_ref().filter(|(old, _)| *old != mode) {
            link.swap_xdp(*old_mode, Some(old.fd()?.as_fd()), None)?;
        }
        put(&LinkHooks::on(link)?, programs, mode)
    })
}

/// Adds or replaces the program that decides in `mode`.
pub(super) fn put(hooks: &LinkHooks, programs: &mut Programs, mode: Mode) -> Result<()> {
    let link = &hooks.link;
    let programs = programs.for_link(link)?;
    if mode == Mode::Tc {
        return tc::put_decider(link, Direction::In, programs.fd(program::DECIDER)?);
    }
    let old = hooks.xdp.as_ref().map(|(_, old)| old.fd()).transpose()?;
    link.swap_xdp(mode, old.as_ref().map(AsFd::as_fd), Some(programs.fd(program::XDP)?))
        .with_context(|| format!("{link} refused {mode} XDP"))
}
