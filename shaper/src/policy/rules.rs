//! A whole policy: its rules, groups and plans by name, and its lists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use shaper_common::abi::{Direction, MAX_GROUPS};

use super::edit::Edits;
use super::item::{Fields, Item, Kind};
use super::key::Key;
use super::linking::Linker;
use super::name::DEFAULT;
use super::notes::Notes;
use super::prefix::Prefixes;
use super::rule::Rule;
use super::shrinkage::Edition;
use crate::error::require;

pub const MAX_RULES: usize = 65_536;

/// The count of rules includes [`DEFAULT`].
pub fn check_count(kind: Kind, count: usize) -> Result<()> {
    match kind {
        Kind::Rule => require!(
            count <= MAX_RULES + 1,
            "a policy may have at most 65,536 rules: give sources with the same limits one rule"
        ),
        _ => require!(
            count <= MAX_GROUPS,
            "a policy may have at most 4,096 {}s: join some",
            kind.name()
        ),
    }
    Ok(())
}

/// Copies share their rules until one is changed.
pub type Named = Arc<BTreeMap<String, Arc<Rule>>>;

/// Rules by name, and the groups and plans that they refer to. [`DEFAULT`] is always among the rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules([Named; 3]);

impl Default for Rules {
    fn default() -> Self {
        Self::from_iter([])
    }
}

impl FromIterator<(String, Arc<Rule>)> for Rules {
    fn from_iter<I: IntoIterator<Item = (String, Arc<Rule>)>>(rules: I) -> Self {
        let mut rules = BTreeMap::from_iter(rules);
        rules.entry(DEFAULT.to_owned()).or_default();
        Self([rules.into(), Named::default(), Named::default()])
    }
}

impl std::ops::Deref for Rules {
    type Target = BTreeMap<String, Arc<Rule>>;

    fn deref(&self) -> &Self::Target {
        self.of(Kind::Rule)
    }
}

impl Rules {
    pub fn of(&self, kind: Kind) -> &Named {
        &self.0[kind as usize]
    }

    pub(super) fn of_mut(&mut self, kind: Kind) -> &mut Named {
        &mut self.0[kind as usize]
    }

    pub fn get(&self, name: &str) -> Option<&Rule> {
        self.of(Kind::Rule).get(name).map(|rule| &**rule)
    }

    pub fn item(&self, Item { kind, name }: &Item) -> Option<&Rule> {
        self.of(*kind).get(name).map(|rule| &**rule)
    }

    /// Something that has this plan, or this group as its parent.
    pub fn user_of(&self, Item { kind, name }: &Item) -> Option<Item> {
        let uses = |it: &Rule| [&None, &it.parent, &it.plan][*kind as usize].as_ref() == Some(name);
        let of_kind = |kind| {
            self.of(kind).iter().find(|(_, it)| uses(it)).map(|(name, _)| Item::new(kind, name))
        };
        Kind::ALL.into_iter().find_map(of_kind)
    }

    /// [`Self::link`] is due after this.
    pub fn insert(&mut self, Item { kind, name }: Item, rule: impl Into<Arc<Rule>>) -> Result<()> {
        Arc::make_mut(self.of_mut(kind)).insert(name, rule.into());
        check_count(kind, self.of(kind).len())
    }

    /// An item as it would be with the given fields changed. It need not exist.
    pub fn edited(&self, item: &Item, edits: &Edits) -> Result<(Rule, Notes)> {
        let (mut rule, linker) = (self.item(item).cloned().unwrap_or_default(), Linker::new(self)?);
        let notes = rule.edit(item, edits, |rule| {
            if item.kind == Kind::Plan { Ok(()) } else { linker.link(item, rule) }
        })?;
        Ok((rule, notes))
    }

    /// Creates an item, or changes the given fields of one. If it fails, nothing has changed.
    pub fn edit(&mut self, item: &Item, edits: &Edits) -> Result<()> {
        let mut new = self.clone();
        new.insert(item.clone(), self.edited(item, edits)?.0)?;
        new.link(true).map(|()| *self = new)
    }

    /// An item as it is stored; none if there is no such item.
    pub fn written(&self, item: &Item) -> Option<Fields> {
        self.item(item).map(Rule::to_fields)
    }

    /// Puts stored items in, or with no fields takes them out; `default` loses its limits instead. If it
    /// fails, nothing has changed.
    pub fn replace<'i>(
        &mut self,
        items: impl IntoIterator<Item = (&'i Item, Option<Fields>)>,
    ) -> Result<()> {
        let (mut new, mut items) = (self.clone(), items.into_iter().peekable());
        let has_any = items.peek().is_some();
        for (item, fields) in items {
            match fields.or(item.is_default().then(Fields::new)) {
                Some(fields) => new.insert(item.clone(), Rule::from_stored(&fields)?)?,
                None => drop(Arc::make_mut(new.of_mut(item.kind)).remove(&item.name)),
            }
        }
        if has_any { new.link(true).map(|()| *self = new) } else { Ok(()) }
    }

    /// Gives an item these fields, but for those that the others leave without a use.
    pub fn restore(&mut self, item: &Item, fields: &Fields) -> Result<()> {
        let mut new = self.clone();
        new.insert(item.clone(), Rule::from_stored(fields)?)?;
        new.edit(item, &Edits::default()).map(|()| *self = new)
    }

    /// The items that `new` has written otherwise, those that it lacks first.
    pub fn differences(&self, new: &Self) -> Vec<Item> {
        let of_kind = |kind| {
            let (old, new) = (self.of(kind), new.of(kind));
            let names = old.keys().filter(|name| !new.contains_key(*name)).chain(new.keys());
            let differs = move |name: &&String| match (old.get(*name), new.get(*name)) {
                (Some(old), Some(new)) => {
                    old != new && (!new.has_links() || old.written().ne(new.written()))
                }
                _ => true,
            };
            names.filter(differs).map(move |name| Item::new(kind, name))
        };
        Kind::AS_SHOWN.into_iter().flat_map(of_kind).collect()
    }

    /// As they are enforced while those with these names have used their quotas up.
    pub fn in_force(&self, over_quota: &BTreeSet<String>) -> Self {
        let mut rules = self.clone();
        for (name, rule) in self.iter() {
            if let Some(other) = rule.substitute(rule.quota.is_some() && over_quota.contains(name))
            {
                Arc::make_mut(rules.of_mut(Kind::Rule)).insert(name.clone(), other.into());
            }
        }
        rules
    }

    pub fn prefix_count(&self) -> usize {
        self.values()
            .map(|rule| rule.source.len() + rule.except.len() + rule.destination.len())
            .sum()
    }

    /// Those that hold across a fleet.
    pub fn of_fleet(&self) -> impl Iterator<Item = (&str, &Rule)> {
        self.iter().filter(|(_, rule)| rule.fleet).map(|(name, rule)| (&**name, &**rule))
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
        self.values().any(|rule| rule.has_limit(Direction::Out))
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
    /// The keys of rules that have prefixes from such lists.
    pub listed_keys: Vec<(Item, Key)>,
}
