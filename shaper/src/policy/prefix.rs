//! Addresses, prefixes and ranges, on the command line and in list files.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use anyhow::{Error, Result};
use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};
use serde::{Deserialize, Serialize};
use shaper_common::abi::Address;

use super::notes::Notes;
use crate::error::{invalid, quoted, require};

const MAX_PREFIXES: usize = 4_000_000;

pub fn check_prefix_count(count: usize) -> Result<()> {
    require!(
        count <= MAX_PREFIXES,
        "an interface may have at most 4,000,000 prefixes: merge neighbours, or drop a list"
    );
    Ok(())
}

/// A sorted set of prefixes, none with host bits set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefixes(Vec<IpNet>);

impl FromIterator<IpNet> for Prefixes {
    fn from_iter<I: IntoIterator<Item = IpNet>>(prefixes: I) -> Self {
        let mut prefixes: Vec<_> = prefixes.into_iter().collect();
        prefixes.sort_by_key(order);
        prefixes.dedup();
        Self(prefixes)
    }
}

impl std::ops::Deref for Prefixes {
    type Target = [IpNet];

    fn deref(&self) -> &[IpNet] {
        &self.0
    }
}

impl Prefixes {
    /// Reads arguments, each of which may be a list with commas. The rest is [`Reader::notes`].
    pub fn parse(texts: &[impl AsRef<str>]) -> Result<(Self, Notes)> {
        let mut reader = Reader::default();
        texts.iter().try_for_each(|text| reader.add(text.as_ref()))?;
        let notes = reader.notes();
        Ok((reader.finish(), notes))
    }

    pub fn has(&self, prefix: &IpNet) -> bool {
        self.0.binary_search_by_key(&order(prefix), order).is_ok()
    }

    /// The widest of these that covers the whole of `prefix`.
    pub fn covering(&self, prefix: &IpNet) -> Option<IpNet> {
        (0..=prefix.prefix_len())
            .map(|length| IpNet::new_assert(prefix.addr(), length).trunc())
            .find(|wider| self.has(wider))
    }
}

/// IPv4 first, then by first address, with a prefix before those within it.
pub fn order(prefix: &IpNet) -> (bool, u128, u8) {
    (prefix.addr().is_ipv6(), number(prefix.addr()), prefix.prefix_len())
}

pub fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// An address as the decision core holds it.
pub fn from_words(words: Address, is_ipv6: bool) -> IpAddr {
    if is_ipv6 {
        IpAddr::V6(words.iter().fold(0, |bits, &word| bits << 32 | u128::from(word)).into())
    } else {
        IpAddr::V4(words[0].into())
    }
}

pub fn to_words(address: IpAddr) -> Address {
    let bits = number(address) << if address.is_ipv4() { 96 } else { 0 };
    [96, 64, 32, 0].map(|shift| (bits >> shift) as u32)
}

/// Shows a single address with no length.
pub struct Shown(pub IpNet);

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0.prefix_len() == self.0.max_prefix_len() {
            self.0.addr().fmt(f)
        } else {
            self.0.fmt(f)
        }
    }
}

/// `::ffff:192.0.2.1`, as servers log it, is the IPv4 address, and likewise a prefix of those. The
/// whole of `::ffff:0:0/96` stays IPv6: lists of bogons have it, and do not mean all of IPv4.
fn unmapped(prefix: IpNet) -> IpNet {
    match (prefix.addr().to_canonical(), prefix.prefix_len()) {
        (address @ IpAddr::V4(_), length @ 97..) => IpNet::new_assert(address, length - 96),
        _ => prefix,
    }
}

/// Whether this is meant as an address, a prefix or a range, even if its end is wrong.
pub fn is_entry(text: &str) -> bool {
    text.split(['/', '-']).next().is_some_and(|first| first.trim_end().parse::<IpAddr>().is_ok())
}

/// An address or a prefix, as written.
pub fn parse_one(text: &str) -> Option<IpNet> {
    match text.split_once('/') {
        Some((address, length)) => {
            IpNet::new(address.trim_end().parse().ok()?, length.trim_start().parse().ok()?).ok()
        }
        None => text.parse().ok().map(|address: IpAddr| address.into()),
    }
    .map(unmapped)
}

pub(super) fn invalid_address(text: &str) -> Error {
    invalid!(
        "invalid address {}: write an address, a prefix such as 192.0.2.0/24, or a range first-last",
        quoted(text)
    )
}

/// Whether it is wider than any network that was ever handed out.
pub(super) fn is_vast(prefix: IpNet) -> bool {
    prefix.prefix_len() < if prefix.addr().is_ipv6() { 16 } else { 8 }
}

/// Refuses what is left of a prefix whose length has lost a digit, in a file that a program made.
pub(super) fn check_uncut(prefix: IpNet) -> Result<()> {
    require!(
        !is_vast(prefix) || prefix == prefix.trunc(),
        "{prefix} looks cut short, since it would cover all of {0}: fetch the file again, or write {0} if that is meant",
        prefix.trunc()
    );
    Ok(())
}

/// Gathers prefixes from any number of places.
#[derive(Default)]
pub struct Reader {
    prefixes: Vec<IpNet>,
    /// The first that had host bits set.
    untidy: Option<IpNet>,
    /// The values of `only`, and whether any list has had each.
    pub(super) sought: BTreeMap<String, bool>,
}

impl Reader {
    pub fn add(&mut self, text: &str) -> Result<()> {
        text.split(',').try_for_each(|item| self.add_item(item.trim()))
    }

    fn add_item(&mut self, text: &str) -> Result<()> {
        let Some((first, last)) = text.split_once('-') else {
            return self.add_prefix(parse_one(text).ok_or_else(|| invalid_address(text))?);
        };
        let (Ok(first), Ok(last)) = (first.trim().parse(), last.trim().parse()) else {
            return Err(invalid_address(text));
        };
        self.add_range(IpAddr::to_canonical(&first), IpAddr::to_canonical(&last))
    }

    pub(super) fn add_range(&mut self, first: IpAddr, last: IpAddr) -> Result<()> {
        self.prefixes.extend(match (first, last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                IpSubnets::from(Ipv4Subnets::new(first, last, 0))
            }
            (IpAddr::V6(first), IpAddr::V6(last)) => {
                IpSubnets::from(Ipv6Subnets::new(first, last, 0))
            }
            _ => {
                return Err(invalid!(
                    "the range {first}-{last} mixes IPv4 and IPv6: write a range for each"
                ));
            }
        });
        require!(first <= last, "the range {first}-{last} runs backwards: write {last}-{first}");
        check_prefix_count(self.prefixes.len())
    }

    pub(super) fn add_prefix(&mut self, prefix: IpNet) -> Result<()> {
        if prefix != prefix.trunc() {
            let address = prefix.addr().to_canonical();
            require!(
                address == prefix.addr(),
                "{prefix} is an IPv4 address with a length that counts IPv6 bits: write {address}/N"
            );
            self.untidy.get_or_insert(prefix);
        }
        self.prefixes.push(prefix.trunc());
        check_prefix_count(self.prefixes.len())
    }

    pub fn count(&self) -> usize {
        self.prefixes.len()
    }

    /// What its user should hear of how the prefixes were read.
    pub fn notes(&self) -> Notes {
        let untidy = |it: IpNet| format!("{it} has host bits set, and is read as {}", it.trunc());
        let missed = self.sought.iter().filter(|(_, is_found)| !**is_found).map(|(value, _)| {
            format!("no entry has {} as a whole field: check its spelling in `only`", quoted(value))
        });
        self.untidy.map(untidy).into_iter().chain(missed).collect()
    }

    pub fn finish(self) -> Prefixes {
        self.prefixes.into_iter().collect()
    }
}
