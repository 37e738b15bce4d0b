//! The XDP program.

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS};
use aya_ebpf::helpers::{bpf_xdp_get_buff_len, bpf_xdp_load_bytes};
use aya_ebpf::macros::xdp;
use aya_ebpf::programs::XdpContext;
use shaper_common::decide::{Arrival, Hook, decide};
use shaper_common::packet::Framing;

use crate::frame::Linear;
use crate::maps::{Maps, this_cpu};
use crate::observe::{Observable, observe};

#[xdp(frags)]
pub fn shaper_xdp(context: XdpContext) -> u32 {
    // SAFETY: this is the run's only call.
    let Some(cpu) = (unsafe { this_cpu() }) else { return XDP_PASS };
    let arrival = Arrival {
        hook: Hook::Xdp,
        framing: Framing::Ethernet,
        length: context.length(),
        segment_size: None,
        stripped: 0,
    };
    // SAFETY: both come from the context.
    let bytes = unsafe { Linear::new(context.data(), context.data_end()) };
    let verdict = decide(Maps, cpu, &bytes, arrival);
    observe(&context, cpu, verdict);
    if verdict.is_drop() { XDP_DROP } else { XDP_PASS }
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
