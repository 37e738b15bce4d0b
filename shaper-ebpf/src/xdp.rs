//! The XDP program.

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS};
use aya_ebpf::helpers::{bpf_xdp_get_buff_len, bpf_xdp_load_bytes};
use aya_ebpf::macros::xdp;
use aya_ebpf::programs::XdpContext;
use shaper_common::decide::{Arrival, Hook, decide};
use shaper_common::packet::{Bytes, Framing, ether_type};

use crate::frame::Linear;
use crate::maps::{Maps, this_cpu};
use crate::observe::{Observable, observe};

#[xdp(frags)]
pub fn shaper_xdp(context: XdpContext) -> u32 {
    // SAFETY: this is the run's only call.
    let Some(cpu) = (unsafe { this_cpu() }) else { return XDP_PASS };
    // SAFETY: both come from the context.
    let bytes = unsafe { Linear::new(context.data(), context.data_end()) };
    let length = if is_small_and_whole(&bytes) { bytes.len() as u32 } else { context.length() };
    let arrival = Arrival {
        hook: Hook::Xdp,
        framing: Framing::Ethernet,
        length,
        segment_size: None,
        stripped: 0,
    };
    let verdict = decide(Maps, cpu, &bytes, arrival);
    observe(&context, cpu, verdict);
    if verdict.is_drop() { XDP_DROP } else { XDP_PASS }
}

/// Whether a frame surely has no further buffers. Asking the kernel costs a quarter of a decision.
///
/// No driver fills a buffer with so few bytes. One that splits off the headers leaves fewer than
/// the IP header announces.
#[inline(always)]
fn is_small_and_whole(bytes: &Linear) -> bool {
    const SMALL: usize = 512;
    let announced = match bytes.be16(12) {
        Some(ether_type::IPV4) => bytes.be16(16).map(|total| 14 + usize::from(total)),
        Some(ether_type::IPV6) => bytes.be16(18).map(|payload| 54 + usize::from(payload)),
        _ => None,
    };
    announced.is_some_and(|announced| (announced..=SMALL).contains(&bytes.len()))
}

impl Observable for XdpContext {
    #[inline(always)]
    fn length(&self) -> u32 {
        // SAFETY: the context is the program's own.
        unsafe { bpf_xdp_get_buff_len(self.ctx) as u32 }
    }

    #[inline(always)]
    unsafe fn copy_start(&self, to: *mut u8, length: u32) -> bool {
        // SAFETY: the caller vouches for `to`, and the helper checks the frame's length.
        unsafe { bpf_xdp_load_bytes(self.ctx, 0, to.cast(), length) == 0 }
    }
}
