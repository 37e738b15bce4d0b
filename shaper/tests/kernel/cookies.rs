//! SYN cookies. `production/web.rs` tries them with nginx, under a harder flood.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};

use crate::support::frames::{SYN_OPTIONS, other, tcp};
use crate::support::lab::MODES;
use crate::support::router::Host;
use crate::support::service::Service;
use crate::support::web::{Internet, SERVER, SERVER_V6, syn};
use crate::support::*;

const SOMETIMES: &str = "--port 80 --syn --total-rate 1/day --syn-cookies";

fn setting(name: &str, value: &str) {
    std::fs::write(format!("/proc/sys/net/{name}"), value).unwrap();
}

#[test]
#[ignore = "needs root, iproute2, ethtool, a steady clock"]
fn a_stranger_connects_through_a_flood_and_is_established_at_once() {
    let (_lab, internet) = (Lab::new(), Internet::new());
    setting("core/somaxconn", "16");
    let listener = TcpListener::bind("[::]:80").unwrap();
    listener.set_nonblocking(true).unwrap();
    let serve = || {
        if let Ok((mut stream, _)) = listener.accept() {
            let _ = stream.read(&mut [0; 64]);
            let _ = stream.write_all(b"HTTP/1.0 200");
        }
    };
    let gets_page = |visitor, server| {
        std::thread::scope(|scope| {
            let visit = scope.spawn(|| internet.visit(visitor, server));
            eventually("the visit is over", || (serve(), visit.is_finished()).1);
            visit.join().unwrap()
        })
    };
    let mut visitor = 0;
    for mode in MODES {
        ok(&format!("shaper attach veth1 --mode {mode} {SOMETIMES}"));
        for server in [SERVER, SERVER_V6].map(|address| SocketAddr::new(address, 80)) {
            visitor += 1;
            let (.., has_page) = internet.flood(server, 1 << 20, 300.0, || {
                sleep(0.5);
                gets_page(visitor, server)
            });
            assert!(has_page, "no page from {server} in {mode} mode");
        }
    }
    let stats = run("shaper stats veth1 --json").json();
    let rule = entry(&stats["rules"], "name", "main");
    assert!(
        rule["cookies"]["sent"].as_u64() > Some(100)
            && rule["cookies"]["accepted"].as_u64() >= Some(6),
        "{rule}"
    );
    assert_eq!(stats["cookies"], rule["cookies"]);
    let why = run("shaper why veth1 198.18.0.6 --json").json();
    assert_eq!(entry(&why["sources"], "rule", "main")["standing"], "established");
}

#[test]
#[ignore = "needs root, iproute2, nft, a steady clock"]
fn a_client_s_stateful_firewall_lets_its_challenge_by() {
    let (_lab, internet) = (Lab::new(), Internet::new());
    let firewall = "table inet f { chain in { type filter hook input priority 0; ip daddr 198.18.0.0/24 ct state invalid drop; }; }";
    internet.0.run(|| feed("nft -f -", firewall).ok());
    let _listener = TcpListener::bind("[::]:80").unwrap();
    ok("shaper attach veth1 --port 80 --syn --total-rate 1/day --syn-cookies");
    let connects = |visitor: &u16| {
        let within = Duration::from_millis(900);
        internet.connect(*visitor, SocketAddr::new(SERVER, 80), within).is_some()
    };
    assert_eq!((1..=24).filter(connects).count(), 24);
    let stats = run("shaper stats veth1 --json").json();
    assert!(stats["cookies"]["sent"].as_u64() >= Some(19), "{stats}");
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn an_answer_is_a_whole_syn_ack_and_never_the_longer() {
    let lab = Lab::new();
    setting("ipv4/tcp_syncookies", "2");
    let _listener = TcpListener::bind("[::]:80").unwrap();
    ok("ip link set lab0 mtu 1400");
    lab.open_the_way_out();
    let answer_to = |frame: &[u8]| {
        (&lab.wire.tap.queues[0]).write_all(frame).unwrap();
        sleep(0.02);
        lab.all_sent().find(|answer| answer[..6] == frame[6..12])
    };
    let frame = |from: SocketAddr, to, options: &[u8], is_tagged| {
        let ip = other(if from.is_ipv4() { 0x0800 } else { 0x86dd }, &syn(from, to, options));
        let mut frame = if is_tagged { ip.vlan(0x8100) } else { ip }.ethernet();
        frame[..6].copy_from_slice(&[2, 0, 0, 0, 0, 9]);
        frame
    };
    let ends =
        [("198.51.100.7:999", "192.0.2.254:80"), ("[2001:db8::7]:999", "[2001:db8:1::1]:80")];
    let ends: [(SocketAddr, SocketAddr); 2] =
        ends.map(|(from, to)| (from.parse().unwrap(), to.parse().unwrap()));
    for mode in MODES {
        ok(&format!("shaper attach lab0 --mode {mode} {SOMETIMES}"));
        (0..5).for_each(|_| drop(answer_to(&frame(ends[0].0, ends[0].1, &[], false))));
        for (from, to) in ends {
            for (options, is_tagged) in
                [(&SYN_OPTIONS[..], false), (&[], false), (&SYN_OPTIONS, true)]
            {
                let syn = frame(from, to, options, is_tagged);
                let answer = || {
                    answer_to(&syn).unwrap_or_else(|| panic!("no answer to {from} in {mode} mode"))
                };
                // The first gets a challenge, and one that ignores that the kernel's cookie.
                let answer = (answer(), answer()).1;
                assert!(answer.len() <= syn.len() && answer[6..12] == syn[..6]);
                let SlicedPacket {
                    net: Some(ip),
                    transport: Some(TransportSlice::Tcp(tcp)),
                    link_exts,
                    ..
                } = SlicedPacket::from_ethernet(&answer).unwrap()
                else {
                    panic!("{answer:02x?} is not TCP");
                };
                let (addresses, checksum, headers): ([IpAddr; 2], _, u16) = match ip {
                    NetSlice::Ipv4(ip) => {
                        let it = ip.header().to_header();
                        assert_eq!(it.header_checksum, it.calc_header_checksum());
                        (
                            [it.source.into(), it.destination.into()],
                            tcp.calc_checksum_ipv4(it.source, it.destination),
                            40,
                        )
                    }
                    NetSlice::Ipv6(ip) => {
                        let it = ip.header().to_header();
                        (
                            [it.source.into(), it.destination.into()],
                            tcp.calc_checksum_ipv6(it.source, it.destination),
                            60,
                        )
                    }
                    NetSlice::Arp(_) => panic!("ARP has no TCP"),
                };
                assert_eq!(
                    (addresses, checksum.unwrap()),
                    ([to.ip(), from.ip()], tcp.checksum()),
                    "{mode}"
                );
                assert_eq!(
                    (tcp.source_port(), tcp.destination_port(), tcp.acknowledgment_number()),
                    (80, 999, 0)
                );
                assert!(tcp.syn() && tcp.ack() && link_exts.len() == usize::from(is_tagged));
                let size = [[2, 4], (1400 - headers).to_be_bytes()].concat();
                assert_eq!(tcp.options(), &size[..options.len().min(4)], "{from} in {mode} mode");
            }
        }
    }
    let (from, to) = ends[0];
    ok("shaper set lab0 --rule main --rate 1/day --burst 2");
    let answers = (0..5).filter_map(|_| answer_to(&frame(from, to, &[], false)));
    assert_eq!(answers.count(), 2, "an address gets no more than its rate");
    ok("shaper set lab0 --rule main --rate none");
    ok("shaper set lab0 --rule main --monitor");
    assert!(answer_to(&frame(from, to, &[], false)).is_none());
}

#[test]
#[ignore = "needs root, iproute2"]
fn syns_that_ignore_a_challenge_pass_but_only_within_their_source_s_rate() {
    let lab = Lab::new();
    let _listener = TcpListener::bind("0.0.0.0:80").unwrap();
    ok(&format!("shaper attach lab0 {SOMETIMES} --rate 1/day --burst 20"));
    let packet = syn((BYSTANDER, 999).into(), "192.0.2.254:80".parse().unwrap(), &[]);
    let mut frame = other(0x0800, &packet).ethernet();
    frame[0] = 2;
    assert_eq!(lab.passes_of(50, frame), 19);
}

#[test]
#[ignore = "needs root, iproute2, ethtool, a steady clock"]
fn a_stranger_reaches_a_routed_host_with_all_its_options() {
    let (_lab, internet, host) = (Lab::new(), Internet::new(), Host::behind(2));
    let server = SocketAddr::from((Ipv4Addr::new(10, 0, 2, 2), 80));
    let _listener = host.run(|| TcpListener::bind(server).unwrap());
    let rounds = if is_emulated() { 5 } else { 15 };
    for (mode, first) in MODES.into_iter().zip((0..).step_by(100)) {
        ok(&format!("shaper attach veth1 --mode {mode} {SOMETIMES}"));
        let connect = |visitor| internet.connect(visitor, server, Duration::from_millis(300));
        let visit = || (sleep(0.2), Vec::from_iter((first..first + rounds).filter_map(connect))).1;
        let streams = internet.flood(server, 20_000, 300.0, visit).2;
        assert_eq!(streams.len(), usize::from(rounds), "in {mode} mode");
        let sockets = internet.0.run(|| ok("ss -tnio state established"));
        assert_eq!(
            [" sack ", " wscale:"].map(|it| sockets.matches(it).count()),
            [streams.len(); 2],
            "{sockets}"
        );
    }
}

#[test]
#[ignore = "needs root, iproute2"]
fn only_the_number_of_its_own_challenge_proves_a_source() {
    const RST: u8 = 4;
    let lab = Lab::new();
    lab.open_the_way_out();
    ok(&format!("shaper attach lab0 {SOMETIMES}"));
    let frame = |from: Ipv4Addr, port, flags, sequence: u32| {
        let mut frame = tcp(port, 80, flags).with(4, &sequence.to_be_bytes()).from(from).ethernet();
        frame[0] = 2;
        frame
    };
    assert_eq!(lab.passes((0..9).map(|port| frame(OFFENDER, port, 2, 7))), 5);
    let challenge = lab.sent().pop().unwrap();
    let number = u32::from_be_bytes(challenge[42..46].try_into().unwrap());
    assert!(challenge[47] == 0x12 && number.wrapping_sub(7) > 1 << 20 && challenge.len() == 54);
    lab.passes([
        frame(OFFENDER, 8, RST, number ^ 1),
        frame(OFFENDER, 20, RST, number),
        frame(BYSTANDER, 8, RST, number),
    ]);
    assert_eq!(lab.passes([frame(OFFENDER, 20, 2, 7), frame(BYSTANDER, 8, 2, 7)]), 0);
    assert_eq!(lab.stats()["cookies"]["accepted"], 0);
    lab.passes([frame(OFFENDER, 8, RST, number)]);
    assert_eq!(
        (lab.passes([frame(OFFENDER, 8, 2, 7)]), &lab.stats()["cookies"]["accepted"]),
        (1, &1.into())
    );
}

#[test]
#[ignore = "needs root, iproute2"]
fn what_would_defeat_them_is_named() {
    let _lab = Lab::new();
    setting("ipv4/tcp_syncookies", "0");
    assert_says(
        &run(&format!("shaper attach lab0 {SOMETIMES}")).err,
        &["sysctl net.ipv4.tcp_syncookies=1"],
    );
    assert_says(&run("shaper doctor lab0").out, &["tcp_syncookies=1"]);
}

#[test]
#[ignore = "needs root, iproute2, ethtool, a test machine"]
fn native_mode_is_refused_where_answers_would_lose_their_tags() {
    let _lab = Lab::new();
    ok("ip link add near type veth peer name far");
    ok("ip link add near.7 link near type vlan id 7");
    let refusal = ["untagged", "ethtool -K near rxvlan off", "--mode tc"];
    run(&format!("shaper attach near --mode native {SOMETIMES}")).fails(1, &refusal);
    ok("shaper attach near --mode native --max-sources 1024");
    let set = format!("shaper set near --rule web {SOMETIMES}");
    run(&set).fails(1, &refusal);
    assert!(!ok("shaper show near").contains("web"));
    ok("ethtool -K near rxvlan off");
    ok(&set);

    ok("shaper detach near");
    ok("ethtool -K near rxvlan on");
    let folder = Folder::new();
    folder.write("policy.toml", "[rules.default]\ntotal-rate = '1kpps'\nsyn-cookies = true");
    let _service = Service::start(&folder, "near --mode native");
    assert_eq!(run("shaper stats near --json").json()["mode"], "tc");
}
