//! Builds an array of blocks, and the search trees within it.

use std::array;

use bytemuck::{Pod, Zeroable, must_cast};
use shaper_common::abi::{
    Block, IPV4_FANOUT, IPV6_FANOUT, Ipv4Node, Ipv6Node, PrefixFilter, Trees,
};

use super::ranges::Ranges;

/// At this many bits the summary takes 2 MiB, and settles 94% of addresses under a million prefixes.
const MAX_SUMMARY_BITS: u32 = 24;

#[derive(Default)]
pub struct BlockArray {
    /// How many blocks are left free ahead of these, for rules.
    pub reserved: usize,
    pub blocks: Vec<Block>,
}

/// A range's first address, and its value or the node that divides it further.
type Level = Vec<(u128, u32)>;

impl BlockArray {
    pub fn behind(reserved: usize) -> Self {
        Self { reserved, blocks: Vec::new() }
    }

    /// The number of the next block.
    pub fn end(&self) -> usize {
        self.reserved + self.blocks.len()
    }

    /// All blocks, with zeroes for the reserved ones.
    pub fn into_vec(mut self) -> Vec<Block> {
        self.blocks.splice(..0, std::iter::repeat_n(Block::zeroed(), self.reserved));
        self.blocks
    }

    /// Adds a block, and returns its number.
    pub fn push<T: Pod>(&mut self, block: T) -> u32 {
        self.blocks.push(must_cast(block));
        self.end() as u32 - 1
    }

    /// Adds items in as many blocks as they need, and returns the number of the first.
    pub fn push_all<T: Pod>(&mut self, items: &[T]) -> u32 {
        let first = self.blocks.len();
        self.blocks
            .resize(first + size_of_val(items).div_ceil(size_of::<Block>()), Block::zeroed());
        bytemuck::cast_slice_mut(&mut self.blocks[first..])[..items.len()].copy_from_slice(items);
        (self.reserved + first) as u32
    }

    /// Adds the trees for both families. The caller says which array this is.
    pub fn push_trees(&mut self, ranges: Ranges<u32>) -> Trees {
        let mut trees = Trees { filter: self.push_all(&filter(&ranges).0), ..Trees::zeroed() };
        let [ipv4, ipv6] = ranges;
        let bits = (ipv4.len().ilog2() + 4).min(MAX_SUMMARY_BITS);
        if bits > PrefixFilter::IPV4_BITS {
            trees.summary_bits = bits;
            trees.summary = self.push_all(&summary(&ipv4, trees.summary_bits));
        }
        trees.roots = [self.push_family(ipv4, false), self.push_family(ipv6, true)];
        trees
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

    /// Makes the filter of some trees in this array cover the addresses of `others` too.
    pub fn join_filters(&mut self, trees: &mut Trees, others: &Trees) {
        let mut filter = *self.filter(trees);
        filter.add(self.filter(others));
        trees.filter = self.push_all(&filter.0);
    }

    /// The filter of trees that lie in this array.
    pub fn filter(&self, trees: &Trees) -> &PrefixFilter {
        let bytes: &[u8] =
            bytemuck::cast_slice(&self.blocks[trees.filter as usize - self.reserved..]);
        bytemuck::from_bytes(&bytes[..size_of::<PrefixFilter>()])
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

/// The first and last address of each range that has a value.
fn valued(ranges: &Level, highest: u128) -> impl Iterator<Item = [u128; 2]> {
    let ends = ranges.iter().skip(1).map(|&(start, _)| start - 1).chain([highest]);
    ranges.iter().zip(ends).filter(|((_, value), _)| *value != 0).map(|(&(a, _), b)| [a, b])
}

/// A bit for each group of IPv4 addresses that a range with a value reaches into.
fn summary(ranges: &Level, bits: u32) -> Vec<u64> {
    let mut words = vec![0; (1 << bits) / 64];
    for range in valued(ranges, u32::MAX.into()) {
        let [first, last] = range.map(|address| (address >> (u32::BITS - bits)) as usize);
        (first..=last).for_each(|bit| words[bit / 64] |= 1 << (bit % 64));
    }
    words
}

fn filter([ipv4, ipv6]: &Ranges<u32>) -> PrefixFilter {
    const IPV6_GROUPS: usize = 1 << PrefixFilter::IPV6_BITS;
    let mut filter = PrefixFilter::zeroed();
    let (for_ipv4, for_ipv6) = filter.0.split_at_mut((1 << PrefixFilter::IPV4_BITS) / 64);
    for_ipv4.copy_from_slice(&summary(ipv4, PrefixFilter::IPV4_BITS));
    // So many /32s can reach every bit, which also bounds the work.
    let mut starts = valued(ipv6, u128::MAX).flat_map(|[a, b]| (a >> 96) as u32..=(b >> 96) as u32);
    for start in starts.by_ref().take(16 * IPV6_GROUPS) {
        let bit = PrefixFilter::bit(start, true) % IPV6_GROUPS;
        for_ipv6[bit / 64] |= 1 << (bit % 64);
    }
    if starts.next().is_some() {
        for_ipv6.fill(u64::MAX);
    }
    filter
}
