//! Live traffic through a TAP device, counted by a socket: cost, accuracy, and what clients keep.

use shaper::internals::{Flow, Outcome};

use crate::heading;
use crate::rig::Rig;
use crate::support::*;

const TOTAL: f64 = 5000.0;
const LIMITERS: [&str; 5] =
    ["bare drop", "shaper", "textbook LRU limiter", "nftables", "iptables hashlimit"];

/// A new network under 1000 pps with a burst of 100 for each source and, where the limiter has one
/// and `with_total` asks for it, 5,000 pps for all.
fn limited_by(limiter: &str, with_total: bool) -> (Option<Rig>, Lab) {
    let lab = Lab::new();
    let total = |text: &'static str| if with_total { text } else { "" };
    let mut rig = None;
    match limiter {
        "shaper" => drop(ok(&format!(
            "shaper attach lab0 --rate 1000pps --burst 100 {}",
            total("--total-rate 5kpps")
        ))),
        "nftables" => {
            let set = "set sources { type ipv4_addr; flags dynamic; timeout 1m; }";
            let rule =
                "update @sources { ip saddr limit rate over 1000/second burst 100 packets } drop";
            let chain = format!(
                "type filter hook ingress device lab0 priority 0\n{rule}\n{}",
                total("limit rate over 5000/second burst 1250 packets drop")
            );
            feed(
                "nft -f -",
                format!("table netdev bench {{\n{set}\nchain police {{\n{chain}\n}}\n}}\n"),
            )
            .ok();
        }
        "iptables hashlimit" => {
            let rule = |name: &str, flags: &str| {
                ok(&format!(
                    "iptables -t raw -A PREROUTING -i lab0 -m hashlimit --hashlimit-name {name} {flags} -j DROP"
                ))
            };
            rule(
                "source",
                "--hashlimit-mode srcip --hashlimit-above 1000/second --hashlimit-burst 100",
            );
            with_total
                .then(|| rule("total", "--hashlimit-above 5000/second --hashlimit-burst 1250"));
        }
        _ => drop(
            rig.insert(Rig::load())
                .program(if limiter == "bare drop" { "bare_drop" } else { "textbook" })
                .attach("lab0", Default::default())
                .unwrap(),
        ),
    }
    (rig, lab)
}

fn seconds(outcome: &Outcome) -> f64 {
    outcome.during.end - outcome.during.start
}

fn kept(outcome: &Outcome) -> String {
    format!("{:.1}%", 100.0 * outcome.arrived as f64 / outcome.offered as f64)
}

/// The wall time that it takes to write one frame of a flood, for each limiter. The device takes
/// far longer than any of them and varies more, so this is the best of rounds that take turns.
fn costs(flood: &Flow) -> [f64; LIMITERS.len()] {
    let mut best = [f64::INFINITY; LIMITERS.len()];
    for _ in 0..7 {
        for (best, limiter) in best.iter_mut().zip(LIMITERS) {
            let [flood] = limited_by(limiter, true).1.run([flood.clone()]);
            *best = best.min(seconds(&flood) * 1e9 / flood.offered as f64);
        }
    }
    best
}

/// What one source gets from two CPUs, as a share of its due.
fn accuracy(limiter: &str) -> String {
    let flood = [Flow::flood(OFFENDER, 0.0..3.0)];
    let outcomes = limited_by(limiter, false).1.wire.run(&[&flood, &flood]).unwrap();
    format!("{:.1}%", 100.0 * (outcomes[0].arrived + outcomes[1].arrived) as f64 / 3100.0)
}

/// What 50 clients at 10 pps keep, once a flood from so many sources has begun.
fn protection(limiter: &str, sources: u32) -> String {
    let clients = |during| Flow::clients(CLIENTS, 50, 10.0, during);
    let (_rig, lab) = limited_by(limiter, true);
    let [_, clients, flood] =
        lab.run([clients(0.0..2.0), clients(2.0..7.0), Flow { sources, ..Flow::forged(2.0..7.0) }]);
    let of_total = 100.0 * (clients.arrived + flood.arrived) as f64 / (TOTAL * 5.25);
    format!("{} ({:.0}×, {of_total:.0}%)", kept(&clients), flood.offered as f64 / 5.0 / TOTAL)
}

/// A flood of 500 kpps from two CPUs, and a flow that begins two seconds into it.
fn in_mid_flood(limiter: &str, with_total: bool, flow: Flow) -> (Outcome, f64) {
    let flood = Flow { pps: 250e3, ..Flow::forged(0.0..flow.during.end) };
    let outcomes =
        limited_by(limiter, with_total).1.wire.run(&[&[flow, flood.clone()], &[flood]]).unwrap();
    (
        outcomes[0].clone(),
        (outcomes[1].offered + outcomes[2].offered) as f64 / seconds(&outcomes[1]) / 1e3,
    )
}

pub fn run() {
    heading(
        "The time to write a frame to the device, and accuracy",
        &["Limiter", "1 source", "random sources", "passed of its due, 2 CPUs"],
    );
    let [one, random] =
        [Flow::flood(OFFENDER, 0.0..1.0), Flow::forged(0.0..1.0)].each_ref().map(costs);
    for ((limiter, one), random) in LIMITERS.into_iter().zip(one).zip(random) {
        println!("| {limiter} | {one:.0} ns | {random:.0} ns | {} |", accuracy(limiter));
    }

    let columns = [
        "Limiter",
        "random flood",
        "pool of 100,000",
        "joining a random flood",
        "offender's excess",
    ];
    heading(
        "What clients keep (the flood in totals, and the share of total and burst that passed)",
        &columns,
    );
    for limiter in ["shaper", "nftables", "iptables hashlimit"] {
        let (joiners, kpps) =
            in_mid_flood(limiter, true, Flow::clients(CLIENTS, 20, 10.0, 2.0..10.0));
        let (offender, _) = in_mid_flood(limiter, false, Flow::steady(OFFENDER, 10e3, 2.0..4.0));
        let excess = offender.arrived as f64 - (100.0 + 1000.0 * seconds(&offender));
        println!(
            "| {limiter} | {} | {} | {} ({kpps:.0} kpps) | {excess:.0} |",
            protection(limiter, 1 << 30),
            protection(limiter, 100_000),
            kept(&joiners)
        );
    }

    let _lab = Lab::new();
    heading("TCP", &["Limit", "Mbit/s", "retransmissions"]);
    for (flags, host) in
        ["--rate 50mbit", "--rate 50mbit --burst 100ms", "--rate 50mbit --burst 10ms"]
            .into_iter()
            .zip(1..)
    {
        let transfer = tcp::transfer(host, flags, 10.0);
        println!("| `{flags}` | {:.1} | {} |", transfer.megabits, transfer.retransmissions);
    }
}
