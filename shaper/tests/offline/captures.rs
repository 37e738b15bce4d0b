//! Reading captures, `--suggest` and `--plot`.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::Ipv4Addr;

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use pcap_file::pcapng::blocks::simple_packet::SimplePacketBlock;
use serde_json::Value;

use crate::support::frames::{ACK, pcap, plain, tcp, udp};
use crate::support::*;

/// Thirty sources at up to 20 pps, and one that floods for two seconds.
fn traffic() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut frames: Vec<_> = (0..3000)
        .map(|n| {
            (random.u64(..10_000_000_000), plain(Ipv4Addr::from_bits(CLIENTS.to_bits() + n % 30)))
        })
        .collect();
    frames.extend((0..6000).map(|n| (4_000_000_000 + n * 333_333, plain(OFFENDER))));
    frames.sort();
    pcap(frames)
}

#[test]
fn link_types_and_byte_orders_mix_in_one_file() {
    let ip = udp(1, 9).from(OFFENDER).bytes;
    let links: [(DataLink, &[u8]); 6] = [
        (DataLink::ETHERNET, &plain(OFFENDER)[..14]),
        (DataLink::LINUX_SLL, &[0, 0, 0, 1, 0, 6, 0, 0, 0, 0, 0, 0, 0, 0, 8, 0]),
        (DataLink::LINUX_SLL2, &[8, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0, 6, 0, 0, 0, 0, 0, 0, 0, 0]),
        (DataLink::RAW, &[]),
        (DataLink::NULL, &[2, 0, 0, 0]),
        (DataLink::IEEE802_11, &[]),
    ];
    let mut file = Vec::new();
    for order in [pcap_file::Endianness::Big, pcap_file::Endianness::Little] {
        let mut writer = PcapNgWriter::with_endianness(&mut file, order).unwrap();
        for (&(link, header), interface_id) in links.iter().zip(0..) {
            writer.write_pcapng_block(InterfaceDescriptionBlock::new(link, 0)).unwrap();
            let data = [header, &ip[..20]].concat().into();
            writer
                .write_pcapng_block(EnhancedPacketBlock {
                    interface_id,
                    timestamp: Default::default(),
                    original_len: 80_000,
                    data,
                    options: vec![],
                })
                .unwrap();
        }
        writer
            .write_pcapng_block(SimplePacketBlock {
                original_len: 60,
                data: plain(OFFENDER).into(),
            })
            .unwrap();
    }
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&file).unwrap();
    let ran = feed("shaper replay - --json --mtu 80000", gzip.finish().unwrap());
    assert_says(&ran.err, &["link type 105"]);
    let report = ran.json();
    assert_eq!(
        report["sources"][0]["passed"],
        serde_json::json!({"packets": 12, "bytes": 800_120})
    );
    assert_eq!(packets(entry(&report["rules"], "name", "link")), [2, 0]);
}

#[test]
fn a_cut_file_gives_the_results_so_far_and_anything_else_says_what_it_is() {
    let file = pcap((0..10).map(|time| (time, plain(OFFENDER))));
    let ran = feed("shaper replay - --json", &file[..file.len() - 7]);
    assert_says(&ran.err, &["warning", "cut off", "frame 10"]);
    assert_eq!(packets(&ran.json()), [9, 0]);

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&traffic()).unwrap();
    let ran = feed("shaper replay - --json", &gzip.finish().unwrap()[..20_000]);
    assert!(ran.err.contains("cut off") && packets(&ran.json())[0] > 1000);

    feed("shaper replay -", "frame,time\n1,2\n1,2\n1,2\n1,2\n")
        .fails(1, &["not a pcap", "tcpdump -w"]);
    feed("shaper replay -", [&file[..], &vec![0xff; 5 << 20]].concat())
        .fails(1, &["damaged after frame 10"]);
}

#[test]
fn a_suggestion_limits_the_flood_and_nobody_else() {
    let suggestion = feed("shaper replay - --suggest", traffic()).ok();
    assert_says(
        &suggestion,
        &["p99", "31 sources", "198.51.100.66 stands out", "rate = \"50pps\""],
    );
    let folder = Folder::new();
    let report = feed(
        &format!("shaper replay - --json --config {}", folder.write("suggested.toml", suggestion)),
        traffic(),
    )
    .json();
    assert!(
        packets(&report)[1] > 5800
            && report["dropped"] == entry(&report["sources"], "source", OFFENDER)["dropped"]
    );
}

#[test]
fn merged_frames_count_as_their_segments() {
    let download = |frames: u64, payload: usize| {
        let frame = tcp(443, 50_000, ACK).padded(20 + payload).from("198.51.100.1").ethernet();
        pcap((0..frames).map(|index| (index * 2_000_000_000 / frames, frame.clone())))
    };
    let (merged, on_the_wire) = (download(100, 40 * 1460), download(4000, 1460));
    let suggestion = feed("shaper replay - --suggest", &merged).ok();
    assert_says(&suggestion, &["rate = \"5000pps\""]);
    let folder = Folder::new();
    let replay = format!("shaper replay - --json --config {}", folder.write("p.toml", suggestion));
    assert_says(&feed(&replay, &merged).err, &["100 frames were too long", "--mtu"]);
    let limited = |flags: &str| {
        packets(
            &feed(&format!("shaper replay - --json --rate 1/day --burst 90 {flags}"), &merged)
                .json(),
        )
    };
    assert_eq!([limited(""), limited("--mtu 9000")], [[80, 3920], [84, 616]]);
    assert_eq!(
        feed(&replay, &merged).json()["passed"],
        feed(&replay, &on_the_wire).json()["passed"]
    );
    let replayed = feed(&replay, on_the_wire);
    assert_eq!(replayed.err, "");
    assert_eq!(packets(&replayed.json()), [4000, 0]);
}

#[test]
fn a_plot_has_both_series_and_keeps_a_file_s_name_as_text() {
    let folder = Folder::new();
    ok(&format!(
        "shaper replay {} --rate 100pps --plot {}",
        folder.write("<b>&.pcap", traffic()),
        folder.path("plot.svg")
    ));
    let svg = std::fs::read_to_string(folder.path("plot.svg")).unwrap();
    assert_says(&svg, &["offered", "passed", "&lt;b&gt;&amp;.pcap", "3000"]);
    assert_eq!(svg.matches("<polygon").count(), 2);
}

/// The captures are other projects', and so are not in the repository.
#[test]
#[ignore = "needs $SHAPER_CAPTURES"]
fn public_captures_give_tshark_s_counts() {
    const LINK_KEEPERS: [&str; 8] = [
        "::",
        "0.0.0.0",
        "10.0.0.138",
        "10.5.5.1",
        "10.5.5.26",
        "147.32.76.1",
        "147.32.77.113",
        "192.168.0.1",
    ];
    let folder = std::path::PathBuf::from(std::env::var("SHAPER_CAPTURES").unwrap());
    let expected = std::fs::read(folder.join("expected.json")).unwrap();
    let tally = |counts: &Value| {
        [counts["frames"].as_u64().unwrap_or(0), counts["wire_bytes"].as_u64().unwrap_or(0)]
    };
    for (name, expected) in serde_json::from_slice::<BTreeMap<String, Value>>(&expected).unwrap() {
        let replay = format!("shaper replay {} --ipv6-prefix 128", folder.join(&name).display());
        // tshark counts a merged frame as one.
        let report = run(&format!("{replay} --json --top 0 --mtu 1000000")).json();
        let passed = |counts: &Value| {
            ["packets", "bytes"].map(|key| counts["passed"][key].as_u64().unwrap())
        };
        assert_eq!(passed(&report), tally(&expected), "{name}");

        // What a source lacks is under `link`: frames behind MPLS, IPv6 discovery, DHCP or IGMP.
        let counted: BTreeMap<_, _> = report["sources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| (row["source"].as_str().unwrap(), passed(row)))
            .collect();
        let mut spared = expected["non_ip_frames"].as_u64().unwrap();
        for (source, counts) in expected["sources"].as_object().unwrap() {
            let ours = counted.get(source.as_str()).copied().unwrap_or_default();
            let keeps_a_link = source.starts_with("fe80:") || LINK_KEEPERS.contains(&&**source);
            let may_differ = name.starts_with("Mpls") || keeps_a_link && ours[0] < tally(counts)[0];
            assert!(
                ours == tally(counts) || may_differ,
                "{source} in {name}: {ours:?}, not {counts}"
            );
            spared += tally(counts)[0] - ours[0];
        }
        assert_eq!(passed(entry(&report["rules"], "name", "link"))[0], spared, "{name}");

        if !counted.is_empty() {
            let suggestion = ok(&format!("{replay} --suggest"));
            let report = feed(
                &format!("shaper replay {} --json --config -", folder.join(&name).display()),
                &suggestion,
            )
            .json();
            for row in
                report["sources"].as_array().unwrap().iter().filter(|row| packets(row)[1] > 0)
            {
                assert_says(
                    &suggestion,
                    &[&format!("{} stands out", row["source"].as_str().unwrap())],
                );
            }
        }
    }
}

#[test]
fn text_in_any_encoding_does_not_stand_in_the_way_of_the_frames() {
    use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketOption;
    use pcap_file::pcapng::blocks::interface_description::{
        InterfaceDescriptionOption as Interface, InterfaceTsResolution,
    };
    use pcap_file::pcapng::blocks::opt_common::CommonOption::Comment;
    use pcap_file::pcapng::blocks::section_header::{SectionHeaderBlock, SectionHeaderOption};

    for endianness in [pcap_file::Endianness::Big, pcap_file::Endianness::Little] {
        let text = || "caf~~".into();
        let options =
            vec![SectionHeaderOption::OS(text()), SectionHeaderOption::Common(Comment(text()))];
        let section = SectionHeaderBlock { endianness, options, ..Default::default() };
        let mut writer = PcapNgWriter::with_section_header(Vec::new(), section).unwrap();
        let mut interface = InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0);
        interface.options = vec![
            Interface::IfName(text()),
            Interface::IfTsResol(InterfaceTsResolution::NANO),
            Interface::IfTsOffset(100),
        ];
        writer.write_pcapng_block(interface).unwrap();
        writer
            .write_pcapng_block(EnhancedPacketBlock {
                interface_id: 0,
                timestamp: std::time::Duration::from_millis(107_250),
                original_len: 60,
                data: plain(OFFENDER).into(),
                options: vec![EnhancedPacketOption::Common(Comment(text()))],
            })
            .unwrap();
        let mut file = writer.into_inner();
        while let Some(place) = file.windows(5).position(|text| text == b"caf~~") {
            file[place + 3] = 0xe9;
        }
        assert_says(
            &feed("shaper replay - --verdicts", file).ok(),
            &["\n1,107.25", "198.51.100.66"],
        );
    }
}

#[test]
fn a_total_is_full_again_after_a_frame_that_is_dated_1970() {
    let frames = [0, 1_220_202_810_000_000_000].map(|time| (time, plain("10.0.0.1")));
    let folder = Folder::new();
    let path = folder.write("old.pcap", pcap(frames));
    let report = run(&format!("shaper replay {path} --total-rate 5kpps --json")).json();
    assert_eq!(packets(&report), [2, 0]);
}
