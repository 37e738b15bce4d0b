//! The recipe for SIP, between real user agents.

use crate::support::router::Host;
use crate::support::*;

#[test]
#[ignore = "needs root, iproute2, sipp, a steady clock"]
fn an_office_makes_its_calls_and_a_scanner_is_banned() {
    let (_lab, far) = (Lab::new(), Host::behind(1));
    feed("shaper attach veth1 --mode generic --config -", recipe("sip")).ok();
    let _server = Background::quiet("sipp -sn uas -i 10.0.1.1 -p 5060 -nostdin");
    eventually("it listens", || ok("ss -lun").contains(":5060"));
    // With no retransmission, one lost message fails its call, and sipp with it.
    let calls = |from: &str, rate: u32, count: u32| {
        let line = format!(
            "sipp -sn uac 10.0.1.1 -i {from} -r {rate} -m {count} -l {count} -nr -recv_timeout 1000 -nostdin"
        );
        far.run(|| run(&line))
    };
    // A hundred phones behind one address call within a second.
    calls("10.0.1.2", 100, 100).ok();
    std::thread::scope(|scope| {
        let scanner = scope.spawn(|| calls("10.0.1.3", 1500, 4500));
        calls("10.0.1.2", 10, 30).ok();
        assert_eq!(scanner.join().unwrap().code, Some(1));
    });
    assert_eq!([calls("10.0.1.2", 1, 1).code, calls("10.0.1.3", 1, 1).code], [Some(0), Some(1)]);
}
