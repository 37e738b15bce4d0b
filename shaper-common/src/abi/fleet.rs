//! What `serve` writes for a fleet. It lies outside the compiled policy, since it changes four times a
//! second. All zeroes is a machine that limits by itself.

use bytemuck::{Pod, Zeroable};

use super::bits::Field;
use super::shared::{Shared, Word};
use super::time::Nanos;

/// A part of a total, in [`Self::WHOLE`]ths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Portion(pub u32);

impl Portion {
    pub const WHOLE: Self = Self(1 << 24);
    /// A millionth. With less, the price of a frame could overflow.
    pub const LEAST: Self = Self(16);
}

/// This member's part of one of the fleet's totals.
#[derive(Zeroable)]
#[repr(C)]
pub struct Lease {
    pub portion: Shared<Portion>,
    /// What holds once it has lapsed: one part for each member that was last seen.
    pub equal: Shared<Portion>,
    pub until: Shared<Nanos>,
    /// The portion that the total was last charged under.
    pub priced: Word,
    /// For reports: set while another member's policy has this rule otherwise.
    pub is_disputed: Word,
}

/// How many times over a source's frames are charged here, for what it sends to other members. It is
/// a floating-point number from 1 up, right to 3%, and all zeroes is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Weight(pub u8);

impl Weight {
    pub(crate) const SIXTEENTHS: Field = Field::first(4);
    pub(crate) const DOUBLINGS: Field = Self::SIXTEENTHS.then(4);
}

/// How this member stands with its fleet. The program reads the first field, and reports the rest.
#[derive(Zeroable)]
#[repr(C)]
pub struct Fleet {
    /// Sources' weights hold until then.
    pub answered_until: Shared<Nanos>,
    /// Past this, `serve` has stopped.
    pub served_until: Shared<Nanos>,
    pub is_connected: Word,
    /// Those that report, and those that have stopped but keep their place.
    pub members: Word,
    pub silent: Word,
    /// The rules that some member's policy has otherwise.
    pub disputed_rules: Word,
    pub round_trip_ns: Word,
    pub failures: Word,
    /// Values in the store that made no sense.
    pub ignored: Word,
}
