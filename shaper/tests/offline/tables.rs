//! Tables of rules, as spreadsheets save them.

use shaper::internals::{Rules, parse_policy};

use crate::policy;
use crate::support::frames::{pcap, plain};
use crate::support::*;

pub const CLEAN: &str = "\
rule,source,shared,rate,out-rate,queue
c-1001,\"100.64.0.11, 2001:db8:100::/56\",true,20mbit,100mbit,auto
c-1002,100.64.0.12,,\"50pps, 1.5mbit\",,
default,,,1mbit,,
";

/// The rules of a policy with one of its own, and this entry in `rule-files`.
pub fn read_as(entry: &str, table: &str) -> Result<Rules, String> {
    let text = format!("rule-files = {entry}\n[rules.office]\nsource = '10.0.0.0/8'");
    let read = parse_policy(&text, "policy.toml", |name, included| included.read(table, name));
    read.map(|(policy, _)| policy.rules).map_err(|error| format!("{error:#}"))
}

fn read(table: &str) -> Result<Rules, String> {
    read_as("'plans.csv'", table)
}

#[test]
fn a_table_as_people_save_it_gives_the_rules_that_toml_would() {
    let expected = policy(
        "rules.office.source = '10.0.0.0/8'
         rules.default.rate = '1mbit'
         rules.c-1002 = { source = '100.64.0.12', rate = ['50pps', '1.5mbit'] }
         [rules.c-1001]
         source = ['100.64.0.11', '2001:db8:100::/56']
         shared = true
         rate = '20mbit'
         out-rate = '100mbit'
         queue = 'auto'",
    );
    let with = |delimiter| CLEAN.replace(", ", "&").replace(',', delimiter).replace('&', ", ");
    for table in [
        CLEAN.into(),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\r\n\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",,\n,,,,,,,\n"),
        CLEAN.replace(", ", "\n").replace(",true,", ", TRUE ,").replace("auto", "Auto"),
        CLEAN.replace("rule,source", "RULE, Source").replace("out-rate", "Out Rate"),
        CLEAN.replace(",,\n", "\n"),
        format!("Plans, December 2026,,,,\n,,,,,\n\n{CLEAN}"),
        format!("sep=;\n{}", with(";").replace('"', "")),
        with("\t"),
    ] {
        assert_eq!(read(&table).unwrap(), expected.as_ref().unwrap().rules, "{table}");
    }
}

#[test]
fn a_bad_table_names_its_file_row_and_column() {
    let refusals: [(String, &[&str]); 20] = [
        (CLEAN.replace("100mbit", "100"), &["plans.csv: row 2, column 5 (out-rate)", "no unit"]),
        (
            CLEAN.replace(", ", "\n").replace("\nd", "\r\n\r\nd").replace("1mbit", "x"),
            &["row 5, column 4"],
        ),
        (CLEAN.replace("1.5", "1,5"), &["row 3, column 4", "1.5"]),
        (
            CLEAN.replace("\"100.64.0.11, 2001:db8:100::/56\"", "100.64.0.11,::1"),
            &["row 2, column 3"],
        ),
        (CLEAN.replace("auto", "auto,gold"), &["row 2, column 7", "no header"]),
        (CLEAN.replace("out-rate", "outrate"), &["row 1, column 5", "did you mean \"out-rate\""]),
        (CLEAN.replace("out-rate", "Rate"), &["row 1, column 5", "twice"]),
        (CLEAN.replace("c-1002", "c-1001"), &["row 3, column 1", "written twice"]),
        (CLEAN.replace("c-1002", ""), &["row 3, column 1", "no name"]),
        (CLEAN.replace("c-1002", "office"), &["office is written twice"]),
        (CLEAN.replace("1mbit,,\n", ""), &["row 4", "cut short"]),
        (format!("c-7,100.64.0.7,,1mbit\n{CLEAN}"), &["row 1", "above the header"]),
        (CLEAN.replace("rule,", "name,"), &["plans.csv", "no header"]),
        (format!("{CLEAN}Total,,,\n"), &["row 5", "every address"]),
        ("rule,rate,source\na,1pps,10.2.0.0/2\n".into(), &["row 2, column 3", "cut short"]),
        ("rule,rate,source\na,1pps,192.0.0.0/2".into(), &["row 2", "cut short"]),
        ("rule,source,rate,out-rate\na,::1,1pps,2pps\nb,::2,1pps,".into(), &["row 3", "cut short"]),
        ("rule,rate,source\na,1pps,10.2.0.0".into(), &["row 2", "cut short"]),
        ("rule;source;rate\na;::1;1.500pps\n".into(), &["row 2, column 3", "two ways"]),
        ("rule,port,rate\na,53,1pps\nb,53,2pps\n".into(), &["row 2", "row 3", "never act"]),
    ];
    for (table, words) in refusals {
        assert_says(&read(&table).expect_err(&table), words);
    }
    assert_says(&read(" \r\n").unwrap_err(), &["plans.csv is empty"]);
}

#[test]
fn rules_may_share_an_address_if_each_can_act_or_if_show_wrote_them() {
    let table =
        "rule,source,port,rate,drop\na,::/64,,1pps,\nb,::1,,2pps,\nc,::1,53,3pps,\nd,::1,,,true\n";
    assert_eq!(read(table).unwrap().len(), 6);
    let shown = "[rules.a]\nsource = '::1'\n[rules.b]\nsource = '::1'\n[rules.Total]\n";
    assert_eq!(policy(shown).unwrap().rules.len(), 4);
}

#[test]
fn a_table_lies_beside_its_policy_in_any_encoding() {
    let folder = Folder::new();
    let policy = folder.write("policy.toml", "rule-files = ['plans.csv']");
    let marked = format!("\u{feff}{CLEAN}");
    for bytes in [marked.encode_utf16().flat_map(u16::to_le_bytes).collect(), marked.into_bytes()] {
        folder.write("plans.csv", bytes);
        let line = format!("shaper replay - --json --config {policy}");
        let report = feed(&line, pcap([(0, plain("100.64.0.12"))])).json();
        assert_eq!(report["sources"][0]["rule"], "c-1002");
    }
}
