//! How long a frame may have to wait in a queue.

use std::time::Duration;

use anyhow::Result;
use shaper_common::abi::{Direction, Unit};

use crate::error::require;
use crate::policy::{Queue, Rule, Rules};

/// The longest that a frame may have to wait. fq can look 71 minutes ahead.
pub const LONGEST_WAIT: Duration = Duration::from_hours(1);

/// Refuses a rule whose frames could have to wait longer than fq can hold them.
pub fn check_waits(rules: &Rules) -> Result<()> {
    // An automatic queue is never that long.
    let is_sized = |rule: &Rule| matches!(rule.queue, Queue::Sized(_)) && !rule.monitor;
    for (name, rule) in rules.iter().filter(|(_, rule)| is_sized(rule)) {
        let limits = Direction::BOTH.map(|way| Unit::BOTH.map(|unit| rule.limit(way, unit)));
        for limit in limits.as_flattened().iter().flatten() {
            require!(
                limit.longest_wait_ns() <= LONGEST_WAIT.as_nanos() as f64,
                "the queue of rule {name} is out of range at {}: a frame can wait an hour at most, so shorten it",
                limit.rate
            );
        }
    }
    Ok(())
}
