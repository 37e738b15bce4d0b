//! What the service remembers of an attachment, and putting that back when the attachment is new.
//!
//! While the attachment lasts, the kernel has the truth, and this is a copy of it.

mod folder;
mod format;
mod meter;
mod owner;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use shaper_common::abi::{Direction, Nanos};

use self::folder::Folder;
use self::format::{Ban, Counted, Counts, FORMAT, Owner, Part, Saved, Typed};
use self::meter::Meter;
pub use self::meter::usage_of;
pub use self::usage::{Usage, period_of};
use super::files::Texts;
use super::watcher::{Bans, Watcher};
use crate::events::View;
use crate::kernel::{self, Change, LASTING, Store, StoredPolicy, clock, with_lists_of};
use crate::policy::Policy;
use crate::policy::lists::{Action, ByAction, Lists, Timed};

/// Counters are saved soon after they start to move, and ever less often while they go on.
const SOONEST: Duration = Duration::from_millis(500);
const LATEST: Duration = Duration::from_mins(1);
/// A greater difference between two readings of the clocks is a step of the wall clock.
const STEP_NS: u64 = 1_000_000_000;

pub struct Memory {
    /// That of its folder, which an attachment that has its policy also notes.
    name: String,
    folder: Folder,
    files: Saved<Texts>,
    typed: Saved<Typed>,
    bans: Saved<Vec<Ban>>,
    counted: Saved<Counted>,
    /// What those were last made from, and with which difference between the clocks.
    seen: Option<(View, Bans, u64)>,
    /// When the counters were last saved, and how long it is until the next time.
    pause: (Instant, Duration),
    meter: Meter,
    metered: Option<Metered>,
}

/// The meter's last reading.
struct Metered {
    at: Instant,
    /// The rules of this policy that have used their quotas up.
    policy: Rc<StoredPolicy>,
    over_quota: BTreeSet<String>,
}

/// Turns a stored deadline into one on this boot's clock. A clock that is behind does not stretch it.
fn to_monotonic<T>(saved: &Saved<T>) -> impl Fn(u64) -> u64 + use<T> {
    let now = clock::now().0;
    let unix = (now + clock::clocks().unix_offset_ns).max(saved.saved_at);
    move |until| now + until.saturating_sub(unix)
}

impl Memory {
    pub fn open(root: &Path, word: &str, config: &Path) -> Result<Self> {
        let owner = Owner::new(word, config)?;
        let name = owner.folder_name();
        let folder = Folder::open(root.join(&name), || owner.former_folders(root))?;
        if *folder.load::<Owner>().state != owner {
            Self::save(&folder, owner);
        }
        let (files, typed, bans, counted): (_, _, _, Saved<Counted>) =
            (folder.load(), folder.load(), folder.load(), folder.load());
        let mut meter = Meter::resume(&counted.state);
        meter.turn();
        Ok(Self {
            meter,
            metered: None,
            name,
            folder,
            files,
            typed,
            bans,
            counted,
            seen: None,
            pause: (Instant::now(), SOONEST),
        })
    }

    pub fn path(&self) -> &Path {
        &self.folder.path
    }

    pub fn is_saved(&self) -> bool {
        self.folder.is_saved.load(Ordering::Relaxed)
    }

    /// The last good ones, and when they were that.
    pub fn files(&self) -> Option<(u64, Arc<Texts>)> {
        (!self.files.state.is_empty()).then(|| (self.files.saved_at, self.files.state.clone()))
    }

    /// Whether a policy has been given all that this remembers.
    pub fn is_in(&self, stored: &StoredPolicy) -> bool {
        stored.notes.served_as.as_ref() == Some(&self.name)
            && stored.runtime.ids.inherited.is_some()
    }

    fn save<T: Part>(folder: &Folder, state: impl Into<Arc<T>>) -> Saved<T> {
        let saved_at = clock::now().0 + clock::clocks().unix_offset_ns;
        let saved = Saved { format: FORMAT, saved_at, state: state.into() };
        folder.save(&saved);
        saved
    }

    pub fn keep_files(&mut self, texts: &Arc<Texts>) {
        if *texts != self.files.state {
            self.files = Self::save(&self.folder, texts.clone());
        }
    }

    /// Saves what has changed. What is on trial is left out, since after a reboot nobody can confirm it.
    pub fn take_in(&mut self, watcher: &Watcher, has_counted: bool, is_last: bool) -> Result<()> {
        let settled = watcher.attachment.store.state.settled();
        if !self.is_in(settled) {
            return Ok(());
        }
        let offset = clock::clocks().unix_offset_ns;
        let seen = self.seen.take().filter(|(.., then)| then.abs_diff(offset) < STEP_NS);
        let (view, bans, offset) =
            seen.map_or((None, None, offset), |it| (Some(it.0), Some(it.1), it.2));
        let view = match view {
            Some(view) if Rc::ptr_eq(&view.stored, settled) => view,
            _ => {
                let view = View::of(settled, Some(&watcher.view))?;
                let typed = typed_of(&view, offset);
                if typed != *self.typed.state {
                    self.typed = Self::save(&self.folder, typed);
                }
                view
            }
        };
        let bans = bans.filter(|bans| !has_counted || *bans == watcher.bans).unwrap_or_else(|| {
            let lasting = watcher.bans.iter().filter(|(_, ban)| ban.is_for_good);
            let stored = lasting.map(|((rule, source), ban)| Ban {
                rule: rule.clone(),
                source: *source,
                until: ban.until.0 + offset,
            });
            self.bans = Self::save(&self.folder, Vec::from_iter(stored));
            watcher.bans.clone()
        });
        self.seen = Some((view, bans, offset));
        if has_counted { self.count(&watcher.attachment.store, is_last) } else { Ok(()) }
    }

    /// The rules of a policy that have used their quotas up, once that is known.
    pub fn over_quota(&mut self, policy: &Rc<StoredPolicy>) -> Option<&BTreeSet<String>> {
        let metered = self.metered.as_mut()?;
        if !Rc::ptr_eq(&metered.policy, policy) {
            metered.over_quota = self.meter.usage.over_quota(&policy.rules);
            metered.policy = policy.clone();
        }
        Some(&metered.over_quota)
    }

    fn count(&mut self, store: &Store, must_save: bool) -> Result<()> {
        let has_quota = store.state.current.rules.values().any(|rule| rule.quota.is_some());
        let is_due = self.meter.turn() | must_save || self.pause.0.elapsed() >= self.pause.1;
        if !is_due
            && (!has_quota || self.metered.as_ref().is_some_and(|it| it.at.elapsed() < SOONEST))
        {
            return Ok(());
        }
        let mut rules = BTreeMap::new();
        store.meters().inspect(|snapshot| {
            self.meter.read(snapshot, |name, counters| {
                if is_due && Counts(counters) != Counts::default() {
                    rules.insert(name.to_owned(), Counts(counters));
                }
            })
        })?;
        let policy = store.state.current.clone();
        let over_quota = self.meter.usage.over_quota(&policy.rules);
        let has_news = self.metered.as_ref().is_some_and(|it| it.over_quota != over_quota);
        self.metered = Some(Metered { at: Instant::now(), policy, over_quota });
        if !is_due {
            // The end of a quota is saved at once.
            return if has_news { self.count(store, true) } else { Ok(()) };
        }
        let counted = Counted { rules, usage: self.meter.usage.clone() };
        let has_moved = counted != *self.counted.state;
        self.pause = (
            Instant::now(),
            if has_moved { (2 * self.pause.1).clamp(SOONEST, LATEST) } else { SOONEST },
        );
        if has_moved {
            self.counted = Self::save(&self.folder, counted);
        }
        Ok(())
    }

    /// The change to the files' policy, with what commands have laid over it: those that the attachment
    /// notes, or else those that this remembers.
    pub fn lay_over(&self, files: &Policy, stored: &StoredPolicy) -> Result<Change> {
        let (mut notes, typed) = (stored.notes.clone(), &*self.typed.state);
        let is_new = notes.served_as.replace(self.name.clone()).is_none();
        if is_new {
            notes.overlay = typed.overlay.clone();
            notes.overlay.convert_times(to_monotonic(&self.typed));
        }
        let mut rules = notes.overlay.lay(files, |item| match is_new {
            true => typed.items.get(item).cloned().flatten(),
            false => stored.rules.written(item),
        })?;
        if is_new {
            notes.overlay.expire(&mut rules, clock::now().0);
            notes.overlay.tidy(&rules);
        }
        notes.over_quota = self.meter.usage.over_quota(&rules);
        let (lists, mut policy): (Lists, _) = (stored.read(kernel::Part::Lists)?, files.clone());
        for (action, own) in [(Action::Allow, &mut policy.allow), (Action::Deny, &mut policy.deny)]
        {
            let applied =
                if is_new { typed.lists[action].as_ref() } else { Some(&lists.policy[action]) };
            if let Some(applied) = applied.filter(|_| notes.overlay.lay_list(action, own)) {
                own.clone_from(applied);
            }
        }
        let lists = with_lists_of(&policy, lists)?;
        let mut change = Change { lists, outlasts_trial: true, ..Change::to(stored, rules, notes) };
        if is_new {
            self.add_entries(&mut change, stored)?;
        }
        if stored.runtime.ids.inherited.is_none() {
            let counted =
                self.counted.state.rules.iter().map(|(name, counts)| (name.clone(), counts.0));
            change.counted = Some(Rc::new(counted.collect()));
        }
        Ok(change)
    }

    /// Those of `allow` and `deny`, beside any that the attachment has.
    fn add_entries(&self, change: &mut Change, stored: &StoredPolicy) -> Result<()> {
        let Typed { entries, timed, .. } = &*self.typed.state;
        if *entries != ByAction::default() {
            let lists = change.lists.take().map_or_else(|| stored.read(kernel::Part::Lists), Ok)?;
            let lists: &mut Lists = change.lists.insert(lists);
            for (action, (name, saved)) in Action::BOTH
                .into_iter()
                .flat_map(|it| entries[it].iter().map(move |list| (it, list)))
            {
                let list = lists.commands[action].entry(name.clone()).or_default();
                *list = list.iter().chain(saved.iter()).copied().collect();
            }
        }
        if *timed != Timed::default() {
            let (mut saved, own) =
                (timed.clone(), change.timed.insert(stored.read(kernel::Part::Timed)?));
            convert_deadlines(&mut saved, to_monotonic(&self.typed));
            for action in Action::BOTH {
                for (name, mut entries) in std::mem::take(&mut saved[action]) {
                    entries.extend(own[action].remove(&name).into_iter().flatten());
                    own[action].insert(name, entries);
                }
            }
        }
        Ok(())
    }

    /// Each goes back under a rule of its name that still bans, and groups its sources alike.
    pub fn restore_bans(&self, store: &Store) {
        let (stored, deadline) = (&store.state.current, to_monotonic(&self.bans));
        let compiled =
            if self.bans.state.is_empty() { Vec::new() } else { stored.compiled_rules() };
        let table = store.admitter(&compiled);
        let restore = |Ban { rule, source, until }: &Ban| {
            let (identity, until) = (stored.runtime.ids.rules.get(rule)?, Nanos(deadline(*until)));
            let is_alike = identity.prefix_length(source.addr().is_ipv6()) == source.prefix_len();
            stored.rules.get(rule)?.ban_for.filter(|_| is_alike && until > table.now)?;
            let grouping = table.grouping(identity.id(), Direction::In)?;
            let tracked = table.admit(table.applicant(identity.id(), grouping, source.addr()))?;
            table.has_room_for_ban(tracked).then(|| tracked.ban(until))
        };
        self.bans.state.iter().for_each(|ban| _ = restore(ban));
    }
}

fn convert_deadlines(timed: &mut Timed, convert: impl Fn(u64) -> u64) {
    let all =
        timed.allow.values_mut().chain(timed.deny.values_mut()).flat_map(|list| list.values_mut());
    all.filter(|until| **until != LASTING).for_each(|until| *until = convert(*until));
}

fn typed_of(View { stored, lists, timed, .. }: &View, unix_offset_ns: u64) -> Typed {
    let (mut overlay, mut timed) = (stored.notes.overlay.clone(), Timed::clone(timed));
    overlay.convert_times(|until| until + unix_offset_ns);
    convert_deadlines(&mut timed, |until| until + unix_offset_ns);
    let [allow, deny] =
        Action::BOTH.map(|it| overlay.covers_list(it).then(|| lists.policy[it].clone()));
    let items = overlay.items().map(|item| (item.clone(), stored.rules.written(item))).collect();
    Typed {
        overlay,
        items,
        lists: ByAction { allow, deny },
        entries: lists.commands.clone(),
        timed,
    }
}
