//! The work that most frames skip. Each function here is one of the [`super::Subprograms`], and those
//! with no result give zero.

mod addresses;
mod cache;
mod cookies;
mod counting;
mod queue;
mod regulate;
mod sources;
mod total;

pub use addresses::{follow_link, match_source};
pub use cache::{add_to_profile, begin_tick, load_rule};
pub use cookies::{accept_cookie, fills_queue, note_cookie};
pub use counting::{count_in_detail, count_shared, flush_drops};
pub use queue::enqueue;
pub use regulate::{Ruling, regulate};
pub use sources::{
    admit, establish, note_offence, refresh_source, refresh_subnet, refund, surcharge,
};
pub use total::{Weighing, charge_opening, depth_share_of, note_refusal, weigh};
