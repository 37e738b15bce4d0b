//! Asks the kernel's sockets about a frame, and answers a SYN or a query.

use core::ffi::c_void;

use aya_ebpf::bindings::{
    BPF_FIB_LKUP_RET_FWD_DISABLED, BPF_FIB_LKUP_RET_NOT_FWDED, BPF_TCP_ESTABLISHED, BPF_TCP_LISTEN,
    bpf_sock,
};
use aya_ebpf::helpers::{
    bpf_check_mtu, bpf_fib_lookup, bpf_sk_lookup_udp, bpf_sk_release, bpf_skc_lookup_tcp,
    bpf_tcp_gen_syncookie, bpf_tcp_raw_check_syncookie_ipv4, bpf_tcp_raw_check_syncookie_ipv6,
};
use shaper_common::abi::bits::zeroed;
use shaper_common::abi::{Cookie, CookieKind, Features, Packet, Sources};
use shaper_common::flood::challenge;
use shaper_common::packet::{
    Bytes, ETHERNET_LENGTH, EtherType, IpProtocol, Reply, TcpFlags, VLAN_LENGTH,
};
use shaper_common::pipeline::Proof;

use crate::frame::{Load, Scattered, opaque};
use crate::maps::Maps;
use crate::subprograms::global;

const CURRENT_NAMESPACE: u64 = u64::MAX;
const TCP_LENGTH: u32 = shaper_common::packet::TCP_LENGTH as u32;
pub const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

/// A frame at a hook that can send it back.
pub trait Received: Load {
    fn context(self) -> *mut c_void;

    fn has_ethernet_header(self) -> bool;

    fn interface(self) -> u32;

    /// # Safety
    ///
    /// `from` must hold `length` bytes.
    unsafe fn store(self, offset: u32, from: *const u8, length: u32) -> bool;

    fn cut_to(self, length: u32) -> bool;

    #[inline(always)]
    fn mtu(self) -> u32 {
        let mut mtu = 0;
        // SAFETY: the context is the program's own. Whatever it says of the frame, it gives the MTU.
        unsafe { bpf_check_mtu(self.context(), 0, &raw mut mtu, 0, 0) };
        mtu
    }
}

/// A `bpf_sock_tuple`: both addresses and then both ports, the sender's first, in network order.
#[repr(C, align(8))]
struct Ends([u16; 20]);

impl Ends {
    const IPV4_PORTS: usize = 4;
    const IPV6_PORTS: usize = 16;

    #[inline(always)]
    fn new() -> Self {
        Self(zeroed::<_, 5>())
    }

    #[inline(always)]
    fn set_ports(&mut self, is_ipv6: bool, [from, to]: [u16; 2]) {
        if is_ipv6 {
            (self.0[Self::IPV6_PORTS], self.0[Self::IPV6_PORTS + 1]) = (from, to);
        } else {
            (self.0[Self::IPV4_PORTS], self.0[Self::IPV4_PORTS + 1]) = (from, to);
        }
    }

    /// Lends `job` the socket that would get such a frame, if there is one.
    #[inline(always)]
    fn with_socket<T>(
        &mut self,
        frame: impl Received,
        (is_ipv6, is_tcp): (bool, bool),
        otherwise: T,
        job: impl FnOnce(*mut bpf_sock) -> T,
    ) -> T {
        let (context, ends) = (frame.context(), core::ptr::from_mut(self).cast());
        let size = 2 * (2 + if is_ipv6 { Self::IPV6_PORTS } else { Self::IPV4_PORTS }) as u32;
        // SAFETY: the context is the program's own, and the tuple has that size. The socket is
        // released once, after its last use.
        unsafe {
            let socket = match is_tcp {
                true => bpf_skc_lookup_tcp(context, ends, size, CURRENT_NAMESPACE, 0),
                false => bpf_sk_lookup_udp(context, ends, size, CURRENT_NAMESPACE, 0),
            };
            if socket.is_null() {
                return otherwise;
            }
            let result = job(socket);
            bpf_sk_release(socket.cast());
            result
        }
    }
}

/// A connection is this machine's own if no socket on its port would take a stranger's frame.
#[inline(always)]
pub fn is_reply(frame: impl Received, packet: &Packet) -> bool {
    match packet.protocol == IpProtocol::TCP.0 {
        true => is_own(frame, packet, true, |state| state != BPF_TCP_LISTEN),
        false => is_own(frame, packet, false, |state| state == BPF_TCP_ESTABLISHED),
    }
}

#[inline(always)]
fn is_own(
    frame: impl Received,
    packet: &Packet,
    is_tcp: bool,
    is_connected: impl Fn(u32) -> bool,
) -> bool {
    let (mut ends, is_ipv6) = (Ends::new(), packet.is_ipv6());
    let mut put = |place: usize, word: u32| {
        [ends.0[2 * place], ends.0[2 * place + 1]] = bytemuck::must_cast(word.to_be());
    };
    if is_ipv6 {
        (0..4).for_each(|word| put(word, packet.source[word]));
        (0..4).for_each(|word| put(4 + word, packet.destination[word]));
    } else {
        put(0, packet.source[0]);
        put(1, packet.destination[0]);
    }
    ends.set_ports(is_ipv6, [packet.source_port.to_be(), packet.port.to_be()]);
    // SAFETY: the socket is held while this runs.
    let state = |socket: *mut bpf_sock| unsafe { (&raw const (*socket).state).read_volatile() };
    if !ends.with_socket(frame, (is_ipv6, is_tcp), false, |socket| is_connected(state(socket))) {
        return false;
    }
    // No connection has port zero.
    ends.set_ports(is_ipv6, [0, packet.port.to_be()]);
    ends.with_socket(frame, (is_ipv6, is_tcp), true, |_| false)
}

/// Copies the frame's IP header and so many bytes after it, if it is a plain packet of this protocol between
/// two hosts.
#[inline(always)]
fn load(frame: impl Received, (protocol, length): (IpProtocol, u32)) -> Option<&'static mut Reply> {
    const GROUP_ADDRESS: u8 = 1;

    let mut start = 0;
    if frame.has_ethernet_header() {
        let header: [u16; ETHERNET_LENGTH / 2] = Scattered(frame).read(0)?;
        let mut kind = EtherType(header[6]);
        start = ETHERNET_LENGTH;
        for _ in 0..2 {
            if kind.is_vlan() {
                kind = Scattered(frame).read(start + 2)?;
                start += VLAN_LENGTH;
            }
        }
        let is_between_two = (header[0] | header[3]).to_ne_bytes()[0] & GROUP_ADDRESS == 0;
        (is_between_two && matches!(kind, EtherType::IPV4 | EtherType::IPV6)).then_some(())?;
    }
    // SAFETY: each of the callers is a global function that calls this once, and none calls another.
    let reply = unsafe { crate::maps::reply() }?;
    (reply.start, reply.protocol) = (start as u16, protocol.0.into());
    let start = start as u32;
    // SAFETY: each has room for what is loaded. IPv4's header is followed by at least as much again.
    let is_loaded = unsafe {
        frame.load(start, reply.ip.as_mut_ptr().cast(), size_of_val(&reply.ip) as u32)
            && reply.is_plain()
            && frame.load(start + reply.ip_length(), reply.transport.as_mut_ptr().cast(), length)
    };
    is_loaded.then_some(reply)
}

#[inline(always)]
fn load_segment(frame: impl Received) -> Option<(&'static mut Reply, TcpFlags)> {
    let reply = load(frame, (IpProtocol::TCP, TCP_LENGTH))?;
    let (length, purpose) = reply.length_and_purpose();
    reply.length = length;
    Some((reply, purpose))
}

/// This and the next leave their copy for [`answer`].
#[inline(always)]
pub fn load_syn(frame: impl Received) -> bool {
    load_segment(frame).is_some_and(|(_, purpose)| purpose == TcpFlags::SYN)
}

#[inline(always)]
pub fn load_query(frame: impl Received, packet: &Packet) -> bool {
    let whole = packet.length.wrapping_sub(packet.transport.wrapping_sub(packet.network.into()));
    let Some(length) = within(whole, Reply::SHORTEST_QUERY as u64) else { return false };
    load(frame, (IpProtocol::UDP, length)).is_some_and(|reply| {
        reply.length = length as u16;
        reply.cut_to_question(whole)
    })
}

/// The kernel checks a cookie by its secret alone, so a flood of ACKs makes it search no socket.
#[inline(always)]
pub fn proof(frame: impl Received) -> Proof {
    let Some((reply, purpose)) = load_segment(frame) else { return Proof::NONE };
    if purpose.contains(TcpFlags::RST) {
        return Proof::reset(reply.sequence());
    }
    let returns_cookie = purpose == TcpFlags::ACK && {
        let (ip, tcp) = (reply.ip.as_mut_ptr(), reply.transport.as_mut_ptr().cast());
        // SAFETY: both are longer than the headers that they start with.
        0 == unsafe {
            match reply.is_ipv6() {
                true => bpf_tcp_raw_check_syncookie_ipv6(ip.cast(), tcp),
                false => bpf_tcp_raw_check_syncookie_ipv4(ip.cast(), tcp),
            }
        }
    };
    if returns_cookie { Proof::COOKIE } else { Proof::NONE }
}

/// A listener on every address also seems to take what this machine only forwards.
#[inline(always)]
fn is_for_this_host(frame: impl Received, reply: &Reply) -> bool {
    /// Where a `bpf_fib_lookup` has these, in words.
    const INTERFACE: usize = 2;
    const SOURCE: usize = 4;
    const DESTINATION: usize = 8;

    let (ip, mut route): (_, [u32; 16]) = (&reply.ip, zeroed::<_, 8>());
    let word = |place: usize| bytemuck::must_cast([ip[2 * place], ip[2 * place + 1]]);
    let mut family = AF_INET;
    if reply.is_ipv6() {
        family = AF_INET6;
        (0..8).for_each(|place| route[SOURCE + place] = word(2 + place));
    } else {
        (route[SOURCE], route[DESTINATION]) = (word(3), word(4));
    }
    (route[0], route[INTERFACE]) =
        (u32::from_ne_bytes([family, IpProtocol::TCP.0, 0, 0]), frame.interface());
    // SAFETY: the context is the program's own, and the words have the struct's size.
    let found = unsafe {
        bpf_fib_lookup(frame.context(), route.as_mut_ptr().cast(), size_of_val(&route) as i32, 0)
    };
    matches!(found as u32, BPF_FIB_LKUP_RET_NOT_FWDED | BPF_FIB_LKUP_RET_FWD_DISABLED)
}

/// A length, or as much of it as a copy may have, in a range that the verifier can see.
#[inline(always)]
fn within(length: u16, least: u64) -> Option<u32> {
    let more = opaque(u64::from(length).checked_sub(least)?);
    Some((opaque(more.min(Reply::LONGEST_QUESTION as u64 - least)) + least) as u32)
}

/// For a SYN that has been loaded.
#[inline(always)]
pub fn make_cookie(frame: impl Received, cookie: &mut Cookie) -> bool {
    // SAFETY: the caller is a global function, and calls no other.
    let Some(reply) = unsafe { crate::maps::reply() }.filter(|it| is_for_this_host(frame, it))
    else {
        return false;
    };
    let Some(length) = within(reply.length, TCP_LENGTH.into()) else { return false };
    let start = u32::from(reply.start) + reply.ip_length();
    // SAFETY: the copy has room for the longest header.
    if !unsafe { frame.load(start, reply.transport.as_mut_ptr().cast(), length) } {
        return false;
    }
    let (mut ends, is_ipv6) = (Ends::new(), reply.is_ipv6());
    if is_ipv6 {
        ends.0[..Ends::IPV6_PORTS].copy_from_slice(&reply.ip[4..]);
    } else {
        ends.0[..Ends::IPV4_PORTS].copy_from_slice(&reply.ip[6..10]);
    }
    ends.set_ports(is_ipv6, [reply.transport[0], reply.transport[1]]);
    let made = ends.with_socket(frame, (is_ipv6, true), i64::MIN, |socket| {
        let Reply { ip, transport: tcp, .. } = &mut *reply;
        // SAFETY: the socket is held, and both headers have those lengths.
        unsafe {
            bpf_tcp_gen_syncookie(
                socket.cast(),
                ip.as_mut_ptr().cast(),
                size_of_val(ip) as u32,
                tcp.as_mut_ptr().cast(),
                length,
            )
        }
    });
    if made < 0 {
        return false;
    }
    // The cookie's segment size is the client's, and this device's may be less.
    let largest = frame.mtu().wrapping_sub(reply.ip_length() + TCP_LENGTH);
    let segment_size = ((made >> 32) as u32).min(largest) as u16;
    *cookie = Cookie { number: made as u32, segment_size, kind: CookieKind::OF_KERNEL };
    true
}

/// Makes the copy that has been loaded its own answer.
#[inline(always)]
pub fn answer(cookie: &Cookie) -> bool {
    global!([ANSWERS] make_answer(cookie: &Cookie) -> bool {
        // SAFETY: this is a global function, and calls no other.
        let Some(reply) = (unsafe { crate::maps::reply() }) else { return false };
        let sequence = reply.sequence();
        match cookie.kind {
            CookieKind::TRUNCATION if Maps.is_loaded(Features::TRUNCATION) => reply.truncate(),
            CookieKind::OF_KERNEL => reply.acknowledge([cookie.number, sequence.wrapping_add(1)], cookie.segment_size),
            _ => reply.acknowledge([0, challenge::acknowledgement(cookie.number, sequence)], 0),
        }
        true
    })
}

#[inline(always)]
pub fn write_answer(frame: impl Received, reply: &Reply) -> bool {
    let Some(length) = within(reply.length, TCP_LENGTH.into()) else { return false };
    let start = u32::from(reply.start);
    let middle = start + reply.ip_length();
    // SAFETY: each is at least as long as what is loaded to it or stored from it.
    unsafe {
        if frame.has_ethernet_header() {
            const ADDRESS: u32 = 6;
            let (mut to, mut from) = (0u64, 0u64);
            let is_swapped = frame.load(0, (&raw mut to).cast(), ADDRESS)
                && frame.load(ADDRESS, (&raw mut from).cast(), ADDRESS)
                && frame.store(0, (&raw const from).cast(), ADDRESS)
                && frame.store(ADDRESS, (&raw const to).cast(), ADDRESS);
            if !is_swapped {
                return false;
            }
        }
        // Behind IPv4's header this writes too much, which the next then covers.
        frame.store(start, reply.ip.as_ptr().cast(), size_of_val(&reply.ip) as u32)
            && frame.store(middle, reply.transport.as_ptr().cast(), length)
            && frame.cut_to(middle + length)
    }
}

/// Gives a hook's frame the core's [`shaper_common::pipeline::Sockets`], through global functions
/// with these names.
macro_rules! sockets {
    ($input:ty, $context:ty, $of:expr, $frame:expr, [$reply:ident, $syn:ident, $query:ident, $make:ident, $check:ident]) => {
        impl shaper_common::pipeline::Sockets for $input {
            #[inline(always)]
            fn is_reply(&self, packet: &Packet) -> bool {
                let context = $of(self);
                global!([REPLIES] $reply(context: *mut $context, packet: &Packet) -> bool {
                    crate::sockets::is_reply($frame(context), packet)
                })
            }

            #[inline(always)]
            fn can_answer_syn(&self) -> bool {
                let context = $of(self);
                global!([COOKIES] $syn(context: *mut $context) -> bool { crate::sockets::load_syn($frame(context)) })
            }

            #[inline(always)]
            fn can_answer_query(&self, packet: &Packet) -> bool {
                let context = $of(self);
                global!([TRUNCATION] $query(context: *mut $context, packet: &Packet) -> bool {
                    crate::sockets::load_query($frame(context), packet)
                })
            }

            #[inline(always)]
            fn make_cookie(&self, cookie: &mut Cookie) -> bool {
                let context = $of(self);
                global!([COOKIES] $make(context: *mut $context, cookie: &mut Cookie) -> bool {
                    crate::sockets::make_cookie($frame(context), cookie)
                })
            }

            #[inline(always)]
            fn proof(&self) -> pipeline::Proof {
                let context = $of(self);
                // Linux 6.1 lets a global function return a number, but no struct around one.
                pipeline::Proof(global!([COOKIES] $check(context: *mut $context) -> u64 {
                    crate::sockets::proof($frame(context)).0
                }))
            }
        }
    };
}

pub(crate) use sockets;
