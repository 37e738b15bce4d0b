//! Attaching, upgrading and detaching.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use shaper_common::abi::Head;

use super::attachment::Attachment;
use super::hooks::presence::{Needs, Presence, add_queue};
use super::hooks::queue;
use super::hooks::tc;
use super::store::change::Change;
use super::store::maps;
use super::store::open::{State, Store};
use super::store::program::{self, Options, Programs};
use super::store::stored::is_our_layout;
use super::sys::link::Link;
use super::sys::lock::Lock;
use super::sys::privilege;
use crate::error::require;
use crate::policy::Policy;
use crate::region::Region;
use crate::table::DEFAULT_CAPACITY;
use shaper_common::abi::Mode;

#[derive(Default)]
pub struct Request {
    /// None keeps a running attachment's, or takes the best there is.
    pub mode: Option<Mode>,
    pub capacity: Option<u32>,
    /// None keeps the running policy.
    pub policy: Option<Policy>,
    pub trial: Option<Duration>,
}

pub struct Installed {
    pub attachment: Attachment,
    /// Why a better mode was not to be had.
    pub reason: Option<String>,
    pub replaced: bool,
}

pub fn install(name: &str, request: &Request) -> Result<Installed> {
    privilege::require()?;
    let link = Link::named(name)?;
    let lock = Lock::for_changes(&link)?;
    queue::remove_orphans()?;
    let (mut programs, mut store, previous) = provide_store(&Presence::on(&link)?, request)?;
    let presence = Presence::on(&link)?;
    let replaced = presence.program_id().is_some();
    let placed = put_in_place(&presence, &mut programs, &mut store, request, previous);
    let reason = match placed {
        Ok(reason) => reason,
        Err(error) => {
            // Leave what the policy that is still in force needs, and nothing else.
            let presence = Presence::on(&link)?;
            match presence.maps()?.filter(|_| replaced).map(Store::open) {
                Some(Ok(mut store)) => {
                    store.sweep()?;
                    presence.remove_all_but(Needs::of(&store))?;
                    if store.needs_queue() {
                        presence.provide_queue(&store)?;
                    }
                }
                Some(Err(_)) => {}
                None => presence.remove_all_but(Needs::default())?,
            }
            return Err(error);
        }
    };
    let mut attachment = Attachment { link, store, program_id: 0, lock: Some(lock) };
    attachment.tidy()?;
    attachment.program_id = Presence::on(&attachment.link)?.program_id().unwrap_or(0);
    Ok(Installed { attachment, reason, replaced })
}

/// Maps that hold what the interface runs now, new programs on them, and the mode that it runs in.
fn provide_store(
    presence: &Presence,
    request: &Request,
) -> Result<(Programs, Store, Option<Mode>)> {
    let link = &presence.link;
    let options = |kept: u32| Options {
        capacity: request.capacity.unwrap_or(kept),
        has_ethernet_header: link.has_ethernet_header,
        test_tick_ns: 0,
    };
    let Some(maps) = presence.maps()? else {
        let (programs, store) = Store::create(options(DEFAULT_CAPACITY))?;
        return Ok((programs, store, None));
    };
    let on_trial = || {
        anyhow!(
            "a change to {link} is on trial: keep it with `shaper confirm {link}`, or wait for it to be undone"
        )
    };
    let head: Region<Head> = maps.region(maps::HEAD)?;
    if is_our_layout(&head[0]) {
        let mut store = Store::open(maps)?;
        store.sweep()?;
        let (capacity, mode) =
            (store.table.capacity(), store.state.live().find_map(|stored| store.mode_of(stored)));
        if mode.is_none() {
            // A first attachment whose trial ran out.
            presence.remove_all_but(Needs::default())?;
            return provide_store(&Presence::on(link)?, request);
        }
        let is_in_place = options(capacity).capacity == capacity
            && request.mode.is_none_or(|wanted| Some(wanted) == mode);
        require!(
            is_in_place || request.trial.is_none(),
            "a trial cannot undo a change of --mode or --max-sources: make that in a command of its own"
        );
        if options(capacity).capacity == capacity {
            return Ok((store.programs(link.has_ethernet_header)?, store, mode));
        }
        ensure!(store.state.trial.is_none(), on_trial());
        let (programs, store) = store.resized(options(capacity))?;
        return Ok((programs, store, mode));
    }

    let State { current: old, trial, .. } = State::read(&head[0])?;
    ensure!(trial.is_none(), on_trial());
    let mode = presence.xdp.as_ref().map_or(Mode::Tc, |(mode, _)| *mode);
    let capacity = maps
        .get(maps::ENTRIES)
        .and_then(|entries| Ok(entries.info()?.max_entries()))
        .unwrap_or(DEFAULT_CAPACITY);
    let (programs, mut store) = Store::create(options(capacity))?;
    store.commit(|_| {
        Ok(Change {
            rules: Some(old.rules.clone()),
            lists: Some(old.lists()?),
            timed: Some(old.timed()?),
            mode: Some(Some(mode)),
            ..Change::default()
        })
    })?;
    log::info!(
        "{link} was held by another release: its policy and lists are kept, and its counters and bans start anew"
    );
    Ok((programs, store, Some(mode)))
}

/// Puts the programs on the hooks and the policy in force. Returns why a better mode was refused.
fn put_in_place(
    presence: &Presence,
    programs: &mut Programs,
    store: &mut Store,
    request: &Request,
    previous: Option<Mode>,
) -> Result<Option<String>> {
    let (modes, mut reason) = candidates(presence, request.mode.or(previous))?;
    let is_off = store.mode().is_none();
    let mut prepared = store.prepare(request.trial, |stored| {
        let mut change = request
            .policy
            .as_ref()
            .map_or_else(|| Ok(Change::default()), |policy| Change::to_policy(stored, policy))?;
        if is_off {
            change.rules.get_or_insert_with(|| stored.rules.clone());
            change.mode = Some(Some(previous.unwrap_or(modes[0])));
        }
        Ok(change)
    })?;
    let needs_queue =
        store.needs_queue() || prepared.as_ref().is_some_and(|prepared| prepared.needs_queue);
    // New maps get their policy before any frame meets them; running ones, once nothing can fail.
    if previous.is_none() {
        verify_ahead(programs, modes[0], needs_queue);
        prepared.take().map_or(Ok(()), |prepared| store.switch_to(prepared))?;
    }
    if store.is_resized() {
        verify_ahead(programs, modes[0], needs_queue);
        store.inherit_sources()?;
    }
    if needs_queue {
        add_queue(&presence.link, programs)?;
    }
    for (place, &mode) in modes.iter().enumerate() {
        match hook_up(presence, programs, store, mode, previous) {
            Ok(()) => break,
            Err(error) if place + 1 < modes.len() => reason = reason.or(Some(format!("{error:#}"))),
            Err(error) if mode == Mode::Tc => return Err(error),
            Err(error) => {
                // On an interface that shaper holds, `auto` means the mode in use.
                let other = if previous.is_some() { "tc" } else { "auto" };
                bail!("{error:#}; see `shaper doctor {}`, or use --mode {other}", presence.link)
            }
        }
    }
    store.inherit_bans();
    if let Some(prepared) = prepared {
        let mode = store.state.live().find_map(|stored| store.mode_of(stored));
        store.switch_to(prepared)?;
        mode.inspect(|&mode| store.move_to(mode));
    }
    Ok(reason)
}

/// A trial's clock starts at the switch, so the verifier must not take its time after that. A
/// program that it refuses is refused again, and reported, where it is needed.
fn verify_ahead(programs: &mut Programs, mode: Mode, needs_queue: bool) {
    let hook = if mode == Mode::Tc { program::DECIDER } else { program::XDP };
    let queue = [program::DECIDER, program::DIVERTER].into_iter().filter(|_| needs_queue);
    queue.chain([hook]).for_each(|name| drop(programs.get(name)));
}

/// The modes to try, best first, and why XDP is not among them.
fn candidates(presence: &Presence, wanted: Option<Mode>) -> Result<(Vec<Mode>, Option<String>)> {
    let link = &presence.link;
    let obstacle = match &presence.other_xdp {
        Some(other) => Some(format!(
            "the XDP hook of {link} is held by another program, {}, which shaper never replaces",
            program::title(other)
        )),
        None if !link.has_ethernet_header => {
            Some(format!("{link} has no Ethernet header, which XDP needs"))
        }
        None => None,
    };
    Ok(match (wanted, obstacle) {
        (Some(Mode::Native | Mode::Generic), Some(obstacle)) => bail!("{obstacle}: use --mode tc"),
        (Some(mode), _) => (vec![mode], None),
        (None, Some(obstacle)) => (vec![Mode::Tc], Some(obstacle)),
        (None, None) => (Mode::ALL.into(), None),
    })
}

/// Hands the interface's frames to `programs` in `mode`, with no moment at which none decides.
fn hook_up(
    presence: &Presence,
    programs: &mut Programs,
    store: &mut Store,
    mode: Mode,
    previous: Option<Mode>,
) -> Result<()> {
    let link = &presence.link;
    let old = presence
        .xdp
        .as_ref()
        .map(|(mode, program)| anyhow::Ok((*mode, program.fd()?)))
        .transpose()?;
    let refused = || format!("{link} refused {mode} XDP");
    match old {
        _ if mode == Mode::Tc => tc::put_decider(link, programs.fd(program::DECIDER)?)?,
        // The kernel runs native or generic XDP, never both, so tc stands in between the two.
        Some((old_mode, old)) if old_mode != mode => {
            programs.get(program::XDP)?;
            tc::put_decider(link, programs.fd(program::DECIDER)?)?;
            store.move_to(Mode::Tc);
            link.swap_xdp(old_mode, Some(old.as_fd()), None)?;
            if let Err(error) = link.swap_xdp(mode, None, Some(programs.fd(program::XDP)?)) {
                link.swap_xdp(old_mode, None, Some(old.as_fd()))?;
                store.move_to(old_mode);
                return Err(error.context(refused()));
            }
        }
        old => {
            if previous.is_none() {
                store.move_to(mode);
            }
            link.swap_xdp(
                mode,
                old.as_ref().map(|(_, old)| old.as_fd()),
                Some(programs.fd(program::XDP)?),
            )
            .with_context(refused)?;
        }
    }
    store.move_to(mode);
    Ok(())
}

/// Removes all that shaper has on an interface, whatever release put it there. Says whether it had any.
pub fn detach(link: &Link) -> Result<bool> {
    let _lock = Lock::for_changes(link)?;
    let presence = Presence::on(link)?;
    presence.remove_all_but(Needs::default())?;
    queue::remove_orphans()?;
    Ok(presence.program_id().is_some())
}
