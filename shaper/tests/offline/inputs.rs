//! Rates, policy files and lists, as people write and save them.

use shaper::internals::{Engine, ListReader, Lists, Policy, Rate, Reading, Timed, read_rules};

use crate::policy;
use crate::support::frames::{pcap, plain};
use crate::support::*;

const EVERY_KEY: &str = include_str!("../fixtures/format-1/policy.toml");

#[track_caller]
fn assert_refused(text: &str, words: &[&str]) {
    assert_says(&format!("{:#}", policy(text).expect_err(text)), words);
}

#[test]
fn every_spelling_of_a_rate_means_what_it_says() {
    let spellings: [(&str, &[&str]); 9] = [
        (
            "10kpps",
            &["10000pps", "10 kpps", "10KPPS", "0.01Mpps", "10000/s", "10000/second", "10k/s"],
        ),
        ("1.5Mpps", &["1500kpps"]),
        ("10/min", &["10/minute", "10 / MIN"]),
        ("5/hour", &["5/h"]),
        (
            "30mbit",
            &[
                "30Mbps",
                "3.75MB/s",
                "3.75MBps",
                "30Mbit/s",
                "30Mb/s",
                "30mbps",
                "30000kbit",
                "0.03gbit",
                "30MBIT",
            ],
        ),
        ("83886.08kbit", &["10MiB/s", "10 mbytes/second"]),
        ("1/day", &["1/d"]),
        ("1tbit", &["1000gbit", "125GB/s"]),
        ("1000Mpps", &["1000000000pps"]),
    ];
    for (canonical, others) in spellings {
        for text in others.iter().chain([&canonical]) {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), canonical, "{text}");
        }
    }
}

#[test]
fn an_unclear_rate_is_refused_with_what_it_could_mean() {
    let refusals: [(&str, &[&str]); 9] = [
        ("1000", &["1000pps", "1000kbit"]),
        ("10mb/s", &["ambiguous", "10mbit", "10MB/s"]),
        ("10MBPS", &["ambiguous"]),
        ("10kps", &["\"10kps\"", "10kpps"]),
        ("1,000pps", &["a number and a unit"]),
        ("0pps", &["1/day to 1000Mpps", "deny"]),
        ("0.5/day", &["1/day to 1000Mpps"]),
        ("999bit", &["1kbit to 1Tbit"]),
        ("99999999999999999999999999999999999999999tbit", &["1kbit to 1Tbit"]),
    ];
    for (rate, words) in refusals {
        feed(&format!("shaper replay - --rate {rate}"), pcap([])).fails(2, words);
    }
    assert_says(&feed("shaper replay - --rate 10mbps", pcap([])).err, &["tc reads", "bytes"]);
}

#[test]
fn a_policy_as_people_save_it_is_the_clean_one() {
    let clean = policy(EVERY_KEY).unwrap();
    let untidy = [
        EVERY_KEY.replace('\n', " \r\n\r\n"),
        EVERY_KEY
            .replace("total-rate", "total_rate")
            .replace("sliding-window", "Sliding_Window")
            .replace("rules.default", "Rules.DEFAULT"),
        EVERY_KEY
            .replace("\"udp\"", "\" UDP \"")
            .replace("ban-for", "Ban-For")
            .replace("\"1h\"", "\"1 H\"")
            .replace("db8", "DB8"),
        EVERY_KEY
            .replace("203.0.113.0/24", "203.0.113.77/24")
            .replace("[53, \"5353-5354\"]", "\"5354, 53,5353\""),
        clean.to_string(),
    ];
    untidy.iter().for_each(|text| assert_eq!(policy(text).unwrap(), clean, "{text}"));

    let folder = Folder::new();
    let utf16 = |text: &str| {
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()
    };
    folder.write("drop.txt", utf16("198.51.100.66\r\n"));
    let file = folder.write("policy.toml", "\u{feff}deny-files = 'drop.txt'\r\n");
    assert_eq!(
        packets(
            &feed(&format!("shaper replay - --json --config {file}"), pcap([(0, plain(OFFENDER))]))
                .json()
        ),
        [0, 1]
    );
}

#[test]
fn a_list_as_people_save_it_is_the_clean_one() {
    let read = |text: &str| {
        let mut reader = ListReader::default();
        reader
            .add_list(text, "drop.txt", &Reading::default())
            .map(|_| reader.finish())
            .map_err(|error| format!("{error:#}"))
    };
    let clean = read("10.0.0.1\n10.0.0.2/31\n192.0.2.0/24\n2001:db8::/32");
    for untidy in [
        "\u{feff}# feed\r\n\r\n 10.0.0.1 - 10.0.0.3\t; SBL1\r\n192.0.2.9/24#x\r\n2001:DB8::/32",
        "; old\r::ffff:10.0.0.1/128\r10.0.0.2/31\r192.0.2.0/24,2001:db8::/32\r",
    ] {
        assert_eq!(read(untidy), clean);
    }
    for (line, mend) in [
        ("10.0.0.256", "192.0.2.0/24"),
        ("010.0.0.1", "an address"),
        ("10.0.0.0/33", "a prefix"),
        ("10.0.0.9-10.0.0.1", "write 10.0.0.1-10.0.0.9"),
        ("10.0.0.1-::1", "mixes"),
    ] {
        assert_says(&read(&format!("# feed\n\n{line}\n")).unwrap_err(), &["drop.txt:3", mend]);
    }
}

#[test]
fn a_bad_policy_names_its_line_and_its_mend() {
    let refusals: [(&str, &[&str]); 21] = [
        ("[rules.a]\n\nbrust = 5", &["policy.toml:3", "did you mean \"burst\""]),
        ("alow = []", &["policy.toml:1", "did you mean \"allow\""]),
        ("rate = '1pps'", &["under [rules.default]"]),
        ("[rules.a]\ndeny = []", &[":2", "above the first"]),
        ("[rules.a]\nrate = 10pps", &[":2", "in quotes"]),
        ("[rules.a]\nrate = “10pps”", &[":2", "straight quotes"]),
        ("[rules.a]\ntotal-rate = '1pps'\ntotal_rate = '2pps'", &["written twice"]),
        ("[rules.a]\nrate = ['1pps', '2pps']", &[":2", "same kind"]),
        (
            "[rules.a]\nrate = '1pps'\nqueue = 5\nalgorithm = 'token-bucket'",
            &[":3", "leaky-bucket"],
        ),
        ("[rules.a]\nrate = '1pps'\nout-burst = 5", &[":3", "no out-rate"]),
        ("[rules.a]\ntotal-rate = '1pps'\nqueue = 5", &[":3", "no rate"]),
        ("[rules.a]\nrate = '1pps'\nqueue = ['auto', 5]", &[":3", "no size"]),
        ("[rules.a]\nsource = '::1'\ndestination = '10.0.0.1'", &[":3", "same family"]),
        (
            "[rules.a]\nrate = '1pps'\nper = 'destination'\nban-after = 1\nban-for = '1s'",
            &[":4", "being flooded"],
        ),
        ("[rules.a]\nrate = '1mbit'\nburst = 5", &[":3", "64KiB"]),
        (
            "[rules.a]\nrate = '1/min'\nalgorithm = 'fixed-window'\nwindow = '1s'",
            &[":4", "lengthen"],
        ),
        ("[rules.a]\nrate = '1pps'\nban-after = 5", &[":3", "ban-for"]),
        ("[rules.a]\nsource = []", &[":2", "empty"]),
        ("[rules.default]\nport = 53", &[":2", "give the rule a name"]),
        ("[rules.deny]", &["built-in"]),
        ("[rules.192.0.2.1]", &["needs quotes"]),
    ];
    refusals.iter().for_each(|(text, words)| assert_refused(text, words));
}

#[test]
fn an_empty_policy_file_is_refused() {
    let folder = Folder::new();
    let replay = |text| {
        let path = folder.write("policy.toml", text);
        feed(&format!("shaper replay - --config {path}"), pcap([]))
    };
    for text in ["", "\u{feff}\r\n", "# The first line of many.\n"] {
        replay(text).fails(2, &["policy.toml is empty", "[rules.default]"]);
    }
    replay("[rules.default]").ok();
}

#[test]
fn past_each_limit_comes_a_refusal_that_names_it_within_bounded_memory() {
    let folder = Folder::new();
    let check = |policy: &str| {
        let mut shell = command("sh -c");
        shell.arg(format!(
            "ulimit -v 1000000; ulimit -t 60; exec {SHAPER} replay - --config {policy}"
        ));
        finish(shell, &pcap([]))
    };
    let rules = |count: u32, field: fn(u32) -> String| {
        folder.write(
            "rules.toml",
            (0..count).map(|n| format!("[rules.r{n}]\n{}\n", field(n))).collect::<String>(),
        )
    };
    let (subscriber, port) =
        (|n| format!("source = '{}'", std::net::Ipv4Addr::from_bits(n)), |n| format!("port = {n}"));
    check(&rules(65_536, subscriber)).ok();
    check(&rules(65_537, subscriber)).fails(2, &["65,536 rules"]);
    check(&rules(64, port)).ok();
    check(&rules(65, port)).fails(2, &["at most 64"]);

    // Each of these ranges is 254 prefixes.
    folder.write("list.txt", "::1-ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffe\n".repeat(16_000));
    check(&folder.write("list.toml", "deny-files = ['list.txt']"))
        .fails(2, &["4,000,000 prefixes"]);
    std::fs::File::create(folder.path("long.toml")).unwrap().set_len((256 << 20) + 1).unwrap();
    check(&folder.path("long.toml")).fails(2, &["256 MiB"]);
    check("/dev/zero").fails(2, &["256 MiB"]);
}

/// These files must never be edited: they are what running attachments hold.
#[test]
fn a_policy_stored_in_format_1_opens_whole() {
    let (rules, _, serde::de::IgnoredAny) =
        read_rules(include_bytes!("../fixtures/format-1/rules.json")).unwrap();
    let lists: Lists =
        serde_json::from_str(include_str!("../fixtures/format-1/lists.json")).unwrap();
    let timed: Timed =
        serde_json::from_str(include_str!("../fixtures/format-1/timed.json")).unwrap();
    assert_eq!(
        format!("{:?}", lists.commands.deny),
        r#"{"": Prefixes([10.0.0.1/32]), "feed": Prefixes([10.1.0.0/16, 2001:db8:f::/48])}"#
    );
    assert!(timed.allow[""].contains_key(&"10.0.0.2/32".parse().unwrap()));
    assert_eq!(
        Policy { rules, allow: lists.policy.allow, deny: lists.policy.deny, ..Policy::default() },
        policy(EVERY_KEY).unwrap()
    );
}

#[test]
fn only_a_rule_without_a_total_is_told_that_it_needs_one() {
    let total = "total-rate = '200kpps'";
    let warnings = |dns: &str| {
        let text =
            format!("[rules.default]\n{total}\n[rules.dns]\nport = 53\nrate = '9pps'\n{dns}");
        Engine::new(&policy(&text).unwrap()).unwrap().warnings
    };
    assert_eq!(warnings(total), [""; 0]);
    assert_says(&warnings("").concat(), &["rule dns", "a total of its own"]);
}
