//! The programs and their maps: reading the policy in force, and replacing it in one step.

pub mod admitter;
pub mod change;
mod commit;
pub mod document;
mod handover;
pub mod maps;
mod migration;
pub mod open;
mod prepare;
pub mod program;
pub mod state;
pub mod stored;
pub mod waits;
