//! What is counted of each rule, and what else its CPUs share.

use bytemuck::Zeroable;

use super::fleet::Lease;
use super::rule::Unit;
use super::shared::{Shared, Word};
use super::verdict::Verdict;

/// What became of a frame, as far as counting goes. Each frame has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Passed,
    Dropped,
    /// Passed only because of monitor mode.
    WouldDrop,
    Delayed,
}

/// A source counts the first so many, and a delayed frame as passed.
pub const SOURCE_FATES: usize = 3;

/// A place in [`Counters`].
#[derive(Clone, Copy)]
pub struct Counter(pub usize);

impl Counter {
    pub const COUNT: usize = 16;
    pub const COOKIES_SENT: Self = Self(15);
    /// It has the place that dropped packets leave free.
    pub const COOKIES_ACCEPTED: Self = Self::of(Fate::Dropped, Unit::Packets);

    /// Dropped packets are not here, but under their reasons.
    #[inline(always)]
    pub const fn of(fate: Fate, unit: Unit) -> Self {
        Self(2 * fate as usize + unit as usize)
    }

    #[inline(always)]
    pub const fn dropped_for(reason: Verdict) -> Self {
        Self(reason as usize)
    }
}

/// The counts of one rule id. They are never reset: a later rule with the id starts from a baseline.
pub type Counters = [u64; Counter::COUNT];

/// Rule states come in maps of this many, which the loader adds as a policy needs them.
pub const RULES_IN_CHUNK: usize = 1024;
/// Enough for a full policy to be replaced by one with other names, during a trial.
pub const MAX_CHUNKS: usize = 3 * 65_536 / RULES_IN_CHUNK + 1;

/// By [`super::Direction`].
pub type RuleStates = [RuleState; 2];

/// What all CPUs share of a rule in one direction.
#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct RuleState {
    pub total: Total,
    pub shares: Shares,
    /// For a rule that has no counters on each CPU.
    pub counters: [Word; Counter::COUNT],
    pub lease: Lease,
    pub warmth: Warmth,
}

/// How far a total has warmed up. See [`crate::limit::warm_up`].
#[derive(Zeroable)]
#[repr(C)]
pub struct Warmth {
    /// From zero, which is cold, to the rule's `warm-up`.
    pub level_ns: Word,
    /// One more than the nanosecond at which that was true; zero for never.
    pub stepped: Word,
}

#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct Total {
    /// A [`super::Status`].
    pub status: Word,
    /// By [`Unit`].
    pub words: [Word; 2],
    pub refusal: Latest,
    pub established_refusal: Latest,
    pub established_frame: Latest,
    /// The words of the tenth that established sources must leave open, by [`Unit`].
    pub opening: [Word; 2],
}

/// What divides a total among its busy sources. See [`crate::limit::shares`].
#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct Shares {
    /// The tokens that each source has been due so far.
    pub due: Word,
    /// The total's floor when `due` last rose.
    pub stepped: Word,
    /// A word like the total's, which only the frames that compete for shares are charged to.
    pub load: Word,
    /// The recent share of a busy source, in [`Self::WHOLE`]ths of the total.
    pub share: Word,
    /// When the total was last too low to leave undivided.
    pub contested: Latest,
    pub refusal: Latest,
    /// The word of the busy source that has had least, and when that was last refused.
    pub laggard: Word,
    pub laggard_refusal: Latest,
}

impl Shares {
    pub const WHOLE: u64 = 1 << 16;
}

/// The stamp at which something last happened. All zeroes is never.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct Latest(pub(crate) Shared<u64>);

impl Latest {
    pub(crate) const BIAS: u64 = 1 << 32;
}
