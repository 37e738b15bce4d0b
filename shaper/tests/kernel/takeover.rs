//! Attachments of earlier releases are rebuilt from their programs and the contents of their maps:
//! `fixtures/layout-1` is of commit 458b060, and `layout-3` of 0ecc456. Both hold the policy of
//! `layout-1/shown.toml`, which is what `show` printed, less the times left.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use aya::maps::{Array, HashMap, IterableMap, Map};
use aya::programs::Xdp;
use aya::{Ebpf, EbpfLoader};
use flate2::read::GzDecoder;
use serde::Deserialize;
use shaper::internals::{Flow, Link, Mode};

use crate::support::frames::{plain, udp};
use crate::support::*;

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Maps {
    shaper_head: Vec<u8>,
    shaper_banks: Vec<u8>,
    shaper_blobs: Vec<Inner>,
    shaper_rules: Vec<Inner>,
}

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct ThirdMaps {
    shaper_head: Vec<u8>,
    shaper_slots: Vec<u8>,
    shaper_blocks: Vec<Inner>,
}

/// An array in a map of maps.
#[derive(Deserialize)]
struct Inner {
    place: u32,
    id: u32,
    bytes: Vec<u8>,
}

pub const PROGRAM: &[u8] = include_bytes!("../fixtures/layout-1/limiter.bpf.o.gz");
const MAPS: &[u8] = include_bytes!("../fixtures/layout-1/maps.json.gz");

pub fn unpacked(packed: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(packed).read_to_end(&mut bytes).unwrap();
    bytes
}

fn fill<const SIZE: usize>(array: &mut Array<aya::maps::MapData, [u8; SIZE]>, bytes: &[u8]) {
    for (index, value) in (0..).zip(bytes.as_chunks::<SIZE>().0) {
        array.set(index, value, 0).unwrap();
    }
}

/// Returns each array's id in the fixture, and its id now.
fn restore<const SIZE: usize>(outer: Map, arrays: &[Inner], flags: u32) -> Vec<[u32; 2]> {
    let Map::ArrayOfMaps(outer) = outer else { panic!("not a map of maps") };
    let mut outer: HashMap<_, u32, u32> = Map::HashMap(outer).try_into().unwrap();
    let restore = |inner: &Inner| {
        let mut array = Array::create((inner.bytes.len() / SIZE) as u32, flags).unwrap();
        fill::<SIZE>(&mut array, &inner.bytes);
        outer.insert(inner.place, array.map().fd().as_fd().as_raw_fd() as u32, 0).unwrap();
        [inner.id, array.map().info().unwrap().id()]
    };
    arrays.iter().map(restore).collect()
}

const MAPPED: u32 = 1 << 10;
const ANY_LENGTH: u32 = 1 << 12;

/// Gives a head the ids that its documents' arrays have now.
fn renumber(head: &mut [u8], ids: &[[u32; 2]]) {
    /// Where the head's references to documents start, and the size of one. Each starts with a map id.
    const DOCUMENTS: (usize, usize) = (48, 24);
    for document in head[DOCUMENTS.0..].chunks_mut(DOCUMENTS.1) {
        if let Some([_, new]) = ids.iter().find(|[old, _]| document[..4] == old.to_le_bytes()) {
            document[..4].copy_from_slice(&new.to_le_bytes());
        }
    }
}

fn create_maps(packed_program: &[u8]) -> Ebpf {
    EbpfLoader::new()
        .btf(None)
        .map_max_entries("SHAPER_TAGS", 64)
        .map_max_entries("SHAPER_ENTRIES", 1024)
        .map_max_entries("SHAPER_DETAILS", 1024)
        .load(&unpacked(packed_program))
        .unwrap()
}

fn descriptor(ebpf: &Ebpf, name: &str) -> RawFd {
    let Some(Map::Array(map)) = ebpf.map(name) else { panic!("{name} is not an array") };
    map.fd().as_fd().as_raw_fd()
}

#[expect(
    unsafe_code,
    reason = "that release swaps maps by descriptor, and updates one of over a megabyte"
)]
fn attach_the_second_release(link: &Link) {
    let packed = include_bytes!("../fixtures/layout-3/maps.json.gz");
    let mut maps: ThirdMaps = serde_json::from_slice(&unpacked(packed)).unwrap();
    let mut ebpf = create_maps(include_bytes!("../fixtures/layout-3/limiter.bpf.o.gz"));
    for name in ["head", "slots", "states"] {
        let [map, section] = [format!("SHAPER_{}", name.to_uppercase()), format!(".bss.{name}")];
        // SAFETY: both descriptors are open, and stay so.
        assert!(unsafe { libc::dup2(descriptor(&ebpf, &map), descriptor(&ebpf, &section)) } > 0);
    }
    let program: &mut Xdp = ebpf.program_mut("shaper_xdp").unwrap().try_into().unwrap();
    program.load().unwrap();

    let ids = restore::<512>(
        ebpf.take_map("SHAPER_BLOCKS").unwrap(),
        &maps.shaper_blocks,
        MAPPED | ANY_LENGTH,
    );
    renumber(&mut maps.shaper_head, &ids);
    for (name, bytes) in [("SHAPER_SLOTS", &maps.shaper_slots), ("SHAPER_HEAD", &maps.shaper_head)]
    {
        const UPDATE: libc::c_int = 2;
        let key = 0u32;
        let request =
            [descriptor(&ebpf, name) as usize, (&raw const key).addr(), bytes.as_ptr().addr(), 0];
        // SAFETY: the bytes are that map's one value, and the kernel only reads.
        let result =
            unsafe { libc::syscall(libc::SYS_bpf, UPDATE, &request, size_of_val(&request)) };
        assert_eq!(result, 0);
    }
    let program = ebpf.program("shaper_xdp").unwrap().fd().unwrap();
    link.swap_xdp(Mode::Native, None, Some(program.as_fd())).unwrap();
}

fn attach_the_first_release(link: &Link) {
    let mut maps: Maps = serde_json::from_slice(&unpacked(MAPS)).unwrap();
    let mut ebpf = create_maps(PROGRAM);
    let program: &mut Xdp = ebpf.program_mut("shaper_xdp").unwrap().try_into().unwrap();
    program.load().unwrap();

    let mut map = |name| ebpf.take_map(name).unwrap();
    restore::<192>(map("SHAPER_RULES"), &maps.shaper_rules, MAPPED);
    let ids = restore::<512>(map("SHAPER_BLOBS"), &maps.shaper_blobs, MAPPED | ANY_LENGTH);
    renumber(&mut maps.shaper_head, &ids);
    fill::<65_656>(&mut map("SHAPER_BANKS").try_into().unwrap(), &maps.shaper_banks);
    fill::<336>(&mut map("SHAPER_HEAD").try_into().unwrap(), &maps.shaper_head);
    let program = ebpf.program("shaper_xdp").unwrap().fd().unwrap();
    link.swap_xdp(Mode::Native, None, Some(program.as_fd())).unwrap();
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn the_first_release_is_taken_over_with_rules_lists_and_timed_entries_and_no_gap() {
    take_over(attach_the_first_release, "layout 1", "");
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn the_second_release_is_taken_over_alike() {
    take_over(attach_the_second_release, "layout 3", "");
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn a_release_in_xdp_is_taken_over_in_tc_mode_alike() {
    take_over(attach_the_second_release, "layout 3", "--mode tc");
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_table_of_another_size_takes_over_in_tc_mode() {
    let lab = Lab::new();
    ok("shaper attach lab0 --mode native --rate 1/day --burst 2");
    let ran = run("shaper attach lab0 --mode tc --max-sources 1024 --burst 5");
    assert!(ran.code == Some(0) && !ran.err.contains("warning"), "{ran:?}");
    assert_eq!(lab.passes_of(9, plain(OFFENDER)), 5);
    assert!(lab.stats()["mode"] == "tc" && !lab.traces().contains("xdp"));
}

fn take_over(attach: fn(&Link), layout: &str, flags: &str) {
    let lab = Lab::new();
    attach(&lab.wire.tap.link);
    let check = |host: u8| {
        let passes = [
            plain("203.0.113.1"),
            plain("192.0.2.1"),
            plain("192.0.2.200"),
            plain("192.0.2.129"),
            plain("192.0.2.2"),
            plain("2001:db8:dead::1"),
            plain(OFFENDER),
            plain(format!("10.0.0.{host}")),
            udp(1, 53).from(format!("10.0.0.{host}")).ethernet(),
            plain(format!("10.1.0.{host}")),
        ];
        assert_eq!(passes.map(|frame| lab.passes_of(9, frame)), [9, 9, 9, 0, 0, 0, 0, 3, 2, 4]);
    };
    check(1);
    run("shaper stats lab0").fails(1, &[layout, "run `shaper attach lab0`"]);

    // Frames are counted where they arrive, and no longer at the sink.
    ok("tc filter del dev lab0 ingress pref 100");
    let flows = [Flow::flood(OFFENDER, 0.0..0.3), Flow::flood(BYSTANDER, 0.0..0.3)];
    let ([denied, limited], _) =
        lab.during(flows, || drop(ok(&format!("shaper attach lab0 {flags}"))));
    assert!(denied[0] > 1000 && denied[1] == 0, "{denied:?}");
    // Each table gives one burst.
    assert!(limited[0] > 1000 && (3..=6).contains(&limited[1]), "{limited:?}");
    ok(lab::TO_SINK);

    check(2);
    let shown = ok("shaper show lab0");
    assert_eq!(shown.matches("years").count(), 2, "{shown}");
    let timeless: Vec<_> = shown.lines().filter_map(|line| line.split(" for ").next()).collect();
    let expected = include_str!("../fixtures/layout-1/shown.toml");
    assert_eq!(timeless, expected.lines().collect::<Vec<_>>());
    assert_eq!(lab.stats()["table"]["capacity"], 1024);
}
