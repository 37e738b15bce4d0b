//! Floods whose frames look just like those of real clients. `crowds.rs` has those that differ.

use std::net::Ipv4Addr;

use shaper::internals::{Engine, Flow};

use crate::support::frames::plain;
use crate::support::{CLIENTS, OFFENDER};
use crate::traffic::{Outcome, POOL, engine, flood, schedule};
use crate::{judge, policy};

const TOTAL: &str = "rate = '1000pps'\nburst = 100\ntotal-rate = '10kpps'";

/// The sources of a flow that is in `in_step` send together.
fn simulate<const N: usize>(rule: &str, flows: [Flow; N], in_step: &[usize]) -> [Outcome; N] {
    let mut engine = engine(&format!("[rules.default]\n{rule}"));
    let (mut frame, mut outcomes) = (plain(OFFENDER), [[0.0; 2]; N]);
    schedule(&flows, in_step, |time, index, source, _| {
        frame[26..30].copy_from_slice(&source.octets());
        outcomes[index][0] += 1.0;
        outcomes[index][1] += f64::from(!judge(&mut engine, time, &frame, 64).0.is_drop());
    });
    outcomes
}

#[track_caller]
fn assert_kept(outcome: Outcome, least: f64) {
    crate::traffic::assert_kept(std::thread::current().name().unwrap_or_default(), outcome, least);
}

#[test]
fn a_million_forged_sources_cost_a_known_client_nothing() {
    let client = |during| Flow::steady(CLIENTS, 50.0, during);
    let [_, client, flood] =
        simulate(TOTAL, [client(0.0..2.0), client(2.0..4.0), flood(1 << 30, 500e3, 2.0..4.0)], &[]);
    assert_kept(client, 1.0);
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
    assert_kept(clients, 1.0);
}

#[test]
fn a_pulsed_flood_earns_no_standing() {
    let pulse = |number: u8| {
        flood(100_000, 500e3, 2.0 + 1.5 * f64::from(number)..2.5 + 1.5 * f64::from(number))
    };
    let clients = Flow::clients(CLIENTS, 200, 10.0, 0.0..11.0);
    let [clients, ..] =
        simulate(TOTAL, [clients, pulse(0), pulse(1), pulse(2), pulse(3), pulse(4), pulse(5)], &[]);
    assert_kept(clients, 0.999);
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
    assert_kept(joiners, 0.95);
    assert_eq!(banned[1], 0.0);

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
    assert_kept(clients, 0.995);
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
        assert_kept(clients, 0.99);
    }
}

/// The pool is established too, and each of its addresses is no heavier than a client.
#[test]
fn a_pool_that_behaves_first_gives_itself_away_by_speeding_up() {
    for (sources, calm_pps, pps) in
        [(100_000, 5e3, 500e3), (10_000, 5e3, 100e3), (1000, 5e3, 100e3)]
    {
        let clients = |during| Flow::clients(CLIENTS, 50, 10.0, during);
        let flows = [
            flood(sources, calm_pps, 0.0..30.0),
            clients(0.0..30.0),
            flood(sources, pps, 30.0..36.0),
            clients(30.0..36.0),
        ];
        let [.., pool, clients] = simulate(TOTAL, flows, &[]);
        assert_kept(clients, 0.95);
        assert!((60_000.0..=62_500.0).contains(&(pool[1] + clients[1])));
    }
}

/// Its standing is that of the pool's addresses, which come back as well.
#[test]
fn a_client_that_joins_a_flood_from_a_pool_fares_much_as_the_pool_does() {
    let [pool, joiners] = simulate(
        TOTAL,
        [
            flood(100_000, 500e3, 0.0..8.0),
            Flow { is_random: true, ..Flow::clients(CLIENTS, 50, 10.07, 2.0..8.0) },
        ],
        &[],
    );
    assert_kept(joiners, 0.4 * pool[1] / pool[0]);
}

#[test]
fn a_flood_from_a_client_s_own_subnet_leaves_it_its_frames() {
    let client = |during| Flow::steady(POOL, 20.0, during);
    for pps in [3000.0, 20e3] {
        let neighbours = Flow { first: Ipv4Addr::new(16, 0, 0, 1), ..flood(255, pps, 2.0..12.0) };
        let rule = "rate = '100pps'\ntotal-rate = '5kpps'\nsubnet-rate = '2000pps'";
        let [_, client, flood] =
            simulate(rule, [client(0.0..2.0), client(2.0..12.0), neighbours], &[]);
        assert_kept(client, 1.0);
        assert!((20_000.0..=20_500.0).contains(&(client[1] + flood[1])));
    }
}

#[test]
fn established_sources_that_overrun_the_total_leave_a_tenth_open() {
    for (newcomers, least, most) in [
        (Flow::clients(CLIENTS, 1, 5.0, 6.0..16.0), 50.0, 50.0),
        (flood(1 << 30, 5e3, 6.0..16.0), 900.0, 1100.0),
    ] {
        let heavy = |pps, during| Flow::steady(OFFENDER, pps, during);
        let [_, heavy, newcomers] = simulate(
            "total-rate = '1000pps'",
            [heavy(100.0, 0.0..2.0), heavy(1500.0, 2.0..16.0), newcomers],
            &[],
        );
        assert!((least..=most).contains(&newcomers[1]), "{newcomers:?}");
        assert!((14_000.0..=14_250.0).contains(&(heavy[1] + newcomers[1])), "{heavy:?}");
    }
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

#[test]
fn what_a_subnet_s_rate_refuses_takes_nothing_from_the_open_tenth() {
    let rule = "total-rate = '1000pps'\nsubnet-rate = '40pps'";
    let mut flows = Vec::from_iter((0..50).flat_map(|subnet| {
        let source = Ipv4Addr::new(17, 0, subnet, 1);
        [
            Flow::steady(source, 5.0, 0.0..2.0),
            Flow::steady(source, 30.0, 2.0 + f64::from(subnet) / 1500.0..10.0),
        ]
    }));
    flows.extend([flood(256, 2000.0, 5.0..10.0), Flow::steady(CLIENTS, 20.0, 5.0..10.0)]);
    let [.., newcomer] = simulate::<102>(rule, flows.try_into().unwrap(), &[]);
    assert_kept(newcomer, 0.98);
}
