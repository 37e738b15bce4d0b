//! A network of subscribers: towers, plans, quotas, and flows that are kept apart.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Instant;

use crate::support::frames::plain;
use crate::support::router::{Host, percentile, saturate};
use crate::support::service::*;
use crate::support::*;

const SUBSCRIBERS: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 0, 1, 2), Ipv4Addr::new(10, 0, 1, 3)];
const SECONDS: f64 = 8.0;

/// Puts shaper's `policy` on the subscribers' side of a router, or else runs `tc` there.
fn router(policy: Option<&str>, tc: &str) -> (Lab, Host, Host) {
    let (lab, subscribers, server) = (Lab::new(), Host::behind(1), Host::behind(2));
    match policy {
        Some(policy) => {
            drop(feed("shaper attach veth1 --mode tc --max-sources 1024 --config -", policy).ok())
        }
        None => tc.lines().for_each(|line| drop(ok(&format!("tc {line}")))),
    }
    (lab, subscribers, server)
}

#[test]
#[ignore = "needs root, iproute2, a test machine, a steady clock"]
fn a_tower_is_shared_as_under_htb_with_cake() {
    let policy =
        "[groups.tower]\nout-total-rate = '12mbit'\n[plans.any]\nqueue = 'auto'\nparent = 'tower'
        [rules.small]\nsource = '10.0.1.2'\nplan = 'any'\nout-rate = '3mbit'
        [rules.large]\nsource = '10.0.1.3'\nplan = 'any'\nout-rate = '20mbit'";
    let tc = "qdisc add dev veth1 root handle 1: htb
        class add dev veth1 parent 1: classid 1:1 htb rate 12mbit
        class add dev veth1 parent 1:1 classid 1:2 htb rate 3mbit ceil 3mbit quantum 1514
        class add dev veth1 parent 1:1 classid 1:3 htb rate 3mbit ceil 12mbit quantum 1514
        qdisc add dev veth1 parent 1:2 cake
        qdisc add dev veth1 parent 1:3 cake
        filter add dev veth1 parent 1: protocol ip u32 match ip dst 10.0.1.2 flowid 1:2
        filter add dev veth1 parent 1: protocol ip u32 match ip dst 10.0.1.3 flowid 1:3";
    let [(ours, our_ping), (theirs, their_ping)] = [Some(policy), None].map(|policy| {
        let (_lab, subscribers, server) = router(policy, tc);
        let flows = SUBSCRIBERS.map(|address| server.connect(&subscribers, address, 2));
        let (goodput, pings) = saturate(flows, SECONDS, || server.ping(SUBSCRIBERS[1], SECONDS));
        // A frame of 1,514 bytes carries 1,448.
        (goodput.map(|it| it * 1514.0 / 1448.0), percentile(&pings, 95))
    });
    measured(format!(
        "{ours:.2?} Mbit/s and {our_ping:.1} ms, beside {theirs:.2?} and {their_ping:.1}"
    ));
    assert!((ours[0] / 3.0 - 1.0).abs() <= 0.1 && (ours[1] / 9.0 - 1.0).abs() <= 0.1);
    assert!(ours[0] + ours[1] >= 0.95 * (theirs[0] + theirs[1]) && our_ping <= their_ping + 5.0);
}

#[test]
#[ignore = "needs root, iproute2, a test machine, a steady clock"]
fn a_flow_that_ignores_drops_leaves_tcp_what_cake_does() {
    let own = "[rules.default]\nout-rate = '10mbit'\nqueue = 'auto'";
    let grouped =
        "[groups.g]\nout-total-rate = '10mbit'\n[rules.default]\nparent = 'g'\nqueue = 'auto'";
    let [own, grouped, cake] = [Some(own), Some(grouped), None].map(|policy| {
        let (_lab, subscribers, server) =
            router(policy, "qdisc add dev veth1 root cake bandwidth 10mbit");
        let _sink = subscribers.run(|| UdpSocket::bind((SUBSCRIBERS[0], 9)).unwrap());
        let (socket, start) =
            (server.run(|| UdpSocket::bind("0.0.0.0:0").unwrap()), Instant::now());
        let flows = server.connect(&subscribers, SUBSCRIBERS[0], 1);
        socket.set_nonblocking(true).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for millisecond in 0..(SECONDS as u32 + 2) * 1000 {
                    sleep((f64::from(millisecond) / 1e3 - start.elapsed().as_secs_f64()).max(0.0));
                    let _ = socket.send_to(&[0; 1458], (SUBSCRIBERS[0], 9));
                }
            });
            saturate([flows], SECONDS, || ()).0[0]
        })
    });
    measured(format!(
        "TCP keeps {own:.2} Mbit/s, {grouped:.2} in a group, and {cake:.2} under CAKE"
    ));
    assert!(own.min(grouped) >= 0.8 * cake);
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn tcp_fills_and_shares_a_group_that_has_no_queue() {
    let policy = "[groups.tower]\nout-total-rate = '12mbit'\n[plans.any]\nout-rate = '20mbit'\nparent = 'tower'
        [rules.one]\nsource = '10.0.1.2'\nplan = 'any'\n[rules.four]\nsource = '10.0.1.3'\nplan = 'any'";
    let (_lab, subscribers, server) = router(Some(policy), "");
    let connect = |which: usize, flows| server.connect(&subscribers, SUBSCRIBERS[which], flows);
    let ([alone], ()) = saturate([connect(0, 1)], 4.0, || ());
    let ([one, four], ()) = saturate([connect(0, 1), connect(1, 4)], SECONDS, || ());
    measured(format!("{alone:.2} Mbit/s alone, and {one:.2} beside {four:.2} of four flows"));
    assert!([alone, one + four].iter().all(|it| (10.0..12.6).contains(it)) && one.min(four) > 2.0);
}

#[test]
#[ignore = "needs root, iproute2"]
fn commands_change_plans_and_groups_and_a_groups_counts_never_go_back() {
    let lab = Lab::new();
    ok("shaper attach lab0");
    for line in [
        "--group up --total-rate 1gbit",
        "--group north --parent up",
        "--edit-plan home --rate 1/day --burst 2 --parent north",
        "--rule a --source 10.0.0.0/24 --plan home",
        "--rule b --source 10.0.1.0/24 --plan home --burst 3",
    ] {
        ok(&format!("shaper set lab0 {line}"));
    }
    let passes = |host| [0, 1].map(|net| lab.passes_of(9, plain(format!("10.0.{net}.{host}"))));
    assert_eq!(passes(1), [2, 3]);
    ok("shaper set lab0 --edit-plan home --burst 5");
    assert_eq!(passes(2), [5, 3]);
    assert_says(
        &ok("shaper set lab0 --rule b --burst none --suspended"),
        &["burst = 5  # from its plan"],
    );
    assert_eq!(passes(3), [5, 0]);
    ok("shaper set lab0 --edit-plan home --monitor");
    for (value, passed) in [("false", 5), ("none", 9)] {
        ok(&format!("shaper set lab0 --rule a --monitor={value}"));
        assert_eq!(lab.passes_of(9, plain(format!("10.0.0.10{passed}"))), passed);
    }
    ok("shaper set lab0 --edit-plan home --monitor=false");
    assert_eq!(lab.stats()["drop_reasons"]["suspended"], 9);
    assert_says(
        &ok("shaper why lab0 b"),
        &["plan = \"home\"", "north, within up", "it is suspended"],
    );
    assert!(!ok("shaper why lab0 10.0.0.3").contains("shaper allow"));
    assert_eq!(feed("shaper apply lab0 -", ok("shaper show lab0")).ok(), "");

    run("shaper set lab0 --group up --parent north").fails(2, &["circle"]);
    run("shaper unset lab0 --edit-plan home").fails(2, &["rule a"]);
    run("shaper set lab0 --rule a --quota 1GB/day").fails(1, &["needs the service"]);
    ok("shaper unset lab0 b");
    ok("shaper set lab0 --group up --total-rate 1/min");
    assert_eq!(packets(entry(&lab.stats()["groups"], "name", "up")), [32, 40]);
    assert!((1..5).contains(&passes(4)[0]));
    assert_says(&ok("shaper stats lab0"), &["group_rate", "GROUP", "  north"]);
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn a_quota_ends_in_time_and_usage_outlasts_a_reboot_and_an_absence() {
    let (lab, folder) = (Lab::new(), Folder::new());
    let rule = "[rules.'=c']\nsource = '198.51.100.66'\nquota = '6kB/month'\n";
    let others =
        "[rules.slow]\nsource = '198.51.100.7'\nquota = '60B/week'\nover-quota = '1/day'\n";
    folder.write("policy.toml", format!("{others}{rule}"));
    run(&format!("shaper attach lab0 --config {}", folder.path("policy.toml")))
        .fails(1, &["quota", "serve"]);
    let service = Service::start(&folder, "lab0");
    assert_eq!(lab.passes_of(60, plain(OFFENDER)), 60);
    service.stop();
    ok("shaper detach lab0");

    let service = Service::start(&folder, "lab0");
    folder.write("policy.toml", others);
    service.until_logged("removed rule =c");
    folder.write("policy.toml", format!("{others}{rule}"));
    service.until_logged("added rule =c");
    assert_eq!([lab.passes_of(40, plain(OFFENDER)), lab.passes([plain(BYSTANDER)])], [40, 1]);
    let start = Instant::now();
    service.until_logged("rule =c: its quota of 6.00 kB is used up");
    service.until_logged("rule slow: its quota");
    measured(format!("a quota ends after {:.2} s", start.elapsed().as_secs_f64()));
    assert_eq!([OFFENDER, BYSTANDER].map(|it| lab.passes_of(9, plain(it))), [0, 5]);
    assert_says(&ok("shaper usage lab0 --csv"), &["'=c,6000,0,6000,true,month"]);
    assert_eq!(run("shaper usage lab0 slow --json").json()["rules"][0]["bytes"], 360);
    assert_says(
        &ok(&format!("shaper why lab0 {OFFENDER}")),
        &["6.00 kB of 6.00 kB", "its quota is used up"],
    );
    until_saved(&folder, "4-counted.json", "\"=c\":[6000,0]");
    service.kill();
    ok("shaper detach lab0");

    let service = Service::start(&folder, "lab0");
    assert_eq!(lab.passes([plain(OFFENDER)]), 0);
    for (text, logged) in [(others.to_owned(), "removed"), (format!("{others}{rule}"), "added")] {
        folder.write("policy.toml", text);
        service.until_logged(&format!("{logged} rule =c"));
    }
    sleep(0.3);
    assert!(!service.log().contains("within its quota") && lab.passes([plain(OFFENDER)]) == 0);
    ok("shaper set lab0 --rule =c --quota 1GB/month");
    service.until_logged("rule =c is within its quota again");
    assert_eq!(lab.passes([plain(OFFENDER)]), 1);
}
