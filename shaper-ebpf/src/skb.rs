//! A frame as tc has it.
//!
//! What lies before its network header depends on the device: an Ethernet header, nothing, or, on a
//! GRE device with no remote address, the whole outer header. Only the kernel knows how much.

use core::num::NonZeroU32;

use aya_ebpf::bindings::bpf_hdr_start_off::BPF_HDR_START_NET;
use aya_ebpf::bindings::{__sk_buff, BPF_F_MARK_MANGLED_0, TC_ACT_SHOT};
use aya_ebpf::helpers::{
    bpf_l4_csum_replace, bpf_redirect, bpf_skb_change_tail, bpf_skb_ecn_set_ce, bpf_skb_load_bytes,
    bpf_skb_load_bytes_relative, bpf_skb_pull_data, bpf_skb_store_bytes,
};
use shaper_common::abi::{Cookie, Cpu, Fingerprint, Frame, Hook, Packet, Size, Verdict};
use shaper_common::packet::{
    Bytes, ETHERNET_LENGTH, EtherType, Extent, Framing, InPlace, Kind, Reply, VLAN_LENGTH, kind_of,
    walk,
};
use shaper_common::pipeline::{self, Input, size_of_segments};

use crate::frame::{Linear, Load, Scattered};
use crate::maps::is_bare_ip;
use crate::observe::observe;
use crate::sockets::{self, Received, sockets};
use crate::subprograms::global;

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

    /// The first buffer, if it is sure to start with an Ethernet header and then the network's.
    #[inline(always)]
    fn linear(self) -> Option<Linear> {
        let (start, end) = (self.field(|skb| skb.data), self.field(|skb| skb.data_end));
        // SAFETY: both come from the context.
        let bytes = unsafe { Linear::new(start as usize, end as usize) };
        // A VLAN device may have put its tag back in between.
        (!is_bare_ip() && bytes.read(ETHERNET_LENGTH - 2) == Some(self.ether_type()))
            .then_some(bytes)
    }

    /// The kernel has taken off the outermost VLAN tag.
    #[inline(always)]
    fn tag_length(self) -> u64 {
        u64::from(self.field(|skb| skb.vlan_present)) * VLAN_LENGTH as u64
    }

    /// Its bytes, if it is one packet.
    #[inline(always)]
    pub fn tagged_length(self) -> u64 {
        u64::from(self.field(|skb| skb.len)) + self.tag_length()
    }

    /// Sends the frame back as its own answer, and gives the filter's verdict.
    #[inline(always)]
    pub fn send_back(self, cookie: &Cookie) -> i32 {
        let skb = self.0;
        let is_answered = sockets::answer(cookie)
            && global!([ANSWERS] answer_tc(skb: *mut __sk_buff) -> bool {
                // SAFETY: this is a global function, and calls no other.
                unsafe { crate::maps::reply() }.is_some_and(|reply| Skb(skb).write_answer(reply))
            });
        // SAFETY: the helper takes plain numbers.
        if is_answered { unsafe { bpf_redirect(self.interface(), 0) as i32 } } else { TC_ACT_SHOT }
    }

    #[inline(always)]
    fn write_answer(self, reply: &mut Reply) -> bool {
        // A frame from a virtual device may have left its checksum to the next one. The helper knows, and
        // then leaves the start of the sum in place; otherwise it turns that into the whole.
        let start = reply.pseudo_header_sum();
        let word = reply.checksum_place();
        let whole = core::mem::replace(&mut reply.transport[word], start);
        let place = u32::from(reply.start) + reply.ip_length() + 2 * word as u32;
        let flags =
            size_of::<u16>() as u64 | if reply.is_tcp() { 0 } else { BPF_F_MARK_MANGLED_0.into() };
        sockets::write_answer(self, reply)
            // SAFETY: the buffer is the program's own.
            && unsafe { bpf_l4_csum_replace(self.0, place, whole.into(), start.into(), flags) } == 0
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
pub struct Caught<const IS_EGRESS: bool>(pub Skb);

impl<const IS_EGRESS: bool> core::ops::Deref for Caught<IS_EGRESS> {
    type Target = Skb;

    #[inline(always)]
    fn deref(&self) -> &Skb {
        &self.0
    }
}

impl<const IS_EGRESS: bool> Input for Caught<IS_EGRESS>
where
    Self: pipeline::Sockets,
{
    #[inline(always)]
    fn hook(&self) -> Hook {
        if IS_EGRESS { Hook::EGRESS } else { Hook::INGRESS }
    }

    #[inline(always)]
    fn interface(&self) -> u32 {
        self.0.interface()
    }

    #[inline(always)]
    fn can_mark(&self) -> bool {
        self.is_plain_ip()
    }

    #[inline(always)]
    fn in_place(&self) -> Option<(impl InPlace, Framing)> {
        Some((
            self.linear()?,
            Framing::Known { ether_type: self.ether_type(), length: ETHERNET_LENGTH },
        ))
    }

    #[inline(always)]
    fn parse(&self, frame: &mut Frame) -> Kind {
        let skb = self.0.0;
        if IS_EGRESS {
            global!([OUT] parse_out(skb: *mut __sk_buff, frame: &mut Frame) -> Kind {
                pipeline::parse(&Caught::<true>(Skb(skb)), frame)
            })
        } else {
            global!([] parse_in(skb: *mut __sk_buff, frame: &mut Frame) -> Kind {
                pipeline::parse(&Caught::<false>(Skb(skb)), frame)
            })
        }
    }

    /// The packet's offsets count from the Ethernet header, if the device has one.
    #[inline(always)]
    fn walk(&self, packet: &mut Packet) -> Kind {
        let skb = self.0.0;
        // On the way out, tags that were put in have left the network header where it was.
        if IS_EGRESS && !is_bare_ip() {
            let kind = global!([OUT] walk_ethernet(skb: *mut __sk_buff, packet: &mut Packet) -> Kind {
                if is_bare_ip() { Kind::NotIp } else { walk(&Scattered(Skb(skb)), Framing::Ethernet, packet) }
            });
            return if kind == Kind::Ip { kind_in_skb(skb, packet, false) } else { kind };
        }
        let kind = global!([] walk_network(skb: *mut __sk_buff, packet: &mut Packet) -> Kind {
            let framing = Framing::Known { ether_type: Skb(skb).ether_type(), length: link_length() };
            walk(&Scattered(Network(Skb(skb))), framing, packet)
        });
        if kind == Kind::Ip { kind_in_skb(skb, packet, true) } else { kind }
    }

    #[inline(always)]
    fn read_fingerprint(&self, packet: &Packet, fingerprint: &mut Fingerprint) {
        let skb = self.0.0;
        global!([DETAILS TOTALS] fingerprint_tc(skb: *mut __sk_buff, packet: &Packet, fingerprint: &mut Fingerprint) -> bool {
            let (frame, extent) = (Skb(skb), Extent::whole(Skb(skb).field(|skb| skb.gso_size)));
            frame.linear().and_then(|near| fingerprint.read(&near.at_transport(packet), packet, extent)).is_some()
                || global!([DETAILS TOTALS] far_fingerprint_tc(skb: *mut __sk_buff, packet: &Packet, fingerprint: &mut Fingerprint) -> bool {
                    let far = Scattered(Network(Skb(skb))).after(packet.transport.into());
                    fingerprint.read(&far, packet, Extent::whole(Skb(skb).field(|skb| skb.gso_size))).is_some()
                })
        });
    }

    #[inline(always)]
    fn size(&self, packet: &Packet) -> Size {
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
        [packets, bytes + packets * self.tag_length()]
    }

    #[inline(always)]
    fn stripped_length(&self) -> u64 {
        self.tag_length()
    }

    #[inline(always)]
    fn plain_length(&self, _: &Packet) -> Option<u64> {
        (self.field(|skb| skb.gso_size) == 0).then(|| self.tagged_length())
    }

    #[inline(always)]
    fn observe(&self, cpu: &mut Cpu, verdict: Verdict) {
        let skb = self.0.0;
        global!([] observe_tc(skb: *mut __sk_buff, cpu: &mut Cpu, verdict: Verdict) -> bool {
            observe(Skb(skb), cpu, verdict)
        });
    }
}

#[inline(always)]
fn kind_in_skb(skb: *mut __sk_buff, packet: &Packet, is_from_network: bool) -> Kind {
    let is_from_network = u32::from(is_from_network);
    global!([] kind_of_tc(skb: *mut __sk_buff, packet: &Packet, is_from_network: u32) -> Kind {
        match is_from_network {
            0 => kind_of(&Scattered(Skb(skb)), packet),
            _ => kind_of(&Scattered(Network(Skb(skb))), packet),
        }
    })
}

/// What a packet's offsets count before the network header.
#[inline(always)]
fn link_length() -> usize {
    if is_bare_ip() { 0 } else { ETHERNET_LENGTH }
}

/// The frame from its network header on, which is at the offset [`link_length`].
#[derive(Clone, Copy)]
struct Network(Skb);

impl Load for Network {
    #[inline(always)]
    fn length(self) -> u32 {
        self.0.field(|skb| skb.len)
    }

    #[inline(always)]
    unsafe fn load(self, offset: u32, to: *mut u8, length: u32) -> bool {
        let (skb, offset) = (self.0.0, offset - link_length() as u32);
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
        if !is_bare_ip() {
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
            match is_bare_ip() {
                false => bpf_skb_load_bytes(self.0.cast(), offset, to.cast(), length) == 0,
                true => Network(self).load(offset, to, length),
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
        !is_bare_ip()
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
    Caught<false>,
    __sk_buff,
    |it: &Caught<false>| it.0.0,
    Skb,
    [is_reply_tc, load_syn_tc, load_query_tc, make_cookie_tc, has_cookie_tc]
);

impl pipeline::Sockets for Caught<true> {}
