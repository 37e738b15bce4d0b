//! One rule, compiled for one direction. It fills a block.

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

use super::packet::Address;
use super::time::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct RuleId(pub u32);

impl RuleId {
    /// Its place in an array of the first `count` rules, a power of two.
    #[inline(always)]
    pub fn among_first(self, count: usize) -> Option<usize> {
        // The compiler may test one copy of the id and use another, which the verifier cannot follow.
        ((self.0 as usize) < count).then(|| super::bits::opaque(self.0.into()) as usize % count)
    }

    pub const DEFAULT: Self = Self(0);
    pub const ALLOW: Self = Self(1);
    pub const DENY: Self = Self(2);
    pub const LINK: Self = Self(3);
    pub const FIRST_NAMED: Self = Self(4);
}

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
pub struct RuleFlags(u16);

bitflags! {
    impl RuleFlags: u16 {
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
    /// Revisions of the rule since words began to mean what they mean now, up to 255.
    pub age: u8,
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

/// Marks table entries as those of one rule, family and prefix length, past or present. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Owner(pub u32);

impl Owner {
    /// The bit that marks the entries of outgoing frames. Owners of sources lie below it.
    pub const OUT: u32 = 1 << 22;
    /// The bit that marks the entries of subnets.
    pub const SUBNET: u32 = 1 << 23;
}

/// What a rule counts as one source.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Grouping {
    /// For IPv4 and IPv6: words that keep owners apart in the hash.
    pub salts: [u64; 2],
    pub owners: [Owner; 2],
    pub ipv4_mask: u32,
    pub ipv6_mask: Address,
    pub padding: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    pub flags: RuleFlags,
    /// Counts changes to the limits, so that a source is brought up to date at its next frame.
    pub revision: u8,
    /// Log₂ of the stamps in which a source regains its allowance.
    pub refill_log2: u8,
    pub ban_after: u32,
    pub ban_for_ns: u64,
    pub grouping: Grouping,
    /// When the present rates took over from the ones before.
    pub epoch: Nanos,
    /// By [`Scope`], then by [`Unit`].
    pub limits: [[Limit; 2]; 3],
    pub queues: [Queue; 2],
    pub window: Window,
    /// Of the total that is divided in shares.
    pub total_ns_per_token: Ratio,
    /// Zero for a total that is always warm.
    pub warm_up_ns: u64,
    pub spare: u64,
}
