//! Keeps the service's own work, and what it says, to a pace.

use std::time::{Duration, Instant};

/// Admits a burst and then one in each gap, and counts the rest.
pub struct Pacer {
    burst: u32,
    gap: Duration,
    spent_until: Instant,
    skipped: u64,
}

impl Pacer {
    pub fn new(burst: u32, gap: Duration) -> Self {
        Self { burst, gap, spent_until: Instant::now(), skipped: 0 }
    }

    pub fn admits(&mut self) -> bool {
        let now = Instant::now();
        let until = self.spent_until.max(now) + self.gap;
        let has_room = until <= now + self.gap * self.burst;
        match has_room {
            true => self.spent_until = until,
            false => self.skipped += 1,
        }
        has_room
    }

    pub fn take_skipped(&mut self) -> u64 {
        std::mem::take(&mut self.skipped)
    }
}

/// Something to be done again and again, but for no more than a twentieth of the time.
pub struct Chore {
    every: Duration,
    next: Instant,
}

impl Chore {
    pub fn every(every: Duration) -> Self {
        Self { every, next: Instant::now() }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next
    }

    /// For a turn that began at `start`, and is now over.
    pub fn done(&mut self, start: Instant) {
        self.next = start + self.every.max(20 * start.elapsed()).min(4 * self.every);
    }
}
