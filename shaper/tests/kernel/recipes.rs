//! The manual's recipes with queues, under real TCP beside a call. An emulated machine cannot carry their
//! rates, so all are a tenth here. `offline/recipes.rs` has them as they stand.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use crate::support::router::{Host, reversed, saturate};
use crate::support::*;

const SUBSCRIBER: Ipv4Addr = Ipv4Addr::new(10, 0, 1, 2);
const NEIGHBOUR: Ipv4Addr = Ipv4Addr::new(10, 0, 1, 3);
const SECONDS: f64 = 3.0;

/// Sends so many datagrams a second between two addresses. Gives those that were sent, and that arrived.
fn stream(from: (&Host, Ipv4Addr), to: (&Host, Ipv4Addr), pps: f64, length: usize) -> [f64; 2] {
    let [sender, receiver] =
        [from, to].map(|(host, address)| host.run(|| UdpSocket::bind((address, 0)).unwrap()));
    receiver.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    std::thread::scope(|scope| {
        let arrived = scope.spawn(|| std::iter::from_fn(|| receiver.recv(&mut [0]).ok()).count());
        let (start, count) = (Instant::now(), (pps * SECONDS) as u32);
        for sent in 0..count {
            sleep((f64::from(sent) / pps - start.elapsed().as_secs_f64()).max(0.0));
            let _ = sender.send_to(&vec![0; length], receiver.local_addr().unwrap());
        }
        [count.into(), arrived.join().unwrap() as f64]
    })
}

/// `rates` are the subscriber's Mbit/s up and down, and `flooder`'s those of whoever floods upward.
fn try_out(device: &str, policy: &str, [up, down]: [f64; 2], flooder: f64) {
    let (subscribers, server) = (Host::behind(1), Host::behind(2));
    let [near, neighbour, far] = [
        (&subscribers, SUBSCRIBER),
        (&subscribers, NEIGHBOUR),
        (&server, Ipv4Addr::new(10, 0, 2, 2)),
    ];
    ok(&format!("shaper attach {device} --mode tc --config {policy}"));
    let call = |from, to| stream(from, to, 25.0, 60);
    for (is_upload, megabits) in [(false, down), (true, up)] {
        let flows = server.connect(&subscribers, SUBSCRIBER, 2);
        let (flows, from, to) =
            if is_upload { (reversed(flows), near, far) } else { (flows, far, near) };
        let ([goodput], [sent, arrived]) = saturate([flows], SECONDS, || call(from, to));
        measured(format!(
            "{goodput:.2} of {megabits} Mbit/s, and {arrived} of a call's {sent} frames"
        ));
        assert!((0.85..1.0).contains(&(goodput / megabits)) && arrived == sent);
    }
    let due = flooder * 1e6 / 8.0 / 1500.0;
    std::thread::scope(|scope| {
        let flood = scope.spawn(|| stream(neighbour, far, 4.0 * due, 1458));
        let ([sent, arrived], [_, flood]) = (call(near, far), flood.join().unwrap());
        assert!(
            arrived == sent && flood <= due * (SECONDS + 0.6),
            "{arrived} of {sent}, beside {flood}"
        );
    });
}

fn tenth(text: &str) -> String {
    text.replace("mbit", "00kbit")
}

#[test]
#[ignore = "needs root, a test machine, the machine to itself"]
fn an_isp_s_subscriber_gets_its_plan_and_a_neighbour_s_flood_only_its_own() {
    let (_lab, folder) = (Lab::new(), Folder::new());
    let plans = manual_block("An ISP", "csv")
        .replace("100.64.0.11", "10.0.1.2")
        .replace("100.64.0.12", "10.0.1.3");
    folder.write("subscribers.csv", plans);
    let policy = tenth(recipe("isp")).replace("# rule-files", "rule-files");
    try_out("veth1", &folder.write("policy.toml", policy), [2.0, 10.0], 0.5);
}

#[test]
#[ignore = "needs root, a test machine, the machine to itself"]
fn a_vpn_s_peer_gets_its_rates_and_another_s_flood_only_its_own() {
    let (_lab, folder) = (Lab::new(), Folder::new());
    try_out("veth1", &folder.write("policy.toml", tenth(recipe("vpn"))), [2.0, 10.0], 2.0);
}

#[test]
#[ignore = "needs root, a test machine, the machine to itself"]
fn a_host_on_a_lan_gets_its_rates_and_another_s_flood_only_its_own() {
    let (_lab, folder) = (Lab::new(), Folder::new());
    try_out("veth1", &folder.write("policy.toml", tenth(recipe("lan"))), [1.0, 5.0], 1.0);
}

#[test]
#[ignore = "needs root, a test machine, the machine to itself"]
fn a_home_line_is_filled_and_a_call_goes_past_a_flood() {
    let (_lab, folder) = (Lab::new(), Folder::new());
    try_out("veth2", &folder.write("policy.toml", tenth(recipe("home"))), [1.8, 9.0], 1.8);
}
