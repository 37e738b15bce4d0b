//! Finds what stands in shaper's way, without changing anything.

mod cookies;
mod finding;
mod fleet;
mod gaps;
mod interface;
mod lockout;
mod machine;

pub use finding::{Finding, Grade};
pub use fleet::without_fleet;
pub use gaps::{Setup, new_gaps, on_moving};
pub use interface::interface;
pub use lockout::{exposures, lockouts, policy_lockouts, rule_lockout};
pub use machine::machine;
