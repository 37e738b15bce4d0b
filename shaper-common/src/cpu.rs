//! What each CPU keeps to itself, so that a flood on many CPUs shares no written cache line.

use bytemuck::{Pod, Zeroable};

use crate::counters::{Counters, DropCache};
use crate::packet::Packet;
use crate::plan::Plan;
use crate::policy::INLINE_RULES;
use crate::table::Admission;
use crate::time::Nanos;

/// The frame being decided.
///
/// It lives in the map and not on the stack: the stack is small, and the verifier knows nothing of
/// a map's contents, so it checks later stages once and not once for each kind of header.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    pub packet: Packet,
    /// Packets and bytes, by [`crate::algorithm::Unit`]. A merged frame is several packets.
    pub size: [u64; 2],
    /// The hash of its rule and source.
    pub source_hash: u64,
    pub delay_ns: u64,
    pub rule: u32,
    /// One of [`crate::verdict::event`].
    pub event: u32,
}

/// Lets something happen a bounded number of times in each period.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Quota {
    period: u64,
    used: u64,
}

impl Quota {
    /// Counts `amount` against `period`, and returns what that period has used with it.
    #[inline(always)]
    pub fn spend(&mut self, period: u64, amount: u64) -> u64 {
        if self.period != period {
            *self = Self { period, used: 0 };
        }
        self.used += amount;
        self.used
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cpu {
    /// The time of the frame. The caller sets it with [`Self::set_time`].
    pub now: Nanos,
    /// The kernel tick in which `now` was read.
    pub tick: u64,
    /// Whether `shaper log` or `shaper capture` was listening at that tick.
    pub is_observed: u64,
    pub frame: Frame,
    pub(crate) plan: Plan,
    pub admission: Admission,
    pub log_quota: Quota,
    pub capture_quota: Quota,
    pub counters: [Counters; INLINE_RULES],
    pub drops: DropCache,
}

impl Cpu {
    #[inline(always)]
    pub fn set_time(&mut self, now: Nanos) {
        self.now = now;
        self.plan.expire();
    }
}

// The kernel's limit on a per-CPU value.
const _: () = assert!(size_of::<Cpu>() <= 32 << 10);
