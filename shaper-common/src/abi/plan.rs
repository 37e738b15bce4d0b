//! The limits of one or more rules, in one direction.
//!
//! Thousands of subscribers have a handful of plans, so a CPU can keep them all in its cache. A plan takes
//! two blocks, [`Plan`] and [`Totals`], and a field may be added to either for as long as it fits.

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

use super::block::Block;
use super::group::Claim;
use super::packet::Address;
use super::time::Nanos;

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Packets,
    Bytes,
}

impl Unit {
    pub const BOTH: [Self; 2] = [Self::Packets, Self::Bytes];

    /// A bucket counts tokens, 2ⁿ to a packet or byte. These resolve 0.3 ms at one packet a day, and
    /// take half a minute to wrap at a billion a second.
    pub const fn fraction_bits(self) -> u8 {
        match self {
            Self::Packets => 28,
            Self::Bytes => 16,
        }
    }
}

/// Whose frames a limit counts together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Scope {
    Source,
    Subnet,
    Total,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct RuleFlags(u64);

bitflags! {
    impl RuleFlags: u64 {
        const DROP_ALL = 1;
        const MONITOR = 1 << 1;
        /// A kernel tick is too coarse for this rule.
        const FINE_CLOCK = 1 << 2;
        const WINDOW = 1 << 3;
        /// Frames really wait: it has a queue, and is not in monitor mode.
        const QUEUED = 1 << 4;
        const BANS = 1 << 5;
        const SUBNET = 1 << 6;
        const TOTAL = 1 << 7;
        const HAS_QUEUE = 1 << 8;
        /// The queue is `auto`.
        const SHORT_QUEUE = 1 << 9;
        /// Busy sources get equal shares of the total.
        const SHARES = 1 << 10;
        const PER_DESTINATION = 1 << 11;
        const PASSES_REPLIES = 1 << 12;
        const COOKIES = 1 << 13;
        /// Its frames go into a [`super::Profile`].
        const PROFILED = 1 << 14;
        /// Its totals follow a [`super::Lease`], and its sources may have a [`super::Weight`].
        const FLEET = 1 << 15;
        /// All that it takes is one source.
        const SHARED = 1 << 16;
        /// Of a source's two limits, the bit rate is the first. Only the first word lies in the
        /// [`super::Entry`], so a rule with one rate of either kind reads nothing else.
        const BYTES_FIRST = 1 << 17;
        const WARMS_UP = 1 << 18;
        /// Its sources are interfaces, whose indexes stand for IPv4 addresses.
        const PER_INTERFACE = 1 << 19;
        /// A total lies above it.
        const GROUPED = 1 << 20;
        /// In a group: strangers can be among its sources, so standing counts.
        const OPEN = 1 << 21;
        /// These two say why it has [`Self::DROP_ALL`].
        const SUSPENDED = 1 << 22;
        const OVER_QUOTA = 1 << 23;
        /// Its limits count by its [`LineFraming`].
        const FRAMED = 1 << 24;
        const TRUNCATES = 1 << 25;
    }
}

/// A factor with 64 bits on each side of the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Ratio {
    pub(crate) whole: u64,
    pub(crate) fraction: u64,
}

/// All the tokens that a rate has allowed so far: a line with one bend, at its rule's epoch.
///
/// The loader puts the bend a little in the future. Until then the old policy and the new one read
/// the same, so the exact moment of the commit does not matter.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Refill {
    /// The count at the epoch.
    pub base: u64,
    pub tokens_per_ns: Ratio,
    pub earlier_tokens_per_ns: Ratio,
}

/// One rate of one scope. All zeroes is no limit.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Limit {
    pub refill: Refill,
    /// The burst, or a window's allowance, in tokens.
    pub depth: u64,
    pub is_active: u8,
    pub is_window: u8,
    /// A packet or a byte costs 2ⁿ tokens.
    pub fraction_bits: u8,
    pub padding: u8,
    /// Stamps of idleness after which a word may have wrapped, and has surely lapsed.
    pub rest: u32,
}

/// Room for frames to wait in. All zeroes is none.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Queue {
    /// In tokens.
    pub length: u64,
    pub ns_per_token: Ratio,
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    pub length_ns: u64,
    /// Added to the time, it puts the windows' starts on multiples of their length in Unix time.
    pub phase_ns: u64,
    /// The policy's `slots`; one for a fixed window.
    pub subwindows: u64,
}

/// The bits of an address that tell a rule's sources apart.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Masks {
    pub ipv4: u32,
    pub ipv6: Address,
    pub padding: u32,
}

/// What holds for each source.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Plan {
    pub flags: RuleFlags,
    /// Log₂ of the stamps in which a source regains its allowance.
    pub refill_log2: u32,
    pub ban_after: u32,
    pub ban_for_ns: u64,
    pub masks: Masks,
    /// When the present rates took over from the ones before; zero if that no longer matters.
    pub epoch: Nanos,
    /// These two are by [`Unit`], or the other way round under [`RuleFlags::BYTES_FIRST`].
    pub limits: [Limit; 2],
    pub queues: [Queue; 2],
    pub window: Window,
    pub claim: Claim,
    pub framing: LineFraming,
}

/// What a line adds to each IP packet, and the least that it then counts.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct LineFraming {
    pub overhead: u32,
    pub least: u32,
}

/// What holds for many sources together. Rules that have any of this never share a plan.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    /// These two are by [`Unit`].
    pub subnet: [Limit; 2],
    pub total: [Limit; 2],
    /// Of the total that is divided in shares.
    pub ns_per_token: Ratio,
    /// Zero for a total that is always warm.
    pub warm_up_ns: u64,
}

pub const BLOCKS_OF_A_PLAN: u32 = 2;

const _: () = assert!(size_of::<Plan>() <= size_of::<Block>());
const _: () = assert!(size_of::<Totals>() <= size_of::<Block>());
