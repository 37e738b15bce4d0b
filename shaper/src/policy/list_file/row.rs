//! The fields of one row, and the entries that they come to.

use std::net::IpAddr;

use anyhow::{Error, Result};

use super::Reading;
use super::cells::{self, Cell, Remark};
use super::entry::{Entry, is_mangled, may_hold_entry};
use super::sense::Mark;
use crate::error::{invalid, quoted, require};
use crate::policy::prefix::{check_prefix_count, invalid_address};

/// The most fields of a row that are not entries.
const MOST_TEXTS: usize = 16_384;
const DASHES: [&str; 4] = ["-", "–", "—", "to"];

/// A cell, or a word of one that has an entry among its words.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub text: &'a str,
    pub column: usize,
    pub entry: Option<Entry>,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Cell,
    /// A word of a cell that starts with an entry.
    Word,
    /// The same in quotes, where two addresses are more likely a list than a range.
    QuotedWord,
    /// A word of a cell that starts with text. It is an entry only if the row has no other.
    Prose,
}

/// What a row holds.
pub enum Holding {
    Nothing,
    /// An entry, and the place of its field.
    One(Entry, usize),
    /// Two addresses side by side, and the place of the first one's field.
    Pair(IpAddr, IpAddr, usize),
    /// Entries that each stand for themselves.
    Several,
}

#[derive(Default)]
pub struct Row<'a> {
    pub fields: Vec<Field<'a>>,
    pub is_picked: bool,
    entries: usize,
    /// The first field that was meant as an entry, and is none.
    mangled: Option<&'a str>,
    /// An entry that follows another, after what may be a delimiter or the start of a comment.
    in_remark: Option<Entry>,
}

impl<'a> Row<'a> {
    /// Becomes the row that `text` starts with, and says how long that is.
    pub fn read(&mut self, text: &'a str, reading: &Reading) -> Result<usize> {
        self.fields.clear();
        let fields = std::mem::take(&mut self.fields);
        *self = Self { fields, is_picked: reading.only.is_empty(), ..Self::default() };
        let length = cells::split(text, |cell| self.add_cell(&cell, reading))?;
        let is_prose = |field: &Field| field.place == Place::Prose;
        if self.fields.iter().any(|field| field.entry.is_some() && !is_prose(field)) {
            self.fields.iter_mut().filter(|it| is_prose(it)).for_each(|field| field.entry = None);
        }
        Ok(length)
    }

    fn add_cell(&mut self, cell: &Cell<'a>, reading: &Reading) -> Result<()> {
        self.is_picked |= reading.only.picks(cell.text);
        let is_between = |c: char| c.is_whitespace() || ",;|=".contains(c);
        let words = cell.text.split(is_between).filter(|word| !word.is_empty());
        let is_text = !may_hold_entry(cell.text);
        let first = || (!is_text).then(|| Entry::parse_word(words.clone().next()?))?;
        match cell.remark {
            Some(Remark::Hash) => return Ok(()),
            Some(Remark::Semicolon) if self.entries > 0 => {
                let is_new = |entry: &Entry| self.entries().next() != Some(*entry);
                self.in_remark = self.in_remark.or(first().filter(is_new));
                return Ok(());
            }
            _ => {}
        }
        let field = |text, entry, place| Field { text, column: cell.column, entry, place };
        if is_text {
            return self.add(field(cell.text, None, Place::Cell));
        }
        let whole = Entry::parse(cell.text);
        if whole.is_some() || !words.clone().any(|word| Entry::parse_word(word).is_some()) {
            return self.add(field(cell.text, whole, Place::Cell));
        }
        let place = match (first(), cell.is_quoted) {
            (None, _) => Place::Prose,
            (_, true) => Place::QuotedWord,
            (_, false) => Place::Word,
        };
        for word in words {
            self.is_picked |= reading.only.picks(word);
            self.add(field(word, Entry::parse_word(word), place))?;
        }
        Ok(())
    }

    fn add(&mut self, field: Field<'a>) -> Result<()> {
        if field.entry.is_some() {
            self.entries += 1;
        } else if field.place != Place::Prose {
            let is_lone_length = field.place == Place::Word && field.text.starts_with('/');
            let is_mangled =
                is_lone_length || (may_hold_entry(field.text) && is_mangled(field.text));
            self.mangled = self.mangled.or(is_mangled.then_some(field.text));
        }
        self.fields.push(field);
        require!(
            self.fields.len() - self.entries <= MOST_TEXTS,
            "a row may have at most 16,384 fields beside its addresses: check that it is the right file"
        );
        check_prefix_count(self.entries)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> + Clone {
        self.fields.iter().filter_map(|field| field.entry)
    }

    /// `has_titles` is whether a header names the columns, which then hold different things.
    pub fn holding(&self, has_titles: bool) -> Result<Holding> {
        self.mangled.map_or(Ok(()), |text| Err(invalid_address(text)))?;
        let fields = &self.fields;
        let Some((at, first)) =
            fields.iter().enumerate().find_map(|(at, it)| Some((at, it.entry?)))
        else {
            return Ok(Holding::Nothing);
        };
        require!(
            self.in_remark.is_none(),
            "the address after ` ;` could be a comment or the end of a range: write a range as first-last, and start a comment with #"
        );
        if self.entries().count() == 1 {
            return Ok(Holding::One(first, at));
        }
        if let Some(pair) = self.pair() {
            return Ok(pair);
        }
        let first_of_family = [false, true].map(|is_ipv6| {
            self.entries().find(|entry| entry.is_ipv6() == is_ipv6).map(Entry::ends)
        });
        let is_another = |field: &&Field| {
            field
                .entry
                .is_some_and(|it| first_of_family[usize::from(it.is_ipv6())] != Some(it.ends()))
        };
        let is_plain_list = !has_titles && fields.iter().all(|field| field.entry.is_some());
        match fields.iter().find(is_another) {
            Some(other) if !is_plain_list => Err(two_ways(fields[at].text, other.text)),
            _ => Ok(Holding::Several),
        }
    }

    /// The row's only two bare addresses, if any other entry says the same as the range between them.
    fn pair(&self) -> Option<Holding> {
        let mut bare = self.fields.iter().enumerate().filter_map(|(at, field)| match field.entry {
            Some(Entry::Address(address)) => Some((at, address, field)),
            _ => None,
        });
        let ((at, first, left), (next, last, right)) = (bare.next()?, bare.next()?);
        let agrees = |entry: Entry| entry.is_address() || entry.ends() == (first, last);
        if bare.next().is_some() || first.is_ipv6() != last.is_ipv6() || !self.entries().all(agrees)
        {
            return None;
        }
        let are_neighbours = match (left.place, right.place) {
            (Place::Cell, Place::Cell) => right.column <= left.column + 1,
            (Place::QuotedWord, _) => false,
            _ => right.column == left.column,
        };
        match &self.fields[at + 1..next] {
            [dash] if DASHES.contains(&dash.text) => {
                Some(Holding::One(Entry::Range(first, last), at))
            }
            [] if are_neighbours => Some(Holding::Pair(first, last, at)),
            _ => None,
        }
    }

    /// Whether the entry of this field stands among words, as in a sentence.
    pub fn is_in_sentence(&self, at: usize) -> bool {
        let Field { column, place, text, .. } = self.fields[at];
        let has_letters = |text: &str| text.contains(char::is_alphabetic);
        let others = self.fields.iter().filter(|it| it.column == column && it.entry.is_none());
        let words = others.filter(|field| has_letters(field.text)).count();
        let has_label = has_letters(text) && Entry::parse(text).is_none();
        has_label || words >= if place == Place::Prose { 1 } else { 2 }
    }

    /// What a whole cell says of the row's entries, or a word of the line of settings that has them.
    pub fn mark(&self, reading: &Reading) -> Option<Mark> {
        let is_in_prose =
            self.fields.iter().any(|it| it.place == Place::Prose && it.entry.is_some());
        let marking = self.fields.iter().filter(|field| {
            field.place == Place::Cell || (field.place == Place::Prose && is_in_prose)
        });
        marking
            .filter(|field| !reading.only.picks(field.text))
            .find_map(|field| Mark::of(field.text))
    }
}

pub fn two_ways(first: &str, second: &str) -> Error {
    invalid!(
        "{} and {} could be a range, two entries, or an entry and something else: write a range as first-last, or keep one column",
        quoted(first),
        quoted(second)
    )
}
