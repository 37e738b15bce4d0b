//! Events and samples. Each is sent only while a reader renews its lease, and at a capped rate.

use aya_log_ebpf::warn;
use shaper_common::abi::{Cpu, Events, Frame, Notice, Observers, SAMPLE_BYTES, Sample, Verdict};

use crate::frame::{Load, opaque};
use crate::maps::{SHAPER_NOTICES, SHAPER_SAMPLES};

/// Quotas of events run for periods of about a second.
const PERIOD_SHIFT: u32 = 30;
/// A CPU repeats a warning after about a minute.
const WARNING_SHIFT: u32 = 36;
const EVENTS_A_PERIOD: u64 = 100;
/// Samples are spread over the second: this many in each 67 ms.
const SAMPLES_A_STAMP: u64 = 64;

/// For a frame whose final attempt is over. A first attempt has neither events nor samples.
#[inline(always)]
pub fn observe(frame: impl Load, cpu: &mut Cpu, verdict: Verdict) {
    let (observers, now) = (cpu.tick.observers, cpu.tick.now);
    if observers.contains(Observers::CAPTURE)
        && verdict.is_drop()
        && cpu.capture_quota.take(now.stamp().0, SAMPLES_A_STAMP)
    {
        sample(frame, cpu, verdict);
    }
    let mut events = core::mem::replace(&mut cpu.frame.events, Events::empty());
    if !observers.contains(Observers::LOG) {
        return;
    }
    if events.contains(Events::NO_ROOM_FOR_BAN) && cpu.warning_quota.take(now.0 >> WARNING_SHIFT, 1)
    {
        warn_of_bans();
    }
    events.remove(Events::NO_ROOM_FOR_BAN);
    // A total is reached once, often just when many sources are being limited.
    let quota = EVENTS_A_PERIOD * if events.contains(Events::TOTAL_REACHED) { 2 } else { 1 };
    if !events.is_empty()
        && cpu.log_quota.take(now.0 >> PERIOD_SHIFT, quota)
        && let Some(mut reserved) = SHAPER_NOTICES.reserve::<Notice>(0)
    {
        let (Frame { packet, rule, .. }, direction) = (cpu.frame, cpu.tick.direction);
        reserved.write(Notice { packet, rule, events, direction, padding: 0 });
        reserved.submit(0);
    }
}

#[inline(never)]
fn warn_of_bans() {
    warn!(&(), target: "shaper", "an offender is limited but not banned, as bans fill the table: raise --max-sources");
}

#[inline(always)]
fn sample(frame: impl Load, cpu: &Cpu, verdict: Verdict) {
    let Some(mut reserved) = SHAPER_SAMPLES.reserve::<Sample>(0) else { return };
    let sample = reserved.as_mut_ptr();
    let length = frame.length();
    let last = opaque(u64::from(length).wrapping_sub(1).min(SAMPLE_BYTES as u64 - 1));
    let captured = last as u32 + 1;
    // SAFETY: the reservation is ours, and has room for `captured` bytes of data.
    let copied = unsafe {
        (*sample).time = cpu.tick.now;
        (*sample).rule = cpu.frame.rule;
        (*sample).reason = verdict.reason() as u16;
        (*sample).is_outgoing = cpu.tick.direction.0 as u16;
        (*sample).length = length;
        (*sample).captured = captured;
        frame.load(0, (&raw mut (*sample).data).cast(), captured)
    };
    if copied { reserved.submit(0) } else { reserved.discard(0) }
}
