//! Every algorithm, and the choice of rule, against plain models that share nothing with them.

use std::collections::BTreeMap;

use fastrand::Rng;
use shaper::internals::Engine;

use crate::support::frames::plain;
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
