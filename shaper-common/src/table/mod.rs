//! The source table: fixed in size, 16-way set-associative, and cheap to miss.
//!
//! A frame from an unknown source reads one half line of [`Tags`] and, in a flood, mostly nothing
//! else; an LRU hash would evict and insert for each. A known source reads one [`Entry`] more.
//! Slots are numbered way by way, so a nearly empty table keeps to its first pages.

mod admit;
mod refresh;
mod status;

pub use admit::{Admission, admit};
use bytemuck::{Pod, Zeroable};
pub use refresh::greet;
pub(crate) use refresh::refresh;
pub use status::{Standing, Status};

use crate::algorithm::window::History;
use crate::bits::Field;
use crate::counters::SharedTally;
use crate::cpu::Cpu;
use crate::packet::{Address, Packet};
use crate::shared::{Shared, Word};
use crate::stages::Stages;

pub const WAYS: u32 = 16;

/// The slot of a source that is not in the table.
pub(crate) const NO_SLOT: u32 = u32::MAX;

/// The table's size, and the secret that keeps senders from choosing their sets.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    pub secret: [u64; 4],
    pub sets: u32,
    pub padding: u32,
}

impl Shape {
    #[inline(always)]
    pub const fn slot(&self, set: u32, way: u32) -> u32 {
        way.wrapping_mul(self.sets).wrapping_add(set)
    }
}

/// What a rule counts as one source.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Grouping {
    /// For IPv4 and IPv6: random words that keep rules, families and prefix lengths apart.
    pub salts: [u64; 2],
    pub ipv6_mask: Address,
    pub ipv4_mask: u32,
    pub prefix_lengths: [u8; 2],
    pub padding: u16,
    /// Tells this rule's entries from those of every other rule, past or present.
    pub owner: u64,
}

impl Grouping {
    /// The bit of an owner that marks the entries of subnets.
    pub const SUBNET_OWNER: u64 = 1 << 23;

    /// The same rule's /24 and /48 networks.
    #[inline(always)]
    pub const fn subnets(&self) -> Self {
        Self {
            salts: [!self.salts[0], !self.salts[1]],
            ipv6_mask: [u32::MAX, 0xffff_0000, 0, 0],
            ipv4_mask: 0xffff_ff00,
            prefix_lengths: [24, 48],
            padding: 0,
            owner: self.owner | Self::SUBNET_OWNER,
        }
    }

    #[inline(always)]
    pub fn hash(&self, shape: &Shape, packet: &Packet) -> Hash {
        let term = |word: usize, mask: u32| {
            u64::from(packet.source[word] & mask).wrapping_mul(shape.secret[word])
        };
        let sum = if packet.is_ipv6() {
            let [a, b, c, d] = self.ipv6_mask;
            (self.salts[1].wrapping_add(term(0, a)).wrapping_add(term(1, b)))
                .wrapping_add(term(2, c).wrapping_add(term(3, d)))
        } else {
            self.salts[0].wrapping_add(term(0, self.ipv4_mask))
        };
        Hash(mix(sum))
    }
}

/// Spreads every bit of a word over its upper bits.
#[inline(always)]
pub const fn mix(word: u64) -> u64 {
    (word ^ (word >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The keyed hash of a rule and a source. With the set, 54 of its bits tell sources apart.
#[derive(Clone, Copy)]
pub struct Hash(pub u64);

impl Hash {
    const OWNER: Field = Field::first(24);
    const FINGERPRINT: Field = Self::OWNER.then(40);

    #[inline(always)]
    pub const fn set(self, shape: &Shape) -> u32 {
        (((self.0 >> 32) * shape.sets as u64) >> 32) as u32
    }

    /// Never zero, which marks a free way.
    #[inline(always)]
    pub const fn tag(self) -> u16 {
        (self.0 >> 16) as u16 | 1
    }

    /// Never zero, since no owner is.
    #[inline(always)]
    pub const fn id(self, grouping: &Grouping) -> u64 {
        Self::FINGERPRINT.of(self.0) | grouping.owner
    }
}

/// Two bytes for each way of a set: enough to tell, nearly always, that a source is not there.
#[derive(Zeroable)]
#[repr(C)]
pub struct Tags([Word; 4]);

impl Tags {
    const EACH: u64 = 0x0001_0001_0001_0001;

    /// The first way with this tag. It tests four at a time.
    #[inline(always)]
    pub fn find(&self, tag: u16) -> Option<u32> {
        let wanted = u64::from(tag) * Self::EACH;
        for (index, word) in self.0.iter().enumerate() {
            let difference = word.get() ^ wanted;
            let equal = difference.wrapping_sub(Self::EACH) & !difference & (Self::EACH << 15);
            if equal != 0 {
                let below = ((equal - 1) & !equal) >> 15 & Self::EACH;
                return Some(index as u32 * 4 + (below.wrapping_mul(Self::EACH) >> 48) as u32);
            }
        }
        None
    }

    /// Ways fill in order and never empty, so the last one tells.
    #[inline(always)]
    fn is_full(&self) -> bool {
        self.0[3].get() >> 48 != 0
    }

    /// Two CPUs may write at once, to different ways or the same tag to the same way.
    #[inline(always)]
    pub fn set(&self, way: u32, tag: u16) {
        let (word, shift) = (&self.0[(way / 4 % 4) as usize], way % 4 * 16);
        for _ in 0..4 {
            let old = word.get();
            if word.replace(old, old & !(u64::from(u16::MAX) << shift) | u64::from(tag) << shift) {
                break;
            }
        }
    }
}

/// What a source, a subnet or a total has spent.
#[derive(Zeroable)]
#[repr(C)]
pub struct Account {
    /// A [`Status`].
    pub status: Word,
    /// By [`crate::algorithm::Lane`].
    pub words: [Word; 2],
}

impl Account {
    /// Records that a frame was over the rate, and says whether that starts a new episode.
    #[inline(always)]
    pub(crate) fn note_offence(&self) -> bool {
        let status = Status(self.status.get());
        !status.is_offending()
            && self.status.replace(status.0, status.offended().0)
            && status.is_clean()
    }
}

/// What every frame of a source needs: one cache line.
#[derive(Zeroable)]
#[repr(C)]
pub struct Entry {
    /// [`Hash::id`], or zero for a slot that was never used.
    pub id: Word,
    pub account: Account,
    pub passed: SharedTally,
    pub dropped: SharedTally,
}

impl Entry {
    /// The [`Grouping::owner`] of the rule that made it, or zero.
    pub fn owner(&self) -> u64 {
        Hash::OWNER.get(self.id.get())
    }
}

/// What only reports and some rules need.
#[derive(Zeroable)]
#[repr(C)]
pub struct Detail {
    /// The address of some frame of the source.
    pub address: Shared<Address>,
    pub would_drop: SharedTally,
    /// A [`crate::ban::Penalty`].
    pub penalty: Word,
    /// What the source has lately taken of its rule's total.
    pub usage: Word,
    pub histories: [History; 2],
    pub is_ipv6: Shared<u8>,
    pub prefix_length: Shared<u8>,
}

const _: () = assert!(size_of::<Entry>() == 64 && size_of::<Detail>() == 104);

/// A source's place in the table.
#[derive(Clone, Copy)]
pub(crate) struct Seat<'m> {
    pub slot: u32,
    pub entry: &'m Entry,
}

/// Finds the frame's source, or admits it. It stays untracked if the table is being flooded.
#[inline(always)]
pub(crate) fn seat<'m>(
    memory: impl Stages<'m>,
    cpu: &mut Cpu,
    shape: &Shape,
    grouping: &Grouping,
    hash: Hash,
) -> Option<Seat<'m>> {
    let set = hash.set(shape);
    let tags = memory.tags(set)?;
    if let Some(way) = tags.find(hash.tag()) {
        let slot = shape.slot(set, way);
        let entry = memory.entry(slot)?;
        if entry.id.get() == hash.id(grouping) {
            return Some(Seat { slot, entry });
        }
    } else if tags.is_full() && !cpu.admission.samples(hash, cpu.now) {
        return None;
    }
    let slot = memory.admit(cpu, shape, grouping, hash.0);
    Some(Seat { slot, entry: memory.entry(slot)? })
}
