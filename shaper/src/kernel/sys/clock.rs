//! The clocks that the program runs on, as the loader reads them.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_getres, clock_gettime};
use shaper_common::abi::{Clocks, Nanos};

/// The time that `bpf_ktime_get_ns` gives. Setting the wall clock does not move it.
pub fn now() -> Nanos {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock");
    Nanos(Duration::from(time).as_nanos() as u64)
}

pub fn sleep_until(moment: Nanos) {
    std::thread::sleep(Duration::from_nanos(moment.0.saturating_sub(now().0)));
}

pub fn clocks() -> Clocks {
    let tick = clock_getres(ClockId::CLOCK_MONOTONIC_COARSE).expect("Linux has a coarse clock");
    Clocks { tick_ns: Duration::from(tick).as_nanos() as u64, unix_offset_ns: unix_offset_ns() }
}

/// A stall between reading the two clocks can only make their difference too small, which would
/// shift the edges of windows. So the greatest of a few readings is the truest.
fn unix_offset_ns() -> u64 {
    let read = || {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        (unix.as_nanos() as u64).saturating_sub(now().0)
    };
    read().max(read()).max(read())
}
