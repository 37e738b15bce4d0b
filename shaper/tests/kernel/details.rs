//! Rules with details and with `drop`, on every path through the programs.

use shaper::internals::Mode;

use crate::support::Lab;
use crate::support::frames::*;
use crate::support::rig::Rig;

#[test]
#[ignore = "needs root"]
fn each_detail_is_found_behind_options_extensions_and_tags() {
    let _lab = Lab::new();
    // A rule's match, a payload for IP that has it, and one that just misses it.
    let query = b"\xff\xff\xff\xffTSource";
    let cases = [
        ("payload = 'ffffffff54'", datagram(1, 9, query), datagram(1, 9, &query[1..])),
        (
            "payload = 'ffffffff54536f75'",
            segment([1, 9], ACK, &SYN_OPTIONS, query),
            segment([1, 9], ACK, &[], &query[..7]),
        ),
        ("payload = '0700'", segment([1, 9], ACK, &[], &[7, 0]), segment([1, 9], ACK, &[], &[7])),
        ("payload = '0700'", datagram(1, 9, &[7, 0]), datagram(1, 9, &[7]).padded(20)),
        ("tcp-flags = 'ack,!psh'", tcp(1, 9, ACK | SYN), tcp(1, 9, ACK | 0x08)),
        ("tcp-flags = '!syn'", tcp(1, 9, 0), udp(1, 9)),
        ("icmp-type = 'echo-request'", other(1, &[8]).padded(8), other(1, &[128]).padded(8)),
        ("icmp-type = 'echo-request'", icmpv6(128), icmpv6(8)),
        ("length = '1000-65535'", udp(1, 9).padded(980), udp(1, 9).padded(900)),
    ];
    let shapes: [fn(Layer) -> Layer; 7] = [
        |it| it.from("10.0.0.1"),
        |it| it.from("2001:db8::1"),
        |it| it.ip("10.0.0.1", 64, 3, 0),
        |it| it.extension(60).extension(0).from("2001:db8::1"),
        |it| it.from("10.0.0.1").padded(1400).vlan(0x8100),
        |it| it.from("2001:db8::1").pppoe().vlan(0x8100).vlan(0x8100).vlan(0x88a8),
        |it| it.ip("10.0.0.1", 64, 0, 0x2000),
    ];
    let mut cases = Vec::from_iter(cases.map(|(rule, hit, miss)| {
        (rule, shapes.map(|shape| [hit.clone(), miss.clone()].map(shape)).to_vec())
    }));
    let (v4, v6) = (
        |ttl, offset| udp(1, 9).ip("10.0.0.1", ttl, 0, offset),
        |it: Layer| it.from("2001:db8::1"),
    );
    cases.push((
        "ttl = [3, '200-255']",
        vec![[v4(200, 0), v4(199, 0)], [udp(1, 9).ip("2001:db8::1", 3, 0, 0), v6(udp(1, 9))]],
    ));
    cases.push((
        "length = [46, 66]",
        vec![
            [v4(64, 0).padded(70), udp(1, 9).padded(20).from("10.0.0.1").padded(46)],
            [v6(udp(1, 9)), v6(udp(1, 9).padded(27))],
        ],
    ));
    let padded = tcp(1, 9, ACK).from("10.0.0.1").with(2, &[0, 28]);
    cases.push(("tcp-flags = 'ack'", vec![[tcp(1, 9, ACK).from("10.0.0.1"), padded]]));
    cases.push((
        "fragment = true",
        vec![
            [v4(64, 0x2000), v4(64, 0x4000)],
            [v4(64, 5), v4(64, 0)],
            [v6(udp(1, 9).ipv6_fragment(0)), v6(udp(1, 9).extension(60))],
            [v6(udp(1, 9).ipv6_fragment(5).extension(0)), v6(udp(1, 9))],
        ],
    ));
    for mode in [Mode::Native, Mode::Tc] {
        let mut rig = Rig::with_tick(mode, 4_000_000);
        for (rule, frames) in &cases {
            // Alone it is in the tables of bits, and with sources in a tree, before a narrower rule.
            for sources in [
                "",
                "source = ['10.0.0.0/8', '2001:db8::/32']\n[rules.'10.0.0.1']\nsource = '10.0.0.1'",
            ] {
                rig.apply(&format!("[rules.it]\ndrop = true\n{rule}\n{sources}"));
                // The second of each takes the first attempt, where it can.
                for (number, frames) in frames.iter().enumerate() {
                    let passes = [0, 0, 1, 1]
                        .map(|which| rig.passes(1 << 40, &frames[which].clone().ethernet()));
                    assert_eq!(
                        passes,
                        [false, false, true, true],
                        "{rule} {sources}: frames {number} in {mode} mode"
                    );
                }
            }
        }
        let reasons =
            serde_json::to_value(rig.store.report(0).unwrap()).unwrap()["drop_reasons"].take();
        assert_eq!(
            reasons["rule"],
            4 * cases.iter().map(|(_, frames)| frames.len()).sum::<usize>()
        );
        rig.apply("[rules.it]\ndrop = true\nport = 9\nmonitor = true");
        assert!(rig.passes(1 << 40, &plain("10.0.0.1")));
        assert_eq!(rig.store.report(0).unwrap().counts.would_drop.packets, 1);
    }
}
