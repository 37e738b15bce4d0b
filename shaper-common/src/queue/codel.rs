//! Keeps a queue short by CoDel's law (RFC 8289). A frame's wait is known when it arrives, so the law
//! runs then, and not when the frame leaves.

use crate::abi::{Nanos, QueueState};

const TARGET_NS: u64 = 5_000_000;
const INTERVAL_NS: u64 = 100_000_000;
/// A queue that is too long again within so many intervals is taken up where it was left.
const RESUMES_WITHIN: u64 = 16;

/// The wait that a queue may keep. `full_frame_ns` is how long the rate takes over a frame of full size.
#[inline(always)]
pub(super) fn target_ns(full_frame_ns: u64) -> u64 {
    TARGET_NS.max(full_frame_ns + full_frame_ns / 2)
}

impl QueueState {
    /// Whether a frame that would wait so long is to be dropped or marked.
    #[inline(always)]
    pub(crate) fn must_signal(&self, wait_ns: u64, full_frame_ns: u64, now: Nanos) -> bool {
        let target_ns = target_ns(full_frame_ns);
        let (interval_ns, next) = (INTERVAL_NS + target_ns - TARGET_NS, self.next_signal.get());
        if wait_ns <= target_ns {
            self.is_too_long.set(0);
            return false;
        }
        let is_stale = now > next.plus(RESUMES_WITHIN * interval_ns);
        if self.is_too_long.get() == 0 || is_stale {
            let signals = self.signals.get();
            self.signals.set(if is_stale { 0 } else { signals - signals.div_ceil(4) });
            self.is_too_long.set(1);
            self.next_signal.set(now.plus(interval_ns));
            return false;
        }
        if now < next {
            return false;
        }
        let signals = self.signals.get().saturating_add(1);
        self.signals.set(signals);
        self.next_signal.set(now.plus(divided_by_root(interval_ns, signals)));
        true
    }
}

#[inline(always)]
fn divided_by_root(value: u64, count: u16) -> u64 {
    const PRECISION: u32 = 8;
    let square = u64::from(count) << (2 * PRECISION) | 1;
    // Two of Newton's steps, from the power of two that is nearest.
    let closer = |root: u64| (root + square / (root | 1)) / 2;
    (value << PRECISION) / (closer(closer(1 << square.ilog2().div_ceil(2))) | 1)
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn the_root_is_right_to_a_hundredth() {
        for count in 1..=u16::MAX {
            let error = divided_by_root(1 << 30, count) as f64 * f64::from(count).sqrt();
            assert!((error / f64::from(1 << 30) - 1.0).abs() < 0.01, "{count}");
        }
    }

    #[test]
    fn a_queue_that_stays_long_is_signalled_ever_more_often_and_a_passing_one_never() {
        let signalled = |wait_ms: fn(u64) -> u64| {
            let queue = QueueState::zeroed();
            let at = |ms| queue.must_signal(wait_ms(ms) * 1_000_000, 0, Nanos(ms * 1_000_000));
            (0..400).filter(|&ms| at(ms)).collect::<Vec<_>>()
        };
        assert_eq!(signalled(|_| 6), [100, 200, 271, 329, 379]);
        assert_eq!(signalled(|ms| ms % 100), []);
    }
}
