//! Which way a frame goes.

use bytemuck::{Pod, Zeroable};

/// Each direction has its own limits, entries and counters, under the same rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    In,
    Out,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::In, Self::Out];

    pub const fn name(self) -> &'static str {
        match self {
            Self::In => "in",
            Self::Out => "out",
        }
    }

    /// This direction's of a pair.
    #[inline(always)]
    pub const fn of<T>(self, [incoming, outgoing]: &[T; 2]) -> &T {
        match self {
            Self::In => incoming,
            Self::Out => outgoing,
        }
    }

    /// The same, by value.
    #[inline(always)]
    pub const fn pick<T: Copy>(self, pair: [T; 2]) -> T {
        *self.of(&pair)
    }

    #[inline(always)]
    pub const fn stored(self) -> StoredDirection {
        StoredDirection(self as u32)
    }
}

/// A [`Direction`], as plain data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct StoredDirection(pub u32);

impl StoredDirection {
    #[inline(always)]
    pub const fn get(self) -> Direction {
        if self.0 == 0 { Direction::In } else { Direction::Out }
    }
}
