//! What has happened to frames, for an attachment and for a replay alike.
//!
//! A [`Report`] serialises to the JSON of `--json`, whose keys are a promise to scripts.

mod collect;
pub mod flood;
mod model;
pub mod text;

pub use collect::{Snapshot, counters_of, source_name, states_of};
pub use model::{
    BanReport, Counts, QueueReport, Report, SourceCounts, SourceReport, Tally, seconds,
};
