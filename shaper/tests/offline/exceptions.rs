//! `except`, rules from list files, and rules that can never take a frame.

use crate::support::frames::*;
use crate::support::*;
use crate::traffic::engine;

/// The rule of each of these sources' frames to a port, under a policy beside a file of countries.
fn rules_of(policy: &str, frames: &[(&str, u16)]) -> Vec<String> {
    let folder = Folder::new();
    folder.write(
        "countries.csv",
        "10.0.0.0,10.0.255.255,NL\r\n10.1.0.0,10.1.0.255,DE\r\n2001:db8::,2001:db8::ffff,NL\r\n",
    );
    let capture = folder.write(
        "in.pcap",
        pcap(frames.iter().map(|(from, port)| (0, tcp(9, *port, SYN).from(from).ethernet()))),
    );
    let verdicts = ok(&format!(
        "shaper replay {capture} --config {} --verdicts",
        folder.write("policy.toml", policy)
    ));
    verdicts.lines().skip(1).map(|line| line.split(',').nth(3).unwrap().to_owned()).collect()
}

const HOME: &str = "[{ path = 'countries.csv', only = ['nl'] }]";

#[test]
fn ssh_only_from_one_country_is_one_rule() {
    let policy = format!(
        "[rules.abroad]\nport = 22\ndrop = true\nexcept-files = {HOME}\nexcept = '192.0.2.1'\n[rules.ssh]\nport = 22"
    );
    let frames = [
        ("10.0.9.9", 22),
        ("2001:db8::1", 22),
        ("192.0.2.1", 22),
        ("10.1.0.1", 22),
        ("2001:db9::1", 22),
        ("10.1.0.1", 80),
    ];
    assert_eq!(rules_of(&policy, &frames), ["ssh", "ssh", "ssh", "abroad", "abroad", "default"]);
}

#[test]
fn an_exception_goes_to_the_next_best_rule_and_changes_no_rank() {
    let policy = format!(
        "[rules.home]\nsource-files = {HOME}\nexcept = '10.0.0.0/25'\n[rules.near]\nsource = '10.0.0.0/17'\nport = 80
         [rules.wide]\nsource = '10.0.0.0/8'\nexcept = '10.0.0.1'\n[rules.web]\nport = 81\n[rules.tcp]\nprotocol = 'tcp'\nexcept = '10.0.0.1'"
    );
    let frames = [
        ("10.0.0.200", 81),
        ("10.0.0.200", 80),
        ("10.0.0.2", 81),
        ("10.0.0.1", 81),
        ("10.0.0.1", 82),
        ("11.0.0.1", 81),
        ("11.0.0.1", 82),
    ];
    assert_eq!(
        rules_of(&policy, &frames),
        ["home", "near", "wide", "web", "default", "web", "tcp"]
    );
}

#[test]
fn a_rule_that_can_never_take_a_frame_is_named() {
    let named =
        |text: &str| engine(text).warnings.iter().any(|it| it.starts_with("rule b can never"));
    let b = "[rules.b]\nsource = '10.0.0.0/24'\nport = 22\n";
    for (other, is_unreachable) in [
        ("[rules.z]\nport = '20-30'\ndrop = true", true),
        ("[rules.z]\nsource = '10.0.0.0/8'\ndrop = true\nexcept = '10.9.0.0/16'", true),
        ("[rules.a]\nsource = '10.0.0.0/24'\nport = 22", true),
        ("except = '10.0.0.0/8'", true),
        ("[rules.z]\nport = 22\ndrop = true\nexcept = '10.0.0.1'", false),
        ("[rules.z]\nport = 22\ndrop = true\nmonitor = true", false),
        ("[rules.z]\nport = 22\ndrop = true\nsyn = true", false),
        ("[rules.a]\nsource = '10.0.0.0/8'\nport = 22", false),
    ] {
        assert_eq!(named(&format!("{b}{other}")), is_unreachable, "{other}");
    }
}
