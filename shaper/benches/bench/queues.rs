//! TCP and a ping through a router, beside CAKE and HTB, and the shares of a total. It runs in the
//! emulated machines, whose kernels have those qdiscs.

use std::net::Ipv4Addr;

use crate::heading;
use crate::support::router::{Host, percentile, reversed, saturate};
use crate::support::*;

const SECONDS: f64 = 10.0;
const SUBSCRIBER: Ipv4Addr = Ipv4Addr::new(10, 0, 1, 2);
const NEIGHBOUR: Ipv4Addr = Ipv4Addr::new(10, 0, 1, 3);
pub const CASES: [&str; 3] = ["download", "upload", "local, TSO"];
pub const LIMITERS: [&str; 4] = ["shaper, auto", "CAKE", "HTB + fq_codel", "shaper, 100ms"];
/// Starts a line for the chart: the case, the limiter, and every ping.
pub const PINGS: &str = "pings;";

/// shaper sits on the subscriber's side. A qdisc sits where the flows leave the router.
fn limit(limiter: &str, exit: &str) {
    let both = "shaper attach veth1 --mode tc --rate 15mbit --out-rate 15mbit --queue";
    let commands = match limiter {
        "shaper, auto" => format!("{both} auto"),
        "shaper, 100ms" => format!("{both} 100ms"),
        "CAKE" => format!("tc qdisc add dev {exit} root cake bandwidth 15mbit"),
        _ => format!(
            "tc qdisc add dev {exit} root handle 1: htb default 1
             tc class add dev {exit} parent 1: classid 1:1 htb rate 15mbit
             tc qdisc add dev {exit} parent 1:1 fq_codel"
        ),
    };
    commands.lines().for_each(|command| drop(ok(command)));
}

fn latency(case: &str, limiter: &str) -> (f64, Vec<f64>) {
    let _lab = Lab::new();
    let (subscriber, server) = (Host::behind(1), Host::behind(2));
    limit(limiter, if case == "upload" { "veth2" } else { "veth1" });
    let far = if case == "local, TSO" { Host::here() } else { server };
    let flows = far.connect(&subscriber, SUBSCRIBER, 4);
    let flows = if case == "upload" { reversed(flows) } else { flows };
    let ([goodput], pings) = saturate([flows], SECONDS, || far.ping(SUBSCRIBER, SECONDS));
    (goodput, pings)
}

fn shares(flags: &str, is_upload: bool) -> [f64; 2] {
    let _lab = Lab::new();
    let (subscribers, server) = (Host::behind(1), Host::behind(2));
    ok(&format!("shaper attach veth1 --mode tc {flags}"));
    let groups = [(SUBSCRIBER, 8), (NEIGHBOUR, 1)].map(|(address, count)| {
        let flows = server.connect(&subscribers, address, count);
        if is_upload { reversed(flows) } else { flows }
    });
    saturate(groups, SECONDS, || ()).0
}

pub fn run() {
    heading(
        "Four CUBIC flows and a ping, at 15 Mbit/s",
        &["Flows", "Limiter", "Mbit/s", "median ms", "p95 ms"],
    );
    let mut samples = String::new();
    for (case, limiter) in CASES.into_iter().flat_map(|case| LIMITERS.map(|it| (case, it))) {
        let (goodput, pings) = latency(case, limiter);
        let [median, high] = [50, 95].map(|percent| percentile(&pings, percent));
        println!("| {case} | {limiter} | {goodput:.2} | {median:.1} | {high:.1} |");
        samples += &format!("{PINGS}{case};{limiter};{pings:.2?}\n");
    }
    print!("{samples}");
}

pub fn run_shares() {
    heading("Mbit/s under a total", &["Limits", "8 connections", "1 connection"]);
    for queue in ["", " --queue auto"] {
        for (flags, is_upload) in
            [("--out-total-rate 15mbit", false), ("--total-rate 15mbit", true)]
        {
            let [eight, one] = shares(&format!("{flags}{queue}"), is_upload);
            println!("| `{flags}{queue}` | {eight:.2} | {one:.2} |");
        }
    }
}
