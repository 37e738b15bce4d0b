//! Writes policies and rules as TOML.

use std::fmt::{self, Write};

use shaper_common::abi::Direction;
use toml_writer::{ToTomlKey, ToTomlValue, TomlKeyBuilder, TomlStringBuilder};

use super::item::{Fields, Item, Kind};
use super::key::Key;
use super::name::DEFAULT;
use super::prefix::Shown;
use super::rule::{Algorithm, Per, Rule};
use super::rules::Policy;

fn header(Item { kind, name }: &Item) -> String {
    let key = TomlKeyBuilder::new(name);
    format!(
        "[{}.{}]",
        kind.plural(),
        key.as_unquoted().unwrap_or_else(|| key.as_basic()).to_toml_key()
    )
}

/// A field's texts as a TOML value.
pub(super) fn value(key: Key, texts: &[String]) -> String {
    let one = |text: &String| match key.is_bare(text) {
        true => text.clone(),
        false => TomlStringBuilder::new(text).as_basic().to_toml_value(),
    };
    match texts {
        [] => "none".into(),
        [text] => one(text),
        _ => format!("[{}]", texts.iter().map(one).collect::<Vec<_>>().join(", ")),
    }
}

/// For a comment or the log. A long list is only counted.
pub fn fields_in_a_line(fields: &Fields) -> String {
    let field = |&key: &Key| Some(format!("{key} = {}", brief_value(key, fields.get(key.name())?)));
    match Vec::from_iter(Key::ALL.iter().filter_map(field)).join(", ") {
        line if line.is_empty() => "no keys".into(),
        line => line,
    }
}

pub(super) fn brief_value(key: Key, texts: &[String]) -> String {
    const MOST_SHOWN: usize = 10;
    if texts.len() > MOST_SHOWN { format!("({} values)", texts.len()) } else { value(key, texts) }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write(f, &|_| Vec::new())
    }
}

impl Policy {
    /// A policy file that gives this policy. `remarks` gives the comments that go under a heading.
    pub fn to_toml(&self, remarks: impl Fn(&Item) -> Vec<String>) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write(f, &remarks))
    }

    fn write(
        &self,
        f: &mut fmt::Formatter,
        remarks: &impl Fn(&Item) -> Vec<String>,
    ) -> fmt::Result {
        for (key, prefixes) in [("allow", &self.allow), ("deny", &self.deny)] {
            if !prefixes.is_empty() {
                writeln!(f, "{key} = [")?;
                prefixes
                    .iter()
                    .try_for_each(|&prefix| writeln!(f, "    \"{}\",", Shown(prefix)))?;
                writeln!(f, "]\n")?;
            }
        }
        let all = Kind::AS_SHOWN.into_iter().flat_map(|kind| {
            let (all, is_rule) = (self.rules.of(kind), kind == Kind::Rule);
            let named = all.iter().filter(move |(name, _)| !is_rule || *name != DEFAULT);
            let all = all.get_key_value(DEFAULT).filter(|_| is_rule).into_iter().chain(named);
            all.map(move |(name, rule)| (Item::new(kind, name), rule))
        });
        for (place, (item, rule)) in all.enumerate() {
            writeln!(f, "{}{}", if place == 0 { "" } else { "\n" }, header(&item))?;
            remarks(&item).iter().try_for_each(|remark| writeln!(f, "# {remark}"))?;
            rule.written()
                .try_for_each(|(key, texts)| writeln!(f, "{key} = {}", value(key, &texts)))?;
        }
        Ok(())
    }
}

/// What a field comes to, written or not.
fn understood(rule: &Rule, key: Key) -> Vec<String> {
    let (has_rate, algorithm) = (rule.own_rates().next().is_some(), rule.algorithm());
    let has_prefixes = has_rate && !rule.shared && rule.per != Per::Interface;
    let distinct = |mut texts: Vec<String>| {
        texts.dedup();
        texts
    };
    match key {
        Key::Burst | Key::OutBurst if !algorithm.is_window() => {
            let way = if key == Key::Burst { Direction::In } else { Direction::Out };
            distinct(rule.rate(way).iter().map(|it| rule.burst_for(way, it).to_string()).collect())
        }
        Key::Algorithm if has_rate => vec![algorithm.name().into()],
        Key::Window if algorithm.is_window() => {
            let ways = Direction::BOTH.into_iter().filter(|&way| !rule.rate(way).is_empty());
            distinct(ways.map(|way| rule.window_length(way).to_string()).collect())
        }
        Key::Slots if algorithm == Algorithm::SlidingWindow => {
            vec![rule.slot_count().to_string()]
        }
        Key::Ipv4Prefix if has_prefixes => vec![rule.prefix_lengths()[0].to_string()],
        Key::Ipv6Prefix if has_prefixes => vec![rule.prefix_lengths()[1].to_string()],
        _ => rule.get(key),
    }
}

/// The same for any kind of item. Groups and plans have no defaults.
pub fn describe_item(item: &Item, rule: &Rule) -> String {
    let fields = rule.written().map(|(key, texts)| format!("{key} = {}\n", value(key, &texts)));
    match item.kind {
        Kind::Rule => describe(&item.name, rule),
        _ => header(item) + "\n" + &String::from_iter(fields),
    }
}

/// A rule as it is understood, defaults included.
pub fn describe(name: &str, rule: &Rule) -> String {
    let mut text = header(&Item::rule(name)) + "\n";
    for &key in Key::ALL {
        let texts = understood(rule, key);
        if !texts.is_empty() {
            let note = match rule.get(key).is_empty() {
                true => "  # default",
                false if rule.origins.inherited.has(key) => "  # from its plan",
                false => "",
            };
            let _ = writeln!(
                text,
                "{key} = {}{note}",
                if texts.len() > 100 { brief_value(key, &texts) } else { value(key, &texts) }
            );
        }
    }
    if (rule.is_drop || rule.suspended) && !rule.monitor {
        text += "# all that this rule takes is dropped\n";
    } else if !rule.is_limited() {
        text += "# no limit: all that this rule takes is passed\n";
    }
    text
}
