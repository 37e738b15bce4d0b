//! Replaces the policy in one step.
//!
//! A change is written to a bank and to blobs that no frame reads, and takes effect when one word,
//! the switch, is stored. A command that is killed before that has changed nothing; what it leaves
//! behind, the next one sweeps away. A trial writes a second bank, with the old policy, and puts a
//! deadline in the switch: the program itself then goes back, with no help from any process.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use shaper_common::policy::{BANKS, Shelf, Switch, feature};
use shaper_common::time::Nanos;

use super::change::Change;
use super::maps::{self, Slots};
use super::open::Store;
use super::prepare::{NewRules, Staged};
use super::stored::{Runtime, StoredPolicy, part};
use crate::compile;
use crate::kernel::sys::clock;

/// A commit that only has to be switched to.
pub struct Prepared {
    main: Staged,
    fallback: Option<Staged>,
    deadline: Deadline,
    pub needs_queue: bool,
}

#[derive(Clone, Copy)]
enum Deadline {
    None,
    Keep(Nanos),
    After(Duration),
}

impl Store {
    /// Changes the policy where no hook has to change with it. The caller holds the lock.
    pub fn commit(&mut self, edit: impl Fn(&StoredPolicy) -> Result<Change>) -> Result<()> {
        self.prepare(None, edit)?.map_or(Ok(()), |prepared| self.switch_to(prepared))?;
        self.sweep()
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
                || change.is_to_entries
                || (change.is_empty() && undo.is_empty()),
            "a change is on trial: keep it with `shaper confirm`, wait for it to be undone, or give --trial to add to it"
        );
        if change.is_empty() && undo.is_empty() && trial.is_none() {
            return Ok(None);
        }

        let base = pending.map_or(current, |pending| &pending.fallback);
        let mut free = (0..BANKS).filter(|&bank| state.live().all(|stored| stored.bank != bank));
        let (Some(bank), Some(other_bank)) = (free.next(), free.next()) else {
            bail!("no bank is free")
        };
        let lifted_bans = std::mem::take(&mut change.lifted_bans);
        let mut runtime = Runtime { lifted_bans: Vec::new(), ..current.runtime.clone() };
        runtime.queue_drops += change.queue_drops;
        let main = self.stage(bank, current, change, &mut runtime, base)?;
        let fallback = match deadline {
            Deadline::None => None,
            Deadline::Keep(_) => Some(self.stage(other_bank, base, undo, &mut runtime, base)?),
            Deadline::After(_) => {
                // Compiled anew, so that the old rates carry on from the trial's at the deadline.
                undo.rules = Some(base.rules.clone());
                runtime.lifted_bans =
                    [pending.map_or(&[][..], |_| &base.runtime.lifted_bans), &lifted_bans].concat();
                Some(self.stage(other_bank, base, undo, &mut runtime, base)?)
            }
        };
        let needs_queue = [&main]
            .into_iter()
            .chain(&fallback)
            .any(|staged| self.banks[staged.bank].uses(feature::QUEUE));
        Ok(Some(Prepared { main, fallback, deadline, needs_queue }))
    }

    /// The one step.
    pub(crate) fn switch_to(&mut self, mut prepared: Prepared) -> Result<()> {
        let both = [Some(&prepared.main), prepared.fallback.as_ref()]
            .map(|staged| staged.map(|staged| StoredPolicy::open(self.head(), staged.bank)));
        let [Some(main), fallback] = both else { unreachable!("there is always a main bank") };
        let (main, fallback) = (main?, fallback.transpose()?);
        let state = self.state.clone();
        ensure!(
            state.trial.as_ref().is_none_or(|trial| clock::now() < trial.deadline),
            "the trial ran out just now, and was undone: run the command again"
        );

        // New rates take over a little after the switch. If we turn out to be late, we aim later.
        let mut lead_ns = 2_000_000 + 2000 * main.rules.len() as u64;
        let (epoch, switch) = loop {
            let epoch = clock::now().plus(lead_ns);
            self.write_rules(&mut prepared.main, &main, epoch, &state.live().collect::<Vec<_>>());
            let deadline = match prepared.deadline {
                Deadline::None => Nanos::NEVER,
                Deadline::Keep(deadline) => deadline,
                Deadline::After(length) => epoch.plus(length.as_nanos() as u64),
            };
            if let (Some(staged), Some(fallback)) = (&mut prepared.fallback, &fallback) {
                self.write_rules(
                    staged,
                    fallback,
                    deadline,
                    &[&main].into_iter().chain(state.live()).collect::<Vec<_>>(),
                );
            }
            if clock::now() < epoch {
                break (
                    epoch,
                    Switch::trial(main.bank, fallback.as_ref().unwrap_or(&main).bank, deadline),
                );
            }
            lead_ns *= 2;
        };
        self.set_switch(switch)?;
        clock::sleep_until(epoch);
        Ok(())
    }

    /// Each rule carries on from the first of `earlier` that has it.
    fn write_rules(
        &mut self,
        staged: &mut Staged,
        stored: &StoredPolicy,
        epoch: Nanos,
        earlier: &[&StoredPolicy],
    ) {
        let Some(NewRules { drafts, blob }) = &mut staged.rules else { return };
        let mut previous = std::collections::HashMap::new();
        for (name, identity) in &stored.runtime.ids.rules {
            let has_it = |stored: &&&StoredPolicy| {
                stored.runtime.ids.rules.get(name).is_some_and(|old| old.owner == identity.owner)
            };
            previous.extend(
                earlier
                    .iter()
                    .find(has_it)
                    .and_then(|stored| self.rule(stored, identity.id))
                    .map(|rule| (identity.id, rule)),
            );
        }
        compile::write_rules(
            drafts,
            &mut self.banks.as_mut()[staged.bank],
            blob.as_mut(),
            epoch,
            |id| previous.get(&id),
        );
    }

    fn set_switch(&mut self, switch: Switch) -> Result<()> {
        // The atomic addition also keeps the banks' writes from passing the switch's.
        self.head().commits.add(1);
        self.head().switch.set(switch.0);
        self.head().commits.add(1);
        self.reread()
    }

    /// Ends a trial in favour of what is in force. Says whether there was one.
    pub(crate) fn confirm(&mut self) -> Result<bool> {
        self.reread()?;
        let was_on_trial = self.state.trial.is_some();
        self.set_switch(Switch::settled(self.state.current.bank))?;
        Ok(was_on_trial)
    }

    /// Finishes a trial that has run out, and frees the blobs that only retired banks use.
    pub(crate) fn sweep(&mut self) -> Result<()> {
        self.reread()?;
        if self.state.trial.is_none() && Switch(self.head().switch.get()).deadline().is_some() {
            for ban in &self.state.current.runtime.lifted_bans {
                let tracked =
                    self.table.get(ban.slot).filter(|tracked| tracked.entry.id.get() == ban.id);
                tracked.inspect(|tracked| tracked.ban(Nanos(ban.until_ns)));
            }
            self.confirm()?;
        }
        let is_live = |bank: &usize| self.state.live().any(|stored| stored.bank == *bank);
        let retired: Vec<_> = (0..BANKS)
            .filter(|bank| !is_live(bank) && self.head().shelves[*bank].get() != Shelf::default())
            .collect();
        if retired.is_empty() {
            return Ok(());
        }
        let mut slots = Slots::new(&self.maps, maps::BLOBS)?;
        if let Some(blob) = &self.state.current.blobs[part::RULES] {
            // This changes nothing, and waits for the frames that may still be reading a retired bank.
            slots.fill(self.state.current.shelf[part::RULES].slot, &blob.map)?;
        }
        let in_use = self.slots_of((0..BANKS).filter(is_live));
        for bank in retired {
            self.slots_of([bank].into_iter())
                .into_iter()
                .filter(|slot| !in_use.contains(slot))
                .for_each(|slot| slots.empty(slot));
            self.head().shelves[bank].set(Shelf::default());
        }
        Ok(())
    }
}
