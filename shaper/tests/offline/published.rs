//! Lists as their publishers serve them, whole and cut short.

use std::io::Write;

use shaper::internals::{ListReader, Reading};

use crate::support::frames::{pcap, plain};
use crate::support::*;

/// One source in each of `203.0.113.0/24` and `2001:db8::/32`, and one just past each.
const SOURCES: [&str; 4] = ["203.0.113.200", "2001:db8:ffff::1", "203.0.114.0", "2001:db9::"];

/// Replays [`SOURCES`] under a policy that denies this list.
fn replay(list: impl AsRef<[u8]>) -> Ran {
    replay_with("", list)
}

/// The same, with more keys beside its path.
fn replay_with(keys: &str, list: impl AsRef<[u8]>) -> Ran {
    let folder = Folder::new();
    folder.write("drop.txt", list);
    let policy = folder.write("policy.toml", format!("[[deny-files]]\npath = 'drop.txt'\n{keys}"));
    let frames = pcap(SOURCES.map(|source| (0, plain(source))));
    feed(&format!("shaper replay - --verdicts --config {policy}"), frames)
}

#[track_caller]
fn denied(ran: Ran) -> Vec<bool> {
    ran.ok().lines().skip(1).map(|line| line.contains("denied")).collect()
}

/// The prefixes that a list gives, with a space between them.
fn read(list: &str, only: &[&str]) -> Result<String, String> {
    let reading =
        Reading { only: only.iter().map(|&it| it.into()).collect(), ..Reading::default() };
    let mut reader = ListReader::default();
    reader.add_list(list, "drop.txt", &reading).map_err(|error| format!("{error:#}"))?;
    Ok(Vec::from_iter(reader.finish().iter().map(ToString::to_string)).join(" "))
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
fn a_list_is_read_by_what_its_rows_hold() {
    const NETWORK: &str = "198.51.100.0/24";
    const HOSTS: &str = "198.51.100.7/32 198.51.100.8/32";
    let rows = [
        ("Start\tEnd\tBits\tSeen\tName\n198.51.100.0\t198.51.100.255\t24\t310\t-\n", NETWORK),
        ("198.51.100.0,198.51.100.255\n", NETWORK),
        ("198.51.100.0;198.51.100.255;ZZ\n", NETWORK),
        ("198.51.100.0 198.51.100.255 ZZ\n", NETWORK),
        ("ip_from,ip_to,cidr\n198.51.100.0,198.51.100.255,198.51.100.0/24\n", NETWORK),
        ("End IP,Start IP\n198.51.100.255,198.51.100.0\n", NETWORK),
        ("198.051.100.000 - 198.051.100.255 , 000 , Some net\n", NETWORK),
        ("Some net:198.51.100.0-198.51.100.255\n", NETWORK),
        ("198.51.100.0/255.255.255.0 - scanners\n", NETWORK),
        ("/ip firewall address-list\nadd list=drop address=198.51.100.0/24\n", NETWORK),
        ("198.51.100.0 255.255.255.0\n240.0.0.0 240.0.0.0\n", "198.51.100.0/24 240.0.0.0/4"),
        ("192.0.0.0,192.0.0.0\n192.0.0.0,255.255.255.255\n", "192.0.0.0/2 192.0.0.0/32"),
        ("224.0.0.0,255.255.255.255,ZZ\n::,::ff,ZZ\n", "224.0.0.0/3 ::/120"),
        ("198.51.100.7\t9\n198.51.100.8\t30\n", HOSTS),
        (
            "Feed of 31.12.2026\n\nseen,ip,port\n2026-01-01 10:00:00,198.51.100.7,443\n,198.51.100.8,\n",
            HOSTS,
        ),
        ("ip,note\n198.51.100.7,\"a \"\"b\"\",\nfrom 192.0.2.1\"\nip,note\n198.51.100.8,\n", HOSTS),
        ("deny 198.51.100.7;\ndeny 198.51.100.8;\n", HOSTS),
        ("198.51.100.7:8080|198.51.100.7-dsl.example\n198.51.100.8#4#Scanner\n", HOSTS),
        ("198.51.100.8, 198.51.100.7, 198.51.100.8", HOSTS),
        ("name,v4,v6\nweb,198.51.100.7,2001:db8::7\n", "198.51.100.7/32 2001:db8::7/128"),
        (
            "2|ripencc|17|3|19830705|20200101|+0100\nripencc|*|ipv4|*|1|summary\n\
             ripencc|ZZ|ipv4|198.18.4.0|768|20200101|allocated\nripencc|ZZ|asn|64500|1|20200101|allocated\n\
             ripencc|ZZ|ipv6|2001:db8::|32|20200101|allocated\n",
            "198.18.4.0/23 198.18.6.0/24 2001:db8::/32",
        ),
        (
            r#"{"runners": ["203.0.113.0/26"], "domains": {"runners": ["*.example.com"]}}"#,
            "203.0.113.0/26",
        ),
        (
            r#"{"deleted": null, "errors": [], "web": ["198.51.100.7"], "api": ["198.51.100.8"]}"#,
            HOSTS,
        ),
        (r#"{"cidr": "198.51.100.0/24"}"#, NETWORK),
    ];
    for (list, prefixes) in rows {
        for list in [list.into(), list.replace('\n', "\r\n"), list.trim_end().into()] {
            assert_eq!(read(&list, &[]).as_deref(), Ok(prefixes), "{list}");
        }
    }
}

#[test]
fn only_keeps_what_has_a_whole_field() {
    let lists = [
        "first,last,land\n10.0.0.0,10.0.0.255,NL\n10.0.1.0,10.0.1.255,NLD\n10.0.2.0,10.0.2.255,be\n",
        "10.0.0.0/24,Unit #5,NL\n10.0.1.0/24,near NL\nexample.com,DE\n\"10.0.2.0/24\",\"BE\"\n",
        "Node A\nNL 10.0.0.0/24\nNode B\nDE 10.0.1.0/24\nBE 10.0.2.0/24\n",
        "a|NL|ipv4|10.0.0.0|256|1|x\na|DE|ipv4|10.0.1.0|256|1|x\na|BE|ipv4|10.0.2.0|256|1|x\n",
        "\"0\",\"16777215\",\"-\",\"-\"\n\"167772160\",\"167772415\",\"NL\",\"Netherlands, The\"\n\
         167772416,167772671,DE\n281470849516032,281470849516287,BE\n",
        "add NL 10.0.0.0/24\nadd DE 10.0.1.0/24 timeout 9\nadd BE 10.0.2.0/24\n",
        r#"{"lands": ["NL", "DE"], "all": [{"ip": "10.0.0.0/24", "land": "NL"}, {"land": "BE"},
            {"ip": "10.0.1.0/24", "land": "DE"}, {"more": {"ips": ["10.0.2.0/24"]}, "land": "BE"}]}"#,
        r#"{"ip": "10.0.0.0/24", "tags": ["a", "NL"]} {"ip": "10.0.1.0/24", "at": {"land": "DE"}}
           {"ip": "10.0.2.0/24", "at": {"land": "BE"}}"#,
        r#"{"NL": [{"value": "10.0.0.0/24"}], "deleted": ["10.0.1.0/24"], "BE": "10.0.2.0/24"}"#,
    ];
    for list in lists {
        assert_eq!(read(list, &["NL", "BE"]).as_deref(), Ok("10.0.0.0/24 10.0.2.0/24"), "{list}");
        assert_says(&read(list, &["FR"]).unwrap_err(), &["no entry with \"FR\""]);
    }
    assert_eq!(read("::1,ZU\u{308}RICH\n::2,Bern\n", &["Zürich"]).as_deref(), Ok("::1/128"));
    let list = "203.0.113.0,203.0.113.255,ZZ\n203.0.114.0,203.0.114.255,NL\n";
    let misspelt = replay_with("only = ['ZZ', 'UK']", list);
    assert!(misspelt.err.contains("no entry has \"UK\"") && !misspelt.err.contains("ZZ"));
    assert_eq!(denied(misspelt), [true, false, false, false]);
}

#[test]
fn what_holds_no_list_or_could_be_read_two_ways_is_refused() {
    let rows: [(&str, &[&str]); 29] = [
        ("", &["empty", "max-removed"]),
        ("# nothing today\n", &["empty"]),
        ("[]", &["empty"]),
        ("ip,count\n", &["drop.txt:1", "no address"]),
        ("<!DOCTYPE html>\n<p>\n203.0.113.9\n</p>\n", &["web page"]),
        ("Too many requests from 203.0.113.9 today\n", &["message"]),
        ("10.0.0.1\ncurl: (18) transfer closed\n", &["drop.txt:2", "no address"]),
        ("example.com\n10.0.0.1\n", &["drop.txt:1", "invalid address"]),
        ("0.0.0.0 ads.example.com\n", &["hosts file"]),
        ("# feed\n[\"10.0.0.1\", \"10.0.0.2\", \"10.0.0.3\"]", &["drop.txt:2", "JSON"]),
        (r#"{"status": 429}"#, &["no address"]),
        (r#"{"error": "slow down", "ip": "203.0.113.9"}"#, &["slow down"]),
        (r#"{"detail": "no", "client": {"ip": "203.0.113.9"}}"#, &["message"]),
        (
            r#"{"deleted": [{"value": "10.0.0.1"}], "new": [{"value": "10.0.0.2"}]}"#,
            &["\"deleted\"", "only"],
        ),
        (r#"{"removedIps": ["10.0.0.1"], "added": []}"#, &["\"removed\""]),
        (r#"[{"ip": "10.0.0.1", "action": "allow"}, {"ip": "10.0.0.2"}]"#, &["\"allow\""]),
        (r#"[["10.0.0.0", "10.0.0.9"]]"#, &["range"]),
        ("allow 10.0.0.1;\ndeny 10.0.0.0/8;\n", &["drop.txt:2", "\"allow\""]),
        ("src,dst\n10.0.0.1,10.0.0.9\n", &["drop.txt:2", "keep one column"]),
        ("10.0.0.0,10.0.0.9\n10.1.0.0,255.255.0.0\n", &["drop.txt:2", "could be a range"]),
        ("10.0.0.9,10.0.0.5\n", &["could be a range"]),
        ("198.51.100.7,203.0.113.9\n", &["could be a range"]),
        ("10.0.0.1,10.0.0.3,10.0.0.5\n10.0.0.7,10.0.0.9\n", &["drop.txt:2", "could be a range"]),
        ("10.0.0.1,seen by,10.0.0.9\n", &["keep one column"]),
        ("10.0.0.0 ; 10.0.0.255\n", &["comment"]),
        ("10.0.0.0,24\n10.0.2.0,23\n", &["drop.txt:1", "address/length"]),
        ("10.0.0.0,10.0.0.300,ZZ\n", &["10.0.0.300"]),
        ("add bad 10.0.0.1\nadd good 10.0.0.2\n", &["drop.txt:2", "another set"]),
        ("add bad 10.0.0.1 timeout 600\n", &["timeout", "--for"]),
    ];
    rows.iter().for_each(|(list, words)| assert_says(&read(list, &[]).expect_err(list), words));
    assert_eq!(denied(replay_with("max-removed = '100%'", "# nothing today\n")), [false; 4]);
    replay_with("max-removed = '100%'", "Too Many Requests").fails(2, &["no address"]);
}

#[test]
fn a_list_that_is_cut_short_or_would_be_misread_is_refused() {
    let rows: [(&str, &[&str]); 20] = [
        ("10.0.0.0/24\n10.0.1.0/24\n203.0.113.0", &["drop.txt:3", "cut short"]),
        ("10.0.0.0,10.0.0.9\n10.0.1.7,10.0", &["drop.txt:2", "cut short"]),
        ("a|NL|ipv4|10.0.0.0|25", &["not a whole row"]),
        ("10.0.0.0/24,\"Some na", &["not closed"]),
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
        if reader.add_list(&list[..end], "drop.txt", &Reading::default()).is_ok() {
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
