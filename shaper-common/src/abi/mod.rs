//! What lies in the maps: plain data, and the names of its bits.
//!
//! A change to any type or constant here needs a new [`LAYOUT_VERSION`], and `cargo xtask lint` fails
//! without one.

pub(crate) mod bits;
mod block;
mod cookies;
mod counters;
mod cpu;
mod direction;
mod fleet;
mod head;
mod memory;
mod packet;
mod profile;
mod queue;
mod rule;
mod shared;
mod slot;
mod source;
mod time;
mod traits;
mod verdict;

pub use block::*;
pub use cookies::*;
pub use counters::*;
pub use cpu::*;
pub use direction::*;
pub use fleet::*;
pub use head::*;
pub use memory::*;
pub use packet::*;
pub use profile::*;
pub use queue::*;
pub use rule::*;
pub use shared::*;
pub use slot::*;
pub use source::*;
pub use time::*;
pub use traits::*;
pub use verdict::*;
