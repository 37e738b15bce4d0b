//! A rule as it was written, and what follows from that.

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use shaper_common::abi::{Direction, Fingerprint, PacketFlags, Unit};

use super::details::Details;
use super::framing::Framing;
use super::interfaces::Interfaces;
use super::linking::Origins;
use super::matching::{Protocol, Ranges};
use super::prefix::Prefixes;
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

    pub(super) fn parse(text: &str) -> Result<Self> {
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
    pub(super) fn parse(texts: &[&str]) -> Result<Self> {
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

    pub(super) fn parse(text: &str) -> Result<Self> {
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
    pub(super) min_rate: Option<Box<Rates>>,
    pub(super) out_min_rate: Option<Box<Rates>>,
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

impl Rule {
    pub(super) fn min_rates(&self, direction: Direction) -> Rates {
        direction.pick([&self.min_rate, &self.out_min_rate]).as_deref().copied().unwrap_or_default()
    }

    /// The one in the unit that it shares with its siblings.
    pub fn min_rate(&self, direction: Direction) -> Option<Rate> {
        self.min_rates(direction).get(direction.pick(self.grouping)?)
    }

    /// Whether it meets the totals of its groups. One that only monitors takes nothing from them.
    pub fn is_grouped(&self, direction: Direction) -> bool {
        direction.pick(self.grouping).is_some() && !self.monitor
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
