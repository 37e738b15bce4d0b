//! Attaching, upgrading and detaching.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use shaper_common::abi::{Entry, Features, Head, Mode};

use super::StoredPolicy;
use super::attachment::{Attachment, warn_if_untidy};
use super::hooks::members::Members;
use super::hooks::needs::{Needs, add_filters};
use super::hooks::on_link::LinkHooks;
use super::hooks::queue;
use super::modes::{Wanted, candidates};
use super::placement::hook_up;
use super::scope::{self, Scope};
use super::store::change::Change;
use super::store::maps::{self, Maps};
use super::store::open::Store;
use super::store::program::{self, Options, Programs};
use super::store::roster::Roster;
use super::store::state::State;
use super::store::stored::is_our_layout;
use super::sys::link::Link;
use super::sys::privilege;
use super::upper_devices::despite_upper_devices;
use crate::compile::features_for;
use crate::error::require;
use crate::region::Region;
use crate::table::DEFAULT_CAPACITY;

#[derive(Clone, Copy, Default)]
pub struct Request {
    /// None keeps a running attachment's, or takes the best there is.
    pub mode: Option<Mode>,
    pub capacity: Option<u32>,
    /// What the policy is likely to need.
    pub features: Features,
    pub trial: Option<Duration>,
    /// Set by the service, whose refusal nobody would read. A set may then have names that no interface has
    /// yet, and a mode gives way to tc where it cannot hold a limit.
    pub is_unattended: bool,
}

impl Request {
    pub(super) fn wanted(&self) -> Wanted {
        Wanted { mode: self.mode, gives_way: self.is_unattended }
    }
}

pub struct Installed {
    pub attachment: Attachment,
    /// Why a better mode was not to be had.
    pub reason: Option<String>,
    pub replaced: bool,
}

/// A policy whose programs are verified and on no hook, for an interface that is yet to come.
pub struct Standby {
    programs: Programs,
    pub store: Store,
}

impl Standby {
    pub fn new(
        is_set: bool,
        request: &Request,
        edit: impl Fn(&StoredPolicy) -> Result<Change>,
    ) -> Result<Self> {
        let capacity = request.capacity.unwrap_or(DEFAULT_CAPACITY);
        let options = Options { capacity, has_ethernet_header: true, is_set, test_tick_ns: 0 };
        let (mut programs, mut store) = Store::create(options, request.features)?;
        store.commit(&mut programs, None, |stored| {
            Ok(switched_on(edit(stored)?, stored, Mode::Tc))
        })?;
        let hooks = [program::DECIDER, program::XDP];
        programs.verify_ahead(&Vec::from_iter(
            Needs::for_features(store.features()).programs().chain(hooks),
        ));
        Ok(Self { programs, store })
    }
}

fn switched_on(mut change: Change, stored: &StoredPolicy, mode: Mode) -> Change {
    change.rules.get_or_insert_with(|| stored.rules.clone());
    Change { mode: Some(Some(mode)), ..change }
}

/// Puts this release's programs on what `word` names, and makes the change that `edit` gives. With no
/// attachment there, it starts from the `standby`.
pub fn install(
    word: &str,
    request: &Request,
    standby: Option<Standby>,
    edit: impl Fn(&StoredPolicy) -> Result<Change>,
) -> Result<Installed> {
    privilege::require()?;
    let mut scope = Scope::of(word, request.is_unattended)?;
    queue::remove_orphans();
    let (mut programs, mut store, previous) = provide_store(&mut scope, request, standby)?;
    let placed = put_in_place(&scope, &mut programs, &mut store, (request, &edit), previous);
    let reason = placed.inspect_err(|_| warn_if_untidy(restore(&scope)))?;
    // The new policy is in force, so nothing below may fail.
    drop(programs);
    for link in &scope.leaving {
        warn_if_untidy(Members::on(std::slice::from_ref(link)).and_then(|it| take_off(&it)));
        log::warn!("{link} is not in the set any more, so nothing limits it");
    }
    let (link, replaced) = (scope.links.swap_remove(0), scope.held > 0);
    let mut attachment =
        Attachment { link, store, program_id: 0, locks: scope.locks, verifying: None };
    attachment.tidy_after_change(true);
    Ok(Installed { attachment, reason, replaced })
}

/// After a failure, leaves what the policy that is still in force needs, and nothing else.
fn restore(scope: &Scope) -> Result<()> {
    let (held, joining) = scope.links.split_at(scope.held);
    Members::on(joining)?.remove_all_but(Needs::default())?;
    let Some(Ok(mut store)) = Members::on(held)?.maps()?.map(Store::open) else { return Ok(()) };
    store.sweep()?;
    Members::on(held)?.remove_all_but(Needs::of(&store))?;
    let features = store.features();
    Members::on(held)?.provide(&mut store, features, None)
}

/// Maps that hold what the interfaces run now, new programs on them, and the mode that they run in.
fn provide_store(
    scope: &mut Scope,
    request: &Request,
    standby: Option<Standby>,
) -> Result<(Programs, Store, Option<Mode>)> {
    let (link, held) = (&scope.links[0], &scope.links[..scope.held]);
    let options = |kept: u32| Options {
        capacity: request.capacity.unwrap_or(kept),
        has_ethernet_header: link.has_ethernet_header,
        is_set: scope.set.is_some(),
        test_tick_ns: 0,
    };
    // Lists may add to these, and the programs are then replaced before any is verified.
    let features = request.features;
    let Some(maps) = Members::on(held)?.maps()? else {
        let (programs, store) = match standby.filter(|it| it.store.is_set() == scope.set.is_some())
        {
            Some(Standby { programs, store }) => (programs, store),
            None => Store::create(options(DEFAULT_CAPACITY), features)?,
        };
        return Ok((programs, store, None));
    };
    let head: Region<Head> = maps.region(maps::HEAD)?;
    if !is_our_layout(&head[0]) {
        return take_over(&LinkHooks::on(link)?, (&maps, &head[0]), options);
    }
    let mut store = Store::open(maps)?;
    store.sweep()?;
    let (capacity, mode) =
        (store.table.capacity(), store.state.live().find_map(|it| store.mode_of(it)));
    if mode.is_none() {
        // A first attachment whose trial ran out.
        Members::on(held)?.remove_all_but(Needs::default())?;
        scope.held = 0;
        return provide_store(scope, request, standby);
    }
    let is_in_place = options(capacity).capacity == capacity
        && request.mode.is_none_or(|wanted| Some(wanted) == mode)
        && store.state.current.notes.interfaces == scope.set;
    require!(
        is_in_place || request.trial.is_none(),
        "a trial cannot undo a change of --mode, of --max-sources or of the interfaces: make that in a command of its own"
    );
    // A filter that a killed command has left would not follow to a larger program.
    despite_upper_devices(held, || Members::on(held)?.remove_all_but(Needs::of(&store)))?;
    if options(capacity).capacity == capacity {
        let programs =
            store.loaded().programs_as(options(capacity), store.features() | features)?;
        return Ok((programs, store, mode));
    }
    ensure!(
        store.state.trial.is_none(),
        "a change to {link} is on trial: keep it with `shaper confirm {link}`, or wait for it to be undone"
    );
    let (programs, store) = store.resized(options(capacity), features)?;
    Ok((programs, store, mode))
}

/// The same, from another release's maps.
fn take_over(
    hooks: &LinkHooks,
    (maps, head): (&Maps, &Head),
    options: impl Fn(u32) -> Options,
) -> Result<(Programs, Store, Option<Mode>)> {
    let (link, State { current: old, trial, .. }) = (&hooks.link, State::read(head)?);
    ensure!(
        trial.is_none(),
        "another release has a change to {link} on trial: wait for it to be undone, or confirm it with that release's program"
    );
    let mode = hooks.xdp.as_ref().map_or(Mode::Tc, |(mode, _)| *mode);
    // The entries are a map's values, or all lie in one.
    let capacity = maps
        .get(maps::ENTRIES)
        .and_then(|entries| Ok(entries.info()?))
        .map_or(DEFAULT_CAPACITY, |info| {
            info.max_entries().max(info.value_size() / size_of::<Entry>() as u32)
        });
    let (mut programs, mut store) = Store::create(options(capacity), features_for(&old.rules))?;
    store.commit(&mut programs, None, |_| {
        Ok(Change {
            rules: Some(old.rules.clone()),
            notes: Some(old.notes.clone()),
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
    scope: &Scope,
    programs: &mut Programs,
    store: &mut Store,
    (request, edit): (&Request, &impl Fn(&StoredPolicy) -> Result<Change>),
    previous: Option<Mode>,
) -> Result<Option<String>> {
    let (links, members) = (&scope.links[..], Members::on(&scope.links)?);
    let (features, wanted) = (request.features | store.features(), request.wanted());
    let (modes, mut reason) = candidates(&members, scope.set.as_ref(), wanted, previous, features)?;
    let is_off = store.mode().is_none();
    let mut prepared = store.prepare(request.trial, |stored| {
        let mut change = edit(stored)?;
        if stored.notes.interfaces != scope.set {
            change.notes.get_or_insert_with(|| stored.notes.clone()).interfaces = scope.set.clone();
        }
        change.follow_interfaces(stored)?;
        Ok(if is_off { switched_on(change, stored, previous.unwrap_or(modes[0])) } else { change })
    })?;
    let features = store.features() | prepared.as_ref().map_or(Features::empty(), |it| it.features);
    store.fit(programs, features)?;
    // A trial's clock starts at the switch, so the verifier must not take its time after that.
    let hook = if modes[0] == Mode::Tc { program::DECIDER } else { program::XDP };
    programs.verify_ahead(&Vec::from_iter(Needs::for_features(features).programs().chain([hook])));
    // New maps get their policy before any frame meets them; running ones, once nothing can fail.
    if previous.is_none() || !LinkHooks::on(&links[0])?.runs_on(store)? {
        prepared.take().map_or(Ok(()), |prepared| store.switch_to(prepared))?;
    }
    if store.is_resized() {
        store.inherit_sources()?;
    }
    if store.is_set() {
        let mut roster = Roster::read(&store.maps)?;
        roster.retain(|index| links.iter().chain(&scope.leaving).any(|it| it.index == index))?;
        links.iter().try_for_each(|link| roster.enrol(link))?;
    }
    members.each(|hooks| add_filters(&hooks.link, programs, features))?;
    for (place, &mode) in modes.iter().enumerate() {
        match despite_upper_devices(links, || hook_up(links, programs, store, mode)) {
            Ok(()) => break,
            Err(error) if place + 1 < modes.len() => reason = reason.or(Some(format!("{error:#}"))),
            Err(error) if mode == Mode::Tc => return Err(error),
            Err(error) => {
                // On an interface that shaper holds, `auto` means the mode in use.
                let other = if previous.is_some() { "tc" } else { "auto" };
                bail!("{error:#}; see `shaper doctor {}`, or use --mode {other}", links[0])
            }
        }
    }
    store.inherit_bans();
    if let Some(prepared) = prepared {
        let mode = store.state.live().find_map(|stored| store.mode_of(stored));
        // No frame may meet the new policy in the old program.
        if let Err(error) = store.wait_for_frames().and_then(|()| store.switch_to(prepared)) {
            if let Some(previous) = previous.filter(|&previous| Some(previous) != mode) {
                warn_if_untidy(hook_up(&links[..scope.held], programs, store, previous));
            }
            return Err(error);
        }
        mode.inspect(|&mode| store.move_to(mode));
    }
    Ok(reason)
}

/// Removes all that shaper has on an interface and on the others of its set, whatever release put it
/// there. Gives those that had any.
pub fn detach(link: &Link) -> Result<Vec<Link>> {
    let (_lock, hooks) = scope::lock(link)?;
    let mut links = vec![link.clone()];
    if let Some(maps) = hooks.maps()?.filter(|it| it.get(maps::MEMBERS).is_ok()) {
        let own = maps.id(maps::MEMBERS)?;
        for index in Roster::read(&maps)?.indexes().filter(|&index| index != link.index) {
            let Some(other) = LinkHooks::if_there(&Link { index, ..Link::default() })? else {
                continue;
            };
            let is_ours =
                other.maps()?.is_some_and(|it| it.id(maps::MEMBERS).is_ok_and(|id| id == own));
            links.extend(is_ours.then_some(other.link));
        }
    }
    take_off(&Members::on(&links)?)?;
    queue::remove_orphans();
    Ok(if hooks.program_id().is_some() { links } else { Vec::new() })
}

fn take_off(members: &Members) -> Result<()> {
    let links = members.links();
    despite_upper_devices(&links, || Members::on(&links)?.each(LinkHooks::remove_deciding_hook))?;
    // The limits are off, so nothing below may fail.
    warn_if_untidy(Members::on(&links).and_then(|rest| rest.remove_all_but(Needs::default())));
    Ok(())
}
