//! Builds an array of blocks, and the search trees within it.

use std::array;

use bytemuck::{Pod, Zeroable, must_cast};
use shaper_common::abi::{Block, IPV4_FANOUT, IPV6_FANOUT, Ipv4Node, Ipv6Node, Trees};

use super::filters::Span;
use super::ranges::Ranges;

#[derive(Default)]
pub struct BlockArray(pub Vec<Block>);

/// A range's first address, and its value or the node that divides it further.
pub type Level = Vec<(u128, u32)>;

impl BlockArray {
    /// For those in which the number zero stands for none.
    pub fn with_no_block_zero() -> Self {
        Self(vec![Block::zeroed()])
    }

    /// Adds a block, and returns its number.
    pub fn push<T: Pod>(&mut self, block: T) -> u32 {
        self.0.push(must_cast(block));
        self.0.len() as u32 - 1
    }

    /// Adds items in as many blocks as they need, and returns the number of the first.
    pub fn push_all<T: Pod>(&mut self, items: &[T]) -> u32 {
        let first = self.0.len();
        self.0.resize(first + size_of_val(items).div_ceil(size_of::<Block>()), Block::zeroed());
        bytemuck::cast_slice_mut(&mut self.0[first..])[..items.len()].copy_from_slice(items);
        first as u32
    }

    /// Adds the trees for both families. The caller says which array this is.
    pub fn push_trees(&mut self, ranges: Ranges<u32>) -> Trees {
        let (spans, [ipv4, ipv6]) = (self.push_spans(&ranges), ranges);
        Trees { roots: [self.push_family(ipv4, false), self.push_family(ipv6, true)], ..spans }
    }

    /// Adds only what the filters are made from.
    pub fn push_spans(&mut self, [ipv4, ipv6]: &Ranges<u32>) -> Trees {
        let spans = [spans(ipv4, u32::BITS), spans(ipv6, u128::BITS)];
        Trees {
            spans: spans.map(|spans| [self.push_all(&spans), spans.len() as u32]),
            ..Trees::zeroed()
        }
    }

    /// So many of the spans from a block on.
    pub fn spans(&self, first: u32, count: usize) -> Vec<Span> {
        bytemuck::cast_slice(&self.0[first as usize..])[..count].to_vec()
    }

    /// Adds the tree for one family, and returns its root.
    pub fn push_family(&mut self, ranges: Level, is_ipv6: bool) -> u32 {
        if is_ipv6 {
            return self.push_tree(ranges, IPV6_FANOUT, |entries| {
                let (starts, links) = padded(entries, |start| [(start >> 64) as u64, start as u64]);
                must_cast(Ipv6Node { starts, links, padding: [0; 3] })
            });
        }
        self.push_tree(ranges, IPV4_FANOUT, |entries| {
            let (starts, links) = padded(entries, |start| start as u32);
            must_cast(Ipv4Node { starts, links })
        })
    }

    /// Packs ranges into nodes, and those into nodes, and returns the link to the one that is left.
    fn push_tree(
        &mut self,
        mut level: Level,
        fanout: usize,
        node: impl Fn(&[(u128, u32)]) -> Block,
    ) -> u32 {
        while level.len() > 1 {
            level = level
                .chunks(fanout)
                .map(|entries| (entries[0].0, Trees::BRANCH | self.push(node(entries))))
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

/// Those of the ranges that have a value, among addresses of so many bits. Spans that touch are joined.
fn spans(ranges: &Level, bits: u32) -> Vec<Span> {
    let ends = ranges.iter().skip(1).map(|&(start, _)| start - 1).chain([u128::MAX]);
    let mut spans = Vec::<Span>::new();
    for (&(start, _), end) in ranges.iter().zip(ends).filter(|((_, value), _)| *value != 0) {
        let [first, last] = [start, end].map(|address| (address >> (bits - u32::BITS)) as u32);
        match spans.last_mut() {
            Some([_, before]) if first <= before.saturating_add(1) => *before = last,
            _ => spans.push([first, last]),
        }
    }
    spans
}
