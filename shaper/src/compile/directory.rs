//! Compiles the hash tables that find a subscriber's rule with no search.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytemuck::Zeroable;
use ipnet::IpNet;
use shaper_common::abi::{Directory, Listing, Rule, RuleId};

use super::blocks::{BlockArray, Level};
use crate::policy::prefix::{number, to_words};

/// Prefixes of one family in which one rule takes every frame.
#[derive(Default)]
pub struct Subscribers {
    prefixes: Vec<(IpNet, RuleId)>,
    lengths: [u8; Directory::LENGTHS],
    is_by_destination: bool,
}

impl Subscribers {
    /// Of the rules' `prefixes`, those with the commonest lengths that a tree's `ranges` give wholly to
    /// their own rule.
    pub fn among(
        prefixes: impl Iterator<Item = (IpNet, RuleId)>,
        ranges: &Level,
        is_by_destination: bool,
    ) -> Self {
        let is_whole = |(prefix, id): &(IpNet, RuleId)| {
            let next = ranges.partition_point(|&(start, _)| start <= number(prefix.addr()));
            (1..=64).contains(&prefix.prefix_len())
                && ranges[next - 1].1 == id.0
                && ranges.get(next).is_none_or(|&(start, _)| start > number(prefix.broadcast()))
        };
        let mut prefixes: Vec<_> = prefixes.filter(is_whole).collect();
        let mut counts = BTreeMap::<u8, usize>::new();
        prefixes
            .iter()
            .for_each(|(prefix, _)| *counts.entry(prefix.prefix_len()).or_default() += 1);
        let mut commonest: Vec<_> = counts.keys().copied().collect();
        commonest.sort_by_key(|length| Reverse(counts[length]));
        let lengths = std::array::from_fn(|place| commonest.get(place).copied().unwrap_or(0));
        prefixes.retain(|(prefix, _)| lengths.contains(&prefix.prefix_len()));
        Self { prefixes, lengths, is_by_destination }
    }

    pub fn ids(&self) -> impl Iterator<Item = RuleId> {
        self.prefixes.iter().map(|&(_, id)| id)
    }

    /// Adds their table, half full, for the `rules` of one direction.
    pub fn push(&self, blocks: &mut BlockArray, rules: &[Rule]) -> Directory {
        let count = (2 * self.prefixes.len()).div_ceil(Directory::LISTINGS_IN_BLOCK);
        let mut directory = Directory {
            blocks: count as u32,
            lengths: self.lengths,
            is_by_destination: self.is_by_destination.into(),
            ..Directory::zeroed()
        };
        let mut table = vec![[Listing::zeroed(); Directory::LISTINGS_IN_BLOCK]; count];
        for &(prefix, id) in &self.prefixes {
            let (is_ipv6, length) = (prefix.addr().is_ipv6(), prefix.prefix_len());
            let prefix = Directory::prefix(&to_words(prefix.addr()), is_ipv6, length);
            let (block, home) = directory.home(prefix);
            let listings = &mut table[block as usize];
            let mut places = (home..home + Directory::PROBES).map(|place| place % listings.len());
            if let Some(place) = places.find(|&place| listings[place].length == 0) {
                let listing = Listing { prefix, id, length, ..Listing::zeroed() };
                listings[place] = updated(listing, &rules[id.0 as usize], is_ipv6);
            }
        }
        directory.first_block = blocks.push_all(&table);
        directory
    }
}

/// A listing with what its rule now says.
pub fn updated(listing: Listing, rule: &Rule, is_ipv6: bool) -> Listing {
    let Rule { offset, plan, revision, owners, parent, .. } = *rule;
    Listing { offset, plan, revision, parent, owner: owners[usize::from(is_ipv6)], ..listing }
}
