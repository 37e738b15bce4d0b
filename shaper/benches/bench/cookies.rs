//! The CPU time that a flood's SYN takes to be answered with a cookie: by the kernel, and by shaper.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Instant;

use shaper::internals::Wire;

use crate::heading;
use crate::rig::Rig;
use crate::support::frames::{SYN_OPTIONS, other};
use crate::support::web::syn;
use crate::support::*;

const ANSWERERS: [&str; 4] = ["bare drop", "the kernel", "shaper, native", "shaper, tc"];
/// The device's ring holds the answers to so many, which are read outside the time.
const BATCH: usize = 5000;
const BATCHES: usize = 30;

/// The time to write a SYN to the device, in the quickest batch.
fn cost(answerer: &str) -> f64 {
    let (lab, mut rig) = (Lab::new(), Rig::load());
    lab.open_the_way_out();
    ok("ip link set lab0 address 02:00:00:00:00:09");
    let _listener = TcpListener::bind((Wire::HOST, 80)).unwrap();
    match answerer.split_once(", ") {
        Some((_, mode)) => drop(ok(&format!(
            "shaper attach lab0 --mode {mode} --port 80 --syn --rate 20pps --total-rate 5kpps --syn-cookies"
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
            let mut frame =
                other(0x0800, &syn(from.into(), (Wire::HOST, 80).into(), &SYN_OPTIONS)).ethernet();
            frame[..6].copy_from_slice(&[2, 0, 0, 0, 0, 9]);
            frame
        };
        let (frames, start) = (Vec::from_iter((0..BATCH).map(frame)), Instant::now());
        frames.iter().for_each(|frame| (&lab.wire.tap.queues[0]).write_all(frame).unwrap());
        let time = start.elapsed().as_secs_f64() * 1e9 / BATCH as f64;
        sleep(0.01);
        (time, lab.sent().len())
    };
    let batches = (0..BATCHES).map(|_| batch());
    let answered =
        batches.filter(|&(_, answers)| answerer == "bare drop" || answers >= BATCH * 99 / 100);
    answered.map(|(time, _)| time).reduce(f64::min).expect("the SYNs were not answered")
}

pub fn run() {
    heading("A SYN that is answered with a cookie", &["Answered by", "ns", "above a bare drop"]);
    let mut best = [f64::INFINITY; ANSWERERS.len()];
    for _ in 0..3 {
        best.iter_mut()
            .zip(ANSWERERS)
            .for_each(|(best, answerer)| *best = best.min(cost(answerer)));
    }
    for (answerer, time) in ANSWERERS.into_iter().zip(best) {
        println!("| {answerer} | {time:.0} | {:.0} |", time - best[0]);
    }
}
