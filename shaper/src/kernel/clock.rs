//! The clocks that the program runs on, as the loader reads them.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_getres, clock_gettime};
use shaper_common::time::Nanos;

use crate::compile::rule::Clocks;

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
    let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Clocks {
        tick_ns: Duration::from(tick).as_nanos() as u64,
        unix_offset_ns: (unix.as_nanos() as u64).saturating_sub(now().0),
    }
}
