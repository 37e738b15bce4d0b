//! The leaky bucket as a queue. It needs the module `sch_fq`, which the test machines have.

use std::io::{IoSliceMut, Write};
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrIn, recvmsg, setsockopt, sockopt};
use shaper::internals::{Flow, Wire, udp_frame};

use crate::faults::{kill_at_random, timed};
use crate::support::lab::{MODES, on_new_host};
use crate::support::*;

const TEN_A_SECOND: &str = "--rate 10/s --algorithm leaky-bucket --queue 10";

fn send(lab: &Lab, source: impl Into<IpAddr>, source_port: u16) {
    (&lab.wire.tap.queues[0])
        .write_all(&udp_frame(source.into(), source_port, Wire::PORT, 64))
        .unwrap();
}

/// The source port of each datagram that has come, and the seconds by which it followed the first.
fn arrivals(socket: &UdpSocket) -> Vec<(u16, f64)> {
    let next = || {
        let (mut control, mut data) = (nix::cmsg_space!(libc::timespec), [0]);
        let mut buffers = [IoSliceMut::new(&mut data)];
        let message = recvmsg::<SockaddrIn>(
            socket.as_raw_fd(),
            &mut buffers,
            Some(&mut control),
            MsgFlags::MSG_DONTWAIT,
        )
        .ok()?;
        let ControlMessageOwned::ScmTimestampns(time) = message.cmsgs().ok()?.next()? else {
            return None;
        };
        Some((message.address?.port(), std::time::Duration::from(time).as_secs_f64()))
    };
    let arrivals: Vec<_> = std::iter::from_fn(next).collect();
    arrivals.iter().map(|&(port, time)| (port, time - arrivals[0].1)).collect()
}

fn stamp_arrivals(socket: &UdpSocket) {
    setsockopt(socket, sockopt::ReceiveTimestampns, &true).unwrap();
    // The kernel turns stamping on a moment later.
    sleep(0.3);
}

/// None may be early. An emulated machine can wake late for any one, but not for most.
#[track_caller]
fn assert_paced(arrivals: &[(u16, f64)], interval: f64) {
    let mut errors: Vec<_> = arrivals
        .iter()
        .zip(0..)
        .map(|(&(_, time), place)| time - f64::from(place) * interval)
        .collect();
    errors.sort_by(f64::total_cmp);
    assert!(
        errors[0] > -0.03
            && errors[errors.len() / 2].abs() < 0.03
            && errors[errors.len() - 1] < 0.2,
        "{arrivals:?}"
    );
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn a_burst_leaves_evenly_spaced_and_delays_no_other_source() {
    for mode in MODES {
        let lab = Lab::new();
        let before = lab.traces();
        ok(&format!("shaper attach lab0 --mode {mode} {TEN_A_SECOND}"));
        stamp_arrivals(&lab.wire.socket);
        // The emulator translates each path on its first use, which must not count as waiting.
        (0..12).for_each(|_| send(&lab, CLIENTS, 1));
        sleep(1.5);
        arrivals(&lab.wire.socket);
        let counts = |stats: &serde_json::Value| {
            let queued = [&stats["drop_reasons"]["queue_full"], &stats["delayed"]["packets"]];
            queued.map(|it| it.as_u64().unwrap())
        };
        let [full, delayed] = counts(&lab.stats());

        (1..=20).for_each(|port| send(&lab, OFFENDER, port));
        send(&lab, BYSTANDER, 99);
        sleep(1.5);
        let mut arrivals = arrivals(&lab.wire.socket);
        assert_eq!(arrivals.remove(1).0, 99);
        assert_eq!(
            arrivals.iter().map(|arrival| arrival.0).collect::<Vec<_>>(),
            Vec::from_iter(1..=11)
        );
        assert_paced(&arrivals, 0.1);
        let stats = lab.stats();
        assert_eq!(packets(entry(&stats["sources"], "source", OFFENDER)), [11, 9]);
        assert_eq!(counts(&stats), [full + 9, delayed + 10]);
        assert_eq!(stats["queue"]["dropped"], 0);
        ok("shaper detach lab0");
        assert_eq!(lab.traces(), before);
    }
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn a_frame_that_need_not_wait_stays_behind_those_that_leave_late() {
    let lab = Lab::new();
    ok(&format!("shaper attach lab0 {TEN_A_SECOND}"));
    // This stands in for a stalled CPU: fq lets a source's frames go only every 400 ms or so.
    let queue = format!("shaper{}", lab.wire.tap.link.index);
    ok(&format!("tc qdisc change dev {queue} root fq maxrate 1300bit"));
    stamp_arrivals(&lab.wire.socket);
    (1..=4).for_each(|port| send(&lab, OFFENDER, port));
    for (pause, port) in [(0.5, 5), (0.15, 6)] {
        sleep(pause);
        send(&lab, OFFENDER, port);
    }
    sleep(2.0);
    let ports = arrivals(&lab.wire.socket).into_iter().map(|arrival| arrival.0);
    assert_eq!(Vec::from_iter(ports), Vec::from_iter(1..=6));
    assert_eq!(lab.stats()["delayed"]["packets"], 3);
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn waits_past_fq_s_default_horizon_hold() {
    let lab = Lab::new();
    ok("shaper attach lab0 --rate 30/min --algorithm leaky-bucket --queue 10");
    stamp_arrivals(&lab.wire.socket);
    let start = std::time::Instant::now();
    for second in 0..=24 {
        // A little late, so that the frames that just fit do so however the sleeps fall.
        sleep(
            (f64::from(second) + if second > 0 { 0.4 } else { 0.0 }
                - start.elapsed().as_secs_f64())
            .max(0.0),
        );
        send(&lab, OFFENDER, 100 + second);
    }
    sleep(20.2);
    let arrivals = arrivals(&lab.wire.socket);
    assert_eq!(
        arrivals.iter().map(|arrival| arrival.0 - 100).collect::<Vec<_>>(),
        (0..=20).chain([22, 24]).collect::<Vec<_>>()
    );
    assert_paced(&arrivals, 2.0);
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn tcp_fills_a_queue_with_few_retransmissions() {
    let _lab = Lab::new();
    // In tc mode the veth under test would itself reorder frames, as their sender changes CPUs.
    let queued = tcp::transfer(
        1,
        "--mode native --rate 15mbit --algorithm leaky-bucket --queue 100ms",
        10.0,
    );
    let policed = tcp::transfer(2, "--mode native --rate 15mbit", 10.0);
    measured(format!("queue: {queued:.2?}; token bucket: {policed:.2?}"));
    assert!(queued.reorderings == 0 && queued.longest_round_trip.as_millis() < 200);
    assert!(
        (13.5..15.0).contains(&queued.megabits)
            && queued.retransmissions * 2 < policed.retransmissions
    );
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn forwarded_traffic_is_paced_like_local_traffic() {
    let lab = Lab::new();
    std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap();
    ok(&format!("shaper attach lab0 {TEN_A_SECOND}"));
    ok("ip link set lab0 address 02:00:00:00:00:02");
    let mut queue = &lab.wire.tap.queues[0];
    let arrivals = on_new_host(
        1,
        || {},
        || {
            let socket = UdpSocket::bind("10.0.1.2:9").unwrap();
            stamp_arrivals(&socket);
            let mut burst = |source: std::net::Ipv4Addr| {
                for port in 1..=20 {
                    let headers = etherparse::PacketBuilder::ethernet2(
                        [2, 0, 0, 0, 0, 1],
                        [2, 0, 0, 0, 0, 2],
                    );
                    let mut frame = Vec::new();
                    headers
                        .ipv4(source.octets(), [10, 0, 1, 2], 64)
                        .udp(port, 9)
                        .write(&mut frame, &[0; 22])
                        .unwrap();
                    queue.write_all(&frame).unwrap();
                }
                sleep(2.5);
                arrivals(&socket)
            };
            // The first burst has the router find its neighbour.
            burst(CLIENTS);
            burst(OFFENDER)
        },
    );
    assert_eq!(arrivals.len(), 11);
    assert_paced(&arrivals, 0.1);
}

#[test]
#[ignore = "needs root, a test machine, a steady clock"]
fn adding_changing_and_removing_a_queue_never_blacks_out() {
    let lab = Lab::new();
    let (before, mut random) = (lab.traces(), fastrand::Rng::with_seed(9));
    ok("shaper attach lab0 --rate 200pps --burst 200 --algorithm leaky-bucket");
    // Each of the five times that a queue of twenty is removed, the debt for what it held goes too.
    const FORGIVEN: f64 = 100.0;
    let flows = [Flow::steady(OFFENDER, 600.0, 0.0..1.0), Flow::steady(BYSTANDER, 20.0, 0.0..1.0)];
    let ([[_, limited], [offered, arrived]], seconds) = lab.during(flows, || {
        let commands = ["--queue 10", "--queue 20", "--queue none"]
            .map(|flags| format!("shaper set lab0 {flags}"));
        let times = commands.each_ref().map(|command| timed(command));
        for (command, time) in commands.iter().zip(times).cycle().take(12) {
            kill_at_random(command, time, &mut random);
            sleep(0.3);
            ok(command);
        }
    });
    assert_eq!(arrived, offered);
    assert!(
        (0.9 * 200.0 * seconds..=230.0 + FORGIVEN + 200.0 * seconds).contains(&(limited as f64)),
        "{limited} in {seconds} s"
    );
    assert!(ok("ip link show type veth").is_empty() && !ok("tc qdisc show").contains("clsact"));
    kill_at_random("shaper set lab0 --queue 10", 3.0, &mut random);
    ok("shaper detach lab0");
    assert_eq!(lab.traces(), before);
}

#[test]
#[ignore = "needs root, a test machine"]
fn a_queue_that_somebody_broke_is_reported_and_mended() {
    let lab = Lab::new();
    ok(&format!("shaper attach lab0 {TEN_A_SECOND}"));
    rivals::clear_hooks(&lab.wire.tap.link);
    assert_says(&run("shaper stats lab0").err, &["run `shaper attach lab0`"]);
    ok("shaper attach lab0");
    // With its device gone, frames no longer wait, and the excess is still dropped.
    ok(&format!("ip link delete shaper{}", lab.wire.tap.link.index));
    assert!((11..20).contains(&lab::arrivals_of(&lab.wire, 30, BYSTANDER)));
    ok("shaper attach lab0");
    ok(&format!("tc qdisc change dev shaper{} root fq flow_limit 4", lab.wire.tap.link.index));
    (1..=11).for_each(|port| send(&lab, OFFENDER, port));
    let dropped = lab.stats()["queue"]["dropped"].clone();
    ok("shaper set lab0 --queue none");
    assert!(dropped.as_u64() > Some(0) && lab.stats()["queue"]["dropped"] == dropped);
}

#[test]
#[ignore = "needs root, a test machine"]
fn without_fq_a_queue_is_refused_and_nothing_changes() {
    let lab = Lab::new();
    let before = lab.traces();
    run(&format!("shaper attach lab0 {TEN_A_SECOND}")).fails(1, &["sch_fq", "leave out --queue"]);
    assert_eq!(lab.traces(), before);
    ok("shaper attach lab0 --rate 5pps");
    let (attached, policy) = (lab.traces(), ok("shaper show lab0"));
    for command in ["set", "attach"] {
        run(&format!("shaper {command} lab0 {TEN_A_SECOND}"))
            .fails(1, &["sch_fq", "leave out --queue"]);
        assert_eq!((&lab.traces(), &ok("shaper show lab0")), (&attached, &policy));
    }
}
