//! The fuzzers' properties, on seeded mutations of good input.

#[path = "../../fuzz/properties.rs"]
mod properties;

use crate::support::frames::*;

fn mutate(seeds: &[Vec<u8>], rounds: usize, property: fn(&[u8])) {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..rounds {
        let [mut input, other] = [(); 2].map(|()| seeds[random.usize(..seeds.len())].clone());
        for _ in 0..random.usize(1..4) {
            let (place, from) = (random.usize(..=input.len()), random.usize(..other.len()));
            let end = (place + random.usize(..3)).min(input.len());
            let piece = if random.bool() {
                vec![random.u8(..); end - place]
            } else {
                other[from..].iter().copied().take(random.usize(..12)).collect()
            };
            input.splice(place..end, piece);
        }
        property(&input);
    }
}

fn frames() -> Vec<Vec<u8>> {
    let layers = [
        udp(1, 53).ip("10.0.0.1", 9, 2, 0).pppoe().vlan(0x88a8),
        tcp(1, 22, SYN).ipv6_fragment(0).extension(51).extension(0).from("2001:db8::1"),
        icmpv6(135).ip("fe80::1", 255, 0, 0),
    ];
    layers.map(Layer::ethernet).into_iter().chain([plain("10.0.0.1")]).collect()
}

#[test]
fn no_frame_escapes_its_source() {
    mutate(&frames(), 200_000, properties::frame);
}

#[test]
fn a_value_that_is_taken_reads_back_the_same() {
    let values = [
        "1.5Mpps",
        "10 mbytes/second",
        "64KiB",
        "200ms",
        "53,5060-5080",
        "2001:db8::/32",
        "sliding-window",
        "99999999999gbit",
        "7/day",
    ];
    mutate(&values.map(Vec::from), 20_000, properties::value);
}

#[test]
fn a_list_that_is_taken_reads_back_the_same() {
    mutate(
        &["10.0.0.1-10.0.9.7 # x\r\n2001:db8::/32\n".into(), "::1-::ffff\n0.0.0.0/0".into()],
        20_000,
        properties::list,
    );
}

#[test]
fn a_policy_that_is_taken_reads_back_the_same_and_runs() {
    mutate(
        &[include_bytes!("../fixtures/format-1/policy.toml").into()],
        10_000,
        properties::policy,
    );
}

#[test]
fn a_table_that_is_taken_is_a_policy() {
    mutate(&[crate::tables::CLEAN.into()], 5000, properties::table);
}

#[test]
fn no_capture_is_a_crash() {
    mutate(&[pcap((0..).step_by(1 << 40).zip(frames()))], 2000, properties::capture);
}
