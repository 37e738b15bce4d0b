//! A frame as tc has it.
//!
//! What lies before its network header depends on the device: an Ethernet header, nothing, or, on a
//! GRE device with no remote address, the whole outer header. Only the kernel knows how much.

use core::num::NonZeroU32;

use aya_ebpf::Global;
use aya_ebpf::bindings::bpf_hdr_start_off::BPF_HDR_START_NET;
use aya_ebpf::bindings::{__sk_buff, TC_ACT_SHOT};
use aya_ebpf::helpers::{
    bpf_l4_csum_replace, bpf_redirect, bpf_skb_change_tail, bpf_skb_ecn_set_ce, bpf_skb_load_bytes,
    bpf_skb_load_bytes_relative, bpf_skb_pull_data, bpf_skb_store_bytes,
};
use shaper_common::abi::{Cpu, Handshake, Packet, PacketFlags, Size};
use shaper_common::packet::{Bytes, ETHERNET_LENGTH, EtherType, Framing, Kind, Walk};
use shaper_common::pipeline::{Cookie, Hook, Input, parse_fully, read_traits, size_of_segments};

use crate::frame::{Linear, Load, Scattered};
use crate::sockets::{Received, sockets, write_answer};

/// Set by the loader for a device that is not Ethernet.
#[unsafe(no_mangle)]
static BARE_IP: Global<u8> = Global::new(0);

const VLAN_TAG_LENGTH: u64 = 4;

/// No device puts more before the network header.
const LONGEST_LINK_HEADER: u32 = 128;

#[derive(Clone, Copy)]
pub struct Skb(*mut __sk_buff);

impl Skb {
    /// # Safety
    ///
    /// The buffer must be the program's own.
    #[inline(always)]
    pub unsafe fn new(skb: *mut __sk_buff) -> Self {
        Self(skb)
    }

    #[inline(always)]
    fn field(self, get: impl Fn(&__sk_buff) -> u32) -> u32 {
        // SAFETY: the context points to a live buffer.
        get(unsafe { &*self.0 })
    }

    #[inline(always)]
    fn ether_type(self) -> EtherType {
        EtherType(self.field(|skb| skb.protocol) as u16)
    }

    /// The kernel's helpers mark and stamp only such a frame, and none in PPPoE or in a second tag.
    #[inline(always)]
    pub fn is_plain_ip(self) -> bool {
        matches!(self.ether_type(), EtherType::IPV4 | EtherType::IPV6)
    }

    /// Tells the frame's sender of congestion.
    #[inline(always)]
    pub fn mark(self) {
        // SAFETY: the buffer is the program's own. Pulling makes its headers ours to write.
        unsafe {
            bpf_skb_pull_data(self.0, self.field(|skb| skb.len).min(LONGEST_LINK_HEADER));
            bpf_skb_ecn_set_ce(self.0);
        }
    }
}

/// A frame at one of tc's two hooks.
pub struct Caught(pub Skb, pub Hook);

impl core::ops::Deref for Caught {
    type Target = Skb;

    #[inline(always)]
    fn deref(&self) -> &Skb {
        &self.0
    }
}

impl Input for Caught {
    #[inline(always)]
    fn hook(&self) -> Hook {
        self.1
    }

    #[inline(always)]
    fn can_mark(&self) -> bool {
        self.is_plain_ip()
    }

    #[inline(always)]
    fn start(&self, shortest: usize) -> Option<(impl Bytes, Framing)> {
        let (start, end) = (self.field(|skb| skb.data), self.field(|skb| skb.data_end));
        // SAFETY: both come from the context.
        let bytes = unsafe { Linear::new(start as usize, end as usize) }.at_least(shortest)?;
        let ether_type = self.ether_type();
        // A VLAN device may have put its tag back in between.
        (BARE_IP.load() == 0 && bytes.read(ETHERNET_LENGTH - 2) == Some(ether_type))
            .then_some((bytes, Framing::Known { ether_type, length: ETHERNET_LENGTH }))
    }

    #[inline(always)]
    fn parse_fully(&self, packet: &mut Packet) -> Kind {
        // On the way out, tags that were put in have left the network header where it was.
        match self.1 == Hook::Egress && BARE_IP.load() == 0 {
            true => parse_ethernet(self.0.0, packet),
            false => parse_tc(self.0.0, packet),
        }
    }

    #[inline(always)]
    fn read_traits(&self, cpu: &mut Cpu) {
        if !near_traits_tc(self.0.0, cpu) {
            all_traits_tc(self.0.0, cpu);
        }
    }

    #[inline(always)]
    fn is_merged(&self) -> bool {
        self.field(|skb| skb.gso_size) != 0
    }

    #[inline(always)]
    fn size(&self, packet: &Packet, _: usize) -> Size {
        let length = self.field(|skb| skb.len);
        let [packets, bytes] = match NonZeroU32::new(self.field(|skb| skb.gso_size)) {
            // A virtual machine's frames come with no count.
            Some(size) => size_of_segments(
                packet,
                length,
                size,
                NonZeroU32::new(self.field(|skb| skb.gso_segs)),
            ),
            None => [1, length.into()],
        };
        // The kernel has taken off the outermost VLAN tag.
        [packets, bytes + packets * u64::from(self.field(|skb| skb.vlan_present)) * VLAN_TAG_LENGTH]
    }
}

/// The frame from its network header on.
#[derive(Clone, Copy)]
struct Network(Skb);

impl Load for Network {
    #[inline(always)]
    fn length(self) -> u32 {
        self.0.field(|skb| skb.len)
    }

    #[inline(always)]
    unsafe fn load(self, offset: u32, to: *mut u8, length: u32) -> bool {
        let skb = self.0.0;
        // SAFETY: the caller vouches for `to`, and the helpers check the frame's length.
        unsafe {
            let load = || {
                bpf_skb_load_bytes_relative(
                    skb.cast(),
                    offset,
                    to.cast(),
                    length,
                    BPF_HDR_START_NET,
                )
            };
            // That helper reaches only the first buffer.
            load() == 0 || {
                bpf_skb_pull_data(skb, self.length().min(offset + length + LONGEST_LINK_HEADER));
                load() == 0
            }
        }
    }
}

/// The frame as a capture has it: with its Ethernet header, or else from its network header on.
impl Load for Skb {
    #[inline(always)]
    fn length(self) -> u32 {
        const IPV6_LENGTH: u32 = 40;
        let whole = self.field(|skb| skb.len);
        if BARE_IP.load() == 0 {
            return whole;
        }
        let field = |offset| Scattered(Network(self)).be16(offset).map(u32::from);
        let announced = match self.ether_type() {
            EtherType::IPV4 => field(2),
            _ => field(4).map(|payload| payload + IPV6_LENGTH),
        };
        announced.filter(|&length| length != 0 && length < whole).unwrap_or(whole)
    }

    #[inline(always)]
    unsafe fn load(self, offset: u32, to: *mut u8, length: u32) -> bool {
        // SAFETY: the caller vouches for `to`, and the helper checks the frame's length.
        unsafe {
            match BARE_IP.load() {
                0 => bpf_skb_load_bytes(self.0.cast(), offset, to.cast(), length) == 0,
                _ => Network(self).load(offset, to, length),
            }
        }
    }
}

impl Received for Skb {
    #[inline(always)]
    fn context(self) -> *mut core::ffi::c_void {
        self.0.cast()
    }

    #[inline(always)]
    fn interface(self) -> u32 {
        self.field(|skb| skb.ifindex)
    }

    #[inline(always)]
    fn has_ethernet_header(self) -> bool {
        BARE_IP.load() == 0
    }

    #[inline(always)]
    unsafe fn store(self, offset: u32, from: *const u8, length: u32) -> bool {
        // SAFETY: the caller vouches for `from`, and the helper checks the frame's length.
        unsafe { bpf_skb_store_bytes(self.0, offset, from.cast(), length, 0) == 0 }
    }

    #[inline(always)]
    fn cut_to(self, length: u32) -> bool {
        // SAFETY: the buffer is the program's own.
        unsafe { bpf_skb_change_tail(self.0, length, 0) == 0 }
    }
}

sockets!(
    Caught,
    __sk_buff,
    |it: &Caught| it.0.0,
    Skb,
    [is_reply_tc, make_cookie_tc, has_cookie_tc]
);

// These are global functions, as the core's subprograms are.

#[unsafe(no_mangle)]
#[inline(never)]
fn near_traits_tc(skb: *mut __sk_buff, cpu: *mut Cpu) -> bool {
    let frame = Caught(Skb(skb), Hook::Ingress);
    // SAFETY: the only caller passes a reference.
    let (Some(cpu), Some((bytes, framing))) = (unsafe { cpu.as_mut() }, frame.start(0)) else {
        return false;
    };
    read_traits(cpu, (&bytes, framing), Walk::Shallow, frame.field(|skb| skb.gso_size))
}

#[unsafe(no_mangle)]
#[inline(never)]
fn all_traits_tc(skb: *mut __sk_buff, cpu: *mut Cpu) -> bool {
    // SAFETY: the only caller passes a reference.
    let (Some(cpu), skb) = (unsafe { cpu.as_mut() }, Skb(skb)) else { return false };
    let framing = Framing::Known { ether_type: skb.ether_type(), length: 0 };
    read_traits(cpu, (&Scattered(Network(skb)), framing), Walk::Full, skb.field(|skb| skb.gso_size))
}

/// Sends the frame back as the answer to its SYN, and gives the filter's verdict.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn answer_tc(skb: *mut __sk_buff, cpu: *mut Cpu) -> i32 {
    // SAFETY: the only caller passes a reference.
    let Some(Cpu { handshake, .. }) = (unsafe { cpu.as_mut() }) else { return TC_ACT_SHOT };
    // A frame from a virtual device may have left its checksum to the next one. The helper knows, and
    // then leaves the start of the sum in place; otherwise it turns that into the whole.
    let start = handshake.pseudo_header_sum();
    let whole = core::mem::replace(handshake.checksum(), start);
    let place = handshake.start + handshake.ip_length() + Handshake::CHECKSUM_OFFSET;
    // SAFETY: the buffer is the program's own.
    unsafe {
        if !write_answer(Skb(skb), handshake)
            || bpf_l4_csum_replace(skb, place, whole.into(), start.into(), size_of::<u16>() as u64)
                != 0
        {
            return TC_ACT_SHOT;
        }
        bpf_redirect(Skb(skb).interface(), 0) as i32
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
fn parse_ethernet(skb: *mut __sk_buff, packet: *mut Packet) -> Kind {
    // SAFETY: the only caller passes a reference.
    let Some(packet) = (unsafe { packet.as_mut() }) else { return Kind::NotIp };
    parse_fully(&Scattered(Skb(skb)), Framing::Ethernet, packet)
}

#[unsafe(no_mangle)]
#[inline(never)]
fn parse_tc(skb: *mut __sk_buff, packet: *mut Packet) -> Kind {
    // SAFETY: the only caller passes a reference.
    let Some(packet) = (unsafe { packet.as_mut() }) else { return Kind::NotIp };
    let framing = Framing::Known { ether_type: Skb(skb).ether_type(), length: 0 };
    let kind = parse_fully(&Scattered(Network(Skb(skb))), framing, packet);
    if BARE_IP.load() == 0 && packet.flags.contains(PacketFlags::PORTS) {
        packet.header_length += ETHERNET_LENGTH as u16;
    }
    kind
}
