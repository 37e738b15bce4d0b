//! Floods whose frames differ from real ones: who is served first, and what the operator is told.

use std::net::Ipv4Addr;

use fastrand::Rng;
use shaper::internals::Flow;

use crate::support::frames::*;
use crate::support::*;
use crate::traffic::{Shape, assert_kept, engine, flood, schedule, send};

const TOTAL: &str = "[rules.default]\nrate = '100pps'\ntotal-rate = '2500pps'";
const JOINERS: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);

/// A TCP segment, which a case may alter.
struct Look {
    ttl: u8,
    source_port: u16,
    flags: u8,
    window: u16,
    options: [u8; 20],
    payload: usize,
}

/// Real traffic varies: by the client's system and distance, and from frame to frame.
fn real(source: Ipv4Addr, random: &mut Rng, alter: fn(&mut Look, &mut Rng)) -> Layer {
    let mut own = Rng::with_seed(source.to_bits().into());
    let mut look = Look {
        ttl: own.choice([64, 128]).unwrap() - own.u8(5..20),
        source_port: random.u16(32_768..61_000),
        flags: random.choice([SYN, ACK, ACK, ACK | 8]).unwrap(),
        window: own.choice([64_240, 65_535, 8192]).unwrap(),
        options: SYN_OPTIONS,
        payload: random.usize(..100),
    };
    random.fill(&mut look.options[8..16]);
    alter(&mut look, random);
    let segment =
        segment([look.source_port, 443], look.flags, &look.options, &vec![0; look.payload]);
    segment.with(14, &look.window.to_be_bytes()).ip(source, look.ttl, 0, 0)
}

#[test]
fn clients_get_into_a_flood_from_a_pool_that_differs_in_any_one_thing() {
    type Alter = fn(&mut Look, &mut Rng);
    let cases: [(&str, Alter, f64); 11] = [
        ("one TTL", |it, _| it.ttl = 64, 0.98),
        ("a range of TTLs", |it, random| it.ttl = random.u8(200..), 0.98),
        ("one length", |it, _| it.payload = 40, 0.98),
        ("a range of lengths", |it, random| it.payload = random.usize(600..1400), 0.98),
        ("source port", |it, _| it.source_port = 80, 0.98),
        ("flags", |it, _| it.flags = SYN | ACK, 0.98),
        ("one window", |it, _| it.window = 512, 0.98),
        ("the segment size", |it, _| it.options[3] = 0, 0.98),
        ("the window's scale", |it, _| it.options[19] = 2, 0.98),
        ("the order of options", |it, _| it.options[..6].rotate_left(4), 0.98),
        ("nothing", |_, _| (), 0.025),
    ];
    for (case, alter, least) in cases {
        let real_one: Shape = &|source, random| real(source, random, |_, _| ());
        let [_, pool, joiners] = send(
            &mut engine(TOTAL),
            [
                (Flow::clients(CLIENTS, 100, 5.0, 0.0..5.0), real_one),
                (flood(10_000, 40e3, 5.0..13.0), &|source, random| real(source, random, alter)),
                (Flow::clients(JOINERS, 50, 10.07, 7.0..13.0), real_one),
            ],
        );
        assert_kept(case, joiners, least);
        assert!(
            (20_000.0..=20_625.0).contains(&(pool[1] + joiners[1])),
            "{case}: the total is not filled"
        );
    }
}

#[test]
fn clients_get_into_a_flood_of_one_length_among_theirs() {
    let of = |length: usize| datagram(40_000, 53, &vec![0; length - 28]);
    for flooded in [46, 64, 74, 200] {
        let client: Shape = &|source, random| of(random.usize(60..=310)).from(source);
        let [_, _, joiners] = send(
            &mut engine(TOTAL),
            [
                (Flow::clients(CLIENTS, 100, 5.0, 0.0..5.0), client),
                (flood(10_000, 40e3, 5.0..13.0), &|source, _| of(flooded).from(source)),
                (Flow::clients(JOINERS, 50, 10.07, 7.0..13.0), client),
            ],
        );
        assert_kept(&format!("beside {flooded} bytes"), joiners, 0.99);
    }
}

fn query(source: Ipv4Addr, random: &mut Rng) -> Layer {
    let mut payload = vec![0; random.usize(28..80)];
    random.fill(&mut payload[..2]);
    // A few old resolvers ask from port 53.
    let port = if source.octets()[3].is_multiple_of(20) { 53 } else { random.u16(1024..) };
    datagram(port, 53, &payload).ip(source, random.u8(40..120), 0, 0)
}

fn reflection(source: Ipv4Addr, random: &mut Rng) -> Layer {
    let mut payload = vec![0; random.usize(900..1400)];
    random.fill(&mut payload[..2]);
    datagram(53, random.u16(1024..), &payload).ip(source, random.u8(40..120), 0, 0)
}

/// Four quiet seconds of queries, and then two in which a flood joins them.
fn capture(shape: Shape) -> Vec<u8> {
    let mut frames = Vec::new();
    let flows = [Flow::clients(CLIENTS, 200, 5.0, 0.0..10.0), flood(5000, 10e3, 4.0..6.0)];
    schedule(&flows, &[], |time, index, source, random| {
        frames.push((time, [&query, shape][index](source, random).ethernet()));
    });
    pcap(frames)
}

#[test]
fn the_command_that_is_offered_drops_a_reflection_and_no_query() {
    let folder = Folder::new();
    let path = folder.write("attack.pcap", capture(&reflection));
    let text = "[rules.default]\ntotal-rate = '1000pps'\n[rules.dns]\nprotocol = 'udp'\nport = 53\ntotal-rate = '5kpps'";
    let replay = format!("shaper replay {path} --config {}", folder.write("policy.toml", text));
    let told = ok(&replay);
    assert_says(
        &told,
        &[
            "At 4.0 s, rule default was over its total for 2.0 s",
            "protocol udp, source-port 53, length",
        ],
    );
    let json = run(&format!("{replay} --json")).json();
    assert!(
        json["rules"][0]["flood"]["matches"]["source-port"] == 53
            && json["floods"][0]["share"] == 1.0,
        "{json}"
    );

    let flags = told.split_once("shaper set IFACE").unwrap().1.split_once("--trial 1m").unwrap().0;
    assert_eq!(
        packets(&run(&format!("shaper replay {path} --json {flags}")).json()),
        [10_000, 20_000]
    );
}

#[test]
fn no_command_is_offered_for_what_quiet_times_have_too() {
    let folder = Folder::new();
    let replay = |shape: Shape, json: &str| {
        ok(&format!(
            "shaper replay {} --total-rate 3000pps {json}",
            folder.write("attack.pcap", capture(shape))
        ))
    };
    let told = replay(&query, "");
    assert_says(&told, &["nothing sets it apart", "200 sources kept 100%"]);
    assert_says(&replay(&query, "--json"), &["\"flood\":{\"matches\":{},"]);
    // One real client in twenty asks from this port.
    let grown = replay(&|source, random| query(source, random).with(20, &[0, 53]), "");
    assert_says(&grown, &["source-port 53", "would drop ordinary traffic too"]);
    assert!(!(told + &grown).contains("--drop"));
}

/// What `replay --json` says of the floods among these flows.
fn floods(flags: &str, flows: &[(Flow, Shape)]) -> Vec<serde_json::Value> {
    let (mut frames, only_flows) =
        (Vec::new(), Vec::from_iter(flows.iter().map(|it| it.0.clone())));
    schedule(&only_flows, &[], |time, index, source, random| {
        frames.push((time, flows[index].1(source, random).ethernet()))
    });
    let report = feed(&format!("shaper replay - --json {flags}"), pcap(frames)).json();
    report["floods"].as_array().unwrap().clone()
}

#[test]
fn each_flood_is_told_by_its_heaviest_kind_under_any_total() {
    let quiet: (Flow, Shape) = (Flow::clients(CLIENTS, 20, 5.0, 0.0..10.0), &query);
    let time: Shape = &|source, _| datagram(123, 80, &[0; 440]).from(source);
    let told = floods(
        "--total-rate 500pps",
        &[
            quiet.clone(),
            (flood(5000, 3e3, 2.0..8.0), &reflection),
            (flood(5000, 3e3, 8.0..9.0), time),
        ],
    );
    assert!(
        told[0]["matches"]["source-port"] == 53
            && (0.7..0.9).contains(&told[0]["share"].as_f64().unwrap()),
        "{told:?}"
    );

    let told = floods("--total-rate 5mbit", &[quiet, (flood(50, 4e3, 3.0..8.0), &reflection)]);
    assert_eq!(told[0]["matches"]["source-port"], 53);

    let pulse = |number: u8| {
        (flood(5000, 500.0, 14.0 * f64::from(number)..3.0 + 14.0 * f64::from(number)), time)
    };
    assert_eq!(floods("--total-rate 100pps", &Vec::from_iter((0..40).map(pulse))).len(), 40);
}

#[test]
fn no_command_is_offered_for_a_rule_that_was_never_seen_without_its_flood() {
    let (mut frames, flows) =
        (Vec::new(), [flood(5000, 5e3, 0.0..4.0), Flow::steady(CLIENTS, 50.0, 0.0..4.0)]);
    schedule(&flows, &[], |time, index, source, random| {
        frames.push((
            time,
            [query(source, random), udp(123, 123).from(source)][index].clone().ethernet(),
        ));
    });
    let told = feed("shaper replay - --port 53 --total-rate 500pps", pcap(frames)).ok();
    assert_says(&told, &["too little ordinary traffic"]);
}
