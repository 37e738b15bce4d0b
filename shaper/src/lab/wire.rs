//! Sends flows of UDP frames for a bounded time, and counts their arrivals with an ordinary socket.

use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use etherparse::PacketBuilder;
use nix::sys::socket::{setsockopt, sockopt};

use super::tap::Tap;
use super::thread::{isolate, pin_to_cpu};
use crate::kernel::link::Link;

/// Frames from a run of source addresses.
#[derive(Clone, Debug)]
pub struct Flow {
    pub first: Ipv4Addr,
    pub sources: u32,
    /// Draw each frame's source at random, instead of taking them in turn.
    pub is_random: bool,
    /// For all its sources together. Infinity is as fast as the sender can go.
    pub pps: f64,
    /// Seconds since the start of the run.
    pub during: Range<f64>,
    pub length: usize,
}

impl Flow {
    pub fn steady(source: Ipv4Addr, pps: f64, during: Range<f64>) -> Self {
        Self { first: source, sources: 1, is_random: false, pps, during, length: 64 }
    }

    pub fn flood(source: Ipv4Addr, during: Range<f64>) -> Self {
        Self::steady(source, f64::INFINITY, during)
    }

    /// So many clients, each at `pps`.
    pub fn clients(first: Ipv4Addr, count: u32, pps: f64, during: Range<f64>) -> Self {
        Self { sources: count, ..Self::steady(first, pps * f64::from(count), during) }
    }

    /// A flood from addresses that hardly ever repeat.
    pub fn forged(during: Range<f64>) -> Self {
        Self {
            sources: 1 << 30,
            is_random: true,
            ..Self::flood(Ipv4Addr::new(16, 0, 0, 0), during)
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub offered: u64,
    pub arrived: u64,
    /// From just before its first frame to just after its last, in seconds since the start.
    pub during: Range<f64>,
    /// The time within that in which its sender was held up, counting pauses over 50 µs.
    pub stalled: f64,
}

pub struct Wire {
    pub tap: Tap,
    pub socket: UdpSocket,
}

impl Wire {
    pub const DEVICE: &str = "lab0";
    pub const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 254);
    pub const PORT: u16 = 9;

    /// Makes the network, in a new namespace for this thread.
    pub fn new() -> Result<Self> {
        isolate()?;
        let tap = Tap::create(Self::DEVICE, libc::IFF_TAP, 2)?;
        Link::named("lo")?.bring_up()?;
        tap.link.add_address(Self::HOST.into(), 24)?;
        let socket = UdpSocket::bind((Self::HOST, Self::PORT))?;
        setsockopt(&socket, sockopt::RcvBufForce, &(256 << 20))?;
        socket.set_nonblocking(true)?;
        Ok(Self { tap, socket })
    }

    /// Sends one or two lists of flows, each from a CPU of its own. Outcomes are in the flows' order.
    pub fn run(&self, senders: &[&[Flow]]) -> Result<Vec<Outcome>> {
        let mut arrived = vec![0; senders.iter().map(|flows| flows.len()).sum()];
        let start = Instant::now();
        let mut outcomes = thread::scope(|scope| {
            let mut next_port = 1;
            let threads =
                senders.iter().zip(&self.tap.queues).enumerate().map(|(cpu, (flows, queue))| {
                    // A flow is told by its source port.
                    let first_port = next_port;
                    next_port += flows.len() as u16;
                    scope.spawn(move || {
                        pin_to_cpu(cpu).and_then(|()| send(queue, flows, first_port, start))
                    })
                });
            let threads: Vec<_> = threads.collect();
            loop {
                let is_over = threads.iter().all(|thread| thread.is_finished());
                thread::sleep(Duration::from_millis(20));
                while let Ok((_, from)) = self.socket.recv_from(&mut [0]) {
                    arrived
                        .get_mut(usize::from(from.port()).wrapping_sub(1))
                        .into_iter()
                        .for_each(|count| *count += 1);
                }
                if is_over {
                    break;
                }
            }
            let outcomes = threads
                .into_iter()
                .map(|thread| thread.join().map_err(|_| anyhow!("a sender panicked"))?);
            outcomes.collect::<Result<Vec<_>>>().map(|outcomes| outcomes.concat())
        })?;
        outcomes.iter_mut().zip(arrived).for_each(|(outcome, arrived)| outcome.arrived = arrived);
        Ok(outcomes)
    }
}

fn send(mut queue: &File, flows: &[Flow], first_port: u16, start: Instant) -> Result<Vec<Outcome>> {
    const STALL: f64 = 50e-6;
    let mut outcomes = vec![Outcome::default(); flows.len()];
    let end = flows.iter().map(|flow| flow.during.end).fold(0.0, f64::max);
    let mut now = start.elapsed().as_secs_f64();
    while now < end {
        let mut is_idle = true;
        for ((flow, outcome), port) in flows.iter().zip(&mut outcomes).zip(first_port..) {
            if !flow.during.contains(&now)
                || outcome.offered as f64 / flow.pps > now - flow.during.start
            {
                continue;
            }
            let place = if flow.is_random {
                fastrand::u32(..flow.sources)
            } else {
                outcome.offered as u32 % flow.sources
            };
            queue.write_all(&udp_frame(
                Ipv4Addr::from_bits(flow.first.to_bits() + place).into(),
                port,
                Wire::PORT,
                flow.length,
            ))?;
            if outcome.offered == 0 {
                outcome.during = now..now;
            }
            now = start.elapsed().as_secs_f64();
            outcome.stalled +=
                Some(now - outcome.during.end).filter(|&pause| pause > STALL).unwrap_or(0.0);
            (outcome.offered, outcome.during.end, is_idle) = (outcome.offered + 1, now, false);
        }
        if is_idle {
            thread::sleep(Duration::from_micros(100));
            now = start.elapsed().as_secs_f64();
        }
    }
    Ok(outcomes)
}

/// A UDP frame to the lab's host, `length` bytes long or as short as it can be.
pub fn udp_frame(source: IpAddr, source_port: u16, port: u16, length: usize) -> Vec<u8> {
    let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [0xff; 6]);
    let headers = match source {
        IpAddr::V4(source) => ethernet.ipv4(source.octets(), Wire::HOST.octets(), 64),
        IpAddr::V6(source) => {
            ethernet.ipv6(source.octets(), Wire::HOST.to_ipv6_mapped().octets(), 64)
        }
    };
    let headers = headers.udp(source_port, port);
    let payload = vec![0; length.saturating_sub(headers.size(0))];
    let mut frame = Vec::with_capacity(length);
    headers.write(&mut frame, &payload).expect("the frame is short enough for UDP");
    frame
}
