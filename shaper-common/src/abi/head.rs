//! The one map that every release lays out alike, so that each can read any other's policy.

use bytemuck::{Pod, Zeroable};

use super::bits::Field;
use super::shared::{Shared, Word};
use super::time::Nanos;

/// Raise this when anything else in a map changes. [`Head`] never does.
pub const LAYOUT_VERSION: u64 = 6;

/// One in force, one to fall back to after a trial, and two to write their successors to.
pub const POLICY_SLOTS: usize = 4;

/// Which policy slot is in force, and which takes over when a trial runs out. Storing this one word
/// commits a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct ActiveSlot(pub u64);

impl ActiveSlot {
    const SLOT: Field = Field::first(2);
    const FALLBACK: Field = Self::SLOT.then(2);
    /// The deadline, less its lowest bits.
    const DEADLINE: Field = Self::FALLBACK.then(60);

    pub const fn settled(slot: usize) -> Self {
        Self::trial(slot, slot, Nanos::NEVER)
    }

    pub const fn trial(slot: usize, fallback: usize, deadline: Nanos) -> Self {
        let deadline = deadline.0 & Self::DEADLINE.mask();
        Self(Self::SLOT.of(slot as u64) | Self::FALLBACK.of(fallback as u64) | deadline)
    }

    #[inline(always)]
    pub const fn at(self, now: Nanos) -> usize {
        (if now.0 < self.0 { Self::SLOT.get(self.0) } else { Self::FALLBACK.get(self.0) }) as usize
    }

    #[inline(always)]
    pub const fn trial_at(self, now: Nanos) -> TrialState {
        match self.deadline() {
            None => TrialState::NONE,
            Some(deadline) if now.0 < deadline.0 => TrialState::RUNNING,
            Some(_) => TrialState::LAPSED,
        }
    }

    /// The deadline of a trial, whether it has passed or not.
    #[inline(always)]
    pub const fn deadline(self) -> Option<Nanos> {
        if Self::SLOT.get(self.0) == Self::FALLBACK.get(self.0) {
            None
        } else {
            Some(Nanos(self.0))
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct TrialState(u32);

impl TrialState {
    pub const NONE: Self = Self(0);
    pub const RUNNING: Self = Self(1);
    /// It has run out, and no command has tidied up since.
    pub const LAPSED: Self = Self(2);
}

/// Where a stored document is: a run of bytes in a block array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct DocumentRef {
    /// Zero where there is no document.
    pub map_id: u32,
    /// The array's number in the map of block arrays, which keeps it alive.
    pub array: u32,
    pub offset: u64,
    pub length: u64,
}

/// What a policy slot was compiled from: its rules, its lists and its timed entries.
pub type Documents = [DocumentRef; 3];

#[derive(Zeroable)]
#[repr(C)]
pub struct Head {
    pub layout_version: Word,
    /// An [`ActiveSlot`].
    pub active: Word,
    /// `shaper log` listens until this time.
    pub log_lease: Shared<Nanos>,
    /// `shaper capture` listens until this time.
    pub capture_lease: Shared<Nanos>,
    /// The time, for a program that a test has loaded with its clock stopped.
    pub test_time: Shared<Nanos>,
    /// Raised around each commit, which empties the tick caches and tells a reader that it was
    /// overtaken.
    pub commits: Word,
    pub documents: [Shared<Documents>; POLICY_SLOTS],
}

const _: () = assert!(size_of::<Head>() == 336, "earlier releases read this map");
