//! Refuses a rule whose fields do not go together, or that cannot be enforced as written.

use std::borrow::Cow;

use anyhow::Error;
use ipnet::IpNet;
use shaper_common::abi::{Control, Direction, Unit};
use shaper_common::limit::window;
use shaper_common::packet::TcpFlags;

use super::item::{Item, Kind};
use super::key::Key;
use super::limits::Allowance;
use super::matching::Protocol;
use super::rate::Rate;
use super::rule::{Algorithm, Per, Queue, Rule};
use super::size::{Size, Sizes};
use super::span::Span;
use crate::error::invalid;
const SHORTEST_WINDOW: Span = Span::from_millis(1);
const LONGEST_WINDOW: Span = Span::from_millis(31 * 86_400_000);
const SHORTEST_WARM_UP: Span = Span::from_millis(1000);
const LONGEST_WARM_UP: Span = Span::from_millis(86_400_000);

/// A value that the rest of its rule would ignore.
pub(super) struct Unused {
    pub text: String,
    pub why: String,
}

impl Rule {
    /// `names_algorithm` is whether that is being written, and so is not the queue's to choose.
    pub(super) fn unused(&self, key: Key, names_algorithm: bool) -> Option<Unused> {
        if key.matches() || matches!(key, Key::Drop | Key::Monitor | Key::Plan) {
            return None;
        }
        let algorithm = if names_algorithm { self.algorithm } else { self.algorithm() };
        let direction = if matches!(key, Key::OutBurst | Key::OutMinRate) {
            Direction::Out
        } else {
            Direction::In
        };
        let has_rate = self.own_rates().next().is_some();
        let why: Cow<str> = match key {
            _ if self.is_drop => "the rule has drop, and passes nothing".into(),
            Key::OutRate | Key::OutTotalRate if !self.takes_outgoing() => {
                "outgoing frames pass by a rule with syn or a detail".into()
            }
            Key::MinRate | Key::OutMinRate => {
                let (total, shared) = (
                    direction.pick([Key::TotalRate, Key::OutTotalRate]),
                    direction.pick(self.grouping),
                );
                let rate = self.min_rates(direction).iter().find(|it| Some(it.unit) != shared)?;
                let why = match shared {
                    None => format!("no group above it has a {total}"),
                    Some(Unit::Bytes) => format!("the {total} above it is in bits"),
                    Some(Unit::Packets) => format!("the {total} above it is in packets"),
                };
                return Some(Unused { text: rate.to_string(), why });
            }
            Key::OverQuota if self.quota.is_none() => "the rule has no quota".into(),
            Key::Framing if !self.counts_bits() => "the rule has no bit rate".into(),
            Key::WarmUp if self.total_rate.is_empty() => "the rule has no total-rate".into(),
            Key::Fleet
                if !has_rate
                    && Direction::BOTH.iter().all(|&it| self.total_rate(it).is_empty()) =>
            {
                "the rule has no rate or total".into()
            }
            Key::SynCookies
                if self.total_rate.is_empty()
                    && self.subnet_rate.is_empty()
                    && Direction::In.pick(self.grouping).is_none() =>
            {
                "the rule has no total-rate or subnet-rate".into()
            }
            Key::SynCookies if !self.takes_tcp(TcpFlags::SYN) => "the rule takes no SYN".into(),
            Key::DnsTruncate if self.matched_protocol().is_some_and(|it| it != Protocol::UDP) => {
                "the rule takes no UDP".into()
            }
            Key::PassReplies | Key::DnsTruncate if !self.has_limit(Direction::In) => {
                "the rule has no limit on what comes in".into()
            }
            Key::PassReplies
                if self.syn || self.matched_protocol().is_some_and(|it| !it.has_ports()) =>
            {
                "the rule takes no replies".into()
            }
            Key::Burst | Key::BanAfter if self.rate.is_empty() => "the rule has no rate".into(),
            Key::OutBurst if self.out_rate.is_empty() => "the rule has no out-rate".into(),
            Key::Algorithm | Key::Window | Key::Slots if !has_rate => "the rule has no rate".into(),
            Key::Queue if !Direction::BOTH.iter().any(|&way| self.has_queue(way)) => {
                "the rule has no rate".into()
            }
            Key::Burst | Key::OutBurst if algorithm.is_window() => {
                format!("{} has no burst, only a window", algorithm.name()).into()
            }
            Key::Window if !algorithm.is_window() => {
                "only the algorithms fixed-window and sliding-window have a window".into()
            }
            Key::Slots if algorithm != Algorithm::SlidingWindow => {
                "only the algorithm sliding-window has slots".into()
            }
            Key::Queue if algorithm != Algorithm::LeakyBucket => {
                "only the algorithm leaky-bucket has a queue".into()
            }
            Key::Burst | Key::OutBurst
                if algorithm == Algorithm::LeakyBucket
                    && self.burst(direction).0 == [Size::Amount(Unit::Packets, 1)] =>
            {
                return None;
            }
            Key::Burst | Key::OutBurst => {
                return unused_size(self.burst(direction), || self.rate(direction).iter());
            }
            Key::Queue => {
                let Queue::Sized(sizes) = &self.queue else { return None };
                return unused_size(sizes, || self.own_rates());
            }
            Key::SubnetRate
            | Key::BanAfter
            | Key::Ipv4Prefix
            | Key::Ipv6Prefix
            | Key::Shared
            | Key::Fleet
                if self.per == Per::Interface =>
            {
                "with per = interface the rule does not tell addresses apart".into()
            }
            Key::BanAfter if self.per == Per::Destination => {
                "with per = destination it would ban the host that is being flooded".into()
            }
            Key::Ipv4Prefix | Key::Ipv6Prefix if self.shared => {
                "a shared rule has only one source".into()
            }
            Key::BanFor if self.ban_after.is_none() => "the rule has no ban-after".into(),
            _ => return None,
        };
        Some(Unused { text: self.get(key).into_iter().next()?, why: why.into() })
    }

    fn counts_bits(&self) -> bool {
        let others = [self.total_rate, self.out_total_rate, self.subnet_rate];
        self.own_rates()
            .chain(others.iter().flat_map(|it| it.iter()))
            .any(|it| it.unit == Unit::Bytes)
            || self.grouping != [None; 2]
            || self.over_quota.is_some()
    }

    /// A key that an item of this kind cannot have.
    pub(super) fn stray_key(&self, kind: Kind) -> Option<(Key, Error)> {
        let (is_stray, has): (fn(Key) -> bool, _) = match kind {
            Kind::Rule => return None,
            Kind::Group => (
                |key| !key.is_of_groups(),
                "only parent, total-rate, out-total-rate, min-rate and out-min-rate",
            ),
            Kind::Plan => {
                (|key| key.matches() || key == Key::Plan, "no matches, and no plan of its own")
            }
        };
        let (key, _) = self.fields().find(|(key, _)| is_stray(*key))?;
        Some((key, invalid!("a {} takes {has}: give {key} to its rules", kind.name())))
    }

    /// The first thing that is wrong with the rule, and the field to blame.
    pub(super) fn fault(&self, item: &Item, names_algorithm: bool) -> Option<(Key, Error)> {
        // What a plan's keys come to depends on each of its rules.
        if let stray @ Some(_) = self.stray_key(item.kind) {
            return stray;
        } else if item.kind == Kind::Plan {
            return None;
        }
        for &key in Key::ALL {
            if let Some(Unused { text, why }) = self.unused(key, names_algorithm) {
                return Some((key, invalid!("{key} {text} would be ignored: {why}")));
            }
        }
        if item.is_default()
            && let Some((key, _)) = self.fields().find(|(key, _)| key.matches())
        {
            return Some((
                key,
                invalid!(
                    "the default rule matches everything, and takes no {key}: give the rule a name"
                ),
            ));
        }
        let has = |prefixes: &[IpNet], is_ipv6| {
            prefixes.is_empty() || prefixes.iter().any(|prefix| prefix.addr().is_ipv6() == is_ipv6)
        };
        if ![false, true].iter().any(|&it| has(&self.source, it) && has(&self.destination, it)) {
            return Some((
                Key::Destination,
                invalid!(
                    "no frame has an IPv4 address and an IPv6 one: give source and destination the same family"
                ),
            ));
        }
        if self.is_drop && !self.fields().any(|(key, _)| key.matches()) {
            let mend = "add a match, such as source or port, under a name other than default";
            return Some((Key::Drop, invalid!("drop would take every frame: {mend}")));
        }
        if let Some(fault) = self.fault_of_matches() {
            return Some(fault);
        }
        if self.ban_after.is_some() && self.ban_for.is_none() {
            return Some((Key::BanAfter, invalid!("ban-after needs ban-for, such as 10m")));
        }
        if self.window.is_some_and(|window| !(SHORTEST_WINDOW..=LONGEST_WINDOW).contains(&window)) {
            return Some((
                Key::Window,
                invalid!(
                    "the window is out of range: windows run from {SHORTEST_WINDOW} to {LONGEST_WINDOW}"
                ),
            ));
        }
        if self
            .warm_up
            .is_some_and(|period| !(SHORTEST_WARM_UP..=LONGEST_WARM_UP).contains(&period))
        {
            let range = format!("it runs from {SHORTEST_WARM_UP} to {LONGEST_WARM_UP}");
            return Some((Key::WarmUp, invalid!("the warm-up is out of range: {range}")));
        }
        let fault_of = |way| Unit::BOTH.into_iter().find_map(|unit| self.fault_of_limit(way, unit));
        Direction::BOTH.into_iter().find_map(fault_of)
    }

    /// Whether it can take a TCP segment with only this flag, and no payload.
    pub fn takes_tcp(&self, flag: TcpFlags) -> bool {
        self.matched_protocol().is_none_or(|it| it == Protocol::TCP)
            && (!self.syn || flag == TcpFlags::SYN)
            && self.details.admit_control(Control::tcp(flag.bits()))
            && self.details.payload.0.is_empty()
            && !self.details.is_fragment
    }

    /// Matches that no frame can have together.
    fn fault_of_matches(&self) -> Option<(Key, Error)> {
        let (protocol, details) = (self.matched_protocol()?, &self.details);
        let has_payload = [Protocol::TCP, Protocol::UDP].contains(&protocol);
        let needs = [
            (Key::Syn, self.syn && protocol != Protocol::TCP, "TCP"),
            (Key::TcpFlags, !details.tcp_flags.is_any() && protocol != Protocol::TCP, "TCP"),
            (
                Key::IcmpType,
                !details.icmp_types.is_any() && !protocol.overlaps(Protocol::ICMP),
                "ICMP",
            ),
            (Key::Payload, !details.payload.0.is_empty() && !has_payload, "UDP and TCP"),
        ];
        if let Some((key, _, needed)) = needs.into_iter().find(|need| need.1) {
            return Some((
                key,
                invalid!("{key} is for {needed}, not protocol {protocol}: remove one of them"),
            ));
        }
        if self.needs_ports() && !protocol.has_ports() {
            let key = if self.protocol.is_some() { Key::Protocol } else { Key::IcmpType };
            return Some((key, invalid!("protocol {protocol} has no ports: remove it or them")));
        }
        let flags = details.tcp_flags;
        (self.syn && (flags.clear.contains(TcpFlags::SYN) || flags.set.contains(TcpFlags::ACK))).then(|| {
            (Key::TcpFlags, invalid!("syn means syn,!ack, so no frame has tcp-flags {flags} too: remove one of them"))
        })
    }

    fn fault_of_limit(&self, direction: Direction, unit: Unit) -> Option<(Key, Error)> {
        let limit = self.limit(direction, unit)?;
        let (rate, window, (most, range)) =
            (limit.rate, self.window_length(direction), Size::most(unit));
        let too_large = |key, tokens: u128| {
            (tokens >> unit.fraction_bits() > most.into()).then(|| {
                (key, invalid!("the {key} is out of range at {rate}: sizes run from {range}"))
            })
        };
        match limit.allowance {
            Allowance::Bucket { burst, queue } => {
                too_large(direction.pick([Key::Burst, Key::OutBurst]), burst)
                    .or_else(|| too_large(Key::Queue, queue))
            }
            Allowance::Window(0) => Some((
                Key::Window,
                invalid!("{rate} allows nothing in a window of {window}: lengthen the window"),
            )),
            Allowance::Window(amount) if amount > window::MAX_ALLOWANCE.into() => Some((
                Key::Window,
                invalid!(
                    "{rate} for {window} is more than a window can count, 2^47: shorten the window"
                ),
            )),
            Allowance::Window(_) => None,
        }
    }
}

fn unused_size<R: Iterator<Item = Rate>>(sizes: &Sizes, rates: impl Fn() -> R) -> Option<Unused> {
    let is_used = |size: Size| rates().any(|rate| sizes.get(rate.unit) == Some(size));
    let size = sizes.0.iter().find(|&&size| !is_used(size))?;
    let why = match size {
        Size::Amount(Unit::Packets, _) => {
            "it counts packets, and a bit rate takes bytes (64KiB) or a time (200ms)"
        }
        Size::Amount(Unit::Bytes, _) => {
            "it counts bytes, and a packet rate takes packets (100) or a time (200ms)"
        }
        Size::Time(_) => "each rate has a size of its own",
    };
    Some(Unused { text: size.to_string(), why: why.into() })
}
