//! What one attachment for a hundred interfaces takes, beside one for a single interface.

use std::time::Instant;

use shaper::internals::Attachment;
use shaper_common::abi::Direction;

use crate::cost::decider;
use crate::rig::Rig;
use crate::support::frames::*;
use crate::support::guest::Guest;
use crate::support::*;
use crate::{heading, median};

const GUESTS: usize = 100;
const LIMITS: &str = "--rate 900Mpps";

pub fn run() {
    let (_lab, mut rig) = (Lab::new(), Rig::load());
    let _guests = Vec::from_iter((0..GUESTS).map(|number| Guest::new(&format!("vnet{number}"))));
    heading("`attach`", &["Interfaces", "seconds", "kernel MB"]);
    for (word, flags) in [("vnet0", "--mode tc"), ("vnet*", ""), ("vnet*", "--out-rate 900Mpps")] {
        let start = Instant::now();
        ok(&format!("shaper attach {word} {LIMITS} {flags}"));
        let (seconds, bytes) = (
            start.elapsed().as_secs_f64(),
            Attachment::open(word).unwrap().store.meters().memory().unwrap(),
        );
        println!("| `{word}` {flags} | {seconds:.2} | {:.2} |", bytes as f64 / 1e6);
        ok(&format!("shaper detach {word}"));
    }

    // The kernel's test runs come in on this namespace's loopback.
    heading(
        "Nanoseconds a frame above a bare drop",
        &["Policy", "one interface", "a set", "ratio"],
    );
    let (frame, floor) = (udp(40_000, 53).from("11.0.0.0").ethernet(), rig.fd("bare_drop"));
    for flags in ["", "--per interface", "--total-rate 900Mpps"] {
        // Each attachment has its own secret, and so its own luck with the table and the caches.
        let mut rounds = Vec::new();
        for _ in 0..9 {
            ok(&format!("shaper attach lab0 --mode generic {LIMITS} {flags}"));
            ok(&format!("shaper attach lo,vnet* --mode generic {LIMITS} {flags}"));
            let programs = ["lab0", "lo"].map(|name| decider(name, Direction::In));
            let mut time = |target| rig.time((Direction::In, target), &frame, 1000, 1);
            rounds.extend((0..5).map(|_| programs.each_ref().map(|it| time(it) - time(&floor))));
            let counted = crate::support::run("shaper stats lo --json").json();
            assert_eq!(packets(entry(&counted["interfaces"], "name", "lo")), [5 << 20, 0]);
            ["lab0", "lo"].iter().for_each(|name| drop(ok(&format!("shaper detach {name}"))));
        }
        let [one, set] = [0, 1].map(|program| median(rounds.iter().map(|round| round[program])));
        println!("| `{LIMITS} {flags}` | {one:.1} | {set:.1} | {:.2} |", set / one);
    }
}
