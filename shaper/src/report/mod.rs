//! What has happened to frames, for an attachment and for a replay alike.
//!
//! A [`Report`] serialises to the JSON of `--json`, whose keys are a promise to scripts.

mod collect;
mod counts;
mod fleet;
pub mod flood;
mod groups;
mod model;
mod states;
pub mod text;
pub mod watch;

pub use collect::{Snapshot, source_name};
pub use counts::{Counts, Reasons, Tally, short};
pub use fleet::FleetReport;
pub use groups::carry_groups;
pub use model::{
    BanReport, InterfaceReport, Party, QueueReport, Report, RuleCounts, SourceCounts, SourceReport,
    seconds,
};
pub use states::{States, counters_of, states_of};
