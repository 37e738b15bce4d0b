//! A rule as it was written, and its fields as text.

use std::ops::RangeInclusive;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use shaper_common::abi::{Direction, Fingerprint, MAX_SUBWINDOWS, PacketFlags, Unit};
use shaper_common::table::ban::MAX_BAN_AFTER;

use super::details::{Details, FlagTest, IcmpTypes, Payload};
use super::framing::Framing;
use super::interfaces::Interfaces;
use super::key::{Form, Key, KeySet};
use super::matching::{Numbers, Protocol, Ranges};
use super::name::rule_name;
use super::prefix::{Prefixes, Shown};
use super::quota::{OverQuota, Quota, Stop};
use super::rate::{Rate, Rates};
use super::size::Sizes;
use super::span::Span;
use crate::error::{invalid, quoted, require, suggestion};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Algorithm {
    #[default]
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingWindow,
}

impl Algorithm {
    const NAMES: [&str; 4] = ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window"];

    pub const fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub const fn is_window(self) -> bool {
        matches!(self, Self::FixedWindow | Self::SlidingWindow)
    }

    fn parse(text: &str) -> Result<Self> {
        let name = text.to_lowercase().replace(['_', ' '], "-");
        Self::from_str(&name, false).map_err(|_| {
            invalid!("unknown algorithm {}: {}", quoted(text), suggestion(&name, &Self::NAMES))
        })
    }
}

/// How much of the excess may wait.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Queue {
    #[default]
    None,
    Auto,
    Sized(Sizes),
}

impl Queue {
    fn parse(texts: &[&str]) -> Result<Self> {
        let is_auto = texts.iter().any(|text| text.eq_ignore_ascii_case("auto"));
        require!(!is_auto || texts.len() == 1, "a queue that is auto takes no size: keep one");
        Ok(match texts {
            [] => Self::None,
            _ if is_auto => Self::Auto,
            _ => Self::Sized(Sizes::parse(texts)?),
        })
    }
}

/// Who owns an allowance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    #[default]
    Source,
    Destination,
    Interface,
}

impl Per {
    /// None for the default.
    pub const fn name(self) -> Option<&'static str> {
        [None, Some("destination"), Some("interface")][self as usize]
    }

    pub fn is_source(&self) -> bool {
        *self == Self::Source
    }

    fn parse(text: &str) -> Result<Self> {
        Self::from_str(text, true).map_err(|_| {
            invalid!("invalid per {}: write source, destination or interface", quoted(text))
        })
    }
}

/// A field that is empty or `None` was not written, and has its default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    pub interface: Interfaces,
    pub source: Prefixes,
    pub except: Prefixes,
    pub destination: Prefixes,
    pub protocol: Option<Protocol>,
    pub port: Ranges,
    pub source_port: Ranges,
    pub syn: bool,
    pub details: Details,
    pub is_drop: bool,
    pub rate: Rates,
    pub burst: Sizes,
    pub out_rate: Rates,
    pub out_burst: Sizes,
    /// As written. [`Self::algorithm`] is the one in use.
    pub(super) algorithm: Algorithm,
    pub window: Option<Span>,
    pub slots: Option<u32>,
    pub queue: Queue,
    pub per: Per,
    pub ipv4_prefix: Option<u32>,
    pub ipv6_prefix: Option<u32>,
    pub shared: bool,
    pub subnet_rate: Rates,
    pub total_rate: Rates,
    pub out_total_rate: Rates,
    pub warm_up: Option<Span>,
    pub syn_cookies: bool,
    pub dns_truncate: bool,
    pub pass_replies: bool,
    pub ban_after: Option<u32>,
    pub ban_for: Option<Span>,
    pub fleet: bool,
    pub monitor: bool,
    pub plan: Option<String>,
    pub parent: Option<String>,
    /// By direction.
    pub(super) min_rates: Option<Box<[Rates; 2]>>,
    pub quota: Option<Quota>,
    pub over_quota: Option<OverQuota>,
    pub suspended: bool,
    pub framing: Framing,
    pub(super) origins: Origins,
    /// By direction, what it shares with the other children of its parent; none if no total lies above it.
    pub grouping: [Option<Unit>; 2],
    /// Set only in a rule as it is enforced.
    pub stop: Option<Stop>,
}

/// The keys that a rule does not simply have, or lack, as written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Origins {
    /// From its plan.
    pub inherited: KeySet,
    /// Written as empty, so that its plan's value does not hold.
    pub cleared: KeySet,
    /// From its table's `defaults`, until it is linked.
    pub defaults: KeySet,
}

impl Rule {
    /// Replaces a field. No text, or `none`, clears it.
    pub fn set(&mut self, key: Key, texts: &[impl AsRef<str>]) -> Result<()> {
        let mut texts: Vec<_> = texts.iter().map(|text| text.as_ref().trim()).collect();
        if matches!(texts[..], [text] if text.eq_ignore_ascii_case("none")) {
            texts.clear();
        }
        require!(
            texts.len() <= 1 || matches!(key.form(), Form::Many(_)),
            "{key} takes one value: write a rule for each"
        );
        let one = texts.first().copied();
        let number = |range| one.map(|text| number(key, text, range)).transpose();
        let switch = || one.map_or(Ok(false), |text| switch(key, text));
        match key {
            Key::Interface => self.interface = Interfaces::parse(&texts)?,
            Key::Source => self.source = Prefixes::parse(&texts)?,
            Key::Except => self.except = Prefixes::parse(&texts)?,
            Key::DnsTruncate => self.dns_truncate = switch()?,
            Key::Destination => self.destination = Prefixes::parse(&texts)?,
            Key::Protocol => self.protocol = one.map(str::parse).transpose()?,
            Key::Port => self.port = Ranges::parse(&texts, Numbers::PORTS)?,
            Key::SourcePort => self.source_port = Ranges::parse(&texts, Numbers::PORTS)?,
            Key::Syn => self.syn = switch()?,
            Key::Length => self.details.length = Ranges::parse(&texts, Numbers::LENGTHS)?,
            Key::Ttl => self.details.ttl = Ranges::parse(&texts, Numbers::TTLS)?,
            Key::TcpFlags => self.details.tcp_flags = FlagTest::parse(&texts)?,
            Key::IcmpType => self.details.icmp_types = IcmpTypes::parse(&texts)?,
            Key::Fragment => self.details.is_fragment = switch()?,
            Key::Payload => {
                self.details.payload = one.map(Payload::parse).transpose()?.unwrap_or_default()
            }
            Key::Drop => self.is_drop = switch()?,
            Key::SynCookies => self.syn_cookies = switch()?,
            Key::PassReplies => self.pass_replies = switch()?,
            Key::Rate => self.rate = Rates::parse(&texts)?,
            Key::Burst => self.burst = Sizes::parse(&texts)?,
            Key::OutRate => self.out_rate = Rates::parse(&texts)?,
            Key::OutBurst => self.out_burst = Sizes::parse(&texts)?,
            Key::Algorithm => {
                self.algorithm = one.map(Algorithm::parse).transpose()?.unwrap_or_default()
            }
            Key::Window => self.window = one.map(str::parse).transpose()?,
            Key::Slots => self.slots = number(2..=MAX_SUBWINDOWS as u32)?,
            Key::Queue => self.queue = Queue::parse(&texts)?,
            Key::Per => self.per = one.map(Per::parse).transpose()?.unwrap_or_default(),
            Key::Ipv4Prefix => self.ipv4_prefix = number(0..=32)?,
            Key::Ipv6Prefix => self.ipv6_prefix = number(0..=128)?,
            Key::Shared => self.shared = switch()?,
            Key::SubnetRate => self.subnet_rate = Rates::parse(&texts)?,
            Key::TotalRate => self.total_rate = Rates::parse(&texts)?,
            Key::OutTotalRate => self.out_total_rate = Rates::parse(&texts)?,
            Key::BanAfter => self.ban_after = number(1..=MAX_BAN_AFTER)?,
            Key::BanFor => self.ban_for = one.map(str::parse).transpose()?,
            Key::WarmUp => self.warm_up = one.map(str::parse).transpose()?,
            Key::Fleet => self.fleet = switch()?,
            Key::Monitor => self.monitor = switch()?,
            Key::Plan => self.plan = one.map(rule_name).transpose()?,
            Key::Parent => self.parent = one.map(rule_name).transpose()?,
            Key::MinRate | Key::OutMinRate => {
                let mut both = self.min_rates.take().unwrap_or_default();
                both[usize::from(key == Key::OutMinRate)] = Rates::parse(&texts)?;
                self.min_rates = Some(both).filter(|it| **it != <[Rates; 2]>::default());
            }
            Key::Quota => self.quota = one.map(str::parse).transpose()?,
            Key::OverQuota => self.over_quota = OverQuota::parse(&texts)?,
            Key::Suspended => self.suspended = switch()?,
            Key::Framing => self.framing = one.map(Framing::parse).transpose()?.unwrap_or_default(),
        }
        let may_be_default =
            matches!(key, Key::Algorithm | Key::Per | Key::Framing) || key.form() == Form::Switch;
        let is_cleared = texts.is_empty() || (may_be_default && self.get(key).is_empty());
        self.origins.cleared.set(key, is_cleared && !key.matches() && key != Key::Plan);
        self.origins.inherited.set(key, false);
        Ok(())
    }

    /// A field as texts that [`Self::set`] reads back; none if it was not written.
    pub fn get(&self, key: Key) -> Vec<String> {
        fn texts<T: ToString>(values: impl IntoIterator<Item = T>) -> Vec<String> {
            values.into_iter().map(|value| value.to_string()).collect()
        }
        match key {
            Key::Interface => texts(self.interface.texts()),
            Key::Source => texts(self.source.iter().copied().map(Shown)),
            Key::Except => texts(self.except.iter().copied().map(Shown)),
            Key::DnsTruncate => texts(self.dns_truncate.then_some(true)),
            Key::Destination => texts(self.destination.iter().copied().map(Shown)),
            Key::Protocol => texts(self.protocol),
            Key::Port => self.port.texts(),
            Key::SourcePort => self.source_port.texts(),
            Key::Syn => texts(self.syn.then_some(true)),
            Key::Length => self.details.length.texts(),
            Key::Ttl => self.details.ttl.texts(),
            Key::TcpFlags => texts(Some(self.details.tcp_flags).filter(|it| !it.is_any())),
            Key::IcmpType => texts(self.details.icmp_types.0.iter().map(|it| it.0)),
            Key::Fragment => texts(self.details.is_fragment.then_some(true)),
            Key::Payload => texts(Some(&self.details.payload).filter(|it| !it.0.is_empty())),
            Key::Drop => texts(self.is_drop.then_some(true)),
            Key::SynCookies => texts(self.syn_cookies.then_some(true)),
            Key::PassReplies => texts(self.pass_replies.then_some(true)),
            Key::Rate => texts(self.rate.iter()),
            Key::Burst => texts(&self.burst.0),
            Key::OutRate => texts(self.out_rate.iter()),
            Key::OutBurst => texts(&self.out_burst.0),
            Key::Algorithm => {
                texts((self.algorithm != Algorithm::default()).then(|| self.algorithm.name()))
            }
            Key::Window => texts(self.window),
            Key::Slots => texts(self.slots),
            Key::Queue => match &self.queue {
                Queue::None => Vec::new(),
                Queue::Auto => texts(["auto"]),
                Queue::Sized(sizes) => texts(&sizes.0),
            },
            Key::Per => texts(self.per.name()),
            Key::Ipv4Prefix => texts(self.ipv4_prefix),
            Key::Ipv6Prefix => texts(self.ipv6_prefix),
            Key::Shared => texts(self.shared.then_some(true)),
            Key::SubnetRate => texts(self.subnet_rate.iter()),
            Key::TotalRate => texts(self.total_rate.iter()),
            Key::OutTotalRate => texts(self.out_total_rate.iter()),
            Key::BanAfter => texts(self.ban_after),
            Key::BanFor => texts(self.ban_for),
            Key::WarmUp => texts(self.warm_up),
            Key::Fleet => texts(self.fleet.then_some(true)),
            Key::Monitor => texts(self.monitor.then_some(true)),
            Key::Plan => texts(&self.plan),
            Key::Parent => texts(&self.parent),
            Key::MinRate => texts(self.min_rates(Direction::In).iter()),
            Key::OutMinRate => texts(self.min_rates(Direction::Out).iter()),
            Key::Quota => texts(self.quota),
            Key::OverQuota => self.over_quota.map(OverQuota::texts).unwrap_or_default(),
            Key::Suspended => texts(self.suspended.then_some(true)),
            Key::Framing => {
                texts((self.framing != Framing::default()).then(|| self.framing.name()))
            }
        }
    }

    /// Its own fields, as they are stored and shown.
    pub fn written(&self) -> impl Iterator<Item = (Key, Vec<String>)> {
        let field = |&key: &Key| match self.get(key) {
            _ if self.origins.inherited.has(key) => None,
            _ if self.plan.is_some() && self.origins.cleared.has(key) => {
                Some((key, vec![if key.form() == Form::Switch { "false" } else { "none" }.into()]))
            }
            texts => (!texts.is_empty()).then_some((key, texts)),
        };
        Key::ALL.iter().filter_map(field)
    }

    pub(super) fn min_rates(&self, direction: Direction) -> Rates {
        self.min_rates.as_ref().map_or_else(Rates::default, |both| direction.pick(**both))
    }

    /// The one in the unit that it shares with its siblings.
    pub fn min_rate(&self, direction: Direction) -> Option<Rate> {
        self.min_rates(direction).get(direction.pick(self.grouping)?)
    }

    /// Whether it meets the totals of its groups. One that only monitors takes nothing from them.
    pub fn is_grouped(&self, direction: Direction) -> bool {
        direction.pick(self.grouping).is_some() && !self.monitor
    }

    /// Every field that was written, or that its plan brings.
    pub fn fields(&self) -> impl Iterator<Item = (Key, Vec<String>)> {
        Key::ALL.iter().map(|&key| (key, self.get(key))).filter(|(_, texts)| !texts.is_empty())
    }

    pub fn algorithm(&self) -> Algorithm {
        match self.algorithm {
            Algorithm::TokenBucket if self.queue != Queue::None => Algorithm::LeakyBucket,
            written => written,
        }
    }

    pub fn rate(&self, direction: Direction) -> &Rates {
        direction.pick([&self.rate, &self.out_rate])
    }

    pub fn burst(&self, direction: Direction) -> &Sizes {
        direction.pick([&self.burst, &self.out_burst])
    }

    pub fn total_rate(&self, direction: Direction) -> &Rates {
        direction.pick([&self.total_rate, &self.out_total_rate])
    }

    /// Only what comes in warms up.
    pub fn warm_up_ns(&self, direction: Direction) -> Option<u64> {
        self.warm_up.filter(|_| direction == Direction::In).map(Span::nanoseconds)
    }

    pub fn has_limit(&self, direction: Direction) -> bool {
        !self.rate(direction).is_empty()
            || direction.pick(self.grouping).is_some()
            || (self.suspended || self.stop.is_some() || self.quota.is_some())
            || !self.total_rate(direction).is_empty()
            || (direction == Direction::In && (self.is_drop || !self.subnet_rate.is_empty()))
    }

    pub fn is_limited(&self) -> bool {
        self.has_limit(Direction::In) || self.has_limit(Direction::Out)
    }

    /// Whether a limit in this direction has room for frames to wait.
    pub fn has_queue(&self, direction: Direction) -> bool {
        let has_rate = !self.rate(direction).is_empty();
        match self.queue {
            Queue::None => false,
            Queue::Auto => {
                has_rate
                    || !self.total_rate(direction).is_empty()
                    || direction.pick(self.grouping).is_some()
            }
            Queue::Sized(_) => has_rate,
        }
    }

    /// Whether frames really wait.
    pub fn is_queued(&self, direction: Direction) -> bool {
        self.has_queue(direction) && !self.monitor
    }

    pub fn excepts(&self, address: std::net::IpAddr) -> bool {
        self.except.covering(&address.into()).is_some()
    }

    /// The prefixes of the addresses that own its allowances.
    pub fn counted_prefixes(&self) -> &Prefixes {
        if self.per == Per::Destination { &self.destination } else { &self.source }
    }

    /// Whether the rule looks at more than the IP header, which is all that a later fragment has.
    pub fn needs_ports(&self) -> bool {
        !self.port.is_any() || !self.source_port.is_any() || self.syn
    }

    /// The protocol that it matches, written or implied.
    pub fn matched_protocol(&self) -> Option<Protocol> {
        match self.protocol {
            None if self.syn || !self.details.tcp_flags.is_any() => Some(Protocol::TCP),
            None if !self.details.icmp_types.is_any() => Some(Protocol::ICMP),
            written => written,
        }
    }

    /// Whether any outgoing frame can fall under it.
    pub fn takes_outgoing(&self) -> bool {
        !self.syn && !self.is_drop && self.details.count() == 0
    }

    /// What a packet must have to match.
    pub fn needed_flags(&self) -> PacketFlags {
        match self {
            _ if self.syn => PacketFlags::SYN,
            _ if self.needs_ports() => PacketFlags::PORTS,
            _ => PacketFlags::empty(),
        }
    }

    /// Whether it matches such a frame, if that has the right addresses.
    pub fn admits(&self, fingerprint: &Fingerprint) -> bool {
        self.matched_protocol().is_none_or(|it| it.0.contains(&fingerprint.protocol))
            && fingerprint.flags.contains(self.needed_flags())
            && self.port.admit(fingerprint.port)
            && self.source_port.admit(fingerprint.source_port)
            && self.details.admit(fingerprint)
    }
}

fn number(key: Key, text: &str, range: RangeInclusive<u32>) -> Result<u32> {
    let number = text.trim_start_matches('/').parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        invalid!(
            "invalid {key} {}: write a number from {} to {}",
            quoted(text),
            range.start(),
            range.end()
        )
    })
}

fn switch(key: Key, text: &str) -> Result<bool> {
    match &*text.to_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        // It may be the store's URL, with a password.
        _ if key == Key::Fleet => Err(invalid!(
            "a rule's fleet is true or false: the store's URL goes to `shaper serve --fleet`"
        )),
        _ => Err(invalid!("invalid {key} {}: write true or false", quoted(text))),
    }
}
