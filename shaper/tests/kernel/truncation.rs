//! `dns-truncate`. `production/visitors.rs` tries it with NSD and Unbound.

use std::io::Write;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};

use crate::support::frames::*;
use crate::support::lab::MODES;
use crate::support::web::query;
use crate::support::*;

#[test]
#[ignore = "needs root, iproute2"]
fn only_a_well_formed_query_is_answered_and_never_with_more() {
    let lab = Lab::new();
    lab.open_the_way_out();
    let frame = |from: &str, payload: &[u8], tags| {
        let ip = datagram(999, 53, payload).from(from).to(if from.contains(':') {
            "2001:db8:1::1"
        } else {
            "192.0.2.254"
        });
        let mut frame = (0..tags).fold(ip, |it, _| it.vlan(0x8100)).ethernet();
        frame[..6].copy_from_slice(&[2, 0, 0, 0, 0, 9]);
        frame
    };
    let answer_to = |frame: &[u8]| {
        (&lab.wire.tap.queues[0]).write_all(frame).unwrap();
        sleep(0.02);
        lab.all_sent().find(|answer| answer[..6] == frame[6..12])
    };
    let (longest, deepest) =
        (vec!["x".repeat(63); 3].join(".") + "." + &"y".repeat(61), ["a"; 127].join("."));
    let (mut answers, good) = (0, query("www.test"));
    for mode in MODES {
        // An answer must not meet the limit on what goes out, which a forger could use up.
        ok(&format!(
            "shaper attach lab0 --mode {mode} --port 53 --shared --rate 1/day --burst 1 --out-rate 1/day --out-burst 1 --dns-truncate"
        ));
        lab.wire
            .tap
            .queues
            .iter()
            .take(usize::from(answers == 0))
            .for_each(|_| drop(answer_to(&frame("10.0.0.1", b"", 0))));
        for (from, tags, name) in [
            ("10.0.0.1", 0, "a.test"),
            ("10.0.0.1", 2, &longest),
            ("2001:db8::7", 0, &deepest),
            ("2001:db8::7", 1, "ab.test"),
        ] {
            let (asked, question) = (query(name), 12 + name.len() + 6);
            let answer = answer_to(&frame(from, &asked, tags))
                .unwrap_or_else(|| panic!("no answer to {from} behind {tags} tags in {mode} mode"));
            let SlicedPacket {
                net: Some(ip),
                transport: Some(TransportSlice::Udp(udp)),
                link_exts,
                ..
            } = SlicedPacket::from_ethernet(&answer).unwrap()
            else {
                panic!("{answer:02x?} is not UDP");
            };
            let (to, checksum) = match ip {
                NetSlice::Ipv4(ip) => (
                    ip.header().destination_addr().to_string(),
                    udp.to_header().calc_checksum_ipv4(&ip.header().to_header(), udp.payload()),
                ),
                NetSlice::Ipv6(ip) => (
                    ip.header().destination_addr().to_string(),
                    udp.to_header().calc_checksum_ipv6(&ip.header().to_header(), udp.payload()),
                ),
                NetSlice::Arp(_) => panic!("ARP has no UDP"),
            };
            assert_eq!(
                (&*to, udp.destination_port(), udp.checksum(), link_exts.len()),
                (from, 999, checksum.unwrap(), tags),
                "{mode}"
            );
            assert_eq!(
                udp.payload(),
                [&asked[..2], &[0x83, 0, 0, 1, 0, 0, 0, 0, 0, 0], &asked[12..question]].concat()
            );
            answers += 1;
        }
        let altered = |place: usize, byte| [&good[..place], &[byte], &good[place + 1..]].concat();
        // A response, an update, two questions, a record, a pointer, half a question, and a name that is too long.
        for bad in [
            altered(2, 0x81),
            altered(2, 0x28),
            altered(5, 2),
            altered(7, 1),
            altered(12, 0xc0),
            good[..24].to_vec(),
            query(&format!("{longest}y")),
        ] {
            assert_eq!(answer_to(&frame("10.0.0.1", &bad, 0)), None, "{bad:02x?} in {mode} mode");
        }
    }
    assert_eq!(
        (&lab.stats()["truncated"], packets(entry(&lab.stats()["rules"], "name", "main"))),
        (&answers.into(), [1, 33])
    );
}

/// A forger under the rate gets no truncated answer, so its victim's real ones must not be dropped either.
#[test]
#[ignore = "needs root, iproute2"]
fn the_recipe_lets_out_the_largest_answers_to_all_queries_that_it_lets_in() {
    let lab = Lab::new();
    lab.open_the_way_out();
    feed("shaper attach lab0 --config -", recipe("dns")).ok();
    let server = std::net::UdpSocket::bind("0.0.0.0:53").unwrap();
    for answer in 0..250 {
        let _ = server.send_to(&[0; 1472], (OFFENDER, 999));
        sleep(if answer < 48 { 0.0 } else { 0.005 });
    }
    assert_eq!(lab.sent().len(), 250);
}
