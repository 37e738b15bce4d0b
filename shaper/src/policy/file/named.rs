//! An entry of `allow-files`, `deny-files` or `rule-files`: a path, or a table with `path` and more.

use anyhow::{Context, Result};
use toml::de::DeTable;

use super::source::{Source, Value, text_of};
use crate::error::{invalid, quoted, require, suggestion};
use crate::policy::key::normal;
use crate::policy::list_file::Reading;
use crate::policy::rule_file::{Column, Layout};
use crate::policy::shrinkage::MaxRemoved;

const LIST_KEYS: [&str; 3] = ["path", "only", "max-removed"];
const TABLE_KEYS: [&str; 5] = ["path", "columns", "unit", "defaults", "max-removed"];
/// The most values of `only`, or headers of one key.
const MOST_WORDS: usize = 1000;

/// An entry whose keys are all known.
struct Named<'s, 'i> {
    source: &'s Source<'i>,
    entry: &'s Value<'i>,
    keys: Vec<(String, &'s Value<'i>)>,
}

pub fn list<'i>(source: &Source<'i>, entry: &Value<'i>) -> Result<(String, Reading)> {
    let named = Named::new(source, entry, &LIST_KEYS)?;
    let only = named.get("only").map_or(Ok(Vec::new()), |value| named.words(value))?;
    let only = only.into_iter().collect();
    Ok((named.path()?, Reading { only, max_removed: named.max_removed()?, ..Reading::default() }))
}

pub fn table<'i>(source: &Source<'i>, entry: &Value<'i>) -> Result<(String, Layout)> {
    let named = Named::new(source, entry, &TABLE_KEYS)?;
    let mut layout = Layout::default();
    layout.max_removed = named.max_removed()?;
    named.read("unit", |unit| layout.set_unit(unit))?;
    for (word, value) in
        named.table("columns", r#"{ rule = "Account", source = "IPv4" }"#)?.into_iter().flatten()
    {
        let column = Column::named(word.get_ref()).with_context(|| source.place(word))?;
        layout.columns.extend(named.words(value)?.into_iter().map(|title| (column, title)));
    }
    for (word, value) in named.table("defaults", "{ shared = true }")?.into_iter().flatten() {
        let Column::Field(key) =
            Column::named(word.get_ref()).with_context(|| source.place(word))?
        else {
            return Err(invalid!(
                "{}: each row needs a name of its own: give rule a column",
                source.place(word)
            ));
        };
        layout.set_default(key, &source.texts(key, value)?).with_context(|| source.place(word))?;
    }
    Ok((named.path()?, layout))
}

impl<'s, 'i> Named<'s, 'i> {
    fn new(source: &'s Source<'i>, entry: &'s Value<'i>, known: &[&str]) -> Result<Self> {
        let Some(table) = entry.get_ref().as_table() else {
            return Ok(Self { source, entry, keys: vec![("path".into(), entry)] });
        };
        let mut named = Self { source, entry, keys: Vec::new() };
        for (word, value) in table {
            let (key, place) = (normal(word.get_ref()), || source.place(word));
            if !known.contains(&&*key) {
                let mend = match &*key {
                    "only" => "it is for lists".into(),
                    _ if TABLE_KEYS.contains(&&*key) => "it is for rule-files".into(),
                    _ if super::TOP_KEYS.contains(&&*key) => {
                        "move it to the top of the file".into()
                    }
                    _ => suggestion(&key, known),
                };
                return Err(invalid!(
                    "{}: unknown key {}: {mend}",
                    place(),
                    quoted(word.get_ref())
                ));
            }
            require!(named.get(&key).is_none(), "{}: {key} is written twice: keep one", place());
            named.keys.push((key, value));
        }
        Ok(named)
    }

    fn get(&self, key: &str) -> Option<&'s Value<'i>> {
        self.keys.iter().find(|(other, _)| other == key).map(|(_, value)| *value)
    }

    fn read<T>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let read = |value| {
            text_of(value).and_then(|it| parse(&it)).with_context(|| self.source.place(value))
        };
        self.get(key).map(read).transpose()
    }

    fn path(&self) -> Result<String> {
        self.read("path", |path| Ok(path.to_owned()))?.ok_or_else(|| {
            invalid!("{}: the file has no path: add path = \"FILE\"", self.source.place(self.entry))
        })
    }

    fn max_removed(&self) -> Result<MaxRemoved> {
        Ok(self.read("max-removed", str::parse)?.unwrap_or_default())
    }

    fn table(&self, key: &str, example: &str) -> Result<Option<&'s DeTable<'i>>> {
        let table = |value: &'s Value<'i>| {
            value.get_ref().as_table().ok_or_else(|| {
                invalid!("{}: {key} is a table: write {key} = {example}", self.source.place(value))
            })
        };
        self.get(key).map(table).transpose()
    }

    fn words(&self, value: &Value<'i>) -> Result<Vec<String>> {
        let (mut words, place) = (Vec::new(), || self.source.place(value));
        self.source.each(value, |item| {
            words.push(text_of(item).with_context(place)?.trim().to_owned());
            require!(words.len() <= MOST_WORDS, "{}: this may have at most 1,000 values", place());
            Ok(())
        })?;
        require!(
            !words.is_empty() && words.iter().all(|word| !word.is_empty()),
            "{}: this is empty: fill it in, or remove it",
            place()
        );
        Ok(words)
    }
}
