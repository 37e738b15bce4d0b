//! Says what a flood is: how hard it hits, what it looks like, whom it hurts, and what would stop it.

mod account;
mod conditions;
mod signature;

pub use account::{Established, FloodReport, Frames};
pub use signature::Signature;
