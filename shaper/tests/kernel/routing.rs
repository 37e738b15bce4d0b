//! Queues in both directions, with real TCP through a router. They need modules that the test
//! machines have.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::time::Instant;

use crate::faults::{kill_at_random, timed};
use crate::support::frames::{Layer, udp};
use crate::support::router::{Host, percentile, reversed, saturate};
use crate::support::*;

const SUBSCRIBER: Ipv4Addr = Ipv4Addr::new(10, 0, 1, 2);
const NEIGHBOUR: Ipv4Addr = Ipv4Addr::new(10, 0, 1, 3);

#[test]
#[ignore = "needs root, a test machine, the machine to itself"]
fn an_automatic_queue_fills_the_rate_and_lets_a_ping_past_both_ways() {
    let _lab = Lab::new();
    let (subscriber, server) = (Host::behind(1), Host::behind(2));
    ok("shaper attach veth1 --mode tc --rate 4mbit --out-rate 8mbit --queue auto");
    // With ECN, marks do the work of drops.
    server.run(|| std::fs::write("/proc/sys/net/ipv4/tcp_ecn", "1").unwrap());
    for (is_upload, megabits) in [(false, 8.0), (true, 4.0)] {
        let flows = server.connect(&subscriber, SUBSCRIBER, 2);
        let flows = if is_upload { reversed(flows) } else { flows };
        let ([goodput], pings) = saturate([flows], 3.0, || server.ping(SUBSCRIBER, 3.0));
        assert!((0.85..1.0).contains(&(goodput / megabits)), "{goodput} of {megabits}");
        // Two frames at the slower rate would take longer.
        assert!(percentile(&pings, 50) < 5.0, "{pings:?}");
    }
    for host in [subscriber, server] {
        let counters = host.run(|| std::fs::read_to_string("/proc/thread-self/net/netstat"));
        let lines: Vec<_> = counters.as_ref().unwrap().lines().collect();
        let mut pairs = lines.chunks(2).flat_map(|it| it[0].split(' ').zip(it[1].split(' ')));
        assert_ne!(pairs.find(|(name, _)| *name == "InCEPkts").unwrap().1, "0");
    }
}

fn assert_equal_shares(flags: &str, seconds: f64, least: f64) {
    let _lab = Lab::new();
    let (subscribers, server) = (Host::behind(1), Host::behind(2));
    ok(&format!("shaper attach veth1 --mode tc --out-total-rate 10mbit {flags}"));
    let groups = [(SUBSCRIBER, 8), (NEIGHBOUR, 1)]
        .map(|(address, count)| server.connect(&subscribers, address, count));
    let ([eight, one], ()) = saturate(groups, seconds, || ());
    measured(format!("{eight:.2} and {one:.2} Mbit/s"));
    assert!((0.8..1.25).contains(&(eight / one)) && eight + one > least);
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn eight_connections_get_no_more_of_a_total_than_one() {
    assert_equal_shares("--queue auto", 5.0, 8.5);
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn eight_connections_get_no_more_than_one_with_no_queue_either() {
    assert_equal_shares("", 10.0, 7.0);
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn frames_in_pppoe_and_in_two_tags_wait_both_ways() {
    let lab = Lab::new();
    lab.open_the_way_out();
    // What comes in through lab0 is bridged to a second device, and back.
    let far = shaper::internals::Tap::create("far", libc::IFF_TAP, 1).unwrap();
    ok("ip link add switch up type bridge mcast_snooping 0");
    ok("ip link set far master switch");
    ok("ip link set lab0 master switch");
    ok("shaper attach lab0 --mode tc --rate 10/s --out-rate 10/s --queue 10");
    let wrappings: [fn(Layer) -> Layer; 2] = [Layer::pppoe, |ip| ip.vlan(0x8100).vlan(0x88a8)];
    for (wrap, host) in wrappings.into_iter().zip(1..) {
        let subscriber = format!("100.64.0.{host}");
        let up = wrap(udp(1, 9).from(&subscriber)).ethernet();
        let down = wrap(udp(9, 1).from("192.0.2.1").to(&subscriber)).ethernet();

        (0..20).for_each(|_| (&lab.wire.tap.queues[0]).write_all(&up).unwrap());
        let (start, mut frame) = (Instant::now(), [0; 2048]);
        for _ in 0..11 {
            while (&far.queues[0]).read(&mut frame).unwrap() != up.len() {}
        }
        assert!((0.8..1.3).contains(&start.elapsed().as_secs_f64()), "{:?}", start.elapsed());

        (0..20).for_each(|_| (&far.queues[0]).write_all(&down).unwrap());
        let arrived = [0.45, 1.0].map(|pause| {
            sleep(pause);
            lab.sent().iter().filter(|frame| **frame == down).count()
        });
        assert!((4..=7).contains(&arrived[0]) && arrived[0] + arrived[1] == 11, "{arrived:?}");
    }
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn a_killed_command_never_blacks_out_what_goes_out() {
    let lab = Lab::new();
    lab.open_the_way_out();
    let (before, mut random) = (lab.traces(), fastrand::Rng::with_seed(4));
    ok("shaper attach lab0 --mode tc");
    let commands = ["--out-rate 50pps --queue 20", "--queue none --out-burst 9", "--out-rate none"]
        .map(|flags| format!("shaper set lab0 {flags}"));
    let times = commands.each_ref().map(|command| timed(command));
    for ((command, time), host) in commands.iter().zip(times).cycle().zip(1..=6) {
        kill_at_random(command, time, &mut random);
        let at_once = lab.sends(5, 1, format!("10.0.0.{host}"));
        sleep(0.3);
        assert_eq!(at_once + lab.sent().len(), 5, "after {command}");
        ok(command);
    }
    kill_at_random(&commands[0], times[0], &mut random);
    ok("shaper detach lab0");
    assert_eq!(lab.traces(), before);
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn a_frame_that_has_waited_meets_the_filters_of_the_next_device() {
    let _lab = Lab::new();
    let host = Host::behind(1);
    let socket = host.run(|| UdpSocket::bind((SUBSCRIBER, 9)).unwrap());
    host.run(|| ok("shaper attach far0 --mode tc --rate 1/day --burst 3"));
    ok("shaper attach veth1 --mode tc --out-rate 20pps --queue 20");
    let sender = UdpSocket::bind("0.0.0.0:1").unwrap();
    (0..9).for_each(|_| drop(sender.send_to(&[0], (SUBSCRIBER, 9))));
    sleep(1.5);
    socket.set_nonblocking(true).unwrap();
    assert_eq!(std::iter::from_fn(|| socket.recv(&mut [0]).ok()).count(), 3);
    let stats = run("shaper stats veth1 --json").json();
    assert_eq!(packets(&entry(&stats["sources"], "source", SUBSCRIBER)["out"]), [9, 0]);
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn each_peer_of_a_wireguard_device_gets_its_own_two_rates() {
    let (_lab, folder) = (Lab::new(), Folder::new());
    let keys = [0, 1, 2].map(|n| {
        let private = ok("wg genkey");
        (folder.write(&n.to_string(), &private), feed("wg pubkey", private).ok())
    });
    let create = |n: usize| {
        ok("ip link add wg0 up type wireguard");
        ok(&format!("ip address add 10.8.0.{}/24 dev wg0", n + 1));
        ok(&format!("wg set wg0 listen-port 51820 private-key {}", keys[n].0));
    };
    let pair = |n: usize, endpoint: String| {
        let (key, address) = (&keys[n].1, n + 1);
        ok(&format!("wg set wg0 peer {key} allowed-ips 10.8.0.{address} endpoint {endpoint}:51820"))
    };
    create(0);
    let peers = [1, 2].map(|n| {
        let peer = Host::behind(n as u8);
        pair(n, format!("10.0.{n}.2"));
        peer.run(|| {
            create(n);
            pair(0, format!("10.0.{n}.1"))
        });
        (peer, Ipv4Addr::new(10, 8, 0, n as u8 + 1))
    });
    ok("shaper attach wg0 --rate 1mbit --out-rate 3mbit --queue auto");
    for (is_upload, megabits) in [(false, 3.0), (true, 1.0)] {
        let groups = peers.each_ref().map(|(peer, address)| {
            let flows = Host::here().connect(peer, *address, 1);
            if is_upload { reversed(flows) } else { flows }
        });
        let (goodputs, ()) = saturate(groups, 4.0, || ());
        measured(format!("of {megabits} Mbit/s: {goodputs:.2?}"));
        assert!(goodputs.iter().all(|it| (0.85..1.05).contains(&(it / megabits))));
    }
}
