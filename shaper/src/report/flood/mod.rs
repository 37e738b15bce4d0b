//! Says what a flood is: how hard it hits, what it looks like, whom it hurts, and what would stop it.

mod account;
mod conditions;
mod signature;

pub use account::{Account, Established, Frames};
pub use signature::Signature;
