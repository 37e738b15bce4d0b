//! Lets light flows past a source's queue. They are still charged to its rate.
//!
//! A flow is light while it keeps under a sixteenth of the rate and has no frame in the queue, so
//! going first cannot reorder it. All of a source's light flows may take a quarter of its rate, and
//! their large frames half of that, so that many bulk flows together cannot crowd out a ping.
//!
//! Heavy flows share one queue, and are kept apart at its door. Each lags behind the one that has had most.
//! CoDel spares those that lag far. One that keeps the queue long in spite of CoDel is deaf, and may then
//! fill the queue only to its target, and further as it lags. So it gets what the others leave, and no less
//! than they have.

use crate::abi::{Flow, Nanos, QueueState, Soon};

const FLOWS_IN_RATE: u64 = 16;
const LIGHT_FLOWS_IN_RATE: u64 = 4;
/// How far a flow may run ahead of its sixteenth: 5 ms of the whole rate.
const FLOW_BURST_NS: u64 = FLOWS_IN_RATE * 5_000_000;
const LIGHT_BURST_NS: u64 = LIGHT_FLOWS_IN_RATE * 10_000_000;
/// How late the queue usually is, at worst, in releasing a frame.
const LATE_RELEASE_NS: u64 = 2_000_000;
/// Voice, games, names and acknowledgements have fewer bytes.
const LARGE: u64 = 512;

/// A frame that overruns the queue counts so many times, so a flow stays deaf while it loses an eighth of the rate.
const OVERRUN_WEIGHT: u64 = 8;
/// On a slow line, the few frames that TCP loses in one go must not make it deaf.
const MOST_OVERRUN_OF_FRAME_NS: u64 = 12_000_000;
const DEAF_ABOVE_NS: u64 = 200_000_000;
const MOST_OVERRUN_NS: u64 = 500_000_000;

/// A frame's size, and how long its source's rate takes over it.
#[derive(Clone, Copy)]
pub(crate) struct Sending {
    pub bytes: u64,
    pub frame_ns: u64,
}

impl Sending {
    /// What it takes of the light flows' part if it goes first. A large frame counts double.
    #[inline(always)]
    fn light_cost_ns(self) -> u64 {
        LIGHT_FLOWS_IN_RATE * self.frame_ns * if self.bytes < LARGE { 1 } else { 2 }
    }
}

/// Whether a frame may go first. `full_frame_ns` is how long the rate takes over one of full size.
#[inline(always)]
pub(crate) fn is_light(
    flow: &Flow,
    source: &QueueState,
    frame: Sending,
    full_frame_ns: u64,
    now: Nanos,
) -> bool {
    // At a low rate one full frame costs more than the burst, so the burst comes on top of one.
    // A large frame must fit whole into the first quarter, and so leaves the rest to small ones.
    let room_ns = Sending { bytes: LARGE, frame_ns: full_frame_ns }.light_cost_ns()
        + if frame.bytes < LARGE { LIGHT_BURST_NS } else { LIGHT_BURST_NS / 4 };
    flow.waits_until.get().after(now) == 0
        && flow.paid_until.get().after(now) <= FLOW_BURST_NS
        && source.light_paid_until.get().after(now) + frame.light_cost_ns() <= room_ns
}

impl Flow {
    /// Records a frame that takes the rate so long, whatever becomes of it.
    #[inline(always)]
    pub(crate) fn charge(&self, frame_ns: u64, now: Nanos) {
        let owed_ns = self.paid_until.get().after(now) + FLOWS_IN_RATE * frame_ns;
        self.paid_until.set(Soon::at(now.plus(owed_ns.min(2 * FLOW_BURST_NS))));
    }

    /// How far it is behind its source's leading flow, up to `most_ns`.
    #[inline(always)]
    pub(crate) fn lag_ns(&self, source: &QueueState, most_ns: u64) -> u64 {
        self.served.get().behind(source.front.get()).min(most_ns)
    }

    /// Records a frame that has joined the queue.
    #[inline(always)]
    pub(crate) fn serve(&self, source: &QueueState, lag_ns: u64, frame_ns: u64) {
        let served = source.front.get().plus(frame_ns.wrapping_sub(lag_ns) as i64);
        self.served.set(served);
        if frame_ns > lag_ns {
            source.front.set(served);
        }
    }

    #[inline(always)]
    pub(crate) fn is_deaf(&self, now: Nanos) -> bool {
        self.overruns_until.get().after(now) > DEAF_ABOVE_NS
    }

    #[inline(always)]
    pub(crate) fn note_overrun(&self, frame_ns: u64, now: Nanos) {
        let ahead_ns = self.overruns_until.get().after(now)
            + (OVERRUN_WEIGHT * frame_ns).min(MOST_OVERRUN_OF_FRAME_NS);
        self.overruns_until.set(Soon::at(now.plus(ahead_ns.min(MOST_OVERRUN_NS))));
    }

    #[inline(always)]
    pub(crate) fn note_departure(&self, departure: Nanos) {
        self.waits_until.set(Soon::at(departure.plus(LATE_RELEASE_NS)));
    }
}

impl QueueState {
    /// Records a frame that went past the queue.
    #[inline(always)]
    pub(crate) fn charge_light(&self, frame: Sending, now: Nanos) {
        let owed_ns = self.light_paid_until.get().after(now) + frame.light_cost_ns();
        self.light_paid_until.set(Soon::at(now.plus(owed_ns)));
    }
}
