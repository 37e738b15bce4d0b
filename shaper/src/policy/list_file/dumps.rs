//! Rows whose other fields change what the address means: those of `ipset save`, of the registries'
//! statistics, and of country files that write addresses as numbers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use ipnet::IpNet;

use super::Reading;
use super::entry::Entry;
use crate::error::{invalid, quoted, require};
use crate::policy::prefix::invalid_address;

/// More fields than any such row has.
const MOST_FIELDS: usize = 32;

pub enum Dumped {
    /// A row that describes the others, or is about something else than addresses.
    Other,
    Unpicked,
    Entry(Entry),
}

/// The ipset that has given entries, for IPv4 and for IPv6.
#[derive(Default)]
pub struct Sets<'a>([Option<&'a str>; 2]);

impl<'a> Sets<'a> {
    /// None if the line is not one of `ipset save`.
    pub fn read(&mut self, line: &'a str, reading: &Reading) -> Result<Option<Dumped>> {
        if !line.starts_with("create ") && !line.starts_with("add ") {
            return Ok(None);
        }
        // A comment is the only text in quotes, and may hold any word.
        let words = line.split('"').step_by(2).flat_map(str::split_whitespace);
        let words = Vec::from_iter(words.take(MOST_FIELDS));
        let is_picked = reading.only.keeps(words.iter().copied());
        let (set, text, options) = match words[..] {
            // The same verb in another program's settings.
            [_, second, ..] if second.contains('=') || Entry::parse(second).is_some() => {
                return Ok(None);
            }
            ["add", _, _, ..] if !is_picked => return Ok(Some(Dumped::Unpicked)),
            ["add", set, entry, ref options @ ..] => (set, entry, options),
            [_, _, _, ref options @ ..] => {
                require!(
                    !is_picked || !options.iter().any(|word| ["netmask", "bitmask"].contains(word)),
                    "the addresses of an ipset with a mask stand for networks: write them as prefixes"
                );
                return Ok(Some(Dumped::Other));
            }
            _ => {
                let line = quoted(line);
                return Err(invalid!(
                    "{line} is not a whole line of `ipset save`: save the set again"
                ));
            }
        };
        require!(
            !options.contains(&"nomatch"),
            "{} is an exception (nomatch), which a list cannot hold: remove the line, and allow it instead",
            quoted(text)
        );
        require!(
            !text.contains(','),
            "{} is more than an address: save a set of type hash:ip or hash:net",
            quoted(text)
        );
        require!(
            reading.lapses || !options.windows(2).any(|it| it[0] == "timeout" && it[1] != "0"),
            "{} has a timeout, and would stay for good: give the command a time with --for, or take the timeouts out",
            quoted(text)
        );
        let entry = Entry::parse(text).ok_or_else(|| invalid_address(text))?;
        let first = *self.0[usize::from(entry.is_ipv6())].get_or_insert(set);
        require!(
            first == set || !reading.only.is_empty(),
            "{} is another set than {}, and may be for something else: name those that you want with only",
            quoted(set),
            quoted(first)
        );
        Ok(Some(Dumped::Entry(entry)))
    }
}

/// `registry|country|type|start|value|…`, where the value counts IPv4 addresses, or IPv6 bits. None
/// if the line is not such a row.
pub fn delegation(line: &str, reading: &Reading) -> Result<Option<Dumped>> {
    if !line.contains('|') {
        return Ok(None);
    }
    let mut fields = line.split('|').map(str::trim);
    let is_kind =
        |kind: &&str| ["asn", "ipv4", "ipv6"].iter().any(|it| it.eq_ignore_ascii_case(kind));
    let (Some(kind), Some(start)) = (fields.nth(2).filter(is_kind), fields.next()) else {
        return Ok(None);
    };
    if kind.eq_ignore_ascii_case("asn") || start == "*" {
        return Ok(Some(Dumped::Other));
    }
    // A count that ends the row may have lost digits.
    let value = fields.next().filter(|_| fields.next().is_some()).unwrap_or_default();
    let range = |first: Ipv4Addr| {
        let last = first.to_bits().checked_add(value.parse::<u32>().ok()?.checked_sub(1)?)?;
        Some(Entry::Range(first.into(), Ipv4Addr::from_bits(last).into()))
    };
    let prefix = || IpNet::new(start.parse().ok()?, value.parse().ok()?).ok().map(Entry::Prefix);
    let entry = start.parse().map_or_else(|_| prefix(), range).ok_or_else(|| {
        invalid!("{} is not a whole row of a registry's: download it again", quoted(line))
    })?;
    let is_picked = reading.only.keeps(line.split('|').map(str::trim));
    Ok(Some(if is_picked { Dumped::Entry(entry) } else { Dumped::Unpicked }))
}

/// `first,last,country,…`, with the addresses as decimal numbers. Only the country's code, or `-` for
/// none, tells them from two times or counts. None if the line is not such a row.
pub fn numbered_range(line: &str, reading: &Reading) -> Option<Dumped> {
    /// Below the end of `0.0.0.0/8` they are rather counts.
    const LEAST_LAST: u128 = 0x00ff_ffff;
    let fields = line.split(',').map(|field| field.trim().trim_matches('"'));
    let mut start = fields.clone();
    let mut number = || start.next()?.parse::<u128>().ok();
    let (first, last, country) = (number()?, number()?, start.next()?);
    let is_code = country.len() == 2 && country.bytes().all(|it| it.is_ascii_alphabetic());
    if first > last || last < LEAST_LAST || !(is_code || country == "-") {
        return None;
    }
    let [first, last]: [IpAddr; 2] = [first, last].map(|number| match u32::try_from(last) {
        Ok(_) => Ipv4Addr::from_bits(number as u32).into(),
        Err(_) => Ipv6Addr::from_bits(number).to_canonical(),
    });
    // Rows of no country only fill the gaps, private networks among them.
    let is_picked = is_code && reading.only.keeps(fields);
    Some(if is_picked { Dumped::Entry(Entry::Range(first, last)) } else { Dumped::Unpicked })
}
