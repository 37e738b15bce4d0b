//! `auto` takes the mode in which a limit counts segments, and that does the device no harm.

use std::io::Write;
use std::net::UdpSocket;

use nix::sys::socket::{setsockopt, sockopt};
use shaper::internals::Tap;

use crate::support::frames::{ACK, tcp};
use crate::support::lab::on_new_host;
use crate::support::*;

const LIMIT: &str = "--max-sources 1024 --rate 1/day --burst 25";

/// Ten segments in one frame, behind the header with which a virtual machine says so.
fn merged_frame() -> Vec<u8> {
    const NEEDS_CHECKSUM: u8 = 1;
    const TCP_IPV4: u8 = 1;
    let (headers, segment, checksum_start, checksum_offset) = (54u16, 1000, 34, 16);
    let lengths = [headers, segment, checksum_start, checksum_offset].map(u16::to_ne_bytes);
    let frame = tcp(1, 9, ACK).padded(20 + 10_000).from(OFFENDER).ethernet();
    [&[NEEDS_CHECKSUM, TCP_IPV4], lengths.as_flattened(), &frame].concat()
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_guest_s_merged_frames_count_as_their_segments() {
    let lab = Lab::new();
    lab.open_the_way_out();
    // One TAP is made before its guest starts, and the other by its guest.
    ok("ip tuntap add early mode tap multi_queue");
    assert_says(&ok(&format!("shaper attach early {LIMIT}")), &["in tc mode", "merged frames"]);
    for name in ["early", "guest"] {
        let tap = Tap::create(name, libc::IFF_TAP | libc::IFF_VNET_HDR, 1).unwrap();
        if name == "guest" {
            run("shaper attach guest --mode native").fails(1, &["merged frames", "--mode tc"]);
            ok(&format!("shaper attach guest {LIMIT}"));
        }
        run(&format!("tc qdisc add dev {name} clsact"));
        ok(&lab::TO_SINK.replace("lab0", name).replace("sink", "lab0"));
        (0..9).for_each(|_| (&tap.queues[0]).write_all(&merged_frame()).unwrap());
        assert_eq!(lab.sent().len(), 20, "{name}");
    }
}

#[test]
#[ignore = "needs root, iproute2"]
fn the_peer_of_a_veth_goes_on_sending_merged_frames() {
    assert_eq!(arrivals_of_merged_frames("auto", 1000), [10_000; 2]);
}

#[test]
#[ignore = "needs root, iproute2"]
fn generic_mode_counts_a_merged_frame_s_full_segments() {
    assert_eq!(arrivals_of_merged_frames("generic", 1472), [14_720; 2]);
}

/// The lengths of what arrives of nine frames, of ten segments each.
fn arrivals_of_merged_frames(mode: &str, segment_size: usize) -> Vec<usize> {
    let _lab = Lab::new();
    let receiver = UdpSocket::bind("0.0.0.0:7000").unwrap();
    setsockopt(&receiver, sockopt::UdpGroSegment, &true).unwrap();
    receiver.set_read_timeout(Some(std::time::Duration::from_millis(500))).unwrap();
    let attach = || drop(ok(&format!("shaper attach veth1 --mode {mode} --port 7000 {LIMIT}")));
    on_new_host(1, attach, || {
        let sender = UdpSocket::bind("0.0.0.0:0").unwrap();
        setsockopt(&sender, sockopt::UdpGsoSegment, &(segment_size as i32)).unwrap();
        (0..9).for_each(|_| drop(sender.send_to(&vec![0; 10 * segment_size], "10.0.1.1:7000")));
        std::iter::from_fn(|| receiver.recv(&mut [0; 1 << 14]).ok()).collect()
    })
}
