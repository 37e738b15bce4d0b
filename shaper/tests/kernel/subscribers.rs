//! Thousands of subscribers from a table.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Instant;

use shaper::internals::Flow;

use crate::support::*;

fn address(subscriber: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x6440_0000 + subscriber)
}

/// Packets a second, in and out.
fn plan(subscriber: u32) -> [u32; 2] {
    [40 + subscriber % 50, 100 + subscriber % 70]
}

fn table(count: u32) -> String {
    let row = |n| format!("c-{n},{},{}pps,{}pps\n", address(n), plan(n)[0], plan(n)[1]);
    (0..count).map(row).fold("rule,source,rate,out-rate\n".into(), |table, row| table + &row)
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn each_subscriber_of_a_table_gets_its_two_rates() {
    const SECONDS: f64 = 3.0;
    let (lab, folder, count) = (Lab::new(), Folder::new(), rounds(5000) as u32);
    lab.open_the_way_out();
    folder.write("plans.csv", table(count));
    let policy = folder.write("policy.toml", "rule-files = ['plans.csv']");
    ok(&format!("shaper attach lab0 --config {policy}"));
    let sample = [0, count / 3, count / 2 + 1, count - 1];
    let check = |subscriber: u32, way: usize, got: u64, seconds: f64| {
        // The burst is a quarter of a second's worth.
        let due = f64::from(plan(subscriber)[way]) * (seconds + 0.25);
        assert!((got as f64 / due - 1.0).abs() <= 0.02, "c-{subscriber} got {got} of {due}");
    };

    let outcomes = lab.run(sample.map(|n| Flow::steady(address(n), 200.0, 0.0..SECONDS)));
    sample.iter().zip(outcomes).for_each(|(&n, outcome)| {
        check(n, 0, outcome.arrived, outcome.during.end - outcome.during.start)
    });

    let (socket, start) = (UdpSocket::bind("0.0.0.0:1").unwrap(), Instant::now());
    let mut seconds = 0.0;
    while seconds < SECONDS {
        sleep(0.001);
        sample.iter().for_each(|&n| drop(socket.send_to(&[0], (address(n), 1))));
        seconds = start.elapsed().as_secs_f64();
    }
    let sent = lab.sent();
    for n in sample {
        check(
            n,
            1,
            sent.iter().filter(|it| it[30..34] == address(n).octets()).count() as u64,
            seconds,
        );
    }
}

#[test]
#[ignore = "needs root"]
fn serve_follows_a_table_and_a_bad_cell_changes_nothing() {
    let (_lab, folder) = (Lab::new(), Folder::new());
    folder.write("plans.csv", table(2));
    let policy = folder.write("policy.toml", "rule-files = ['plans.csv']");
    let _server = Background::quiet(&format!("shaper serve lab0 --config {policy}"));
    eventually("it is attached", || run("shaper show lab0").out.contains("c-1"));
    folder.write("plans.csv", table(3));
    eventually("it has the new row", || ok("shaper show lab0").contains("c-2"));

    let before = ok("shaper show lab0");
    folder.write("plans.csv", table(5).replace("104pps", "fast"));
    run(&format!("shaper apply lab0 {policy}")).fails(2, &["plans.csv: row 6, column 4"]);
    assert_eq!(ok("shaper show lab0"), before);
}
