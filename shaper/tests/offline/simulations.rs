//! Seeded floods through the decision core, at rates and with timing that no live test could keep.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::Ipv4Addr;

use shaper::internals::{Engine, Flow};

use crate::support::frames::plain;
use crate::support::{CLIENTS, OFFENDER};
use crate::{judge, policy};

const POOL: Ipv4Addr = Ipv4Addr::new(16, 0, 0, 0);
const TOTAL: &str = "rate = '1000pps'\nburst = 100\ntotal-rate = '10kpps'";

/// Offered and passed, for each flow. The sources of a flow that is in `in_step` send together.
fn simulate<const N: usize>(rule: &str, flows: [Flow; N], in_step: &[usize]) -> [[f64; 2]; N] {
    let mut engine = Engine::new(&policy(&format!("[rules.default]\n{rule}")).unwrap()).unwrap();
    let (mut random, mut frame, mut counts) =
        (fastrand::Rng::with_seed(1), plain(OFFENDER), [[0.0; 2]; N]);
    let mut due: BinaryHeap<_> =
        (0..N).map(|index| Reverse(((flows[index].during.start * 1e9) as u64, index))).collect();
    while let Some(Reverse((time, index))) = due.pop() {
        let (flow, [offered, passed]) = (&flows[index], &mut counts[index]);
        let place = if flow.is_random {
            random.u32(..flow.sources)
        } else {
            *offered as u32 % flow.sources
        };
        frame[26..30].copy_from_slice(&(flow.first.to_bits() + place).to_be_bytes());
        *offered += 1.0;
        *passed += f64::from(!judge(&mut engine, time, &frame, 64).0.is_drop());
        let sent = if in_step.contains(&index) {
            *offered - *offered % f64::from(flow.sources)
        } else {
            *offered
        };
        let next = flow.during.start + sent / flow.pps;
        due.extend((next < flow.during.end).then_some(Reverse(((next * 1e9) as u64, index))));
    }
    counts
}

fn flood(sources: u32, pps: f64, during: std::ops::Range<f64>) -> Flow {
    Flow { sources, pps, ..Flow::forged(during) }
}

#[track_caller]
fn assert_kept([offered, passed]: [f64; 2], share: std::ops::RangeInclusive<f64>) {
    let test = std::thread::current();
    println!("{}: kept {:.1}%", test.name().unwrap_or_default(), 100.0 * passed / offered);
    assert!(share.contains(&(passed / offered)), "{passed} of {offered} were kept");
}

#[test]
fn a_million_forged_sources_cost_a_known_client_nothing() {
    let client = |during| Flow::steady(CLIENTS, 50.0, during);
    let [_, client, flood] =
        simulate(TOTAL, [client(0.0..2.0), client(2.0..4.0), flood(1 << 30, 500e3, 2.0..4.0)], &[]);
    assert_kept(client, 1.0..=1.0);
    assert!((20_000.0..=22_500.0).contains(&(client[1] + flood[1])));
}

#[test]
fn slow_clients_outlast_a_long_flood_from_a_pool() {
    let clients = |during| Flow::clients(CLIENTS, 500, 1.0, during);
    let [_, clients, _] = simulate(
        TOTAL,
        [clients(0.0..2.0), clients(2.0..32.0), flood(100_000, 200e3, 2.0..32.0)],
        &[],
    );
    assert_kept(clients, 1.0..=1.0);
}

#[test]
fn a_pulsed_flood_earns_no_standing() {
    let pulse = |number: u8| {
        flood(100_000, 500e3, 2.0 + 1.5 * f64::from(number)..2.5 + 1.5 * f64::from(number))
    };
    let clients = Flow::clients(CLIENTS, 200, 10.0, 0.0..11.0);
    let [clients, ..] =
        simulate(TOTAL, [clients, pulse(0), pulse(1), pulse(2), pulse(3), pulse(4), pulse(5)], &[]);
    assert_kept(clients, 0.999..=1.0);
}

#[test]
fn in_mid_flood_a_client_gets_in_an_offender_is_caught_and_a_ban_stays() {
    let rule = format!("{TOTAL}\nban-after = 1000\nban-for = '1h'");
    let flows = [
        flood(1 << 30, 500e3, 0.0..12.0),
        Flow::clients(CLIENTS, 50, 10.0, 2.0..12.0),
        Flow::steady(OFFENDER, 1e6, 0.0..0.6),
        Flow::steady(OFFENDER, 10.0, 11.0..12.0),
    ];
    let [_, joiners, _, banned] = simulate(&rule, flows, &[]);
    assert_kept(joiners, 0.95..=1.0);
    assert_kept(banned, 0.0..=0.0);

    for pps in [2e3, 10e3, 200e3] {
        let [_, offender] = simulate(
            "rate = '1000pps'\nburst = 100",
            [flood(1 << 30, 1e6, 0.0..3.0), Flow::steady(OFFENDER, pps, 1.0..3.0)],
            &[],
        );
        assert!(offender[1] <= 2100.0 + 150.0, "{offender:?}");
    }
}

#[test]
fn a_few_established_sources_cannot_starve_the_rest() {
    let (heavy, clients) = (
        |pps, during| Flow::clients(POOL, 40, pps, during),
        |during| Flow::clients(CLIENTS, 200, 10.0, during),
    );
    let [_, _, heavy, clients] = simulate(
        TOTAL,
        [heavy(10.0, 0.0..3.0), clients(0.0..3.0), heavy(500.0, 3.0..13.0), clients(3.0..13.0)],
        &[],
    );
    assert_kept(clients, 0.995..=1.0);
    assert!((100_000.0..=102_500.0).contains(&(heavy[1] + clients[1])));
}

#[test]
fn clients_that_send_in_step_find_room() {
    // Each round takes 100 or 170 of the 250 ms that the total is deep.
    for (count, pps) in [(1000, 5.0), (1700, 2.0)] {
        let clients = |during| Flow::clients(CLIENTS, count, pps, during);
        let [_, clients, _] = simulate(
            TOTAL,
            [clients(0.0..3.0), clients(3.0..13.0), flood(1 << 30, 500e3, 3.0..13.0)],
            &[0, 1],
        );
        assert_kept(clients, 0.99..=1.0);
    }
}

/// The pool is established too, and no heavier than the clients. They share the total.
#[test]
fn a_pool_that_behaves_first_is_not_told_from_clients() {
    let clients = |during| Flow::clients(CLIENTS, 50, 10.0, during);
    let flows = [
        flood(100_000, 5e3, 0.0..30.0),
        clients(0.0..30.0),
        flood(100_000, 500e3, 30.0..36.0),
        clients(30.0..36.0),
    ];
    let [.., pool, clients] = simulate(TOTAL, flows, &[]);
    assert_kept(clients, 0.0..=0.2);
    assert!(pool[1] + clients[1] <= 62_500.0);
}

/// Its standing is that of the pool's addresses, which come back as well.
#[test]
fn a_client_that_joins_a_flood_from_a_pool_fares_no_better_than_the_pool() {
    let [_, joiners] = simulate(
        TOTAL,
        [flood(100_000, 500e3, 0.0..8.0), Flow::clients(CLIENTS, 50, 10.0, 2.0..8.0)],
        &[],
    );
    assert_kept(joiners, 0.0..=0.1);
}

#[test]
fn fifty_thousand_sources_are_counted_exactly() {
    let mut engine =
        Engine::new(&policy("[rules.default]\nrate = '1/day'\nburst = 2").unwrap()).unwrap();
    for number in 0..150_000 {
        judge(
            &mut engine,
            number.into(),
            &plain(Ipv4Addr::from_bits(POOL.to_bits() + number % 50_000)),
            60,
        );
    }
    let sources = engine.report(usize::MAX).sources;
    assert!(
        sources.len() == 50_000
            && sources
                .iter()
                .all(|source| (source.incoming.passed.packets, source.incoming.dropped.bytes)
                    == (2, 60))
    );
}
