//! The values of `only`, which pick a list's entries.

use std::cell::Cell;

use crate::policy::key::normal;

/// Keeps what has one of its values as a whole field. With none, all is kept.
#[derive(Clone, Debug, Default)]
pub struct Only(Vec<Sought>);

#[derive(Clone, Debug)]
struct Sought {
    value: String,
    is_found: Cell<bool>,
}

impl Only {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|it| it.value.as_str())
    }

    pub(super) fn picks(&self, field: &str) -> bool {
        let is_same = |it: &&Sought| match it.value.is_ascii() && field.is_ascii() {
            true => it.value.eq_ignore_ascii_case(field),
            false => normal(&it.value) == normal(field),
        };
        self.0.iter().filter(is_same).inspect(|it| it.is_found.set(true)).count() > 0
    }

    /// Whether a row with these fields is wanted.
    pub(super) fn keeps<'a>(&self, fields: impl Iterator<Item = &'a str>) -> bool {
        self.is_empty() || fields.filter(|field| self.picks(field)).count() > 0
    }

    /// Each value, and whether it has picked a field so far.
    pub(super) fn findings(&self) -> impl Iterator<Item = (&str, bool)> {
        self.0.iter().map(|it| (it.value.as_str(), it.is_found.get()))
    }
}

impl FromIterator<String> for Only {
    fn from_iter<I: IntoIterator<Item = String>>(values: I) -> Self {
        let sought = |value| Sought { value, is_found: Cell::new(false) };
        Self(values.into_iter().map(sought).collect())
    }
}
