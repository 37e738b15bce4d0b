//! Each recipe of the manual, on its ordinary day and under its usual flood. `production/web.rs` has
//! the web server's.

use std::net::Ipv4Addr;

use shaper::internals::Flow;

use crate::support::frames::*;
use crate::support::*;
use crate::traffic::{Outcome, Shape, assert_kept, engine, flood, send};

fn udp_to(
    port: u16,
    source_port: u16,
    length: usize,
) -> impl Fn(Ipv4Addr, &mut fastrand::Rng) -> Layer {
    move |source, _| datagram(source_port, port, &vec![0; length]).from(source)
}

#[track_caller]
fn assert_held([offered, passed]: Outcome, most: f64) {
    assert!(passed <= most && offered > 2.0 * most, "{passed} of {offered} passed");
}

#[test]
fn a_dns_server_answers_through_a_reflection() {
    let query: Shape = &udp_to(53, 40_000, 40);
    let [clients, resolver, reflection, rest] = send(
        &mut engine(recipe("dns")),
        [
            (Flow::clients(CLIENTS, 2000, 2.0, 0.0..5.0), query),
            (Flow::steady(OFFENDER, 150.0, 0.0..5.0), query),
            (flood(5000, 50e3, 2.0..5.0), &udp_to(33_333, 53, 1400)),
            (flood(5000, 50e3, 2.0..5.0), &|source, _| {
                udp(0, 0).padded(600).ip(source, 60, 0, 185)
            }),
        ],
    );
    assert_kept("clients", clients, 1.0);
    assert_kept("a busy resolver", resolver, 1.0);
    assert_held(reflection, 100.0 * 3.25);
    assert_held(rest, 1000.0 * 3.25);
}

#[test]
fn a_game_goes_on_through_a_flood_of_queries() {
    let query: Shape = &|source, _| {
        datagram(27_005, 27_015, b"\xff\xff\xff\xffTSource Engine Query\0").from(source)
    };
    let [players, browsers, queries, noise] = send(
        &mut engine(recipe("game")),
        [
            (Flow::clients(CLIENTS, 32, 3.0 * 64.0, 0.0..4.0), &udp_to(27_015, 27_005, 200)),
            (Flow::clients(Ipv4Addr::new(198, 19, 0, 1), 200, 0.5, 0.0..2.0), query),
            (flood(1 << 30, 50e3, 2.0..4.0), query),
            (flood(1 << 30, 300e3, 2.0..4.0), &udp_to(27_015, 1, 20)),
        ],
    );
    assert_kept("players", players, 1.0);
    assert_kept("server browsers", browsers, 1.0);
    assert_held(queries, 2000.0 * 2.25);
    assert_held(noise, 100e3 * 2.25);
}

#[test]
fn an_office_of_phones_registers_and_a_scanner_is_banned() {
    let (sip, office): (Shape, _) = (&udp_to(5060, 5060, 600), CLIENTS);
    // Each of 100 phones registers twice, for the challenge, and subscribes twice. Twenty then talk.
    let [morning, later, calls, scanner] = send(
        &mut engine(recipe("sip")),
        [
            (Flow::steady(office, 400.0, 0.0..1.0), sip),
            (Flow::steady(office, 20.0, 1.0..60.0), sip),
            (Flow::steady(office, 20.0 * 50.0, 1.0..60.0), &udp_to(10_000, 10_000, 172)),
            (Flow::steady(OFFENDER, 500.0, 0.0..60.0), sip),
        ],
    );
    [morning, later, calls].into_iter().for_each(|outcome| assert_kept("the office", outcome, 1.0));
    assert_held(scanner, 1500.0);
}

#[test]
fn a_subscriber_gets_its_plan_beside_one_that_floods() {
    let full: Shape = &udp_to(443, 50_000, 1458);
    // In full frames a second. The flood is a neighbour's, where the recipe has neighbours.
    for (heading, plan, is_shared) in
        [("isp", 1e6, false), ("vpn", 20e6, false), ("home", 90e6, true)]
    {
        let plan = plan / 8.0 / 1500.0;
        let call = Flow::steady(CLIENTS, 50.0, 0.0..4.0);
        let [call, steady, blast] = send(
            &mut engine(recipe(heading)),
            [
                (call, &udp_to(10_000, 10_000, 172)),
                (Flow::steady(CLIENTS, 0.8 * plan, 0.0..if is_shared { 2.0 } else { 4.0 }), full),
                (Flow::steady(OFFENDER, 5.0 * plan, 2.0..4.0), full),
            ],
        );
        assert_kept(heading, call, 1.0);
        assert_kept(heading, steady, 1.0);
        assert_held(blast, plan * 2.3);
    }
}

#[test]
fn every_recipe_is_listed_is_in_the_manual_and_draws_no_warning() {
    let (listed, manual) = (ok("shaper recipe"), include_str!("../../../docs/recipes.md"));
    for name in listed.lines().map(|line| line.split(' ').next().unwrap()) {
        assert_eq!(engine(recipe(name)).warnings, [""; 0], "{name}");
        assert_says(manual, &[&format!("(../shaper/recipes/{name}.toml)")]);
    }
    assert_eq!(
        listed.lines().count(),
        std::fs::read_dir(repository().join("shaper/recipes")).unwrap().count()
    );
    run("shaper recipe wbe").fails(2, &["web"]);
}

#[test]
fn each_ipv6_host_of_a_lan_has_its_own_limit() {
    let host: Shape =
        &|source, _| datagram(9, 443, &[0; 1000]).from(format!("2001:db8::{}", source.octets()[3]));
    let [modest, blast] = send(
        &mut engine(recipe("lan")),
        [
            (Flow::steady(CLIENTS, 700.0, 0.0..4.0), host),
            (Flow::steady(OFFENDER, 9000.0, 0.0..4.0), host),
        ],
    );
    assert_kept("a neighbour", modest, 1.0);
    assert_held(blast, 5000.0);
}
