//! Quotas, and what holds once one is used up.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result};
use serde::{Deserialize, Serialize};
use shaper_common::abi::Direction;

use super::key::Key;
use super::number::{self, ONE};
use super::rate::Rates;
use super::rule::{Queue, Rule};
use super::size::{BYTE_UNITS, in_bytes};
use crate::error::{invalid, quoted, require};

/// Of the calendar, in local time. A week starts on Monday.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Day,
    Week,
    #[default]
    Month,
}

impl Period {
    pub const ALL: [Self; 3] = [Self::Day, Self::Week, Self::Month];

    pub const fn name(self) -> &'static str {
        ["day", "week", "month"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub bytes: u64,
    pub period: Period,
}

impl FromStr for Quota {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let (amount, period) = text.split_once('/')?;
            let period =
                Period::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(period.trim()))?;
            let (number, unit) = number::split(amount.trim())?;
            // `Gb` may well be meant as bits.
            let is_clear = !unit.ends_with('b') || unit == unit.to_lowercase();
            let (_, scale) =
                BYTE_UNITS.iter().find(|(name, _)| is_clear && name.eq_ignore_ascii_case(unit))?;
            Some((number.saturating_mul(*scale) / ONE, period))
        };
        let (bytes, period) = read().ok_or_else(|| {
            invalid!(
                "invalid quota {}: write bytes in a day, week or month, such as 500GB/month",
                quoted(text)
            )
        })?;
        require!(
            (1..=1 << 60).contains(&bytes),
            "the quota {} is out of range: quotas run from 1B to a million TB",
            quoted(text)
        );
        Ok(Self { bytes: bytes as u64, period })
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", in_bytes(self.bytes), self.period.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverQuota {
    Drop,
    Rates(Rates),
}

impl OverQuota {
    pub(super) fn parse(texts: &[&str]) -> Result<Option<Self>> {
        Ok(match texts {
            [] => None,
            [text] if text.eq_ignore_ascii_case("drop") => Some(Self::Drop),
            _ => Some(Self::Rates(Rates::parse(texts)?)),
        })
    }

    pub(super) fn texts(self) -> Vec<String> {
        match self {
            Self::Drop => vec!["drop".into()],
            Self::Rates(rates) => rates.iter().map(|rate| rate.to_string()).collect(),
        }
    }
}

/// Why a rule passes nothing, though it has no `drop`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Suspended,
    OverQuota,
}

impl Rule {
    /// What is enforced in its place, if it is suspended or has used its quota up.
    pub fn substitute(&self, is_over_quota: bool) -> Option<Self> {
        let over = self.over_quota.unwrap_or(OverQuota::Drop);
        let stop = match self.quota.filter(|_| is_over_quota).map(|_| over) {
            _ if self.suspended => Stop::Suspended,
            Some(OverQuota::Drop) => Stop::OverQuota,
            Some(OverQuota::Rates(rates)) => return Some(self.slowed_to(rates)),
            None => return None,
        };
        let stays = |key: Key| {
            key.matches()
                || matches!(
                    key,
                    Key::Per | Key::Shared | Key::Ipv4Prefix | Key::Ipv6Prefix | Key::Monitor
                )
        };
        let mut stopped = Self { stop: Some(stop), grouping: [None; 2], ..self.clone() };
        Key::ALL.iter().filter(|&&key| !stays(key)).for_each(|&key| stopped.clear(key));
        Some(stopped)
    }

    /// A rate of its own that is lower stays. It is a bucket, with the usual burst or queue.
    fn slowed_to(&self, rates: Rates) -> Self {
        let [rate, out_rate] = Direction::BOTH.map(|way| self.rate(way).lowered_to(rates));
        let queue = if self.queue == Queue::None { Queue::None } else { Queue::Auto };
        let mut slowed = Self { rate, out_rate, queue, ..self.clone() };
        for key in
            [Key::Burst, Key::OutBurst, Key::Algorithm, Key::Window, Key::Slots, Key::BanAfter]
        {
            slowed.clear(key);
        }
        slowed
    }
}
