//! The typed rate holds, on two CPUs, as a receiver counts it.

use shaper::internals::{Flow, Outcome};

use crate::support::lab::{MODES, tick_seconds};
use crate::support::*;

/// Floods from two CPUs beside a bystander. Returns what arrived of the flood, how long it lasted,
/// and for how long at most neither CPU was sending.
fn flood(lab: &Lab, seconds: f64, length: usize, bystander_pps: f64) -> (f64, f64, f64) {
    let before = lab.stats();
    let flood = Flow { length, ..Flow::flood(OFFENDER, 0.05..0.05 + seconds) };
    let bystander = Flow::steady(BYSTANDER, bystander_pps, 0.0..seconds);
    let [one, bystander, other]: [Outcome; 3] =
        lab.wire.run(&[&[flood.clone(), bystander], &[flood]]).unwrap().try_into().unwrap();
    assert_eq!(bystander.arrived, bystander.offered);

    let (stats, arrived) = (lab.stats(), one.arrived + other.arrived);
    let dropped = one.offered + other.offered - arrived;
    assert_eq!(packets(&before), [0, 0]);
    assert_eq!(packets(&stats), [arrived + bystander.arrived, dropped]);
    let offender = &stats["sources"][0];
    assert_eq!(
        (offender["source"].as_str(), packets(offender)),
        (Some("198.51.100.66"), [arrived, dropped])
    );
    assert_eq!(offender["passed"]["bytes"], arrived * length as u64);
    assert_eq!(
        [&offender["dropped"]["bytes"], &stats["dropped"]["bytes"]],
        [dropped * length as u64; 2]
    );
    let seconds = one.during.end.max(other.during.end) - one.during.start.min(other.during.start);
    (arrived as f64, seconds, one.stalled.min(other.stalled))
}

#[track_caller]
fn assert_within(arrived: f64, least: f64, most: f64) {
    assert!(
        (least.floor()..=most.ceil()).contains(&arrived),
        "{arrived} arrived, not {least:.1} to {most:.1}"
    );
}

/// For a token bucket that holds `burst` frames of this length, and passes a thousand a second.
#[track_caller]
fn assert_bucket_holds(lab: &Lab, length: usize, burst: f64) {
    // The burst makes up for a stall, except at the very end. So the flood is long enough for its 1%
    // to cover a tick, and any stall that is too short for another try.
    let (arrived, seconds, _) = flood(lab, 4.0, length, 100.0);
    let due = burst + 1000.0 * seconds;
    assert_within(arrived, 0.99 * due, due + 1000.0 * tick_seconds());
}

#[test]
#[ignore = "needs root, the machine to itself"]
fn a_packet_rate_holds_from_two_cpus_in_every_mode() {
    for mode in MODES {
        let lab = Lab::new();
        ok(&format!("shaper attach lab0 --mode {mode} --rate 1000pps --burst 100"));
        assert_bucket_holds(&lab, 64, 100.0);
    }
}

#[test]
#[ignore = "needs root, the machine to itself"]
fn a_bit_rate_holds_and_its_default_burst_is_printed() {
    let lab = Lab::new();
    assert_says(&ok("shaper attach lab0 --rate 10mbit"), &["burst = \"312500B\"  # default"]);
    assert_bucket_holds(&lab, 1250, 250.0);
}

#[test]
#[ignore = "needs root, the machine to itself"]
fn a_leaky_bucket_with_burst_one_holds() {
    let lab = Lab::new();
    ok("shaper attach lab0 --rate 1000pps --algorithm leaky-bucket");
    // With no burst, time in which nothing is offered is lost for good.
    let (arrived, seconds, stalled) = flood(&lab, 2.0, 64, 0.5);
    let share = if is_emulated() { 0.9 } else { 0.99 };
    assert_within(arrived, share * 1000.0 * (seconds - stalled), 1.0 + 1000.0 * seconds);
}

#[test]
#[ignore = "needs root, the machine to itself"]
fn windows_hold_from_two_cpus() {
    for algorithm in ["fixed-window", "sliding-window"] {
        let lab = Lab::new();
        ok(&format!("shaper attach lab0 --rate 1000pps --algorithm {algorithm}"));
        let (arrived, ..) = flood(&lab, 2.5, 64, 100.0);
        // Two and a half seconds touch three windows, or four.
        assert_within(arrived, 3000.0, 4000.0);

        ok("shaper set lab0 --rate 100/day --window 30d");
        let flood = [Flow::flood(CLIENTS, 0.0..1.0)];
        let arrived: u64 =
            lab.wire.run(&[&flood, &flood]).unwrap().iter().map(|outcome| outcome.arrived).sum();
        assert_eq!(arrived, 3000);
    }
}

#[test]
#[ignore = "needs root, the machine to itself"]
fn one_address_on_a_thousand_ports_and_every_cpu_has_one_allowance() {
    let lab = Lab::new();
    ok("shaper attach lab0 --rate 100pps --burst 10");
    let ports = vec![Flow::flood(OFFENDER, 0.0..3.0); 500];
    let arrived: u64 =
        lab.wire.run(&[&ports, &ports]).unwrap().iter().map(|outcome| outcome.arrived).sum();
    assert!((285..=311).contains(&arrived), "{arrived}");
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn tcp_gets_most_of_a_bit_rate() {
    let _lab = Lab::new();
    let megabits = if is_emulated() { 10.0 } else { 50.0 };
    let got = tcp::transfer(1, &format!("--rate {megabits}mbit"), 5.0).megabits;
    assert!((0.85 * megabits..1.06 * megabits).contains(&got), "{got} Mbit/s");
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn monitor_mode_drops_nothing_and_names_the_source() {
    let lab = Lab::new();
    ok("shaper attach lab0 --rate 100pps --monitor");
    let [client] = lab.run([Flow::steady(OFFENDER, 300.0, 0.0..2.0)]);
    assert_eq!(client.arrived, client.offered);
    let stats = lab.stats();
    assert_eq!(
        (packets(&stats), &stats["would_drop"]),
        ([client.offered, 0], &stats["sources"][0]["would_drop"])
    );
    assert_within(stats["would_drop"]["packets"].as_f64().unwrap(), 340.0, 410.0);

    ok("shaper set lab0 --monitor=false");
    assert!(lab.passes_of(100, frames::plain(OFFENDER)) < 100);
}
