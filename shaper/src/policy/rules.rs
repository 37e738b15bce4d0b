//! A whole policy: its rules by name, and its lists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use shaper_common::abi::Direction;

use super::edit::Edits;
use super::item::{Fields, Item};
use super::key::Key;
use super::name::DEFAULT;
use super::prefix::Prefixes;
use super::rule::Rule;
use super::shrinkage::Edition;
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
///
/// Copies share their rules until one is changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules(Arc<BTreeMap<String, Arc<Rule>>>);

impl Default for Rules {
    fn default() -> Self {
        Self(Arc::new([(DEFAULT.to_owned(), Arc::default())].into()))
    }
}

impl FromIterator<(String, Arc<Rule>)> for Rules {
    fn from_iter<I: IntoIterator<Item = (String, Arc<Rule>)>>(rules: I) -> Self {
        let mut rules = BTreeMap::from_iter(rules);
        rules.entry(DEFAULT.to_owned()).or_default();
        Self(rules.into())
    }
}

impl std::ops::Deref for Rules {
    type Target = BTreeMap<String, Arc<Rule>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Rules {
    pub fn get(&self, name: &str) -> Option<&Rule> {
        self.0.get(name).map(|rule| &**rule)
    }

    pub fn insert(&mut self, name: String, rule: Rule) -> Result<()> {
        Arc::make_mut(&mut self.0).insert(name, rule.into());
        check_rule_count(self.0.len())
    }

    /// Removes a rule; `default` loses its limits instead.
    pub fn remove(&mut self, name: &str) -> Option<Arc<Rule>> {
        let rules = Arc::make_mut(&mut self.0);
        match name {
            DEFAULT => rules.insert(DEFAULT.to_owned(), Arc::default()),
            _ => rules.remove(name),
        }
    }

    /// A rule as it would be with the given fields changed. It need not exist.
    pub fn edited(&self, name: &str, edits: &Edits) -> Result<Rule> {
        let mut rule = self.get(name).cloned().unwrap_or_default();
        rule.edit(name, edits)?;
        Ok(rule)
    }

    /// Creates a rule, or changes the given fields of one.
    pub fn edit(&mut self, name: &str, edits: &Edits) -> Result<()> {
        self.insert(name.to_owned(), self.edited(name, edits)?)
    }

    /// An item as it is stored; none if there is no such item.
    pub fn written(&self, item: &Item) -> Option<Fields> {
        self.get(&item.name).map(Rule::to_fields)
    }

    /// Puts stored items in, or with no fields takes them out. If it fails, nothing has changed.
    pub fn replace<'i>(
        &mut self,
        items: impl IntoIterator<Item = (&'i Item, Option<Fields>)>,
    ) -> Result<()> {
        let mut new = self.clone();
        for (item, fields) in items {
            match fields {
                Some(fields) => {
                    let fields = fields.iter().map(|(key, texts)| (&**key, &**texts));
                    new.insert(item.name.clone(), Rule::from_fields(fields)?)?
                }
                None => drop(new.remove(&item.name)),
            }
        }
        *self = new;
        Ok(())
    }

    /// Gives these keys of an item what they had `before`.
    pub fn restore(&mut self, item: &Item, before: &Fields, keys: &BTreeSet<String>) -> Result<()> {
        let edit =
            |key: &String| Some((Key::named(key)?, before.get(key).cloned().unwrap_or_default()));
        self.edit(&item.name, &keys.iter().filter_map(edit).collect())
    }

    /// The items that `new` has otherwise.
    pub fn differences(&self, new: &Self) -> Vec<Item> {
        let names = self.keys().filter(|name| !new.contains_key(*name)).chain(new.keys());
        names
            .filter(|name| self.0.get(*name) != new.0.get(*name))
            .map(|name| Item::rule(name))
            .collect()
    }

    pub fn prefix_count(&self) -> usize {
        self.0.values().map(|rule| rule.source.len() + rule.destination.len()).sum()
    }

    /// Those that hold across a fleet.
    pub fn of_fleet(&self) -> impl Iterator<Item = (&str, &Rule)> {
        self.0.iter().filter(|(_, rule)| rule.fleet).map(|(name, rule)| (&**name, &**rule))
    }

    /// Each of a fleet's totals is work for its store, four times a second and for every member.
    pub fn check_fleet(&self) -> Result<()> {
        let totals = self.of_fleet().flat_map(|(_, rule)| [&rule.total_rate, &rule.out_total_rate]);
        require!(
            totals.filter(|total| !total.is_empty()).count() <= 256,
            "at most 256 totals may hold across a fleet: leave out fleet in the other rules"
        );
        Ok(())
    }

    pub fn has_outgoing_limit(&self) -> bool {
        self.0.values().any(|rule| rule.has_limit(Direction::Out))
    }
}

/// What a policy file holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub rules: Rules,
    pub allow: Prefixes,
    pub deny: Prefixes,
    /// The lists and tables that it was read from.
    pub editions: Vec<Edition>,
}
