//! List files as they are published: plain lines, geofeeds, `ipset save`, and JSON.

use std::path::Path;

use anyhow::{Context, Result};
use ipnet::IpNet;

use super::list_json;
use super::prefix::{Reader, is_entry, parse_one};
use super::text;
use crate::error::{quoted, require};

impl Reader {
    /// Adds a list file's text. `name` is for messages.
    pub fn add_lines(&mut self, text: &str, name: &str) -> Result<()> {
        if text.trim_start().starts_with(['{', '[']) {
            return list_json::read(text, name, self);
        }
        let mut file = Lines { start: self.count(), reader: self, set: None, doubts: Vec::new() };
        let mut lines = text.lines().flat_map(|line| line.split('\r')).zip(1..).peekable();
        while let Some((line, number)) = lines.next() {
            let place = || format!("{name}:{number}");
            if lines.peek().is_none() && !text.ends_with(['\n', '\r']) {
                file.check_ending(trimmed(line), number).with_context(place)?;
            }
            file.add(line, number).with_context(place)?;
        }
        for Doubt { what, number, line, count } in file.doubts {
            let others = if count > 1 { format!(" ({count} such lines)") } else { String::new() };
            log::warn!("{name}:{number}: {} {what}{others}", quoted(trimmed(line)));
        }
        Ok(())
    }

    /// Says whether the file had any entry.
    pub fn add_file(&mut self, path: &Path) -> Result<bool> {
        let before = self.count();
        self.add_lines(&text::read_text(path)?, &text::name_of(path))?;
        Ok(self.count() > before)
    }
}

const RANGE: &str =
    "looks like a range, and is read as two addresses: for a range, write first-last";
const IN_COMMENT: &str = "has an address after `;`, which starts a comment, so that address is ignored: \
                          write one on each line, or a range as first-last";
const NO_LENGTH: &str = "ends the file with no length and no line break, and is read as one address: \
                         check that the download was not cut short";
const MORE_SETS: &str =
    "is of another set, and all are read as one list: save one with `ipset save NAME`";
const TIMEOUT: &str = "has a timeout, which is ignored: give `shaper deny` a time with --for";

/// A line that was read, but perhaps not as it was meant, and how many are like it.
struct Doubt<'a> {
    what: &'static str,
    number: usize,
    line: &'a str,
    count: usize,
}

struct Lines<'a> {
    reader: &'a mut Reader,
    /// How many of the reader's prefixes are from other files.
    start: usize,
    /// The first ipset that has an entry.
    set: Option<&'a str>,
    doubts: Vec<Doubt<'a>>,
}

/// Files that were joined with `cat` have byte-order marks within them.
fn trimmed(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

impl<'a> Lines<'a> {
    fn add(&mut self, line: &'a str, number: usize) -> Result<()> {
        let (entry, comment) = line.split_at(line.find(['#', ';']).unwrap_or(line.len()));
        let (entry, mut doubts) = (trimmed(entry), Vec::new());
        if entry.starts_with("create ") || entry.starts_with("add ") {
            self.add_from_ipset(trimmed(line), &mut doubts)?;
        } else if !entry.trim_matches(',').is_empty() {
            // Spreadsheets and databases put fields in quotes, and write an empty row as commas.
            let unquoted = entry.contains('"').then(|| entry.replace('"', ""));
            self.add_entry(unquoted.as_deref().unwrap_or(entry), &mut doubts)?;
            let fields = comment.split('#').next().unwrap_or_default().split([';', ',']);
            let mut words = fields.filter_map(|field| field.split_whitespace().next());
            if comment.starts_with(';')
                && words.any(|word| word != entry && is_entry(word.trim_matches('"')))
            {
                doubts.push(IN_COMMENT);
            }
        }
        doubts.into_iter().for_each(|what| self.doubt(what, line, number));
        Ok(())
    }

    fn doubt(&mut self, what: &'static str, line: &'a str, number: usize) {
        match self.doubts.iter_mut().find(|doubt| doubt.what == what) {
            Some(doubt) => doubt.count += 1,
            None => self.doubts.push(Doubt { what, number, line, count: 1 }),
        }
    }

    fn add_entry(&mut self, entry: &str, doubts: &mut Vec<&'static str>) -> Result<()> {
        let Some((first, rest)) = entry.split_once(',') else {
            return self.reader.add_published(entry);
        };
        // A geofeed (RFC 8805) goes on with a country, a region, a city and a postal code.
        let country = rest.split(',').next().unwrap_or_default().trim();
        let is_country = country.len() == 2 && country.bytes().all(|c| c.is_ascii_alphabetic());
        if is_country && !rest.split(',').any(|field| is_entry(field.trim())) {
            return self.reader.add_published(first.trim());
        }
        let mut as_range = Reader::default();
        if as_range.add(&format!("{first}-{rest}")).is_ok() {
            let mut as_hosts = Reader::default();
            as_hosts.add(entry)?;
            let merged = |reader: &Reader| IpNet::aggregate(&reader.so_far().to_vec());
            if merged(&as_range) != merged(&as_hosts) {
                doubts.push(RANGE);
            }
        }
        entry.split(',').try_for_each(|item| self.reader.add_published(item.trim()))
    }

    fn add_from_ipset(&mut self, line: &'a str, doubts: &mut Vec<&'static str>) -> Result<()> {
        // A comment is the only text in quotes, and may hold any word.
        let words: Vec<_> = line.split('"').step_by(2).flat_map(str::split_whitespace).collect();
        let ["add", set, entry, ref options @ ..] = words[..] else {
            require!(
                words.len() > 2,
                "{} is not a whole line of `ipset save`: save the set again",
                quoted(line)
            );
            require!(
                !words[2..].iter().any(|word| ["netmask", "bitmask"].contains(word)),
                "the addresses of an ipset with a mask stand for networks: write them as prefixes"
            );
            return Ok(());
        };
        require!(
            !options.contains(&"nomatch"),
            "{} is an exception (nomatch), which a list cannot hold: remove the line, and allow it instead",
            quoted(entry)
        );
        require!(
            !entry.contains(','),
            "{} is more than an address: save a set of type hash:ip or hash:net",
            quoted(entry)
        );
        if *self.set.get_or_insert(set) != set {
            doubts.push(MORE_SETS);
        }
        if options.windows(2).any(|pair| pair[0] == "timeout" && pair[1] != "0") {
            doubts.push(TIMEOUT);
        }
        self.reader.add_published(entry)
    }

    /// A last line with no line break may be what a download has left of a longer one.
    fn check_ending(&mut self, line: &'a str, number: usize) -> Result<()> {
        let earlier = &self.reader.so_far()[self.start..];
        let entry = line.rsplit(' ').next().filter(|_| line.starts_with("add ")).unwrap_or(line);
        let Some(last) = parse_one(entry).filter(|_| !earlier.is_empty()) else { return Ok(()) };
        // `192.0.0.0/24` leaves `192.0.0.0/2`. Lists of bogons do end in `224.0.0.0/3`.
        let is_huge = |prefix: &IpNet| match prefix {
            IpNet::V4(prefix) => {
                (1..=3).contains(&prefix.prefix_len()) && !prefix.addr().is_multicast()
            }
            IpNet::V6(_) => false,
        };
        require!(
            !is_huge(&last) || earlier.iter().any(is_huge),
            "the file ends in {last} with no line break, as if it was cut short: download it again, or end the line if that prefix is meant"
        );
        let is_network = |prefix: &IpNet| prefix.prefix_len() < prefix.max_prefix_len();
        if !entry.contains('/') && earlier.len() > 1 && earlier.iter().all(is_network) {
            self.doubt(NO_LENGTH, line, number);
        }
        Ok(())
    }
}
