//! Turns a policy into what the decision core reads. It serves the kernel and `replay` alike.

mod blocks;
mod built_in;
mod candidate;
mod classes;
mod clauses;
mod fields;
pub mod ids;
pub mod lists;
mod ranges;
pub mod rule;
mod rules;
mod warnings;

pub use blocks::BlockArray;
pub use candidate::rules_for;
pub use rules::{check, compile, drafts, features_for, features_of, retuned};
