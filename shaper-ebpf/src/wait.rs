//! A frame's way through the queue, which its `tc_index` keeps track of.
//!
//! ```text
//! decider ─► diverter ─► stamper ─► fq ─► veth ─► stamper ─► decider ─► other programs, nftables
//! └─── interface ───┘    └── queue ──┘            └ exit ┘   └──────────── interface ───────────┘
//! ```
//!
//! The frame leaves its hook before anybody else has seen it, and comes back to that hook's start. An
//! IFB device would hand it back behind tc and nftables, and takes no outgoing frame from a program.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::{__sk_buff, BPF_F_INGRESS, TC_ACT_SHOT, TC_ACT_UNSPEC, bpf_xfrm_state};
use aya_ebpf::helpers::{
    bpf_check_mtu, bpf_redirect, bpf_set_hash, bpf_set_hash_invalid, bpf_skb_change_head,
    bpf_skb_change_type, bpf_skb_get_xfrm_state, bpf_skb_set_tstamp,
};
use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use shaper_common::abi::{Departure, Direction, Tick};
use shaper_common::detour::{LAST_INTERFACE, exit_of, interface_of, queue_of};
use shaper_common::packet::ETHERNET_LENGTH;

use crate::skb::Skb;
use crate::sockets::Received;
use crate::subprograms::global;

/// By [`Direction`].
const MUST_WAIT: [u32; 2] = [0x5348, 0x5349];
const IS_WAITING: [u32; 2] = [0x534c, 0x534d];
const IS_BACK: u32 = 0x534e;

/// The words of the control block that fq leaves alone. They keep what a veth resets.
const PRIORITY: usize = 3;
/// The queue's index, and the frame's `pkt_type` in bits that this leaves free. A container can set
/// the `tc_index` of what it sends, but not this, so it cannot pass a frame off as one that has waited.
const TICKET: usize = 4;
const TYPE_SHIFT: u32 = LAST_INTERFACE.count_ones();
const TYPE_BITS: u32 = 7 << TYPE_SHIFT;

/// A source's hash picks one of the queue's lanes, of which the even ones are for incoming frames. The kernel
/// brings the number into range by subtracting, so it must be small.
const LANE_CHOICES: u32 = 64;

/// `BPF_SKB_CLOCK_MONOTONIC`: the stamp is a departure time, and not one of arrival.
const MONOTONIC: u32 = 1;

/// The diverters, each of which runs right behind its decider.
#[classifier]
pub fn shaper_wait(context: TcContext) -> i32 {
    divert(&context, Direction::In)
}

#[classifier]
pub fn shaper_wait_out(context: TcContext) -> i32 {
    divert(&context, Direction::Out)
}

#[inline(always)]
fn divert(context: &TcContext, direction: Direction) -> i32 {
    let skb = context.skb.skb;
    // SAFETY: the buffer is the program's own.
    unsafe {
        if (*skb).tc_index != direction.pick(MUST_WAIT) {
            return TC_ACT_UNSPEC;
        }
        (*skb).tc_index = 0;
        let (frame, queue) = (Skb::new(skb), queue_of((*skb).ifindex));
        // A missing queue, as after a move to another namespace, would swallow the frame.
        let mut mtu = 0;
        if bpf_check_mtu(frame.context(), queue, &raw mut mtu, 0, 0) < 0
            || (direction == Direction::In && is_decrypted(frame))
        {
            return TC_ACT_UNSPEC;
        }
        // The kernel takes this header off again, as it hands the frame back to such a device.
        if !frame.has_ethernet_header() {
            let (length, ether_type) = (ETHERNET_LENGTH as u32, (*skb).protocol as u16);
            if bpf_skb_change_head(skb, length, 0) != 0
                || !frame.store(length - 2, (&raw const ether_type).cast(), 2)
            {
                return TC_ACT_SHOT;
            }
        }
        (&raw mut (*skb).cb[PRIORITY]).write_volatile((*skb).priority);
        (&raw mut (*skb).cb[TICKET]).write_volatile(queue | (*skb).pkt_type << TYPE_SHIFT);
        (*skb).tc_index = direction.pick(IS_WAITING);
        bpf_redirect(queue, 0) as i32
    }
}

/// A veth forgets that IPsec has decrypted a frame, and the kernel would then drop it as plain text.
#[inline(always)]
fn is_decrypted(frame: Skb) -> bool {
    let (mut state, size) = (MaybeUninit::uninit(), size_of::<bpf_xfrm_state>() as u32);
    // SAFETY: the buffer is the program's own, and the helper only writes a state of that size.
    unsafe { bpf_skb_get_xfrm_state(frame.context().cast(), 0, state.as_mut_ptr(), size, 0) == 0 }
}

/// The filter of the queue's two devices, which carry nothing but waiting frames.
#[classifier]
pub fn shaper_stamp(context: TcContext) -> i32 {
    let skb = context.skb.skb;
    // SAFETY: the buffer is the program's own.
    unsafe {
        let (stage, interface) = ((*skb).tc_index, interface_of((*skb).ifindex));
        let is_incoming = stage == Direction::In.pick(IS_WAITING);
        if !is_incoming && stage != Direction::Out.pick(IS_WAITING) {
            return TC_ACT_SHOT;
        }
        if (*skb).ifindex == exit_of(interface) {
            (*skb).tc_index = IS_BACK;
            (&raw mut (*skb).queue_mapping).write_volatile(0);
            let flags = if is_incoming { BPF_F_INGRESS.into() } else { 0 };
            return bpf_redirect(interface, flags) as i32;
        }
        // The kernel takes this for one more than the queue that it came in on, and sends it out on that one.
        let lane = (*skb).hash / 2 % LANE_CHOICES * 2 + u32::from(!is_incoming);
        (&raw mut (*skb).queue_mapping).write_volatile(1 + lane);
        // A frame that is not plain IP cannot be given a stamp that survives the way here, so it
        // carries its departure time in its control block.
        if !Skb::new(skb).is_plain_ip() {
            let half = |place: usize| u64::from((&raw const (*skb).cb[place]).read_volatile());
            (*skb).tstamp = half(0) << 32 | half(1);
        }
    }
    TC_ACT_UNSPEC
}

/// Whether the frame has been decided before, and has waited.
#[inline(always)]
pub fn is_back(context: &TcContext) -> bool {
    let skb = context.skb.skb;
    // SAFETY: the context points to a live buffer.
    (unsafe { (*skb).tc_index } == IS_BACK)
        && global!([] take_back(skb: *mut __sk_buff) -> bool { restore(skb) })
}

/// Has the egress hook let an answer by, as if that had waited. A forger could otherwise use up its victim's `out-rate`.
#[inline(always)]
pub fn exempt(context: &TcContext) {
    let skb = context.skb.skb;
    // SAFETY: the buffer is the program's own.
    unsafe {
        (&raw mut (*skb).cb[PRIORITY]).write_volatile(0);
        (&raw mut (*skb).cb[TICKET]).write_volatile(queue_of((*skb).ifindex));
        (*skb).tc_index = IS_BACK;
    }
}

/// Makes the frame what it was before its wait, if it has this interface's ticket.
#[inline(always)]
fn restore(skb: *mut __sk_buff) -> bool {
    // SAFETY: the only caller passes its own buffer.
    unsafe {
        let ticket = (&raw const (*skb).cb[TICKET]).read_volatile();
        (&raw mut (*skb).cb[TICKET]).write_volatile(0);
        (*skb).tc_index = 0;
        if ticket & !TYPE_BITS != queue_of((*skb).ifindex) {
            return false;
        }
        (*skb).priority = (&raw const (*skb).cb[PRIORITY]).read_volatile();
        bpf_skb_change_type(skb, (ticket & TYPE_BITS) >> TYPE_SHIFT);
        // What follows is to see the flow's own hash.
        bpf_set_hash_invalid(skb);
    }
    true
}

/// Readies a frame for the queue.
#[inline(always)]
pub fn hold(context: &TcContext, tick: &Tick, departure: &Departure) {
    let skb = context.skb.skb;
    global!([QUEUES] hold_frame(skb: *mut __sk_buff, tick: &Tick, departure: &Departure) -> bool {
        stamp(skb, tick, departure);
        true
    });
}

#[inline(always)]
fn stamp(
    skb: *mut __sk_buff,
    tick: &Tick,
    &Departure { delay_ns, hash, is_marked, .. }: &Departure,
) {
    // SAFETY: the only caller passes its own buffer.
    let frame = unsafe { Skb::new(skb) };
    if is_marked != 0 {
        frame.mark();
    }
    let mut departure = tick.now.plus(delay_ns).0;
    let is_outgoing = tick.direction.get() == Direction::Out;
    // SAFETY: the buffer is the program's own.
    unsafe {
        // fq keeps a queue for each hash, and sources that shared one would delay each other.
        bpf_set_hash(skb, hash);
        (*skb).tc_index = if is_outgoing { MUST_WAIT[1] } else { MUST_WAIT[0] };
        // Local TCP paces itself with such stamps.
        if is_outgoing && u32::from((*skb).tstamp_type) == MONOTONIC {
            departure = departure.max((*skb).tstamp);
        }
        if frame.is_plain_ip() {
            bpf_skb_set_tstamp(skb, departure, MONOTONIC);
        } else {
            (&raw mut (*skb).cb[0]).write_volatile((departure >> 32) as u32);
            (&raw mut (*skb).cb[1]).write_volatile(departure as u32);
        }
    }
}
