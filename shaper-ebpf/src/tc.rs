//! The two tc programs: one decides, and one picks out the frames for the queue.

use core::num::NonZeroU32;

use aya_ebpf::Global;
use aya_ebpf::bindings::{__sk_buff, TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::helpers::{bpf_set_hash, bpf_skb_load_bytes, bpf_skb_pull_data, bpf_skb_set_tstamp};
use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use shaper_common::decide::{Arrival, Hook, decide};
use shaper_common::packet::{Bytes, Framing, ether_type, protocol};
use shaper_common::verdict::Verdict;

use crate::frame::Linear;
use crate::maps::{Maps, this_cpu};
use crate::observe::{Observable, observe};

/// Set by the loader for a device whose frames start at the IP header.
#[unsafe(no_mangle)]
static BARE_IP: Global<u8> = Global::new(0);

/// The `tc_index` of a frame that has been given a departure time.
const MUST_WAIT: u32 = 0x5348;

const VLAN_TAG_LENGTH: u32 = 4;

/// `BPF_SKB_CLOCK_MONOTONIC`: the stamp is a departure time, and not one of arrival.
const MONOTONIC: u32 = 1;

/// The first filter. What it passes goes on to the others.
#[classifier]
pub fn shaper_tc(context: TcContext) -> i32 {
    // SAFETY: this is the run's only call.
    let Some(cpu) = (unsafe { this_cpu() }) else { return TC_ACT_UNSPEC };
    let skb = context.skb.skb;
    let wanted = context.len().min(header_room(&context));
    if readable(&context).len() < wanted as usize {
        // SAFETY: the buffer is the program's own. On failure we read what there is.
        unsafe { bpf_skb_pull_data(skb, wanted) };
    }
    // SAFETY: the context points to a live buffer.
    let verdict = decide(Maps, cpu, &readable(&context), unsafe { arrival(skb) });
    observe(&context, cpu, verdict);
    if matches!(verdict, Verdict::Delay | Verdict::Follow) {
        // SAFETY: the buffer is the program's own.
        unsafe {
            bpf_skb_set_tstamp(skb, cpu.now.plus(cpu.frame.delay_ns).0, MONOTONIC);
            // fq keeps a queue for each hash, and sources that shared one would delay each other.
            bpf_set_hash(skb, (cpu.frame.source_hash >> 32) as u32 | 1);
            (*skb).tc_index = MUST_WAIT;
        }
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

#[inline(always)]
fn link_header_length() -> usize {
    if BARE_IP.load() != 0 { 0 } else { 14 }
}

/// How much must be made readable, where a driver has left the headers in a page.
#[inline(always)]
fn header_room(context: &TcContext) -> u32 {
    const IPV6_NEXT_HEADER: usize = 6;
    let next_header = || readable(context).read::<u8>(link_header_length() + IPV6_NEXT_HEADER);
    let is_short = match u16::from_be(context.skb.protocol() as u16) {
        ether_type::IPV4 => true,
        ether_type::IPV6 => next_header().is_some_and(protocol::has_ports),
        _ => false,
    };
    if is_short { 128 } else { 2048 }
}

#[inline(always)]
fn readable(context: &TcContext) -> Linear {
    // SAFETY: both come from the context.
    unsafe { Linear::new(context.data(), context.data_end()) }
}

#[inline(always)]
unsafe fn arrival(skb: *const __sk_buff) -> Arrival {
    // SAFETY: the caller passes the program's context.
    let skb = unsafe { &*skb };
    let kind = u16::from_be(skb.protocol as u16);
    // The kernel gives a departure time only to plain IP.
    let can_wait = kind == ether_type::IPV4 || kind == ether_type::IPV6;
    Arrival {
        hook: if can_wait { Hook::Tc } else { Hook::TcWithoutQueue },
        framing: Framing::Known { ether_type: kind, length: link_header_length() },
        length: skb.len,
        segment_size: NonZeroU32::new(skb.gso_size),
        stripped: skb.vlan_present * VLAN_TAG_LENGTH,
    }
}

impl Observable for TcContext {
    #[inline(always)]
    fn length(&self) -> u32 {
        self.len()
    }

    #[inline(always)]
    unsafe fn copy_start(&self, to: *mut u8, length: u32) -> bool {
        // SAFETY: the caller vouches for `to`, and the helper checks the frame's length.
        unsafe { bpf_skb_load_bytes(self.skb.skb.cast(), 0, to.cast(), length) == 0 }
    }
}
