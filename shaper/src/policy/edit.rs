//! Changes some fields of a rule, and leaves the rest.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::check::Unused;
use super::item::{Item, Kind};
use super::key::{Form, Key};
use super::rule::Rule;

/// The fields that a command gives, as text.
pub type Edits = BTreeMap<Key, Vec<String>>;

impl Rule {
    /// Changes the given fields, and has the rule linked. An older field that is then without a use is
    /// cleared, with a note. One that is cleared is the plan's again.
    pub(super) fn edit(
        &mut self,
        item: &Item,
        edits: &Edits,
        link: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let names_algorithm = edits.contains_key(&Key::Algorithm);
        for (&key, texts) in edits {
            self.set(key, texts).with_context(|| format!("--{key}"))?;
            let is_none = texts.iter().all(|text| text.trim().eq_ignore_ascii_case("none"));
            if is_none && key.form() != Form::Switch {
                self.origins.cleared.set(key, false);
            }
        }
        link(self)?;
        for &key in
            Key::ALL.iter().filter(|key| !edits.contains_key(key) && item.kind != Kind::Plan)
        {
            if let Some(unused) = self.clear_unused(key, names_algorithm) {
                log::info!("{key} {} is cleared: {}", unused.text, unused.why);
            }
        }
        self.fault(item, names_algorithm).map_or(Ok(()), |(_, error)| Err(error))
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

    /// Empties a field, and leaves where it came from as it is.
    pub(super) fn clear(&mut self, key: Key) {
        let origins = self.origins;
        self.set(key, &["none"]).expect("every field can be empty");
        self.origins = origins;
    }
}
