//! Every algorithm, and the choice of rule, against plain models that share nothing with them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use fastrand::Rng;
use ipnet::IpNet;
use shaper::internals::{Engine, Record};
use shaper_common::packet::Framing;

use crate::support::frames::{SYN, TCP, UDP, plain, tcp, udp};
use crate::{judge, policy};

const SECOND: u64 = 1_000_000_000;
const DAY: u64 = 86_400 * SECOND;

/// `amount` packets or bytes in each `period` of nanoseconds.
struct Rate {
    text: String,
    is_bytes: bool,
    amount: u64,
    period: u64,
}

/// From 1/day to 1000 Mpps and from 1 kbit/s to 1 Tbit/s, with both ends often.
fn random_rate(random: &mut Rng) -> Rate {
    let mut up_to = |power: u32| match random.u8(..6) {
        0 => 1,
        1 => 10u64.pow(power),
        _ => 10f64.powf(random.f64() * f64::from(power)) as u64,
    };
    let (packets, kilobits) = (up_to(9), up_to(9));
    match random.usize(..6) {
        unit @ 0..4 => {
            let (name, seconds) = [("s", 1), ("min", 60), ("hour", 3600), ("day", 86_400)][unit];
            Rate {
                text: format!("{packets}/{name}"),
                is_bytes: false,
                amount: packets,
                period: seconds * SECOND,
            }
        }
        _ => Rate {
            text: format!("{kilobits}kbit"),
            is_bytes: true,
            amount: kilobits * 125,
            period: SECOND,
        },
    }
}

/// Times, each with a frame's length and its cost: bursts, near the rate, and long idleness.
fn random_frames(random: &mut Rng, rate: &Rate) -> Vec<(u64, u32, u64)> {
    let mut time = 1_700_000_000 * SECOND + random.u64(..DAY);
    let frame = |_| {
        let length = random.u32(60..1515);
        let cost = if rate.is_bytes { length.into() } else { 1 };
        let interval = cost * rate.period / rate.amount;
        time += match random.u8(..100) {
            0 => 30 * DAY,
            1..4 => random.u64(..=interval.saturating_mul(40).min(10 * DAY)),
            4..20 => interval,
            20..50 => 0,
            _ => random.u64(..=interval + 1),
        };
        (time, length, cost)
    };
    (0..400).map(frame).collect()
}

#[test]
fn buckets_and_queues_match_a_model_in_exact_arithmetic() {
    let (mut random, frame) = (Rng::with_seed(1), plain("10.0.0.1"));
    let mut outcomes = BTreeMap::new();
    for _ in 0..900 {
        let rate = random_rate(&mut random);
        let (unit, scale) = if rate.is_bytes { ("B", 700) } else { ("", 1) };
        let (burst, queue) = (random.u64(1..12 * scale), random.u64(1..12 * scale));
        let (fields, burst, queue) = match random.u8(..3) {
            0 => (format!("burst = '{burst}{unit}'"), burst, 0),
            1 => ("algorithm = 'leaky-bucket'".into(), 0, 0),
            _ => (format!("algorithm = 'leaky-bucket'\nqueue = '{queue}{unit}'"), 0, queue),
        };
        let text = format!("[rules.default]\nrate = '{}'\n{fields}", rate.text);
        let mut engine = Engine::with_capacity(&policy(&text).unwrap(), 16).unwrap();

        // Water in a leaking bucket, in units of one `period`th of a packet or byte.
        let (mut level, mut last, period, leak) =
            (0u128, 0, u128::from(rate.period), u128::from(rate.amount));
        let resolution = period >> if rate.is_bytes { 15 } else { 27 };
        for (time, length, cost) in random_frames(&mut random, &rate) {
            (level, last) = (level.saturating_sub(u128::from(time - last) * leak), time);
            let free = u128::from(burst.saturating_sub(cost)) * period;
            let most = free + u128::from(queue) * period;
            let (verdict, delay) = judge(&mut engine, time, &frame, length);
            let is_too_close_to_call = level > most && level <= most + resolution;
            assert!(
                verdict.is_drop() == (level > most) || is_too_close_to_call,
                "{verdict:?} at {time} under {text}"
            );
            if !verdict.is_drop() {
                let wait = level.saturating_sub(free) / leak;
                assert!(
                    delay.as_nanos().abs_diff(wait) <= resolution / leak + 1,
                    "{delay:?}, not {wait} ns, under {text}"
                );
                level += u128::from(cost) * period;
            }
            *outcomes.entry(verdict.name()).or_insert(0) += 1;
        }
    }
    assert!(outcomes.len() == 4 && outcomes.values().all(|&count| count > 10_000), "{outcomes:?}");
}

#[test]
fn windows_match_a_log_of_every_frame() {
    let (mut random, frame, mut drops) = (Rng::with_seed(2), plain("10.0.0.1"), 0);
    for _ in 0..900 {
        let rate = random_rate(&mut random);
        let wanted = if rate.is_bytes { random.u64(500..20_000) } else { random.u64(1..20) };
        let window = (wanted * rate.period).div_ceil(rate.amount).max(1_000_000);
        let allowance =
            (u128::from(window) * u128::from(rate.amount) / u128::from(rate.period)) as u64;
        let slots = random.u64(1..=10);
        let algorithm = if slots == 1 {
            "'fixed-window'".into()
        } else {
            format!("'sliding-window'\nslots = {slots}")
        };
        let text = format!(
            "[rules.default]\nrate = '{}'\nwindow = '{window}ns'\nalgorithm = {algorithm}",
            rate.text
        );
        let mut engine = Engine::with_capacity(&policy(&text).unwrap(), 16).unwrap();

        let mut log = Vec::new();
        for (time, length, cost) in random_frames(&mut random, &rate) {
            let slot = u128::from(time) * u128::from(slots) / u128::from(window);
            let spent: u64 = log
                .iter()
                .filter(|&&(earlier, _)| earlier + u128::from(slots) > slot)
                .map(|&(_, cost)| cost)
                .sum();
            let fits = spent + cost <= allowance || spent == 0;
            assert_eq!(
                !judge(&mut engine, time, &frame, length).0.is_drop(),
                fits,
                "at {time} under {text}"
            );
            log.extend(fits.then_some((slot, cost)));
            drops += usize::from(!fits);
        }
    }
    assert!(drops > 10_000);
}

#[test]
fn the_highest_rates_hold_to_a_thousandth() {
    // A frame of 100 MB stands in for the many that these rates take.
    for algorithm in ["token-bucket", "fixed-window", "sliding-window"] {
        let mut engine = Engine::with_capacity(
            &policy(&format!("[rules.default]\nrate = '1tbit'\nalgorithm = '{algorithm}'"))
                .unwrap(),
            16,
        )
        .unwrap();
        let frame = plain("10.0.0.1");
        let passed = (0..1_000_000)
            .filter(|step| !judge(&mut engine, step * 400_000, &frame, 100_000_000).0.is_drop())
            .count();
        assert!((499_500..=500_500).contains(&passed), "{passed} under {algorithm}");
    }
}

/// A rule as the contract describes it.
struct Plain {
    name: String,
    sources: Vec<IpNet>,
    protocol: Option<u8>,
    ports: [Vec<u16>; 2],
    syn: bool,
}

fn random_prefix(random: &mut Rng) -> IpNet {
    let (address, shortest): (IpAddr, u8) = match random.bool() {
        true => ([10, 0, 0, random.u8(..)].into(), 22),
        false => ([0x2001, 0xdb8, 0, 0, 0, 0, 0, random.u16(..256)].into(), 118),
    };
    IpNet::new(address, shortest + random.u8(..=10)).unwrap().trunc()
}

#[test]
fn the_choice_of_rule_matches_a_search_through_all() {
    let mut random = Rng::with_seed(3);
    let port = |random: &mut Rng| random.choice([0, 1, 2, 53, 4096, 65_535]).unwrap();
    for round in 0..150 {
        let prefixes = |random: &mut Rng, most| {
            (0..random.usize(..most)).map(|_| random_prefix(random)).collect::<Vec<_>>()
        };
        let [allow, deny] = [2, 3].map(|most| prefixes(&mut random, most));
        let rule = |number| {
            let ports = [(); 2].map(|()| {
                (0..random.usize(..6).saturating_sub(2))
                    .map(|_| port(&mut random))
                    .collect::<std::collections::BTreeSet<_>>()
            });
            let protocol = random.choice([None, Some(TCP), Some(UDP)]).unwrap();
            let syn = protocol != Some(UDP) && random.u8(..4) == 0;
            Plain {
                name: format!("r{number}"),
                sources: prefixes(&mut random, 4),
                protocol,
                ports: ports.map(Vec::from_iter),
                syn,
            }
        };
        // Rules for a whole family go in the tables of bits; past 64, those give way to the trees.
        let count = [40, 40, 40, 64, 90][round % 5];
        let mut rules: Vec<_> = (0..count).map(rule).collect();
        for (number, rule) in rules.iter_mut().enumerate().filter(|_| count > 40) {
            rule.sources = vec![["0.0.0.0/0", "::/0"][number % 2].parse().unwrap()];
        }

        let quoted = |prefixes: &[IpNet]| {
            format!("{:?}", prefixes.iter().map(ToString::to_string).collect::<Vec<_>>())
        };
        let mut text = format!("allow = {}\ndeny = {}\n", quoted(&allow), quoted(&deny));
        for rule in &rules {
            let fields = [
                ("source", quoted(&rule.sources)),
                ("port", format!("{:?}", rule.ports[0])),
                ("source-port", format!("{:?}", rule.ports[1])),
                ("protocol", format!("{:?}", Vec::from_iter(rule.protocol))),
            ];
            text += &format!("[rules.{}]\nsyn = {}\n", rule.name, rule.syn);
            text.extend(
                fields
                    .iter()
                    .filter(|(_, value)| value != "[]")
                    .map(|(key, value)| format!("{key} = {value}\n")),
            );
        }
        let mut engine = Engine::with_capacity(&policy(&text).unwrap(), 1024).unwrap();

        for _ in 0..300 {
            let source = random.choice([IpNet::network, IpNet::broadcast]).unwrap()(
                &random_prefix(&mut random),
            );
            let (ports, is_tcp, is_syn) =
                ([port(&mut random), port(&mut random)], random.bool(), random.bool());
            let rank = |rule: &Plain| {
                let length = rule
                    .sources
                    .iter()
                    .filter(|prefix| prefix.contains(&source))
                    .map(IpNet::prefix_len)
                    .max();
                let matches = (length.is_some() || rule.sources.is_empty())
                    && rule.protocol.is_none_or(|protocol| (protocol == TCP) == is_tcp)
                    && (!rule.syn || (is_tcp && is_syn))
                    && [0, 1].iter().all(|&side| {
                        rule.ports[side].is_empty() || rule.ports[side].contains(&ports[side])
                    });
                let unnamed = [
                    rule.ports[0].is_empty(),
                    rule.ports[1].is_empty(),
                    !rule.syn,
                    rule.protocol.is_none(),
                ];
                matches.then(|| {
                    (
                        std::cmp::Reverse(length),
                        unnamed,
                        rule.ports.each_ref().map(Vec::len),
                        rule.name.clone(),
                    )
                })
            };
            let listed = [("allow", &allow), ("deny", &deny)]
                .into_iter()
                .find(|(_, list)| list.iter().any(|prefix| prefix.contains(&source)));
            let best = listed.map(|(name, _)| name.to_owned()).or(rules
                .iter()
                .filter_map(rank)
                .min()
                .map(|rank| rank.3));
            let data = &if is_tcp {
                tcp(ports[1], ports[0], if is_syn { SYN } else { 0 })
            } else {
                udp(ports[1], ports[0])
            }
            .from(source)
            .ethernet();
            let judged = engine.judge(&Record {
                time: Some(Duration::ZERO),
                framing: Framing::Ethernet,
                length: 60,
                data,
            });
            assert_eq!(
                judged.rule(),
                best.as_deref().unwrap_or("default"),
                "{source} to {ports:?} under:\n{text}"
            );
        }
    }
}

#[test]
fn lists_reach_both_ends_of_both_families() {
    let text = "deny = ['0.0.0.0', '255.255.255.255', '::', 'ffff::/16', '128.0.0.0/2']";
    let mut engine = Engine::new(&policy(text).unwrap()).unwrap();
    let cases = [
        ("0.0.0.0", true),
        ("0.0.0.1", false),
        ("191.255.255.255", true),
        ("255.255.255.254", false),
        ("255.255.255.255", true),
        ("::", true),
        ("::1", false),
        ("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff", true),
    ];
    for (source, is_denied) in cases {
        assert_eq!(judge(&mut engine, 0, &plain(source), 60).0.is_drop(), is_denied, "{source}");
    }
}
