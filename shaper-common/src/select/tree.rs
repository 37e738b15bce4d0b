//! Maps an address to a value: a packed search tree over the starts of ranges.
//!
//! The kernel's LPM trie follows a pointer for each bit that matters, and takes microseconds with a
//! million prefixes. This takes at most five nodes, and for IPv4 a directory skips to the last.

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
pub const LINKS_IN_NODE: usize = 128;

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
    /// The first node of a link for each value of an IPv4 address's top `directory_bits`, if any.
    pub directory: u32,
    pub directory_bits: u32,
    pub padding: u32,
}

impl Index {
    #[inline(always)]
    pub fn find<'m>(&self, memory: impl Blobs<'m>, packet: &Packet) -> u32 {
        let [ipv4, ipv6] = self.roots;
        match packet.is_ipv6() {
            false if ipv4 & BRANCH != 0 => self.find_ipv4(memory, packet.source[0]),
            true if ipv6 & BRANCH != 0 => self.find_ipv6(memory, packet),
            false => ipv4,
            true => ipv6,
        }
    }

    #[inline(never)]
    fn find_ipv4<'m>(&self, memory: impl Blobs<'m>, address: u32) -> u32 {
        let mut link = self.roots[0];
        if self.directory_bits != 0 {
            let place = address.wrapping_shr(u32::BITS.wrapping_sub(self.directory_bits));
            let Some(node) = memory.node(self.blob, self.directory + place / LINKS_IN_NODE as u32)
            else {
                return 0;
            };
            link = must_cast_ref::<_, [u32; LINKS_IN_NODE]>(node)[place as usize % LINKS_IN_NODE];
        }
        self.descend(memory, link, |node: &Ipv4Node| {
            let mut place = 0;
            for step in [32, 16, 8, 4, 2, 1] {
                // The sign says whether the start is reached. A branch here would be a coin toss.
                let start = node.starts[(place + step) % IPV4_FANOUT];
                let difference = opaque(u64::from(start).wrapping_sub(u64::from(address) + 1));
                place += opaque((difference >> 63) * step as u64) as usize;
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
