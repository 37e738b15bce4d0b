//! The `.deb`, on a real Debian under systemd. `cargo xtask systemd` boots one.
//!
//! The bare word `shaper` in a command means the binary under test, so the unit and the package go by
//! their full names.

use std::net::{Ipv4Addr, UdpSocket};

use shaper::internals::{Tap, Wire};

use crate::support::*;

fn property(name: &str) -> String {
    ok(&format!("systemctl show shaper.service --value -p {name}")).trim().to_owned()
}

fn save(file: &str, text: &str) {
    std::fs::write(format!("/etc/shaper/{file}"), text).unwrap();
}

/// Prints the service's log, for a test that fails.
struct Journal;

impl Drop for Journal {
    fn drop(&mut self) {
        println!("{}", run("journalctl --no-pager -u shaper.service").out);
    }
}

fn wire() -> Wire {
    let tap = Tap::create("lab0", libc::IFF_TAP, 2).unwrap();
    tap.link.add_address(Wire::HOST.into(), 24).unwrap();
    let wire = Wire { tap, socket: UdpSocket::bind((Wire::HOST, Wire::PORT)).unwrap() };
    wire.socket.set_nonblocking(true).unwrap();
    wire
}

const LISTED: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 5);
const ADMINISTRATOR: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);

/// The machine reboots after this.
#[test]
#[ignore = "needs root, a test machine, systemctl, $SHAPER_DEB"]
fn before_a_reboot_an_operator_stops_a_flood() {
    assert_test_machine();
    let (_journal, wire) = (Journal, wire());
    ok(&format!("dpkg -i {}", std::env::var("SHAPER_DEB").unwrap()));
    save("service.env", "INTERFACES=lab0\nLISTEN=127.0.0.1:9469\nOPTIONS=--max-sources 4096\n");
    save("drop.txt", "192.0.2.9\n");
    let rule = "rate = '1/day'\nburst = 3\nban-after = 5\nban-for = '1h'";
    save("policy.toml", &format!("deny-files = ['drop.txt']\n[rules.default]\n{rule}"));
    ok("systemctl enable --now shaper.service");
    eventually("it is healthy", || get(9469, "/healthz").is_some_and(|(status, _)| status == 200));
    ok("/usr/bin/shaper set lab0 --rule flood --source 198.18.0.0/15 --drop --trial 5m");
    ok("/usr/bin/shaper confirm lab0");
    ok(&format!("/usr/bin/shaper allow lab0 {ADMINISTRATOR}"));
    assert_eq!(lab::arrivals_of(&wire, 10, OFFENDER), 3);
    save("drop.txt", "203.0.113.0/24\n");
    eventually("the list is refreshed", || {
        ok("/usr/bin/shaper show lab0").contains("203.0.113.0/24")
    });
    assert_eq!(lab::arrivals_of(&wire, 1, CLIENTS), 0);
    std::fs::remove_file("/etc/shaper/drop.txt").unwrap();
}

#[test]
#[ignore = "needs root, a test machine, systemctl, $SHAPER_DEB"]
fn after_a_reboot_the_rule_the_lists_and_the_bans_are_in_force() {
    let (_journal, wire) = (Journal, wire());
    eventually("it is healthy", || get(9469, "/healthz").is_some_and(|(status, _)| status == 200));
    let passes = [CLIENTS, LISTED, ADMINISTRATOR, OFFENDER, BYSTANDER]
        .map(|it| lab::arrivals_of(&wire, 4, it));
    assert_eq!(passes, [0, 0, 4, 0, 3]);
    assert_says(
        &ok("journalctl --no-pager -b -u shaper.service"),
        &["drop.txt", "the last good policy"],
    );
    assert_says(&get(9469, "/metrics").unwrap().1, &["last_reload_successful 0", "state_saved 1"]);
    assert_eq!(ok("stat -c %a /var/lib/shaper"), "700\n");
    ok("dpkg --purge shaper:amd64");
    assert!(!std::fs::exists("/var/lib/shaper").unwrap());
}

#[test]
#[ignore = "needs root, a test machine, systemctl, $SHAPER_DEB"]
fn the_package_installs_serves_in_its_sandbox_upgrades_and_goes() {
    assert_test_machine();
    let (_journal, deb) = (Journal, std::env::var("SHAPER_DEB").unwrap());
    ok(&format!("dpkg -i {deb}"));
    assert_says(
        &ok("dpkg -L shaper:amd64"),
        &["man1/shaper-attach.1.gz", "shaper.bash", "_shaper", "shaper.fish"],
    );
    // Unpacked at `/`, a folder `lib` would replace the link that a merged `/usr` has there.
    let files = ok("dpkg -L shaper:amd64");
    assert!(files.lines().all(|it| it == "/." || it.starts_with("/usr") || it.starts_with("/etc")));
    assert_eq!(run("systemd-analyze verify --man=no shaper.service").err, "");
    assert_eq!(
        (property("ActiveState"), ok("stat -c %a /etc/shaper/fleet.env")),
        ("inactive".into(), "600\n".into())
    );

    // It starts before its interface is there, with the policy that it came with.
    save("service.env", "INTERFACES=lab0\nLISTEN=127.0.0.1:9469\nOPTIONS=--max-sources 4096\n");
    save("fleet.env", "SHAPER_FLEET=redis://localhost\n");
    ok("systemctl enable --now shaper.service");
    let wire = wire();
    let passes = |source| lab::arrivals_of(&wire, 10, source);
    eventually("it is healthy", || get(9469, "/healthz").is_some_and(|(status, _)| status == 200));
    let status = std::fs::read_to_string(format!("/proc/{}/status", property("MainPID"))).unwrap();
    assert_says(&status, &["CapEff:\t0000000010201004", "NoNewPrivs:\t1", "Seccomp:\t2"]);

    // A queue makes the kernel load modules, and a fleet has the service look a name up.
    let policy = "[rules.default]\nrate = '1/day'\nburst = 3\nfleet = true
        [rules.paced]\nport = 1\nrate = '1mbit'\nout-rate = '1mbit'\nqueue = 'auto'";
    save("policy.toml", policy);
    let stats = || run("/usr/bin/shaper stats lab0 --json").json();
    eventually("it has the policy", || {
        stats()["queue"].is_object() && stats()["fleet"]["connected"] == true
    });
    assert_eq!(stats()["table"]["capacity"], 4096);
    assert_eq!(passes(OFFENDER), 3);
    ok(&format!("/usr/bin/shaper deny lab0 {CLIENTS}"));
    ok("/usr/bin/shaper set lab0 --burst 9");
    ok("systemctl reload shaper.service");

    let before = property("MainPID");
    ok(&format!("dpkg -i {deb}"));
    eventually("it is upgraded", || {
        property("MainPID") != before && get(9469, "/healthz").is_some_and(|it| it.0 == 200)
    });
    assert_eq!([OFFENDER, CLIENTS, BYSTANDER].map(passes), [6, 0, 9]);
    ok("systemctl stop shaper.service");
    assert_eq!(
        (property("Result"), property("NRestarts"), passes(OFFENDER)),
        ("success".into(), "0".into(), 0)
    );

    // Only with nothing stored does a bad policy stop it.
    std::fs::remove_dir_all("/var/lib/shaper").unwrap();
    save("policy.toml", "rate = ");
    run("systemctl start shaper.service");
    eventually("a bad policy has stopped it for good", || property("ActiveState") == "failed");
    ok("/usr/bin/shaper detach lab0");
    assert_says(&ok("/usr/bin/shaper demo"), &["polite", "forged"]);
    ok("dpkg --purge shaper:amd64");
    assert!(!std::fs::exists("/etc/shaper").unwrap() && passes(OFFENDER) > 3);
}
