//! The CPU time that a flood's SYN or DNS query takes to be answered: by a server, and by shaper.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};

use shaper::internals::Wire;

use crate::heading;
use crate::rig::{Rig, busy};
use crate::support::frames::{SYN_OPTIONS, other};
use crate::support::web::{query, syn, udp};
use crate::support::*;

const ANSWERERS: [&str; 4] = ["bare drop", "the server", "shaper, native", "shaper, tc"];
/// The device's ring holds the answers to so many, which are read outside the time.
const BATCH: usize = 500;
const BATCHES: usize = 100;

/// The nanoseconds that these processes have run.
fn time_of(processes: &str) -> f64 {
    let of = |id| {
        std::fs::read_to_string(format!("/proc/{id}/schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    processes.lines().filter_map(of).sum()
}

/// The time to write a frame to the device, and NSD's over it, in the quickest batch.
fn cost(answerer: &str, is_dns: bool) -> f64 {
    let (lab, mut rig) = (Lab::new(), Rig::load());
    lab.open_the_way_out();
    ok("ip link set lab0 address 02:00:00:00:00:09");
    let _listener = TcpListener::bind((Wire::HOST, 80)).unwrap();
    let folder = Folder::new();
    let _nsd = is_dns.then(|| (servers::nsd(&folder, Wire::HOST.into()), sleep(0.3)));
    let processes =
        crate::support::run(&format!("pgrep --ns {} --nslist net nsd", nix::unistd::gettid())).out;
    let key = if is_dns { "--port 53 --dns-truncate" } else { "--port 80 --syn --syn-cookies" };
    match answerer.split_once(", ") {
        Some((_, mode)) => drop(ok(&format!(
            "shaper attach lab0 --mode {mode} --rate 20pps --total-rate 100pps {key}"
        ))),
        None if answerer == "bare drop" => {
            rig.program("bare_drop").attach("lab0", Default::default()).unwrap();
        }
        None => {}
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut batch = || {
        let frame = |_| {
            let from = (Ipv4Addr::from_bits(random.u32(1 << 28..1 << 30)), random.u16(1024..));
            let packet = match is_dns {
                true => udp(from.into(), (Wire::HOST, 53).into(), &query("www.test")),
                false => syn(from.into(), (Wire::HOST, 80).into(), &SYN_OPTIONS),
            };
            let mut frame = other(0x0800, &packet).ethernet();
            frame[..6].copy_from_slice(&[2, 0, 0, 0, 0, 9]);
            frame
        };
        let (frames, before, start) =
            (Vec::from_iter((0..BATCH).map(frame)), time_of(&processes), busy());
        frames.iter().for_each(|frame| (&lab.wire.tap.queues[0]).write_all(frame).unwrap());
        let time = (busy() - start).as_secs_f64() * 1e9;
        sleep(0.01);
        ((time + time_of(&processes) - before) / BATCH as f64, lab.sent().len())
    };
    let batches = (0..BATCHES).map(|_| batch()).skip(BATCHES / 4);
    let answered =
        batches.filter(|&(_, answers)| answerer == "bare drop" || answers >= BATCH * 99 / 100);
    answered.map(|(time, _)| time).reduce(f64::min).expect("the frames were not answered")
}

pub fn run() {
    compare("A SYN, beside the kernel's cookie", false);
    compare("A DNS query, beside NSD's answer", true);
}

fn compare(title: &str, is_dns: bool) {
    heading(title, &["Answered by", "ns", "above a bare drop"]);
    let mut best = [f64::INFINITY; ANSWERERS.len()];
    for _ in 0..3 {
        best.iter_mut()
            .zip(ANSWERERS)
            .for_each(|(best, answerer)| *best = best.min(cost(answerer, is_dns)));
    }
    for (answerer, time) in ANSWERERS.into_iter().zip(best) {
        println!("| {answerer} | {time:.0} | {:.0} |", time - best[0]);
    }
}
