//! A frame's way, from its bytes to a counted verdict. [`decide`] runs the stages in order, and none
//! of them calls the next.
//!
//! | Stage | Question |
//! | --- | --- |
//! | `tick` | What time is it, which policy is in force, and how do its rules stand? |
//! | `parse` | Who sent the frame, to which port, and how large is it? |
//! | `classify` | Which list or rule takes it? |
//! | `look_up` | What do we remember of its source? |
//! | `judge` | Does it fit every limit? Only then is any charged. |
//! | `count` | Where is the outcome counted? |
//!
//! `groups` is the part of `judge` for a rule with a parent. `sockets` comes in where a rule has `pass-replies`, `syn-cookies` or `dns-truncate`. The kernel's programs try
//! [`decide_quickly`] first, which takes the same steps where none of them has anything to bring up to date.

mod classify;
mod count;
mod decide;
mod groups;
mod input;
mod judge;
mod look_up;
mod parse;
mod quick;
mod sockets;
pub mod subprograms;
mod tick;

pub use classify::Classified;
pub use decide::decide;
pub use input::{Input, Proof, Sockets, full_segment, size_of_segments};
pub use parse::parse;
pub use quick::decide_quickly;
pub use subprograms::Subprograms;
