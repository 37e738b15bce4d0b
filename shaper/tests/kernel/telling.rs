//! The service's log, `log --json` and `--notify`.

use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::SIGINT;
use serde_json::Value;
use shaper::internals::Flow;

use crate::support::frames::plain;
use crate::support::service::*;
use crate::support::*;

const BANNING: &str = "rate = '1/day'\nburst = 1\nban-after = 2\nban-for = '1h'";

fn program(folder: &Folder, script: &str) -> String {
    let path =
        folder.write("notify", format!("#!/bin/sh\ncat >> {}\n{script}\n", folder.path("events")));
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    folder.write("events", "");
    path
}

fn objects(text: &str) -> Value {
    text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn each_change_flood_and_ban_is_told_once_and_names_stay_data() {
    let (lab, folder, name) = (Lab::new(), Folder::new(), "a'; touch $(x) \"b");
    let policy = |more: &str| {
        format!(
            "[rules.default]\ntotal-rate = '100pps'\n[rules.{name:?}]\nsource = '10.0.0.0/8'\n{BANNING}\n{more}"
        )
    };
    folder.write("policy.toml", policy(""));
    let service = Service::start(&folder, &format!("lab0 --notify {}", program(&folder, "")));
    let reader = Background::start("shaper log lab0 --json").ready();
    lab.run([Flow { pps: 2000.0, ..Flow::forged(0.0..1.5) }]);
    lab.passes_of(4, plain("10.0.0.1"));
    ok("shaper deny lab0 192.0.2.9 --list feed");
    service.until_logged("added to deny list feed");
    ok("shaper set lab0 --total-rate 200pps");
    folder.write("policy.toml", policy("[rules.new]\nport = 1\ntotal-rate = '1pps'"));
    service.until_logged("added rule new");
    folder.write("policy.toml", policy("[rules.new]\nport = 'wrong, and no shorter than before'"));
    service.until_logged("was over its total");
    let told = || std::fs::read_to_string(folder.path("events")).unwrap();
    eventually("all are told", || told().lines().count() == 4);
    sleep(0.8);
    reader.signal(SIGINT);

    let (read, told, log) = (objects(&reader.wait().ok()), objects(&told()), service.stop());
    for event in ["flood_start", "flood_end", "banned", "reload_failed"] {
        let [read, told] =
            [&read, &told].map(|all| entry(all, "event", event).as_object().unwrap());
        assert!(
            read.keys().eq(told.keys()) && told["interface"] == "lab0" && told["time"].is_string(),
            "{read:?} {told:?}"
        );
    }
    assert!(
        entry(&told, "event", "banned")["rule"] == name
            && entry(&read, "event", "limited")["source"] == "10.0.0.1"
    );
    assert_eq!(
        entry(&read, "event", "changed")["changes"][0],
        "added to deny list feed: 192.0.2.9"
    );
    for text in [
        "by a command: added to deny list feed: 192.0.2.9",
        "by a command: changed rule default: total-rate from \"100pps\" to \"200pps\"",
        "by its files: added rule new",
        "10.0.0.1 is banned for 1h",
        "rule default: over its total",
        "can ban a TCP client",
    ] {
        assert_eq!(log.matches(text).count(), 1, "{text} in:\n{log}");
    }
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_program_that_hangs_holds_nothing_up_and_a_storm_of_bans_is_counted() {
    let (lab, folder) = (Lab::new(), Folder::new());
    folder.write("policy.toml", format!("[rules.default]\n{BANNING}"));
    let service =
        Service::start(&folder, &format!("lab0 --notify {}", program(&folder, "sleep 4; exit 3")));
    lab.passes((0..900).map(|n| plain(Ipv4Addr::from_bits(CLIENTS.to_bits() + n / 3))));
    folder.write("policy.toml", format!("[rules.default]\n{BANNING}\n[rules.new]\nport = 1"));
    until_shown("lab0", "[rules.new]");
    let count = |outcome: &str| -> usize {
        let (page, start) = (
            get(9469, "/metrics").unwrap().1,
            format!("shaper_notifications_total{{outcome=\"{outcome}\"}} "),
        );
        page.lines().find_map(|line| line.strip_prefix(&start)).unwrap().parse().unwrap()
    };
    eventually("every ban is counted", || count("failed") + count("skipped") == 300);
    assert!(count("skipped") > 250);
    assert_eq!(service.stop().matches("has failed").count(), 1);
}
