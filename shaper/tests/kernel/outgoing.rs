//! The `out-` limits, counted where the frames leave the device.

use std::io::Read;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::SIGINT;
use nix::sys::socket::{setsockopt, sockopt};
use shaper::internals::Tap;

use crate::support::frames::{plain, udp};
use crate::support::lab::MODES;
use crate::support::*;

#[test]
#[ignore = "needs root, iproute2"]
fn every_algorithm_limits_what_goes_out_with_allowances_of_its_own() {
    let lab = Lab::new();
    lab.open_the_way_out();
    let limits = "rate = '3/day'\nout-rate = '7/day'";
    let policy = format!(
        "allow = '10.9.0.1'\ndeny = '10.9.0.2'
         [rules.together]\nport = 6\nout-total-rate = '1/day'
         [rules.token]\nport = 1\n{limits}\nburst = 3\nout-burst = 7
         [rules.leaky]\nport = 2\n{limits}\nalgorithm = 'leaky-bucket'
         [rules.fixed]\nport = 3\n{limits}\nalgorithm = 'fixed-window'
         [rules.sliding]\nport = 4\n{limits}\nalgorithm = 'sliding-window'
         [rules.counted]\nport = 5\n{limits}\nmonitor = true"
    );
    feed("shaper attach lab0 --config -", policy).ok();
    for far in ["10.0.0.1", "2001:db8::1"] {
        assert_eq!([1, 2, 3, 4, 5].map(|port| lab.sends(20, port, far)), [7, 1, 7, 7, 20]);
        let passes =
            [1, 2, 3, 4].map(|port| lab.passes_of(20, udp(4000, port).from(far).ethernet()));
        assert_eq!(passes, [3, 1, 3, 3]);
    }
    assert_eq!(["10.9.0.1", "10.9.0.2"].map(|listed| lab.sends(20, 1, listed)), [20, 7]);
    assert_eq!((1..20).map(|n| lab.sends(1, 6, format!("10.1.0.{n}"))).sum::<usize>(), 5);

    let stats = lab.stats();
    let [token, counted] = ["token", "counted"].map(|name| entry(&stats["rules"], "name", name));
    assert_eq!([packets(token), packets(&token["out"])], [[6, 34], [21, 39]]);
    assert_eq!(counted["out"]["would_drop"]["packets"], 30);
    assert_eq!(stats["out"]["drop_reasons"]["total_rate"], 14);
    assert_eq!(entry(&stats["sources"], "source", "10.9.0.1")["out"]["passed"]["bytes"], 2000);
}

#[test]
#[ignore = "needs root, iproute2"]
fn the_egress_filter_comes_and_goes_with_the_keys_and_leaves_the_qdisc_alone() {
    for mode in MODES {
        let lab = Lab::new();
        lab.open_the_way_out();
        ok("tc qdisc add dev lab0 root handle 7: pfifo");
        let before = lab.traces();
        ok(&format!("shaper attach lab0 --mode {mode} --rate 1/day"));
        let attached = lab.traces();
        assert!(!attached.contains("shaper_out"));

        ok("shaper set lab0 --out-rate 1/day");
        assert_eq!(lab.sends(9, 1, OFFENDER), 5);
        assert_says(&lab.traces(), &["qdisc pfifo 7:", "shaper_out"]);
        ok("shaper set lab0 --out-rate none");
        assert_eq!((lab.sends(9, 1, OFFENDER), lab.traces()), (9, attached));
        ok("shaper set lab0 --out-rate 1/day --out-burst 2");
        assert_eq!(lab.sends(9, 1, OFFENDER), 2);
        ok("shaper detach lab0");
        assert_eq!(lab.traces(), before);
    }
}

#[test]
#[ignore = "needs root, iproute2"]
fn what_was_spent_outlasts_a_new_table_and_a_removed_filter_is_reported() {
    let lab = Lab::new();
    lab.open_the_way_out();
    ok("shaper attach lab0 --out-rate 1/day");
    assert_eq!(lab.sends(3, 1, OFFENDER), 3);
    ok("shaper attach lab0 --max-sources 1024");
    assert_eq!(lab.sends(9, 1, OFFENDER), 2);
    rivals::clear_hooks(&lab.wire.tap.link);
    assert_says(&run("shaper stats lab0").err, &["out- limits", "run `shaper attach lab0`"]);
    ok("shaper attach lab0");
    assert_eq!(lab.sends(9, 1, OFFENDER), 0);
    assert_says(&ok("shaper unban lab0 198.51.100.66"), &["lifted 0 bans"]);
    assert_eq!(lab.sends(9, 1, OFFENDER), 5);
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn a_trial_undoes_both_directions() {
    let lab = Lab::new();
    lab.open_the_way_out();
    lab.passes([]);
    ok("shaper attach lab0");
    let both = || [lab.passes_of(9, plain(OFFENDER)), lab.sends(9, 1, OFFENDER)];
    ok("shaper set lab0 --rate 1/day --out-rate 1/day --out-burst 2 --trial 2s");
    assert_eq!(both(), [5, 2]);
    sleep(2.0);
    assert_eq!(both(), [9, 9]);
    eventually("the filter is gone", || !lab.traces().contains("shaper_out"));
}

#[test]
#[ignore = "needs root, iproute2"]
fn the_older_ingress_qdisc_is_refused_with_its_mend_unless_there_is_tcx() {
    let lab = Lab::new();
    lab.open_the_way_out();
    ok("tc qdisc add dev lab0 ingress");
    ok("shaper attach lab0 --mode tc --rate 1/day");
    let before = (lab.traces(), ok("shaper show lab0"));
    let ran = run("shaper set lab0 --out-rate 1/day");
    if rivals::has_tcx() {
        assert_eq!((ran.code, lab.sends(9, 1, OFFENDER)), (Some(0), 5));
    } else {
        ran.fails(1, &["qdisc `ingress`", "clsact"]);
        assert_eq!((lab.traces(), ok("shaper show lab0")), before);
    }
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_merged_frame_counts_as_its_segments_also_with_no_ethernet_header() {
    let lab = Lab::new();
    let tun = Tap::create("tun0", libc::IFF_TUN, 1).unwrap();
    fcntl(&tun.queues[0], FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    tun.link.add_address([10, 7, 0, 1].into(), 24).unwrap();
    lab.open_the_way_out();
    // Linux 6.1 sends merged UDP only to a device that adds the checksums.
    for device in [&tun, &lab.wire.tap] {
        let queue = device.queues[0].as_raw_fd();
        #[expect(unsafe_code, reason = "nix has no `TUNSETOFFLOAD`")]
        // SAFETY: the request takes a number, and the descriptor is open.
        let result = unsafe { libc::ioctl(queue, libc::TUNSETOFFLOAD, libc::TUN_F_CSUM) };
        assert_eq!(result, 0);
    }
    let socket = UdpSocket::bind("0.0.0.0:53").unwrap();
    setsockopt(&socket, sockopt::UdpGsoSegment, &100).unwrap();
    for (device, to, headers) in [("lab0", "10.0.0.1:1", 42), ("tun0", "10.7.0.2:1", 28)] {
        ok(&format!("shaper attach {device} --port 53 --out-rate 1/day --out-burst 25"));
        (0..4).for_each(|_| drop(socket.send_to(&[0; 1000], to)));
        let tunnelled = std::iter::from_fn(|| (&tun.queues[0]).read(&mut [0; 2048]).ok());
        assert_eq!(lab.sent().len() + tunnelled.count(), 20);
        let stats = run(&format!("shaper stats {device} --json")).json();
        assert_eq!(
            entry(&stats["rules"], "name", "main")["out"]["passed"]["bytes"],
            20 * (100 + headers)
        );
    }
}

#[test]
#[ignore = "needs root, iproute2"]
fn each_destination_has_its_own_allowance_in_every_mode() {
    for mode in MODES {
        let lab = Lab::new();
        ok(&format!(
            "shaper attach lab0 --mode {mode} --destination 10.5.0.0/16,2001:db8:5::/48 --per destination --rate 1/day"
        ));
        let flood = |from: &str, to: &str| {
            lab.passes((1..20).map(|n| udp(1, 9).from(format!("{from}{n}")).to(to).ethernet()))
        };
        assert_eq!(["10.5.0.1", "10.5.0.2", "10.6.0.1"].map(|to| flood("11.0.0.", to)), [5, 5, 19]);
        assert_eq!(["2001:db8:5::1", "2001:db8:6::1"].map(|to| flood("2001:db8::", to)), [5, 19]);
    }
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn log_capture_and_metrics_tell_the_direction() {
    let (lab, folder) = (Lab::new(), Folder::new());
    lab.open_the_way_out();
    ok("shaper attach lab0 --out-rate 1/day");
    let listeners =
        ["shaper log lab0".into(), format!("shaper capture lab0 -w {}", folder.path("drops"))]
            .map(|line| Background::start(&line).ready());
    assert_eq!(lab.sends(8, 1, OFFENDER), 5);
    let [log, _] = listeners.map(|listener| {
        listener.signal(SIGINT);
        listener.wait().ok()
    });
    assert_says(&log, &["what goes out to 198.51.100.66 is being limited"]);
    let drops = std::fs::read(folder.path("drops")).unwrap();
    assert_eq!(String::from_utf8_lossy(&drops).matches("source_rate direction=out").count(), 3);

    let _server = Background::start("shaper serve --metrics-rules 1").ready();
    let page = get(9469, "/metrics").unwrap().1;
    assert_says(
        &page,
        &[
            "shaper_out_dropped_packets_total{interface=\"lab0\",reason=\"source_rate\"} 3\n",
            "shaper_dropped_packets_total{interface=\"lab0\",reason=\"source_rate\"} 0\n",
            "shaper_out_rule_passed_packets_total{interface=\"lab0\",rule=\"default\"} 5\n",
            "shaper_rules_without_series{interface=\"lab0\"} 3\n",
        ],
    );
    assert!(!page.contains("rule=\"allow\""));
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn a_local_sender_of_merged_frames_gets_its_rate() {
    assert_local_sender_gets_1_mbit("--shared --out-rate 1mbit");
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn a_local_sender_of_merged_frames_gets_a_total() {
    assert_local_sender_gets_1_mbit("--out-total-rate 1mbit");
}

fn assert_local_sender_gets_1_mbit(limit: &str) {
    const SECONDS: f64 = 8.0;
    let _lab = Lab::new();
    let listener = std::net::TcpListener::bind("0.0.0.0:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let sender = std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        // Where the kernel has no BBR, its default must do as well.
        let _ = setsockopt(&stream, sockopt::TcpCongestion, &"bbr".into());
        stream.set_write_timeout(Some(std::time::Duration::from_secs_f64(SECONDS))).unwrap();
        while std::io::Write::write_all(&mut stream, &[0; 1 << 16]).is_ok() {}
    });
    let attach = || drop(ok(&format!("shaper attach veth1 --mode tc {limit}")));
    let megabits = lab::on_new_host(1, attach, || {
        let mut stream = std::net::TcpStream::connect(("10.0.1.1", port)).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_millis(50))).unwrap();
        let (start, mut bytes, mut buffer) = (std::time::Instant::now(), 0, vec![0; 1 << 16]);
        while start.elapsed().as_secs_f64() < SECONDS {
            bytes += stream.read(&mut buffer).unwrap_or(0);
        }
        bytes as f64 * 8e-6 / SECONDS
    });
    drop(sender);
    measured(format!("{megabits:.2} of 1 Mbit/s"));
    assert!((0.8..1.1).contains(&megabits));
}
