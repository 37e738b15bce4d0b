//! Reads a policy file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::census;
use super::key::Key;
use super::name::rule_name;
use super::prefix::Reader;
use super::prefix::check_prefix_count;
use super::rule::Rule;
use super::rules::{Gathered, MAX_RULES, Policy, check_rule_count};
use super::text::{name_of, read_text};
use crate::error::{invalid, quoted, require, suggestion};

const TOP_KEYS: [&str; 6] = ["allow", "deny", "allow-files", "deny-files", "rule-files", "rules"];

/// Where a file that a policy names is to go.
pub enum Included<'a> {
    List(&'a mut Reader),
    Table(&'a mut Gathered),
}

pub fn load(path: &Path) -> Result<Policy> {
    load_noting(path, &mut Vec::new())
}

/// Reads a policy and the files that it names. Their paths go to `named` even if it fails.
pub fn load_noting(path: &Path, named: &mut Vec<PathBuf>) -> Result<Policy> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let (text, name) = (read_text(path)?, name_of(path));
    // A failed save or a full disk leaves such a file, which must not lift every limit.
    require!(
        !text.trim().is_empty(),
        "{name} is empty: for a policy with no limits, write the line [rules.default]"
    );
    parse(&text, &name, |file, included| {
        let file = folder.join(file);
        named.push(file.clone());
        match included {
            Included::Table(rules) => rules.add_table(&read_text(&file)?, &name_of(&file))?,
            Included::List(reader) => {
                if !reader.add_file(&file)? {
                    log::warn!(
                        "the list {} is empty, so any entries that it had are lifted: check its download",
                        name_of(&file)
                    );
                }
            }
        }
        Ok(())
    })
}

/// Reads a policy's text. `include` reads a file that it names.
pub fn parse(
    text: &str,
    name: &str,
    mut include: impl FnMut(&str, Included) -> Result<()>,
) -> Result<Policy> {
    let source = Source { text, name };
    if let Some(offset) = census::rule_past(MAX_RULES + 1, text) {
        check_rule_count(MAX_RULES + 2)
            .with_context(|| format!("{name}:{}", source.line_at(offset)))?;
    }
    let document = DeTable::parse(text).map_err(|error| source.syntax_error(&error))?;
    let (mut allow, mut deny, mut rules) =
        (Reader::default(), Reader::default(), Gathered::default());
    for (key, value) in document.get_ref() {
        let word = normal(key);
        match &*word {
            "rules" => source.read_rules(value, &mut rules)?,
            "rule-files" => {
                for item in items(value) {
                    text_of(item)
                        .and_then(|file| include(&file, Included::Table(&mut rules)))
                        .with_context(|| source.place(item))?;
                }
            }
            "allow" | "deny" | "allow-files" | "deny-files" => {
                let reader = if word.starts_with("allow") { &mut allow } else { &mut deny };
                for item in items(value) {
                    let added = text_of(item).and_then(|text| {
                        if word.ends_with("files") {
                            include(&text, Included::List(reader))
                        } else {
                            reader.add(&text)
                        }
                    });
                    added.with_context(|| source.place(item))?;
                }
            }
            _ => {
                let mend = match Key::named(&word) {
                    Some(_) => {
                        "it belongs to a rule, so put it under [rules.default] or [rules.NAME]"
                            .into()
                    }
                    None => suggestion(&word, &TOP_KEYS),
                };
                return Err(invalid!("unknown key {}: {mend}", quoted(key.get_ref()))
                    .context(source.place(key)));
            }
        }
    }
    let Gathered { rules, .. } = rules;
    check_prefix_count(allow.count() + deny.count() + rules.prefix_count())
        .context(name.to_owned())?;
    Ok(Policy { rules, allow: allow.finish(), deny: deny.finish() })
}

struct Source<'a> {
    text: &'a str,
    name: &'a str,
}

impl Source<'_> {
    fn line_at(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
    }

    fn place<T>(&self, item: &Spanned<T>) -> String {
        format!("{}:{}", self.name, self.line_at(item.span().start))
    }

    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let line = self.line_at(error.span().map_or(0, |span| span.start));
        let text = self.text.lines().nth(line - 1).unwrap_or_default().trim();
        let message = error.message().trim().replace('\n', "; ");
        let mend = match text {
            _ if text.contains(['“', '”', '‘', '’']) => "; write straight quotes",
            _ if message.contains("duplicate") => "; write it once",
            _ if text.starts_with('[') => {
                "; a rule starts with [rules.NAME], or [rules.\"192.0.2.0/24\"]"
            }
            _ => "; write key = \"value\", with all but plain numbers in quotes",
        };
        invalid!("{}:{line}: {message} in {}{mend}", self.name, quoted(text))
    }

    fn table<'v, 'i>(&self, value: &'v Spanned<DeValue<'i>>) -> Result<&'v DeTable<'i>> {
        let table = value.get_ref().as_table();
        table.ok_or_else(|| {
            invalid!("{}: a rule is a table: start it with [rules.NAME]", self.place(value))
        })
    }

    fn read_rules(&self, value: &Spanned<DeValue>, rules: &mut Gathered) -> Result<()> {
        for (key, fields) in self.table(value)? {
            let name = rule_name(key.get_ref()).with_context(|| self.place(key))?;

            let rule = self.read_rule(&name, self.table(fields)?, key)?;
            rules.add(name, rule).with_context(|| self.place(key))?;
        }
        Ok(())
    }

    fn read_rule(&self, name: &str, fields: &DeTable, header: &Spanned<DeString>) -> Result<Rule> {
        let mut rule = Rule::default();
        let mut written = Vec::new();
        for (word, value) in fields {
            let key = rule_key(word, value).with_context(|| self.place(word))?;
            require!(
                written.iter().all(|(other, _)| *other != key),
                "{}: {key} is written twice: keep one",
                self.place(word)
            );
            written.push((key, word));
            let texts: Result<Vec<_>> = items(value).iter().map(text_of).collect();
            // In a rule, no sources or ports would mean all of them.
            require!(
                !key.matches() || !items(value).is_empty(),
                "{}: {key} is empty: fill it in, or remove it to match all",
                self.place(word)
            );
            texts.and_then(|texts| rule.set(key, &texts)).with_context(|| self.place(word))?;
        }
        let names_algorithm = written.iter().any(|(key, _)| *key == Key::Algorithm);
        let Some((key, error)) = rule.fault(name, names_algorithm) else { return Ok(rule) };
        let word = written.iter().find(|(other, _)| *other == key).map_or(header, |(_, word)| word);
        Err(error.context(format!("{}: rule {name}", self.place(word))))
    }
}

/// `Total_Rate` is `total-rate`.
fn normal(key: &Spanned<DeString>) -> String {
    key.get_ref().trim().to_lowercase().replace('_', "-")
}

fn rule_key(word: &Spanned<DeString>, value: &Spanned<DeValue>) -> Result<Key> {
    let name = normal(word);
    Key::named(&name).ok_or_else(|| {
        let mend = if TOP_KEYS.contains(&&*name) {
            "it belongs to no rule, so move it above the first [rules.NAME]".into()
        } else if value.get_ref().is_table() {
            "a rule's name with dots needs quotes, as in [rules.\"192.0.2.1\"]".into()
        } else {
            suggestion(&name, &Key::ALL.iter().map(|key| key.name()).collect::<Vec<_>>())
        };
        invalid!("unknown key {}: {mend}", quoted(word.get_ref()))
    })
}

/// One value may stand for a list of one.
fn items<'v, 'i>(value: &'v Spanned<DeValue<'i>>) -> &'v [Spanned<DeValue<'i>>] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| array)
}

/// A value as it would be typed after a flag.
fn text_of<'v>(value: &'v Spanned<DeValue>) -> Result<DeString<'v>> {
    Ok(match value.get_ref() {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Integer(number) => number.to_string().into(),
        DeValue::Float(number) => number.to_string().into(),
        DeValue::Boolean(switch) => switch.to_string().into(),
        other => {
            return Err(invalid!(
                "unexpected {}: write a number or text in quotes",
                other.type_str()
            ));
        }
    })
}
