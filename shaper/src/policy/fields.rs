//! A rule's fields by their keys: read from text, written as text, and copied.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Error, Result};
use shaper_common::abi::MAX_SUBWINDOWS;
use shaper_common::table::ban::MAX_BAN_AFTER;

use super::details::{FlagTest, IcmpTypes, Payload};
use super::framing::Framing;
use super::interfaces::Interfaces;
use super::key::{Form, Key};
use super::matching::{Numbers, Ranges};
use super::name::rule_name;
use super::notes::Notes;
use super::prefix::{Prefixes, Shown};
use super::quota::OverQuota;
use super::rate::{Rate, Rates};
use super::rule::{Algorithm, Per, Queue, Rule};
use super::size::Sizes;
use crate::error::{invalid, quoted, require};

/// Says for each key where its field lies, and how that is read from what is `$given`.
macro_rules! fields {
    ($given:ident; $($key:ident: $($field:ident).+ = $value:expr;)*) => {
        impl Rule {
            fn read(&mut self, $given: &mut Given) -> Result<()> {
                match $given.key { $(Key::$key => self.$($field).+ = $value),* }
                Ok(())
            }

            /// A field as texts that [`Self::set`] reads back; none if it was not written.
            pub fn get(&self, key: Key) -> Vec<String> {
                match key { $(Key::$key => self.$($field).+.written()),* }
            }

            /// Whether a field has any value but its default.
            pub fn has(&self, key: Key) -> bool {
                match key { $(Key::$key => !self.$($field).+.is_default()),* }
            }

            /// Takes a field from another rule, and leaves where it came from as it is.
            pub(super) fn copy(&mut self, key: Key, other: &Self) {
                match key { $(Key::$key => self.$($field).+.clone_from(&other.$($field).+)),* }
            }
        }
    };
}

fields! {
    given;
    Interface: interface = Interfaces::parse(&given.texts)?;
    Source: source = given.prefixes()?;
    Except: except = given.prefixes()?;
    Destination: destination = given.prefixes()?;
    Protocol: protocol = given.parsed()?;
    Port: port = Ranges::parse(&given.texts, Numbers::PORTS)?;
    SourcePort: source_port = Ranges::parse(&given.texts, Numbers::PORTS)?;
    Syn: syn = given.switch()?;
    Length: details.length = Ranges::parse(&given.texts, Numbers::LENGTHS)?;
    Ttl: details.ttl = Ranges::parse(&given.texts, Numbers::TTLS)?;
    TcpFlags: details.tcp_flags = FlagTest::parse(&given.texts)?;
    IcmpType: details.icmp_types = IcmpTypes::parse(&given.texts)?;
    Fragment: details.is_fragment = given.switch()?;
    Payload: details.payload = given.one(Payload::parse)?.unwrap_or_default();
    Drop: is_drop = given.switch()?;
    Plan: plan = given.one(rule_name)?;
    Rate: rate = Rates::parse(&given.texts)?;
    Burst: burst = Sizes::parse(&given.texts)?;
    OutRate: out_rate = Rates::parse(&given.texts)?;
    OutBurst: out_burst = Sizes::parse(&given.texts)?;
    Algorithm: algorithm = given.one(Algorithm::parse)?.unwrap_or_default();
    Window: window = given.parsed()?;
    Slots: slots = given.number(2..=MAX_SUBWINDOWS as u32)?;
    Queue: queue = Queue::parse(&given.texts)?;
    Per: per = given.one(Per::parse)?.unwrap_or_default();
    Ipv4Prefix: ipv4_prefix = given.number(0..=32)?;
    Ipv6Prefix: ipv6_prefix = given.number(0..=128)?;
    Shared: shared = given.switch()?;
    SubnetRate: subnet_rate = Rates::parse(&given.texts)?;
    TotalRate: total_rate = Rates::parse(&given.texts)?;
    OutTotalRate: out_total_rate = Rates::parse(&given.texts)?;
    Parent: parent = given.one(rule_name)?;
    MinRate: min_rate = given.rare_rates()?;
    OutMinRate: out_min_rate = given.rare_rates()?;
    Quota: quota = given.parsed()?;
    OverQuota: over_quota = OverQuota::parse(&given.texts)?;
    Suspended: suspended = given.switch()?;
    Framing: framing = given.one(Framing::parse)?.unwrap_or_default();
    WarmUp: warm_up = given.parsed()?;
    SynCookies: syn_cookies = given.switch()?;
    DnsTruncate: dns_truncate = given.switch()?;
    PassReplies: pass_replies = given.switch()?;
    BanAfter: ban_after = given.number(1..=MAX_BAN_AFTER)?;
    BanFor: ban_for = given.parsed()?;
    Fleet: fleet = given.switch()?;
    Monitor: monitor = given.switch()?;
}

impl Rule {
    /// Replaces a field. No text, or `none`, clears it. The notes are of its spelling.
    pub fn set(&mut self, key: Key, texts: &[impl AsRef<str>]) -> Result<Notes> {
        let texts = if is_none(texts) { &[] } else { texts };
        require!(
            texts.len() <= 1 || matches!(key.form(), Form::Many(_)),
            "{key} takes one value: write a rule for each"
        );
        let mut given = Given {
            key,
            texts: texts.iter().map(|it| it.as_ref().trim()).collect(),
            notes: Notes::default(),
        };
        self.read(&mut given)?;
        self.origins.note_written(key, self.has(key));
        let rates = given.texts.iter().filter(|_| key.is_rate());
        given.notes.extend(rates.filter_map(|it| Rate::note_on(it)).take(1));
        Ok(given.notes)
    }

    /// Every field that was written, or that its plan brings.
    pub fn fields(&self) -> impl Iterator<Item = (Key, Vec<String>)> {
        Key::ALL.iter().filter(|&&key| self.has(key)).map(|&key| (key, self.get(key)))
    }

    /// Empties a field, and leaves where it came from as it is.
    pub(super) fn clear(&mut self, key: Key) {
        self.copy(key, &Self::default());
    }
}

pub(super) fn is_none(texts: &[impl AsRef<str>]) -> bool {
    texts.is_empty() || matches!(texts, [text] if text.as_ref().trim().eq_ignore_ascii_case("none"))
}

/// What was written for a key.
struct Given<'a> {
    key: Key,
    texts: Vec<&'a str>,
    notes: Notes,
}

impl Given<'_> {
    fn one<T>(&self, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        self.texts.first().map(|text| parse(text)).transpose()
    }

    fn parsed<T: FromStr<Err = Error>>(&self) -> Result<Option<T>> {
        self.one(str::parse)
    }

    fn prefixes(&mut self) -> Result<Prefixes> {
        let prefixes;
        (prefixes, self.notes) = Prefixes::parse(&self.texts)?;
        Ok(prefixes)
    }

    fn rare_rates(&self) -> Result<Option<Box<Rates>>> {
        Ok(Some(Rates::parse(&self.texts)?).filter(|it| !it.is_empty()).map(Box::new))
    }

    fn number(&self, range: RangeInclusive<u32>) -> Result<Option<u32>> {
        self.one(|text| {
            let number = text.trim_start_matches('/').parse().ok().filter(|it| range.contains(it));
            let (key, first, last) = (self.key, range.start(), range.end());
            number.ok_or_else(|| {
                invalid!("invalid {key} {}: write a number from {first} to {last}", quoted(text))
            })
        })
    }

    fn switch(&self) -> Result<bool> {
        let switch = self.one(|text| match &*text.to_lowercase() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            // It may be the store's URL, with a password.
            _ if self.key == Key::Fleet => Err(invalid!(
                "a rule's fleet is true or false: the store's URL goes to `shaper serve --fleet`"
            )),
            _ => Err(invalid!("invalid {} {}: write true or false", self.key, quoted(text))),
        });
        Ok(switch? == Some(true))
    }
}

trait Field: Default + PartialEq {
    /// For any value but the default.
    fn texts(&self) -> Vec<String>;

    fn is_default(&self) -> bool {
        *self == Self::default()
    }

    fn written(&self) -> Vec<String> {
        if self.is_default() { Vec::new() } else { self.texts() }
    }
}

fn each(values: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}

impl<T: Display + PartialEq> Field for Option<T> {
    fn texts(&self) -> Vec<String> {
        each(self)
    }
}

macro_rules! texts {
    ($it:ident; $($kind:ty => $texts:expr;)*) => {$(
        impl Field for $kind {
            fn texts(&self) -> Vec<String> {
                let $it = self;
                $texts
            }
        }
    )*};
}

texts! {
    it;
    bool => each([it]);
    Interfaces => each(Interfaces::texts(it));
    Prefixes => each(it.iter().copied().map(Shown));
    Ranges => Ranges::texts(it);
    FlagTest => each([it]);
    IcmpTypes => each(it.0.iter().map(|kind| kind.0));
    Payload => each([it]);
    Rates => each(it.iter());
    Option<Box<Rates>> => each(it.iter().flat_map(|rates| rates.iter()));
    Sizes => each(&it.0);
    Algorithm => each([it.name()]);
    Queue => if let Queue::Sized(sizes) = it { each(&sizes.0) } else { each(["auto"]) };
    Per => each(it.name());
    Framing => each([it.name()]);
    Option<OverQuota> => it.map(OverQuota::texts).unwrap_or_default();
}
