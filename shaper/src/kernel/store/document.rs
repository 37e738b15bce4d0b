//! The JSON that rules are stored as.
//!
//! Every release must read it as every earlier one wrote it. `tests/fixtures` keeps a sample. With
//! thousands of rules this is most of a command's work, so it takes two threads.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use anyhow::{Result, ensure};
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use super::notes::Notes;
use crate::policy::{Fields, Item, Kind, Rule, Rules};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Document<Rules, Runtime> {
    format: u32,
    /// By name, each rule's fields, as they would be typed after their flags.
    rules: Rules,
    /// The groups and the plans, likewise.
    #[serde(default)]
    items: BTreeMap<Item, Fields>,
    #[serde(default)]
    notes: Notes,
    runtime: Runtime,
}

/// Something to be written.
struct Out<'a, T>(&'a T);

impl Serialize for Out<'_, Rules> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        json.collect_map(self.0.iter().map(|(name, rule)| (name, Out(&**rule))))
    }
}

impl Serialize for Out<'_, Rule> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        json.collect_map(self.0.written().map(|(key, texts)| (key.name(), texts)))
    }
}

/// The document, with the runtime that `job` gives, and whatever else that gives.
pub fn write_rules_while<R: Serialize, T>(
    (rules, notes): (&Rules, &Notes),
    job: impl FnOnce() -> Result<(R, T)>,
) -> Result<(Vec<u8>, T)> {
    let of_kind =
        |kind| rules.of(kind).iter().map(move |(name, it)| (Item::new(kind, name), it.to_fields()));
    let items = [Kind::Group, Kind::Plan].into_iter().flat_map(of_kind).collect();
    let (rules, (runtime, rest)) = side_by_side(
        || Ok(to_raw_value(&Out(rules))?),
        || job().and_then(|(runtime, rest)| Ok((to_raw_value(&runtime)?, rest))),
    )?;
    Ok((
        serde_json::to_vec(&Document {
            format: FORMAT,
            rules,
            items,
            notes: notes.clone(),
            runtime,
        })?,
        rest,
    ))
}

/// A text, which is copied only if it has a character that JSON escapes.
#[derive(Serialize, Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl AsRef<str> for Name<'_> {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// Each rule's name, and what belongs to it unread.
#[derive(Default)]
struct Unread<'a>(Vec<(Name<'a>, &'a RawValue)>);

impl Serialize for Unread<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        json.collect_map(self.0.iter().map(|(name, fields)| (name, fields)))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Unread<'a> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Unread::default())
    }
}

impl<'a> Visitor<'a> for Unread<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("rules by name")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

pub fn read_rules<R: DeserializeOwned>(document: &[u8]) -> Result<(Rules, Notes, R)> {
    let Document::<Unread, &RawValue> { format, rules, items, notes, runtime } =
        serde_json::from_str(str::from_utf8(document)?)?;
    ensure!(format <= FORMAT, "it is in format {format}, from a later release: run that release");
    let read_all = |rules: &[_]| rules.iter().map(read_rule).collect::<Result<Vec<_>>>();
    // The runtime takes as long as a third of the rules.
    let (fewer, more) = rules.0.split_at(rules.0.len() / 3);
    let (more, (fewer, runtime)) = side_by_side(
        || read_all(more),
        || Ok((read_all(fewer)?, serde_json::from_str(runtime.get())?)),
    )?;
    let mut rules: Rules = fewer.into_iter().chain(more).collect();
    if !items.is_empty() {
        items.into_iter().try_for_each(|(item, it)| rules.insert(item, Rule::from_stored(&it)?))?;
        rules.link(false)?;
    }
    Ok((rules, notes, runtime))
}

fn read_rule((Name(name), fields): &(Name, &RawValue)) -> Result<(String, Arc<Rule>)> {
    let fields: BTreeMap<&str, Vec<Name>> = serde_json::from_str(fields.get())?;
    let rule = Rule::from_fields(fields.iter().map(|(key, texts)| (*key, &**texts)))?;
    Ok((name.to_string(), rule.into()))
}

/// One rule of a document whose others are left unread, which among 50,000 takes a tenth of the time.
pub struct Excerpt<'a, I> {
    pub rule: Rule,
    pub identity: I,
    place: usize,
    document: Document<Unread<'a>, &'a RawValue>,
}

impl<'a, I: DeserializeOwned> Excerpt<'a, I> {
    pub fn of(document: &'a [u8], name: &str) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Runtime<'a> {
            #[serde(borrow)]
            ids: Ids<'a>,
        }
        #[derive(Deserialize)]
        struct Ids<'a> {
            #[serde(borrow)]
            rules: Unread<'a>,
        }
        #[derive(Deserialize)]
        struct OnlyRuntime<'a> {
            #[serde(borrow)]
            runtime: Runtime<'a>,
        }
        let text = str::from_utf8(document)?;
        let (identities, document): (_, Document<Unread, &RawValue>) = side_by_side(
            || Ok(serde_json::from_str::<OnlyRuntime>(text)?.runtime.ids.rules),
            || Ok(serde_json::from_str(text)?),
        )?;
        let [place, identity] =
            [&document.rules, &identities].map(|all| all.0.iter().position(|it| it.0.0 == name));
        let (Some(place), Some(identity)) = (place, identity) else { return Ok(None) };
        let rule = Arc::unwrap_or_clone(read_rule(&document.rules.0[place])?.1);
        let identity = serde_json::from_str(identities.0[identity].1.get())?;
        Ok(Some(Self { rule, identity, place, document }))
    }

    pub fn notes(&mut self) -> &mut Notes {
        &mut self.document.notes
    }

    /// The document, with another rule in this one's place.
    pub fn with(self, rule: &Rule) -> Result<Vec<u8>> {
        let fields = to_raw_value(&Out(rule))?;
        let mut document: Document<Unread, _> = self.document;
        document.rules.0[self.place].1 = &fields;
        Ok(serde_json::to_vec(&document)?)
    }
}

pub(super) fn side_by_side<A: Send, B>(
    there: impl FnOnce() -> Result<A> + Send,
    here: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, there)?;
        let done = here()?;
        Ok((other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?, done))
    })
}
