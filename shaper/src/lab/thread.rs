//! Gives a thread a network and a CPU of its own.

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, unshare};
use nix::unistd::Pid;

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
