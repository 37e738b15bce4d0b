//! A report and its parts.

use std::fmt;

use ipnet::IpNet;
use serde::{Serialize, Serializer};
use shaper_common::abi::{Direction, Nanos, RuleId, Standing};

use super::counts::{Cookies, Counts, Tally};
use super::fleet::FleetReport;
use super::flood::{FloodReport, Signature};
use super::groups::GroupReport;
use crate::policy::prefix::Shown;

/// A rule's frames in one direction.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct RuleCounts {
    #[serde(flatten)]
    pub counts: Counts,
    /// Whether its total refused a frame within the last second; absent if it has no total.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_reached: Option<bool>,
    /// The part of a fleet's total that this member may pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet_share: Option<f64>,
    /// The part of a total with `warm-up` that is in force, from a third to one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warmed: Option<f64>,
}

impl RuleCounts {
    /// Such as `share 33%, warmed to 50%`; nothing for a total that holds in full.
    pub fn portion(&self) -> Option<String> {
        let share = self.fleet_share.map(|part| format!("share {:.1}%", 100.0 * part));
        let warmed = self
            .warmed
            .filter(|&part| part < 1.0)
            .map(|it| format!("warmed to {:.0}%", 100.0 * it));
        [share, warmed].into_iter().flatten().reduce(|first, second| format!("{first}, {second}"))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct RuleReport {
    pub name: String,
    #[serde(skip)]
    pub id: RuleId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    #[serde(flatten)]
    pub incoming: RuleCounts,
    pub out: RuleCounts,
    pub cookies: Cookies,
    /// DNS queries that were answered so.
    pub truncated: u64,
    /// While its total for incoming frames is being reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flood: Option<Signature>,
    /// Whether another member of the fleet has it otherwise.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub differs: bool,
}

impl RuleReport {
    pub fn going(&self, direction: Direction) -> &RuleCounts {
        direction.pick([&self.incoming, &self.out])
    }
}

fn shown<S: Serializer>(prefix: &IpNet, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&Shown(*prefix))
}

/// Who owns an allowance.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Party {
    Addresses(IpNet),
    /// Only an attachment knows its name.
    Interface {
        index: u32,
        name: String,
    },
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Addresses(prefix) => Shown(*prefix).fmt(f),
            Self::Interface { name, .. } => name.escape_debug().fmt(f),
        }
    }
}

impl Serialize for Party {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Addresses(prefix) => shown(prefix, serializer),
            Self::Interface { name, .. } => name.serialize(serializer),
        }
    }
}

/// One interface's incoming frames.
#[derive(Clone, Debug, Serialize)]
pub struct InterfaceReport {
    pub name: String,
    pub mode: &'static str,
    pub passed: Tally,
    pub dropped: Tally,
}

/// A source's frames in one direction.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct SourceCounts {
    pub passed: Tally,
    pub dropped: Tally,
    pub delayed: Tally,
    pub would_drop: Tally,
    /// When it last lost a frame, to within a moment.
    #[serde(skip)]
    pub dropped_at: Option<Nanos>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SourceReport {
    pub source: Party,
    pub rule: String,
    /// `destination` or `interface`, where that is what `source` holds.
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
    /// DNS queries that were answered so.
    pub truncated: u64,
    /// Those of a whole replay, or those going on, where the command has watched for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub floods: Vec<FloodReport>,
    /// Whether outgoing frames are decided, or ever were.
    #[serde(skip)]
    pub has_outgoing: bool,
    pub interfaces: Vec<InterfaceReport>,
    pub groups: Vec<GroupReport>,
    pub rules: Vec<RuleReport>,
    pub sources: Vec<SourceReport>,
    pub bans: Vec<BanReport>,
    pub table: TableReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetReport>,
    /// Seconds until a change that is on trial is undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial_ends_in: Option<f64>,
}

impl Report {
    /// Its `mode`, where it is of a capture.
    pub const REPLAY: &str = "replay";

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
