//! Every policy and every `shaper` command in the README and the manual is run.

use std::process::Command;

use crate::support::frames::{pcap, plain};
use crate::support::*;
use crate::{packaging, read};

/// The language and the text of each fenced block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

fn pages() -> Vec<String> {
    let docs =
        std::fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .chain([repository().join("README.md")])
        .filter(|path| path.extension() == Some("md".as_ref()));
    pages.map(|path| path.display().to_string()).collect()
}

#[test]
#[ignore = "needs root, iproute2, script"]
fn every_policy_and_command_in_the_docs_works() {
    let (mut policies, mut commands) = (0, 0);
    for path in pages() {
        let (_lab, folder, page) = (Lab::new(), Folder::new(), read(&path));
        ok("ip tuntap add eth0 mode tap");
        ok("ip tuntap add eth1 mode tap");
        ok("ip tuntap add vnet7 mode tap");
        ok("shaper attach eth0");
        folder.write("countries.csv", "203.0.113.0,203.0.113.127,NL\n192.0.2.0,192.0.2.63,BE\n");
        folder.write("drop.txt", "203.0.113.0/24,NL\n");
        folder
            .write("export.csv", "Account,IPv4,IPv6,Upload Mbps,Download Mbps\na,10.0.0.1,,1,2\n");
        folder.write("traffic.pcap", pcap((0..100).map(|n| (n * 10_000_000, plain(OFFENDER)))));
        folder.write("policy.toml", read(&packaging("policy.toml")));
        for (_, table) in blocks(&page).filter(|(language, _)| *language == "csv") {
            folder.write("subscribers.csv", table);
        }
        for (language, text) in blocks(&page) {
            if language == "toml" {
                let policy = folder.write("policy.toml", text);
                let replayed = run(&format!(
                    "shaper replay {} --config {policy} --local 192.0.2.1",
                    folder.path("traffic.pcap")
                ));
                let is_about_replay =
                    |note: &str| note.contains("has no sockets") || note.contains("has no fleet");
                assert!(
                    replayed.code == Some(0) && replayed.err.lines().all(is_about_replay),
                    "{path}:\n{text}\n{replayed:?}"
                );
                policies += 1;
            }
            let lines = text
                .lines()
                .filter(|_| language == "console")
                .filter_map(|line| line.strip_prefix("$ "));
            for line in lines
                .map(|line| line.replace("sudo ", ""))
                .filter(|line| line.starts_with("shaper "))
            {
                // Those that run until they are stopped get two seconds, in a terminal of their own.
                let is_endless = ["top ", "log ", "capture ", "serve ", "--watch"]
                    .iter()
                    .any(|word| line.contains(word) && !line.contains("--top"));
                let line = if is_endless {
                    format!("script -qec 'timeout --foreground 2 {line}; [ $? = 124 ]' /dev/null")
                } else {
                    line
                };
                let mut shell: Command = command("sh -c");
                let binaries = std::path::Path::new(SHAPER).parent().unwrap().display();
                shell
                    .arg(&line)
                    .current_dir(folder.path(""))
                    .env("STATE_DIRECTORY", folder.path("state"))
                    .env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()));
                let ran = finish(shell, b"");
                // A kernel without fq refuses a queue, as the docs say; the test machines run queues.
                assert!(
                    ran.code == Some(0) || ran.err.contains("module sch_fq"),
                    "{path}: {line}\n{ran:?}"
                );
                commands += 1;
            }
        }
    }
    assert!(
        policies >= 5 && commands >= 25,
        "only {policies} policies and {commands} commands were found"
    );
}

#[test]
#[ignore = "needs root, iproute2"]
fn the_fail2ban_action_bans_and_unbans() {
    let lab = Lab::new();
    ok("shaper attach lab0");
    let action = read(&packaging("fail2ban/shaper.conf"));
    for (key, passes) in [
        ("actionban", 0),
        ("actionunban", 1),
        ("actionunban", 1),
        ("actionban", 0),
        ("actionflush", 1),
    ] {
        let line = action
            .lines()
            .find_map(|line| line.strip_prefix(key))
            .unwrap()
            .trim_start_matches([' ', '=']);
        ok(&line
            .replace("<interface>", "lab0")
            .replace("<ip>", "198.51.100.66")
            .replace("<name>", "sshd"));
        assert_eq!(lab.passes([plain(OFFENDER)]), passes, "{key}");
    }
}

#[test]
fn every_link_between_the_docs_leads_somewhere() {
    for path in pages() {
        let page = read(&path);
        let targets = page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for target in targets.filter(|target| !target.starts_with("http")) {
            let (file, section) = target.split_once('#').unwrap_or((target, ""));
            let other = std::path::Path::new(&path);
            let other = if file.is_empty() { other.into() } else { other.with_file_name(file) };
            let text = std::fs::read_to_string(other);
            let is_there = |text: String| {
                section.is_empty() || text.lines().filter_map(anchor).any(|it| it == section)
            };
            assert!(text.is_ok_and(is_there), "{path} links to {target}");
        }
    }
}

fn anchor(line: &str) -> Option<String> {
    let heading = line.strip_prefix("##")?.trim_start_matches('#').trim().to_lowercase();
    Some(heading.replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && it != '-', ""))
}
