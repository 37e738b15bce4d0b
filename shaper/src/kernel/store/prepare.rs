//! Writes a policy to a slot and to block arrays that no frame reads yet.

use std::sync::Arc;

use anyhow::{Result, bail};
use bytemuck::Zeroable;
use shaper_common::abi::{
    BLOCK_ARRAYS, Block, Chunk, Counters, DocumentRef, POLICY_SLOTS, RuleId, RuleState, StoredMode,
    Trees,
};

use super::change::{Change, interfaces_named_by};
use super::document::write_rules_while;
use super::handover::{Earlier, Written};
use super::maps::{self, BPF_F_INNER_MAP, BPF_F_MMAPABLE, MapOfMaps};
use super::open::Store;
use super::stored::{Blocks, Part, Runtime, StoredPolicy};
use crate::compile::ids::RuleIds;
use crate::compile::{self, BlockArray};
use crate::kernel::sys::clock;
use crate::policy::Rules;
use crate::report::{States, carry_groups, counters_of, states_of};

impl Store {
    /// Writes `base` with `change` to a free slot. Rules keep the identities that they have in
    /// `runtime` or in `suspended`.
    pub(super) fn write_slot(
        &self,
        number: usize,
        base: &StoredPolicy,
        change: Change,
        runtime: &mut Runtime,
        suspended: &StoredPolicy,
        earlier: &Earlier,
    ) -> Result<Written> {
        change.check(base)?;
        let (mut header, mut warnings, mut pending) =
            (self.header(base.slot), Vec::new(), Vec::new());
        let (mut of_rules, fields);
        of_rules = header.features;
        self.head().documents[number].set(base.documents);
        if let Some(mode) = change.mode {
            header.mode = StoredMode::new(mode);
        }
        let notes = change.notes.unwrap_or_else(|| base.notes.clone());
        if let Some(rules) = &change.rules {
            let (document, compiled) = write_rules_while((rules, &notes), || {
                self.identify(rules, runtime, suspended)?;
                self.carry_groups(base, rules, runtime)?;
                change.counted.inspect(|counted| runtime.ids.inherit(counted));
                runtime.interfaces = interfaces_named_by(rules)?;
                let time = (clock::clocks(), clock::now());
                Ok((
                    &*runtime,
                    compile::compile(
                        &rules.in_force(&notes.over_quota),
                        &runtime.ids,
                        time,
                        &runtime.interfaces,
                        |way, id| earlier.rule(way, id),
                    )?,
                ))
            })?;
            let array = self.add_compiled(number, Part::Rules, &compiled.blocks, &document)?;
            compiled.enter(&mut header, array);
            (of_rules, fields, warnings, pending) =
                (compiled.features, compiled.fields, compiled.warnings, compiled.pending);
        } else {
            fields = self.fields_of(base)?;
        }
        if let Some(lists) = &change.lists {
            header.lists = self.add_list(number, Part::Lists, lists, compile::lists::lasting)?;
            header.listed = lists.prefix_count() as u32;
        }
        if let Some(timed) = &change.timed {
            header.timed = self.add_list(number, Part::Timed, timed, compile::lists::timed)?;
        }
        let (rules, runtime) = match change.rules {
            Some(rules) => (rules, runtime.clone()),
            None => (base.rules.clone(), base.runtime.clone()),
        };
        header.features = compile::features_of(&header, of_rules);
        let policy = StoredPolicy {
            rules,
            notes,
            runtime,
            warnings,
            ..StoredPolicy::unread(self.head(), number, header)?
        };
        self.slots.write(number, bytemuck::bytes_of(&header));
        Ok(Written { policy, fields, pending })
    }

    /// Gives the rules their ids and room for their shared state, and starts the new ones from zero.
    fn identify(
        &self,
        rules: &Rules,
        runtime: &mut Runtime,
        suspended: &StoredPolicy,
    ) -> Result<()> {
        let known = [&runtime.ids, &suspended.runtime.ids].map(RuleIds::in_use);
        let is_new = |id: usize| known.iter().all(|ids| ids.get(id) != Some(&true));
        runtime.ids = runtime.ids.succeed(rules, Some(&suspended.runtime.ids));
        while runtime.chunks.len() < States::chunks_for(runtime.ids.used as usize) {
            let chunk =
                maps::create_array("shaper_chunk", (size_of::<Chunk>(), 1), BPF_F_MMAPABLE)?;
            MapOfMaps::new(&self.maps, maps::CHUNKS)?.fill(runtime.chunks.len() as u32, &chunk)?;
            runtime.chunks.push(chunk.info()?.id());
        }
        let (states, cpus) = (self.rule_states(runtime)?, self.cpus()?);
        let identities = Arc::make_mut(&mut runtime.ids.rules).values_mut();
        for identity in identities.filter(|identity| is_new(identity.id().0 as usize)) {
            let counted = counters_of(identity.id(), &states, &cpus);
            identity.baseline = (counted != <[Counters; 2]>::default()).then(|| counted.into());
            states_of(&states, identity.id()).into_iter().flatten().for_each(RuleState::reset);
        }
        Ok(())
    }

    /// Has each group count on from where it is, whichever rules come or go.
    fn carry_groups(
        &self,
        base: &StoredPolicy,
        rules: &Rules,
        runtime: &mut Runtime,
    ) -> Result<()> {
        if !runtime.ids.groups.is_empty() {
            let (states, cpus) = (self.rule_states(runtime)?, self.cpus()?);
            let by_id = Vec::from_iter(
                (0..runtime.ids.used).map(|id| counters_of(RuleId(id), &states, &cpus)),
            );
            carry_groups((&base.rules, &base.runtime.ids), (rules, &mut runtime.ids), &by_id);
        }
        Ok(())
    }

    fn add_list<T: Default + PartialEq + serde::Serialize>(
        &self,
        slot: usize,
        part: Part,
        list: &T,
        compile: fn(&T) -> Result<(BlockArray, Trees)>,
    ) -> Result<Trees> {
        if *list == T::default() {
            self.refer(slot, part, DocumentRef::default());
            return Ok(Trees::zeroed());
        }
        let (blocks, trees) = compile(list)?;
        Ok(Trees {
            array: self.add_compiled(slot, part, &blocks, &serde_json::to_vec(list)?)?,
            ..trees
        })
    }

    fn add_compiled(
        &self,
        slot: usize,
        part: Part,
        BlockArray(blocks): &BlockArray,
        document: &[u8],
    ) -> Result<u32> {
        self.add(
            slot,
            part,
            (blocks.len(), |new: &Blocks| new.write(0, bytemuck::cast_slice(blocks))),
            document,
        )
    }

    /// Makes an array of so many blocks, with the document that they came from behind them, and
    /// returns its number.
    pub(super) fn add(
        &self,
        slot: usize,
        part: Part,
        (count, fill): (usize, impl FnOnce(&Blocks)),
        document: &[u8],
    ) -> Result<u32> {
        let length = count + document.len().div_ceil(size_of::<Block>());
        let map = maps::create_array(
            "shaper_blocks",
            (size_of::<Block>(), length),
            BPF_F_MMAPABLE | BPF_F_INNER_MAP,
        )?;
        let region: Blocks = maps::region(&map)?;
        fill(&region);
        region.write(count, document);

        let taken = self.arrays_of(0..POLICY_SLOTS);
        let Some(array) = (0..BLOCK_ARRAYS as u32).find(|array| !taken.contains(array)) else {
            bail!("there is no room for another block array")
        };
        let (offset, length) = ((count * size_of::<Block>()) as u64, document.len() as u64);
        // Referred to before it is put in, so that a sweep finds it whenever we are killed.
        self.refer(slot, part, DocumentRef { map_id: map.info()?.id(), array, offset, length });
        MapOfMaps::new(&self.maps, maps::BLOCKS)?.fill(array, &map)?;
        Ok(array)
    }

    fn refer(&self, slot: usize, part: Part, document: DocumentRef) {
        let mut documents = self.head().documents[slot].get();
        documents[part as usize] = document;
        self.head().documents[slot].set(documents);
    }

    pub(super) fn arrays_of(&self, slots: impl Iterator<Item = usize>) -> Vec<u32> {
        slots
            .flat_map(|slot| self.head().documents[slot].get())
            .filter(|document| document.map_id != 0)
            .map(|document| document.array)
            .collect()
    }
}
