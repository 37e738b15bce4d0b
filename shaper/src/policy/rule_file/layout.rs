//! What a policy says of a table: `columns`, `unit` and `defaults`.

use std::borrow::Cow;
use std::fmt;

use anyhow::Result;

use crate::error::{invalid, quoted, require};
use crate::policy::key::{Key, normal};
use crate::policy::notes::Notes;
use crate::policy::number;
use crate::policy::rate::Rate;
use crate::policy::rule::Rule;
use crate::policy::shrinkage::MaxRemoved;

/// What a column gives.
#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Name,
    /// The name, in a table of groups.
    Group,
    Field(Key),
    /// Words for people, which are not read.
    Remarks,
}

impl Column {
    pub fn named(title: &str) -> Result<Self> {
        match &*normal(title) {
            "rule" => Ok(Self::Name),
            "group" => Ok(Self::Group),
            word => Key::named(word).map(Self::Field).ok_or_else(|| {
                invalid!("unknown key {}: {}", quoted(title), Key::suggestion(word))
            }),
        }
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name => f.write_str("rule"),
            Self::Group => f.write_str("group"),
            Self::Field(key) => key.fmt(f),
            Self::Remarks => f.write_str("remarks"),
        }
    }
}

#[derive(Default)]
pub struct Layout {
    /// Each with a header that it is read from. With none, the headers are the keys.
    pub columns: Vec<(Column, String)>,
    unit: Option<String>,
    /// What each row starts from, and the keys of that which were written.
    pub(super) base: Rule,
    pub(super) defaults: Vec<Key>,
    pub(super) notes: Notes,
    pub max_removed: MaxRemoved,
}

impl Layout {
    pub fn set_unit(&mut self, unit: &str) -> Result<()> {
        let unit = unit.trim();
        let is_rate = |amount| format!("{amount} {unit}").parse::<Rate>().is_ok();
        require!(
            ["1", "1000000000"].into_iter().any(is_rate),
            "invalid unit {}: write that of a rate, such as mbit, kbit, MB/s or pps",
            quoted(unit)
        );
        // That spelling draws a note, which every cell would repeat.
        let as_bits = unit.strip_suffix("bps").filter(|prefix| ["k", "m", "g"].contains(prefix));
        self.unit = Some(as_bits.map_or_else(|| unit.into(), |prefix| format!("{prefix}bit")));
        Ok(())
    }

    /// The unit, if there is one, has been set.
    pub fn set_default(&mut self, key: Key, texts: &[impl AsRef<str>]) -> Result<()> {
        require!(!self.defaults.contains(&key), "{key} is written twice: keep one");
        self.defaults.push(key);
        let texts = Vec::from_iter(texts.iter().map(|it| self.with_unit(key, it.as_ref().into())));
        self.base.set(key, &texts).map(|notes| self.notes.extend(notes))
    }

    pub(super) fn with_unit<'t>(&self, key: Key, text: Cow<'t, str>) -> Cow<'t, str> {
        let unit = self.unit.as_ref().filter(|_| key.is_rate());
        match unit.and_then(|unit| Some((bare_number(&text)?, unit))) {
            Some((number, unit)) => format!("{number}{unit}").into(),
            None => text,
        }
    }
}

/// A number with no unit. A spreadsheet may have saved it as `1 000`, or as `1E+09`.
fn bare_number(text: &str) -> Option<Cow<'_, str>> {
    let is_group = |group: &str| group.bytes().take_while(u8::is_ascii_digit).count() == 3;
    match number::split(text)? {
        (_, "") => Some(text.into()),
        _ if text.split_whitespace().skip(1).all(is_group) => {
            let number: f64 = String::from_iter(text.split_whitespace()).parse().ok()?;
            Some(number.to_string().into())
        }
        _ => None,
    }
}
