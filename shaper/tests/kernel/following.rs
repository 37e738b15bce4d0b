//! The service applies whole files, and one bad file holds up no other.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::frames::plain;
use crate::support::service::*;
use crate::support::*;

fn append(path: &str, text: &str) {
    OpenOptions::new().append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn a_file_that_is_written_in_place_with_pauses_is_never_applied_in_parts() {
    let (lab, folder) = (Lab::new(), Folder::new());
    let [header, first, second] =
        ["rule,source,rate,burst\n", "a,10.1.0.1,1/day,2\n", "b,10.1.0.2,1/day,2\n"];
    let table = folder.write("plans.csv", [header, first, second].concat());
    let list = folder.write("drop.txt", "10.0.0.1\n10.0.0.2\n");
    folder.write("policy.toml", "deny-files = ['drop.txt']\nrule-files = ['plans.csv']");
    let service = Service::start(&folder, "lab0");
    assert_eq!(lab.passes_of(3, plain("10.1.0.2")), 2);

    // A download keeps its file open, however long it stalls. A script closes its own between the parts.
    let mut download = File::create(list).unwrap();
    download.write_all(b"10.0.0.1\n").unwrap();
    folder.write("plans.csv", [header, first].concat());
    sleep(0.6);
    append(&table, &[second, "c,10.1.0.3,1/day,2\n"].concat());
    until_shown("lab0", "[rules.c]");
    sleep(1.0);
    download.write_all(b"10.0.0.2\n10.0.0.3\n").unwrap();
    drop(download);
    until_shown("lab0", "10.0.0.3");
    assert_eq!(lab.passes([plain("10.1.0.2"), plain("10.0.0.2")]), 0);
    let log = service.stop();
    assert!(!log.contains("removed") && !log.contains("error"), "{log}");
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_list_that_keeps_growing_a_fifo_and_a_bad_list_hold_up_no_other_file() {
    let (lab, folder) = (Lab::new(), Folder::new());
    let [growing, fifo, _, _] =
        [1, 2, 3, 4].map(|n| folder.write(&format!("{n}.txt"), format!("10.{n}.0.0\n")));
    let policy = |rate| {
        format!(
            "deny-files = ['1.txt', '2.txt', '3.txt', '4.txt']\n[rules.default]\nrate = '{rate}'"
        )
    };
    folder.write("policy.toml", policy("100pps"));
    let (service, is_over) = (Service::start(&folder, "lab0"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (1..1200).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                append(&growing, &format!("10.1.{}.{}\n", number / 256, number % 256));
                sleep(0.1);
            }
        });
        std::fs::remove_file(&fifo).unwrap();
        nix::unistd::mkfifo(&*fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        folder.write("3.txt", "<html>Too many requests</html>");
        folder.write("4.txt", "10.4.0.1\n");
        folder.write("policy.toml", policy("200pps"));
        ["200pps", "10.4.0.1", "10.1.0.12"].iter().for_each(|text| until_shown("lab0", text));
        is_over.store(true, Ordering::Relaxed);
    });
    until_metrics_say("shaper_config_last_reload_successful 0");
    assert_eq!(["10.2.0.0", "10.3.0.0", "10.4.0.0"].map(|it| lab.passes([plain(it)])), [0, 0, 1]);
    let log = service.stop();
    assert_eq!(
        ["not a plain file", "3.txt"]
            .map(|it| log.lines().filter(|line| line.contains(it)).count()),
        [1, 1],
        "{log}"
    );
}
