//! Names of interfaces, and patterns in which `*` stands for anything.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

use super::key::check_value_count;
use crate::error::{quoted, require};

/// Linux has no longer one, alternative names included.
const LONGEST: usize = 127;

/// Sorted, so that one set has one spelling.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interfaces(Vec<String>);

impl Interfaces {
    /// Each text may be a list with commas.
    pub fn parse(texts: &[&str]) -> Result<Self> {
        let items = texts.iter().flat_map(|text| text.split(',')).map(str::trim);
        check_value_count(items.clone().count())?;
        let mut names = Vec::new();
        for name in items {
            let is_foreign = |c: char| c.is_whitespace() || c.is_control() || "/:".contains(c);
            require!(
                (1..=LONGEST).contains(&name.len()) && !name.contains(is_foreign),
                "invalid interface {}: write names or patterns, as in eth0,eth1 or 'vnet*'",
                quoted(name)
            );
            names.push(name.to_owned());
        }
        names.sort();
        names.dedup();
        Ok(Self(names))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn texts(&self) -> &[String] {
        &self.0
    }

    /// Those that are no patterns.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str).filter(|name| !name.contains('*'))
    }

    pub fn has_pattern(&self) -> bool {
        self.names().count() < self.0.len()
    }

    /// None at all is any interface.
    pub fn admit(&self, name: &str) -> bool {
        let fits = |it: &String| match it.contains('*') {
            true => WildMatchPattern::<'*', '\0'>::new(it).matches(name),
            false => it == name,
        };
        self.is_empty() || self.0.iter().any(fits)
    }

    /// Whether one has a name or a pattern that the other admits.
    pub fn overlap(&self, other: &Self) -> bool {
        self.0.iter().any(|it| other.admit(it)) || other.0.iter().any(|it| self.admit(it))
    }
}

impl fmt::Display for Interfaces {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.join(","))
    }
}
