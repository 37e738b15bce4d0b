//! Tests that need no root and no kernel: spellings, policy files, replay, models and simulations.

#[path = "../support/mod.rs"]
mod support;

mod algorithms;
mod bulk;
mod calendar;
mod captures;
mod choice;
mod cpus;
mod crowds;
mod details;
mod directions;
mod exceptions;
mod exports;
mod groups;
mod inputs;
mod models;
mod mutations;
mod names;
mod published;
mod recipes;
mod sharing;
mod simulations;
mod suggestions;
mod tables;
mod traffic;
mod warming;

use std::time::Duration;

use shaper::internals::{Engine, Policy, Record, parse_policy};
use shaper_common::abi::Verdict;
use shaper_common::packet::Framing;

fn policy(text: &str) -> anyhow::Result<Policy> {
    parse_policy(text, "policy.toml", |_, _| Ok(())).map(|(policy, _)| policy)
}

/// The verdict on a frame that was `length` bytes long, and its delay.
fn judge(engine: &mut Engine, time_ns: u64, data: &[u8], length: u32) -> (Verdict, Duration) {
    let judged = engine.judge(&Record {
        time: Some(Duration::from_nanos(time_ns)),
        framing: Framing::Ethernet,
        length,
        data,
    });
    (judged.verdict, judged.delay())
}
