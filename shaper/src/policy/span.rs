//! Lengths of time.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Error, Result};

use crate::error::{invalid, quoted, require};

/// From a microsecond to ten years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(u64);

impl Span {
    pub const fn from_millis(milliseconds: u64) -> Self {
        Self(milliseconds * 1_000_000)
    }

    pub const fn nanoseconds(self) -> u64 {
        self.0
    }

    pub const fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // In lower case, since humantime would take `10M` for ten months.
        let duration = humantime::parse_duration(&text.trim().to_lowercase()).map_err(|_| {
            invalid!(
                "invalid time {}: write a number and a unit, such as 200ms, 30s, 10m or 2h",
                quoted(text)
            )
        })?;
        let range = Duration::from_micros(1)..=Duration::from_hours(10 * 366 * 24);
        require!(
            range.contains(&duration),
            "the time {} is out of range: times run from 1us to 10 years",
            quoted(text)
        );
        Ok(Self(duration.as_nanos() as u64))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SECOND: u64 = 1_000_000_000;
        let units = [
            ("d", 86_400 * SECOND),
            ("h", 3600 * SECOND),
            ("m", 60 * SECOND),
            ("s", SECOND),
            ("ms", 1_000_000),
            ("us", 1000),
        ];
        let (name, size) =
            units.into_iter().find(|(_, size)| self.0.is_multiple_of(*size)).unwrap_or(("ns", 1));
        write!(f, "{}{name}", self.0 / size)
    }
}
