//! Lists as their publishers serve them, whole and cut short.

use std::io::Write;

use shaper::internals::ListReader;

use crate::support::frames::{pcap, plain};
use crate::support::*;

/// One source in each of `203.0.113.0/24` and `2001:db8::/32`, and one just past each.
const SOURCES: [&str; 4] = ["203.0.113.200", "2001:db8:ffff::1", "203.0.114.0", "2001:db9::"];

/// Replays [`SOURCES`] under a policy that denies this list.
fn replay(list: impl AsRef<[u8]>) -> Ran {
    let folder = Folder::new();
    folder.write("drop.txt", list);
    let policy = folder.write("policy.toml", "deny-files = ['drop.txt']");
    let frames = pcap(SOURCES.map(|source| (0, plain(source))));
    feed(&format!("shaper replay - --verdicts --config {policy}"), frames)
}

#[track_caller]
fn denied(ran: Ran) -> Vec<bool> {
    ran.ok().lines().skip(1).map(|line| line.contains("denied")).collect()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(bytes.as_ref()).unwrap();
    gzip.finish().unwrap()
}

#[test]
fn each_published_form_is_read_without_a_word() {
    let forms = [
        "203.0.113.0/24 ; SBL1\n2001:db8::/32 # first seen from 192.0.2.1\n",
        "::ffff:203.0.113.0/120\n::ffff:0:0/96\n2001:db8::/32\n224.0.0.0/3",
        r#"{"cidr":"203.0.113.0/24","sblid":"SBL1","rir":"apnic"}
           {"cidr":"2001:db8::\/32","sblid":"SBL2","rir":"arin"}
           {"type":"metadata","timestamp":1700000000,"records":2,"terms":"https://example.org/"}"#,
        r#"{"syncToken":"17","createDate":"2024-01-01-00-00-00",
            "prefixes":[{"ip_prefix":"203.0.113.0/24","region":"eu-west-1"}],
            "ipv6_prefixes":[{"ipv6_prefix":"2001:db8::/32","service":"EC2"}]}"#,
        r#"{"prefixes":[{"ipv4Prefix":"203.0.113.0/24"},{"ipv6Prefix":"2001:db8::/32"}]}"#,
        r#"{"changeNumber":1,"apiVersion":"203.0.114.0","values":[{"name":"A","properties":
            {"regionId":0,"addressPrefixes":["203.0.113.0/24","2001:db8::/32"],"features":null}}]}"#,
        r#"["203.0.113.0-203.0.113.255", "2001:db8::/32"]"#,
        "create drop hash:net family inet hashsize 1024 maxelem 65536\n\
         add drop 203.0.113.0/24 timeout 0 comment \"no nomatch; #1\"\nadd drop 2001:db8::/32\n",
        "\"203.0.113.0/24\",\"NL\"\n,,\n\"2001:db8::/32\"\n",
        "# geofeed\n203.0.113.0/24,NL,NL-NH,Amsterdam,1098 XH\n2001:db8::/32,us,,,\n",
    ];
    for form in forms {
        for bytes in
            [form.into(), gzip(form), format!("\u{feff}{}", form.replace('\n', "\r\n")).into()]
        {
            let ran = replay(bytes);
            assert_eq!(ran.err, "", "{form}");
            assert_eq!(denied(ran), [true, true, false, false], "{form}");
        }
    }
}

#[test]
fn a_line_that_may_mean_something_else_is_read_with_a_warning() {
    let rows: [(&str, &[&str]); 7] = [
        (
            "203.0.113.0,203.0.113.255\n1.0.0.0,1.0.0.255\n",
            &["drop.txt:1", "like a range", "2 such"],
        ),
        ("#\n203.0.113.0;203.0.113.255;AU\n", &["drop.txt:2", "203.0.113.255", "ignored"]),
        ("203.0.113.0 ; AU ; 203.0.113.200\n", &["ignored"]),
        ("10.0.0.0/24\n10.0.1.0/24\n203.0.113.0", &["drop.txt:3", "cut short"]),
        ("add bad 10.0.0.1\nadd good 10.0.0.2\n", &["drop.txt:2", "another set"]),
        ("add bad 10.0.0.1 timeout 600\n", &["timeout", "--for"]),
        ("# nothing today\n", &["drop.txt is empty", "lifted"]),
    ];
    for (list, words) in rows {
        let ran = replay(list);
        assert_says(&ran.err, &[&["warning"], words].concat());
        assert_eq!(denied(ran), [false; 4], "{list}");
    }
    assert_eq!(replay("10.0.0.1,10.0.0.2\n10.0.0.9,10.0.0.5\n").err, "");
}

#[test]
fn a_list_that_is_cut_short_or_would_be_misread_is_refused() {
    let rows: [(&str, &[&str]); 16] = [
        ("1.10.16.0/20\n1.19.0.0/1", &["drop.txt:2", "cut short"]),
        ("1.19.0.0/2\n1.20.0.0/16\n", &["drop.txt:1", "0.0.0.0/2"]),
        ("10.0.0.0/8\n192.0.0.0/2", &["drop.txt:2", "end the line"]),
        ("2001:db8::/3", &["cut short"]),
        ("add drop 1.19.0.0/1", &["cut short"]),
        ("add drop", &["not a whole line"]),
        ("{\"cidr\":\"1.10.16.0/20\"}\n{\"cidr\":\"1.19.0", &["drop.txt:2", "cut short"]),
        (r#"{"message":"rate limit exceeded"}"#, &["no address"]),
        (r#"[{"cidr":"10.0.0.0/8"},{"cidr":"10.0.0.300"}]"#, &["10.0.0.300"]),
        (r#"[{"first":"10.0.0.0","last":"10.0.0.9"}]"#, &["\"first\"", "\"last\"", "jq"]),
        (r#"[{"network":"10.0.0.0","prefixLength":8}]"#, &["\"prefixLength\""]),
        (r#"{"10.0.0.1":{"seen by":"10.0.0.2"}}"#, &["is a key"]),
        ("add drop 10.0.0.0/8\nadd drop 10.1.0.0/16 nomatch\n", &["drop.txt:2", "nomatch"]),
        ("create drop hash:ip netmask 24\nadd drop 10.0.0.0\n", &["mask"]),
        ("add drop 10.0.0.1,tcp:22\n", &["hash:net"]),
        ("::ffff:203.0.113.0/24\n", &["203.0.113.0/N"]),
    ];
    rows.iter().for_each(|(list, words)| replay(list).fails(2, words));
    let whole = gzip("203.0.113.0/24\n");
    replay(&whole[..whole.len() - 3]).fails(2, &["cut short", "download it again"]);
    replay(gzip(vec![b'\n'; 1 << 20]).repeat(10_000)).fails(2, &["256 MiB"]);
}

#[test]
fn no_cut_of_a_list_gives_a_wider_prefix_than_the_list_has() {
    let list = "1.10.16.0/20\n64.0.0.0/24\n128.0.0.0/16\n192.0.0.0/32\n2001:db8::/48\n2a06::/128\n";
    for end in 0..list.len() {
        let mut reader = ListReader::default();
        if reader.add_lines(&list[..end], "drop.txt").is_ok() {
            let prefixes = reader.finish();
            assert!(prefixes.iter().all(|prefix| prefix.prefix_len() >= 16), "{prefixes:?}");
        }
    }
}

#[test]
fn a_million_rules_are_refused_in_little_memory_however_they_are_written() {
    let folder = Folder::new();
    type Rule = fn(u32) -> String;
    let forms: [(&str, Rule, &str); 4] = [
        ("", |n| format!("[rules.r{n}]\nport = [1, 2]\nrate = '1pps'\n"), ""),
        ("[rules]\n", |n| format!("r{n} = {{ port = 1, rate = '1pps' }}\n"), ""),
        ("deny = [\n'10.0.0.1',\n]\n", |n| format!("rules.\"r{n}\".rate = '1.5kpps'\n"), ""),
        ("rules = {", |n| format!("r{n} = {{ port = [1, 2] }}, "), "last = {} }"),
    ];
    for (start, rule, end) in forms {
        let rules: String = (0..1_000_000).map(rule).collect();
        let policy = folder.write("policy.toml", [start, &rules, end].concat());
        let mut shell = command("sh -c");
        shell.arg(format!("ulimit -v 400000; exec {SHAPER} replay - --config {policy}"));
        finish(shell, &pcap([])).fails(2, &["policy.toml:", "65,536 rules"]);
    }
}
