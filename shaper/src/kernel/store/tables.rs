//! The parts of a policy that most frames read, and that so have maps of their own: the tables of fields,
//! and the filters of prefixes. Those maps come and go with the programs that read them.

use anyhow::Result;
use shaper_common::abi::{Features, FieldTables, Shared, Trees, Word};

use super::loaded::Loaded;
use super::maps;
use super::stored::{Part, StoredPolicy};
use crate::compile::filters::{Filters, Span};

impl Loaded<'_> {
    pub(super) fn fields_of(&self, stored: &StoredPolicy) -> Result<Option<Box<FieldTables>>> {
        if !stored.header.features.contains(Features::RULES) {
            return Ok(None);
        }
        Ok(Some(Box::new(self.maps.region::<Shared<FieldTables>>(maps::FIELDS)?.read(stored.slot))))
    }

    /// For a slot that no frame reads. With none, every frame goes to `default`, or to the trees.
    pub(super) fn write_fields(&self, slot: usize, fields: Option<&FieldTables>) -> Result<()> {
        if self.constants.features.contains(Features::RULES) {
            let none: Box<FieldTables> = bytemuck::zeroed_box();
            let tables = self.maps.region::<Shared<FieldTables>>(maps::FIELDS)?;
            tables.write(slot, bytemuck::bytes_of(fields.unwrap_or(&none)));
        }
        Ok(())
    }

    /// Makes the filters cover these policies, and no others. Frames may be
    /// reading them: no bit that a live policy needs is clear at any moment.
    pub(super) fn write_filters<'a>(
        &self,
        policies: impl IntoIterator<Item = &'a StoredPolicy>,
    ) -> Result<()> {
        if !self.constants.features.contains(Features::LISTS) {
            return Ok(());
        }
        let mut filters = Filters::new(self.constants.filter_shift);
        for stored in policies {
            filters.add(&stored.header, |trees, first, count| spans(stored, trees, first, count));
        }
        let words = self.maps.region::<Word>(maps::FILTERS)?;
        // Writing what is there already would take the line from every CPU's cache.
        words
            .iter()
            .zip(filters.words)
            .filter(|(word, new)| word.get() != *new)
            .for_each(|(word, new)| word.set(new));
        Ok(())
    }
}

fn spans(stored: &StoredPolicy, trees: &Trees, first: u32, count: usize) -> Vec<Span> {
    let has_them = |part: &Part| stored.documents[*part as usize].array == trees.array;
    let mut arrays = [Part::Rules, Part::Lists, Part::Timed]
        .into_iter()
        .filter(has_them)
        .filter_map(|it| stored.blocks(it));
    let words = arrays.next().map_or(&[][..], |blocks| &blocks.words_from(first as usize)[..count]);
    words.iter().map(|word| bytemuck::must_cast(word.get())).collect()
}
