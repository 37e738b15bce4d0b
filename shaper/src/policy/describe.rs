//! Writes policies and rules as TOML, and says how two differ.

use std::fmt::{self, Write};

use super::key::{Form, Key};
use super::name::DEFAULT;
use super::number::counted;
use super::prefix::{Prefixes, Shown};
use super::rule::{Algorithm, Rule};
use super::rules::Policy;

/// The most prefixes that a summary of changes names.
const MOST_NAMED: usize = 10;

fn header(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    if is_bare { format!("[rules.{name}]") } else { format!("[rules.\"{name}\"]") }
}

/// A field's texts as a TOML value. None of them has a character that needs escaping.
fn value(key: Key, texts: &[String]) -> String {
    let one = |text: &String| match key.form() == Form::Switch
        || text.bytes().all(|byte| byte.is_ascii_digit())
    {
        true => text.clone(),
        false => format!("\"{text}\""),
    };
    match texts {
        [] => "none".into(),
        [text] => one(text),
        _ => format!("[{}]", texts.iter().map(one).collect::<Vec<_>>().join(", ")),
    }
}

/// A policy file that gives this policy.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (key, prefixes) in [("allow", &self.allow), ("deny", &self.deny)] {
            if !prefixes.is_empty() {
                writeln!(f, "{key} = [")?;
                prefixes
                    .iter()
                    .try_for_each(|&prefix| writeln!(f, "    \"{}\",", Shown(prefix)))?;
                writeln!(f, "]\n")?;
            }
        }
        let named = self.rules.iter().filter(|(name, _)| *name != DEFAULT);
        for (name, rule) in self.rules.get_key_value(DEFAULT).into_iter().chain(named) {
            writeln!(f, "{}{}", if name == DEFAULT { "" } else { "\n" }, header(name))?;
            rule.fields()
                .try_for_each(|(key, texts)| writeln!(f, "{key} = {}", value(key, &texts)))?;
        }
        Ok(())
    }
}

/// What a field comes to, written or not.
fn understood(rule: &Rule, key: Key) -> Vec<String> {
    let has_rate = !rule.rate.is_empty();
    match key {
        Key::Burst if !rule.algorithm.is_window() => {
            let mut bursts: Vec<_> =
                rule.rate.iter().map(|rate| rule.burst_for(rate).to_string()).collect();
            bursts.dedup();
            bursts
        }
        Key::Algorithm if has_rate => vec![rule.algorithm.name().into()],
        Key::Window if rule.algorithm.is_window() => vec![rule.window_length().to_string()],
        Key::Slots if rule.algorithm == Algorithm::SlidingWindow => {
            vec![rule.slot_count().to_string()]
        }
        Key::Ipv4Prefix if has_rate && !rule.shared => vec![rule.prefix_lengths()[0].to_string()],
        Key::Ipv6Prefix if has_rate && !rule.shared => vec![rule.prefix_lengths()[1].to_string()],
        _ => rule.get(key),
    }
}

/// A rule as it is understood, defaults included.
pub fn describe(name: &str, rule: &Rule) -> String {
    let mut text = header(name) + "\n";
    for &key in Key::ALL {
        let texts = understood(rule, key);
        if !texts.is_empty() {
            let note = if rule.get(key).is_empty() { "  # default" } else { "" };
            let _ = writeln!(text, "{key} = {}{note}", value(key, &texts));
        }
    }
    if !rule.is_limited() {
        text += "# no limit: all that this rule takes is passed\n";
    }
    text
}

/// What `apply` prints: nothing, if the two are the same.
pub fn changes(old: &Policy, new: &Policy) -> String {
    let mut text =
        list_changes("allow", &old.allow, &new.allow) + &list_changes("deny", &old.deny, &new.deny);
    for name in old.rules.keys().filter(|name| !new.rules.contains_key(*name)) {
        let _ = writeln!(text, "# removed rule {name}");
    }
    for (name, rule) in new.rules.iter() {
        match old.rules.get(name) {
            Some(old) if old == rule => continue,
            Some(old) => {
                let changed = Key::ALL.iter().filter(|&&key| old.get(key) != rule.get(key));
                let were: Vec<_> = changed
                    .map(|&key| format!("{key} was {}", value(key, &old.get(key))))
                    .collect();
                let _ = writeln!(text, "# changed rule {name}: {}", were.join(", "));
            }
            None => drop(writeln!(text, "# added rule {name}")),
        }
        text += &describe(name, rule);
    }
    text
}

fn list_changes(list: &str, old: &Prefixes, new: &Prefixes) -> String {
    let mut text = String::new();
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
        let _ = writeln!(text, "# {verb} {list}: {what}");
    }
    text
}
