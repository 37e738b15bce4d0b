//! Walks a frame's headers.

use core::hint::cold_path;

use bytemuck::{Pod, Zeroable};

use super::bytes::Bytes;
use super::discovery::is_discovery;
use super::numbers::{EtherType, IpProtocol, TcpFlags};
use crate::abi::bits::{opaque, rolled};
use crate::abi::{Packet, PacketFlags};

pub const ETHERNET_LENGTH: usize = 14;
const VLAN_LENGTH: usize = 4;
const PPPOE_LENGTH: usize = 6;
pub(super) const IPV4_LENGTH: usize = 20;
pub(super) const IPV6_LENGTH: usize = 40;
pub(super) const UDP_LENGTH: usize = 8;
pub(super) const TCP_LENGTH: usize = 20;
pub(super) const TCP_LENGTH_AND_FLAGS: usize = 12;
/// In an IPv4 header's word for fragments: its offset, and the flag that more follow.
pub(super) const IPV4_FRAGMENT: u16 = 0x3fffu16.to_be();
const FLOW_LABEL_BITS: u32 = 20;
const ECN_BITS: u8 = 0b11;

/// Linux strips any number of tags with VLAN 0, so stopping at two would open a way around the
/// limit. A frame with still more is charged to the source 0.0.0.0.
const MAX_VLAN_TAGS: u32 = 8;
const MAX_EXTENSION_HEADERS: u32 = 8;

/// What a frame starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Ethernet,
    /// A link header of `length` bytes, followed by what `ether_type` names.
    Known {
        ether_type: EtherType,
        length: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    Ip,
    /// IPv6 neighbour discovery or MLD.
    Discovery,
    /// It has no source, and the packet means nothing.
    NotIp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    /// The length of an Ethernet frame with an empty UDP datagram. Hardly any is shorter.
    #[inline(always)]
    pub const fn shortest_frame(self) -> usize {
        ETHERNET_LENGTH
            + UDP_LENGTH
            + if matches!(self, Self::Ipv4) { IPV4_LENGTH } else { IPV6_LENGTH }
    }
}

/// How far to go. A frame that needs more than the shallow walk is walked again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Walk {
    /// As `Shallow`, for one family, with nothing between Ethernet and IP.
    Untagged(Family),
    /// No loops, and only bytes that are one load away.
    Shallow,
    Full,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ipv4Start {
    version_and_words: u8,
    service: u8,
    length: u16,
    id: u16,
    fragment: u16,
    ttl: u8,
    protocol: IpProtocol,
    checksum: u16,
    source: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ipv6Start {
    flow: u32,
    payload_length: u16,
    next: IpProtocol,
    hop_limit: u8,
    source: [u32; 4],
}

/// What a walk comes across on its way. Where nothing reads this, the compiler leaves it out.
#[derive(Clone, Copy, Default)]
pub(super) struct Landmarks {
    pub network: usize,
    /// Zero if the packet has no transport header within reach.
    pub transport: usize,
    pub ttl: u8,
    pub is_fragment: bool,
}

/// One walk. Each step gives `None` if a shallow one cannot finish.
pub struct Parser<'a, B> {
    pub(super) bytes: &'a B,
    pub(super) packet: &'a mut Packet,
    walk: Walk,
    wants_ports: bool,
    pub(super) seen: Landmarks,
}

impl<'a, B: Bytes> Parser<'a, B> {
    /// Unless it `wants_ports`, the protocol and the ports may be left out.
    #[inline(always)]
    pub fn new(bytes: &'a B, packet: &'a mut Packet, walk: Walk, wants_ports: bool) -> Self {
        Self { bytes, packet, walk, wants_ports, seen: Landmarks::default() }
    }

    /// The frame's kind, and the length that its IP header says it has at least.
    #[inline(always)]
    pub fn parse(&mut self, framing: Framing) -> Option<(Kind, usize)> {
        let (kind, start) = match framing {
            Framing::Ethernet => match self.bytes.read(ETHERNET_LENGTH - 2) {
                Some(kind) => (kind, ETHERNET_LENGTH),
                None => return self.cut_short(),
            },
            Framing::Known { ether_type, length } => (ether_type, length),
        };
        match self.walk {
            Walk::Untagged(Family::Ipv4) if kind == EtherType::IPV4 => return self.ipv4(start),
            Walk::Untagged(Family::Ipv6) if kind == EtherType::IPV6 => return self.ipv6(start),
            Walk::Untagged(_) => return None,
            _ => {}
        }
        let Some((kind, start)) = self.step_over_tags(kind, start) else { return self.cut_short() };
        match kind {
            EtherType::IPV6 => self.ipv6(start),
            EtherType::IPV4 => self.ipv4(start),
            _ if self.walk == Walk::Full && kind.is_vlan() => {
                (self.packet.source[0], self.packet.flags) = (0, PacketFlags::empty());
                (self.packet.destination[0], self.packet.ecn) = (0, 0);
                self.packet.protocol = IpProtocol::UNKNOWN.0;
                Some((Kind::Ip, usize::MAX))
            }
            _ => self.cut_short(),
        }
    }

    /// The answer for a frame in which no source was found.
    #[inline(always)]
    fn cut_short(&self) -> Option<(Kind, usize)> {
        self.give_up().map(|()| (Kind::NotIp, usize::MAX))
    }

    /// Leaves the rest to the full walk, unless this is it.
    #[inline(always)]
    pub(super) fn give_up(&self) -> Option<()> {
        cold_path();
        (self.walk == Walk::Full).then_some(())
    }

    /// The type and offset of what follows VLAN tags and a PPPoE session header.
    #[inline(always)]
    fn step_over_tags(&self, mut kind: EtherType, mut start: usize) -> Option<(EtherType, usize)> {
        const PPP_IPV4: u8 = 0x21;
        const PPP_IPV6: u8 = 0x57;

        if kind == EtherType::IPV4 || kind == EtherType::IPV6 {
            return Some((kind, start));
        }
        for _ in if self.walk == Walk::Full { rolled(MAX_VLAN_TAGS) } else { 0..2 } {
            if !kind.is_vlan() {
                break;
            }
            kind = self.bytes.read(start + 2)?;
            start += VLAN_LENGTH;
        }
        if kind != EtherType::PPPOE {
            return Some((kind, start));
        }
        // PPP may leave out the leading zero of its protocol number.
        let (ppp, length) = match self.bytes.be16(start + PPPOE_LENGTH)?.to_be_bytes() {
            [0, ppp] => (ppp, 2),
            [ppp, _] => (ppp, 1),
        };
        let kind = match ppp {
            PPP_IPV4 => EtherType::IPV4,
            PPP_IPV6 => EtherType::IPV6,
            _ => EtherType::OTHER,
        };
        Some((kind, start + PPPOE_LENGTH + length))
    }

    #[inline(always)]
    fn ipv4(&mut self, start: usize) -> Option<(Kind, usize)> {
        const FRAGMENT_OFFSET: u16 = 0x1fffu16.to_be();
        const WITHOUT_OPTIONS: u8 = 0x45;

        let Some(header) = self.bytes.read::<Ipv4Start>(start) else { return self.cut_short() };
        (self.packet.source[0], self.packet.flags) =
            (u32::from_be(header.source), PacketFlags::empty());
        if !matches!(self.walk, Walk::Untagged(_)) {
            let destination = self.read_or_zero::<u32>(start + size_of::<Ipv4Start>())?;
            self.packet.destination[0] = u32::from_be(destination);
            self.packet.ecn = header.service & ECN_BITS;
        }
        if self.wants_ports {
            self.packet.protocol = header.protocol.0;
            (self.seen.network, self.seen.ttl) = (start, header.ttl);
            self.seen.is_fragment = header.fragment & IPV4_FRAGMENT != 0;
            let mut length = IPV4_LENGTH;
            if header.version_and_words != WITHOUT_OPTIONS {
                self.give_up()?;
                length = usize::from(header.version_and_words & 0x0f) * 4;
            }
            if length >= IPV4_LENGTH && header.fragment & FRAGMENT_OFFSET == 0 {
                self.transport(header.protocol, start + length)?;
            }
        }
        Some((Kind::Ip, start + usize::from(u16::from_be(header.length))))
    }

    #[inline(always)]
    fn ipv6(&mut self, start: usize) -> Option<(Kind, usize)> {
        let Some(header) = self.bytes.read::<Ipv6Start>(start) else { return self.cut_short() };
        let [a, b, c, d] = header.source;
        self.packet.source = [u32::from_be(a), u32::from_be(b), u32::from_be(c), u32::from_be(d)];
        (self.packet.protocol, self.packet.flags) = (header.next.0, PacketFlags::IPV6);
        if !matches!(self.walk, Walk::Untagged(_)) {
            self.packet.ecn = (u32::from_be(header.flow) >> FLOW_LABEL_BITS) as u8 & ECN_BITS;
            let [a, b, c, d] = self.read_or_zero::<[u32; 4]>(start + size_of::<Ipv6Start>())?;
            self.packet.destination =
                [u32::from_be(a), u32::from_be(b), u32::from_be(c), u32::from_be(d)];
        }
        (self.seen.network, self.seen.ttl) = (start, header.hop_limit);
        let payload = start + IPV6_LENGTH;
        let end = payload + usize::from(u16::from_be(header.payload_length));
        if matches!(
            (header.next, header.hop_limit),
            (IpProtocol::ICMPV6, 255) | (IpProtocol::HOP_BY_HOP, 1)
        ) {
            self.give_up()?;
            if is_discovery(self.bytes, start) {
                return Some((Kind::Discovery, end));
            }
        }
        if self.wants_ports {
            let mut transport = Some(payload);
            if header.next.is_extension() {
                self.give_up()?;
                transport = self.step_over_extensions(payload);
            }
            if let Some(start) = transport {
                self.transport(IpProtocol(self.packet.protocol), start)?;
            }
        }
        Some((Kind::Ip, end))
    }

    /// For what a frame can do without: one that ends before its destination still has a source.
    #[inline(always)]
    pub(super) fn read_or_zero<T: Pod>(&self, offset: usize) -> Option<T> {
        match self.bytes.read(offset) {
            Some(value) => Some(value),
            None => self.give_up().map(|()| T::zeroed()),
        }
    }

    /// Follows the chain in the packet's protocol, and returns where the last header starts, if it does.
    #[inline(always)]
    fn step_over_extensions(&mut self, mut start: usize) -> Option<usize> {
        const FRAGMENT_OFFSET: u16 = 0xfff8;
        const MORE_FRAGMENTS: u16 = 1;

        for _ in rolled(MAX_EXTENSION_HEADERS + 1) {
            let kind = IpProtocol(self.packet.protocol);
            if !kind.is_extension() {
                return Some(start);
            }
            let Some([next, length, high, low]) = self.bytes.read::<[u8; 4]>(start) else { break };
            self.packet.protocol = next;
            let place = u16::from_be_bytes([high, low]);
            if kind == IpProtocol::FRAGMENT && place & (FRAGMENT_OFFSET | MORE_FRAGMENTS) != 0 {
                self.seen.is_fragment = true;
            }
            start += match kind {
                IpProtocol::FRAGMENT if place & FRAGMENT_OFFSET != 0 => return None,
                IpProtocol::FRAGMENT => 8,
                IpProtocol::AUTHENTICATION => (usize::from(length) + 2) * 4,
                _ => (usize::from(length) + 1) * 8,
            };
        }
        self.packet.protocol = IpProtocol::UNKNOWN.0;
        None
    }

    #[inline(always)]
    fn transport(&mut self, protocol: IpProtocol, start: usize) -> Option<()> {
        self.seen.transport = start;

        if protocol != IpProtocol::UDP && !IpProtocol(opaque(protocol.0.into()) as u8).has_ports() {
            return Some(());
        }
        let Some(source_port) = self.bytes.read(start) else { return self.give_up() };
        let Some(port) = self.bytes.read(start + 2) else { return self.give_up() };
        (self.packet.source_port, self.packet.port) =
            (u16::from_be(source_port), u16::from_be(port));
        self.packet.flags |= PacketFlags::PORTS;
        self.packet.header_length = (start + UDP_LENGTH) as u16;
        if protocol == IpProtocol::TCP {
            let Some([length, flags]) = self.bytes.read::<[u8; 2]>(start + TCP_LENGTH_AND_FLAGS)
            else {
                return self.give_up();
            };
            self.packet.header_length = start as u16 + u16::from(length >> 4) * 4;
            if TcpFlags::from_bits_retain(flags) & (TcpFlags::SYN | TcpFlags::ACK) == TcpFlags::SYN
            {
                self.packet.flags |= PacketFlags::SYN;
            }
        }
        Some(())
    }
}
