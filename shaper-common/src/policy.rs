//! A compiled policy, and the word that says which one is in force.

use bytemuck::{Pod, Zeroable};

use crate::bits::Field;
use crate::rule::Rule;
use crate::select::{Index, Selector};
use crate::shared::{Shared, Word};
use crate::table::Shape;
use crate::time::Nanos;

/// Raise this when any type that lives in a map changes. [`Head`] never changes.
pub const LAYOUT_VERSION: u64 = 1;

/// One in force, one to fall back to after a trial, and two to write their successors to.
pub const BANKS: usize = 4;

/// Room for the blobs of the banks in force and of those being written.
pub const BLOB_SLOTS: usize = 16;

/// Rules with an id below this are stored in the bank itself and counted on each CPU.
pub const INLINE_RULES: usize = 128;

/// Where frames are decided.
pub mod mode {
    /// Nowhere: a trial has lifted the limits, or never had them confirmed.
    pub const OFF: u32 = 0;
    pub const NATIVE: u32 = 1;
    pub const GENERIC: u32 = 2;
    pub const TC: u32 = 3;
}

/// What a policy uses. A frame skips the work for all else.
pub mod feature {
    /// Some rule besides `default`, or some list.
    pub const SELECTS: u32 = 1;
    pub const PORTS: u32 = 2;
    pub const QUEUE: u32 = 4;
}

/// One whole policy. The loader writes a bank only while no frame can read it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Bank {
    /// One of [`mode`].
    pub mode: u32,
    /// Bits of [`feature`].
    pub features: u32,
    pub table: Shape,
    /// Allowed and denied prefixes.
    pub lists: Index,
    /// Allowed and denied prefixes that lapse.
    pub timed: Index,
    pub selector: Selector,
    pub rules: [Rule; INLINE_RULES],
}

impl Bank {
    #[inline(always)]
    pub const fn uses(&self, feature: u32) -> bool {
        self.features & feature != 0
    }
}

/// Which bank is in force, and which takes over when a trial runs out. Storing it commits a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Switch(pub u64);

impl Switch {
    const BANK: Field = Field::first(2);
    const FALLBACK: Field = Self::BANK.then(2);
    /// The deadline, less its lowest bits.
    const DEADLINE: Field = Self::FALLBACK.then(60);

    pub const fn settled(bank: usize) -> Self {
        Self::trial(bank, bank, Nanos::NEVER)
    }

    pub const fn trial(bank: usize, fallback: usize, deadline: Nanos) -> Self {
        let deadline = deadline.0 & Self::DEADLINE.mask();
        Self(Self::BANK.of(bank as u64) | Self::FALLBACK.of(fallback as u64) | deadline)
    }

    #[inline(always)]
    pub const fn bank_at(self, now: Nanos) -> usize {
        let field =
            if now.0 < self.0 { Self::BANK.get(self.0) } else { Self::FALLBACK.get(self.0) };
        field as usize
    }

    /// The deadline of a trial, whether it has passed or not.
    pub const fn deadline(self) -> Option<Nanos> {
        if Self::BANK.get(self.0) == Self::FALLBACK.get(self.0) {
            None
        } else {
            Some(Nanos(self.0))
        }
    }
}

/// Where a stored document is: a run of bytes in an array map.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    /// Zero where there is no document.
    pub map_id: u32,
    /// The slot in the map of blobs that keeps that map alive.
    pub slot: u32,
    pub offset: u64,
    pub length: u64,
}

/// The documents that a bank was compiled from: its rules, its lists and its timed entries.
pub type Shelf = [Place; 3];

/// The one layout that every release shares, so that each can read any other's policy.
#[derive(Zeroable)]
#[repr(C)]
pub struct Head {
    pub layout_version: Word,
    pub switch: Word,
    /// `shaper log` listens until this time.
    pub log_lease: Shared<Nanos>,
    /// `shaper capture` listens until this time.
    pub capture_lease: Shared<Nanos>,
    /// The time, for a program that a test has loaded with its clock stopped.
    pub test_time: Shared<Nanos>,
    /// Raised around each commit, so that a CPU plans anew and a reader sees that it was overtaken.
    pub commits: Word,
    pub shelves: [Shared<Shelf>; BANKS],
}
