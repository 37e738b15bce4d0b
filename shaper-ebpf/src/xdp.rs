//! The XDP program.

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS, XDP_TX};
use aya_ebpf::bindings::xdp_md;
use aya_ebpf::helpers::{
    bpf_xdp_adjust_tail, bpf_xdp_get_buff_len, bpf_xdp_load_bytes, bpf_xdp_store_bytes,
};
use aya_ebpf::programs::XdpContext;
use shaper_common::abi::{
    Cookie, CookieKind, Cpu, Direction, Features, Fingerprint, Frame, Hook, Packet, Size, Verdict,
};
use shaper_common::packet::{
    ETHERNET_LENGTH, Extent, FULL_FRAME_LENGTH, Framing, InPlace, Kind, kind_of, walk,
};
use shaper_common::pipeline::{
    self, Input, decide, decide_quickly, full_segment, size_of_segments,
};

use crate::frame::{Linear, Load, Scattered};
use crate::maps::{Maps, this_cpu};
use crate::members;
use crate::observe::observe;
use crate::sockets::{self, Received, sockets};
use crate::subprograms::global;

/// `code` must be a constant.
#[inline(always)]
pub fn run(context: *mut xdp_md, code: Features) -> u32 {
    // SAFETY: this is the run's only call.
    let Some(cpu) = (unsafe { this_cpu(Direction::In) }) else { return XDP_PASS };
    if !members::was_member(&mut cpu.seat, || Received::interface(Buffer(context))) {
        return XDP_PASS;
    }
    let classified = match decide_quickly(Maps, cpu, &Buffer(context), code) {
        Ok(verdict) => {
            members::count(&mut cpu.seat, verdict, || [1, Buffer(context).linear().len() as u64]);
            return action(verdict);
        }
        Err(classified) => classified,
    };
    if !members::is_member(&mut cpu.seat) {
        return XDP_PASS;
    }
    let verdict = decide(Maps, cpu, &Buffer(context), classified);
    members::count(&mut cpu.seat, verdict, || cpu.frame.size);
    if code.intersects(Features::ANSWERS) && cpu.outcome.cookie.kind != CookieKind::NONE {
        let is_answered = sockets::answer(&cpu.outcome.cookie)
            && global!([ANSWERS] answer_xdp(context: *mut xdp_md) -> bool {
                // SAFETY: this is a global function, and calls no other.
                unsafe { crate::maps::reply() }.is_some_and(|reply| sockets::write_answer(Buffer(context), reply))
            });
        return if is_answered { XDP_TX } else { XDP_DROP };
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
        Hook::XDP
    }

    #[inline(always)]
    fn interface(&self) -> u32 {
        Received::interface(*self)
    }

    #[inline(always)]
    fn in_place(&self) -> Option<(impl InPlace, Framing)> {
        Some((self.linear(), Framing::Ethernet))
    }

    #[inline(always)]
    fn parse(&self, frame: &mut Frame) -> Kind {
        let context = self.0;
        global!([] parse_xdp(context: *mut xdp_md, frame: &mut Frame) -> Kind {
            pipeline::parse(&Buffer(context), frame)
        })
    }

    #[inline(always)]
    fn walk(&self, packet: &mut Packet) -> Kind {
        let context = self.0;
        let kind = global!([] walk_xdp(context: *mut xdp_md, packet: &mut Packet) -> Kind {
            walk(&Scattered(Buffer(context)), Framing::Ethernet, packet)
        });
        if kind != Kind::Ip {
            return kind;
        }
        global!([] kind_of_xdp(context: *mut xdp_md, packet: &Packet) -> Kind {
            kind_of(&Scattered(Buffer(context)), packet)
        })
    }

    #[inline(always)]
    fn read_fingerprint(&self, packet: &Packet, fingerprint: &mut Fingerprint) {
        let context = self.0;
        global!([DETAILS TOTALS] fingerprint_xdp(context: *mut xdp_md, packet: &Packet, fingerprint: &mut Fingerprint) -> bool {
            let near = Buffer(context).linear().at_transport(packet);
            fingerprint.read(&near, packet, Extent::whole(0)).is_some()
                || global!([DETAILS TOTALS] far_fingerprint_xdp(context: *mut xdp_md, packet: &Packet, fingerprint: &mut Fingerprint) -> bool {
                    let far = Scattered(Buffer(context)).after(packet.transport.into());
                    fingerprint.read(&far, packet, Extent::whole(0)).is_some()
                })
        });
    }

    #[inline(always)]
    fn can_mark(&self) -> bool {
        false
    }

    #[inline(always)]
    fn size(&self, packet: &Packet) -> Size {
        if let Some(length) = self.plain_length(packet) {
            return [1, length];
        }
        // Generic mode can be handed a merged frame, and is not told of its segments.
        let (mtu, length) = (self.mtu(), self.length());
        match full_segment(packet, length, (mtu, ETHERNET_LENGTH)) {
            Some(full) => size_of_segments(packet, length, full, None),
            None => [1, length.into()],
        }
    }

    /// Asking the kernel for the length costs a quarter of a decision, and an ordinary frame is surely
    /// whole: no driver fills a buffer with so few bytes, and one that splits off the headers leaves
    /// fewer than they announce.
    #[inline(always)]
    fn plain_length(&self, packet: &Packet) -> Option<u64> {
        /// With two VLAN tags.
        const LONGEST: u64 = FULL_FRAME_LENGTH as u64 + 8;
        let (first, announced) =
            (self.linear().len() as u64, u64::from(packet.network) + u64::from(packet.length));
        (packet.network != 0 && announced <= first && first <= LONGEST).then_some(first)
    }

    #[inline(always)]
    fn observe(&self, cpu: &mut Cpu, verdict: Verdict) {
        let context = self.0;
        global!([] observe_xdp(context: *mut xdp_md, cpu: &mut Cpu, verdict: Verdict) -> bool {
            observe(Buffer(context), cpu, verdict)
        });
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
    [is_reply_xdp, load_syn_xdp, load_query_xdp, make_cookie_xdp, has_cookie_xdp]
);
