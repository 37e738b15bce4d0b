//! Compiles allowed and denied prefixes.

use std::collections::BTreeMap;

use anyhow::Result;
use shaper_common::abi::{Deadlines, Nanos, RuleId, Trees};

use super::blocks::BlockArray;
use super::ranges::flatten;
use crate::policy::lists::{Action, Lists, Timed};

pub fn lasting(lists: &Lists) -> Result<(BlockArray, Trees)> {
    let entries = |action| {
        lists
            .of(action)
            .flat_map(move |(_, prefixes)| prefixes.iter().map(move |&prefix| (prefix, action)))
    };
    let ranges = flatten(
        Action::BOTH.into_iter().flat_map(entries).collect(),
        RuleId::DEFAULT.0,
        |around, same| {
            let is_allowed = around == RuleId::ALLOW.0
                || same.iter().any(|(_, action)| *action == Action::Allow);
            Ok(if is_allowed { RuleId::ALLOW.0 } else { RuleId::DENY.0 })
        },
    )?;
    let mut blocks = BlockArray::default();
    let trees = blocks.push_trees(ranges);
    Ok((blocks, trees))
}

pub fn timed(timed: &Timed) -> Result<(BlockArray, Trees)> {
    let entries = |action| {
        timed[action]
            .values()
            .flatten()
            .map(move |(&prefix, &until)| (prefix, (action, Nanos(until))))
    };
    let mut records = vec![Deadlines::default()];
    let mut numbers = BTreeMap::new();
    let ranges =
        flatten(Action::BOTH.into_iter().flat_map(entries).collect(), 0, |around, same| {
            let mut deadlines = records[around as usize];
            for &(_, (action, until)) in same {
                let latest = if action == Action::Allow {
                    &mut deadlines.allowed_until
                } else {
                    &mut deadlines.denied_until
                };
                *latest = until.max(*latest);
            }
            Ok(*numbers.entry(deadlines).or_insert_with(|| {
                records.push(deadlines);
                records.len() as u32 - 1
            }))
        })?;
    let mut blocks = BlockArray::default();
    blocks.push_all(&records);
    let trees = blocks.push_trees(ranges);
    Ok((blocks, trees))
}
