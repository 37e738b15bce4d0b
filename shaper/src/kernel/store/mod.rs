//! The programs and their maps: reading the policy in force, and replacing it in one step.

pub mod admitter;
mod arrays;
mod bans;
pub mod change;
mod commit;
pub mod document;
mod handover;
mod identities;
mod loaded;
mod loading;
pub mod maps;
mod meters;
mod migration;
pub mod notes;
mod object;
pub mod open;
mod prepare;
pub mod program;
pub mod retune;
pub mod roster;
mod sizes;
pub mod state;
pub mod stored;
mod tables;
pub mod waits;
