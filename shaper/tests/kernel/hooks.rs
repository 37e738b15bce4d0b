//! Other people's programs and filters, devices without Ethernet, and drivers that refuse.

use std::io::Write;
use std::net::UdpSocket;

use nix::sys::socket::{setsockopt, sockopt};
use shaper::internals::Tap;

use crate::support::frames::{plain, udp};
use crate::support::lab::{MODES, on_new_host};
use crate::support::router::Host;
use crate::support::*;
use crate::takeover::{PROGRAM, unpacked};

/// Puts an XDP program called `other` on `lab0`: an old one of shaper's, renamed, which with no policy passes all.
fn hold_xdp() -> aya::Ebpf {
    let mut object = unpacked(PROGRAM);
    while let Some(place) = object.windows(10).position(|name| name == b"shaper_xdp") {
        object[place..place + 10].copy_from_slice(b"other_prog");
    }
    let mut ebpf = aya::Ebpf::load(&object).unwrap();
    let program: &mut aya::programs::Xdp =
        ebpf.program_mut("other_prog").unwrap().try_into().unwrap();
    program.load().unwrap();
    program.attach("lab0", Default::default()).unwrap();
    ebpf
}

#[test]
#[ignore = "needs root, iproute2"]
fn another_xdp_program_stays_and_shaper_takes_tc() {
    let lab = Lab::new();
    let _other = hold_xdp();
    let before = lab.traces();
    run("shaper attach lab0 --mode native")
        .fails(1, &["other_prog", "never replaces", "--mode tc"]);
    assert_says(&ok("shaper doctor lab0"), &["other_prog", "xdp off"]);
    assert_eq!(lab.traces(), before);
    assert_says(&ok("shaper attach lab0 --rate 1/day"), &["in tc mode", "other_prog"]);
    ok("shaper detach lab0");
    assert_eq!(lab.traces(), before);
    ok("shaper attach lab0 --rate 1/day");
    assert_eq!(lab.passes_of(9, plain(OFFENDER)), 5);
}

#[test]
#[ignore = "needs root, iproute2"]
fn other_filters_get_passed_frames_and_survive_detach() {
    for shaper_first in [true, false] {
        let lab = Lab::new();
        if !shaper_first {
            assert_eq!(lab.passes([plain(OFFENDER)]), 1);
        }
        ok("shaper attach lab0 --mode tc --rate 1/day");
        assert_eq!(lab.passes_of(9, plain(OFFENDER)), 5);
        ok("shaper detach lab0");
        assert_eq!(lab.passes_of(9, plain(OFFENDER)), 9);
        assert!(!lab.traces().contains("shaper"));
    }
}

#[test]
#[ignore = "needs root, iproute2"]
fn bare_ip_on_a_tun_device_is_charged_to_its_source() {
    let _lab = Lab::new();
    let tun = Tap::create("tun0", libc::IFF_TUN, 1).unwrap();
    run("shaper attach tun0 --mode generic").fails(1, &["no Ethernet header", "--mode tc"]);
    assert_says(
        &ok("shaper attach tun0 --rate 1/day --burst 2"),
        &["in tc mode", "no Ethernet header"],
    );
    for (source, name, length) in
        [("198.51.100.1", "198.51.100.1", 46), ("2001:db8::1", "2001:db8::/64", 66)]
    {
        (0..5).for_each(|_| (&tun.queues[0]).write_all(&udp(1, 9).from(source).bytes).unwrap());
        let stats = run("shaper stats tun0 --json").json();
        let counts = entry(&stats["sources"], "source", name);
        assert_eq!((packets(counts), &counts["passed"]["bytes"]), ([2, 3], &(2 * length).into()));
    }
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_merged_frame_is_charged_as_its_segments() {
    let _lab = Lab::new();
    let receiver = UdpSocket::bind("0.0.0.0:7000").unwrap();
    receiver.set_nonblocking(true).unwrap();
    let attach = || drop(ok("shaper attach veth1 --mode tc --rate 1/day --burst 15"));
    let host = on_new_host(1, attach, Host::here);
    let sender = host.run(|| UdpSocket::bind("0.0.0.0:0").unwrap());
    setsockopt(&sender, sockopt::UdpGsoSegment, &1200).unwrap();
    for _ in 0..2 {
        assert_eq!(sender.send_to(&[0; 12_000], "10.0.1.1:7000").unwrap(), 12_000);
    }
    let stats = || run("shaper stats veth1 --json").json();
    eventually("both are judged", || packets(&stats()).iter().sum::<u64>() >= 20);
    let (stats, arrived) = (stats(), std::iter::from_fn(|| receiver.recv(&mut [0]).ok()).count());
    let counts = entry(&stats["sources"], "source", "10.0.1.2");
    assert_eq!(
        (arrived, packets(counts), &counts["passed"]["bytes"]),
        (10, [10, 10], &12_420.into())
    );
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_refusing_driver_is_quoted_and_auto_falls_back() {
    let lab = Lab::new();
    // The namespace's own loopback has no native XDP.
    let before = lab.traces();
    run("shaper attach lo --mode native")
        .fails(1, &["refused native XDP", "does not support XDP in native mode", "doctor"]);
    assert_eq!(lab.traces(), before);
    assert_says(&ok("shaper attach lo"), &["in tc mode", "does not support XDP in native mode"]);
    ok("shaper attach lo --mode generic");
    run("shaper attach lo --mode native --rate 1pps")
        .fails(1, &["does not support XDP in native mode"]);
    assert_eq!(run("shaper stats lo --json").json()["mode"], "generic");
    assert!(
        !ok("shaper show lo").contains("1pps") && !ok("tc qdisc show dev lo").contains("clsact")
    );
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_driver_with_too_few_queues_is_quoted() {
    let _lab = Lab::new();
    ok(
        "ip link add near numrxqueues 1 numtxqueues 1 type veth peer name far numrxqueues 4 numtxqueues 4",
    );
    run("shaper attach near --mode native").fails(1, &["rx queues", "--mode auto"]);
    assert_says(&ok("shaper attach near"), &["in tc mode"]);
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_jumbo_mtu_is_no_obstacle() {
    let _lab = Lab::new();
    ok("ip link add near mtu 9000 type veth peer name far mtu 9000");
    for mode in MODES {
        assert_says(
            &ok(&format!("shaper attach near --mode {mode}")),
            &[&format!("in {mode} mode")],
        );
    }
}

#[test]
#[ignore = "needs root, iproute2, setpriv"]
fn doctor_gives_each_problem_a_mend_and_changes_nothing() {
    let lab = Lab::new();
    ok("ip link set lab0 mtu 9000 down");
    let before = lab.traces();
    let report = ok("shaper doctor lab0");
    assert_says(
        &report,
        &[
            "accepts shaper's program",
            "tun, which has native XDP",
            "mtu 1500",
            "ip link set dev lab0 up",
            "sch_fq",
            "veth",
        ],
    );
    assert_eq!(report.matches("\nwarn").count(), report.matches("mend: ").count());
    assert_eq!(lab.traces(), before);
    let unprivileged = run("setpriv --bounding-set -all shaper doctor lab0");
    assert_eq!(unprivileged.code, Some(1));
    assert_says(&unprivileged.out, &["FAIL", "sudo"]);
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn native_mode_works_on_virtio_net() {
    // The cards are the virtual machine's own, and wired only to each other.
    assert_test_machine();
    let _lab = Lab::new();
    let here = nix::unistd::gettid();
    let receiver = UdpSocket::bind("0.0.0.0:7000").unwrap();
    receiver.set_nonblocking(true).unwrap();
    ok(&format!("nsenter -t 1 -n /usr/bin/ip link set eth0 netns {here}"));
    assert_says(&ok("shaper attach eth0 --max-sources 1024"), &["in tc mode", "not set up yet"]);
    ok("ip address add 10.9.0.1/24 dev eth0");
    ok("ip link set eth0 up");
    ok("shaper attach eth0 --mode native --rate 1/day --burst 7");
    on_new_host(
        1,
        || {},
        || {
            ok(&format!(
                "nsenter -t 1 -n /usr/bin/ip link set eth1 netns {}",
                nix::unistd::gettid()
            ));
            ok("ip address add 10.9.0.2/24 dev eth1");
            ok("ip link set eth1 up");
            let sender = UdpSocket::bind("0.0.0.0:0").unwrap();
            (0..20).for_each(|_| drop(sender.send_to(b"x", "10.9.0.1:7000")));
            sleep(2.0);
        },
    );
    assert_eq!(std::iter::from_fn(|| receiver.recv(&mut [0]).ok()).count(), 7);
    assert_eq!(
        packets(entry(&run("shaper stats eth0 --json").json()["sources"], "source", "10.9.0.2")),
        [7, 13]
    );
}
