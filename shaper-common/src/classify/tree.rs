//! Maps an address to a value: a packed search tree over the starts of ranges.
//!
//! The kernel's LPM trie follows a pointer for each bit that matters, and takes microseconds with a
//! million prefixes. This takes at most five blocks.

use core::borrow::Borrow;

use bytemuck::{Pod, must_cast_ref};

use crate::abi::bits::{opaque, rolled};
use crate::abi::{Address, Block, IPV4_FANOUT, IPV6_FANOUT, Ipv4Node, Ipv6Node, Trees};

/// Gives a block by its array and its index.
pub trait Blocks: Copy {
    fn get(self, array: u32, index: u32) -> Option<impl Borrow<Block>>;
}

impl<B: Borrow<Block>, F: Fn(u32, u32) -> Option<B> + Copy> Blocks for F {
    #[inline(always)]
    fn get(self, array: u32, index: u32) -> Option<impl Borrow<Block>> {
        self(array, index)
    }
}

impl Trees {
    #[inline(always)]
    pub fn find(&self, blocks: impl Blocks, address: &Address, is_ipv6: bool) -> u32 {
        let root = if is_ipv6 { self.roots[1] } else { self.roots[0] };
        Self::descend(blocks, self.array, root, address, is_ipv6)
    }

    /// The value of an address in the one tree that starts at `root`.
    #[inline(always)]
    pub fn descend(
        blocks: impl Blocks,
        array: u32,
        root: u32,
        address: &Address,
        is_ipv6: bool,
    ) -> u32 {
        match is_ipv6 {
            _ if root & Self::BRANCH == 0 => root,
            false => Self::find_ipv4(blocks, array, root, address[0]),
            true => Self::find_ipv6(blocks, array, root, address),
        }
    }

    #[inline(always)]
    fn find_ipv4(blocks: impl Blocks, array: u32, root: u32, address: u32) -> u32 {
        Self::walk(blocks, array, root, |node: &Ipv4Node| {
            // The sign says whether a start is reached. A branch here would be a coin toss.
            let reached = |place: usize, step: u64| {
                let start = u64::from(node.starts[place % IPV4_FANOUT]);
                opaque((opaque(start.wrapping_sub(u64::from(address) + 1)) >> 63) * step) as usize
            };
            // One start from each cache line, so that all four are fetched at once.
            let mut place = (reached(0, 16) + reached(16, 16) + reached(32, 16) + reached(48, 16))
                .wrapping_sub(16);
            for step in [8, 4, 2, 1] {
                place = place.wrapping_add(reached(place.wrapping_add(step), step as u64));
            }
            node.links[place % IPV4_FANOUT]
        })
    }

    #[inline(always)]
    fn find_ipv6(blocks: impl Blocks, array: u32, root: u32, &[a, b, c, d]: &Address) -> u32 {
        let (upper, lower) = (u64::from(a) << 32 | u64::from(b), u64::from(c) << 32 | u64::from(d));
        Self::walk(blocks, array, root, |node: &Ipv6Node| {
            let mut place = 0;
            for step in [IPV6_FANOUT - 16, 8, 4, 2, 1] {
                let start = &node.starts[(place + step).min(IPV6_FANOUT - 1)];
                // With no branch either: whether the address less the start borrows.
                let borrow = |a: u64, b: u64, carry: u64| {
                    opaque((!a & b | !(a ^ b) & a.wrapping_sub(b).wrapping_sub(carry)) >> 63)
                };
                let is_before = borrow(upper, start[0], borrow(lower, start[1], 0));
                place += opaque(opaque(1 - is_before) * step as u64) as usize;
            }
            node.links[place.min(IPV6_FANOUT - 1)]
        })
    }

    #[inline(always)]
    fn walk<T: Pod>(
        blocks: impl Blocks,
        array: u32,
        mut link: u32,
        follow: impl Fn(&T) -> u32,
    ) -> u32 {
        for _ in rolled(Self::MAX_DEPTH as u32) {
            if link & Self::BRANCH == 0 {
                break;
            }
            let Some(block) = blocks.get(array, link & !Self::BRANCH) else { return 0 };
            link = follow(must_cast_ref(block.borrow()));
        }
        link
    }
}
