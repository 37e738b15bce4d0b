//! What each CPU keeps to itself, so that a flood on many CPUs shares no written cache line.
//!
//! Much of it is the *tick cache*. Reading the clock costs as much as all the rest of a decision,
//! while reading the kernel's tick is one load. So time stands still for a CPU within a tick, and
//! whatever follows from the time and the policy is worked out once: for the policy in [`Tick`], and
//! for each rule that the CPU meets in a [`CachedRule`].

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

use super::bits::opaque_ref;
use super::cookies::Handshake;
use super::counters::{Counters, Fate};
use super::direction::StoredDirection;
use super::packet::Packet;
use super::queue::Passage;
use super::rule::{Grouping, RuleFlags, RuleId};
use super::slot::{Features, StoredMode};
use super::source::{Status, TableShape};
use super::time::{Nanos, Stamp};
use super::traits::Traits;
use super::verdict::Events;

/// Rules with an id below this are counted on each CPU.
pub const RULES_COUNTED_PER_CPU: usize = 128;
pub const CACHED_RULES: usize = 32;
pub const CACHED_DROPS: usize = 64;

/// A CPU has one of these for each direction.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cpu {
    pub frame: Frame,
    pub tick: Tick,
    pub admission: Admission,
    pub log_quota: Quota,
    pub warning_quota: Quota,
    pub capture_quota: Quota,
    /// By the remainder of the rule's id.
    pub rules: [CachedRule; CACHED_RULES],

    /// By the remainder of the entry's index.
    pub drops: [PendingDrops; CACHED_DROPS],
    pub counters: [Counters; RULES_COUNTED_PER_CPU],
    /// The frame's, once a stage has asked for them.
    pub traits: Traits,
    /// Where the walk that finds those puts its packet, and its offsets.
    pub scratch: Packet,
    pub offsets: [u32; 4],
    pub handshake: Handshake,
    pub cookie_quota: Quota,
}

// The kernel's limit on a per-CPU value.
const _: () = assert!(size_of::<Cpu>() <= 32 << 10);

impl Cpu {
    /// The cache's line for a rule. It holds that rule from the end of classifying.
    #[inline(always)]
    pub fn rule(&self, id: RuleId) -> &CachedRule {
        opaque_ref(&self.rules[(id.0 % CACHED_RULES as u32) as usize])
    }

    #[inline(always)]
    pub fn rule_mut(&mut self, id: RuleId) -> &mut CachedRule {
        &mut self.rules[id.0 as usize % CACHED_RULES]
    }
}

/// Packets and bytes, by [`super::Unit`]. A merged frame is several packets.
pub type Size = [u64; 2];

/// The frame being decided.
///
/// It lives in the map and not on the stack: the stack is small, and the verifier knows nothing of
/// a map's contents, so it checks later stages once and not once for each kind of header.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    pub packet: Packet,
    pub size: Size,
    pub rule: RuleId,
    /// They gather until `shaper log` takes them, or the tick ends.
    pub events: Events,
    /// Set under a rule with a queue.
    pub passage: Passage,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tick {
    /// The kernel's tick plus [`super::Head::commits`], so that it changes with either, and shifted to
    /// leave room for a rule's id.
    pub key: u64,
    /// Whether many sources were not in their home way in the tick before.
    pub reads_tags_first: u32,
    /// The lookups of this tick that did not find their source there.
    pub strays: u32,
    pub slot: u32,
    pub features: Features,
    pub observers: Observers,
    pub mode: StoredMode,
    pub table: TableShape,
    pub now: Nanos,
    /// The block array that has the rules.
    pub rules: u32,
    /// The block there at which this direction's rules start.
    pub first_rule: u32,
    pub direction: StoredDirection,
    /// Whether SYN cookies were sent lately, so that an ACK may return one.
    pub awaits_cookies: u32,
}

/// The commands that are listening.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Observers(u32);

bitflags! {
    impl Observers: u32 {
        const LOG = 1;
        const CAPTURE = 1 << 1;
    }
}

/// What follows for a rule from the mode and from the state of its total.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Conditions(u16);

bitflags! {
    impl Conditions: u16 {
        const DECIDED_IN_XDP = 1;
        const DECIDED_IN_TC = 1 << 1;
        /// The total has refused nothing lately, or there is none.
        const CALM = 1 << 2;
        /// Enough of the total is spent that it matters who took it.
        const BUSY = 1 << 3;
        /// The total is being divided in equal shares.
        const SHARING = 1 << 4;
        /// The rule has had established sources lately, and keeps room for them.
        const RESERVING = 1 << 5;
        /// Established sources alone overrun the total.
        const CROWDED = 1 << 6;
        /// The rule's profile tells some frames of the flood from others.
        const SIFTING = 1 << 7;
    }
}

/// The part of a limit's depth that a frame may draw on, in 256ths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Share(pub u32);

/// What a rule does for the sources of one standing in this tick.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Treatment {
    /// Of the total.
    pub share: Share,
    pub subnet_share: Share,
    /// Until the tick is over, the total will refuse them any frame of more bytes, as it has one.
    pub refused_above: u32,
    /// Their status is up to date if it lags by fewer stamps than this…
    pub ready_below: u16,
    /// …or than this, with nothing that has left the rule's window.
    pub fresh_below: u16,
}

/// A rule as it stands in this tick.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CachedRule {
    /// [`Tick::key`] plus the rule's id, while the rest holds.
    pub key: u64,
    pub flags: RuleFlags,
    pub conditions: Conditions,
    pub drop_mark: DropMark,
    /// What all sources have in common that are up to date and not banned.
    pub current: Status,
    /// By [`super::Standing`].
    pub standings: [Treatment; 4],
    pub grouping: Grouping,
    /// By [`super::Scope`], then by [`super::Unit`].
    pub limits: [[CachedLimit; 2]; 3],
    pub subwindow: u64,
}

impl CachedRule {
    /// Added to the key, above any id, unless XDP can decide and count the rule's frames with no rare
    /// work, and samples none.
    pub const UNUSUAL: u64 = 1 << 18;
}

/// A limit as it stands in this tick. See [`crate::limit`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CachedLimit {
    /// The tokens that a packet or a byte costs; zero if there is no limit.
    pub price: u64,
    /// The bits of a word that hold its height.
    pub mask: u64,
    pub floor: u64,
    pub depth: u64,
    pub queue: u64,
}

/// One CPU's part in filling the table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Admission {
    /// Frames that are to miss a full set before the next is let in.
    pub skip: u64,
    /// Packets that were decided with no entry.
    pub untracked: u64,
    pub evictions: u64,
    pub period: u64,
    /// Frames that have missed a full set in this period, and those that `skip` waits for.
    pub misses: u64,
    pub earlier_misses: u64,
    pub random: u64,
    /// The least claim so far, and its way. In a local, each value would be a state to verify.
    pub weakest: u64,
}

/// Drops of one source that a CPU has not yet added to its entry. With these, a source that floods
/// from many CPUs writes no shared memory. Readers add them in.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PendingDrops {
    pub id: u64,
    pub size: Size,
    pub index: u32,
    /// They are added when a frame with another mark wants their place.
    pub mark: DropMark,
}

/// The stamp of some drops, and whether monitor mode spared them.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct DropMark(pub u32);

impl DropMark {
    #[inline(always)]
    pub const fn new(now: Stamp, are_spared: bool) -> Self {
        Self((now.0 as u32) << 1 | are_spared as u32)
    }

    #[inline(always)]
    pub const fn fate(self) -> Fate {
        if self.0 & 1 == 0 { Fate::Dropped } else { Fate::WouldDrop }
    }
}

/// Lets something happen a bounded number of times in each period.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Quota {
    period: u64,
    used: u64,
}

impl Quota {
    /// Says whether `period` has seen fewer than `most`, and if so counts one more.
    #[inline(always)]
    pub fn take(&mut self, period: u64, most: u64) -> bool {
        if self.period != period {
            *self = Self { period, used: 0 };
        }
        let has_room = self.used < most;
        self.used += u64::from(has_room);
        has_room
    }
}
