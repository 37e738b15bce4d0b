//! What a frame costs under the manual's recipes, beside the textbook limiter.

use std::net::Ipv4Addr;
use std::time::Instant;

use shaper_common::abi::Direction;

use crate::cost::decider;
use crate::rig::{FIRST_SOURCE, FRAMES_A_RUN, Rig, STRIDE};
use crate::support::frames::*;
use crate::support::*;
use crate::{heading, median};

const ROUNDS: u64 = 7;
const FORGED: u32 = 3_000_000_000;
const SUBSCRIBERS: u32 = 5000;

struct Row {
    name: &'static str,
    policy: String,
    direction: Direction,
    frame: Layer,
    sources: u32,
    /// The rule that must take the frames, and its total. With none, every frame must pass.
    flooded: Option<(&'static str, f64)>,
}

/// The same rules, with limits that the harness cannot reach.
fn unreached(policy: &str) -> String {
    let raise = |line: &str| match line.split_once(" = ") {
        Some(("burst", _)) => String::new(),
        Some((key, value)) if key.ends_with("rate") => {
            format!("{key} = '900{}'\n", if value.contains("pps") { "Mpps" } else { "gbit" })
        }
        _ => format!("{line}\n"),
    };
    policy.lines().map(raise).collect()
}

fn rows(folder: &Folder) -> Vec<Row> {
    let plans = (0..SUBSCRIBERS).map(|n| {
        let address = Ipv4Addr::from_bits(FIRST_SOURCE + n * STRIDE);
        format!("c-{n},\"{address}, 2001:db8:{n:x}::/56\",true,100gbit,100gbit\n")
    });
    let plans = format!("rule,source,shared,rate,out-rate\n{}", String::from_iter(plans));
    let isp = format!("rule-files = [{:?}]\n{}", folder.write("plans.csv", plans), recipe("isp"));
    let [web, dns, game] = ["web", "dns", "game"].map(recipe);
    let passing = |name, policy, direction, frame, sources| Row {
        name,
        policy,
        direction,
        frame,
        sources,
        flooded: None,
    };
    let flood = |name, policy: &str, frame, sources, flooded| Row {
        flooded: Some(flooded),
        ..passing(name, policy.to_owned(), Direction::In, frame, sources)
    };
    let (ack, query) = (tcp(40_000, 443, ACK), udp(40_000, 53));
    let denying = format!("deny = ['8.0.0.0/5']\n{web}");
    vec![
        passing("web: 1,000 clients", unreached(web), Direction::In, ack.clone(), 1000),
        flood("web: forged ACKs", web, ack.clone(), FORGED, ("web", 1e6)),
        flood("web: forged UDP", web, udp(40_000, 7777), FORGED, ("default", 20e3)),
        flood("web: 1,000 denied", &denying, ack.clone(), 1000, ("deny", 0.0)),
        passing("DNS: 1,000 clients", unreached(dns), Direction::In, query.clone(), 1000),
        passing("DNS: answers to them", unreached(dns), Direction::Out, udp(53, 40_000), 1000),
        flood("DNS: forged queries", dns, query, FORGED, ("dns", 200e3)),
        flood(
            "DNS: 20,000 reflectors",
            dns,
            datagram(53, 40_000, &[0; 1200]),
            20_000,
            ("reflections", 100.0),
        ),
        flood(
            "game: forged queries",
            game,
            datagram(40_000, 27_015, b"\xff\xff\xff\xffTSource Engine Query"),
            FORGED,
            ("queries", 2000.0),
        ),
        passing("ISP: 5,000 uploads", isp.clone(), Direction::In, ack, SUBSCRIBERS),
        passing("ISP: 5,000 downloads", isp, Direction::Out, tcp(443, 40_000, ACK), SUBSCRIBERS),
    ]
}

/// What was timed must have been decided by the right rule, and rightly.
fn check_verdicts(row: &Row, seconds: f64) {
    let (stats, frames) = (run_stats(), ROUNDS * u64::from(FRAMES_A_RUN));
    if let Some((rule, total)) = row.flooded {
        let [passed, dropped] = packets(entry(&stats["rules"], "name", rule));
        assert!(passed + dropped > frames - 10, "{}: {passed} and {dropped}", row.name);
        let allowed = total.min(1.0)..=total * (seconds + 1.0);
        assert!(allowed.contains(&(passed as f64)), "{}: {passed}", row.name);
    } else {
        let [passed, dropped] = packets(row.direction.pick([&stats, &stats["out"]]));
        assert!(passed >= frames && dropped == 0, "{}: {passed} and {dropped}", row.name);
    }
}

fn run_stats() -> serde_json::Value {
    crate::support::run("shaper stats lab0 --json").json()
}

pub fn run() {
    let (_lab, folder, mut rig) = (Lab::new(), Folder::new(), Rig::load());
    let [textbook, bare_drop] = ["textbook", "bare_drop"].map(|name| rig.fd(name));
    heading("Nanoseconds a frame above a bare drop", &["Frames", "shaper", "textbook", "ratio"]);
    for row in rows(&folder) {
        feed("shaper attach lab0 --mode native --config -", &row.policy).ok();
        let (way, frame) = (row.direction, row.frame.clone().from("11.0.0.0").ethernet());
        let (shaper, floor) =
            (decider("lab0", way), rig.fd(way.pick(["bare_drop", "bare_drop_out"])));
        let start = Instant::now();
        let rounds = Vec::from_iter((0..ROUNDS).map(|_| {
            let mut time = |way, target| rig.time((way, target), &frame, row.sources, 1);
            [
                time(way, &shaper) - time(way, &floor),
                time(Direction::In, &textbook) - time(Direction::In, &bare_drop),
            ]
        }));
        check_verdicts(&row, start.elapsed().as_secs_f64());
        ok("shaper detach lab0");
        let [own, other] = [0, 1].map(|program| median(rounds.iter().map(|round| round[program])));
        println!("| {} | {own:.0} | {other:.0} | {:.2} |", row.name, own / other);
    }
}
