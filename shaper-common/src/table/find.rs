//! Looks for a source, reading as little as it can.

use core::hint::cold_path;

use super::key::Key;
use crate::abi::{Admission, Entry, Index, Ledger, Sources, Status, Tags, WAYS, Word};
use crate::limit::Account;

/// In place of an entry's index.
pub const NO_ENTRY: u32 = u32::MAX;

/// The lowest bit of each of a word's four tags, and the highest.
const LOWEST: u64 = 0x0001_0001_0001_0001;
const HIGHEST: u64 = LOWEST << 15;

impl Tags {
    #[inline(always)]
    fn get(&self, way: u32) -> u32 {
        Word::quarters(&self.0)[(way % WAYS) as usize].get().into()
    }

    #[inline(always)]
    pub fn set(&self, way: u32, tag: u32) {
        Word::quarters(&self.0)[(way % WAYS) as usize].set(tag as u16);
    }

    /// For each four ways, `test` of their differences from `tag`.
    #[inline(always)]
    fn compare(&self, tag: u32, test: impl Fn(u64, u64) -> u64) -> [u64; 4] {
        let wanted = u64::from(tag) * LOWEST;
        let one = |word: usize| test(self.0[word].get() ^ wanted, word as u64);
        [one(0), one(1), one(2), one(3)]
    }

    /// Whether every way is taken, and by another tag. A difference's highest bit is set for a free
    /// way, and borrowed for an equal one.
    #[inline(always)]
    fn is_full_without(&self, tag: u32) -> bool {
        let [a, b, c, d] = self.compare(tag, |difference, _| difference.wrapping_sub(LOWEST));
        (a | b | c | d) & HIGHEST == 0
    }

    /// The way that has this tag, if just one does. Otherwise it is any way.
    #[inline(always)]
    fn way_of(&self, tag: u32) -> u32 {
        let [a, b, c, d] = self.compare(tag, |difference, word| {
            let equal = (difference.wrapping_sub(LOWEST) & !difference & HIGHEST) >> 15;
            // The product's top quarter is the number of the way whose bit is set.
            equal.wrapping_mul(0x0000_0001_0002_0003 + 4 * word * LOWEST)
        });
        (a.wrapping_add(b).wrapping_add(c).wrapping_add(d) >> 48) as u32
    }
}

/// An entry, and the way to the rest of its source.
#[derive(Clone, Copy)]
pub struct Found<'m, M> {
    pub memory: M,
    pub index: Index,
    pub entry: &'m Entry,
}

impl<'m, M: Sources<'m>> Found<'m, M> {
    #[inline(always)]
    pub fn at(memory: M, index: Index) -> Self {
        Self { memory, index, entry: memory.entry(index) }
    }

    /// None for [`NO_ENTRY`].
    #[inline(always)]
    pub fn numbered(memory: M, number: u32) -> Option<Self> {
        memory.index(number).map(|index| Self::at(memory, index))
    }

    #[inline(always)]
    pub fn ledger(&self) -> Option<&'m Ledger> {
        self.memory.ledger(self.index)
    }
}

impl Status {
    /// That of the source with this number, which may have no entry.
    #[inline(always)]
    pub(crate) fn of<'m>(memory: impl Sources<'m>, number: u32) -> Self {
        memory.index(number).map_or(Self::UNKNOWN, |index| memory.entry(index).status())
    }
}

impl<'m, M: Sources<'m>> Account for Found<'m, M> {
    #[inline(always)]
    fn status(&self) -> &Word {
        &self.entry.status
    }

    #[inline(always)]
    fn word(&self, place: usize) -> &Word {
        if place == 0 { &self.entry.word } else { self.memory.second_word(self.index) }
    }
}

pub enum Lookup<'m, M> {
    Found(Found<'m, M>),
    /// It is not there, and its set is full.
    Crowded,
    /// It takes [`super::admit`] to find or make its entry.
    Unsettled,
}

/// While nearly all sources are in their home way, the tags are one more line to fetch for nothing.
/// In a flood of unknown ones they spare the fetch of an entry, which is further away.
#[inline(always)]
pub fn find<'m, M: Sources<'m>>(memory: M, admission: &mut Admission, key: Key) -> Lookup<'m, M> {
    let home = Found::at(memory, key.home(memory));
    if admission.reads_tags_first == 0 && home.entry.id.get() == key.id {
        return Lookup::Found(home);
    }
    cold_path();
    // A branch and not a search, so that the entry's address does not have to wait for the tags.
    let (tags, mut found) = (memory.tags(home.index), home);
    if tags.get(home.index.number()) != key.tag() {
        admission.strays += 1;
        if tags.is_full_without(key.tag()) {
            return Lookup::Crowded;
        }
        found = Found::at(memory, home.index.in_way(tags.way_of(key.tag())));
    }
    if found.entry.id.get() == key.id { Lookup::Found(found) } else { Lookup::Unsettled }
}

/// Says of a way whether it has the key's tag, or is free.
#[inline(always)]
pub(super) fn candidates(tags: &Tags, key: Key) -> impl Fn(u32) -> bool {
    move |way| tags.get(way) == key.tag() || tags.get(way) == 0
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn comparing_four_tags_at_a_time_agrees_with_one_by_one(
            ways in prop::array::uniform16(prop_oneof![1 => Just(0), 30 => 0x8002..0x8040u32]),
            tag in 0x8002..0x8040u32,
        ) {
            let tags = Tags::zeroed();
            (0..).zip(ways).for_each(|(way, tag)| tags.set(way, tag));
            prop_assert_eq!(tags.is_full_without(tag), !ways.contains(&tag) && !ways.contains(&0));
            // A neighbour that differs only in its lowest bit can look equal too.
            let mut near = (0..).zip(ways).filter(|(_, other)| other ^ tag <= 1);
            if let (Some((way, other)), None) = (near.next(), near.next()) && other == tag {
                prop_assert_eq!(tags.way_of(tag), way);
            }
        }
    }
}
