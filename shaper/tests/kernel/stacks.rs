//! Bonds, VLANs and firewalls, which the test machines have and the host may lack.

use std::net::UdpSocket;
use std::time::Duration;

use crate::support::lab::on_new_host;
use crate::support::*;

#[test]
#[ignore = "needs root, a test machine"]
fn a_bonds_member_is_warned_of_and_can_be_detached_beneath_it() {
    let _lab = Lab::new();
    ok("ip link add bond0 type bond mode active-backup");
    ok("ip link set lab0 down");
    ok("ip link set lab0 master bond0");
    ok("ip link add vlan7 link bond0 type vlan id 7");
    let attach = |arguments: &str| run(&format!("shaper attach {arguments} --max-sources 1024"));
    assert_says(
        &attach("lab0").err,
        &["warning", "other members are not covered", "shaper attach bond0"],
    );
    assert_says(&attach("vlan7").ok(), &["in tc mode"]);
    attach("bond0 --mode generic").ok();
    let bond = || ["ip -o link show bond0", "tc qdisc show dev bond0"].map(ok);
    let before = bond();
    ok("shaper detach lab0");
    assert!(!ok("ip link show lab0").contains("xdp"));
    assert_eq!(
        (bond(), &run("shaper stats bond0 --json").json()["mode"]),
        (before, &"generic".into())
    );
}

#[test]
#[ignore = "needs root, a test machine"]
fn a_queue_is_said_to_skip_an_ingress_chain_and_to_hide_no_lost_program() {
    let _lab = Lab::new();
    let chain =
        "table netdev wall { chain in { type filter hook ingress device lab0 priority 0; }; }\n";
    feed("nft -f -", chain).ok();
    assert_eq!(run("shaper attach lab0 --max-sources 1024 --rate 100pps").err, "");
    let queued = run("shaper set lab0 --algorithm leaky-bucket --queue 10");
    assert_says(&queued.err, &["warning", "skip the nftables ingress chain netdev wall in"]);
    assert_eq!(run("shaper set lab0 --queue 20").err, "");

    // The queue's filter keeps the maps alive, and decides nothing.
    let folder = Folder::new();
    let policy = folder.write("policy.toml", ok("shaper show lab0"));
    ok("ip link set lab0 xdp off");
    assert_says(&run("shaper stats lab0").err, &["nothing is limited"]);
    let server = Background::start(&format!("shaper serve lab0 --config {policy}"));
    eventually("it is healthy", || get(9469, "/healthz").is_some_and(|(status, _)| status == 200));
    ok("ip link set lab0 xdp off");
    eventually("the program is back", || ok("ip link show lab0").contains("xdp"));
    server.signal(nix::sys::signal::SIGTERM);
    assert_says(&server.wait().err, &["netdev wall in"]);
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn a_gre_device_with_no_remote_limits_the_inner_sender() {
    let _lab = Lab::new();
    let receiver = UdpSocket::bind("0.0.0.0:7000").unwrap();
    receiver.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    let hub = || {
        ok("ip link add hub type gre local 10.0.1.1 key 7");
        ok("ip address add 10.9.0.1/24 dev hub");
        ok("ip link set hub up");
        ok("shaper attach hub --rate 1/day --burst 3");
        ok("shaper deny hub 10.9.0.2");
    };
    on_new_host(1, hub, || {
        ok("ip link add spoke type gre local 10.0.1.2 remote 10.0.1.1 key 7");
        ok("ip link set spoke up");
        for source in ["10.9.0.2", "10.9.0.3"] {
            ok(&format!("ip address add {source}/24 dev spoke"));
            let sender = UdpSocket::bind((source, 0)).unwrap();
            (0..5).for_each(|_| assert_eq!(sender.send_to(b"x", "10.9.0.1:7000").unwrap(), 1));
        }
        sleep(0.5);
    });
    let senders =
        std::iter::from_fn(|| Some(receiver.recv_from(&mut [0]).ok()?.1.ip().to_string()));
    assert_eq!(senders.collect::<Vec<_>>(), ["10.9.0.3"; 3]);
    let stats = run("shaper stats hub --json").json();
    assert_eq!(packets(entry(&stats["sources"], "source", "10.9.0.3")), [3, 2]);
}
