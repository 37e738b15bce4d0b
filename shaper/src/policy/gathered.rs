//! The rules of a policy file and of its tables, each of which may be written once.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use ipnet::IpNet;

use super::item::{Item, Kind};
use super::key::Key;
use super::name::DEFAULT;
use super::notes::Notes;
use super::prefix::{Shown, order};
use super::rule::Rule;
use super::rules::Rules;
use crate::error::{invalid, require};

#[derive(Default)]
pub struct Gathered {
    rules: Rules,
    has_default: bool,
    pub(super) notes: Notes,
    pub(super) listed_keys: Vec<(Item, Key)>,
    /// Each table's name, and the names and numbers of its rows.
    tables: Vec<(String, Vec<(Item, usize)>)>,
}

impl Gathered {
    pub(super) fn add(&mut self, item: Item, rule: Rule) -> Result<()> {
        let is_known = match item.is_default() {
            true => std::mem::replace(&mut self.has_default, true),
            false => self.rules.item(&item).is_some(),
        };
        require!(
            !is_known,
            "the {item} is written twice, {}: join the two",
            self.places(item.kind)
                .get(&*item.name)
                .map_or("in the policy file too".into(), |it| format!("in {it} too"))
        );
        self.rules.insert(item, rule)
    }

    pub(super) fn start_table(&mut self, name: &str) {
        self.tables.push((name.to_owned(), Vec::new()));
    }

    /// Adds a row of the table that was started last.
    pub(super) fn add_row(&mut self, item: Item, rule: Rule, number: usize) -> Result<()> {
        self.add(item.clone(), rule)?;
        if let Some((_, rows)) = self.tables.last_mut() {
            rows.push((item, number));
        }
        Ok(())
    }

    fn places(&self, kind: Kind) -> HashMap<&str, Place<'_>> {
        let rows = self.tables.iter().flat_map(|(table, rows)| {
            rows.iter()
                .filter(move |it| it.0.kind == kind)
                .map(move |(item, row)| (&*item.name, Place { table, row: *row }))
        });
        rows.collect()
    }

    pub(super) fn finish(mut self) -> Result<Rules> {
        self.rules.link(true)?;
        if !self.tables.is_empty() {
            self.refuse_twins()?;
        }
        Ok(self.rules)
    }

    /// Of two rules with one address and the same other matches, only one ever acts. Two in the policy
    /// file itself are let be, since `show` must be able to write whatever is attached.
    fn refuse_twins(&self) -> Result<()> {
        let rules = Vec::from_iter(self.rules.iter().filter(|(name, _)| *name != DEFAULT));
        let mut claims: Vec<(Option<IpNet>, usize)> = Vec::new();
        for (number, (_, rule)) in rules.iter().enumerate() {
            let prefixes = if rule.source.is_empty() { &rule.destination } else { &rule.source };
            claims.extend(prefixes.iter().map(|&prefix| (Some(prefix), number)));
            claims.extend(prefixes.is_empty().then_some((None, number)));
        }
        claims.sort_by_cached_key(|(prefix, _)| prefix.as_ref().map(order));

        let (mut kinds, mut kind_of, mut places) = (BTreeMap::new(), vec![None; rules.len()], None);
        for rivals in claims.chunk_by(|a, b| a.0 == b.0).filter(|rivals| rivals.len() > 1) {
            let mut alike = Vec::from_iter(rivals.iter().map(|&(_, number)| {
                let kind = kind_of[number].get_or_insert_with(|| {
                    let new = kinds.len();
                    *kinds.entry(other_matches(rules[number].1)).or_insert(new)
                });
                (*kind, rules[number].0.as_str())
            }));
            alike.sort_unstable();
            for [(_, first), (_, second)] in alike.array_windows().filter(|[a, b]| a.0 == b.0) {
                let places = places.get_or_insert_with(|| self.places(Kind::Rule));
                if places.contains_key(first) || places.contains_key(second) {
                    let [first, second] = [first, second].map(|name| match places.get(name) {
                        Some(place) => format!("{name} ({place})"),
                        None => format!("{name} (in the policy file)"),
                    });
                    let what =
                        rivals[0].0.map_or("the same frames".into(), |it| Shown(it).to_string());
                    return Err(invalid!(
                        "the rules {first} and {second} both take {what}, so the second would never act on that: leave it to one of them"
                    ));
                }
            }
        }
        Ok(())
    }
}

struct Place<'a> {
    table: &'a str,
    row: usize,
}

impl std::fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}: row {}", self.table, self.row)
    }
}

/// What tells a rule from another with the same source, or with none and the same destination.
fn other_matches(rule: &Rule) -> Vec<Vec<String>> {
    let field = |&key: &Key| match key {
        Key::Source => vec![rule.source.is_empty().to_string()],
        Key::Destination if rule.source.is_empty() => Vec::new(),
        _ => rule.get(key),
    };
    let keys =
        Key::ALL.iter().filter(|key| key.matches() || matches!(key, Key::Drop | Key::Monitor));
    keys.map(field).collect()
}
