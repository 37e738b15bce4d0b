//! Frames of every shape are charged to the right source under the right rule, in every mode.

use std::net::Ipv6Addr;
use std::time::Instant;

use crate::support::frames::*;
use crate::support::lab::MODES;
use crate::support::*;

const V4: &str = "198.51.100.1";
const V6: &str = "2001:db8:1::1";
const ROUTER: &str = "2001:db8:1::ffff";

fn in_every_mode(policy: &str, test: impl Fn(&Lab)) {
    for mode in MODES {
        let lab = Lab::new();
        feed(&format!("shaper attach lab0 --mode {mode} --config -"), policy).ok();
        test(&lab);
    }
}

#[test]
#[ignore = "needs root, iproute2"]
fn no_header_gives_a_source_a_second_bucket() {
    in_every_mode("[rules.default]\nrate = '1/day'\nburst = 2", |lab| {
        let inner = || udp(1, 9);
        let chain = |count| (0..count).fold(inner(), |layer, _| layer.extension(60));
        let shapes = |source| {
            let ip = || inner().from(source);
            let tags = |count| (0..count).fold(ip(), |layer, _| layer.vlan(0x8100));
            [
                ip(),
                tags(1),
                ip().vlan(0x8100).vlan(0x88a8),
                tags(3),
                tags(8),
                ip().pppoe(),
                ip().pppoe().vlan(0x8100),
                tcp(1, 2, SYN).from(source),
            ]
        };
        let ipv4 = [
            inner().ip(V4, 64, 10, 0),
            inner().ip(V4, 64, 0, 100),
            other(UDP.into(), &[]).from(V4).padded(46),
        ];
        let ipv6 = [
            chain(1),
            chain(20),
            inner().extension(51).extension(43).extension(0),
            inner().ipv6_fragment(0),
            inner().ipv6_fragment(9),
        ];
        let ipv6 = ipv6.map(|layer| layer.from("2001:db8:1::ffff"));
        for (source, frames) in [
            (V4, [&shapes(V4)[..], &ipv4].concat()),
            ("2001:db8:1::/64", [&shapes(V6)[..], &ipv6].concat()),
        ] {
            let frames: Vec<_> = frames.into_iter().map(Layer::ethernet).collect();
            assert_eq!(lab.passes(frames.clone()), 2);
            let stats = lab.stats();
            let counts = entry(&stats["sources"], "source", source);
            assert_eq!(packets(counts), [2, frames.len() as u64 - 2]);
            assert_eq!(counts["dropped"]["bytes"], frames[2..].iter().map(Vec::len).sum::<usize>());
        }
        assert_eq!(
            lab.passes([plain(BYSTANDER), plain("2001:db8:2::1"), plain("::ffff:198.51.100.1")]),
            3
        );
    });
}

/// A neighbour solicitation of some length, for the address [`ROUTER`].
fn solicitation(length: usize) -> Layer {
    let target = ROUTER.parse::<Ipv6Addr>().unwrap().octets();
    other(58, &[&[135, 0, 0, 0, 0, 0, 0, 0][..], &target].concat()).padded(length)
}

#[test]
#[ignore = "needs root, iproute2"]
fn arp_and_real_discovery_pass_a_list_and_its_imitations_do_not() {
    in_every_mode(&format!("deny = ['::/128', 'fe80::/10', '{V6}']"), |lab| {
        const GROUP: &str = "ff02::1:ff00:1";
        let spared = [
            other(0x0806, &[0; 46]),
            other(0x8847, &udp(1, 9).from(V4).bytes),
            solicitation(32).ip(V6, 255, 0, 0).to(GROUP),
            solicitation(32).ip(V6, 255, 0, 0).to(ROUTER),
            solicitation(24).ip("::", 255, 0, 0).to(GROUP),
            icmpv6(136).ip(V6, 255, 0, 0).to(ROUTER),
            icmpv6(133).ip("fe80::1", 255, 0, 0).to("ff02::2"),
            icmpv6(134).padded(600).ip("fe80::1", 255, 0, 0).to("ff02::1"),
            icmpv6(143).extension(0).ip("fe80::1", 1, 0, 0).to("ff02::16"),
        ];
        assert_eq!(lab.passes(spared.map(Layer::ethernet)), 9);
        let imitations = [
            solicitation(32).ip(V6, 64, 0, 0).to(GROUP),
            solicitation(1400).ip(V6, 255, 0, 0).to(ROUTER),
            solicitation(32).ip(V6, 255, 0, 0).to("2001:db8:9::9"),
            solicitation(32).ipv6_fragment(0).ip(V6, 255, 0, 0).to(GROUP),
            icmpv6(136).padded(1400).ip(V6, 255, 0, 0).to(ROUTER),
            icmpv6(134).ip(V6, 255, 0, 0).to("ff02::1"),
            icmpv6(128).ip(V6, 255, 0, 0).to(GROUP),
            icmpv6(143).extension(0).ip(V6, 1, 0, 0).to("ff02::16"),
        ];
        assert_eq!(lab.passes(imitations.map(Layer::ethernet)), 0);
        assert_eq!(packets(entry(&lab.stats()["rules"], "name", "link")), [9, 0]);
    });
}

#[test]
#[ignore = "needs root, iproute2"]
fn discovery_is_no_free_flood_and_its_limit_spares_other_neighbours() {
    let lab = Lab::new();
    ok("shaper attach lab0");
    let from = |source| solicitation(32).ip(source, 255, 0, 0).to(ROUTER).ethernet();
    let start = Instant::now();
    let passed = lab.passes_of(5000, from(V6)) as f64;
    assert!((100.0..=102.0 + 200.0 * start.elapsed().as_secs_f64()).contains(&passed), "{passed}");
    assert_eq!(lab.passes([from("2001:db8:1::2")]), 1);
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_jumbo_frame_is_charged_in_full() {
    in_every_mode("[rules.default]\nrate = '1kbit'\nburst = '20000B'", |lab| {
        ok("ip link set lab0 mtu 9000");
        assert_eq!(lab.passes_of(4, udp(1, 9).padded(8966).from(V4).ethernet()), 2);
        assert_eq!(lab.stats()["dropped"]["bytes"], 18_000);
    });
}

#[test]
#[ignore = "needs root, iproute2"]
fn the_most_specific_rule_takes_a_frame() {
    const POLICY: &str = "
        allow = ['203.0.113.0/24']
        deny = ['203.0.113.9', '192.0.2.128/25']
        [rules]
        udp = { protocol = 'udp' }
        icmp = { protocol = 'icmp' }
        syn = { syn = true }
        replies = { source-port = 53 }
        ssh = { port = 22 }
        low = { port = '1-1023' }
        a-list = { port = [5060, '6000-6010', 60000] }
        b-twin = { port = [5060, '6000-6010', 60000] }
        wide = { source = ['10.0.0.0/8', '2001:db8:a::/48'] }
        narrow = { source = '10.1.0.0/16', port = 443 }";
    in_every_mode(POLICY, |lab| {
        let cases = [
            ("allow", udp(1, 22).from("203.0.113.9")),
            ("deny", udp(1, 22).from("192.0.2.129")),
            ("default", tcp(2000, 2000, SYN | ACK).from(V4)),
            ("syn", tcp(2000, 2000, SYN).from(V6)),
            ("udp", udp(2000, 2000).from(V4)),
            ("udp", udp(2000, 5061).from(V4)),
            ("icmp", other(1, &[8; 26]).from(V4)),
            ("icmp", icmpv6(128).from(V6)),
            ("replies", tcp(53, 2000, SYN).from(V4)),
            ("ssh", tcp(53, 22, SYN).ip(V4, 64, 3, 0)),
            ("ssh", udp(1, 22).ipv6_fragment(0).extension(0).from(V6).vlan(0x8100)),
            ("low", udp(53, 23).from(V4).pppoe()),
            ("a-list", udp(1, 6005).from(V4)),
            ("a-list", udp(1, 60000).from(V6)),
            ("wide", udp(1, 22).from("10.1.2.3")),
            ("wide", udp(1, 22).from("2001:db8:a:1::1")),
            ("narrow", udp(1, 443).from("10.1.2.3")),
            // Later fragments, whose payload only looks like port 22.
            ("udp", udp(1, 22).ip(V4, 64, 0, 185)),
            ("default", tcp(1, 22, SYN).ipv6_fragment(185).from(V6)),
        ];
        let mut expected = std::collections::BTreeMap::new();
        for (index, (rule, frame)) in cases.into_iter().enumerate() {
            // A different count for each case, so that no two mistakes cancel out.
            assert_eq!(
                lab.passes_of(index + 1, frame.ethernet()),
                if rule == "deny" { 0 } else { index + 1 }
            );
            *expected.entry(rule.to_owned()).or_insert(0) += index as u64 + 1;
        }
        let stats = lab.stats();
        let counted =
            stats["rules"].as_array().unwrap().iter().map(|rule| {
                (rule["name"].as_str().unwrap().to_owned(), packets(rule).iter().sum())
            });
        assert_eq!(
            counted
                .filter(|(_, frames)| *frames > 0)
                .collect::<std::collections::BTreeMap<_, u64>>(),
            expected
        );
    });
}

#[test]
#[ignore = "needs root, iproute2"]
fn sources_are_grouped_as_their_rule_says() {
    const POLICY: &str = "[rules]
        default = { rate = '1/day', burst = 2, ipv4-prefix = 24, ipv6-prefix = 128 }
        plan = { source = ['10.0.0.1', '2001:db8:5::/56'], shared = true, rate = '1/day', burst = 3 }
        both = { source = '10.9.0.0/16', rate = ['1/day', '1kbit'], burst = [3, '3000B'] }
        nets = { source = '172.16.0.0/12', subnet-rate = '1/day' }";
    in_every_mode(POLICY, |lab| {
        assert_eq!(lab.passes(["192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.3.1"].map(plain)), 3);
        assert_eq!(lab.passes(["2001:db8::1", "2001:db8::2", "2001:db8::3"].map(plain)), 3);
        assert_eq!(
            lab.passes(["10.0.0.1", "2001:db8:5::1", "2001:db8:5:ff::1", "10.0.0.1"].map(plain)),
            3
        );
        // The dropped large frame costs no packet, so a small one still fits.
        let large = || udp(1, 9).padded(1300).from("10.9.0.1").ethernet();
        assert_eq!(
            [large(), large(), large(), plain("10.9.0.1"), plain("10.9.0.1")]
                .map(|frame| lab.passes([frame])),
            [1, 1, 0, 1, 0]
        );
        assert_eq!(
            lab.passes(
                (1..=20).map(|host| plain(format!("172.16.0.{host}"))).chain([plain("172.16.1.1")])
            ),
            6
        );
        let stats = lab.stats();
        assert_eq!(
            (
                packets(entry(&stats["sources"], "source", "192.0.2.0/24")),
                &stats["drop_reasons"]["subnet_rate"]
            ),
            ([2, 1], &15.into())
        );
    });
}

#[test]
#[ignore = "needs root, iproute2"]
fn rules_beyond_the_first_thousand_work_alike() {
    let lab = Lab::new();
    let policy: String = (0..1500)
        .map(|n| {
            format!(
                "[rules.r{n:04}]\nsource = '10.0.{}.{}'\nrate = '1/day'\nburst = {}\n",
                n / 256,
                n % 256,
                n % 7 + 1
            )
        })
        .collect();
    feed("shaper attach lab0 --config -", policy).ok();
    assert_eq!(lab.passes_of(10, plain("10.0.5.219")), 1499 % 7 + 1);
    ok("shaper set lab0 --rule r1499 --burst 5");
    assert_eq!(lab.passes_of(10, plain("10.0.5.219")), 3);
    assert_eq!(packets(entry(&lab.stats()["rules"], "name", "r1499")), [5, 15]);
}
