//! What lies in the maps: plain data, and the names of its bits.
//!
//! A change to any type or constant here needs a new [`LAYOUT_VERSION`], and `cargo xtask lint` fails
//! without one.

pub mod bits;
mod block;
mod cache;
mod counters;
mod cpu;
mod direction;
mod directory;
mod features;
mod filter;
mod fingerprint;
mod fleet;
mod group;
mod head;
mod interfaces;
mod memory;
mod packet;
mod plan;
mod profile;
mod queue;
mod rule;
mod shared;
mod slot;
mod sockets;
mod source;
mod state;
mod time;
mod verdict;

pub use block::*;
pub use cache::*;
pub use counters::*;
pub use cpu::*;
pub use direction::*;
pub use directory::*;
pub use features::*;
pub use filter::*;
pub use fingerprint::*;
pub use fleet::*;
pub use group::*;
pub use head::*;
pub use interfaces::*;
pub use memory::*;
pub use packet::*;
pub use plan::*;
pub use profile::*;
pub use queue::*;
pub use rule::*;
pub use shared::*;
pub use slot::*;
pub use sockets::*;
pub use source::*;
pub use state::*;
pub use time::*;
pub use verdict::*;
