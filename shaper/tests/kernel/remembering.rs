//! What the service keeps through reloads, restarts and reboots. Here a reboot is a `detach` while it is down.

use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use nix::sys::signal::SIGHUP;

use crate::support::frames::plain;
use crate::support::service::*;
use crate::support::*;

fn policy(burst: u32) -> String {
    format!(
        "deny-files = ['drop.txt']\n[rules.default]\nrate = '1/day'\nburst = {burst}\nban-after = 5\nban-for = '1h'
         [rules.old]\nport = 7\nrate = '1pps'\n[rules.dns]\nport = 53\nrate = '{burst}pps'\n"
    )
}

fn files() -> Folder {
    let folder = Folder::new();
    folder.write("drop.txt", "10.0.0.1\n");
    folder.write("policy.toml", policy(3));
    folder
}

/// Puts the state in memory, on a small disk that only this thread and its children see.
fn mount_state(folder: &Folder) {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
    std::fs::create_dir(folder.path("state")).unwrap();
    ok("mount --make-rprivate /");
    ok(&format!("mount -t tmpfs -o size=1m tmpfs {}", folder.path("state")));
}

#[test]
#[ignore = "needs root, iproute2"]
fn what_was_typed_outlasts_reloads_restarts_and_a_reboot_with_a_list_missing() {
    let (lab, folder) = (Lab::new(), files());
    let service = Service::start(&folder, "lab0");
    for line in [
        "set lab0 --rule flood --source 198.18.0.0/15 --drop --trial 1h",
        "confirm lab0",
        "set lab0 --rule dns --rate 77pps",
        "unset lab0 old",
        "allow lab0 10.0.0.2",
        "deny lab0 10.1.0.1 --for 10h",
        "set lab0 --rule brief --source 10.1.0.2 --drop --for 20h",
        "set lab0 --rule untried --source 10.1.0.3 --drop --trial 1h",
    ] {
        ok(&format!("shaper {line}"));
    }
    folder.write("drop.txt", "10.0.0.0/24\n");
    until_shown("lab0", "10.0.0.0/24");
    service.signal(SIGHUP);
    assert_eq!(lab.passes_of(3, plain(OFFENDER)), 3);
    service.stop();
    ok("shaper detach lab0");

    let service = Service::start(&folder, "lab0");
    assert_eq!(lab.passes_of(9, plain(OFFENDER)), 3);
    service.until_logged("198.51.100.66 is banned");
    until_saved(&folder, "3-bans.json", "198.51.100.66");
    until_saved(&folder, "4-counted.json", "\"dropped_bytes\":360");
    service.kill();
    ok("shaper detach lab0");
    std::fs::remove_file(folder.path("drop.txt")).unwrap();

    let service = Service::start(&folder, "lab0");
    let sources =
        ["198.18.0.1", "10.0.0.9", "10.0.0.2", "10.1.0.1", "10.1.0.2", "10.1.0.3", "198.51.100.66"];
    assert_eq!(sources.map(|it| lab.passes_of(4, plain(it))), [0, 0, 4, 0, 0, 3, 0]);
    assert_eq!(packets(entry(&lab.stats()["rules"], "name", "default")), [9, 11]);
    assert_says(
        &ok("shaper show lab0"),
        &[
            "which have port = 53, rate = \"3pps\"",
            "77pps",
            "rule old differs",
            "# deny 10.1.0.1 for 9h ",
            "in 19h ",
        ],
    );
    assert_says(&service.log(), &["drop.txt", "the last good policy"]);
    until_metrics_say("shaper_config_last_reload_successful 0");

    // The missing list holds up no other change, and the files win only the rule that they change.
    folder.write("policy.toml", policy(4));
    until_shown("lab0", "\"4pps\"");
    assert!(
        shows("lab0", "[rules.flood]") && !shows("lab0", "77pps") && !shows("lab0", "[rules.old]")
    );
    folder.write("drop.txt", "10.0.0.1\n");
    until_metrics_say("shaper_config_last_reload_successful 1");
    ok(&format!("shaper apply lab0 {}", folder.path("policy.toml")));
    assert!(
        !shows("lab0", "differs")
            && !shows("lab0", "[rules.flood]")
            && shows("lab0", "[rules.old]")
    );
    for file in std::fs::read_dir(state(&folder))
        .unwrap()
        .map(|it| it.unwrap().path())
        .chain([state(&folder)])
    {
        assert!(
            file.metadata().is_err() || file.metadata().is_ok_and(|it| it.mode() & 0o077 == 0),
            "{file:?}"
        );
    }
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn a_change_with_for_undoes_itself_and_holds_up_no_other() {
    let (lab, folder) = (Lab::new(), files());
    ok("shaper attach lab0");
    run("shaper set lab0 --rate 1pps --for 1m").fails(1, &["needs the service"]);
    let service = Service::start(&folder, "lab0");
    // This loads the larger program before any time runs.
    ok("shaper set lab0 --rule other --source 10.9.9.9 --drop");
    let unit = if is_emulated() { 15 } else { 4 };
    ok(&format!("shaper set lab0 --rule dns --rate 10pps --for {unit}s"));
    ok(&format!("shaper set lab0 --rule dns --rate 20pps --for {}s", 2 * unit));
    ok(&format!("shaper set lab0 --rule flood --source 198.18.0.0/15 --drop --for {unit}s"));
    ok("shaper set lab0 --rule dns --burst 9");
    feed("shaper apply lab0 -", ok("shaper show lab0") + "[rules.more]\nport = 5").ok();
    assert_eq!(lab.passes([plain(CLIENTS)]), 0);
    service.until_logged("removed rule flood");
    assert!(shows("lab0", "\"20pps\"") && lab.passes([plain(CLIENTS)]) == 1);
    service
        .until_logged("by the end of a --for: changed rule dns: rate from \"20pps\" to \"3pps\"");
    assert_says(&ok("shaper show lab0"), &["burst = 9", "[rules.more]"]);
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_change_that_has_undone_itself_leaves_no_trace_over_the_files() {
    let (lab, folder) = (Lab::new(), files());
    let service = Service::start(&folder, "lab0");
    let flood = "shaper set lab0 --rule flood --source 198.18.0.0/15 --drop";
    ok(&format!("{flood} --for 1s"));
    ok("shaper set lab0 --rule old --rate 9pps --for 1s");
    eventually("both are undone", || !shows("lab0", "flood") && !shows("lab0", "9pps"));
    assert!(!shows("lab0", "differs"));
    ok(flood);
    folder.write("policy.toml", policy(3).replace("1pps", "9pps"));
    service.until_logged("by its files: changed rule old");
    assert!(shows("lab0", "9pps") && lab.passes([plain(CLIENTS)]) == 0);
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_new_edition_of_a_rule_s_own_list_keeps_what_was_typed_on_that_rule() {
    let (lab, folder) = (Lab::new(), files());
    let policy =
        |burst| format!("[rules.bad]\nsource-files = 'drop.txt'\nrate = '1/day'\nburst = {burst}");
    folder.write("policy.toml", policy(7));
    let service = Service::start(&folder, "lab0");
    ok("shaper set lab0 --rule bad --burst 2");
    ok("shaper set lab0 --rule typed --source 10.0.0.3 --rate 5pps");
    folder.write("drop.txt", "10.0.0.2\n");
    until_shown("lab0", "10.0.0.2");
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(|it| lab.passes_of(9, plain(it))), [9, 2]);

    folder.write("drop.txt", "10.0.0.3\n");
    service.until_logged("can never take a frame");
    folder.write("policy.toml", policy(5));
    until_shown("lab0", "burst = 5");
}

#[test]
#[ignore = "needs root, iproute2"]
fn the_state_follows_an_interface_through_a_reboot_to_another_set_or_policy_file() {
    let (lab, folder) = (Lab::new(), files());
    ok("ip tuntap add wan mode tap");
    let service = Service::start(&folder, "lab0");
    ok(&format!("shaper deny lab0 {OFFENDER}"));
    service.stop();
    let moved = files();
    let in_place = format!("lab* --state {}", folder.path("state"));
    for (policy, words) in [(&folder, "lab0,wan"), (&folder, "wan,lab0"), (&moved, &in_place)] {
        ok("shaper detach lab0");
        let service = Service::start(policy, words);
        assert_eq!(lab.passes([plain(OFFENDER), plain(BYSTANDER)]), 1, "{words}");
        let log = service.stop();
        assert!(!log.contains("cannot"), "{log}");
    }
    assert_eq!(std::fs::read_dir(folder.path("state")).unwrap().count(), 1);
}

/// Commands go on all the while, and each start follows a reboot.
#[test]
#[ignore = "needs root, iproute2, mount, a steady clock"]
fn after_any_kill_the_state_opens_and_has_what_was_confirmed_a_second_before() {
    let (_lab, folder, mut random) = (Lab::new(), files(), fastrand::Rng::with_seed(1));
    // A kill does not test the disk, and a busy one may take a second to write.
    mount_state(&folder);
    let (mut kept, mut number) = (Vec::<String>::new(), 0);
    for round in 0..rounds(200) {
        let service = Service::start(&folder, "lab0 --mode tc");
        let (shown, start) = (ok("shaper show lab0"), Instant::now());
        assert!(
            kept.iter().all(|text| shown.contains(text)),
            "round {round} lacks one of {kept:?}:\n{shown}"
        );
        let lifetime =
            Duration::from_millis(random.u64(if round % 8 == 0 { 1300..2000 } else { 0..120 }));
        let (mut confirmed, mut killed) = (Vec::new(), start);
        std::thread::scope(|scope| {
            let killer = scope.spawn(|| {
                std::thread::sleep(lifetime);
                killed = Instant::now();
                assert!(!service.kill().contains("error"));
            });
            while !killer.is_finished() {
                number += 1;
                let address = Ipv4Addr::from_bits(0x0b00_0000 + number);
                let (line, text) = match number % 2 {
                    0 => (format!("deny lab0 {address}"), format!("# deny {address}\n")),
                    _ => (
                        format!(
                            "set lab0 --rule r{} --port 9 --rate 1pps --burst {number}",
                            number % 40
                        ),
                        String::new(),
                    ),
                };
                ok(&format!("shaper {line}"));
                confirmed.push((
                    Instant::now(),
                    if text.is_empty() { format!("[rules.r{}]", number % 40) } else { text },
                ));
            }
        });
        kept.extend(
            confirmed
                .into_iter()
                .filter(|(at, _)| *at + Duration::from_secs(1) < killed)
                .map(|it| it.1),
        );
        ok("shaper detach lab0");
    }
    assert!(!kept.is_empty() || is_emulated());
    measured(format!("{} kills, and {} changes that had to be kept", rounds(200), kept.len()));
    nix::mount::umount(&*folder.path("state")).unwrap();
}

#[test]
#[ignore = "needs root, iproute2, mount"]
fn a_damaged_state_or_a_full_disk_never_stops_the_limits() {
    let (lab, folder) = (Lab::new(), files());
    mount_state(&folder);
    let service = Service::start(&folder, "lab0");
    ok("shaper deny lab0 10.2.0.1");
    service.stop();
    ok("shaper detach lab0");
    let state = state(&folder);
    std::fs::write(state.join("1-files.json"), "{\"format\":1,\"sa").unwrap();
    std::fs::write(state.join("4-counted.json"), "{\"format\":99}").unwrap();
    assert!(std::fs::write(folder.path("state/filler"), vec![0; 1 << 20]).is_err());

    let service = Service::start(&folder, "lab0");
    ok("shaper deny lab0 10.2.0.2");
    until_metrics_say("shaper_state_saved 0");
    assert_eq!(["10.0.0.1", "10.2.0.1", "10.2.0.2"].map(|it| lab.passes([plain(it)])), [0; 3]);
    std::fs::remove_file(folder.path("state/filler")).unwrap();
    until_metrics_say("shaper_state_saved 1");
    let log = service.kill();
    assert_says(&log, &["1-files.unread", "later release", "No space left"]);
    assert_eq!(log.matches("cannot save").count(), 1);
    assert_says(&std::fs::read_to_string(state.join("2-typed.json")).unwrap(), &["10.2.0.2"]);
    nix::mount::umount(&*folder.path("state")).unwrap();
}

#[test]
#[ignore = "needs root, iproute2"]
fn two_services_never_mix_their_states() {
    let (_lab, folder) = (Lab::new(), files());
    ok("ip tuntap add wan mode tap");
    let both = || {
        [Service::start(&folder, "lab0"), Service::start(&folder, "wan --listen 127.0.0.1:9470")]
    };
    let services = both();
    ok("shaper deny lab0 10.3.0.1");
    ok("shaper deny wan 10.3.0.2");
    let line = format!(
        "shaper serve lab0 --listen 127.0.0.1:9471 --config {}",
        folder.path("policy.toml")
    );
    run(&line).fails(1, &["another `shaper serve` keeps its state", "--state"]);
    drop(services.map(Service::stop));
    ok("shaper detach lab0");
    ok("shaper detach wan");
    let _services = both();
    assert_eq!(
        ["lab0", "wan"].map(|it| [shows(it, "10.3.0.1"), shows(it, "10.3.0.2")]),
        [[true, false], [false, true]]
    );
}

/// The sample's deadlines lie far ahead, and it has no policy file or list beside it.
#[test]
#[ignore = "needs root, iproute2"]
fn a_state_in_format_1_opens_whole() {
    let (lab, folder) = (Lab::new(), files());
    std::fs::create_dir_all(folder.path("state/earlier")).unwrap();
    for (name, text) in [
        ("0-owner.json", include_str!("../fixtures/state-1/0-owner.json")),
        ("1-files.json", include_str!("../fixtures/state-1/1-files.json")),
        ("2-typed.json", include_str!("../fixtures/state-1/2-typed.json")),
        ("3-bans.json", include_str!("../fixtures/state-1/3-bans.json")),
        ("4-counted.json", include_str!("../fixtures/state-1/4-counted.json")),
    ] {
        std::fs::write(state(&folder).join(name), text.replace("/etc/shaper/", &folder.path("")))
            .unwrap();
    }
    ["policy.toml", "drop.txt"]
        .iter()
        .for_each(|it| std::fs::remove_file(folder.path(it)).unwrap());
    let service = Service::start(&folder, "lab0");
    assert_eq!(packets(entry(&lab.stats()["rules"], "name", "default")), [700, 60]);
    let sources = [
        "10.0.0.1",
        "10.0.0.2",
        "10.0.0.3",
        "10.1.0.1",
        "198.18.0.1",
        "198.51.100.66",
        "198.51.100.7",
    ];
    assert_eq!(sources.map(|it| lab.passes_of(4, plain(it))), [0, 4, 0, 0, 0, 0, 3]);
    assert_says(
        &ok("shaper show lab0"),
        &["77pps", "the change to rate is undone", "rule old differs"],
    );
    // No command shows periods that are so long past, so they are looked for in what it writes next.
    service.stop();
    let written = std::fs::read_to_string(state(&folder).join("4-counted.json")).unwrap();
    let [written, sample] = [&written, include_str!("../fixtures/state-1/4-counted.json")]
        .map(|text| serde_json::from_str::<serde_json::Value>(text).unwrap());
    assert_ne!(written["saved_at"], sample["saved_at"]);
    for period in ["day", "month"] {
        let oldest =
            |saved: &serde_json::Value| saved["state"]["usage"]["periods"][period][0].clone();
        assert_eq!(oldest(&written), oldest(&sample));
    }
}
