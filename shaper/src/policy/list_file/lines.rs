//! A list of rows: its header, its entries, and what only all of them together show.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Error, Result};
use ipnet::IpNet;

use super::Reading;
use super::cells::trimmed;
use super::dumps::{self, Dumped, Sets};
use super::entry::{Entry, masked};
use super::row::{Field, Holding, Row, two_ways};
use super::sense::{Mark, Senses};
use super::shapes::{Line, Shapes};
use crate::error::{invalid, quoted, require};
use crate::policy::prefix::{Reader, invalid_address};

/// The most rows with no address above the first that has one.
const MOST_TITLES: usize = 20;

struct Lines<'a, 'r> {
    reader: &'r mut Reader,
    reading: &'r Reading,
    /// The one that is being read.
    line: Line<'a>,
    /// The rows above the first address.
    titles: Vec<Line<'a>>,
    /// The fields of the last of those.
    header: Vec<Field<'a>>,
    /// Whether any row had an address, even one that was not picked.
    has_address: bool,
    has_masks: Option<bool>,
    sets: Sets<'a>,
    shapes: Shapes<'a>,
    senses: Senses,
}

pub fn read(text: &str, name: &str, reading: &Reading, reader: &mut Reader) -> Result<()> {
    let mut lines = Lines {
        reader,
        reading,
        line: (1, ""),
        titles: Vec::new(),
        header: Vec::new(),
        has_address: false,
        has_masks: None,
        sets: Sets::default(),
        shapes: Shapes::default(),
        senses: Senses::default(),
    };
    let (mut rest, mut row) = (text, Row::default());
    while !rest.is_empty() {
        let length =
            lines.add(rest, &mut row).with_context(|| format!("{name}:{}", lines.line.0))?;
        let after = &rest[length..];
        if after.is_empty() {
            lines.shapes.note_unended(lines.line);
        }
        rest = after.strip_prefix("\r\n").or(after.get(1..)).unwrap_or_default();
        lines.line.0 += 1;
    }
    let fault = match lines.titles.first() {
        Some(&(number, line)) if !lines.has_address => Some((number, no_address(line))),
        _ => lines.shapes.fault(reading),
    };
    fault.map_or(Ok(()), |(number, error)| Err(error.context(format!("{name}:{number}"))))
}

impl<'a> Lines<'a, '_> {
    /// Reads the row that `text` starts with, and says how long that is.
    fn add(&mut self, text: &'a str, row: &mut Row<'a>) -> Result<usize> {
        let length = text.bytes().position(|byte| matches!(byte, b'\n' | b'\r'));
        let length = length.unwrap_or(text.len());
        let line = trimmed(&text[..length]);
        self.line.1 = line;
        if line.is_empty() || line.starts_with(['#', ';']) || line.starts_with("//") {
            return Ok(length);
        }
        require!(
            !line.starts_with('<'),
            "this is a web page or XML, and no list: check its download, and that its link is to the raw file"
        );
        require!(
            line != "[" && !["{", "[{", "[\""].iter().any(|start| line.starts_with(start)),
            "this is JSON, after text that is not: check the download, or take that text out"
        );
        // Most lines are one entry and no more, and need not be split.
        let dumped = match Entry::parse(line).filter(|_| self.reading.only.is_empty()) {
            Some(entry) => Some(Dumped::Entry(entry)),
            None => self
                .sets
                .read(line, self.reading)?
                .or(dumps::delegation(line, self.reading)?)
                .or_else(|| dumps::numbered_range(line, self.reading)),
        };
        if let Some(dumped) = dumped {
            self.has_address |= !matches!(dumped, Dumped::Other);
            if let Dumped::Entry(entry) = dumped {
                self.shapes.note_one(entry, None, false, self.line);
                self.take([entry], None)?;
            }
            return Ok(length);
        }
        let whole = row.read(text, self.reading)?;
        self.add_row(row)?;
        // A cell in quotes may have line breaks.
        self.line.0 += text.as_bytes()[length..whole].iter().filter(|&&it| it == b'\n').count();
        Ok(whole)
    }

    fn add_row(&mut self, row: &Row<'a>) -> Result<()> {
        self.has_address |= row.entries().next().is_some();
        if !row.is_picked {
            return self.add_text(row);
        }
        let mark = row.mark(self.reading);
        match row.holding(self.header.len() > 1)? {
            Holding::Nothing => self.add_text(row),
            Holding::One(entry, at) => {
                let next = row.fields.get(at + 1).map(|field| field.text);
                refuse_hosts_file(entry, next)?;
                self.shapes.note_one(
                    entry,
                    next,
                    entry.is_address() && row.is_in_sentence(at),
                    self.line,
                );
                self.take([entry], mark)
            }
            Holding::Pair(first, second, at) => {
                let entry = self.pair(first, second, &row.fields[at..at + 2])?;
                self.take([entry], mark)
            }
            Holding::Several => {
                self.shapes.note_several(row.entries().filter(|it| it.is_address()).count());
                self.take(row.entries(), mark)
            }
        }
    }

    fn take(&mut self, entries: impl IntoIterator<Item = Entry>, mark: Option<Mark>) -> Result<()> {
        self.senses.note(mark)?;
        entries.into_iter().try_for_each(|entry| entry.add_to(self.reader))
    }

    /// A row that gives nothing is a title or a header, or was not picked, or has lost its address.
    fn add_text(&mut self, row: &Row<'a>) -> Result<()> {
        let (line, is_above) = (self.line.1, !self.has_address);
        if row.fields.is_empty() || (!is_above && self.titles.iter().any(|it| it.1 == line)) {
            return Ok(());
        }
        let is_like_entry = match row.fields[..] {
            [Field { text, .. }] => {
                !text.contains(' ') && text.contains(['.', ':']) && !text.ends_with(':')
            }
            _ => false,
        };
        let is_title = is_above && self.titles.len() < MOST_TITLES;
        if row.is_picked && (is_like_entry || !is_title) {
            return Err(if is_like_entry { invalid_address(line) } else { no_address(line) });
        }
        if is_title {
            self.titles.push(self.line);
            self.header.clone_from(&row.fields);
        }
        Ok(())
    }

    /// Two addresses side by side are a network and its mask, or else a range.
    fn pair(&mut self, first: IpAddr, second: IpAddr, fields: &[Field]) -> Result<Entry> {
        // A range may end in 192.0.0.0 or 255.255.255.255, and a mask may be 240.0.0.0, so the file's
        // first pair settles which it has.
        let is_likely =
            |prefix: &IpNet| prefix.prefix_len() >= 8 && first < IpAddr::from([224, 0, 0, 0]);
        let network = masked(first, second);
        let has_masks = *self.has_masks.get_or_insert(network.as_ref().is_some_and(is_likely));
        if let Some(prefix) = network.filter(|_| has_masks) {
            self.shapes.note_one(Entry::Prefix(prefix), None, false, self.line);
            return Ok(Entry::Prefix(prefix));
        }
        if network.as_ref().is_some_and(is_likely) && second != Ipv4Addr::BROADCAST {
            return Err(two_ways(fields[0].text, fields[1].text));
        }
        let is_titled = |field: &Field, words: &[&str]| {
            let title = self.header.iter().find(|title| title.column == field.column);
            title.is_none_or(|it| words.iter().any(|word| it.text.to_lowercase().contains(word)))
        };
        let are_ends = |start, end| {
            is_titled(start, &["first", "start", "begin", "from", "low", "min"])
                && is_titled(end, &["last", "end", "stop", "to", "high", "max"])
        };
        let (left, right) = (&fields[0], &fields[1]);
        let ends =
            match self.header.len() < 2 || left.column == right.column || are_ends(left, right) {
                true => Some((first, second)),
                false => are_ends(right, left).then_some((second, first)),
            };
        let (first, second) = ends
            .filter(|(first, last)| first <= last)
            .ok_or_else(|| two_ways(left.text, right.text))?;
        self.shapes.note_pair(first, second, self.line);
        Ok(Entry::Range(first, second))
    }
}

fn no_address(line: &str) -> Error {
    invalid!(
        "{} holds no address: check the list's download, start a comment with #, or pick rows with only",
        quoted(line)
    )
}

/// Such a file blocks names, by giving each an address that leads nowhere.
fn refuse_hosts_file(entry: Entry, next: Option<&str>) -> Result<()> {
    let leads_nowhere =
        matches!(entry, Entry::Address(it) if it.is_unspecified() || it.is_loopback());
    let is_name = |text: &str| text.contains('.') && text.ends_with(char::is_alphabetic);
    require!(
        !leads_nowhere || !next.is_some_and(is_name),
        "this is a hosts file, which lists names: take a list of addresses"
    );
    Ok(())
}
