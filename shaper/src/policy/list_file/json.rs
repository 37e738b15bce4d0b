//! Lists in JSON: one document, as cloud providers publish, or one on each line, as Spamhaus does.
//!
//! Every publisher has its own keys, so every string that is an address counts. What that would
//! misread is refused.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Reading;
use super::entry::{Entry, is_mangled};
use super::json_events::{Event, walk};
use super::json_picks::{Pick, picks};
use super::sense::{Mark, Senses};
use crate::error::{invalid, quoted, require};
use crate::policy::prefix::{Reader, invalid_address};

const PICK: &str = "pick the addresses out with jq, one on each line";

/// More paths, and longer keys, than any list has. They bound what is kept of a file that is none.
const MOST_PATHS: usize = 1000;
const LONGEST_KEY: usize = 100;

pub fn read(text: &str, name: &str, reading: &Reading, reader: &mut Reader) -> Result<()> {
    let is_whole = reading.only.is_empty();
    let mut list = List {
        reader,
        reading,
        picks: if is_whole { Vec::new() } else { picks(text, name, reading)? }.into_iter(),
        object: Object {
            pick: if is_whole { Pick::Whole } else { Pick::Nothing },
            ..Object::default()
        },
        outer: Vec::new(),
        path: String::new(),
        paths: BTreeMap::new(),
        senses: Senses::default(),
        seen: Seen::default(),
    };
    let documents = walk(text, name, |event| list.hear(event))?;
    for (path, held) in &list.paths {
        if let Held { has_entries: true, other_text: Some(text), .. } = held {
            return Err(invalid!(
                "{name}: invalid address {text} under {}, which holds addresses: mend it, or {PICK}",
                quoted(path)
            ));
        }
    }
    // A server's message must not pass for a list, though it may name the client's address.
    let Seen { entries, listed, text, array } = list.seen;
    require!(
        entries || (array && !text),
        "{name} is JSON with no address among its values: check the download, or {PICK}"
    );
    require!(
        !entries || listed || documents > 1,
        "{name} is one JSON object with an address, as a server's message is, and no list: check the download, or {PICK}"
    );
    Ok(())
}

struct List<'a> {
    reader: &'a mut Reader,
    reading: &'a Reading,
    picks: std::vec::IntoIter<Pick>,
    /// The innermost that is open. The outermost stands for the file.
    object: Object,
    outer: Vec<Object>,
    /// The keys that lead to this value, each after a dot.
    path: String,
    paths: BTreeMap<String, Held>,
    senses: Senses,
    seen: Seen,
}

/// What the file has anywhere, picked or not.
#[derive(Default)]
struct Seen {
    entries: bool,
    /// An entry in an array, or one that is more than an address.
    listed: bool,
    text: bool,
    array: bool,
}

/// What was found at one path.
#[derive(Default)]
struct Held {
    has_entries: bool,
    /// The first string that is no entry, in quotes.
    other_text: Option<String>,
    mark: Option<Mark>,
}

#[derive(Default)]
struct Object {
    /// The length of its own path.
    start: usize,
    pick: Pick,
    /// Whether `only` names the key that is being read.
    is_key_picked: bool,
    is_in_array: bool,
    /// How many arrays are open within it, and the bare addresses in the innermost.
    arrays: usize,
    in_array: usize,
    /// The keys whose value is an entry, for IPv4 and for IPv6.
    entry_keys: [Option<String>; 2],
    has_address: bool,
    length_key: Option<String>,
    /// What its fields say of its entries, and whether it has any of which their path says nothing.
    mark: Option<Mark>,
    has_unmarked: bool,
}

impl List<'_> {
    fn key(&self) -> &str {
        self.path.get(self.object.start + 1..).unwrap_or_default()
    }

    fn is_picked(&self) -> bool {
        self.object.pick != Pick::Nothing || self.object.is_key_picked
    }

    fn hear(&mut self, event: Event) -> Result<()> {
        let object = &mut self.object;
        match event {
            Event::Object => {
                let own = self.picks.next().unwrap_or_default();
                let is_whole = object.pick == Pick::Whole || object.is_key_picked;
                let inner = Object {
                    start: self.path.len(),
                    pick: if is_whole { Pick::Whole } else { own },
                    is_in_array: object.is_in_array || object.arrays > 0,
                    ..Object::default()
                };
                self.outer.push(std::mem::replace(object, inner));
            }
            Event::Key(key) => {
                require!(
                    Entry::parse(key).is_none(),
                    "the address {} is a key: {PICK}",
                    quoted(key)
                );
                object.is_key_picked = self.reading.only.picks(key);
                self.path.truncate(object.start);
                self.path.extend([".", &key[..key.floor_char_boundary(LONGEST_KEY)]]);
            }
            Event::ObjectEnd => {
                let ended = std::mem::replace(object, self.outer.pop().unwrap_or_default());
                self.path.truncate(ended.start);
                if let Some(key) = ended.length_key.filter(|_| ended.has_address) {
                    return Err(invalid!(
                        "{key} may be the size of a network at the address beside it: {PICK}"
                    ));
                }
                if ended.has_unmarked {
                    self.senses.note(ended.mark)?;
                }
            }
            Event::Array => {
                (object.arrays, object.in_array, self.seen.array) = (object.arrays + 1, 0, true);
            }
            Event::ArrayEnd => {
                require!(
                    object.arrays < 2 || object.in_array != 2,
                    "two addresses in brackets of their own may be a range: {PICK}"
                );
                (object.arrays, object.in_array) = (object.arrays - 1, 0);
            }
            Event::Text("") => {}
            Event::Text(text) => return self.hear_text(text),
            Event::Number(_) => self.note_length(),
            Event::True => self.object.mark = self.object.mark.or(Mark::within(self.key())),
        }
        Ok(())
    }

    fn hear_text(&mut self, text: &str) -> Result<()> {
        let first_key = self.path.split('.').nth(1).unwrap_or_default();
        require!(
            !self.is_picked()
                || !["error", "errors"].iter().any(|it| it.eq_ignore_ascii_case(first_key)),
            "the JSON reports the error {}, and is no list: check the download",
            quoted(text)
        );
        let is_version = ends_with_any(self.key(), &["version"]);
        let entry = Entry::parse(text).filter(|_| !is_version);
        self.seen.text = true;
        if let Some(entry) = entry {
            self.seen.entries = true;
            self.seen.listed |=
                self.object.is_in_array || self.object.arrays > 0 || !entry.is_address();
        }
        if !self.is_picked() {
            return Ok(());
        }
        let mut unkept = Held::default();
        let held = match self.paths.get_mut(&self.path) {
            Some(held) => held,
            None => {
                let keys = self.path.split('.').filter(|key| !self.reading.only.picks(key));
                unkept.mark = keys.filter_map(Mark::within).next();
                match self.paths.len() < MOST_PATHS {
                    true => self.paths.entry(self.path.clone()).or_insert(unkept),
                    false => &mut unkept,
                }
            }
        };
        let Some(entry) = entry else {
            if !is_version && is_mangled(text) {
                return Err(invalid_address(text));
            }
            held.other_text.get_or_insert_with(|| quoted(text));
            let mark = Mark::of(text)
                .filter(|_| self.object.arrays == 0 && !self.reading.only.picks(text));
            self.object.mark = self.object.mark.or(mark);
            self.note_length();
            return Ok(());
        };
        held.has_entries = true;
        match held.mark {
            None => self.object.has_unmarked = true,
            mark => self.senses.note(mark)?,
        }
        self.add(entry)
    }

    fn add(&mut self, entry: Entry) -> Result<()> {
        if self.object.arrays > 0 {
            self.object.in_array += usize::from(entry.is_address());
        } else {
            self.object.has_address |= entry.is_address();
            let key = self.key().to_owned();
            if let Some(other) = self.object.entry_keys[usize::from(entry.is_ipv6())].replace(key) {
                return Err(invalid!(
                    "both {} and {} hold an address, and may be a range or different things: name one with only, or {PICK}",
                    quoted(&other),
                    quoted(self.key())
                ));
            }
        }
        entry.add_to(self.reader)
    }

    fn note_length(&mut self) {
        if ends_with_any(self.key(), &["mask", "len", "length", "cidr", "prefix", "bits"]) {
            self.object.length_key = Some(quoted(self.key()));
        }
    }
}

fn ends_with_any(key: &str, words: &[&str]) -> bool {
    words.iter().any(|word| {
        let end = key.len().checked_sub(word.len()).and_then(|start| key.get(start..));
        end.is_some_and(|end| end.eq_ignore_ascii_case(word))
    })
}
