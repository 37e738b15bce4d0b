//! Writes a policy to a bank and to blobs that no frame reads yet.

use anyhow::{Result, bail};
use bytemuck::Zeroable;
use shaper_common::counters::{RULES_IN_CHUNK, RuleState};
use shaper_common::policy::{BANKS, BLOB_SLOTS, Place, mode};
use shaper_common::select::{Index, Node};

use super::change::Change;
use super::maps::{self, BPF_F_INNER_MAP, BPF_F_MMAPABLE, Slots};
use super::open::Store;
use super::stored::{self, OpenBlob, Runtime, StoredPolicy, part};
use crate::compile::rule::Draft;
use crate::compile::{self, Blob};
use crate::kernel::sys::clock;
use crate::region::Region;
use crate::report::counters_of;

/// A bank that is written but for its rules, which wait for the moment of the switch.
pub(crate) struct Staged {
    pub bank: usize,
    pub rules: Option<NewRules>,
}

pub(crate) struct NewRules {
    pub drafts: Vec<(u32, Draft)>,
    /// For those that the bank cannot hold.
    pub blob: Region<Node>,
}

impl Store {
    /// Writes `base` with `change` to a free bank. Rules keep the identities that they have in
    /// `runtime` or in `suspended`.
    pub(crate) fn stage(
        &mut self,
        bank: usize,
        base: &StoredPolicy,
        change: Change,
        runtime: &mut Runtime,
        suspended: &StoredPolicy,
    ) -> Result<Staged> {
        change.check(base)?;
        let mut staged = Staged { bank, rules: None };
        self.banks.as_mut().copy_within(base.bank..=base.bank, bank);
        self.head().shelves[bank].set(base.shelf);
        let mut features = self.banks[bank].features;
        if let Some(mode) = change.mode {
            self.banks.as_mut()[bank].mode = mode.map_or(mode::OFF, |mode| mode as u32);
        }
        if let Some(rules) = &change.rules {
            let earlier = std::mem::take(&mut runtime.ids);
            runtime.ids = earlier.succeed(rules, Some(&suspended.runtime.ids));
            let compiled = compile::compile(rules, &runtime.ids, clock::clocks())?;
            self.open_accounts(runtime, |name| {
                !earlier.rules.contains_key(name) && !suspended.runtime.ids.rules.contains_key(name)
            })?;
            let (index, blob) = self.place(
                bank,
                part::RULES,
                (compiled.blob, compiled.index),
                &stored::write_rules(rules, runtime)?,
            )?;
            self.banks.as_mut()[bank].selector.index = index;
            (features, staged.rules) =
                (compiled.features, Some(NewRules { drafts: compiled.drafts, blob: blob.nodes }));
        }
        if let Some(lists) = &change.lists {
            self.banks.as_mut()[bank].lists =
                self.place_list(bank, part::LISTS, lists, compile::lists::lasting)?;
        }
        if let Some(timed) = &change.timed {
            self.banks.as_mut()[bank].timed =
                self.place_list(bank, part::TIMED, timed, compile::lists::timed)?;
        }
        let rule_count = change.rules.as_ref().unwrap_or(&base.rules).len();
        compile::set_features(&mut self.banks.as_mut()[bank], features, rule_count);
        Ok(staged)
    }

    /// Makes room for the rules' shared state, and starts the new ones from zero.
    fn open_accounts(
        &mut self,
        runtime: &mut Runtime,
        is_new: impl Fn(&str) -> bool,
    ) -> Result<()> {
        while runtime.chunks.len() * RULES_IN_CHUNK < runtime.ids.ids_used as usize {
            let chunk =
                maps::create_array::<{ size_of::<RuleState>() }>(RULES_IN_CHUNK, BPF_F_MMAPABLE)?;
            Slots::new(&self.maps, maps::RULES)?.fill(runtime.chunks.len() as u32, &chunk)?;
            runtime.chunks.push(chunk.info()?.id());
        }
        let (states, cpus) = (Self::rule_states(runtime)?, self.cpus()?);
        for (_, identity) in runtime.ids.rules.iter_mut().filter(|(name, _)| is_new(name)) {
            identity.baseline = counters_of(identity.id, &states, &cpus);
            states[identity.id as usize / RULES_IN_CHUNK][identity.id as usize % RULES_IN_CHUNK]
                .total
                .reset();
        }
        Ok(())
    }

    fn place_list<T: Default + PartialEq + serde::Serialize>(
        &mut self,
        bank: usize,
        part: usize,
        list: &T,
        compile: fn(&T) -> Result<(Blob, Index)>,
    ) -> Result<Index> {
        if *list == T::default() {
            self.shelve(bank, part, Place::default());
            return Ok(Index::zeroed());
        }
        Ok(self.place(bank, part, compile(list)?, &serde_json::to_vec(list)?)?.0)
    }

    /// Puts a compiled blob, and behind it the document that it came from, in a free slot.
    fn place(
        &mut self,
        bank: usize,
        part: usize,
        (blob, index): (Blob, Index),
        document: &[u8],
    ) -> Result<(Index, OpenBlob)> {
        let offset = size_of_val(&*blob.0);
        let length = (offset + document.len()).div_ceil(size_of::<Node>());
        let map =
            maps::create_array::<{ size_of::<Node>() }>(length, BPF_F_MMAPABLE | BPF_F_INNER_MAP)?;
        let mut nodes = maps::region::<Node>(&map)?;
        nodes.as_mut()[..blob.0.len()].copy_from_slice(&blob.0);
        bytemuck::cast_slice_mut(nodes.as_mut())[offset..][..document.len()]
            .copy_from_slice(document);

        let taken = self.slots_of(0..BANKS);
        let Some(slot) = (0..BLOB_SLOTS as u32).find(|slot| !taken.contains(slot)) else {
            bail!("no slot is free")
        };
        // Shelved before it is filled, so that a sweep finds it whenever we are killed.
        self.shelve(
            bank,
            part,
            Place {
                map_id: map.info()?.id(),
                slot,
                offset: offset as u64,
                length: document.len() as u64,
            },
        );
        Slots::new(&self.maps, maps::BLOBS)?.fill(slot, &map)?;
        Ok((Index { blob: slot, ..index }, OpenBlob { map, nodes }))
    }

    fn shelve(&self, bank: usize, part: usize, place: Place) {
        let mut shelf = self.head().shelves[bank].get();
        shelf[part] = place;
        self.head().shelves[bank].set(shelf);
    }

    pub(crate) fn slots_of(&self, banks: impl Iterator<Item = usize>) -> Vec<u32> {
        banks
            .flat_map(|bank| self.head().shelves[bank].get())
            .filter(|place| place.map_id != 0)
            .map(|place| place.slot)
            .collect()
    }
}
