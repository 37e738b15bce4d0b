//! What each CPU keeps to itself, so that a flood on many CPUs shares no written cache line.

use bytemuck::{Pod, Zeroable};

use super::cache::{CACHED_RULES, CachedRule, Tick};
use super::counters::{Counters, Fate};
use super::interfaces::Seat;
use super::packet::{Frame, Packet, Size};
use super::state::FIRST_RULES;
use super::time::Stamp;
use super::verdict::Outcome;

pub const CACHED_DROPS: usize = 64;

/// A CPU has one of these for each direction.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cpu {
    pub tick: Tick,
    pub seat: Seat,
    /// By [`super::Line::place`].
    pub rules: [CachedRule; CACHED_RULES],
    pub counts: Counts,
    /// The last frame that took the general path, and what became of it. The stack has no room for them.
    pub frame: Frame,
    pub outcome: Outcome,
    /// For a source that is an interface.
    pub stand_in: Packet,
    pub log_quota: Quota,
    pub warning_quota: Quota,
    pub capture_quota: Quota,
}

// The kernel's limit on a per-CPU value.
const _: () = assert!(size_of::<Cpu>() <= 32 << 10);

/// What one CPU has counted. Readers add up those of all.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Counts {
    /// Packets that were decided with no entry.
    pub untracked: u64,
    /// What rules with `monitor` have counted as passed, and then left to another rule to count again.
    pub shadowed: Size,
    /// By the remainder of the entry's index.
    pub drops: [PendingDrops; CACHED_DROPS],
    pub rules: [Counters; FIRST_RULES],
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
