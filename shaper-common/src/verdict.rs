//! What can become of a frame.

/// The outcome for one frame. From `SourceRate` on, each is a reason to drop it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Verdict {
    Pass,
    /// Passes after [`crate::cpu::Frame::delay_ns`].
    Delay,
    /// Passes with no delay, but through the queue, behind whatever of its source is still there.
    Follow,
    /// Another hook decides and counts this frame.
    NotMine,
    SourceRate,
    SubnetRate,
    TotalRate,
    QueueFull,
    Denied,
    Banned,
}

impl Verdict {
    /// The reasons to drop, in the order of their counters.
    pub const REASONS: [Self; 6] = [
        Self::SourceRate,
        Self::SubnetRate,
        Self::TotalRate,
        Self::QueueFull,
        Self::Denied,
        Self::Banned,
    ];

    #[inline(always)]
    pub const fn is_drop(self) -> bool {
        self as u8 >= Self::SourceRate as u8
    }

    /// Whether the source itself sent too much.
    #[inline(always)]
    pub const fn is_offence(self) -> bool {
        matches!(self, Self::SourceRate | Self::QueueFull)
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
        }
    }
}

/// A turn of events that a frame caused, for `shaper log`.
pub mod event {
    pub const NONE: u32 = 0;
    pub const LIMITED: u32 = 1;
    pub const BANNED: u32 = 2;
    pub const TOTAL_REACHED: u32 = 3;
}

/// How much of a dropped frame `shaper capture` keeps.
pub const SAMPLE_BYTES: usize = 1536;

/// A dropped frame on its way to `shaper capture`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Sample {
    pub time: crate::time::Nanos,
    pub rule: u32,
    /// The place in [`Verdict::REASONS`].
    pub reason: u32,
    pub length: u32,
    pub captured: u32,
    pub data: [u8; SAMPLE_BYTES],
}
