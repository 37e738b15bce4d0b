//! What a queue remembers of a source and of a flow. The frames themselves wait in the kernel.

use bytemuck::{Pod, Zeroable};

use super::shared::{Shared, Word};
use super::time::Nanos;

/// Flows share so many records, by a keyed hash. A light flow that shares a heavy one's waits with it.
pub const FLOWS: u32 = 1 << 17;

/// A moment in steps of 1,024 ns. It wraps in 73 minutes, so it only serves for the near future.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Soon(u32);

impl Soon {
    const SHIFT: u32 = 10;
    /// Two minutes. What seems further ahead is left from long ago.
    const FARTHEST: u32 = 1 << 27;

    #[inline(always)]
    pub const fn at(moment: Nanos) -> Self {
        Self((moment.0 >> Self::SHIFT) as u32)
    }

    /// The nanoseconds until then; zero if it has passed.
    #[inline(always)]
    pub const fn after(self, now: Nanos) -> u64 {
        let steps = self.0.wrapping_sub(Self::at(now).0);
        if steps > Self::FARTHEST { 0 } else { (steps as u64) << Self::SHIFT }
    }
}

#[derive(Zeroable)]
#[repr(C, align(8))]
pub struct Flow {
    /// Until then a frame of it may be in the queue.
    pub waits_until: Shared<Soon>,
    /// When a light flow's rate would have carried what it has sent.
    pub paid_until: Shared<Soon>,
    /// The time that the rate has spent on it, on the scale of [`QueueState::front`].
    pub served: Shared<Service>,
    /// It runs ahead while the flow ignores drops.
    pub overruns_until: Shared<Soon>,
}

/// A sum of lengths of time, in steps of 1,024 ns. It wraps, so only differences count.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Service(u32);

impl Service {
    #[inline(always)]
    pub const fn plus(self, nanoseconds: i64) -> Self {
        Self(self.0.wrapping_add((nanoseconds >> Soon::SHIFT) as u32))
    }

    #[inline(always)]
    pub const fn behind(self, other: Self) -> u64 {
        (other.0.wrapping_sub(self.0) as u64) << Soon::SHIFT
    }
}

/// CPUs may overwrite each other here. That can move a signal or a light frame, and never a limit.
#[derive(Zeroable)]
#[repr(C)]
pub struct QueueState {
    /// What the source has taken of its share of the total, above [`super::Shares::due`].
    pub share: Word,
    /// When the source's latest frame was due to leave.
    pub last_departure: Shared<Nanos>,
    /// When a queue that stays too long will next drop or mark a frame.
    pub next_signal: Shared<Nanos>,
    /// When the light flows' part of the rate would have carried what went past the queue.
    pub light_paid_until: Shared<Soon>,
    /// The frames that were dropped or marked in this spell.
    pub signals: Shared<u16>,
    pub is_too_long: Shared<u16>,
    /// The service of the heavy flow that has had most.
    pub front: Shared<Service>,
}

/// When and how a frame under a rule with a queue goes on.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Departure {
    pub delay_ns: u64,
    /// Its record among the [`FLOWS`].
    pub flow: u32,
    /// The same for all frames of its source, and never zero.
    pub hash: u32,
    /// It goes past the queue.
    pub is_light: u32,
    /// It is to tell its sender of congestion, by ECN.
    pub is_marked: u32,
}

/// How long a frame would wait in all and for its source's own rates, and how long it and a full one take at the
/// slowest of those and its share.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Times {
    pub wait_ns: u64,
    pub own_wait_ns: u64,
    pub frame_ns: u64,
    pub full_frame_ns: u64,
    /// What its groups have said. See [`super::Turn`].
    pub group_wait_ns: u64,
    pub is_late: u64,
}
