//! The recipe for a DNS server, between a real server and real clients.

use std::net::{SocketAddr, UdpSocket};

use nix::sys::socket::{setsockopt, sockopt};

use crate::support::web::{Internet, SERVER, udp};
use crate::support::*;

#[test]
#[ignore = "needs root, iproute2, ethtool, dnsmasq, dnsperf, a steady clock"]
fn dnsmasq_answers_every_query_through_a_reflection() {
    let (_lab, folder, internet) = (Lab::new(), Folder::new(), Internet::new());
    feed("shaper attach veth1 --mode generic --config -", recipe("dns")).ok();
    let _server = Background::quiet(&format!(
        "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --address=/test/192.0.2.1 --txt-record=long.test,{}",
        "x".repeat(250)
    ));
    eventually("it listens", || ok("ss -lun").contains(":53"));
    let names = folder.write("names", "www.test A\nlong.test TXT\n");
    // Five busy resolvers, of one /24. dnsperf asks nothing twice.
    let resolve = || {
        let ask = |host| {
            let line =
                format!("dnsperf -s {SERVER} -a 198.18.0.{host} -d {names} -Q 150 -l 2 -t 1");
            internet.0.run(|| Background::start(&line))
        };
        [1, 2, 3, 4, 5].map(ask).map(|resolver| resolver.wait().ok())
    };
    let assert_answered = |reports: [String; 5]| {
        for report in reports {
            let words = Vec::from_iter(report.split_whitespace()).join(" ");
            assert_says(&words, &["Queries lost: 0 ", "Response codes: NOERROR"]);
        }
    };
    assert_answered(resolve());

    let target = SocketAddr::new(SERVER, 33_333);
    let victim = UdpSocket::bind(target).unwrap();
    setsockopt(&victim, sockopt::RcvBufForce, &(64 << 20)).unwrap();
    victim.set_nonblocking(true).unwrap();
    let answer = |from: SocketAddr| udp((from.ip(), 53).into(), target, &[0; 1400]);
    let (sent, seconds, reports) = internet.flood_with(answer, target, 5000, 20e3, resolve);
    let arrived = std::iter::from_fn(|| victim.recv(&mut [0]).ok()).count() as f64;
    measured(format!("{arrived} of {sent} reflected answers arrived"));
    assert_answered(reports);
    assert!(arrived <= 100.0 * (seconds + 0.3) && sent > 50.0 * arrived);
}
