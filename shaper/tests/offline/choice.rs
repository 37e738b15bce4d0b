//! Which rule takes a frame, against a search through all of them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use proptest::array::uniform2;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::{bool, option};
use shaper::internals::{Engine, Record};
use shaper_common::abi::Direction;
use shaper_common::packet::Framing;

use crate::policy;
use crate::support::frames::{SYN, TCP, UDP, tcp, udp};
use crate::support::{assert_says, seeded};

/// A rule as the contract describes it.
#[derive(Debug)]
struct Plain {
    name: String,
    /// Sources and destinations.
    prefixes: [Vec<IpNet>; 2],
    protocol: Option<u8>,
    ports: [Vec<u16>; 2],
    syn: bool,
    /// A TTL, and a length of the transport header with its payload.
    details: [Option<u8>; 2],
    is_drop: bool,
}

/// A frame, as it would come in.
#[derive(Debug)]
struct Probe {
    addresses: [IpAddr; 2],
    ports: [u16; 2],
    is_tcp: bool,
    is_syn: bool,
    details: [u8; 2],
}

fn prefix(is_ipv6: bool) -> impl Strategy<Value = IpNet> {
    (any::<u8>(), option::weighted(0.97, 0..=10u8)).prop_map(move |(host, length)| {
        let (address, shortest): (IpAddr, u8) = match is_ipv6 {
            false => ([10, 0, 0, host].into(), 22),
            true => ([0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into()].into(), 118),
        };
        IpNet::new(address, length.map_or(0, |it| shortest + it)).unwrap().trunc()
    })
}

fn prefixes(most: usize) -> impl Strategy<Value = Vec<IpNet>> {
    vec(prop_oneof![prefix(false), prefix(true)], 0..most)
}

fn port() -> impl Strategy<Value = u16> {
    select(&[0, 1, 2, 53, 4096, 65_535])
}

fn quoted(prefixes: &[IpNet]) -> String {
    format!("{:?}", prefixes.iter().map(ToString::to_string).collect::<Vec<_>>())
}

impl Plain {
    /// With no name yet.
    fn any(is_aimed: bool) -> impl Strategy<Value = Self> {
        let ports = uniform2(
            prop_oneof![Just(BTreeSet::new()), btree_set(port(), 1..4)].prop_map(Vec::from_iter),
        );
        // A rule needs a destination of its sources' family.
        let destinations = option::of((prefixes(3), prefix(false), prefix(true)));
        let details = uniform2(option::weighted(0.25, 30..33u8));
        let protocol = select(&[None, Some(TCP), Some(UDP)]);
        (
            prefixes(4),
            destinations,
            protocol,
            ports,
            bool::weighted(0.25),
            details,
            bool::weighted(0.17),
        )
            .prop_map(
                move |(sources, destinations, protocol, ports, syn, details, is_drop)| {
                    let is_ipv6 = sources.first().is_some_and(|prefix| prefix.addr().is_ipv6());
                    let destinations = destinations
                        .filter(|_| is_aimed)
                        .map(|(more, v4, v6)| [more, vec![if is_ipv6 { v6 } else { v4 }]].concat());
                    Self {
                        name: String::new(),
                        prefixes: [sources, destinations.unwrap_or_default()],
                        protocol,
                        syn: syn && protocol != Some(UDP),
                        is_drop: is_drop && !ports[0].is_empty(),
                        ports,
                        details,
                    }
                },
            )
    }

    fn text(&self) -> String {
        let fields = [
            ("source", quoted(&self.prefixes[0])),
            ("destination", quoted(&self.prefixes[1])),
            ("port", format!("{:?}", self.ports[0])),
            ("source-port", format!("{:?}", self.ports[1])),
            ("protocol", format!("{:?}", Vec::from_iter(self.protocol))),
            ("ttl", format!("{:?}", Vec::from_iter(self.details[0]))),
            (
                "length",
                format!(
                    "{:?}",
                    Vec::from_iter(self.details[1].iter().flat_map(|it| [it + 20, it + 40]))
                ),
            ),
        ];
        let written = fields.iter().filter(|(_, value)| value != "[]");
        let lines: String = written.map(|(key, value)| format!("{key} = {value}\n")).collect();
        format!("[rules.{}]\nsyn = {}\ndrop = {}\n{lines}", self.name, self.syn, self.is_drop)
    }

    /// The least takes the frame.
    fn rank(&self, probe: &Probe, direction: Direction) -> Option<(impl Ord, &str)> {
        let length = |side: usize| {
            let covering =
                self.prefixes[side].iter().filter(|it| it.contains(&probe.addresses[side]));
            covering.map(IpNet::prefix_len).max().or(self.prefixes[side].is_empty().then_some(0))
        };
        let has_port = |side: usize| {
            self.ports[side].is_empty() || self.ports[side].contains(&probe.ports[side])
        };
        let matches = self.protocol.is_none_or(|protocol| (protocol == TCP) == probe.is_tcp)
            && (!self.syn || (probe.is_tcp && probe.is_syn && direction == Direction::In))
            && has_port(0)
            && has_port(1)
            && [0, 1]
                .iter()
                .all(|&which| self.details[which].is_none_or(|it| it == probe.details[which]))
            && (direction == Direction::In || (self.details == [None; 2] && !self.is_drop));
        let unnamed = [
            self.ports[0].is_empty(),
            self.ports[1].is_empty(),
            !self.syn,
            self.protocol.is_none(),
        ];
        let order = (
            Reverse((
                self.is_drop,
                [length(0)?, length(1)?],
                self.details.iter().flatten().count(),
            )),
            unnamed,
            self.ports.each_ref().map(Vec::len),
        );
        matches.then_some((order, &self.name))
    }
}

impl Probe {
    fn any() -> impl Strategy<Value = Self> {
        let end = |is_ipv6| {
            (prefix(is_ipv6), bool::ANY)
                .prop_map(|(it, is_last)| if is_last { it.broadcast() } else { it.network() })
        };
        let addresses = prop_oneof![uniform2(end(false)), uniform2(end(true))];
        (addresses, uniform2(port()), bool::ANY, bool::ANY, uniform2(30..33u8)).prop_map(
            |(addresses, ports, is_tcp, is_syn, details)| Self {
                addresses,
                ports,
                is_tcp,
                is_syn,
                details,
            },
        )
    }

    fn frame(&self, direction: Direction) -> Vec<u8> {
        let [near, far] = direction.pick([[0, 1], [1, 0]]);
        let (to, from) = (self.ports[near], self.ports[far]);
        let inner = match self.is_tcp {
            true => tcp(from, to, if self.is_syn { SYN } else { 0 }),
            false => udp(from, to),
        };
        inner
            .padded(self.details[1].into())
            .ip(self.addresses[near], self.details[0], 0, 0)
            .to(self.addresses[far])
            .ethernet()
    }
}

#[test]
fn the_choice_of_rule_matches_a_search_through_all() {
    // Rules for a whole family go in the tables of bits; past 64, those give way to the trees.
    let rules = prop_oneof![
        2 => vec(Plain::any(false), 0..=40),
        1 => vec(Plain::any(true), 0..=20),
        1 => vec(Plain::any(false), 64),
        1 => vec(Plain::any(false), 65..=90),
    ];
    proptest!(seeded(200), |(allow in prefixes(2), deny in prefixes(3), mut rules in rules, probes in vec(Probe::any(), 1..1000))| {
        let are_many = rules.len() > 40;
        for (number, rule) in rules.iter_mut().enumerate() {
            rule.name = format!("r{number}");
            if are_many {
                rule.prefixes[0] = vec![["0.0.0.0/0", "::/0"][number % 2].parse().unwrap()];
            }
        }
        let text = format!(
            "allow = {}\ndeny = {}\n[rules.default]\nout-rate = '1Mpps'\n{}",
            quoted(&allow),
            quoted(&deny),
            rules.iter().map(Plain::text).collect::<String>()
        );
        let mut engine = Engine::with_capacity(&policy(&text).unwrap(), 1024).unwrap();

        for (probe, direction) in probes.into_iter().zip(Direction::BOTH.into_iter().cycle()) {
            let holds = |list: &[IpNet]| list.iter().any(|it| it.contains(&probe.addresses[0]));
            let best = match rules.iter().filter_map(|rule| rule.rank(&probe, direction)).min() {
                _ if holds(&allow) => "allow",
                _ if holds(&deny) && direction == Direction::In => "deny",
                best => best.map_or("default", |(_, name)| name),
            };
            let data = &probe.frame(direction);
            let record = Record { time: None, framing: Framing::Ethernet, length: 60, data };
            let judged = engine.judge_going(direction, &record);
            assert_eq!(judged.rule(), best, "{probe:?} {direction:?} under:\n{text}");
        }
    });
}

#[test]
fn the_deepest_nesting_of_destinations_works_and_one_more_is_refused() {
    // Between the rules with a destination lie others, each of which adds a step to the search.
    let nested = |levels: u8| {
        let level = |n: u8| {
            format!(
                "[rules.to{n}]\nsource = '10.0.0.0/{}'\ndestination = '192.0.2.{n}'\n\
                 [rules.port{n}]\nsource = '10.0.0.0/{}'\nport = {n}\n",
                10 + 2 * n,
                11 + 2 * n
            )
        };
        let widest = "[rules.widest]\nsource = '10.0.0.0/8'\nport = 99\n".to_owned();
        Engine::new(&policy(&(0..levels).map(level).fold(widest, |a, b| a + &b)).unwrap())
    };
    let mut engine = nested(7).unwrap();
    for (port, to, rule) in
        [(99, 50, "widest"), (98, 0, "to0"), (0, 0, "port0"), (98, 50, "default")]
    {
        let data = &udp(1, port).from("10.0.0.0").to(format!("192.0.2.{to}")).ethernet();
        let record = Record { time: None, framing: Framing::Ethernet, length: 60, data };
        assert_eq!(engine.judge(&record).rule(), rule);
    }
    assert_says(&nested(8).err().unwrap().to_string(), &["10.0.0.0/24", "one too many"]);
}
