//! Equal shares of a total, and the queue that keeps itself short, with simulated senders.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::Ipv4Addr;
use std::ops::Range;

use shaper::internals::Engine;

use crate::support::frames::udp;
use crate::{judge, policy};

#[derive(Clone)]
struct Sender {
    /// None for forged addresses.
    host: Option<u32>,
    port: u16,
    length: u32,
    megabits: f64,
    during: Range<f64>,
    is_ecn_capable: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Outcome {
    megabits: f64,
    dropped: u32,
    longest_ms: f64,
}

fn sender(host: u32, megabits: f64) -> Sender {
    let (host, during) = (Some(host), 0.0..8.0);
    Sender { host, port: 1, length: 1500, megabits, during, is_ecn_capable: false }
}

/// What each sender got in the last four of eight seconds.
fn simulate(rule: &str, senders: &[Sender]) -> Vec<Outcome> {
    let mut engine = Engine::new(&policy(&format!("[rules.default]\n{rule}")).unwrap()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut outcomes = vec![Outcome::default(); senders.len()];
    let mut due: BinaryHeap<_> = senders
        .iter()
        .zip(0..)
        .map(|(it, n)| Reverse(((it.during.start * 1e9) as u64, n)))
        .collect();
    while let Some(Reverse((time, n))) = due.pop() {
        let (sender, outcome): (&Sender, &mut Outcome) = (&senders[n], &mut outcomes[n]);
        let source = Ipv4Addr::from_bits(sender.host.unwrap_or_else(|| random.u32(1 << 28..)));
        let mut frame = udp(sender.port, 9).from(source).ethernet();
        frame[15] = sender.is_ecn_capable.into();
        let (verdict, delay) = judge(&mut engine, time, &frame, sender.length);
        let bits = f64::from(sender.length * 8);
        if time >= 4_000_000_000 {
            outcome.dropped += u32::from(verdict.is_drop());
            outcome.megabits += if verdict.is_drop() { 0.0 } else { bits / 4e6 };
            outcome.longest_ms = outcome.longest_ms.max(delay.as_secs_f64() * 1e3);
        }
        let next = time + (bits * 1e3 / sender.megabits * (0.5 + random.f64())) as u64;
        due.extend((next < (sender.during.end * 1e9) as u64).then_some(Reverse((next, n))));
    }
    outcomes
}

#[track_caller]
fn assert_near(outcomes: &[Outcome], megabits: f64, tolerance: f64) {
    let is_near = |it: &Outcome| (it.megabits / megabits - 1.0).abs() <= tolerance;
    assert!(outcomes.iter().all(is_near), "expected {megabits}: {outcomes:.2?}");
}

#[test]
fn busy_sources_get_equal_shares_and_a_modest_one_all_that_it_sends() {
    for queue in ["", "queue = 'auto'"] {
        for busy in [1, 2, 20, 300] {
            let share = 99.9 / f64::from(busy);
            let eager = |n| sender(n, share * f64::from(2 + n % 7));
            let senders: Vec<_> =
                [sender(0, 0.1)].into_iter().chain((1..=busy).map(eager)).collect();
            let outcomes = simulate(&format!("total-rate = '100mbit'\n{queue}"), &senders);
            assert_eq!(outcomes[0].dropped, 0, "beside {busy}, {queue}");
            assert_near(&outcomes[1..], share, 0.08);
        }
    }
}

#[test]
fn connections_that_time_out_at_each_drop_get_equal_shares_by_source() {
    const FRAME_NS: u64 = 50_000;
    const TIMEOUT_NS: Range<u64> = 204_000_000..212_000_000;
    for counts in [&[8, 1][..], &[32, 1], &[8, 8, 1, 1]] {
        let rules = policy("[rules.default]\ntotal-rate = '15mbit'").unwrap();
        let (mut engine, mut random) = (Engine::new(&rules).unwrap(), fastrand::Rng::with_seed(1));
        let hosts = counts.iter().enumerate().flat_map(|(host, &count)| vec![host; count]);
        let mut due = BinaryHeap::from_iter(hosts.map(|host| Reverse((0, host, 0))));
        let (mut outcomes, mut now) = (vec![Outcome::default(); counts.len()], 0);
        while let Some(Reverse((time, host, timeouts))) = due.pop().filter(|_| now < 12e9 as u64) {
            now = time.max(now + FRAME_NS);
            let frame = udp(1, 9).from(Ipv4Addr::new(10, 0, 0, host as u8)).ethernet();
            due.push(Reverse(if judge(&mut engine, now, &frame, 1500).0.is_drop() {
                (now + (random.u64(TIMEOUT_NS) << timeouts), host, (timeouts + 1).min(6))
            } else {
                outcomes[host].megabits += if now > 2e9 as u64 { 12_000.0 / 10e6 } else { 0.0 };
                (now + random.u64(..FRAME_NS), host, 0)
            }));
        }
        let sum: f64 = outcomes.iter().map(|outcome| outcome.megabits).sum();
        assert!(sum > 12.0, "{outcomes:.2?}");
        assert_near(&outcomes, sum / counts.len() as f64, 0.1);
    }
}

#[test]
fn a_source_that_is_refused_and_then_pauses_holds_nobody_back() {
    let bursts = (8..16).map(|n| f64::from(n) / 2.0);
    let bursts = bursts.map(|start| Sender { during: start..start + 0.05, ..sender(2, 200.0) });
    let senders = Vec::from_iter([sender(1, 80.0)].into_iter().chain(bursts));
    let outcomes = simulate("total-rate = '20mbit'", &senders);
    let sum: f64 = outcomes.iter().map(|outcome| outcome.megabits).sum();
    assert!(sum > 19.0 && outcomes[0].megabits > 10.0, "{outcomes:.2?}");
}

#[test]
fn a_latecomer_gets_its_share_and_so_does_one_that_came_during_a_flood() {
    let late = Sender { during: 2.0..8.0, ..sender(2, 15.0) };
    assert_near(&simulate("total-rate = '20mbit'", &[sender(1, 80.0), late.clone()]), 10.0, 0.03);
    let flood = Sender { host: None, during: 1.0..2.5, ..sender(0, 200.0) };
    assert_near(
        &simulate("total-rate = '20mbit'", &[sender(1, 80.0), late, flood])[..2],
        10.0,
        0.03,
    );
}

#[test]
fn forged_sources_do_not_shrink_an_established_one_s_share() {
    let flood = Sender { host: None, during: 2.0..8.0, ..sender(0, 500.0) };
    for queue in ["", "queue = 'auto'"] {
        let rule = format!("total-rate = '20mbit'\n{queue}");
        let outcomes = simulate(&rule, &[sender(1, 12.0), flood.clone()]);
        assert_eq!(outcomes[0].dropped, 0, "{queue}");
        assert_near(&outcomes[1..], 8.0, 0.05);
    }
}

#[test]
fn a_light_flow_goes_past_heavy_ones_within_the_rate() {
    let ping = Sender { port: 0, length: 100, ..sender(1, 0.04) };
    // Sixty flows each keep under a sixteenth of the rate.
    for flows in [1, 4, 60] {
        let bulk = (1..=flows).map(|port| Sender { port, ..sender(1, 30.0 / f64::from(flows)) });
        let senders: Vec<_> = [ping.clone()].into_iter().chain(bulk).collect();
        let outcomes = simulate("rate = '15mbit'\nqueue = 'auto'", &senders);
        assert_eq!((outcomes[0].dropped, outcomes[0].longest_ms), (0, 0.0), "beside {flows}");
        let total: f64 = outcomes.iter().map(|outcome| outcome.megabits).sum();
        assert!((14.9..15.1).contains(&total), "{total} with {flows}");
        assert!(outcomes.iter().all(|outcome| outcome.longest_ms <= 101.0));
    }
}

#[test]
fn large_frames_that_go_first_leave_room_for_a_call_at_any_rate() {
    for megabits in [0.5, 1.8, 18.0, 180.0] {
        // The longer ones are merged frames.
        for length in [600, 1500, 15_000, 60_000] {
            let call = Sender { port: 0, length: 100, ..sender(1, 0.02) };
            let sparse = (2..6).map(|port| Sender { port, length, ..sender(1, megabits / 20.0) });
            let senders = Vec::from_iter([call, sender(1, megabits)].into_iter().chain(sparse));
            let call = simulate(&format!("rate = '{megabits}mbit'\nqueue = 'auto'"), &senders)[0];
            assert_eq!((call.dropped, call.longest_ms), (0, 0.0), "{length} B, {megabits} Mbit/s");
        }
    }
}

#[test]
fn a_standing_queue_drops_early_unless_it_can_mark() {
    // It fills some 30 ms of the queue in all, and never overflows it. Small frames keep chance out of that.
    let [dropped, marked] = [false, true].map(|is_ecn_capable| {
        simulate(
            "rate = '15mbit'\nqueue = 'auto'",
            &[Sender { is_ecn_capable, length: 100, ..sender(1, 15.06) }],
        )[0]
    });
    assert!(dropped.dropped > 0 && dropped.longest_ms < 20.0, "{dropped:?}");
    assert!(marked.dropped == 0 && marked.longest_ms > 20.0, "{marked:?}");
}
