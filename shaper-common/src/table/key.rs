//! From a rule and an address to a place in the table.

use crate::abi::bits::opaque;
use crate::abi::{
    Entry, Grouping, Index, Masks, Owner, Packet, RuleId, Sources, TableKeys, Tags, WAYS,
};

/// Spreads every bit of a word over its upper bits.
#[inline(always)]
pub const fn mix(word: u64) -> u64 {
    (word ^ (word >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Index {
    #[inline(always)]
    pub const fn get(self) -> usize {
        self.0 as usize
    }

    /// As a subprogram takes it.
    #[inline(always)]
    pub const fn number(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub fn set(self) -> usize {
        // Hidden, as below.
        opaque(self.0 / WAYS as u64) as usize
    }

    /// Another of the same set.
    #[inline(always)]
    pub fn in_way(self, way: u32) -> Self {
        // Hidden, or the compiler would write this with `&` and `|`, where the verifier loses the bounds.
        Self(opaque(self.0 / WAYS as u64) * WAYS as u64 + opaque((way % WAYS).into()))
    }
}

impl TableKeys {
    /// The stride's lowest bits stay clear of the entry's id, which so outlasts a change of size.
    const STRIDE_SHIFT: u32 = 40;

    pub const fn new(secret: [u64; 4], capacity: u32) -> Self {
        const ENTRIES_A_RULE: u64 = 4;
        let stride = (ENTRIES_A_RULE << (u64::BITS - Self::STRIDE_SHIFT)) / capacity as u64;
        Self { secret, stride: stride << Self::STRIDE_SHIFT }
    }

    /// The word that keeps an owner's sources apart from others'.
    ///
    /// For a shared rule it is all of the hash, and puts neighbouring ids side by side. Thousands of
    /// subscribers then lie in a few dozen pages, and a frame seldom waits for the page tables.
    #[inline(always)]
    pub fn salt(&self, id: RuleId, owner: Owner, is_shared: bool) -> u64 {
        let salt = mix(u64::from(id.0) << 32 | u64::from(owner.0));
        if !is_shared {
            return salt;
        }
        let halves = 2 * u64::from(id.0) + u64::from(owner.0 / Owner::OUT % 2);
        halves.wrapping_mul(self.stride / 2) >> Self::STRIDE_SHIFT << Self::STRIDE_SHIFT
            | salt >> 32
    }
}

impl Grouping {
    /// For IPv4 and IPv6.
    pub const SUBNET_LENGTHS: [u8; 2] = [24, 48];

    #[inline(always)]
    pub fn new(
        keys: &TableKeys,
        id: RuleId,
        owners: [Owner; 2],
        masks: Masks,
        is_shared: bool,
    ) -> Self {
        let salt = |family: usize| keys.salt(id, owners[family], is_shared);
        Self { salts: [salt(0), salt(1)], owners, masks }
    }

    /// The same rule's /24 and /48 networks.
    #[inline(always)]
    pub const fn subnets(&self) -> Self {
        let [ipv4, ipv6] = self.owners;
        Self {
            salts: [!self.salts[0], !self.salts[1]],
            owners: [Owner(ipv4.0 | Owner::SUBNET), Owner(ipv6.0 | Owner::SUBNET)],
            masks: Masks { ipv4: 0xffff_ff00, ipv6: [u32::MAX, 0xffff_0000, 0, 0], padding: 0 },
        }
    }

    #[inline(always)]
    pub fn key(&self, keys: &TableKeys, packet: &Packet) -> Key {
        let term = |word: usize| {
            u64::from(packet.source[word] & self.masks.ipv6[word]).wrapping_mul(keys.secret[word])
        };
        let (sum, salt, owner) = if packet.is_ipv6() {
            let mut sum = term(0).wrapping_add(term(1));
            if self.masks.ipv6[2] != 0 {
                sum = opaque(sum).wrapping_add(term(2).wrapping_add(term(3)));
            }
            (sum, self.salts[1], opaque(self.owners[1].0.into()))
        } else {
            // With a branch for the usual mask, the CPU hashes while it is still finding the rule.
            let mut address = u64::from(packet.source[0]);
            if self.masks.ipv4 != u32::MAX {
                address = opaque(address & u64::from(self.masks.ipv4));
            }
            (address.wrapping_mul(keys.secret[0]), self.salts[0], self.owners[0].0.into())
        };
        // Hidden, or the compiler would multiply a second time for the id.
        Key::new(opaque(mix(sum)).wrapping_add(salt), owner)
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
    pub(crate) const fn new(hash: u64, owner: u64) -> Self {
        Self { hash, id: Entry::HASH.of(hash) | owner }
    }

    /// The entry that it takes if that is free.
    #[inline(always)]
    pub fn home<'m>(self, memory: impl Sources<'m>) -> Index {
        Index(opaque(((self.hash >> 32) * memory.capacity()) >> 32))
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
