//! A frame's way, from its bytes to a counted verdict. [`decide`] runs the stages in order, and none
//! of them calls the next.
//!
//! | Stage | Question |
//! | --- | --- |
//! | `tick` | What time is it, and which policy is in force? |
//! | `parse` | Who sent the frame, to which port, and how large is it? |
//! | `classify` | Which list or rule takes it? |
//! | `sockets` | Is it a reply, or does it return a SYN cookie? |
//! | `look_up` | What do we remember of its source? |
//! | `judge` | Does it fit every limit? Only then is any charged. |
//! | `count` | Where is the outcome counted? |
//!
//! What only some frames need is in [`rare`], behind [`Subprograms`]. [`Attempt`] says how the
//! others are spared even the jumps over it.

mod attempt;
mod classify;
mod count;
mod decide;
mod input;
mod judge;
mod look_up;
mod parse;
pub mod rare;
mod sockets;
mod subprograms;
mod tick;

pub use attempt::Attempt;
pub use decide::decide;
pub use input::{Cookie, Hook, Input, Sockets, parse_fully, read_traits, size_of_segments};
pub use subprograms::Subprograms;
