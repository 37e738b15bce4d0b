//! The block arrays, which hold the parts of a policy that vary in size, and the documents that those came from.

use anyhow::{Result, bail};
use bytemuck::Zeroable;
use shaper_common::abi::{BLOCK_ARRAYS, Block, DocumentRef, Head, POLICY_SLOTS, Trees};

use super::document::side_by_side;
use super::maps::{self, BPF_F_INNER_MAP, BPF_F_MMAPABLE, MapOfMaps, Maps};
use super::stored::{Blocks, Part};
use crate::compile::BlockArray;

pub struct Arrays<'a> {
    pub(super) maps: &'a Maps,
    pub(super) head: &'a Head,
}

impl Arrays<'_> {
    pub(super) fn add_list<T: Default + PartialEq + serde::Serialize>(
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

    pub(super) fn add_compiled(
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
        let region = || -> Result<Blocks> { maps::region(&map) };
        side_by_side(
            || region().map(|it| it.write(count, document)),
            || region().map(|it| fill(&it)),
        )?;

        let taken = self.of_slots(0..POLICY_SLOTS);
        let Some(array) = (0..BLOCK_ARRAYS as u32).find(|array| !taken.contains(array)) else {
            bail!("there is no room for another block array")
        };
        let (offset, length) = ((count * size_of::<Block>()) as u64, document.len() as u64);
        // Referred to before it is put in, so that a sweep finds it whenever we are killed.
        self.refer(slot, part, DocumentRef { map_id: map.info()?.id(), array, offset, length });
        MapOfMaps::new(self.maps, maps::BLOCKS)?.fill(array, &map)?;
        Ok(array)
    }

    fn refer(&self, slot: usize, part: Part, document: DocumentRef) {
        let mut documents = self.head.documents[slot].get();
        documents[part as usize] = document;
        self.head.documents[slot].set(documents);
    }

    pub(super) fn of_slots(&self, slots: impl Iterator<Item = usize>) -> Vec<u32> {
        slots
            .flat_map(|slot| self.head.documents[slot].get())
            .filter(|document| document.map_id != 0)
            .map(|document| document.array)
            .collect()
    }
}
