//! The two tc programs: one decides, and one picks out the frames for the queue.

use aya_ebpf::bindings::{__sk_buff, TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::helpers::{bpf_set_hash, bpf_skb_set_tstamp};
use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use shaper_common::abi::{Cpu, Verdict};
use shaper_common::pipeline::{Attempt, decide};

use crate::maps::{Maps, this_cpu};
use crate::observe::observe;
use crate::skb::Skb;

/// The `tc_index` of a frame that has been given a departure time.
const MUST_WAIT: u32 = 0x5348;

/// `BPF_SKB_CLOCK_MONOTONIC`: the stamp is a departure time, and not one of arrival.
const MONOTONIC: u32 = 1;

/// The first filter. What it passes goes on to the others.
#[classifier]
pub fn shaper_tc(context: TcContext) -> i32 {
    // SAFETY: this is the run's only call.
    let Some(cpu) = (unsafe { this_cpu() }) else { return TC_ACT_UNSPEC };
    let skb = context.skb.skb;
    // SAFETY: the buffer is the program's own.
    let verdict =
        decide(Maps, cpu, &unsafe { Skb::new(skb) }, Attempt::Final).unwrap_or(Verdict::Pass);
    if !cpu.tick.observers.is_empty() {
        core::hint::cold_path();
        observe_tc(skb, cpu, verdict);
    }
    if matches!(verdict, Verdict::Delay | Verdict::Follow) {
        hold(skb, cpu);
    }
    if verdict.is_drop() { TC_ACT_SHOT } else { TC_ACT_UNSPEC }
}

/// The last filter, whose action sends a frame to the queue. A frame that comes back from there
/// skips all filters, so the others must see it first.
#[classifier]
pub fn shaper_wait(context: TcContext) -> i32 {
    const MATCH: i32 = -1;
    const NO_MATCH: i32 = 0;
    let skb = context.skb.skb;
    // SAFETY: the context points to a live buffer.
    unsafe {
        if (*skb).tc_index != MUST_WAIT {
            return NO_MATCH;
        }
        (*skb).tc_index = 0;
    }
    MATCH
}

// These two are global functions, as the core's subprograms are.

/// Marks a frame for the queue.
#[unsafe(no_mangle)]
#[inline(never)]
fn hold(skb: *mut __sk_buff, cpu: *mut Cpu) -> u32 {
    // SAFETY: the only caller passes a reference.
    let Some(cpu) = (unsafe { cpu.as_ref() }) else { return 0 };
    let source = cpu.rule(cpu.frame.rule).grouping.key(&cpu.tick.table, &cpu.frame.packet);
    // SAFETY: the buffer is the program's own.
    unsafe {
        // fq keeps a queue for each hash, and sources that shared one would delay each other.
        bpf_set_hash(skb, (source.hash >> 32) as u32 | 1);
        (*skb).tc_index = MUST_WAIT;
        bpf_skb_set_tstamp(skb, cpu.tick.now.plus(cpu.frame.delay_ns).0, MONOTONIC);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
fn observe_tc(skb: *mut __sk_buff, cpu: *mut Cpu, verdict: Verdict) -> u32 {
    // SAFETY: the only caller passes its own buffer, and a reference.
    if let (skb, Some(cpu)) = unsafe { (Skb::new(skb), cpu.as_mut()) } {
        observe(skb, cpu, verdict);
    }
    0
}
