//! Moments on the monotonic clock, fine and coarse.

use bytemuck::{Pod, Zeroable};

/// A moment, in nanoseconds since boot or, in a replay, since the first frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Nanos(pub u64);

impl Nanos {
    pub const NEVER: Self = Self(u64::MAX);

    #[inline(always)]
    pub const fn stamp(self) -> Stamp {
        Stamp(self.0 >> Stamp::SHIFT)
    }

    #[inline(always)]
    pub const fn plus(self, nanoseconds: u64) -> Self {
        Self(self.0.saturating_add(nanoseconds))
    }
}

/// A moment in steps of 67 ms: fine enough to age a source, and seldom a reason to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Stamp(pub u64);

impl Stamp {
    pub const SHIFT: u32 = 26;

    /// The whole steps in so many milliseconds.
    pub const fn steps_in_ms(milliseconds: u64) -> u64 {
        (milliseconds * 1_000_000) >> Self::SHIFT
    }
}

/// What a rule needs to know of the clocks that it runs on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clocks {
    /// How stale the cheap clock can be.
    pub tick_ns: u64,
    /// Unix time less monotonic time.
    pub unix_offset_ns: u64,
}
