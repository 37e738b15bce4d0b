//! What can become of a frame, and what observers are told of it.

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

use super::direction::StoredDirection;
use super::group::Turn;
use super::packet::Packet;
use super::queue::{Departure, Times};
use super::rule::RuleId;
use super::sockets::Cookie;
use super::time::Nanos;

/// The outcome for one frame. From `SourceRate` on, each is a reason to drop it, and its number is its
/// [`super::Counter`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Verdict {
    #[default]
    Pass,
    /// Passes after [`super::Departure::delay_ns`].
    Delay,
    /// Passes with no delay, but through the queue, behind whatever of its source is still there.
    Follow,
    /// Another hook decides and counts this frame.
    NotMine,
    SourceRate = 8,
    SubnetRate,
    TotalRate,
    QueueFull,
    Denied,
    Banned,
    /// A rule with `drop` took it.
    Rule,
    GroupRate,
    Suspended,
    /// Its rule has used its quota up.
    Quota,
}

impl Verdict {
    /// The reasons to drop, in the order of their counters.
    pub const REASONS: [Self; 10] = [
        Self::SourceRate,
        Self::SubnetRate,
        Self::TotalRate,
        Self::QueueFull,
        Self::Denied,
        Self::Banned,
        Self::Rule,
        Self::GroupRate,
        Self::Suspended,
        Self::Quota,
    ];

    #[inline(always)]
    pub const fn is_drop(self) -> bool {
        self as u8 >= Self::SourceRate as u8
    }

    /// A drop's place in [`Self::REASONS`].
    #[inline(always)]
    pub const fn reason(self) -> usize {
        (self as usize).wrapping_sub(Self::SourceRate as usize)
    }

    /// The name in JSON, CSV and metrics.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Pass | Self::Follow | Self::NotMine => "pass",
            Self::Delay => "delay",
            Self::SourceRate => "source_rate",
            Self::SubnetRate => "subnet_rate",
            Self::TotalRate => "total_rate",
            Self::QueueFull => "queue_full",
            Self::Denied => "denied",
            Self::Banned => "banned",
            Self::Rule => "rule",
            Self::GroupRate => "group_rate",
            Self::Suspended => "suspended",
            Self::Quota => "quota",
        }
    }
}

/// The turns of events that a frame caused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Events(u32);

bitflags! {
    impl Events: u32 {
        const LIMITED = 1;
        const BANNED = 1 << 1;
        const TOTAL_REACHED = 1 << 2;
        const NO_ROOM_FOR_BAN = 1 << 3;
    }
}

/// What the stages have made of a frame, besides its verdict.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Outcome {
    pub rule: RuleId,
    pub events: Events,
    /// Set under a rule with a queue.
    pub departure: Departure,
    pub times: Times,
    /// Set for a frame that is to be answered.
    pub cookie: Cookie,
    /// Set under a rule in a group.
    pub turn: Turn,
}

/// A frame's events on their way to `shaper log`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Notice {
    pub packet: Packet,
    pub rule: RuleId,
    pub events: Events,
    pub direction: StoredDirection,
    /// Its index.
    pub interface: u32,
}

/// How much of a dropped frame `shaper capture` keeps.
pub const SAMPLE_BYTES: usize = 1536;

/// A dropped frame on its way to `shaper capture`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub time: Nanos,
    pub rule: RuleId,
    /// The place in [`Verdict::REASONS`].
    pub reason: u16,
    pub is_outgoing: u16,
    pub length: u32,
    pub captured: u32,
    pub data: [u8; SAMPLE_BYTES],
}
