//! How an interface stands with its fleet.

use std::fmt;

use serde::Serialize;
use shaper_common::abi::{Fleet, Nanos};

use crate::policy::{Rules, counted};

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct FleetReport {
    /// Those that were reporting when the store last answered, this one included.
    pub members: u64,
    pub connected: bool,
    /// Those that have stopped reporting, and for which an equal share is kept.
    pub silent: u64,
    /// Whether `serve --fleet` is running.
    pub served: bool,
    /// Seconds, for the latest answer.
    pub round_trip: f64,
    /// The rules that some other member has otherwise.
    pub differing_rules: u64,
    #[serde(skip)]
    pub failures: u64,
    #[serde(skip)]
    pub ignored: u64,
    /// Whether any store has ever answered, and so whether totals are divided.
    #[serde(skip)]
    pub has_joined: bool,
}

impl FleetReport {
    /// None where neither a rule nor `serve` has to do with a fleet.
    pub fn of(fleet: &Fleet, rules: &Rules, now: Nanos) -> Option<Self> {
        let served = now < fleet.served_until.get();
        (served || rules.of_fleet().next().is_some()).then(|| Self {
            members: fleet.members.get().max(1),
            connected: served && fleet.is_connected.get() != 0,
            silent: fleet.silent.get(),
            served,
            round_trip: (fleet.round_trip_ns.get() / 1000) as f64 / 1e6,
            differing_rules: fleet.disputed_rules.get(),
            failures: fleet.failures.get(),
            ignored: fleet.ignored.get(),
            has_joined: fleet.members.get() != 0,
        })
    }

    /// A few words, for a headline.
    pub fn health(&self) -> &'static str {
        match self {
            Self { connected: true, .. } => "connected",
            Self { served: true, .. } => "store unreachable",
            Self { has_joined: true, .. } => "serve stopped",
            _ => "not joined",
        }
    }
}

impl fmt::Display for FleetReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let members = counted(self.members, "member", "members");
        if self.connected {
            write!(f, "{members}, and the store answers in {:.1} ms", self.round_trip * 1e3)?;
            if self.silent > 0 {
                write!(
                    f,
                    "; an equal share is kept for {} more that stopped reporting",
                    self.silent
                )?;
            }
            return Ok(());
        }
        f.write_str(match self.served {
            true => "the store does not answer, and the log of `shaper serve` says why",
            false => "no `shaper serve --fleet` is running",
        })?;
        match self.has_joined {
            true => {
                write!(f, "; totals fall to an equal share among {}", self.members + self.silent)
            }
            false => write!(f, "; rules with fleet limit this machine by itself"),
        }
    }
}
