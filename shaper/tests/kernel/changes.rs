//! Changing rules on a running attachment.

use crate::support::frames::{plain, udp};
use crate::support::*;

const POLICY: &str = include_str!("../fixtures/format-1/policy.toml");

#[test]
#[ignore = "needs root"]
fn show_piped_into_apply_changes_nothing() {
    let _lab = Lab::new();
    feed("shaper attach lab0 --config -", POLICY).ok();
    ok("shaper deny lab0 192.0.2.99 --for 1h --list fail2ban");
    let shown = ok("shaper show lab0");
    assert_says(&shown, &["# deny 192.0.2.99 in list fail2ban for "]);
    for policy in [&shown, POLICY] {
        let applied = feed("shaper apply lab0 -", policy);
        assert_eq!((applied.code, applied.out + &applied.err), (Some(0), String::new()));
    }
}

#[test]
#[ignore = "needs root, iproute2"]
fn apply_prints_what_changed_and_a_bad_file_changes_nothing() {
    let lab = Lab::new();
    ok("shaper attach lab0 --source 192.0.2.0/24 --rate 1pps");
    let (before, folder) = (ok("shaper show lab0"), Folder::new());
    let policy =
        folder.write("policy.toml", "deny-files = ['drop.txt']\n[rules.default]\nrate = '9pps'\n");
    folder.write("drop.txt", "198.51.100.66\nnonsense\n");
    run(&format!("shaper apply lab0 {policy}"))
        .fails(2, &["policy.toml:1", "drop.txt:2", "nonsense"]);

    folder.write("drop.txt", "198.51.100.66\n");
    let checked = ok(&format!("shaper apply lab0 {policy} --check"));
    assert_says(
        &checked,
        &[
            "added to deny: 198.51.100.66",
            "removed rule 192.0.2.0/24",
            "rate was none",
            "rate = \"9pps\"",
        ],
    );
    assert_eq!((ok("shaper show lab0"), lab.passes([plain(OFFENDER)])), (before, 1));
    assert_eq!(
        (ok(&format!("shaper apply lab0 {policy}")), lab.passes([plain(OFFENDER)])),
        (checked, 0)
    );
}

#[test]
#[ignore = "needs root"]
fn set_changes_only_the_given_fields() {
    let _lab = Lab::new();
    ok("shaper attach lab0 --rate 100pps --burst 7 --total-rate 1Mpps");
    assert_says(&ok("shaper set lab0 --rate 200pps"), &["200pps", "burst = 7\n", "total-rate"]);
    let to_bits = run("shaper set lab0 --rate 8mbit --total-rate none");
    assert_says(&to_bits.err, &["note: burst 7 is cleared"]);
    assert_says(&to_bits.ok(), &["burst = \"250kB\"  # default"]);
    assert_eq!(ok("shaper show lab0"), "[rules.default]\nrate = \"8mbit\"\n");

    ok("shaper set lab0 --total-rate 1Mpps");
    assert_says(
        &run("shaper set lab0 --rule dns --port 53 --rate 5pps").err,
        &["out from under the total-rate of rule default"],
    );
    assert_says(&run("shaper unset lab0 default").err, &["later fragments"]);
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn what_was_spent_stays_spent_and_refills_at_the_new_rate() {
    let lab = Lab::new();
    ok("shaper attach lab0 --rate 1/hour --burst 10");
    ok("shaper set lab0 --rule other --port 53 --rate 1/hour --burst 1");
    let other = || udp(1, 53).from(BYSTANDER).ethernet();
    assert_eq!((lab.passes_of(6, plain(OFFENDER)), lab.passes([other()])), (6, 1));
    ok("shaper set lab0 --rate 2/hour");
    assert_eq!(lab.passes_of(9, plain(OFFENDER)), 4);
    ok("shaper set lab0 --rate 1000pps");
    sleep(0.005);
    assert_eq!((lab.passes([plain(OFFENDER)]), lab.passes([other()])), (1, 0));

    // A bucket that shrinks is empty, and not in debt for hours.
    ok("shaper set lab0 --rate 1/hour --burst 900");
    assert!(lab.passes_of(1000, plain(OFFENDER)) >= 890);
    ok("shaper set lab0 --rate 10pps --burst 2");
    sleep(0.3);
    assert!((2..5).contains(&lab.passes_of(5, plain(OFFENDER))));
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_rule_keeps_its_counters_with_its_name_and_totals_never_go_back() {
    let lab = Lab::new();
    ok("shaper attach lab0 --rule a --port 9 --rate 1/day");
    lab.passes_of(8, plain(OFFENDER));
    feed("shaper apply lab0 -", "[rules.a]\nport = '9-10'\nrate = '2/day'\n[rules.z]\nport = 1")
        .ok();
    assert_eq!(packets(entry(&lab.stats()["rules"], "name", "a")), [5, 3]);
    ok("shaper unset lab0 a");
    ok("shaper set lab0 --rule b --port 9 --rate 1/day");
    assert_eq!(lab.passes_of(6, plain(OFFENDER)), 5);
    let stats = lab.stats();
    assert_eq!((packets(entry(&stats["rules"], "name", "b")), packets(&stats)), ([5, 1], [10, 4]));
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn a_ban_lapses_or_is_lifted_and_drops_do_not_prolong_it() {
    let lab = Lab::new();
    ok("shaper attach lab0 --rate 1/day --burst 2 --ban-after 3 --ban-for 1h");
    assert_eq!(lab.passes_of(10, plain(OFFENDER)), 2);
    let stats = lab.stats();
    assert_eq!([&stats["drop_reasons"]["source_rate"], &stats["drop_reasons"]["banned"]], [3, 5]);
    assert!(
        (3500.0..=3600.0)
            .contains(&entry(&stats["bans"], "source", OFFENDER)["expires_in"].as_f64().unwrap())
    );
    ok("shaper set lab0 --rate 1000pps --ban-after none");
    assert_eq!((lab.passes([plain(OFFENDER)]), lab.passes([plain(BYSTANDER)])), (0, 1));
    assert_says(&ok("shaper unban lab0 198.51.100.64/26"), &["lifted 1 ban"]);
    assert_eq!(lab.passes_of(2, plain(OFFENDER)), 2);

    ok("shaper set lab0 --rate 10pps --ban-after 3 --ban-for 2s");
    lab.passes_of(10, plain(CLIENTS));
    assert_eq!(lab.passes([plain(CLIENTS)]), 0);
    eventually("the ban lapses under fire", || lab.passes([plain(CLIENTS)]) == 1);
}
