//! The work that most frames skip. Each function here is one of the [`super::Subprograms`], and those
//! with no result give zero.

mod addresses;
mod cache;
mod counting;
mod queue;
mod regulate;
mod sources;

pub use addresses::{follow_link, match_source};
pub use cache::{begin_tick, load_rule, note_refusal};
pub use counting::{count_in_detail, count_shared, flush_drops};
pub use queue::enqueue;
pub use regulate::{Ruling, regulate};
pub use sources::{admit, note_offence, refresh_source, refresh_subnet, refund};
