//! The sizes of bursts and queues.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result};
use shaper_common::abi::Unit;

use super::number::{self, ONE};
use super::rate::Rate;
use super::span::Span;
use crate::error::{invalid, quoted, require};

pub(super) const BYTE_UNITS: [(&str, u128); 9] = [
    ("B", 1),
    ("kB", 1000),
    ("KiB", 1 << 10),
    ("MB", 1_000_000),
    ("MiB", 1 << 20),
    ("GB", ONE),
    ("GiB", 1 << 30),
    ("TB", 1000 * ONE),
    ("TiB", 1 << 40),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Size {
    /// Packets or bytes.
    Amount(Unit, u64),
    /// What a rate allows in this time.
    Time(Span),
}

impl Size {
    pub const fn most(unit: Unit) -> (u64, &'static str) {
        match unit {
            Unit::Packets => (1_000_000_000, "1 to 1,000,000,000 packets"),
            Unit::Bytes => (1 << 40, "1B to 1TiB"),
        }
    }

    /// The size in the tokens of a bucket with this rate.
    pub fn tokens(self, rate: Rate) -> u128 {
        match self {
            Self::Amount(_, amount) => u128::from(amount) << rate.unit.fraction_bits(),
            Self::Time(span) => rate.tokens_in(span.nanoseconds(), rate.unit.fraction_bits()),
        }
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = || {
            invalid!(
                "invalid size {}: write packets (100), bytes (1500B, 64KiB) or a time (200ms)",
                quoted(text)
            )
        };
        let (number, suffix) = number::split(text).ok_or_else(unknown)?;
        let (unit, scale) = match &*suffix.to_ascii_lowercase() {
            "" | "p" | "packet" | "packets" => (Unit::Packets, 1),
            "byte" | "bytes" => (Unit::Bytes, 1),
            "kbytes" => (Unit::Bytes, 1 << 10),
            "mbytes" => (Unit::Bytes, 1 << 20),
            _ => match BYTE_UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(suffix)) {
                Some(&(_, scale)) => (Unit::Bytes, scale),
                // A capital M alone is more likely a million than minutes.
                None if suffix == "M" => return Err(unknown()),
                None => return text.parse().map(Self::Time).map_err(|_| unknown()),
            },
        };
        require!(
            unit == Unit::Bytes || number.is_multiple_of(ONE),
            "invalid size {}: write a whole number of packets",
            quoted(text)
        );
        let (amount, (most, range)) = (number.saturating_mul(scale) / ONE, Self::most(unit));
        require!(
            (1..=most.into()).contains(&amount),
            "the size {} is out of range: sizes run from {range}",
            quoted(text)
        );
        Ok(Self::Amount(unit, amount as u64))
    }
}

/// In the largest unit that keeps it whole.
pub(super) fn in_bytes(bytes: u64) -> String {
    let (name, size) = BYTE_UNITS
        .iter()
        .rfind(|(_, size)| u128::from(bytes) % size == 0)
        .unwrap_or(&BYTE_UNITS[0]);
    format!("{}{name}", u128::from(bytes) / size)
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Amount(Unit::Packets, packets) => packets.fmt(f),
            Self::Amount(Unit::Bytes, bytes) => f.write_str(&in_bytes(bytes)),
            Self::Time(span) => span.fmt(f),
        }
    }
}

/// At most one size in packets, one in bytes and one in time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sizes(pub Vec<Size>);

impl Sizes {
    pub fn parse(texts: &[&str]) -> Result<Self> {
        let mut sizes = texts.iter().map(|text| text.parse()).collect::<Result<Vec<Size>>>()?;
        sizes.sort();
        let unit = |size: &Size| if let Size::Amount(unit, _) = size { Some(*unit) } else { None };
        if let Some([a, b]) = sizes.array_windows().find(|[a, b]| unit(a) == unit(b)) {
            return Err(invalid!(
                "{a} and {b} are the same kind of size: give one for each kind of rate"
            ));
        }
        Ok(Self(sizes))
    }

    /// The size for a rate of this unit. A time serves a rate that has no size of its own.
    pub fn get(&self, unit: Unit) -> Option<Size> {
        self.0
            .iter()
            .copied()
            .find(|size| !matches!(size, Size::Amount(other, _) if *other != unit))
    }
}
