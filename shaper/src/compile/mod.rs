//! Turns a policy into what the decision core reads. It serves the kernel and `replay` alike.

mod blocks;
mod built_in;
mod candidate;
mod classes;
mod clauses;
pub mod directory;
mod features;
mod fields;
pub mod filters;
mod groups;
pub mod ids;
pub mod interfaces;
pub mod lists;
pub mod plans;
mod ranges;
mod rules;
pub mod terms;
mod unreachable;
mod warnings;

pub use blocks::BlockArray;
pub use candidate::rules_for;
pub use features::{features_for, features_of};
pub use rules::{check, compile, differ_only_in_limits, move_rules};
