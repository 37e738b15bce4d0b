//! The real program in the real kernel. These tests need root, and each makes its own network.
//! Those marked `ignore` need what only `cargo xtask vm` is sure to provide.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod accuracy;
mod attaching;
mod bans;
mod changes;
mod clocked;
mod cookies;
mod details;
mod faults;
mod floods;
mod frames;
mod hooks;
mod lists;
mod observing;
mod outgoing;
mod queues;
mod replies;
mod routing;
mod serving;
mod stacks;
mod subscribers;
mod takeover;
mod ticks;
mod trials;
