//! Compiles allowed and denied prefixes.

use std::collections::BTreeMap;

use anyhow::Result;
use shaper_common::select::{Deadlines, Index, listed};
use shaper_common::time::Nanos;

use super::Blob;
use super::ranges::flatten;
use crate::policy::lists::{Action, Lists, Timed};

pub fn lasting(lists: &Lists) -> Result<(Blob, Index)> {
    let entries = |action| {
        lists
            .of(action)
            .flat_map(move |(_, prefixes)| prefixes.iter().map(move |&prefix| (prefix, action)))
    };
    let ranges = flatten(
        Action::BOTH.into_iter().flat_map(entries).collect(),
        listed::NO,
        |around, same| {
            let is_allowed = around == listed::ALLOWED
                || same.iter().any(|(_, action)| *action == Action::Allow);
            Ok(if is_allowed { listed::ALLOWED } else { listed::DENIED })
        },
    )?;
    let mut blob = Blob::default();
    let index = blob.push_trees(ranges);
    Ok((blob, index))
}

pub fn timed(timed: &Timed) -> Result<(Blob, Index)> {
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
    let mut blob = Blob::default();
    blob.push_all(&records);
    let index = blob.push_trees(ranges);
    Ok((blob, index))
}
