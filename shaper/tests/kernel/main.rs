//! The real program in the real kernel. Each test makes its own network, and says what it needs:
//! `cargo xtask test` reads that, and runs it as root.

#[path = "../support/mod.rs"]
mod support;

mod accuracy;
mod attaching;
mod bans;
mod changes;
mod clocked;
mod cookies;
mod details;
mod detours;
mod faults;
mod floods;
mod following;
mod frames;
mod hooks;
mod link;
mod lists;
mod merging;
mod monitors;
mod networks;
mod observing;
mod order;
mod outgoing;
mod portions;
mod queues;
mod recipes;
mod remembering;
mod replies;
mod routing;
mod serving;
mod sessions;
mod sets;
mod shrinking;
mod stacks;
mod subscribers;
mod takeover;
mod telling;
mod ticks;
mod tiers;
mod trials;
mod truncation;
