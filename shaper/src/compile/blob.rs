//! Builds an array of nodes, and the search trees within it.

use std::array;

use bytemuck::{Pod, Zeroable, must_cast};
use shaper_common::select::tree::{
    BRANCH, IPV4_FANOUT, IPV6_FANOUT, Ipv4Node, Ipv6Node, LINKS_IN_NODE,
};
use shaper_common::select::{Index, Node};

use super::ranges::Ranges;

/// At this many bits the directory takes a megabyte, and no longer stays in the cache.
const MAX_DIRECTORY_BITS: u32 = 18;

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
        let levels = self.push_levels(ipv6, IPV6_FANOUT, |entries| {
            let (starts, links) = padded(entries, |start| [(start >> 64) as u64, start as u64]);
            must_cast(Ipv6Node { starts, links, padding: [0; 3] })
        });
        index.roots[1] = levels[levels.len() - 1][0].1;
        let levels = self.push_levels(ipv4, IPV4_FANOUT, |entries| {
            let (starts, links) = padded(entries, |start| start as u32);
            must_cast(Ipv4Node { starts, links })
        });
        index.roots[0] = levels[levels.len() - 1][0].1;
        if levels.len() > 2 {
            index.directory_bits =
                (levels[0].len().ilog2() + 2).clamp(LINKS_IN_NODE.ilog2(), MAX_DIRECTORY_BITS);
            index.directory = self.push_all(&directory(&levels, index.directory_bits));
        }
        index
    }

    /// Packs ranges into nodes, and those into nodes, up to one root. Returns each level, lowest first.
    fn push_levels(
        &mut self,
        ranges: Level,
        fanout: usize,
        node: impl Fn(&[(u128, u32)]) -> Node,
    ) -> Vec<Level> {
        let mut levels = vec![ranges];
        while let Some(level) = levels.last().filter(|level| level.len() > 1) {
            let above = level
                .chunks(fanout)
                .map(|entries| (entries[0].0, BRANCH | self.push(node(entries))))
                .collect();
            levels.push(above);
        }
        levels
    }
}

fn padded<K, const N: usize>(
    entries: &[(u128, u32)],
    key: impl Fn(u128) -> K,
) -> ([K; N], [u32; N]) {
    let entry = |place: usize| entries[place.min(entries.len() - 1)];
    (array::from_fn(|place| key(entry(place).0)), array::from_fn(|place| entry(place).1))
}

/// For each block of IPv4 addresses, the lowest link that covers all of it.
fn directory(levels: &[Level], bits: u32) -> Vec<u32> {
    let block = 1u128 << (u32::BITS - bits);
    let covering = |level: &Level, first: u128| {
        let next = level.partition_point(|&(start, _)| start <= first);
        level.get(next).is_none_or(|&(start, _)| start >= first + block).then(|| level[next - 1].1)
    };
    (0..1 << bits)
        .filter_map(|place| levels.iter().find_map(|level| covering(level, place * block)))
        .collect()
}
