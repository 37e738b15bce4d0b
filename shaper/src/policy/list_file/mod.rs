//! List files as they are published. A list is read by what it holds, whoever made it.
//!
//! | Module | Job |
//! | --- | --- |
//! | `entry` | The ways in which a field spells an address, a prefix or a range |
//! | `cells`, `row` | From text to the fields of a row, and from those to its entries |
//! | `dumps` | Rows of `ipset save`, of the registries, and of numbers |
//! | `lines`, `shapes` | A whole file of rows, and what only the whole shows |
//! | `json_events`, `json_picks`, `json` | The same for JSON |
//! | `only` | Which entries are wanted |
//! | `sense` | Entries that are marked as the opposite of the others |

mod cells;
mod dumps;
mod entry;
mod json;
mod json_events;
mod json_picks;
mod lines;
mod only;
mod row;
mod sense;
mod shapes;

use anyhow::Result;

use self::only::Only;
use super::prefix::Reader;
use super::shrinkage::MaxRemoved;
use crate::error::{quoted, require};

/// How to read a list.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub only: Only,
    pub max_removed: MaxRemoved,
    /// Whether it only adds to a list or takes from one, so that an empty file lifts nothing.
    pub is_partial: bool,
    /// Whether its entries are given a lifetime.
    pub lapses: bool,
}

impl Reader {
    /// Adds a list file's text, and says how many prefixes that gave. `name` is for messages.
    pub fn add_list(&mut self, text: &str, name: &str, reading: &Reading) -> Result<usize> {
        let before = self.count();
        match text.trim_start().starts_with(['{', '[']) {
            true => json::read(text, name, reading, self)?,
            false => lines::read(text, name, reading, self)?,
        }
        for (value, is_found) in reading.only.findings() {
            *self.sought.entry(value.to_owned()).or_default() |= is_found;
        }
        let count = self.count() - before;
        if count == 0 && !reading.max_removed.allows_empty() {
            require!(
                reading.only.is_empty(),
                "{name} has no entry with {} as a whole field: check the file, and the spelling in `only`",
                Vec::from_iter(reading.only.values().map(quoted)).join(" or ")
            );
            require!(
                reading.is_partial,
                "{name} is empty of entries: check its download, or set max-removed to 100% if it may be"
            );
        }
        Ok(count)
    }
}
