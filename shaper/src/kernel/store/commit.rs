//! Replaces the policy in one step.
//!
//! A change is written to a slot and to block arrays that no frame reads, and takes effect when one
//! word, the active slot, is stored. A command that is killed before that has changed nothing; what it
//! leaves behind, the next one sweeps away. A trial writes a second slot, with the old policy, and puts
//! a deadline in that word: the program itself then goes back, with no help from any process.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use shaper_common::abi::{ActiveSlot, Documents, Features, GroupStates, Nanos, POLICY_SLOTS};

use super::change::Change;
use super::handover::{Earlier, Written};
use super::maps::{self, MapOfMaps};
use super::open::Store;
use super::program::Programs;
use super::state::{State, Trial};
use super::stored::{Part, Runtime, StoredPolicy};
use crate::kernel::sys::clock;

/// A commit that only has to be switched to.
pub struct Prepared {
    main: Written,
    fallback: Option<Written>,
    deadline: Deadline,
    /// Those of both policies.
    pub features: Features,
}

impl Prepared {
    /// For a change that is not a trial.
    pub(super) fn settled(main: Written) -> Self {
        Self {
            features: main.policy.header.features,
            main,
            fallback: None,
            deadline: Deadline::None,
        }
    }
}

#[derive(Clone, Copy)]
enum Deadline {
    None,
    Keep(Nanos),
    After(Duration),
}

impl Store {
    /// Changes the policy of maps that no hook has, and gives them `programs` that have just what it needs.
    pub fn commit(
        &mut self,
        programs: &mut Programs,
        trial: Option<Duration>,
        edit: impl Fn(&StoredPolicy) -> Result<Change>,
    ) -> Result<()> {
        if let Some(prepared) = self.prepare(trial, edit)? {
            self.fit(programs, self.features() | prepared.features)?;
            self.switch_to(prepared)?;
        }
        self.sweep()?;
        self.fit(programs, self.features())
    }

    /// Does all that can fail, and gives nothing if `edit` changes nothing.
    pub(crate) fn prepare(
        &mut self,
        trial: Option<Duration>,
        edit: impl Fn(&StoredPolicy) -> Result<Change>,
    ) -> Result<Option<Prepared>> {
        self.sweep()?;
        let state = self.state.clone();
        let (current, pending) = (&state.current, state.trial.as_ref());
        let mut change = edit(current)?;
        let (deadline, mut undo) = match (trial, pending) {
            (None, None) => (Deadline::None, Change::default()),
            (Some(length), _) => (Deadline::After(length), Change::default()),
            // fail2ban must go on working during a trial, and its entries must outlive that.
            (None, Some(pending)) => (Deadline::Keep(pending.deadline), edit(&pending.fallback)?),
        };
        // Anything else would either be undone with the trial, or confirm it unasked.
        ensure!(
            !matches!(deadline, Deadline::Keep(_))
                || change.outlasts_trial
                || (change.is_empty() && undo.is_empty()),
            "a change is on trial: keep it with `shaper confirm`, wait for it to be undone, or give --trial to add to it"
        );
        if change.is_empty() && undo.is_empty() && trial.is_none() {
            return Ok(None);
        }

        let base = state.settled();
        // The two policies share their rules' ids, and one's rates carry on from the other's.
        if change.needs_compiling() || undo.needs_compiling() {
            change.rules.get_or_insert_with(|| current.rules.clone());
            undo.rules.get_or_insert_with(|| base.rules.clone());
        }
        let mut free =
            (0..POLICY_SLOTS).filter(|&slot| state.live().all(|stored| stored.slot != slot));
        let (Some(slot), Some(other_slot)) = (free.next(), free.next()) else {
            bail!("no slot is free")
        };
        let lifted_bans = std::mem::take(&mut change.lifted_bans);
        let mut runtime = Runtime { lifted_bans: Vec::new(), ..current.runtime.clone() };
        runtime.queue_drops += change.queue_drops;
        let earlier = Earlier::new(None, state.live());
        let main = self.write_slot(slot, current, change, &mut runtime, base, &earlier)?;
        let earlier = Earlier::new(Some(&main), state.live());
        let fallback = match deadline {
            Deadline::None => None,
            Deadline::Keep(_) => {
                runtime.lifted_bans.clone_from(&base.runtime.lifted_bans);
                Some(self.write_slot(other_slot, base, undo, &mut runtime, base, &earlier)?)
            }
            Deadline::After(_) => {
                // Compiled anew, so that the old rates carry on from the trial's at the deadline.
                undo.rules = Some(base.rules.clone());
                runtime.lifted_bans =
                    [pending.map_or(&[][..], |_| &base.runtime.lifted_bans), &lifted_bans].concat();
                Some(self.write_slot(other_slot, base, undo, &mut runtime, base, &earlier)?)
            }
        };
        let both = [&main].into_iter().chain(&fallback);
        let features = both.map(|written| written.policy.header.features).collect();
        Ok(Some(Prepared { main, fallback, deadline, features }))
    }

    /// The one step, for programs that have the features of both policies. If it fails, nothing has changed.
    pub(crate) fn switch_to(&mut self, prepared: Prepared) -> Result<()> {
        let (Prepared { main, fallback, .. }, state) = (&prepared, self.state.clone());
        ensure!(
            state.trial.as_ref().is_none_or(|trial| clock::now() < trial.deadline),
            "the trial ran out just now, and was undone: run the command again"
        );

        let both = || [main].into_iter().chain(fallback);
        both()
            .try_for_each(|it| self.loaded().write_fields(it.policy.slot, it.fields.as_deref()))?;
        self.loaded().write_filters(state.live().chain(both().map(|it| &it.policy)))?;
        if fallback.is_some() && state.trial.is_none() {
            // `confirm` may have been killed before it came to this.
            self.table.keep_bans_of_trial();
        }

        // New rates take over a little after the commit. If we turn out to be late, we aim later.
        let waiting = both().map(|it| it.pending.len()).sum::<usize>();
        let mut lead_ns = 2_000_000 + 2000 * waiting as u64;
        let [before, after] = [None, Some(main)].map(|main| Earlier::new(main, state.live()));
        let (epoch, deadline) = loop {
            let epoch = clock::now().plus(lead_ns);
            main.finish(epoch, &before);
            let deadline = match prepared.deadline {
                Deadline::None => Nanos::NEVER,
                Deadline::Keep(deadline) => deadline,
                Deadline::After(length) => epoch.plus(length.as_nanos() as u64),
            };
            if let Some(fallback) = fallback {
                fallback.finish(deadline, &after);
            }
            if clock::now() < epoch {
                break (epoch, deadline);
            }
            lead_ns *= 2;
        };
        let trial = prepared.fallback.map(|back| Trial { deadline, fallback: back.policy.into() });
        self.activate(prepared.main.policy.into(), trial);
        // What the groups have taken in advance was under the old totals.
        if let Ok(groups) = self.maps.region::<GroupStates>(maps::GROUPS) {
            let own = self
                .state
                .current
                .runtime
                .ids
                .groups
                .values()
                .filter_map(|it| groups.get(it.id().place()));
            own.flatten().for_each(|state| state.credit.set(0));
        }
        clock::sleep_until(epoch);
        if state.current.rules.values().any(|rule| rule.monitor) {
            self.table.lift_monitored_bans(&self.state.current);
        }
        Ok(())
    }

    fn activate(&mut self, current: Rc<StoredPolicy>, mut trial: Option<Trial>) {
        let active = trial.as_ref().map_or(ActiveSlot::settled(current.slot), |trial| {
            ActiveSlot::trial(current.slot, trial.fallback.slot, trial.deadline)
        });
        if let Some((trial, deadline)) = trial.as_mut().zip(active.deadline()) {
            trial.deadline = deadline;
        }
        self.head().commits.add(1);
        // On arm64, a frame could otherwise find the slot before what was written to it.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        self.head().active.set(active.0);
        let commits = self.head().commits.add(1) + 1;
        self.state = State { current, trial, commits }.into();
        self.table.trial = active.trial_at(clock::now());
    }

    /// Ends a trial in favour of what is in force. Says whether there was one.
    pub(crate) fn confirm(&mut self) -> Result<bool> {
        self.reread()?;
        let was_on_trial = self.state.trial.is_some();
        self.end_lapsed_trial();
        self.activate(self.state.current.clone(), None);
        self.table.keep_bans_of_trial();
        Ok(was_on_trial)
    }

    /// Undoes what a trial that has run out did outside its policy.
    fn end_lapsed_trial(&mut self) {
        if self.state.trial.is_some() || ActiveSlot(self.head().active.get()).deadline().is_none() {
            return;
        }
        self.table.lift_bans_of_trial();
        for ban in &self.state.current.runtime.lifted_bans {
            let source = self.table.get(ban.index).filter(|it| it.entry.id.get() == ban.id);
            source.inspect(|source| source.ban(Nanos(ban.until_ns)));
        }
        self.activate(self.state.current.clone(), None);
    }

    /// Returns once every frame that was under way has left the program.
    pub(crate) fn wait_for_frames(&self) -> Result<()> {
        let current = &self.state.current;
        let Some(rules) = &current.arrays[Part::Rules as usize] else { return Ok(()) };
        // This changes nothing.
        MapOfMaps::new(&self.maps, maps::BLOCKS)?
            .fill(current.documents[Part::Rules as usize].array, &rules.map)
    }

    /// Finishes a trial that has run out, and frees the block arrays that only retired slots use.
    pub(crate) fn sweep(&mut self) -> Result<()> {
        self.reread()?;
        self.end_lapsed_trial();
        let is_live = |slot: &usize| self.state.live().any(|stored| stored.slot == *slot);
        let retired: Vec<_> = (0..POLICY_SLOTS)
            .filter(|slot| {
                !is_live(slot) && self.head().documents[*slot].get() != Documents::default()
            })
            .collect();
        if retired.is_empty() {
            return Ok(());
        }
        // Some may still be reading a retired slot.
        self.wait_for_frames()?;
        self.loaded().write_filters(self.state.live())?;
        let mut arrays = MapOfMaps::new(&self.maps, maps::BLOCKS)?;
        let in_use = self.arrays().of_slots((0..POLICY_SLOTS).filter(is_live));
        for slot in retired {
            self.arrays()
                .of_slots([slot].into_iter())
                .into_iter()
                .filter(|array| !in_use.contains(array))
                .for_each(|array| arrays.empty(array));
            self.head().documents[slot].set(Documents::default());
        }
        Ok(())
    }
}
