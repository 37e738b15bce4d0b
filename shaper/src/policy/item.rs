//! One named part of a policy, and its fields as they are stored.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::key::Key;
use super::rule::Rule;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Rule,
    Group,
    Plan,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Rule, Self::Group, Self::Plan];
    /// What a rule refers to comes before it.
    pub const AS_SHOWN: [Self; 3] = [Self::Group, Self::Plan, Self::Rule];

    pub const fn name(self) -> &'static str {
        ["rule", "group", "plan"][self as usize]
    }

    /// Also its table in a policy file.
    pub const fn plural(self) -> &'static str {
        ["rules", "groups", "plans"][self as usize]
    }
}

/// It is stored as it is shown: `rule dns`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Item {
    pub kind: Kind,
    pub name: String,
}

impl Item {
    pub fn new(kind: Kind, name: &str) -> Self {
        Self { kind, name: name.to_owned() }
    }

    pub fn rule(name: &str) -> Self {
        Self::new(Kind::Rule, name)
    }

    pub fn is_default(&self) -> bool {
        self.kind == Kind::Rule && self.name == super::DEFAULT
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.name)
    }
}

impl From<Item> for String {
    fn from(item: Item) -> Self {
        item.to_string()
    }
}

impl TryFrom<String> for Item {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let named = |&kind: &Kind| {
            Some(Self::new(kind, text.strip_prefix(kind.name())?.strip_prefix(' ')?))
        };
        Kind::ALL.iter().find_map(named).ok_or("an unknown kind of item")
    }
}

/// By key, the values as they would be typed after its flag.
pub type Fields = BTreeMap<String, Vec<String>>;

impl Rule {
    /// It is not checked again: what an earlier release took, every later one must.
    pub fn from_fields<'f, T: AsRef<str> + 'f>(
        fields: impl IntoIterator<Item = (&'f str, &'f [T])>,
    ) -> Result<Self> {
        let mut rule = Self::default();
        for (key, texts) in fields {
            let unknown = || format!("it uses {key}, from a later release: run that release");
            rule.set(Key::named(key).with_context(unknown)?, texts)?;
        }
        Ok(rule)
    }

    pub fn from_stored(fields: &Fields) -> Result<Self> {
        Self::from_fields(fields.iter().map(|(key, texts)| (&**key, &**texts)))
    }

    pub fn to_fields(&self) -> Fields {
        self.written().map(|(key, texts)| (key.name().to_owned(), texts)).collect()
    }
}
