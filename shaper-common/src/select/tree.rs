//! Maps an address to a value: a packed search tree over the starts of ranges.
//!
//! The kernel's LPM trie follows a pointer for each bit that matters, and takes microseconds with a
//! million prefixes. This takes at most five nodes, and for most IPv4 addresses a summary
//! answers in one.

use bytemuck::{Pod, Zeroable, must_cast_ref};

use crate::bits::opaque;
use crate::memory::Blobs;
use crate::packet::Packet;

/// A value, or, with this bit, the number of the node to go on with.
pub const BRANCH: u32 = 1 << 31;

/// Enough for four million prefixes of either family.
pub const MAX_DEPTH: usize = 5;

pub const IPV4_FANOUT: usize = 64;
pub const IPV6_FANOUT: usize = 25;

/// The summary has a bit for each block of IPv4 addresses, set unless the value of all is zero.
pub const BLOCKS_IN_NODE: usize = 4096;

/// Sorted starts of ranges, and a link for each. Unused places repeat the last.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ipv4Node {
    pub starts: [u32; IPV4_FANOUT],
    pub links: [u32; IPV4_FANOUT],
}

/// The same, with each start as its upper and lower half.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ipv6Node {
    pub starts: [[u64; 2]; IPV6_FANOUT],
    pub links: [u32; IPV6_FANOUT],
    pub padding: [u32; 3],
}

/// The way into a blob's two trees. All zeroes gives zero for every address.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Index {
    pub blob: u32,
    /// The links for IPv4 and IPv6.
    pub roots: [u32; 2],
    /// The first node of the summary, if there is one. A block is the addresses that share so many bits.
    pub summary: u32,
    pub summary_bits: u32,
    pub padding: u32,
}

impl Index {
    #[inline(always)]
    pub fn find<'m>(&self, memory: impl Blobs<'m>, packet: &Packet) -> u32 {
        let [ipv4, ipv6] = self.roots;
        match packet.is_ipv6() {
            false if self.summary_bits != 0 && self.is_surely_zero(memory, packet.source[0]) => 0,
            false if ipv4 & BRANCH != 0 => self.find_ipv4(memory, packet.source[0]),
            true if ipv6 & BRANCH != 0 => self.find_ipv6(memory, packet),
            false => ipv4,
            true => ipv6,
        }
    }

    #[inline(always)]
    fn is_surely_zero<'m>(&self, memory: impl Blobs<'m>, address: u32) -> bool {
        let block = address.wrapping_shr(u32::BITS.wrapping_sub(self.summary_bits)) as usize;
        let node = memory.node(self.blob, self.summary + (block / BLOCKS_IN_NODE) as u32);
        node.is_none_or(|node| node.0[block % BLOCKS_IN_NODE / 64] >> (block % 64) & 1 == 0)
    }

    #[inline(never)]
    fn find_ipv4<'m>(&self, memory: impl Blobs<'m>, address: u32) -> u32 {
        self.descend(memory, self.roots[0], |node: &Ipv4Node| {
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

    #[inline(never)]
    fn find_ipv6<'m>(&self, memory: impl Blobs<'m>, packet: &Packet) -> u32 {
        let [a, b, c, d] = packet.source;
        let (upper, lower) = (u64::from(a) << 32 | u64::from(b), u64::from(c) << 32 | u64::from(d));
        self.descend(memory, self.roots[1], |node: &Ipv6Node| {
            let mut place = 0;
            for step in [IPV6_FANOUT - 16, 8, 4, 2, 1] {
                let start = &node.starts[place + step];
                if start[0] < upper || (start[0] == upper && start[1] <= lower) {
                    place += step;
                }
            }
            node.links[place]
        })
    }

    #[inline(always)]
    fn descend<'m, T: Pod>(
        &self,
        memory: impl Blobs<'m>,
        mut link: u32,
        follow: impl Fn(&T) -> u32,
    ) -> u32 {
        for _ in 0..MAX_DEPTH {
            if link & BRANCH == 0 {
                break;
            }
            let Some(node) = memory.node(self.blob, link & !BRANCH) else { return 0 };
            link = follow(must_cast_ref(node));
        }
        link
    }
}
