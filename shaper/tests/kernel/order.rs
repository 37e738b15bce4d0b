//! shaper goes first at tc, where any program that accepts a frame hides it from the rest.

use std::os::fd::AsFd;

use shaper::internals::{Flow, put_filter};
use shaper_common::abi::Direction;

use crate::support::lab::arrivals_of;
use crate::support::rivals::{HOOKS, accept_all, has_tcx, on_tcx, take_off_tcx};
use crate::support::service::Service;
use crate::support::*;

const ATTACH: &str = "shaper attach lab0 --max-sources 1024 --mode tc --rate 1/day --burst 3 --out-rate 1/day --out-burst 4";

fn both_ways(lab: &Lab, host: u8) -> [usize; 2] {
    let far = [10, 0, 0, host].into();
    [arrivals_of(&lab.wire, 20, far), lab.sends(20, 1, far)]
}

#[test]
#[ignore = "needs root, iproute2"]
fn limits_hold_both_ways_beside_a_program_that_accepts_all() {
    let lab = Lab::new();
    lab.open_the_way_out();
    accept_all("lab0");
    let before = lab.traces();
    let attached = run(ATTACH);
    assert!(attached.code == Some(0) && !attached.err.contains("warning"), "{attached:?}");
    assert_eq!(both_ways(&lab, 1), [3, 4]);
    ok("shaper detach lab0");
    assert_eq!((both_ways(&lab, 1), lab.traces()), ([20, 20], before));
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_program_that_has_pushed_in_is_named_and_overtaken() {
    let lab = Lab::new();
    lab.open_the_way_out();
    ok(ATTACH);
    accept_all("lab0");
    assert_eq!(both_ways(&lab, 1), [20, 20]);
    assert_says(&ok("shaper doctor lab0"), &["runs first on lab0", "mend: shaper attach lab0"]);
    ok("shaper attach lab0");
    assert_eq!(both_ways(&lab, 2), [3, 4]);
    assert_eq!(packets(entry(&lab.stats()["sources"], "source", "10.0.0.2")), [3, 17]);
}

#[test]
#[ignore = "needs root, iproute2, Linux 6.6"]
fn the_service_overtakes_a_program_that_has_pushed_in() {
    let (lab, folder) = (Lab::new(), Folder::new());
    lab.open_the_way_out();
    folder.write("policy.toml", "[rules.default]\nrate = '1/day'\nburst = 3\nout-rate = '1/day'");
    let service = Service::start(&folder, "lab0 --mode tc");
    ok("shaper set lab0 --out-burst 4");
    accept_all("lab0");
    service.until_logged("another program went first on lab0");
    eventually("it is first again", || !ok("shaper doctor lab0").contains("runs first"));
    assert_eq!(both_ways(&lab, 1), [3, 4]);
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_filter_of_the_first_priority_is_overtaken_or_named_in_a_refusal() {
    let lab = Lab::new();
    lab.open_the_way_out();
    ok("tc qdisc add dev lab0 clsact");
    let accept = "protocol all u32 match u32 0 0 classid 1:1";
    ok(&format!("tc filter add dev lab0 ingress pref 1 {accept}"));
    if !has_tcx() {
        let before = lab.traces();
        run(ATTACH).fails(1, &["u32 filter at priority 1", "higher pref"]);
        assert_eq!(lab.traces(), before);
        ok("tc filter del dev lab0 ingress pref 1");
        ok(&format!("tc filter add dev lab0 ingress pref 2 {accept}"));
    }
    ok(ATTACH);
    assert_eq!(both_ways(&lab, 1), [3, 4]);
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn an_attachment_of_filters_is_taken_over_with_no_gap() {
    let lab = Lab::new();
    lab.open_the_way_out();
    let (link, before) = (&lab.wire.tap.link, lab.traces());
    ok(ATTACH);
    ok("shaper deny lab0 198.51.100.66");
    let shape = || lab.traces().lines().count();
    let attached = shape();
    let add_filters = |is_alone: bool| {
        for (direction, (_, hook, number)) in Direction::BOTH.into_iter().zip(HOOKS) {
            for program in on_tcx("lab0", hook).into_iter().flatten() {
                let program = program.fd().unwrap();
                put_filter(link, direction, program.as_fd()).unwrap();
                if is_alone {
                    take_off_tcx(link, number, program.as_fd());
                }
            }
        }
    };
    add_filters(true);
    assert_says(&lab.traces(), &["shaper+clsact", "shaper-out+clsact"]);
    assert_eq!(both_ways(&lab, 1), [3, 4]);
    let ([[offered, arrived]], _) =
        lab.during([Flow::flood(OFFENDER, 0.0..0.3)], || drop(ok("shaper attach lab0")));
    assert!(offered > 1000 && arrived == 0, "{arrived} of {offered} slipped through");
    assert_eq!([both_ways(&lab, 1), both_ways(&lab, 2)], [[0, 0], [3, 4]]);
    assert_eq!(shape(), attached, "{}", lab.traces());

    // A takeover that was killed half way leaves both, until the next change.
    add_filters(false);
    ok("shaper deny lab0 10.9.9.9");
    assert_eq!((both_ways(&lab, 3), shape()), ([3, 4], attached));
    ok("shaper detach lab0");
    assert_eq!(lab.traces(), before);
}
