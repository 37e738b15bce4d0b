//! Gives each rule what its plan and its groups bring.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::item::{Item, Kind};
use super::key::{Form, Key, KeySet};
use super::rule::Rule;
use super::rules::{Named, Rules};
use super::tree::Tree;
use crate::error::{invalid, quoted, suggestion};

/// The keys that a rule does not simply have, or lack, as written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Origins {
    /// From its plan.
    pub inherited: KeySet,
    /// Written as empty, so that its plan's value does not hold.
    cleared: KeySet,
    /// From its table's `defaults`, until it is linked.
    pub defaults: KeySet,
}

impl Origins {
    pub fn note_written(&mut self, key: Key, has_value: bool) {
        self.cleared.set(key, !has_value && !key.matches() && key != Key::Plan);
        self.inherited.set(key, false);
    }
}

/// What is needed to link rules one by one.
pub(super) struct Linker<'a> {
    rules: &'a Rules,
    tree: Tree<'a>,
}

impl Rule {
    /// Its own fields, as they are stored and shown.
    pub fn written(&self) -> impl Iterator<Item = (Key, Vec<String>)> {
        let field = |&key: &Key| match key {
            _ if self.origins.inherited.has(key) => None,
            _ if self.plan.is_some() && self.origins.cleared.has(key) => {
                Some((key, vec![if key.form() == Form::Switch { "false" } else { "none" }.into()]))
            }
            _ => self.has(key).then(|| (key, self.get(key))),
        };
        Key::ALL.iter().filter_map(field)
    }

    /// Whether it cannot be checked by itself.
    pub fn has_links(&self) -> bool {
        self.plan.is_some() || self.parent.is_some()
    }

    /// What is wrong with it, as far as that can be told before it is linked.
    pub(super) fn fault_alone(
        &self,
        item: &Item,
        names_algorithm: bool,
    ) -> Option<(Key, anyhow::Error)> {
        if self.has_links() { self.stray_key(item.kind) } else { self.fault(item, names_algorithm) }
    }
}

impl<'a> Linker<'a> {
    pub fn new(rules: &'a Rules) -> Result<Self> {
        Ok(Self { rules, tree: Tree::of(rules.of(Kind::Group))? })
    }

    /// A key of the plan that the rule has no use for is left out.
    pub fn link(&self, item: &Item, rule: &mut Rule) -> Result<()> {
        for key in std::mem::take(&mut rule.origins.inherited).keys() {
            rule.clear(key);
        }
        match &rule.plan {
            None => rule.origins.cleared = KeySet::default(),
            Some(name) => {
                let plan = self.plan(item, name)?;
                for &key in Key::ALL.iter().filter(|&&key| plan.has(key)) {
                    if !rule.origins.cleared.has(key) && !rule.has(key) {
                        rule.copy(key, plan);
                        rule.origins.inherited.set(key, true);
                    }
                }
            }
        }
        rule.grouping = self.tree.grouping(self.rules.of(Kind::Group), item, rule)?;
        let optional = std::mem::take(&mut rule.origins.defaults).union(rule.origins.inherited);
        optional.keys().for_each(|key| drop(rule.clear_unused(key, false)));
        Ok(())
    }

    fn plan(&self, item: &Item, name: &str) -> Result<&Rule> {
        let plans = self.rules.of(Kind::Plan);
        plans.get(name).map(|plan| &**plan).ok_or_else(|| {
            let mend = match plans.len() {
                0 => "add it, as [plans.NAME] or with `shaper set --edit-plan`".into(),
                _ => suggestion(name, &Vec::from_iter(plans.keys().map(String::as_str))),
            };
            invalid!("{item} has the plan {}, and there is no such plan: {mend}", quoted(name))
        })
    }

    /// Those of one kind, if any of them changes.
    fn link_all(&self, kind: Kind, is_checked: bool) -> Result<Option<Named>> {
        let mut linked = None;
        for (name, old) in self
            .rules
            .of(kind)
            .iter()
            .filter(|(_, it)| it.has_links() || it.origins != Default::default())
        {
            let (item, mut rule) = (Item::new(kind, name), Rule::clone(old));
            self.link(&item, &mut rule)?;
            if rule == **old && !is_checked {
                continue;
            }
            if let Some((_, fault)) = is_checked.then(|| rule.fault(&item, false)).flatten() {
                return Err(fault).with_context(|| item.to_string());
            }
            if rule != **old {
                let all: &mut Named = linked.get_or_insert_with(|| self.rules.of(kind).clone());
                Arc::make_mut(all).insert(name.clone(), rule.into());
            }
        }
        Ok(linked)
    }
}

impl Rules {
    /// Brings every rule and group in line with the plans and the tree. What an earlier release has
    /// stored is not checked again.
    pub fn link(&mut self, is_checked: bool) -> Result<()> {
        for kind in [Kind::Group, Kind::Rule] {
            if let Some(linked) = Linker::new(self)?.link_all(kind, is_checked)? {
                *self.of_mut(kind) = linked;
            }
        }
        if is_checked && !self.of(Kind::Group).is_empty() {
            Tree::of(self.of(Kind::Group))?.check_minimums(self)?;
        }
        Ok(())
    }
}
