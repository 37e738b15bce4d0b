//! Builds an array of nodes, and the search trees within it.

use std::array;

use bytemuck::{Pod, Zeroable, must_cast};
use shaper_common::select::tree::{
    BLOCKS_IN_NODE, BRANCH, IPV4_FANOUT, IPV6_FANOUT, Ipv4Node, Ipv6Node,
};
use shaper_common::select::{Index, Node};

use super::ranges::Ranges;

/// At this many bits the summary takes 2 MiB, and settles 94% of addresses under a million prefixes.
const MAX_SUMMARY_BITS: u32 = 24;

#[derive(Default)]
pub struct Blob(pub Vec<Node>);

/// A range's first address, and its value or the node that divides it further.
type Level = Vec<(u128, u32)>;

impl Blob {
    pub fn zeroed(nodes: usize) -> Self {
        Self(vec![Node::zeroed(); nodes])
    }

    /// Adds a node, and returns its number.
    pub fn push<T: Pod>(&mut self, node: T) -> u32 {
        self.0.push(must_cast(node));
        self.0.len() as u32 - 1
    }

    /// Adds items in as many nodes as they need, and returns the number of the first.
    pub fn push_all<T: Pod>(&mut self, items: &[T]) -> u32 {
        let first = self.0.len();
        self.0.resize(first + size_of_val(items).div_ceil(size_of::<Node>()), Node::zeroed());
        bytemuck::cast_slice_mut(&mut self.0[first..])[..items.len()].copy_from_slice(items);
        first as u32
    }

    /// Adds the trees for both families. The caller says which blob this is.
    pub fn push_trees(&mut self, [ipv4, ipv6]: Ranges<u32>) -> Index {
        let mut index = Index::zeroed();
        if ipv4.len() > IPV4_FANOUT {
            index.summary_bits =
                (ipv4.len().ilog2() + 4).clamp(BLOCKS_IN_NODE.ilog2(), MAX_SUMMARY_BITS);
            index.summary = self.push_all(&summary(&ipv4, index.summary_bits));
        }
        index.roots[0] = self.push_tree(ipv4, IPV4_FANOUT, |entries| {
            let (starts, links) = padded(entries, |start| start as u32);
            must_cast(Ipv4Node { starts, links })
        });
        index.roots[1] = self.push_tree(ipv6, IPV6_FANOUT, |entries| {
            let (starts, links) = padded(entries, |start| [(start >> 64) as u64, start as u64]);
            must_cast(Ipv6Node { starts, links, padding: [0; 3] })
        });
        index
    }

    /// Packs ranges into nodes, and those into nodes, and returns the link to the one that is left.
    fn push_tree(
        &mut self,
        mut level: Level,
        fanout: usize,
        node: impl Fn(&[(u128, u32)]) -> Node,
    ) -> u32 {
        while level.len() > 1 {
            level = level
                .chunks(fanout)
                .map(|entries| (entries[0].0, BRANCH | self.push(node(entries))))
                .collect();
        }
        level[0].1
    }
}

fn padded<K, const N: usize>(
    entries: &[(u128, u32)],
    key: impl Fn(u128) -> K,
) -> ([K; N], [u32; N]) {
    let entry = |place: usize| entries[place.min(entries.len() - 1)];
    (array::from_fn(|place| key(entry(place).0)), array::from_fn(|place| entry(place).1))
}

/// A bit for each block of IPv4 addresses that a range with a value reaches into.
fn summary(ranges: &Level, bits: u32) -> Vec<u64> {
    let mut words = vec![0; (1 << bits) / 64];
    let ends = ranges.iter().skip(1).map(|&(start, _)| start - 1).chain([u32::MAX.into()]);
    for (&(first, _), last) in ranges.iter().zip(ends).filter(|((_, value), _)| *value != 0) {
        for block in first >> (u32::BITS - bits)..=last >> (u32::BITS - bits) {
            words[block as usize / 64] |= 1 << (block % 64);
        }
    }
    words
}
