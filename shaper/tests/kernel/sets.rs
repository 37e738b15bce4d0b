//! One attachment for several interfaces.

use std::net::Ipv4Addr;
use std::time::Instant;

use shaper::internals::Flow;

use crate::support::guest::Guest;
use crate::support::service::*;
use crate::support::*;

fn stats(word: &str) -> serde_json::Value {
    run(&format!("shaper stats {word} --json --top 0")).json()
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_source_has_one_allowance_on_two_uplinks_through_every_change() {
    let lab = Lab::new();
    let [first, second] = ["wan0", "wan1"].map(Guest::new);
    let before = lab.traces();
    ok("shaper attach wan0 --rate 1/day --burst 4 --max-sources 1024");
    assert_eq!(first.passes(&lab, 1, OFFENDER), 1);
    assert_says(&ok("shaper attach wan1,wan0"), &["wan0,wan1 in native mode", "policy kept"]);
    assert_eq!([second.passes(&lab, 2, OFFENDER), first.passes(&lab, 5, OFFENDER)], [2, 1]);
    let counted = stats("wan1");
    assert_eq!(counted["interface"], "wan0,wan1");
    assert_eq!(
        ["wan0", "wan1"].map(|it| packets(entry(&counted["interfaces"], "name", it))),
        [[1, 4], [2, 0]]
    );

    for (number, line) in (10..).zip([
        "deny wan1 192.0.2.9",
        "set wan0,wan1 --total-rate 1kpps --out-rate 1kpps",
        "attach wan0 --mode generic",
        "attach wan1 --mode tc --max-sources 2048",
        "set wan0 --total-rate none --trial 1h",
        "confirm wan1",
    ]) {
        ok(&format!("shaper {line}"));
        let source = Ipv4Addr::new(198, 51, 100, number);
        let passes = [(&first, source), (&second, source), (&second, OFFENDER)];
        assert_eq!(
            passes.map(|(device, from)| device.passes(&lab, 3, from)),
            [3, 1, 0],
            "after {line}"
        );
    }
    assert_eq!(ok("shaper show").matches("wan0").count(), 1);
    run("shaper set wan* --rate 1pps").fails(1, &["not one attachment", "wan0,wan1"]);
    run("shaper attach wan0,wan7").fails(1, &["no such interface", "wan7"]);
    ok("shaper attach lab0");
    run("shaper attach lab0,wan0").fails(1, &["attached apart", "shaper detach"]);
    ok("shaper detach lab0");
    assert_says(&ok("shaper detach wan1"), &["wan0", "wan1"]);
    assert_eq!((lab.traces(), first.passes(&lab, 3, OFFENDER)), (before, 3));
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_rule_that_names_an_interface_comes_next_after_drop() {
    for mode in ["native", "tc"] {
        let lab = Lab::new();
        let guests = ["vnet0", "vnet1", "vnet2"].map(Guest::new);
        let policy = "[rules.default]\nper = 'interface'\nrate = '1/day'\nburst = 2
            [rules.big]\ninterface = 'vnet1'\nper = 'interface'\nrate = '1/day'\nburst = 9
            [rules.near]\ninterface = '*2'\nsource = '198.18.0.0/15'\nrate = '1/day'\nburst = 6
            [rules.host]\nsource = '198.18.0.1'\nrate = '1/day'\nburst = 1
            [rules.bad]\nsource = '198.51.100.66'\ndrop = true";
        feed(&format!("shaper attach vnet* --mode {mode} --max-sources 1024 --config -"), policy)
            .ok();
        assert_eq!(feed("shaper apply vnet0 -", ok("shaper show vnet*")).ok(), "");
        let passes = |source| guests.each_ref().map(|guest| guest.passes(&lab, 7, source));
        assert_eq!([OFFENDER, CLIENTS, BYSTANDER].map(passes), [[0, 0, 0], [1, 7, 6], [2, 2, 2]]);
        assert_eq!(passes(Ipv4Addr::new(203, 0, 113, 1)), [0, 0, 0], "in {mode} mode");
        let row = entry(&stats("vnet*")["sources"], "source", "vnet1").clone();
        assert_eq!((&row["per"], packets(&row)), (&"interface".into(), [9, 12]));
    }
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_set_may_have_a_tunnel_beside_ethernet_and_nothing_on_top_of_a_member() {
    let lab = Lab::new();
    let (plain, tunnel) = (Guest::new("wan0"), Guest::of_kind("wan1", libc::IFF_TUN));
    ok("ip link add wan0v link wan0 type macvlan");
    run("shaper attach wan0,wan0v").fails(1, &["charged twice"]);
    assert_says(
        &ok("shaper attach wan* --rate 1/day --burst 3"),
        &["tc mode", "interfaces: wan0, wan1\n"],
    );
    ok("shaper deny wan1 198.18.0.1");
    let passes = [(&tunnel, OFFENDER), (&plain, OFFENDER), (&tunnel, CLIENTS)];
    assert_eq!(passes.map(|(device, source)| device.passes(&lab, 2, source)), [2, 1, 0]);
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn under_the_service_guests_come_and_go_and_disturb_no_other() {
    let (lab, folder) = (Lab::new(), Folder::new());
    folder.write(
        "policy.toml",
        "[rules.default]\nper = 'interface'\nrate = '1/day'\nburst = 2\nout-rate = '1/day'
         [rules.big]\ninterface = 'vnet2'\nrate = '1/day'\nburst = 5",
    );
    let service = Service::start(&folder, "vnet*");
    assert_eq!(get(9469, "/healthz").unwrap().0, 200);
    let mut slowest = 0.0f64;
    let mut appear = |name: &str| {
        let (guest, start) = (Guest::new(name), Instant::now());
        eventually("it is limited", || {
            guest.passes(&lab, 9, Ipv4Addr::from_bits(fastrand::u32(1 << 24..100 << 24))) < 9
        });
        slowest = slowest.max(start.elapsed().as_secs_f64());
        guest
    };
    let [first, second, big] = ["vnet0", "vnet1", "vnet2"].map(&mut appear);
    ok("shaper deny vnet* 198.18.0.1");
    ok("shaper set vnet1 --rule typed --source 198.18.0.2 --drop --trial 1h");
    drop(first);
    ok("shaper confirm vnet*");
    assert_eq!([second.passes(&lab, 9, OFFENDER), big.passes(&lab, 9, OFFENDER)], [0, 5]);
    drop((second, big));
    sleep(0.3);
    let last = appear("vnet2");
    assert_eq!(
        [CLIENTS, Ipv4Addr::new(198, 18, 0, 2), BYSTANDER].map(|it| last.passes(&lab, 9, it)),
        [0, 0, 5]
    );
    measured(format!("an interface that appears is limited within {slowest:.2} s"));
    let log = service.stop();
    assert!(!log.contains("error"), "{log}");
}

#[test]
#[ignore = "needs root, iproute2"]
fn the_service_takes_tc_for_a_member_that_its_mode_cannot_limit() {
    let (lab, folder) = (Lab::new(), Folder::new());
    folder.write("policy.toml", "[rules.default]\nrate = '1/day'\nburst = 2");
    let first = Guest::new("vnet0");
    let service = Service::start(&folder, "vnet* --mode native");
    assert_eq!(stats("vnet*")["mode"], "native");
    let tunnel = Guest::of_kind("vnet1", libc::IFF_TUN);
    service.until_logged("in tc mode");
    assert_eq!([first.passes(&lab, 9, OFFENDER), tunnel.passes(&lab, 9, BYSTANDER)], [2, 2]);
    service.stop();

    // Nor does it fail to come up beside one.
    ok("shaper detach vnet*");
    let service = Service::start(&folder, "vnet* --mode native");
    assert_says(&service.log(), &["in tc mode", "no Ethernet header"]);
    assert_eq!(tunnel.passes(&lab, 9, CLIENTS), 2);
}

#[test]
#[ignore = "needs root, iproute2, a test machine, a steady clock"]
fn each_member_of_a_set_has_its_queue() {
    let lab = Lab::new();
    let other = Guest::new("lab1");
    ok("shaper attach lab* --rate 10pps --queue 20");
    let early = other.passes(&lab, 10, OFFENDER) + lab::arrivals_of(&lab.wire, 5, OFFENDER);
    sleep(2.0);
    let late = std::iter::from_fn(|| lab.wire.socket.recv(&mut [0]).ok()).count();
    assert!(late >= 9 && early + late == 15, "{early} at once, and {late} later");
    assert_eq!(packets(&stats("lab*"))[1], 0);
    ok("shaper detach lab1");
    assert!(!lab.traces().contains("shaper"));
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn the_recipes_for_two_uplinks_and_for_guests_pass_their_ordinary_traffic() {
    let (lab, folder) = (Lab::new(), Folder::new());
    let other = Guest::new("lab1");
    feed("shaper attach lab0,lab1 --config -", recipe("uplinks")).ok();
    let pace = if is_emulated() { 2.0 } else { 20.0 };
    let [clients] = lab.run([Flow::clients(CLIENTS, 50, pace, 0.0..1.0)]);
    assert_eq!((clients.arrived, other.passes(&lab, 100, CLIENTS)), (clients.offered, 100));
    ok("shaper detach lab0");

    folder.write("policy.toml", recipe("guests").replace("vnet7", "lab1"));
    let _service = Service::start(&folder, "lab*");
    let [clients] = lab.run([Flow { length: 1500, ..Flow::clients(CLIENTS, 50, pace, 0.0..1.0) }]);
    assert_eq!((clients.arrived, other.passes(&lab, 100, CLIENTS)), (clients.offered, 100));
    assert_eq!(packets(entry(&stats("lab*")["rules"], "name", "big")), [100, 0]);
}
