//! Says how two policies differ.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use super::describe::{brief_value, describe_item, fields_in_a_line, value};
use super::item::Item;
use super::key::Key;
use super::number::counted;
use super::prefix::{Prefixes, Shown};
use super::rule::Rule;
use super::rules::{Policy, Rules};

/// The most prefixes, rules, or kinds of change that a summary names.
const MOST_NAMED: usize = 10;
const NAMED_OF_A_KIND: usize = 3;

/// An item, before and after.
type Change<'a> = (Item, Option<&'a Rule>, Option<&'a Rule>);

/// What `apply` prints: nothing, if the two are the same. If `is_brief`, many rules are summed up.
pub fn changes(old: &Policy, new: &Policy, is_brief: bool) -> String {
    let rules = rule_changes(&old.rules, &new.rules);
    let lists = [("allow", &old.allow, &new.allow), ("deny", &old.deny, &new.deny)];
    let lists = as_comments(lists.map(|(name, old, new)| phrases_of_list(name, old, new)).concat());
    match is_brief && rules.len() > MOST_NAMED {
        true => {
            lists
                + &as_comments(summary(&rules))
                + "# written to a file or a pipe, this lists every rule\n"
        }
        false => lists + &in_full(&rules),
    }
}

/// The same in few words, for a line of the log.
pub fn phrases_of_rules(old: &Rules, new: &Rules) -> Vec<String> {
    let changes = rule_changes(old, new);
    if changes.len() > MOST_NAMED {
        return summary(&changes);
    }
    let phrase = |(name, old, new): Change| match (old, new) {
        (Some(old), Some(new)) => {
            let field = |key| {
                let [old, new] = [old, new].map(|rule| brief_value(key, &rule.get(key)));
                format!("{key} from {old} to {new}")
            };
            format!(
                "changed {name}: {}",
                Vec::from_iter(changed_keys(old, new).map(field)).join(", ")
            )
        }
        (_, Some(new)) => format!("added {name}: {}", fields_in_a_line(&new.to_fields())),
        _ => format!("removed {name}"),
    };
    changes.into_iter().map(phrase).collect()
}

fn as_comments(phrases: Vec<String>) -> String {
    phrases.into_iter().map(|phrase| format!("# {phrase}\n")).collect()
}

fn rule_changes<'a>(old: &'a Rules, new: &'a Rules) -> Vec<Change<'a>> {
    let both = |item: Item| {
        let (old, new) = (old.item(&item), new.item(&item));
        (item, old, new)
    };
    old.differences(new).into_iter().map(both).collect()
}

fn changed_keys<'a>(old: &'a Rule, new: &'a Rule) -> impl Iterator<Item = Key> + 'a {
    Key::ALL.iter().copied().filter(move |&key| {
        let [was, is] = [old, new].map(|it| it.origins.inherited.has(key));
        was != is || (!is && old.get(key) != new.get(key))
    })
}

fn in_full(changes: &[Change]) -> String {
    let mut text = String::new();
    for &(ref name, old, new) in changes {
        let _ = match (old, new) {
            (Some(old), Some(new)) => {
                let was = |key| format!("{key} was {}", brief_value(key, &old.get(key)));
                let were: Vec<_> = changed_keys(old, new).map(was).collect();
                writeln!(text, "# changed {name}: {}", were.join(", "))
            }
            (Some(_), None) => writeln!(text, "# removed {name}"),
            (None, _) => writeln!(text, "# added {name}"),
        };
        text.extend(new.map(|rule| describe_item(name, rule)));
    }
    text
}

/// A line for each kind of change, the commonest first. Addresses differ by rule, and are left out.
fn summary(changes: &[Change]) -> Vec<String> {
    let mut kinds: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &(ref name, old, new) in changes {
        let (verb, fields): (_, Vec<_>) = match (old, new) {
            (Some(old), Some(new)) => {
                let field = |key: Key| match [old, new].map(|rule| value(key, &rule.get(key))) {
                    _ if key.matches() => format!("another {key}"),
                    [old, new] => format!("{key} from {old} to {new}"),
                };
                ("changed", changed_keys(old, new).map(field).collect())
            }
            (None, Some(new)) => {
                let limits = new.written().filter(|(key, _)| !key.matches());
                ("added", limits.map(|(key, it)| format!("{key} = {}", value(key, &it))).collect())
            }
            (_, None) => ("removed", Vec::new()),
        };
        kinds.entry((verb, name.kind, fields.join(", "))).or_default().push(&*name.name);
    }
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_by_key(|((verb, ..), names)| (*verb != "removed", Reverse(names.len())));

    let mut phrases = Vec::new();
    for ((verb, kind, fields), names) in kinds.iter().take(MOST_NAMED) {
        let some = names[..names.len().min(NAMED_OF_A_KIND)].join(", ");
        let more = if names.len() > NAMED_OF_A_KIND { ", …" } else { "" };
        let (rules, colon) = (
            counted(names.len(), kind.name(), kind.plural()),
            if fields.is_empty() { "" } else { ": " },
        );
        phrases.push(format!("{verb} {rules} ({some}{more}){colon}{fields}"));
    }
    if let rest @ 1.. = kinds.iter().skip(MOST_NAMED).map(|(_, names)| names.len()).sum() {
        phrases.push(format!("added or changed {} in other ways", counted(rest, "rule", "rules")));
    }
    phrases
}

pub fn phrases_of_list(list: &str, old: &Prefixes, new: &Prefixes) -> Vec<String> {
    let mut phrases = Vec::new();
    for (verb, these, others) in [("removed from", old, new), ("added to", new, old)] {
        let only_here: Vec<_> = these.iter().filter(|prefix| !others.has(prefix)).collect();
        let what = match only_here.len() {
            0 => continue,
            1..=MOST_NAMED => only_here
                .iter()
                .map(|&&prefix| Shown(prefix).to_string())
                .collect::<Vec<_>>()
                .join(", "),
            count => counted(count, "prefix", "prefixes"),
        };
        phrases.push(format!("{verb} {list}: {what}"));
    }
    phrases
}
