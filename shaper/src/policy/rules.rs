//! A whole policy: its rules by name, and its lists.

use std::collections::BTreeMap;

use anyhow::Result;

use super::edit::Edits;
use super::name::DEFAULT;
use super::prefix::Prefixes;
use super::rule::Rule;
use crate::error::require;

pub const MAX_RULES: usize = 65_536;

/// The count includes [`DEFAULT`].
pub fn check_rule_count(count: usize) -> Result<()> {
    require!(
        count <= MAX_RULES + 1,
        "a policy may have at most 65,536 rules: give sources with the same limits one rule"
    );
    Ok(())
}

/// Rules by name. [`DEFAULT`] is always among them.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules(BTreeMap<String, Rule>);

impl Default for Rules {
    fn default() -> Self {
        Self([(DEFAULT.to_owned(), Rule::default())].into())
    }
}

impl std::ops::Deref for Rules {
    type Target = BTreeMap<String, Rule>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Rules {
    pub fn insert(&mut self, name: String, rule: Rule) -> Result<()> {
        self.0.insert(name, rule);
        check_rule_count(self.0.len())
    }

    /// Removes a rule; `default` loses its limits instead.
    pub fn remove(&mut self, name: &str) -> Option<Rule> {
        match name {
            DEFAULT => self.0.insert(DEFAULT.to_owned(), Rule::default()),
            _ => self.0.remove(name),
        }
    }

    /// Creates a rule, or changes the given fields of one.
    pub fn edit(&mut self, name: &str, edits: &Edits) -> Result<()> {
        let mut rule = self.0.get(name).cloned().unwrap_or_default();
        rule.edit(edits)?;
        rule.check(name)?;
        self.insert(name.to_owned(), rule)
    }

    pub fn prefix_count(&self) -> usize {
        self.0.values().map(|rule| rule.source.len()).sum()
    }
}

/// What a policy file holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub rules: Rules,
    pub allow: Prefixes,
    pub deny: Prefixes,
}
