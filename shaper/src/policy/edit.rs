//! Changes some fields of a rule, and leaves the rest.

use anyhow::{Context, Result};

use super::check::Unused;
use super::fields::is_none;
use super::item::{Item, Kind};
use super::key::{Key, KeySet};
use super::notes::Notes;
use super::prefix::Prefixes;
use super::rule::Rule;

/// The fields that a command gives.
#[derive(Default)]
pub struct Edits {
    /// Each as it is to be.
    pub values: Rule,
    pub keys: KeySet,
    /// Those that go back to the plan's value.
    unset: KeySet,
}

impl Edits {
    /// Reads a field as [`Rule::set`] does.
    pub fn set(&mut self, key: Key, texts: &[impl AsRef<str>]) -> Result<Notes> {
        self.keys.set(key, true);
        self.unset.set(key, is_none(texts));
        self.values.set(key, texts).with_context(|| format!("--{key}"))
    }

    /// For one of [`Key::FROM_FILES`].
    pub fn add_prefixes(&mut self, key: Key, prefixes: &Prefixes) {
        self.keys.set(key, true);
        self.values.add_prefixes(key, prefixes);
    }
}

impl Rule {
    /// Changes the given fields, and has the rule linked. An older field that is then without a use is
    /// cleared, with a note. One that is cleared is the plan's again.
    pub(super) fn edit(
        &mut self,
        item: &Item,
        edits: &Edits,
        link: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Notes> {
        let (names_algorithm, mut notes) = (edits.keys.has(Key::Algorithm), Notes::default());
        for key in edits.keys.keys() {
            self.copy(key, &edits.values);
            self.origins.note_written(key, self.has(key) || edits.unset.has(key));
        }
        link(self)?;
        for &key in Key::ALL.iter().filter(|&&key| !edits.keys.has(key) && item.kind != Kind::Plan)
        {
            let unused = self.clear_unused(key, names_algorithm);
            notes.extend(unused.map(|it| format!("{key} {} is cleared: {}", it.text, it.why)));
        }
        self.fault(item, names_algorithm).map_or(Ok(notes), |(_, error)| Err(error))
    }

    /// Gives what it has cleared.
    pub(super) fn clear_unused(&mut self, key: Key, names_algorithm: bool) -> Option<Unused> {
        let (unused, origins) = (self.unused(key, names_algorithm)?, self.origins);
        let rest = Vec::from_iter(self.get(key).into_iter().filter(|text| *text != unused.text));
        if self.set(key, &rest).is_err() || self.unused(key, names_algorithm).is_some() {
            self.clear(key);
        }
        self.origins = origins;
        Some(unused)
    }

    /// For one of [`Key::FROM_FILES`].
    pub(super) fn add_prefixes(&mut self, key: Key, prefixes: &Prefixes) {
        let own = if key == Key::Source { &mut self.source } else { &mut self.except };
        *own = own.iter().chain(prefixes.iter()).copied().collect();
    }
}
