//! From a rule and an address to a place in the table.

use crate::abi::bits::opaque;
use crate::abi::{Entry, Grouping, Owner, Packet, TableShape, Tags, WAYS};

#[inline(always)]
pub const fn index_of(set: u32, way: u32) -> u32 {
    set * WAYS + way % WAYS
}

/// Spreads every bit of a word over its upper bits.
#[inline(always)]
pub const fn mix(word: u64) -> u64 {
    (word ^ (word >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Grouping {
    /// For IPv4 and IPv6.
    pub const SUBNET_LENGTHS: [u8; 2] = [24, 48];

    /// The same rule's /24 and /48 networks.
    #[inline(always)]
    pub const fn subnets(&self) -> Self {
        let [ipv4, ipv6] = self.owners;
        Self {
            salts: [!self.salts[0], !self.salts[1]],
            owners: [Owner(ipv4.0 | Owner::SUBNET), Owner(ipv6.0 | Owner::SUBNET)],
            ipv4_mask: 0xffff_ff00,
            ipv6_mask: [u32::MAX, 0xffff_0000, 0, 0],
            padding: 0,
        }
    }

    /// The same sources, for the frames that go out to them.
    pub fn outgoing(&self) -> Self {
        let owners = self.owners.map(|owner| Owner(owner.0 | Owner::OUT));
        Self { salts: self.salts.map(mix), owners, ..*self }
    }

    #[inline(always)]
    pub fn key(&self, shape: &TableShape, packet: &Packet) -> Key {
        let term = |word: usize, mask: u32| {
            u64::from(packet.source[word] & mask).wrapping_mul(shape.secret[word])
        };
        let (sum, salt, owner) = if packet.is_ipv6() {
            let [a, b, c, d] = self.ipv6_mask;
            let sum = term(0, a)
                .wrapping_add(term(1, b))
                .wrapping_add(term(2, c).wrapping_add(term(3, d)));
            (sum, self.salts[1], opaque(self.owners[1].0.into()))
        } else {
            // With a branch for the usual mask, the CPU hashes while it is still finding the rule.
            let mut address = u64::from(packet.source[0]);
            if self.ipv4_mask != u32::MAX {
                address = opaque(address & u64::from(self.ipv4_mask));
            }
            (address.wrapping_mul(shape.secret[0]), self.salts[0], self.owners[0].0.into())
        };
        // Hidden, or the compiler would multiply a second time for the id.
        let hash = opaque(mix(sum)).wrapping_add(salt);
        Key { hash, id: Entry::FINGERPRINT.of(hash) | owner }
    }
}

/// A source under a rule. Sources are told apart by 40 bits of a secretly keyed hash, and by those
/// that choose the set: 14 more at the default size.
#[derive(Clone, Copy)]
pub struct Key {
    pub hash: u64,
    /// What its entry holds.
    pub id: u64,
}

impl Key {
    #[inline(always)]
    pub const fn set(self, shape: &TableShape) -> u32 {
        ((self.hash >> 32).wrapping_mul(shape.sets) >> 32) as u32
    }

    #[inline(always)]
    pub const fn home_way(self) -> u32 {
        (self.hash >> 32) as u32 % WAYS
    }

    #[inline(always)]
    pub const fn tag(self) -> u32 {
        self.hash as u32 >> 16 | Tags::TAKEN
    }
}

impl Entry {
    /// Zero for an entry that is not in use.
    #[inline(always)]
    pub fn owner(&self) -> Owner {
        Owner(Self::OWNER.get(self.id.get()) as u32)
    }
}
