//! The source table: fixed in size, 16-way set-associative, and cheap to miss.
//!
//! A frame from an unknown source reads one half line of [`Tags`] and, in a flood, mostly nothing
//! else; an LRU hash would evict and insert for each. A known source reads one [`Entry`] more.
//! Each source has a home way, and mostly gets it; the processor can then fetch both at once.

mod admit;
mod refresh;
mod status;

pub use admit::{Admission, admit};
use bytemuck::{Pod, Zeroable};
pub use refresh::greet;
pub(crate) use refresh::refresh;
pub use status::{Standing, Status};

use crate::algorithm::Unit;
use crate::algorithm::window::History;
use crate::bits::Field;
use crate::counters::{RecentCounts, SharedTally};
use crate::cpu::Cpu;
use crate::memory::Sources;
use crate::packet::{Address, Packet};
use crate::shared::{Shared, Word};
use crate::stages::Stages;
use crate::time::Nanos;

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

#[inline(always)]
pub const fn slot_at(set: u32, way: u32) -> u32 {
    set * WAYS + way % WAYS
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

    #[inline(always)]
    pub const fn home_way(self) -> u32 {
        (self.0 >> 32) as u32 % WAYS
    }

    /// Always odd. Zero marks a free way.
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
    fn find(&self, tag: u16) -> Option<u32> {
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

    #[inline(always)]
    fn get(&self, way: u32) -> u16 {
        (self.0[(way / 4 % 4) as usize].get() >> (way % 4 * 16)) as u16
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.0.iter().fold(Self::EACH, |odd, word| odd & word.get()) == Self::EACH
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
#[derive(Clone, Copy)]
pub(crate) struct Account<'m> {
    /// A [`Status`].
    pub status: &'m Word,
    /// By [`crate::algorithm::Unit`].
    pub words: [&'m Word; 2],
}

impl<'m> Account<'m> {
    #[inline(always)]
    pub fn in_slot(memory: impl Sources<'m>, slot: u32) -> Option<Self> {
        let (entry, detail) = (memory.entry(slot)?, memory.detail(slot)?);
        Some(Self { status: &entry.status, words: [&entry.packets, &detail.bytes] })
    }
}

/// What every frame of a source needs. With many sources a frame's cost is that of fetching this,
/// so it is kept to half a cache line.
#[derive(Zeroable)]
#[repr(C)]
pub struct Entry {
    /// [`Hash::id`], or zero for a slot that was never used.
    pub id: Word,
    /// A [`Status`].
    pub status: Word,
    /// The word of a packet rate.
    pub(crate) packets: Word,
    pub recent: RecentCounts,
}

impl Entry {
    /// Records that a frame was over the rate, and says whether that starts a new episode.
    #[inline(always)]
    pub(crate) fn note_offence(&self) -> bool {
        let status = Status(self.status.get());
        !status.is_offending()
            && self.status.replace(status.0, status.offended().0)
            && status.is_clean()
    }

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
    /// The word of a bit rate.
    pub(crate) bytes: Word,
    /// With [`Entry::recent`], these make up the source's counts.
    pub passed: SharedTally,
    pub dropped: SharedTally,
    pub would_drop: SharedTally,
    /// A [`crate::ban::Penalty`].
    pub penalty: Word,
    /// What the source has lately taken of its rule's total.
    pub usage: Shared<u32>,
    /// The stamp at which its latest frame was due to leave the queue.
    pub(crate) last_departure: Shared<u32>,
    pub histories: [History; 2],
    pub is_ipv6: Shared<u8>,
    pub prefix_length: Shared<u8>,
}

const _: () = assert!(size_of::<Entry>() == 32 && size_of::<Detail>() == 144);

/// A source's place in the table.
#[derive(Clone, Copy)]
pub(crate) struct Seat<'m> {
    pub slot: u32,
    pub entry: &'m Entry,
}

impl<'m> Seat<'m> {
    /// The word of one of the source's rates.
    #[inline(always)]
    pub fn word(self, memory: impl Sources<'m>, lane: usize) -> Option<&'m Word> {
        if lane == Unit::Packets as usize {
            Some(&self.entry.packets)
        } else {
            Some(&memory.detail(self.slot)?.bytes)
        }
    }
}

pub(crate) enum Lookup<'m> {
    Found(Seat<'m>),
    /// It is not there, and is not to be let in with this frame.
    Untracked,
    /// It is for [`admit`] to find or make a place.
    Admissible,
}

#[inline(always)]
pub(crate) fn look_up<'m>(
    memory: impl Sources<'m>,
    admission: &mut Admission,
    now: Nanos,
    shape: &Shape,
    grouping: &Grouping,
    hash: Hash,
) -> Lookup<'m> {
    let set = hash.set(shape);
    let Some(tags) = memory.tags(set) else { return Lookup::Untracked };
    // A branch and not a search, so that the entry's address does not have to wait for the tags.
    let way = if tags.get(hash.home_way()) == hash.tag() {
        Some(hash.home_way())
    } else {
        tags.find(hash.tag())
    };
    let Some(way) = way else {
        let is_untracked = tags.is_full() && !admission.samples(hash, now);
        return if is_untracked { Lookup::Untracked } else { Lookup::Admissible };
    };
    let slot = slot_at(set, way);
    match memory.entry(slot) {
        Some(entry) if entry.id.get() == hash.id(grouping) => Lookup::Found(Seat { slot, entry }),
        _ => Lookup::Admissible,
    }
}

/// The slot of the frame's source or subnet, or [`NO_SLOT`] if the table is being flooded.
#[inline(always)]
pub(crate) fn seat<'m>(
    memory: impl Stages<'m>,
    cpu: &mut Cpu,
    shape: &Shape,
    grouping: &Grouping,
    hash: Hash,
) -> u32 {
    match look_up(memory, &mut cpu.admission, cpu.now, shape, grouping, hash) {
        Lookup::Found(seat) => seat.slot,
        Lookup::Untracked => NO_SLOT,
        Lookup::Admissible => memory.admit(cpu, shape, grouping, hash.0),
    }
}
