//! `warm-up`, against the curve of Guava's limiter.

use shaper::internals::Flow;

use crate::judge;
use crate::support::frames::{pcap, plain};
use crate::support::*;
use crate::traffic::{engine, flood, schedule};

/// The frames of 125 bytes that pass in each second.
fn passed(rule: &str, flows: &[Flow]) -> Vec<f64> {
    let (mut engine, mut seconds) = (engine(&format!("[rules.default]\n{rule}")), Vec::new());
    schedule(flows, &[], |time, _, source, _| {
        seconds.resize((time / 1_000_000_000) as usize + 1, 0.0);
        *seconds.last_mut().unwrap() +=
            f64::from(!judge(&mut engine, time, &plain(source), 125).0.is_drop());
    });
    seconds
}

#[track_caller]
fn assert_on_curve(seconds: &[f64], rate: f64, warm_up: f64) {
    let errors = Vec::from_iter(
        seconds.iter().zip(0..).map(|(got, n)| got / (rate * guava(f64::from(n), warm_up)) - 1.0),
    );
    assert!(errors.iter().all(|error| error.abs() <= 0.03), "{errors:.3?}");
}

#[test]
fn a_saturated_total_follows_the_curve_in_every_second_and_cools_again() {
    for (total, rate) in [("1000pps", 1000.0), ("1mbit", 1000.0), ("5kpps", 5000.0)] {
        for warm_up in [4, 30] {
            let (length, rule) =
                (f64::from(warm_up), format!("total-rate = '{total}'\nwarm-up = '{warm_up}s'"));
            let again = 2.0 * length + 3.0;
            for sources in [1 << 30, 50, 2] {
                let flows = [0.0, again]
                    .map(|start| flood(sources, 3.0 * rate, start..start + length + 2.0));
                let seconds = passed(&rule, &flows);
                println!("{rule}, {sources} sources");
                assert_on_curve(&seconds[..warm_up as usize + 2], rate, length);
                assert_on_curve(&seconds[again as usize..], rate, length);
            }
        }
    }
}

#[test]
fn a_short_pause_cools_a_little_and_light_traffic_is_never_touched() {
    let rule = "total-rate = '1000pps'\nwarm-up = '10s'";
    let seconds =
        passed(rule, &[flood(1 << 30, 3000.0, 0.0..12.0), flood(1 << 30, 3000.0, 14.0..15.0)]);
    assert!(seconds[14] >= 970.0, "{seconds:?}");
    let seconds = passed(rule, &[Flow::clients(CLIENTS, 30, 10.0, 0.0..5.0)]);
    assert_eq!(seconds, [300.0; 5]);
}

#[test]
fn replay_warms_up_and_a_warm_up_with_no_use_is_refused() {
    let capture = pcap(
        (0..12_000)
            .map(|n| (n * 333_333, plain(std::net::Ipv4Addr::from_bits(0x1000_0000 + n as u32)))),
    );
    let replay = |flags: &str| feed(&format!("shaper replay - --json {flags}"), &capture);
    // Half of the rate, over the warm-up.
    assert!(
        (1960..=2040).contains(&packets(&replay("--total-rate 1000pps --warm-up 4s").json())[0])
    );
    replay("--total-rate 1000pps --warm-up 0s").fails(2, &["warm-up"]);
    replay("--rate 1000pps --warm-up 4s").fails(2, &["total-rate"]);
}
