//! Changes some fields of a rule, and leaves the rest.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::key::Key;
use super::rule::Rule;

/// The fields that a command gives, as text.
pub type Edits = BTreeMap<Key, Vec<String>>;

impl Rule {
    /// Changes the given fields. An older one that they leave without a use is cleared, with a note.
    pub(super) fn edit(&mut self, name: &str, edits: &Edits) -> Result<()> {
        let names_algorithm = edits.contains_key(&Key::Algorithm);
        for (&key, texts) in edits {
            self.set(key, texts).with_context(|| format!("--{key}"))?;
        }
        for &key in Key::ALL.iter().filter(|key| !edits.contains_key(key) && !key.matches()) {
            if let Some(unused) = self.unused(key, names_algorithm) {
                log::info!("{key} {} is cleared: {}", unused.text, unused.why);
                let rest: Vec<_> =
                    self.get(key).into_iter().filter(|text| *text != unused.text).collect();
                self.set(key, &rest)?;
                if self.unused(key, names_algorithm).is_some() {
                    self.set(key, &["none"])?;
                }
            }
        }
        self.fault(name, names_algorithm).map_or(Ok(()), |(_, error)| Err(error))
    }
}
