//! A report and its parts.

use ipnet::IpNet;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use shaper_common::abi::{Counter, Counters, Direction, Fate, RuleId, Standing, Unit, Verdict};

use super::flood::{Account, Signature};
use crate::policy::prefix::Shown;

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
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        Verdict::REASONS.into_iter().map(Verdict::name).zip(self.0)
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
    /// Only incoming frames have these, so JSON has them apart.
    #[serde(skip)]
    pub cookies: Cookies,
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
            cookies: Cookies {
                sent: counters[Counter::COOKIES_SENT.0],
                accepted: counters[Counter::COOKIES_ACCEPTED.0],
            },
        }
    }
}

/// A rule's frames in one direction.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct RuleCounts {
    #[serde(flatten)]
    pub counts: Counts,
    /// Whether its total refused a frame within the last second; absent if it has no total.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_reached: Option<bool>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RuleReport {
    pub name: String,
    #[serde(skip)]
    pub id: RuleId,
    #[serde(flatten)]
    pub incoming: RuleCounts,
    pub out: RuleCounts,
    pub cookies: Cookies,
    /// While its total for incoming frames is being reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flood: Option<Signature>,
}

impl RuleReport {
    pub fn going(&self, direction: Direction) -> &RuleCounts {
        direction.pick([&self.incoming, &self.out])
    }
}

fn shown<S: Serializer>(prefix: &IpNet, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&Shown(*prefix))
}

/// A source's frames in one direction.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct SourceCounts {
    pub passed: Tally,
    pub dropped: Tally,
    pub delayed: Tally,
    pub would_drop: Tally,
}

#[derive(Clone, Debug, Serialize)]
pub struct SourceReport {
    #[serde(serialize_with = "shown")]
    pub source: IpNet,
    pub rule: String,
    /// `destination`, where that is what `source` holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per: Option<&'static str>,
    #[serde(flatten)]
    pub incoming: SourceCounts,
    pub out: SourceCounts,
    #[serde(skip)]
    pub standing: Standing,
}

impl SourceReport {
    pub fn going(&self, direction: Direction) -> &SourceCounts {
        direction.pick([&self.incoming, &self.out])
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct BanReport {
    #[serde(serialize_with = "shown")]
    pub source: IpNet,
    pub rule: String,
    /// Seconds.
    pub expires_in: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TableReport {
    pub capacity: u32,
    pub used: u32,
    pub evictions: u64,
    /// Frames whose source had no entry, and so met no limit of its own.
    pub untracked: u64,
}

/// What fq says of the frames that were delayed.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct QueueReport {
    pub waiting: u64,
    pub dropped: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub interface: String,
    pub mode: &'static str,
    #[serde(flatten)]
    pub counts: Counts,
    pub out: Counts,
    pub cookies: Cookies,
    /// Those of a whole replay, or those going on, where the command has watched for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub floods: Vec<Account>,
    /// Whether outgoing frames are decided, or ever were.
    #[serde(skip)]
    pub has_outgoing: bool,
    pub rules: Vec<RuleReport>,
    pub sources: Vec<SourceReport>,
    pub bans: Vec<BanReport>,
    pub table: TableReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueReport>,
    /// Seconds until a change that is on trial is undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial_ends_in: Option<f64>,
}

impl Report {
    pub fn going(&self, direction: Direction) -> &Counts {
        direction.pick([&self.counts, &self.out])
    }

    /// Those that there is anything to say about.
    pub fn directions(&self) -> impl Iterator<Item = Direction> + use<> {
        Direction::BOTH.into_iter().take(1 + usize::from(self.has_outgoing))
    }
}

/// Seconds, to the millisecond.
pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds.div_ceil(1_000_000) as f64 / 1000.0
}
