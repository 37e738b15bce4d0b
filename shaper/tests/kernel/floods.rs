//! Floods of forged sources, live. `offline/simulations.rs` has those that need exact timing.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::time::Instant;

use shaper::internals::{Flow, Wire, udp_frame};

use crate::support::frames::plain;
use crate::support::*;

/// A total that this machine's flood exceeds at least fifty times.
fn total_for(lab: &Lab) -> f64 {
    let [flood] = lab.run([Flow::forged(0.0..0.3)]);
    (flood.offered as f64 / 0.3 / 100.0).min(5000.0).floor()
}

#[test]
#[ignore = "needs root, the machine to itself"]
fn established_clients_keep_their_frames_and_the_total_holds() {
    for sources in [1 << 30, 100_000] {
        let lab = Lab::new();
        let total = total_for(&lab);
        ok(&format!("shaper attach lab0 --rate 100pps --total-rate {total}pps"));
        let clients = |during| Flow::clients(CLIENTS, (total / 100.0).ceil() as u32, 10.0, during);
        let [_, clients, flood] = lab.run([
            clients(0.0..2.0),
            clients(2.0..6.0),
            Flow { sources, ..Flow::forged(2.0..6.0) },
        ]);
        assert!(flood.offered as f64 > 50.0 * total * 4.0, "the flood was too weak: {flood:?}");
        assert!(clients.arrived as f64 >= 0.99 * clients.offered as f64, "{clients:?}");
        let passed = (clients.arrived + flood.arrived) as f64;
        assert!(
            (0.95 * total * (4.0 - flood.stalled.min(0.4))..=total * 4.25).contains(&passed),
            "{passed} passed under {total} pps"
        );
        assert_says(&ok("shaper stats lab0"), &["total_rate"]);
    }
}

#[test]
#[ignore = "needs root, a steady clock"]
fn unban_in_mid_flood_leaves_clients_their_standing() {
    let lab = Lab::new();
    ok("shaper attach lab0 --rate 100pps --total-rate 100pps");
    lab.run([Flow::steady(CLIENTS, 10.0, 0.0..1.5)]);
    let flows = [
        Flow::steady(CLIENTS, 10.0, 0.0..1.0),
        Flow { sources: 100, pps: 3000.0, ..Flow::forged(0.0..1.0) },
    ];
    let ([[offered, arrived], _], _) = lab.during(flows, || {
        sleep(0.5);
        ok("shaper unban lab0 0.0.0.0/0");
        sleep(1.0);
    });
    assert_eq!(arrived, offered);
}

#[test]
#[ignore = "needs root, the machine to itself"]
fn with_no_clients_newcomers_get_the_whole_total() {
    let lab = Lab::new();
    let total = total_for(&lab);
    ok(&format!("shaper attach lab0 --total-rate {total}pps"));
    let [flood] = lab.run([Flow::forged(0.0..3.0)]);
    assert!(
        (total * 3.0..=total * 3.25).contains(&(flood.arrived as f64)),
        "{flood:?} under {total} pps"
    );
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn a_full_table_still_limits_allows_and_keeps_bans() {
    let lab = Lab::new();
    ok("shaper attach lab0 --max-sources 1024 --rate 100pps --burst 10");
    ok("shaper set lab0 --source 10.0.0.1 --rate 1pps --ban-after 2 --ban-for 1h");
    ok("shaper set lab0 --source 10.0.0.2 --rate 1pps");
    ok("shaper allow lab0 10.0.0.2");
    lab.run([Flow::steady("10.0.0.1".parse().unwrap(), 200.0, 0.0..0.2)]);

    let (flood, allowed) = (
        Flow { pps: 20_000.0, ..Flow::forged(0.0..3.0) },
        Flow::steady("10.0.0.2".parse().unwrap(), 200.0, 1.0..3.0),
    );
    let [_, offender, allowed] =
        lab.run([flood, Flow::steady(OFFENDER, 1000.0, 1.0..3.0), allowed]);
    assert!(offender.arrived <= 210 + 100, "{offender:?}");
    assert_eq!(allowed.arrived, allowed.offered);
    let stats = lab.stats();
    assert!(
        stats["table"]["used"] == 1024 && stats["table"]["evictions"].as_u64() > Some(1000),
        "{}",
        stats["table"]
    );
    assert_says(&ok("shaper stats lab0"), &["under pressure", "BANNED"]);
    assert_eq!(lab.passes([plain("10.0.0.1")]), 0);
}

#[test]
#[ignore = "needs root, a steady clock"]
fn stats_and_log_name_a_flood_and_their_command_stops_it() {
    let lab = Lab::new();
    ok("shaper attach lab0 --rate 100pps --total-rate 400pps");
    let clients = Flow::clients(CLIENTS, 20, 10.0, 0.0..2.0);
    lab.run([clients.clone()]);
    // Only a tick's first frame is observed, and after any pause the sender starts with its first flow.
    let flows = [Flow { pps: 3000.0, length: 1200, ..Flow::forged(0.0..2.0) }, clients];
    let (mut stats, mut log) = (String::new(), None);
    lab.during(flows.clone(), || {
        sleep(0.5);
        log = Some(Background::start("shaper log lab0").ready());
        stats = ok("shaper stats lab0");
        let flood = &lab.stats()["rules"][0]["flood"];
        assert!(
            flood["matches"]["length"] == 1186 && flood["share"].as_f64() > Some(0.7),
            "{flood}"
        );
        sleep(1.0);
    });
    let words = ["over its total", "total-rate 400pps", "length 1186", "20 sources kept 100%"];
    assert_says(&stats, &words);
    assert!(stats.lines().nth(2).unwrap().starts_with("Rule default is"), "{stats}");
    assert_says(&stats, &["No source has 1% of the drops"]);
    ok(stats.lines().find_map(|line| line.strip_prefix("  to drop it: ")).unwrap());
    let [flood, clients] = lab.run(flows);
    assert_eq!((clients.arrived, flood.arrived), (clients.offered, 0));
    sleep(2.0);
    log.as_ref().unwrap().signal(nix::sys::signal::SIGINT);
    let log = log.unwrap().wait().ok();
    assert_says(&log, &words);
    assert_says(&log, &["rule default: was over its total for"]);
}

/// Sends flows that all have one source port, and so look alike but for the `lengths` of their packets. Gives
/// the share that arrives of the last one's frames.
fn kept_by_last(lab: &Lab, flows: &[(Flow, RangeInclusive<usize>)]) -> f64 {
    let (mut random, mut frames) = (fastrand::Rng::with_seed(1), Vec::new());
    for (Flow { first, sources, pps, during, .. }, lengths) in flows {
        for number in 0..((during.end - during.start) * pps) as u32 {
            let source = Ipv4Addr::from_bits(first.to_bits() + number % sources).into();
            let frame = udp_frame(source, 40_000, Wire::PORT, 14 + random.usize(lengths.clone()));
            frames.push((during.start + (f64::from(number) + random.f64()) / pps, source, frame));
        }
    }
    frames.sort_by(|a, b| a.0.total_cmp(&b.0));
    let start = Instant::now();
    for (time, _, frame) in &frames {
        sleep((time - start.elapsed().as_secs_f64()).max(0.0));
        (&lab.wire.tap.queues[0]).write_all(frame).unwrap();
    }
    let Flow { first, sources, .. } = flows[flows.len() - 1].0;
    let own = IpAddr::V4(first)..Ipv4Addr::from_bits(first.to_bits() + sources).into();
    let arrived = std::iter::from_fn(|| lab.wire.socket.recv_from(&mut [0]).ok());
    let kept = arrived.filter(|(_, from)| own.contains(&from.ip())).count();
    kept as f64 / frames.iter().filter(|it| own.contains(&it.1)).count() as f64
}

const POOL: Ipv4Addr = Ipv4Addr::new(16, 0, 0, 0);

#[test]
#[ignore = "needs root, the machine to itself"]
fn clients_of_many_lengths_join_a_flood_of_one() {
    let pool = |during| {
        (Flow::clients(POOL, if is_emulated() { 1000 } else { 7500 }, 4.0, during), 46..=46)
    };
    let joiners = |during| (Flow::clients([198, 19, 0, 1].into(), 50, 10.0, during), 60..=310);
    let alone = kept_by_last(&Lab::new(), &[pool(0.0..1.0), joiners(0.0..1.0)]);
    let kept = ["native", "tc"].map(|mode| {
        let lab = Lab::new();
        ok(&format!("shaper attach lab0 --mode {mode} --rate 100pps --total-rate 1500pps"));
        let earlier = (Flow::clients(CLIENTS, 100, 5.0, 0.0..3.0), 60..=310);
        let kept = kept_by_last(&lab, &[earlier, pool(3.0..9.0), joiners(4.5..9.0)]);
        assert!(lab.stats()["drop_reasons"]["total_rate"].as_u64() > Some(10_000));
        kept
    });
    measured(format!(
        "joiners keep {alone:.3} without shaper, and {kept:.3?} in native and tc mode"
    ));
    assert!(kept[0].min(kept[1]) >= 0.98);
}

#[test]
#[ignore = "needs root, a steady clock"]
fn sources_that_are_only_denied_cost_no_client_its_standing() {
    let lab = Lab::new();
    ok("shaper attach lab0 --max-sources 256 --rate 100pps --total-rate 400pps");
    ok("shaper deny lab0 17.0.0.0/8");
    let send = |flows: &[Flow]| {
        kept_by_last(&lab, &Vec::from_iter(flows.iter().map(|it| (it.clone(), 64..=64))))
    };
    assert_eq!(send(&[Flow::clients(CLIENTS, 20, 10.0, 0.0..1.0)]), 1.0);
    // They come in waves, so that each keeps an entry for long enough to earn a standing.
    for (wave, count) in (0..).zip([170, 60, 24, 24]) {
        assert_eq!(send(&[Flow::clients([17, wave, 0, 0].into(), count, 10.0, 0.0..0.9)]), 0.0);
    }
    let flood = Flow::clients(POOL, 3000, 1.0, 0.0..1.0);
    assert_eq!(send(&[flood, Flow::clients(CLIENTS, 20, 2.0, 0.5..1.0)]), 1.0);
}
