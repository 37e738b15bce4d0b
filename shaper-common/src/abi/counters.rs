//! What is counted of each rule.

use super::plan::Unit;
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
    pub const COUNT: usize = 20;
    pub const COOKIES_SENT: Self = Self(18);
    pub const TRUNCATED: Self = Self(19);
    /// It has the place that dropped packets leave free.
    pub const COOKIES_ACCEPTED: Self = Self::of(Fate::Dropped, Unit::Packets);

    /// In a range that the verifier can see.
    #[inline(always)]
    pub(crate) fn place(self) -> usize {
        self.0.min(Self::COUNT - 1)
    }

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
