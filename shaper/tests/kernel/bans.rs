//! Bans as their rules and their table change, and what `why` says of an address.

use std::net::Ipv4Addr;

use crate::support::frames::{plain, udp};
use crate::support::*;
use crate::trials::trial;

const BANNING: &str = "rate = '1/day'\nburst = 1\nban-after = 1\nban-for = '1h'";

/// Makes each of some sources earn a ban, if the table admits it.
fn offend(lab: &Lab, first: u32, count: u32) {
    lab.passes((first..first + count).flat_map(|n| vec![plain(Ipv4Addr::from_bits(n)); 3]));
}

fn bans(lab: &Lab) -> usize {
    lab.stats()["bans"].as_array().unwrap().len()
}

#[test]
#[ignore = "needs root, iproute2"]
fn bans_end_with_their_rule_however_it_ends() {
    let lab = Lab::new();
    feed("shaper attach lab0 --max-sources 1024 --config -", format!("[rules.a]\n{BANNING}")).ok();
    offend(&lab, 0x0b00_0000, 4000);
    assert_eq!(bans(&lab), 768);
    let endings = [
        format!("[rules.b]\n{BANNING}"),
        format!("[rules.b]\n{BANNING}\nipv4-prefix = 31"),
        format!("[rules.default]\n{BANNING}"),
    ];
    for (round, policy) in (1..).zip(endings) {
        feed("shaper apply lab0 -", &policy).ok();
        assert_eq!(bans(&lab), 0, "{policy}");
        assert_eq!(lab.passes([plain("11.0.0.1")]), 1, "{policy}");
        // A full table takes a second or more to turn over.
        eventually("bans have taken the place of the old ones", || {
            offend(&lab, 0x0b00_0000 + (round << 16), 4000);
            bans(&lab) == 768
        });
    }
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn bans_made_while_the_table_is_resized_stay() {
    let lab = Lab::new();
    let policy = format!("[rules.default]\n{BANNING}");
    feed("shaper attach lab0 --max-sources 65536 --config -", policy).ok();
    offend(&lab, 0x0b00_0000, 1);
    let mut resizing = Background::quiet("shaper attach lab0 --max-sources 131072");
    let mut count = 1;
    while resizing.0.try_wait().unwrap().is_none() && count < 10_000 {
        // An offence that straddles the switch is split between the two tables.
        lab.passes_of(6, plain(Ipv4Addr::from_bits(0x0b00_0000 + count)));
        count += 1;
        sleep(if is_emulated() { 0.02 } else { 0.001 });
    }
    assert!(resizing.0.wait().unwrap().success());
    assert_eq!(lab.stats()["table"]["capacity"], 131_072);
    assert!(count > 20);
    assert_eq!(bans(&lab), count as usize);
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_smaller_table_keeps_room_for_others_and_says_how_many_bans_it_lost() {
    let lab = Lab::new();
    let policy = format!("[rules.default]\n{BANNING}");
    feed("shaper attach lab0 --max-sources 16384 --config -", policy).ok();
    offend(&lab, 0x0b00_0000, 1000);
    assert_says(&run("shaper attach lab0 --max-sources 256").err, &["no room for 808 bans"]);
    assert_eq!((bans(&lab), lab.passes_of(5, plain(OFFENDER))), (192, 1));
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn a_ban_comes_back_from_a_trial_in_which_its_source_was_silent() {
    let lab = Lab::new();
    ok("shaper attach lab0 --max-sources 1024 --rate 1/day --burst 3 --ban-after 1 --ban-for 1h");
    assert_eq!(lab.passes_of(5, plain(OFFENDER)), 3);
    ok(&format!("shaper unban lab0 {OFFENDER} {}", trial()));
    eventually("the ban is back", || bans(&lab) == 1);
    assert_eq!(lab.passes_of(3, plain(OFFENDER)), 0);

    // Its ban is of no account to an address that another rule takes.
    ok(&format!("shaper set lab0 --source {OFFENDER} --rate 5pps"));
    assert_eq!(run(&format!("shaper why lab0 {OFFENDER} --json")).json()["state"], "limited");
}

#[test]
#[ignore = "needs root, iproute2"]
fn why_owns_up_to_losses_that_are_on_no_source_s_record() {
    let lab = Lab::new();
    let (why, frame) = (|it| ok(&format!("shaper why lab0 {it}")), udp(1, 9).from("10.0.0.1"));
    let frame = frame.to("192.0.2.80").ethernet();
    for per in ["interface", "destination"] {
        ok(&format!("shaper attach lab0 --per {per} --rate 1/day --burst 2"));
        assert_eq!(lab.passes_of(5, frame.clone()), 2);
        assert_says(&why("10.0.0.1"), &["may have lost packets", &format!("counts by {per}")]);
    }
    assert!(!why("192.0.2.80").contains("shaper allow"));
    ok("shaper set lab0 --rule late --source 10.0.0.1 --rate 5pps --suspended");
    assert_eq!(lab.passes([frame.clone()]), 0);
    ok(why("10.0.0.1").lines().last().unwrap());
    assert_eq!(lab.passes([frame]), 1);
    ok("shaper set lab0 --rule late --drop --rate none");
    assert_says(&why("10.0.0.1"), &["rule late drops all"]);
}

#[test]
#[ignore = "needs root, iproute2"]
fn why_names_what_holds_an_address_and_its_last_line_frees_it() {
    let lab = Lab::new();
    let policy = format!(
        "deny = ['10.3.0.0/16']\n[rules.default]\nrate = '1kpps'\n[rules.dns]\nport = 53\n{BANNING}
        [rules.near]\nsource = '10.0.0.0/8'\nport = 22\nrate = '7pps'
        [rules.far]\nsource = '172.16.0.0/12'\nrate = '9pps'"
    );
    feed("shaper attach lab0 --config -", policy).ok();
    ok("shaper deny lab0 10.1.0.1 --list feed --for 1h");
    ok("shaper deny lab0 10.2.0.1 2001:db8::/32");
    let query = |source| udp(1, 53).from(source).ethernet();
    assert_eq!(lab.passes_of(5, query("10.0.0.1")), 1);

    let why = run("shaper why lab0 10.0.0.1 --json").json();
    let names: Vec<_> = why["rules"].as_array().unwrap().iter().map(|rule| &rule["name"]).collect();
    assert_eq!(names, ["near", "dns", "default"]);
    assert_eq!([&why["state"], &why["sources"][0]["standing"]], ["banned", "new"]);
    assert_eq!(packets(&why["sources"][0]), [1, 4]);
    assert_eq!(run("shaper why lab0 172.16.0.1 --json").json()["rules"][0]["name"], "far");

    for (address, words) in [
        ("10.0.0.1", ["is banned by rule dns for", "dropped for: source_rate", "shaper unban"]),
        ("10.1.0.1", ["is denied", "in deny list feed for", "--list feed --remove"]),
        ("10.2.0.1", ["is denied", "in deny until it is removed", "10.2.0.1 --remove"]),
        ("10.3.0.1", ["is denied", "10.3.0.0/16 is in the policy's deny", "edit the policy file"]),
        ("2001:db8::1", ["is denied", "2001:db8::/32 is in deny", "shaper allow"]),
    ] {
        assert_eq!(lab.passes([query(address)]), 0);
        let answer = ok(&format!("shaper why lab0 {address}"));
        assert_says(&answer, &words);
        ok(answer.lines().last().unwrap());
        assert_eq!(lab.passes([query(address)]), 1, "{answer}");
    }
    assert_says(&ok("shaper why lab0 ::ffff:10.3.0.1"), &["is allowed", "needs no freeing"]);
    assert_says(
        &ok("shaper why lab0 10.0.0.1"),
        &["has lost 5 packets", "rate = \"7pps\"", "ask again, raise rate in rule dns."],
    );
    assert_says(&ok("shaper why lab0 10.2.0.1"), &["Earlier, 10.2.0.1 under deny", "no freeing"]);
    let lost = 1500 - lab.passes_of(1500, udp(1, 22).from("10.0.0.3").ethernet());
    let count = format!("has lost 1,{:03} packets", lost - 1000);
    assert_says(&ok("shaper why lab0 10.0.0.3"), &[&count]);
    ok("shaper set lab0 --rule ntp --port 123 --rate 1kpps --subnet-rate 1/day");
    let neighbours = (1..=200).map(|n| udp(1, 123).from(format!("10.4.0.{n}")).ethernet());
    assert!(lab.passes(neighbours) < 200);
    assert_says(&ok("shaper why lab0 10.4.0.200"), &["raise subnet-rate in rule ntp."]);
    assert_says(&ok("shaper why lab0 10.0.0.2"), &["has lost 0 packets", "needs no freeing"]);
    ok("shaper set lab0 --rule plan --source 10.5.0.1,10.5.0.9 --shared --rate 1/day --burst 1");
    assert_eq!(lab.passes(["10.5.0.1", "10.5.0.9"].map(query)), 1);
    assert_says(
        &ok("shaper why lab0 10.5.0.9"),
        &["10.5.0.1 under plan: 1 packets passed, 1 dropped", "all its addresses together"],
    );
    assert!(!ok("shaper why lab0 10.0.0.3").contains("together"));
    feed("shaper apply lab0 -", "allow = '10.3.0.1'").ok();
    let applied = feed("shaper apply lab0 -", "[rules.default]");
    assert_says(&applied.err, &["10.3.0.1 is still allowed"]);
    run("shaper why lab0 10.0.0.0/8").fails(2, &["invalid IP address"]);
}
