//! Events and samples. Each is sent only while a reader renews its lease, and at a capped rate.

use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use aya_log_ebpf::info;
use shaper_common::cpu::Cpu;
use shaper_common::verdict::{SAMPLE_BYTES, Sample, Verdict, event};

use crate::maps::head;

/// Quotas run for periods of about a second.
const PERIOD_SHIFT: u32 = 30;
const EVENTS_A_PERIOD: u64 = 100;
/// Samples are spread over the second: this many in each 67 ms.
const SAMPLES_A_STAMP: u64 = 64;

#[map]
static SHAPER_SAMPLES: RingBuf = RingBuf::with_byte_size(1 << 18, 0);

/// A frame that can be copied, whichever hook it is at.
pub trait Observable {
    fn length(&self) -> u32;

    /// # Safety
    ///
    /// `to` must have room for `length` bytes.
    unsafe fn copy_start(&self, to: *mut u8, length: u32) -> bool;
}

#[inline(always)]
pub fn observe(context: &impl Observable, cpu: &mut Cpu, verdict: Verdict) {
    if cpu.is_observed == 0 {
        return;
    }
    core::hint::cold_path();
    let Some(head) = head() else { return };
    if cpu.now < head.capture_lease.get() && verdict.is_drop() {
        sample(context, cpu, verdict);
    }
    if cpu.now < head.log_lease.get() && cpu.frame.event != event::NONE {
        log_event(cpu);
    }
}

/// The reader turns each line into a sentence, with the rule's name for its id.
#[unsafe(no_mangle)]
#[inline(never)]
fn log_event(cpu: *mut Cpu) -> u32 {
    // SAFETY: the only caller passes a reference. This is a global function, as the stages are.
    let Some(cpu) = (unsafe { cpu.as_mut() }) else { return 0 };
    // A total is reached once, often just when many sources are being limited.
    let is_rare = cpu.frame.event == event::TOTAL_REACHED;
    let quota = if is_rare { 2 * EVENTS_A_PERIOD } else { EVENTS_A_PERIOD };
    if cpu.log_quota.spend(cpu.now.0 >> PERIOD_SHIFT, 0) >= quota {
        return 0;
    }
    cpu.log_quota.spend(cpu.now.0 >> PERIOD_SHIFT, 1);
    let frame = &cpu.frame;
    let [a, b, c, d] = frame.packet.source;
    let (upper, lower) = (u64::from(a) << 32 | u64::from(b), u64::from(c) << 32 | u64::from(d));
    info!(
        &(),
        "{} {} {} {} {}",
        frame.event,
        frame.rule,
        u32::from(frame.packet.is_ipv6()),
        upper,
        lower
    );
    0
}

#[inline(never)]
fn sample(context: &impl Observable, cpu: &mut Cpu, verdict: Verdict) {
    if cpu.capture_quota.spend(cpu.now.stamp().0, 1) > SAMPLES_A_STAMP {
        return;
    }
    let Some(mut reserved) = SHAPER_SAMPLES.reserve::<Sample>(0) else { return };
    let sample = reserved.as_mut_ptr();
    let length = context.length();
    let mut last = u64::from(length).wrapping_sub(1).min(SAMPLE_BYTES as u64 - 1);
    // SAFETY: it copies a register to itself. It keeps the bounds in a form that the verifier follows.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) last, options(nomem, nostack)) };
    let captured = last as u32 + 1;
    // SAFETY: the reservation is ours, and has room for `captured` bytes of data.
    let copied = unsafe {
        (*sample).time = cpu.now;
        (*sample).rule = cpu.frame.rule;
        (*sample).reason = verdict.reason() as u32;
        (*sample).length = length;
        (*sample).captured = captured;
        context.copy_start((&raw mut (*sample).data).cast(), captured)
    };
    if copied { reserved.submit(0) } else { reserved.discard(0) }
}
