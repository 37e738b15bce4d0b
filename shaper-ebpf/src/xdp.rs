//! The XDP program.

use aya_ebpf::bindings::xdp_action::{XDP_ABORTED, XDP_DROP, XDP_PASS, XDP_TX};
use aya_ebpf::bindings::xdp_md;
use aya_ebpf::helpers::{
    bpf_xdp_adjust_tail, bpf_xdp_get_buff_len, bpf_xdp_load_bytes, bpf_xdp_store_bytes,
};
use aya_ebpf::macros::xdp;
use aya_ebpf::programs::XdpContext;
use shaper_common::abi::{Cpu, Direction, Packet, Size, Verdict};
use shaper_common::packet::{Bytes, ETHERNET_LENGTH, EtherType, Family, Framing, Kind, Walk};
use shaper_common::pipeline::{Attempt, Cookie, Hook, Input, decide, parse_fully, read_traits};

use crate::frame::{Linear, Load, Scattered};
use crate::maps::{Maps, this_cpu};
use crate::observe::observe;
use crate::sockets::{Received, sockets, write_answer};

#[xdp(frags)]
#[inline(always)]
pub fn shaper_xdp(context: XdpContext) -> u32 {
    // SAFETY: this is the run's only call.
    let Some(cpu) = (unsafe { this_cpu(Direction::In) }) else { return XDP_PASS };
    let buffer = Buffer(context.ctx);
    if let Some(verdict) = decide(Maps, cpu, &buffer, Attempt::First(Family::Ipv4)) {
        return action(verdict);
    }
    if buffer.linear().read(ETHERNET_LENGTH - 2) == Some(EtherType::IPV6) {
        match decide_ipv6(context.ctx, cpu) {
            XDP_ABORTED => {}
            action => return action,
        }
    }
    // Were this a call, its deep subprograms would come on top of two large stack frames.
    let verdict = decide(Maps, cpu, &buffer, Attempt::Final).unwrap_or(Verdict::Pass);
    if !cpu.tick.observers.is_empty() {
        observe_xdp(context.ctx, cpu, verdict);
    }
    if cpu.handshake.is_answer != 0 {
        return answer_xdp(context.ctx, cpu);
    }
    action(verdict)
}

#[inline(always)]
const fn action(verdict: Verdict) -> u32 {
    if verdict.is_drop() { XDP_DROP } else { XDP_PASS }
}

/// The program's own context.
#[derive(Clone, Copy)]
struct Buffer(*mut xdp_md);

impl Buffer {
    #[inline(always)]
    fn linear(self) -> Linear {
        let context = XdpContext::new(self.0);
        // SAFETY: both come from the context.
        unsafe { Linear::new(context.data(), context.data_end()) }
    }
}

impl Input for Buffer {
    #[inline(always)]
    fn hook(&self) -> Hook {
        Hook::Xdp
    }

    #[inline(always)]
    fn start(&self, shortest: usize) -> Option<(impl Bytes, Framing)> {
        Some((self.linear().at_least(shortest)?, Framing::Ethernet))
    }

    #[inline(always)]
    fn parse_fully(&self, packet: &mut Packet) -> Kind {
        parse_xdp(self.0, packet)
    }

    #[inline(always)]
    fn read_traits(&self, cpu: &mut Cpu) {
        if !near_traits_xdp(self.0, cpu) {
            all_traits_xdp(self.0, cpu);
        }
    }

    #[inline(always)]
    fn is_merged(&self) -> bool {
        false
    }

    #[inline(always)]
    fn can_mark(&self) -> bool {
        false
    }

    /// Asking the kernel for the length costs a quarter of a decision, and a small frame is surely
    /// whole: no driver fills a buffer with so few bytes, and one that splits off the headers leaves
    /// fewer than they announce.
    #[inline(always)]
    fn size(&self, _: &Packet, announced: usize) -> Size {
        const SMALL: usize = 512;
        let first = self.linear().len();
        [1, if (announced..=SMALL).contains(&first) { first as u64 } else { self.length().into() }]
    }
}

impl Load for Buffer {
    #[inline(always)]
    fn length(self) -> u32 {
        // SAFETY: the context is the program's own.
        unsafe { bpf_xdp_get_buff_len(self.0) as u32 }
    }

    #[inline(always)]
    unsafe fn load(self, offset: u32, to: *mut u8, length: u32) -> bool {
        // SAFETY: the caller vouches for `to`, and the helper checks the frame's length.
        unsafe { bpf_xdp_load_bytes(self.0, offset, to.cast(), length) == 0 }
    }
}

impl Received for Buffer {
    #[inline(always)]
    fn context(self) -> *mut core::ffi::c_void {
        self.0.cast()
    }

    #[inline(always)]
    fn interface(self) -> u32 {
        // SAFETY: the context is the program's own.
        unsafe { (*self.0).ingress_ifindex }
    }

    #[inline(always)]
    fn has_ethernet_header(self) -> bool {
        true
    }

    #[inline(always)]
    unsafe fn store(self, offset: u32, from: *const u8, length: u32) -> bool {
        // SAFETY: the caller vouches for `from`, which is only read.
        unsafe { bpf_xdp_store_bytes(self.0, offset, from.cast_mut().cast(), length) == 0 }
    }

    #[inline(always)]
    fn cut_to(self, length: u32) -> bool {
        // SAFETY: the context is the program's own.
        unsafe { bpf_xdp_adjust_tail(self.0, length.wrapping_sub(self.length()) as i32) == 0 }
    }
}

sockets!(
    Buffer,
    xdp_md,
    |it: &Buffer| it.0,
    Buffer,
    [is_reply_xdp, make_cookie_xdp, has_cookie_xdp]
);

// These are global functions, as the core's subprograms are.

#[unsafe(no_mangle)]
#[inline(never)]
fn near_traits_xdp(context: *mut xdp_md, cpu: *mut Cpu) -> bool {
    // SAFETY: the only caller passes a reference.
    let Some(cpu) = (unsafe { cpu.as_mut() }) else { return false };
    read_traits(cpu, (&Buffer(context).linear(), Framing::Ethernet), Walk::Shallow, 0)
}

#[unsafe(no_mangle)]
#[inline(never)]
fn all_traits_xdp(context: *mut xdp_md, cpu: *mut Cpu) -> bool {
    // SAFETY: the only caller passes a reference.
    let Some(cpu) = (unsafe { cpu.as_mut() }) else { return false };
    read_traits(cpu, (&Scattered(Buffer(context)), Framing::Ethernet), Walk::Full, 0)
}

#[unsafe(no_mangle)]
#[inline(never)]
fn answer_xdp(context: *mut xdp_md, cpu: *mut Cpu) -> u32 {
    // SAFETY: the only caller passes a reference.
    let Some(cpu) = (unsafe { cpu.as_mut() }) else { return XDP_DROP };
    if write_answer(Buffer(context), &mut cpu.handshake) { XDP_TX } else { XDP_DROP }
}

/// Gives `XDP_ABORTED` where it gives up.
#[unsafe(no_mangle)]
#[inline(never)]
fn decide_ipv6(context: *mut xdp_md, cpu: *mut Cpu) -> u32 {
    // SAFETY: the only caller passes a reference.
    let Some(cpu) = (unsafe { cpu.as_mut() }) else { return XDP_PASS };
    decide(Maps, cpu, &Buffer(context), Attempt::First(Family::Ipv6)).map_or(XDP_ABORTED, action)
}

#[unsafe(no_mangle)]
#[inline(never)]
fn parse_xdp(context: *mut xdp_md, packet: *mut Packet) -> Kind {
    // SAFETY: the only caller passes a reference.
    let Some(packet) = (unsafe { packet.as_mut() }) else { return Kind::NotIp };
    parse_fully(&Scattered(Buffer(context)), Framing::Ethernet, packet)
}

#[unsafe(no_mangle)]
#[inline(never)]
fn observe_xdp(context: *mut xdp_md, cpu: *mut Cpu, verdict: Verdict) -> u32 {
    // SAFETY: the only caller passes a reference.
    if let Some(cpu) = unsafe { cpu.as_mut() } {
        observe(Buffer(context), cpu, verdict);
    }
    0
}
