//! What all CPUs share of each rule.

use bytemuck::Zeroable;

use super::counters::Counter;
use super::fleet::Lease;
use super::shared::{Shared, Word};

/// Rules with an id below this are counted on each CPU, and have their state in a map that is always there.
pub const FIRST_RULES: usize = 96;
/// The others come in maps of this many, which the loader adds as a policy needs them.
pub const RULES_IN_CHUNK: usize = 1024;
/// Enough for a full policy to be replaced by one with other names, during a trial.
pub const MAX_CHUNKS: usize = 3 * 65_536 / RULES_IN_CHUNK + 1;

/// By [`super::Direction`].
pub type RuleStates = [RuleState; 2];

/// By the remainder of a rule's id.
#[derive(Zeroable)]
#[repr(C)]
pub struct Chunk {
    /// By [`super::Direction`], the packets and bytes that have passed. Most frames touch nothing else
    /// here, so these lie close together.
    pub passed: [[[Word; 2]; RULES_IN_CHUNK]; 2],
    /// The other counters, likewise.
    pub counters: [[[Word; Counter::COUNT]; RULES_IN_CHUNK]; 2],
    pub states: [RuleStates; RULES_IN_CHUNK],
}

/// One rule's, in one direction.
#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct RuleState {
    pub total: Total,
    pub shares: Shares,
    pub lease: Lease,
    pub warmth: Warmth,
    /// Its own, among the children of its group.
    pub service: Word,
}

/// How far a total has warmed up. See [`crate::fleet::warm_up`].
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

/// What divides a total among its busy sources. See [`crate::queue::shares`].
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
    pub least_served: Word,
    pub least_served_refusal: Latest,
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
