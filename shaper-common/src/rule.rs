//! One rule as the program sees it.

use bytemuck::{Pod, Zeroable};

use crate::algorithm::{Limit, Queue, Window};
use crate::table::Grouping;
use crate::time::Nanos;

/// The ids of the rules that every policy has.
pub mod id {
    pub const DEFAULT: u32 = 0;
    pub const ALLOW: u32 = 1;
    pub const DENY: u32 = 2;
    pub const LINK: u32 = 3;
    pub const FIRST_NAMED: u32 = 4;
}

/// The three things that a rule can limit, as indexes into [`Rule::limits`].
pub mod layer {
    pub const SOURCE: usize = 0;
    pub const SUBNET: usize = 1;
    pub const TOTAL: usize = 2;
}

/// How much work a rule is.
pub mod kind {
    pub const PASS_ALL: u8 = 0;
    pub const DROP_ALL: u8 = 1;
    /// One bucket for each source, in [`super::Rule::plain_lane`], and nothing else.
    pub const PLAIN: u8 = 2;
    /// The same, on the kernel's tick and not in monitor mode.
    pub const QUICK: u8 = 3;
    pub const LAYERED: u8 = 4;
}

pub mod flag {
    pub const MONITOR: u16 = 1;
    /// A kernel tick is too coarse for this rule.
    pub const FINE_CLOCK: u16 = 2;
    pub const WINDOW: u16 = 4;
    pub const QUEUE: u16 = 8;
    pub const SUBNET: u16 = 16;
    pub const TOTAL: u16 = 32;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    /// One of [`kind`].
    pub kind: u8,
    pub plain_lane: u8,
    /// Bits of [`flag`].
    pub flags: u16,
    /// Counts changes to the limits, so that a source is brought up to date at its next frame.
    pub revision: u8,
    /// Log₂ of the stamps in which a source regains its allowance.
    pub refill_log2: u8,
    pub reserved: [u16; 3],
    pub ban_after: u32,
    pub grouping: Grouping,
    /// When the present rates took over from the ones before.
    pub epoch: Nanos,
    /// By [`layer`], then by [`crate::algorithm::Unit`].
    pub limits: [[Limit; 2]; 3],
    pub queues: [Queue; 2],
    pub window: Window,
    pub ban_for_ns: u64,
    pub padding: [u64; 3],
}

impl Rule {
    #[inline(always)]
    pub const fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    /// Whether frames really wait.
    #[inline(always)]
    pub const fn is_queued(&self) -> bool {
        self.flags & (flag::QUEUE | flag::MONITOR) == flag::QUEUE
    }
}
