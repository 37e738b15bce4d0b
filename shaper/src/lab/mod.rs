//! A throwaway network: a namespace with one TAP device, senders that write frames to it, and a
//! socket behind it that counts what arrives. No frame can leave it, and it goes with its thread.

mod tap;
mod wire;

use std::net::IpAddr;

use anyhow::{Context, Result};
use etherparse::PacketBuilder;
use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, unshare};
use nix::unistd::Pid;
pub use tap::Tap;
pub use wire::{Flow, Outcome, Wire};

/// Moves this thread, and the threads and commands that it starts, to a new network namespace.
pub fn isolate() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
    // Forged sources have no route back.
    for devices in ["all", "default"] {
        std::fs::write(format!("/proc/sys/net/ipv4/conf/{devices}/rp_filter"), "0")?;
    }
    Ok(())
}

/// Keeps this thread on the nth of the CPUs that it may use.
pub fn pin_to_cpu(nth: usize) -> Result<()> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    let cpus: Vec<_> =
        (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
    let mut one = CpuSet::new();
    one.set(cpus[nth % cpus.len()])?;
    Ok(sched_setaffinity(Pid::from_raw(0), &one)?)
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
