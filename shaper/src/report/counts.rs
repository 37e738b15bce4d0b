//! Numbers of frames, by what became of them.

use indicatif::HumanCount;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use shaper_common::abi::{Counter, Counters, Fate, Unit, Verdict};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Tally {
    pub packets: u64,
    pub bytes: u64,
}

impl From<[u64; 2]> for Tally {
    fn from([packets, bytes]: [u64; 2]) -> Self {
        Self { packets, bytes }
    }
}

impl std::ops::Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { packets: self.packets + other.packets, bytes: self.bytes.wrapping_add(other.bytes) }
    }
}

/// Dropped packets, in the order of [`Verdict::REASONS`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Reasons([u64; Verdict::REASONS.len()]);

impl Reasons {
    pub fn get(&self, reason: Verdict) -> u64 {
        self.0[reason.reason()]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        Verdict::REASONS.into_iter().map(Verdict::name).zip(self.0)
    }
}

/// Those that have dropped any.
impl std::fmt::Display for Reasons {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let some = self.iter().filter(|(_, packets)| *packets > 0);
        let some = some.map(|(name, packets)| format!("{name} {}", HumanCount(packets)));
        f.write_str(&Vec::from_iter(some).join(", "))
    }
}

impl Serialize for Reasons {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.iter().try_for_each(|(name, packets)| map.serialize_entry(name, &packets))?;
        map.end()
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Cookies {
    pub sent: u64,
    pub accepted: u64,
}

impl Cookies {
    pub fn since(self, before: Self) -> Self {
        Self {
            sent: self.sent.saturating_sub(before.sent),
            accepted: self.accepted.saturating_sub(before.accepted),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    pub passed: Tally,
    pub dropped: Tally,
    pub delayed: Tally,
    pub would_drop: Tally,
    pub drop_reasons: Reasons,
    /// Only incoming frames have these, and the next, so JSON has them apart.
    #[serde(skip)]
    pub cookies: Cookies,
    #[serde(skip)]
    pub truncated: u64,
}

impl From<Counters> for Counts {
    fn from(counters: Counters) -> Self {
        let tally = |fate| Tally::from(Unit::BOTH.map(|unit| counters[Counter::of(fate, unit).0]));
        let reasons = Verdict::REASONS.map(|reason| counters[Counter::dropped_for(reason).0]);
        let [delayed, would_drop] = [Fate::Delayed, Fate::WouldDrop].map(tally);
        Self {
            passed: tally(Fate::Passed) + delayed + would_drop,
            dropped: Tally { packets: reasons.iter().sum(), ..tally(Fate::Dropped) },
            delayed,
            would_drop,
            drop_reasons: Reasons(reasons),
            truncated: counters[Counter::TRUNCATED.0],
            cookies: Cookies {
                sent: counters[Counter::COOKIES_SENT.0],
                accepted: counters[Counter::COOKIES_ACCEPTED.0],
            },
        }
    }
}

/// Three digits and a prefix: `1.25M`.
pub fn short(value: f64) -> String {
    let (prefix, size) = [("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)]
        .into_iter()
        .find(|(_, size)| value >= *size)
        .unwrap_or(("", 1.0));
    let decimals = if prefix.is_empty() { 0 } else { 2 - (value / size).log10().min(2.0) as usize };
    format!("{:.decimals$}{prefix}", value / size)
}
