//! What an operator asks for. Nothing here knows of the kernel.
//!
//! Flags, policy files, `show` and the stored policy all go through one [`Rule`], by [`Key`].

mod check;
mod describe;
pub mod file;
mod key;
mod limits;
pub mod lists;
mod matching;
mod number;
pub mod prefix;
mod rate;
mod rule;
mod size;
mod span;

use std::collections::BTreeMap;

use anyhow::Result;
pub use describe::{changes, describe};
pub use key::{Form, Key};
pub use limits::{Allowance, Limit};
pub use matching::{Ports, Protocol};
pub use number::counted;
use prefix::Prefixes;
pub use rate::{Rate, Rates};
pub use rule::{Algorithm, Edits, Rule};
pub use span::Span;

use crate::error::{quoted, require};

pub const DEFAULT: &str = "default";
/// The rules that shaper itself provides.
pub const BUILT_IN: [&str; 3] = ["allow", "deny", "link"];

pub const MAX_RULES: usize = 65_536;
pub const MAX_PREFIXES: usize = 4_000_000;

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
        require!(
            self.0.len() <= MAX_RULES + 1,
            "a policy may have at most 65,536 rules: give sources with the same limits one rule"
        );
        Ok(())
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

pub fn check_prefix_count(count: usize) -> Result<()> {
    require!(
        count <= MAX_PREFIXES,
        "an interface may have at most 4,000,000 prefixes: merge neighbours, or drop a list"
    );
    Ok(())
}

/// Checks the name of a rule or a list. Its few characters are plain text in every output.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/".contains(c);
    require!(
        (1..=64).contains(&name.len()) && name.chars().all(is_plain) && !name.starts_with('-'),
        "invalid name {}: use up to 64 letters, digits and _ - . : /, not starting with -",
        quoted(name)
    );
    Ok(())
}

/// The name that a rule goes by. A prefix has one spelling, and so has `default`.
pub fn rule_name(text: &str) -> Result<String> {
    let name = text.trim();
    check_name(name)?;
    let lower = name.to_ascii_lowercase();
    require!(
        !BUILT_IN.contains(&&*lower),
        "the rule name \"{name}\" is taken by a built-in rule: choose another"
    );
    Ok(match prefix::parse_one(name) {
        _ if lower == DEFAULT => lower,
        Some(prefix) => prefix::Shown(prefix.trunc()).to_string(),
        None => name.to_owned(),
    })
}
