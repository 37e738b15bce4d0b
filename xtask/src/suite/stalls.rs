//! Measures for how long the machine stands still, as a virtual one does while its host is busy.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::setpriority_process;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const NAP: Duration = Duration::from_millis(5);
/// A timed test must bear anything shorter.
const SHORTEST: Duration = Duration::from_millis(25);
/// Ahead of every test, so that none of them is taken for a stall.
const NICENESS: i32 = -20;

/// When each ended, and how long it was.
pub struct Stalls(Arc<Mutex<Vec<(Instant, Duration)>>>);

impl Stalls {
    /// A thread on each CPU notes by how much it oversleeps, until this is dropped.
    pub fn watch() -> Result<Self> {
        let (stalls, allowed) = (Self(Arc::default()), sched_getaffinity(None)?);
        for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
            let (log, mut only) = (Arc::downgrade(&stalls.0), CpuSet::new());
            only.set(cpu);
            thread::spawn(move || {
                let _ = (sched_setaffinity(None, &only), setpriority_process(None, NICENESS));
                let mut woken = Instant::now();
                while let Some(log) = log.upgrade() {
                    thread::sleep(NAP);
                    let before = std::mem::replace(&mut woken, Instant::now());
                    let late = (woken - before).saturating_sub(NAP);
                    if late >= SHORTEST {
                        log.lock().expect("nothing panics with the log").push((woken, late));
                    }
                }
            });
        }
        Ok(stalls)
    }

    pub fn longest_since(&self, start: Instant) -> Option<Duration> {
        let log = self.0.lock().expect("nothing panics with the log");
        log.iter().filter(|(end, _)| *end > start).map(|(_, length)| *length).max()
    }
}
