//! Lists in JSON: one document, as cloud providers publish, or one on each line, as Spamhaus does.
//!
//! Every publisher has its own keys, so every string that is an address counts. What that would
//! misread is refused. The text is streamed, since a tree of it would take many times its size.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Result;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::prefix::{Reader, is_entry};
use crate::error::{invalid, quoted, require};

const PICK: &str = "pick the addresses out with jq, one on each line";

/// More keys than any list has, which bounds what is remembered of a file that is none.
const MOST_KEYS: usize = 1000;

pub fn read(text: &str, name: &str, reader: &mut Reader) -> Result<()> {
    let mut found = Found { reader, address_keys: BTreeSet::new(), other_text: BTreeMap::new() };
    let mut json = serde_json::Deserializer::from_str(text);
    while json.end().is_err() {
        Value { found: &mut found, key: "" }.deserialize(&mut json).map_err(|error| {
            let mend = match error.classify() {
                serde_json::error::Category::Data => "",
                serde_json::error::Category::Eof => ": the JSON is cut short, so download it again",
                _ => ": a list that starts with { or [ must be JSON",
            };
            invalid!("{name}:{}: {error}{mend}", error.line())
        })?;
    }
    for key in &found.address_keys {
        if let Some(text) = found.other_text.get(key) {
            return Err(invalid!(
                "{name}: invalid address {} under the key {}, which holds addresses: mend it, or {PICK}",
                quoted(text),
                quoted(key)
            ));
        }
    }
    // A server's error message must not pass for a list that has become empty.
    require!(
        !found.address_keys.is_empty() || found.other_text.is_empty(),
        "{name} is JSON with no address among its values: check the download, or {PICK}"
    );
    Ok(())
}

struct Found<'a> {
    reader: &'a mut Reader,
    address_keys: BTreeSet<String>,
    /// For each key, the first of its strings that is no address.
    other_text: BTreeMap<String, String>,
}

/// A value, and the nearest key above it.
struct Value<'a, 'r> {
    found: &'a mut Found<'r>,
    key: &'a str,
}

/// What a value turned out to be.
enum Kind {
    Entry { is_ipv6: bool, is_bare: bool },
    Scalar,
    Other,
}

impl<'de> DeserializeSeed<'de> for Value<'_, '_> {
    type Value = Kind;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Kind, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Value<'_, '_> {
    type Value = Kind;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Kind, E> {
        let Self { found, key } = self;
        let text = text.trim();
        if !is_entry(text) || key.to_ascii_lowercase().ends_with("version") {
            let others = &mut found.other_text;
            if !text.is_empty() && !others.contains_key(key) && others.len() < MOST_KEYS {
                others.insert(key.to_owned(), text.to_owned());
            }
            return Ok(Kind::Scalar);
        }
        found.reader.add_published(text).map_err(E::custom)?;
        if !found.address_keys.contains(key) && found.address_keys.len() < MOST_KEYS {
            found.address_keys.insert(key.to_owned());
        }
        Ok(Kind::Entry { is_ipv6: text.contains(':'), is_bare: !text.contains(['/', '-']) })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Kind, A::Error> {
        while items.next_element_seed(Value { found: self.found, key: self.key })?.is_some() {}
        Ok(Kind::Other)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Kind, A::Error> {
        let mut by_family: [Option<String>; 2] = [None, None];
        let (mut has_bare_address, mut length_key) = (false, None);
        while let Some(key) = fields.next_key::<String>()? {
            if is_entry(&key) {
                let key = quoted(&key);
                return Err(A::Error::custom(format!("the address {key} is a key: {PICK}")));
            }
            match fields.next_value_seed(Value { found: self.found, key: &key })? {
                Kind::Entry { is_ipv6, is_bare } => {
                    has_bare_address |= is_bare;
                    if let Some(other) = by_family[usize::from(is_ipv6)].replace(key.clone()) {
                        return Err(A::Error::custom(format!(
                            "both {} and {} hold an address, and may be a range or different things: {PICK}",
                            quoted(&other),
                            quoted(&key)
                        )));
                    }
                }
                Kind::Scalar if names_a_length(&key) => length_key = Some(key),
                _ => {}
            }
        }
        match length_key.filter(|_| has_bare_address) {
            Some(key) => Err(A::Error::custom(format!(
                "{} may be the length of the address beside it: {PICK}",
                quoted(&key)
            ))),
            None => Ok(Kind::Other),
        }
    }

    fn visit_u64<E>(self, _: u64) -> Result<Kind, E> {
        Ok(Kind::Scalar)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Kind, E> {
        Ok(Kind::Other)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Kind, E> {
        Ok(Kind::Other)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Kind, E> {
        Ok(Kind::Other)
    }

    fn visit_unit<E>(self) -> Result<Kind, E> {
        Ok(Kind::Other)
    }
}

fn names_a_length(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["mask", "len", "length", "cidr", "prefix", "bits"].iter().any(|word| key.ends_with(word))
}
