//! Events and samples. Each is sent only while a reader renews its lease, and at a capped rate.

use aya_log_ebpf::warn;
use shaper_common::abi::{
    Cpu, Events, Features, Notice, Observers, RuleId, SAMPLE_BYTES, Sample, Tick, Verdict,
};

use crate::frame::{Load, opaque};
use crate::maps::{SHAPER_NOTICES, SHAPER_SAMPLES, is_used};
use crate::sockets::Received;

/// Quotas of events run for periods of about a second.
const PERIOD_SHIFT: u32 = 30;
/// A CPU repeats a warning after about a minute.
const WARNING_SHIFT: u32 = 36;
const EVENTS_A_PERIOD: u64 = 100;
/// Samples are spread over the second: this many in each 67 ms.
const SAMPLES_A_STAMP: u64 = 64;

/// Takes the outcome's events, and says whether it has sent them on. The quick path has none.
#[inline(always)]
pub fn observe(bytes: impl Received, cpu: &mut Cpu, verdict: Verdict) -> bool {
    let (observers, now) = (cpu.tick.observers, cpu.tick.now);
    if observers.contains(Observers::CAPTURE)
        && verdict.is_drop()
        && cpu.capture_quota.take(now.stamp().0, SAMPLES_A_STAMP)
    {
        sample(bytes, &cpu.tick, cpu.outcome.rule, verdict);
    }
    let mut events = core::mem::replace(&mut cpu.outcome.events, Events::empty());
    if !observers.contains(Observers::LOG) {
        return false;
    }
    if is_used(Features::BANS)
        && events.contains(Events::NO_ROOM_FOR_BAN)
        && cpu.warning_quota.take(now.0 >> WARNING_SHIFT, 1)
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
        let (packet, rule, direction) = (cpu.frame.packet, cpu.outcome.rule, cpu.tick.direction);
        reserved.write(Notice { packet, rule, events, direction, interface: bytes.interface() });
        reserved.submit(0);
        return true;
    }
    false
}

/// aya-log hides the size of its record from the verifier, which then needs five passes over the whole
/// program instead of one. So this is loaded only for a policy that bans.
#[inline(never)]
fn warn_of_bans() {
    warn!(&(), target: "shaper", "an offender is limited but not banned, as bans fill the table: raise --max-sources");
}

#[inline(always)]
fn sample(frame: impl Load, tick: &Tick, rule: RuleId, verdict: Verdict) {
    let Some(mut reserved) = SHAPER_SAMPLES.reserve::<Sample>(0) else { return };
    let sample = reserved.as_mut_ptr();
    let length = frame.length();
    let last = opaque(u64::from(length).wrapping_sub(1).min(SAMPLE_BYTES as u64 - 1));
    let captured = last as u32 + 1;
    // SAFETY: the reservation is ours, and has room for `captured` bytes of data.
    let copied = unsafe {
        (*sample).time = tick.now;
        (*sample).rule = rule;
        (*sample).reason = verdict.reason() as u16;
        (*sample).is_outgoing = tick.direction.0 as u16;
        (*sample).length = length;
        (*sample).captured = captured;
        frame.load(0, (&raw mut (*sample).data).cast(), captured)
    };
    if copied { reserved.submit(0) } else { reserved.discard(0) }
}
