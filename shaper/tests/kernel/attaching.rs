//! Attaching, finding the attachment again, upgrading and detaching.

use shaper::internals::{Attachment, Flow};

use crate::support::frames::plain;
use crate::support::lab::{MODES, on_new_host};
use crate::support::*;

#[test]
#[ignore = "needs root, iproute2"]
fn counters_outlive_the_command_and_follow_a_renamed_device() {
    let lab = Lab::new();
    let attached = ok("shaper attach lab0");
    let megabytes: f64 = attached
        .split("kernel memory: ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let cpus = std::thread::available_parallelism().unwrap().get() as f64;
    assert!(megabytes < 73.5 + 0.064 * cpus, "{attached}");
    assert_eq!(lab.passes_of(10, plain(OFFENDER)), 10);
    assert_eq!(packets(&lab.stats()), [10, 0]);

    ok("ip link set lab0 down");
    ok("ip link set lab0 name wan up");
    ok("shaper set wan --rate 1/day --burst 1");
    assert_eq!(lab.passes_of(10, plain(OFFENDER)), 1);
    assert_says(&ok("shaper show"), &["wan", "native", "1/day"]);
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_device_of_the_same_name_in_another_namespace_is_untouched() {
    let _lab = Lab::new();
    ok("shaper attach lab0 --rate 5pps");
    on_new_host(
        1,
        || {},
        || {
            ok("ip tuntap add lab0 mode tap");
            run("shaper stats lab0").fails(1, &["not attached", "shaper attach lab0"]);
            ok("shaper attach lab0 --rate 7pps");
            ok("shaper detach lab0");
        },
    );
    assert_says(&ok("shaper show lab0"), &["5pps"]);
}

#[test]
#[ignore = "needs root, iproute2, setpriv"]
fn errors_name_the_cause_and_the_mend() {
    let _lab = Lab::new();
    run("shaper attach eth9").fails(1, &["no such interface \"eth9\"", "lab0"]);
    run("setpriv --bounding-set -all shaper attach lab0").fails(1, &["root", "sudo"]);
    for command in
        ["set lab0 --rate 1pps", "stats lab0", "detach lab0", "deny lab0 192.0.2.1", "show lab0"]
    {
        run(&format!("shaper {command}")).fails(1, &["not attached", "shaper attach"]);
    }
    ok("shaper attach lab0 --rate 10pps");
    let before = ok("shaper show lab0");
    run("shaper set lab0 --rate 2000Mpps").fails(2, &["1/day to 1000Mpps"]);
    run("shaper set lab0 --burst 0").fails(2, &["1 to 1,000,000,000"]);
    run("shaper set lab0 --window 1s").fails(2, &["would be ignored"]);
    run("shaper set lab0 --port 53 --rate 1pps").fails(2, &["--rule"]);
    assert_says(&run("shaper set lab0 --rule far --interface wan --drop").err, &["takes no frame"]);
    ok("shaper unset lab0 far");
    run("shaper attach lab0 --source none --rate 1pps").fails(2, &["`none`", "--rule"]);
    run("shaper set lab0 --rate 1/min --algorithm leaky-bucket --queue 61").fails(2, &["an hour"]);
    run("shaper unset lab0 defualt").fails(1, &["did you mean \"default\""]);
    assert_eq!(ok("shaper show lab0"), before);
}

#[test]
#[ignore = "needs root, iproute2"]
fn detach_leaves_nothing_in_any_mode() {
    let lab = Lab::new();
    let before = lab.traces();
    for mode in MODES {
        assert_says(
            &ok(&format!("shaper attach lab0 --mode {mode}")),
            &[&format!("in {mode} mode")],
        );
        assert_eq!(lab.stats()["mode"], mode);
        ok("shaper detach lab0");
        assert_eq!(lab.traces(), before);
    }
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn changing_mode_and_table_size_keeps_policy_bans_and_spent_allowance() {
    let lab = Lab::new();
    ok("shaper attach lab0 --rate 1/day --burst 5 --ban-after 20 --ban-for 1h");
    ok("shaper deny lab0 203.0.113.1");
    assert_eq!(lab.passes_of(30, plain(CLIENTS)), 5);
    let policy = ok("shaper show lab0");
    let ([[offered, arrived]], _) = lab.during([Flow::steady(OFFENDER, 2000.0, 0.0..0.3)], || {
        for flags in [
            "--mode generic",
            "--mode tc",
            "--mode native --max-sources 1000",
            "--mode generic --max-sources 5000",
        ] {
            assert_says(&ok(&format!("shaper attach lab0 {flags}")), &["the policy kept"]);
        }
    });
    let stats = lab.stats();
    assert!(offered > 1000 && arrived == 0, "the sink takes all that passes");
    assert_eq!(
        (packets(&stats)[0], &stats["mode"], &stats["table"]["capacity"]),
        (10, &"generic".into(), &5008.into())
    );
    assert_eq!(
        (
            stats["bans"].as_array().unwrap().len(),
            packets(entry(&stats["sources"], "source", CLIENTS))
        ),
        (2, [5, 25])
    );
    assert_eq!((lab.passes_of(5, plain(OFFENDER)), ok("shaper show lab0")), (0, policy));
    assert!(!lab.traces().contains("shaper+"));
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn another_layout_is_refused_by_all_but_attach_which_keeps_its_policy() {
    let lab = Lab::new();
    feed(
        "shaper attach lab0 --max-sources 4096 --config -",
        "deny = ['198.51.100.66']\n[rules.dns]\nport = 53\nrate = '5pps'",
    )
    .ok();
    ok("shaper allow lab0 192.0.2.1 --list friends");
    ok("shaper deny lab0 192.0.2.2 --for 1000h");
    let shown = || ok("shaper show lab0").split(" for ").next().unwrap().to_owned();
    let policy = shown();
    Attachment::open("lab0").unwrap().store.head().layout_version.set(999);
    for command in ["stats lab0", "set lab0 --rate 1pps", "show lab0"] {
        run(&format!("shaper {command}")).fails(1, &["layout 999", "run `shaper attach lab0`"]);
    }
    let ([[offered, arrived]], _) =
        lab.during([Flow::flood(OFFENDER, 0.0..0.3)], || drop(ok("shaper attach lab0")));
    assert!(offered > 1000 && arrived == 0, "{arrived} of {offered} slipped through");
    assert_eq!((shown(), &lab.stats()["table"]["capacity"]), (policy, &4096.into()));
    assert_eq!(lab.passes([plain("192.0.2.2")]), 0);
}

#[test]
#[ignore = "needs root"]
fn the_demo_shows_each_source_s_offered_and_passed() {
    let _lab = Lab::new();
    assert_says(
        &ok("shaper demo"),
        &["OFFERED", "flooding", "polite", "--rate 200pps", "forged sources", "detached"],
    );
}

#[test]
#[ignore = "needs root, iproute2"]
fn the_flags_of_a_second_attach_change_only_their_rule() {
    let lab = Lab::new();
    let policy = "deny = ['192.0.2.9']\n[rules.default]\nrate = '1/day'\nburst = 2\n\
                  [rules.dns]\nport = 53\nrate = '1/day'\nburst = 4";
    feed("shaper attach lab0 --max-sources 1024 --config -", policy).ok();
    let passes = |source: &str| {
        let query = frames::udp(1, 53).from(source).ethernet();
        [frames::plain(source), query, frames::plain("192.0.2.9")].map(|it| lab.passes_of(20, it))
    };
    assert_says(&ok("shaper attach lab0 --rate 2/day --burst 9"), &["one rule changed"]);
    assert_eq!(passes("10.0.0.1"), [9, 4, 0]);
    ok("shaper attach lab0 --rule dns --burst 6");
    assert_eq!(passes("10.0.0.2"), [9, 6, 0]);
}
