//! Outgoing frames and `per = "destination"`, through `replay`.

use crate::support::frames::{pcap, udp};
use crate::support::*;

const SERVER: &str = "192.0.2.1";

/// Ten queries at once, and an answer to each.
fn exchange() -> Vec<u8> {
    let query = udp(4000, 53).from(OFFENDER).to(SERVER).ethernet();
    let answer = udp(53, 4000).padded(466).from(SERVER).to(OFFENDER).ethernet();
    pcap([query, answer].into_iter().cycle().take(20).map(|frame| (0, frame)))
}

#[test]
fn local_frames_meet_the_out_limits_of_the_far_party_s_rule() {
    let line = format!(
        "shaper replay - --local {SERVER} --rule dns --port 53 --rate 1pps --burst 7 --out-rate 1kbit --out-burst 1500B"
    );
    let report = feed(&format!("{line} --json"), exchange()).json();
    let (rule, source) = (entry(&report["rules"], "name", "dns"), &report["sources"][0]);
    for counts in [&report, rule, source] {
        assert_eq!([packets(counts), packets(&counts["out"])], [[7, 3], [3, 7]]);
    }
    assert_eq!(report["sources"].as_array().unwrap().len(), 1);
    assert_eq!(source["source"], OFFENDER.to_string());

    let verdicts = feed(&format!("{line} --verdicts"), exchange()).ok();
    assert_says(
        &verdicts,
        &["delay,direction\n", ",dns,pass,0.000000,in\n", "source_rate,0.000000,out\n"],
    );
    assert_says(
        &feed(&line, exchange()).ok(),
        &["Going out:", "Dropped going out for: source_rate 7"],
    );
}

#[test]
fn with_no_out_key_local_frames_are_skipped() {
    let line = format!("shaper replay - --local {SERVER} --rate 1pps");
    assert_eq!(packets(&feed(&format!("{line} --json"), exchange()).json()["out"]), [0, 0]);
    let verdicts = feed(&format!("{line} --verdicts"), exchange()).ok();
    assert!(verdicts.starts_with("frame,time,source,rule,verdict,delay\n"));
    assert_eq!(verdicts.lines().count(), 11);
}

#[test]
fn a_flooded_host_does_not_spend_its_neighbour_s_allowance() {
    let flood = (0..100).map(|n| udp(1, 9).from(format!("11.0.0.{n}")).to("192.0.2.1"));
    let calm = (0..4).map(|_| udp(1, 9).from("11.0.0.1").to("192.0.2.2"));
    let sent = (0..9).map(|n| udp(9, 1).from("192.0.2.2").to(format!("11.0.1.{n}")));
    let report = feed(
        "shaper replay - --json --local 192.0.2.0/24 --destination 192.0.2.0/24 --per destination --rate 1pps --out-rate 1pps --out-burst 2",
        pcap(flood.chain(calm).chain(sent).map(|ip| (0, ip.ethernet()))),
    )
    .json();
    let [flooded, other] =
        ["192.0.2.1", "192.0.2.2"].map(|it| entry(&report["sources"], "source", it));
    assert_eq!([flooded, other, &other["out"]].map(packets), [[5, 95], [4, 0], [2, 7]]);
    assert_eq!(other["per"], "destination");
}
