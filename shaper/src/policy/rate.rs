//! Rates, in all their spellings.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result};
use shaper_common::abi::Unit;

use super::number::{self, ONE};
use crate::error::{invalid, quoted, require};

const DAY: u64 = 86_400;
const PERIODS: [(u64, &[&str]); 4] = [
    (1, &["s", "sec", "second"]),
    (60, &["min", "m", "minute"]),
    (3600, &["hour", "h", "hr"]),
    (DAY, &["day", "d"]),
];

/// So many packets or bits in a second, minute, hour or day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub unit: Unit,
    /// Billionths of a packet or a bit.
    amount: u128,
    pub period_seconds: u64,
}

impl Rate {
    /// Packets or bytes in a nanosecond, as a numerator and a denominator.
    pub fn per_nanosecond(self) -> (u128, u128) {
        let bits = if self.unit == Unit::Bytes { 8 } else { 1 };
        (self.amount, u128::from(self.period_seconds) * bits * ONE * ONE)
    }

    /// How many tokens of 2⁻ⁿ packets or bytes the rate allows in so many nanoseconds.
    pub fn tokens_in(self, nanoseconds: u64, fraction_bits: u8) -> u128 {
        let (numerator, denominator) = self.per_nanosecond();
        let Some(product) = numerator.checked_mul(nanoseconds.into()) else {
            return u64::MAX.into();
        };
        ((product / denominator) << fraction_bits)
            + ((product % denominator) << fraction_bits) / denominator
    }

    /// How many nanoseconds it takes to allow so many packets or bytes.
    pub fn nanoseconds_for(self, amount: f64) -> f64 {
        let (numerator, denominator) = self.per_nanosecond();
        amount * denominator as f64 / numerator as f64
    }

    /// What its user should hear of a spelling that tc reads otherwise.
    pub(super) fn note_on(text: &str) -> Option<String> {
        let (amount, suffix) = number::split(text)?;
        let prefix =
            suffix.strip_suffix("bps").filter(|it| !it.is_empty() && *it == it.to_lowercase())?;
        let [bits, bytes] = in_bits_and_bytes(amount, prefix);
        let n = number::decimal(amount);
        Some(format!(
            "{n}{suffix} is read as {bits}, in bits; tc reads that spelling as {bytes}, in bytes"
        ))
    }

    fn check_range(self, text: &str) -> Result<Self> {
        let a_day = self.amount.saturating_mul((DAY / self.period_seconds).into());
        let each_second = |amount: u128| amount * ONE * u128::from(DAY);
        let (range, words) = match self.unit {
            Unit::Packets => (ONE..=each_second(1_000_000_000), "1/day to 1000Mpps"),
            Unit::Bytes => (each_second(1000)..=each_second(1_000_000_000_000), "1kbit to 1Tbit"),
        };
        let hint =
            if self.amount == 0 { "; `shaper deny` drops everything from a source" } else { "" };
        require!(
            range.contains(&a_day),
            "the rate {} is out of range: rates run from {words}{hint}",
            quoted(text)
        );
        Ok(self)
    }
}

/// The unit of what stands before the slash, and its size in packets or bits.
fn quantity(suffix: &str) -> Option<(Unit, u128)> {
    let lower = suffix.to_ascii_lowercase();
    let power =
        lower.chars().next().and_then(|letter| "kmgt".find(letter)).map_or(0, |place| place + 1);
    let rest = &lower[power.min(1)..];
    let (is_binary, rest) =
        rest.strip_prefix('i').filter(|_| power > 0).map_or((false, rest), |rest| (true, rest));
    // nftables' `kbytes` and `mbytes` are binary.
    let scale = if is_binary || rest == "bytes" { 1024u128 } else { 1000 }.pow(power as u32);
    match rest {
        "" | "p" | "packet" | "packets" if !is_binary => Some((Unit::Packets, scale)),
        "bit" | "bits" => Some((Unit::Bytes, scale)),
        "b" if suffix.ends_with('b') => Some((Unit::Bytes, scale)),
        "b" | "byte" | "bytes" => Some((Unit::Bytes, scale * 8)),
        _ => None,
    }
}

/// The two ways to read a `b` behind an amount and a prefix such as `m`.
fn in_bits_and_bytes(amount: u128, prefix: &str) -> [String; 2] {
    let n = number::decimal(amount);
    [
        format!("{n}{}bit", prefix.to_lowercase()),
        format!("{n}{}B/s", prefix.to_uppercase().replace('I', "i")),
    ]
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let shown = fmt::from_fn(|f| f.write_str(&quoted(text)));
        let unknown = || {
            invalid!(
                "invalid rate {shown}: write a number and a unit, such as 10kpps, 10/min, 10mbit or 10MB/s"
            )
        };
        let (amount, suffix) = number::split(text).ok_or_else(unknown)?;
        let n = fmt::from_fn(|f| f.write_str(&number::decimal(amount)));
        let lower = suffix.to_ascii_lowercase();
        require!(
            !suffix.is_empty(),
            "the rate {shown} has no unit: write {n}pps for packets, {n}kbit for bits or {n}kB/s for bytes"
        );
        let (what, period) = match suffix.split_once('/') {
            Some((what, period)) => (what.trim_end(), period.trim_start().to_ascii_lowercase()),
            None if lower.ends_with("bps") || lower.ends_with("pps") => {
                (&suffix[..suffix.len() - 2], "s".into())
            }
            None if lower.ends_with("bit") => (suffix, "s".into()),
            None => return Err(unknown()),
        };
        let (unit, scale) = quantity(what).ok_or_else(unknown)?;
        let &(period_seconds, _) =
            PERIODS.iter().find(|(_, names)| names.contains(&&*period)).ok_or_else(unknown)?;

        // Only the case of the b tells bits from bytes, so a unit all in one case says nothing.
        if let Some(prefix) = what.strip_suffix(['b', 'B']).filter(|prefix| !prefix.is_empty()) {
            let [bits, bytes] = in_bits_and_bytes(amount, prefix);
            let is_unclear = if suffix.contains('/') {
                suffix == lower
            } else {
                suffix == suffix.to_ascii_uppercase()
            };
            require!(
                !is_unclear,
                "the rate {shown} is ambiguous: write {bits} for bits or {bytes} for bytes"
            );
        }
        Self { unit, amount: amount.saturating_mul(scale), period_seconds }.check_range(text)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const BITS: [(&str, u128); 5] =
            [("bit", 1), ("kbit", 1000), ("mbit", 1_000_000), ("gbit", ONE), ("tbit", 1000 * ONE)];
        let period = PERIODS
            .iter()
            .find(|(seconds, _)| *seconds == self.period_seconds)
            .map_or("s", |(_, names)| names[0]);
        match (self.unit, period) {
            (Unit::Packets, "s") if self.amount < 10_000 * ONE => {
                write!(f, "{}pps", number::decimal(self.amount))
            }
            (Unit::Packets, "s") => f.write_str(&number::in_best_unit(
                self.amount,
                &[("pps", 1), ("kpps", 1000), ("Mpps", 1_000_000)],
            )),
            (Unit::Packets, _) => write!(f, "{}/{period}", number::decimal(self.amount)),
            (Unit::Bytes, "s") => f.write_str(&number::in_best_unit(self.amount, &BITS)),
            (Unit::Bytes, _) => write!(f, "{}/{period}", number::in_best_unit(self.amount, &BITS)),
        }
    }
}

/// At most one packet rate and one bit rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rates([Option<Rate>; 2]);

impl Rates {
    pub fn parse(texts: &[&str]) -> Result<Self> {
        let mut rates = Self::default();
        for text in texts {
            let rate: Rate = text.parse()?;
            if let Some(other) = rates.0[rate.unit as usize].replace(rate) {
                return Err(invalid!(
                    "{other} and {rate} are the same kind of rate: give one packet rate, one bit rate, or one of each"
                ));
            }
        }
        Ok(rates)
    }

    pub fn get(&self, unit: Unit) -> Option<Rate> {
        self.0[unit as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = Rate> + use<> {
        self.0.into_iter().flatten()
    }

    /// The slower of each kind.
    pub fn lowered_to(self, others: Self) -> Self {
        let slower =
            |a: Rate, b: Rate| if b.nanoseconds_for(1.0) > a.nanoseconds_for(1.0) { b } else { a };
        Self(
            Unit::BOTH
                .map(|unit| [self, others].iter().filter_map(|it| it.get(unit)).reduce(slower)),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }
}
