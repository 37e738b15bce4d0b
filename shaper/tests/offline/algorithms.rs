//! The worked examples, through `replay --verdicts`.

use crate::support::frames::{pcap, plain, udp};
use crate::support::*;

/// A multiple of a day in Unix time.
const MIDNIGHT_MS: u64 = 20_000 * 86_400_000;

/// For a frame at each of these milliseconds: `+` for a pass, the delay in milliseconds, or `-`.
fn verdicts(flags: &str, times_ms: impl IntoIterator<Item = u64>) -> String {
    let capture =
        pcap(times_ms.into_iter().map(|time| ((MIDNIGHT_MS + time) * 1_000_000, plain(OFFENDER))));
    let word = |line: &str| match line.split(',').collect::<Vec<_>>()[4..] {
        ["pass", "0.000000"] => "+".into(),
        ["delay", delay] => format!("({})", delay.parse::<f64>().unwrap() * 1000.0),
        _ => "-".to_owned(),
    };
    feed(&format!("shaper replay - --verdicts {flags}"), capture)
        .ok()
        .lines()
        .skip(1)
        .map(word)
        .collect()
}

#[test]
fn a_token_bucket_passes_its_burst_and_then_its_rate() {
    assert_eq!(verdicts("--rate 2/s --burst 2", [0, 1, 2, 1002, 1003, 1004]), "++-++-");
}

#[test]
fn a_frame_larger_than_the_burst_passes_a_full_bucket_and_leaves_it_in_debt() {
    // 60 bytes at 125 a second take 480 ms.
    assert_eq!(verdicts("--rate 1kbit --burst 10B", [0, 100, 479, 480, 959]), "+--+-");
}

#[test]
fn a_fast_limit_does_not_refill_a_slow_one_beside_it() {
    for other in ["--total-rate 1000Mpps", "--subnet-rate 1tbit", "--rate 1tbit"] {
        assert_eq!(
            verdicts(&format!("--rate 1/day --burst 1 {other}"), [0, 900_000, 9_000_000]),
            "+--"
        );
    }
}

#[test]
fn a_leaky_bucket_lets_no_frame_be_early() {
    assert_eq!(
        verdicts("--rate 10/s --algorithm leaky-bucket", [0, 99, 100, 199, 250, 349, 350]),
        "+-+-+-+"
    );
    assert_eq!(
        verdicts("--rate 1/day --algorithm leaky-bucket", [0, 86_399_999, 86_400_000]),
        "+-+"
    );
}

#[test]
fn a_queue_spaces_frames_evenly_and_drops_what_overflows() {
    assert_eq!(
        verdicts("--rate 10/s --algorithm leaky-bucket --queue 5", [0; 10]),
        "+(100)(200)(300)(400)(500)----"
    );
    let waits: String = (1..=20).map(|seconds| format!("({seconds}000)")).collect();
    let verdicts = verdicts(
        "--rate 30/min --algorithm leaky-bucket --queue 10",
        (0..26).map(|second| second * 1000),
    );
    assert_eq!(verdicts, format!("+{waits}-(20000)-(20000)-"));
}

#[test]
fn windows_start_on_unix_time_and_slide_by_slots() {
    let times = || [[58_000; 10], [61_000; 10]].concat().into_iter().chain([109_999, 110_000]);
    assert_eq!(verdicts("--rate 10/min --algorithm fixed-window", times()), "+".repeat(20) + "--");
    assert_eq!(
        verdicts("--rate 10/min --algorithm sliding-window", times()),
        "+".repeat(10) + &"-".repeat(11) + "+"
    );
}

#[test]
fn a_ban_takes_its_drops_within_ten_seconds_and_ends_on_time() {
    let flags = "--rate 1/s --burst 1 --ban-after 3 --ban-for 30s";
    assert_eq!(verdicts(flags, [0, 0, 5500, 5500, 11_000, 11_000, 12_000]), "+-+-+-+");
    assert_eq!(
        verdicts(flags, [0, 0, 4000, 4000, 9900, 9900, 20_000, 39_899, 39_900]),
        "+-+-+---+"
    );
}

#[test]
fn the_csv_has_a_line_for_each_frame_that_is_not_local() {
    let frames = [
        plain("2001:db8::1"),
        plain("192.0.2.1"),
        frames::other(0x0806, &[0; 46]).ethernet(),
        udp(1, 53).from(OFFENDER).ethernet(),
    ];
    let capture = pcap([5_000_000_000, 0, 4_000_000_000, 6_000_000_001].into_iter().zip(frames));
    let csv =
        feed("shaper replay - --verdicts --local 192.0.2.0/24 --port 53 --rate 1pps", capture).ok();
    let expected = [
        "frame,time,source,rule,verdict,delay",
        "1,5.000000,2001:db8::/64,default,pass,0.000000",
        "3,5.000000,,link,pass,0.000000",
        "4,6.000000001,198.51.100.66,main,pass,0.000000",
    ];
    assert_eq!(csv.lines().collect::<Vec<_>>(), expected);
}
