//! Reads a policy file.

mod named;
mod size_check;
mod source;

use std::path::Path;

use anyhow::{Context, Result};
use toml::Spanned;
use toml::de::{DeString, DeTable};

use self::source::{Source, Value, text_of};
use super::gathered::Gathered;
use super::item::{Item, Kind};
use super::key::{Key, normal};
use super::list_file::Reading;
use super::name::rule_name;
use super::notes::Notes;
use super::prefix::{Reader, check_prefix_count};
use super::rule::Rule;
use super::rule_file::Layout;
use super::rules::Policy;
use super::shrinkage::Edition;
use super::text::{name_of, read_text};
use crate::error::{invalid, quoted, require, suggestion};

const TOP_KEYS: [&str; 8] =
    ["allow", "deny", "allow-files", "deny-files", "rule-files", "rules", "groups", "plans"];

/// A file that a policy names, which waits for its text.
pub struct Included<'a> {
    target: Target<'a>,
    identity: String,
    editions: &'a mut Vec<Edition>,
}

enum Target<'a> {
    List(&'a mut Reader, Reading),
    Table(&'a mut Gathered, Box<Layout>),
}

impl Included<'_> {
    /// `name` is for messages.
    pub fn read(self, text: &str, name: &str) -> Result<()> {
        let (entries, max_removed) = match self.target {
            Target::List(reader, how) => (reader.add_list(text, name, &how)?, how.max_removed),
            Target::Table(rules, how) => (rules.add_table(text, name, &how)?, how.max_removed),
        };
        let (identity, name) = (self.identity, name.to_owned());
        self.editions.push(Edition { identity, name, entries, max_removed });
        Ok(())
    }
}

pub fn load(path: &Path) -> Result<(Policy, Notes)> {
    load_with(path, read_text)
}

/// Reads a policy and the files that it names, each with the text that `text_of` gives.
pub fn load_with<T: AsRef<str>>(
    path: &Path,
    mut text_of: impl FnMut(&Path) -> Result<T>,
) -> Result<(Policy, Notes)> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let (text, name) = (text_of(path)?, name_of(path));
    let text = text.as_ref();
    // A failed save or a full disk leaves such a file, which must not lift every limit.
    require!(
        !text
            .split(['\n', '\r'])
            .map(str::trim)
            .all(|line| line.is_empty() || line.starts_with('#')),
        "{name} is empty: for a policy with no limits, write the line [rules.default]"
    );
    parse(text, &name, |file, included| {
        let file = folder.join(file);
        included.read(text_of(&file)?.as_ref(), &name_of(&file))
    })
}

/// Reads a policy's text. `include` reads a file that it names.
pub fn parse(
    text: &str,
    name: &str,
    mut include: impl FnMut(&str, Included) -> Result<()>,
) -> Result<(Policy, Notes)> {
    let source = Source { text, name };
    let mut editions = Vec::new();
    // Other rows of the same file are another list.
    let mut read = |word: &str, item: &Value, (path, only): (&str, &str), target: Target| {
        let identity = format!("{word} {path} {only}").trim_end().to_owned();
        include(path, Included { target, identity, editions: &mut editions })
            .with_context(|| source.place(item))
    };
    let light =
        size_check::lighten(text).map_err(|(at, error)| error.context(source.place_at(at)))?;
    let document = DeTable::parse(&light).map_err(|error| source.syntax_error(&error))?;
    let (mut allow, mut deny) = (Reader::default(), Reader::default());
    let mut rules = Gathered::default();
    for (key, value) in document.get_ref() {
        let word = normal(key.get_ref());
        let reader = if word.starts_with("allow") { &mut allow } else { &mut deny };
        match &*word {
            "rules" | "groups" | "plans" => {
                let kind =
                    Kind::ALL.into_iter().find(|it| it.plural() == word).unwrap_or(Kind::Rule);
                read_rules(&source, kind, value, &mut rules, &mut read)?
            }
            "allow" | "deny" => source.each(value, |item| {
                text_of(item).and_then(|text| reader.add(&text)).with_context(|| source.place(item))
            })?,
            "allow-files" | "deny-files" => read_lists(&source, (&word, value), reader, &mut read)?,
            "rule-files" => source.each(value, |item| {
                let (path, layout) = named::table(&source, item)?;
                read(&word, item, (&path, ""), Target::Table(&mut rules, layout.into()))
            })?,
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
    let mut notes = std::mem::take(&mut rules.notes);
    notes.extend([&allow, &deny].into_iter().flat_map(Reader::notes));
    let listed_keys = std::mem::take(&mut rules.listed_keys);
    let rules = rules.finish().context(name.to_owned())?;
    check_prefix_count(allow.count() + deny.count() + rules.prefix_count())
        .context(name.to_owned())?;
    Ok((Policy { rules, allow: allow.finish(), deny: deny.finish(), editions, listed_keys }, notes))
}

/// Reads a file that is named under a word: its path, and which of its rows.
trait Include: FnMut(&str, &Value, (&str, &str), Target) -> Result<()> {}

impl<F: FnMut(&str, &Value, (&str, &str), Target) -> Result<()>> Include for F {}

fn read_lists<'i>(
    source: &Source<'i>,
    (word, value): (&str, &Value<'i>),
    reader: &mut Reader,
    read: &mut impl Include,
) -> Result<()> {
    source.each(value, |item| {
        let (path, reading) = named::list(source, item)?;
        let only = Vec::from_iter(reading.only.values()).join(",");
        read(word, item, (&path, &only), Target::List(reader, reading))
    })
}

fn table<'v, 'i>(source: &Source, kind: Kind, value: &'v Value<'i>) -> Result<&'v DeTable<'i>> {
    value.get_ref().as_table().ok_or_else(|| {
        invalid!(
            "{}: a {} is a table: start it with [{}.NAME]",
            source.place(value),
            kind.name(),
            kind.plural()
        )
    })
}

fn read_rules<'i>(
    source: &Source<'i>,
    kind: Kind,
    value: &Value<'i>,
    rules: &mut Gathered,
    read: &mut impl Include,
) -> Result<()> {
    for (key, fields) in table(source, kind, value)? {
        let item =
            Item { kind, name: rule_name(key.get_ref()).with_context(|| source.place(key))? };
        let rule = read_rule(source, &item, table(source, kind, fields)?, key, read, rules)?;
        rules.add(item, rule).with_context(|| source.place(key))?;
    }
    Ok(())
}

fn read_rule<'i>(
    source: &Source<'i>,
    item: &Item,
    fields: &DeTable<'i>,
    header: &Spanned<DeString>,
    read: &mut impl Include,
    Gathered { notes, listed_keys, .. }: &mut Gathered,
) -> Result<Rule> {
    let mut rule = Rule::default();
    let mut written = Vec::new();
    let of_files = |word: &str| Key::FROM_FILES.into_iter().find(|it| it.1 == normal(word));
    for (word, value) in fields.iter().filter(|(word, _)| of_files(word.get_ref()).is_none()) {
        let key = rule_key(word.get_ref(), value).with_context(|| source.place(word))?;
        require!(
            written.iter().all(|(other, _)| *other != key),
            "{}: {key} is written twice: keep one",
            source.place(word)
        );
        written.push((key, word.span().start));
        notes
            .extend(rule.set(key, &source.texts(key, value)?).with_context(|| source.place(word))?);
    }
    for (word, value) in fields {
        let Some((key, name)) = of_files(word.get_ref()) else { continue };
        let mut reader = Reader::default();
        read_lists(source, (&format!("{name} of {item}"), value), &mut reader, read)?;
        notes.extend(reader.notes());
        rule.add_prefixes(key, &reader.finish());
        listed_keys.push((item.clone(), key));
        // No sources would mean all of them.
        require!(
            key != Key::Source || rule.has(key),
            "{}: {name} gives {item} no source: check the files, or remove the rule",
            source.place(word)
        );
    }
    let names_algorithm = written.iter().any(|(key, _)| *key == Key::Algorithm);
    let Some((key, error)) = rule.fault_alone(item, names_algorithm) else { return Ok(rule) };
    let at = written.iter().find(|(other, _)| *other == key).map_or(header.span().start, |it| it.1);
    Err(error.context(format!("{}: {item}", source.place_at(at))))
}

fn rule_key(word: &str, value: &Value) -> Result<Key> {
    let name = normal(word);
    Key::named(&name).ok_or_else(|| {
        let mend = if TOP_KEYS.contains(&&*name) {
            "it belongs to no rule, so move it above the first [rules.NAME]".into()
        } else if value.get_ref().is_table() {
            "a rule's name with dots needs quotes, as in [rules.\"192.0.2.1\"]".into()
        } else {
            Key::suggestion(&name)
        };
        invalid!("unknown key {}: {mend}", quoted(word))
    })
}
