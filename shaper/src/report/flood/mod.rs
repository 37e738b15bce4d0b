//! Says what a flood is: how hard it hits, what it looks like, whom it hurts, and what would stop it.

mod account;
mod conditions;
mod signature;
mod watch;

pub use account::Account;
pub use signature::Signature;
pub use watch::{News, Watch};
