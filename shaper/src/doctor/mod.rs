//! Finds what stands in shaper's way, without changing anything.

mod finding;
mod interface;
mod machine;

pub use finding::{Finding, Grade};
pub use interface::interface;
pub use machine::machine;
