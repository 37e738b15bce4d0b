//! `allow` and `deny`.

use std::net::Ipv4Addr;

use shaper::internals::{Attachment, clock};
use shaper_common::abi::ActiveSlot;

use crate::support::frames::plain;
use crate::support::*;

#[test]
#[ignore = "needs root, iproute2"]
fn entries_are_a_layer_that_apply_and_attach_keep() {
    let lab = Lab::new();
    ok("shaper attach lab0");
    ok("shaper deny lab0 198.51.100.0/24 2001:db8::/32");
    ok("shaper allow lab0 198.51.0.0-198.51.100.9");
    feed("shaper apply lab0 -", "deny = ['203.0.113.1']").ok();
    ok("shaper attach lab0 --rate 100pps");
    assert_eq!(
        ["198.51.100.9", "198.51.100.10", "2001:db8::1", "203.0.113.1"]
            .map(|source| lab.passes([plain(source)])),
        [1, 0, 0, 0]
    );
    assert_says(
        &run("shaper deny lab0 198.51.100.66 --remove").err,
        &["still covered by 198.51.100.0/24"],
    );
    ok("shaper deny lab0 198.51.100.0/24 10.0.0.1 --remove");
    assert_eq!(lab.passes([plain(OFFENDER)]), 1);
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_named_list_is_swapped_whole_and_alone() {
    let lab = Lab::new();
    ok("shaper attach lab0");
    ok("shaper deny lab0 10.0.0.1");
    let passing = || ["10.0.0.1", "10.0.0.2", "10.0.0.3"].map(|source| lab.passes([plain(source)]));
    feed("shaper deny lab0 --list feed --file -", "10.0.0.1\n10.0.0.2 ; SBL1\n").ok();
    assert_eq!(passing(), [0, 0, 1]);
    feed("shaper deny lab0 --list feed --replace --file -", "10.0.0.3\n10.0.0.300\n")
        .fails(2, &["standard input:2"]);
    assert_eq!(passing(), [0, 0, 1]);
    feed("shaper deny lab0 --list feed --replace --file -", "10.0.0.3\n").ok();
    assert_eq!(passing(), [0, 1, 0]);
    ok("shaper deny lab0 --list feed --remove");
    assert_eq!(passing(), [0, 1, 1]);
}

#[test]
#[ignore = "needs root, iproute2"]
fn the_command_that_frees_an_address_keeps_the_interface_s_name_as_one_word() {
    let _lab = Lab::new();
    let name = "a;b'$c";
    ok(&format!("ip tuntap add {name} mode tap"));
    ok(&format!("shaper attach {name} --max-sources 1024"));
    ok(&format!("shaper deny {name} 10.0.0.1"));
    let why = || run(&format!("shaper why {name} 10.0.0.1 --json")).json();
    let mut shell = command("sh -c");
    shell.arg(why()["free"].as_str().unwrap().replacen("shaper", SHAPER, 1));
    finish(shell, b"").ok();
    assert_eq!(why()["state"], "unlimited");
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn timed_entries_lapse_with_no_daemon() {
    let lab = Lab::new();
    ok("shaper attach lab0");
    ok("shaper deny lab0 10.0.0.0/8 2001:db8::/32 --for 1h");
    ok("shaper deny lab0 192.0.2.1");
    let passing =
        || ["10.0.0.1", "192.0.2.1", "2001:db8::1"].map(|source| lab.passes([plain(source)]));
    assert_eq!(passing(), [0, 0, 0]);
    ok("shaper allow lab0 10.0.0.1 192.0.2.0/24 --for 3s");
    assert_eq!(passing(), [1, 1, 0]);
    ok("shaper deny lab0 2001:db8::/32 --for 1s");
    eventually("the entries lapse", || passing() == [0, 0, 1]);
    assert!(!ok("shaper show lab0").contains("# allow"));
}

#[test]
#[ignore = "needs root, iproute2"]
fn long_lists_match_exactly_their_prefixes() {
    let lab = Lab::new();
    ok("shaper attach lab0");
    let ipv4 = |n: u32| Ipv4Addr::from_bits(0x0b00_0000 + n * 4099);
    let list: String =
        (0..20_000).map(|n| format!("{}\n2001:db8:{n:x}::2/127\n", ipv4(n))).collect();
    feed("shaper deny lab0 --file -", list).ok();
    let sample = || (0..20_000).step_by(97).chain([19_999]);
    assert_eq!(
        lab.passes(sample().flat_map(|n| [plain(ipv4(n)), plain(format!("2001:db8:{n:x}::3"))])),
        0
    );
    let neighbours = sample().flat_map(|n| {
        [plain(Ipv4Addr::from_bits(ipv4(n).to_bits() + 1)), plain(format!("2001:db8:{n:x}::4"))]
    });
    assert_eq!(lab.passes(neighbours), 2 * sample().count());
}

#[test]
#[ignore = "needs root, iproute2"]
fn one_more_entry_leaves_long_lists_as_they_are_compiled_and_is_a_lasting_entry_like_any() {
    let lab = Lab::new();
    ok("shaper attach lab0");
    let list: String =
        (0..20_000).map(|n| format!("{}\n", Ipv4Addr::from_bits(n * 4099))).collect();
    feed("shaper deny lab0 --list feed --file -", list).ok();
    let long_lists = || {
        let attachment = Attachment::open("lab0").unwrap();
        let head = attachment.store.head();
        head.documents[ActiveSlot(head.active.get()).at(clock::now())].get()[1].map_id
    };
    let before = long_lists();
    ok("shaper deny lab0 192.0.2.1 192.0.2.2 --list jail");
    assert_eq!(long_lists(), before);
    let passes = || ["192.0.2.1", "192.0.2.2", "0.0.16.3"].map(|from| lab.passes([plain(from)]));
    assert_eq!(passes(), [0, 0, 0]);
    assert_says(&ok("shaper show lab0"), &["# deny 192.0.2.1 in list jail\n"]);
    ok("shaper deny lab0 192.0.2.1 --list jail --remove");
    assert_eq!((passes(), long_lists()), ([1, 0, 0], before));
    ok("shaper deny lab0 --list feed --replace");
    assert_eq!(passes(), [1, 0, 1]);
    ok("shaper deny lab0 --list jail --replace");
    assert_eq!(passes(), [1, 1, 1]);
}

#[test]
#[ignore = "needs root, iproute2"]
fn one_command_keeps_a_port_to_one_country_of_a_file() {
    let (lab, folder) = (Lab::new(), Folder::new());
    let rows = "10.0.0.0,10.0.0.127,NL\n10.0.0.128,10.0.0.255,DE\n2001:db8::,2001:db8::ffff,NL\n";
    let file = folder.write("countries.csv", rows);
    ok("shaper attach lab0 --max-sources 1024");
    let set =
        format!("shaper set lab0 --rule abroad --protocol udp --drop --except-files {file} --only");
    run(&format!("{set} FR")).fails(2, &["no entry with \"FR\""]);
    ok(&format!("{set} nl"));
    let passes = || {
        ["10.0.0.1", "2001:db8::1", "10.0.0.200", "11.0.0.1", "2001:db9::1"]
            .map(|it| lab.passes_of(9, plain(it)))
    };
    assert_eq!(passes(), [9, 9, 0, 0, 0]);
    ok("shaper set lab0 --source 12.0.0.1 --rate 1pps");
    assert_eq!(passes(), [9, 9, 0, 0, 0]);
    ok("shaper set lab0 --rule abroad --except-files none");
    assert_eq!(passes(), [0; 5]);
}
