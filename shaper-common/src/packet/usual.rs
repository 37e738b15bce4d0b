//! Reads the headers that nearly all frames have. Where a frame has others, or may be one of `link`'s,
//! a step gives `None`, and [`super::walk`] starts again from the top.

use core::hint::cold_path;

use super::bytes::InPlace;
use super::headers::{
    ETHERNET_LENGTH, Family, Framing, IPV4_LENGTH, IPV4_OFFSET, IPV4_WITHOUT_OPTIONS, IPV6_LENGTH,
    Ipv4Start, Ipv6Start, PPPOE_LENGTH, TCP_LENGTH_AND_FLAGS, UDP_LENGTH, VLAN_LENGTH, in_ppp,
};
use super::link;
use super::numbers::{EtherType, IpProtocol};
use crate::abi::Packet;
use crate::abi::bits::{give_up_if, opaque};

/// A frame from its IP header on.
#[derive(Clone, Copy)]
pub struct Network<B> {
    pub bytes: B,
    /// Where that is in the frame.
    pub offset: usize,
}

/// The IP packet behind up to two VLAN tags and a PPPoE session header.
#[inline(always)]
pub fn network<B: InPlace>(frame: B, framing: Framing) -> Option<(Family, Network<B>)> {
    let (mut kind, mut offset) = match framing {
        Framing::Ethernet => (frame.read(ETHERNET_LENGTH - 2)?, ETHERNET_LENGTH),
        Framing::Known { ether_type, length } => (ether_type, length),
    };
    let family = if kind == EtherType::IPV4 {
        Family::Ipv4
    } else if opaque(kind.0.into()) == EtherType::IPV6.0.into() {
        Family::Ipv6
    } else {
        cold_path();
        for _ in 0..2 {
            if kind.is_vlan() {
                kind = frame.read_anywhere(offset + 2)?;
                offset += VLAN_LENGTH;
            }
        }
        if kind == EtherType::PPPOE {
            let [0, protocol] = frame.read_anywhere::<[u8; 2]>(offset + PPPOE_LENGTH)? else {
                return None;
            };
            (kind, offset) = (in_ppp(protocol), offset + PPPOE_LENGTH + 2);
        }
        give_up_if(kind != EtherType::IPV4 && kind != EtherType::IPV6)?;
        if kind == EtherType::IPV4 { Family::Ipv4 } else { Family::Ipv6 }
    };
    Some((family, Network { bytes: frame.after(offset), offset }))
}

impl<B: InPlace> Network<B> {
    /// Fills in a packet that starts as zeroes, and gives the bytes from its transport header on.
    #[inline(always)]
    pub fn read(self, family: Family, packet: &mut Packet) -> Option<B> {
        let length = if family == Family::Ipv4 { IPV4_LENGTH } else { IPV6_LENGTH };
        // Hardly any packet is shorter than an empty datagram.
        let bytes = self.bytes.at_least(length + UDP_LENGTH)?;
        packet.network = self.offset as u8;
        let protocol = if family == Family::Ipv4 {
            let header: Ipv4Start = bytes.read(0)?;
            give_up_if(header.version_and_words != IPV4_WITHOUT_OPTIONS)?;
            packet.take_ipv4(&header, bytes.read(size_of::<Ipv4Start>())?);
            if header.fragment & IPV4_OFFSET != 0 {
                cold_path();
                return Some(bytes.after(length));
            }
            header.protocol
        } else {
            let header: Ipv6Start = bytes.read(0)?;
            packet.take_ipv6(&header, bytes.read(size_of::<Ipv6Start>())?);
            header.next
        };
        let transport = bytes.after(length);
        packet.transport = (self.offset + length) as u16;
        // Hidden, or the compiler would sort the tests by number and not by what is usual.
        let is = |other: IpProtocol| opaque(protocol.0.into()) == other.0.into();
        if protocol == IpProtocol::UDP {
            let ports = [transport.read(0)?, transport.read(2)?];
            give_up_if(link::may_be_dhcp(ports))?;
            packet.take_ports(ports);
        } else if is(IpProtocol::TCP) {
            packet.take_ports([transport.read(0)?, transport.read(2)?]);
            packet.take_tcp(transport.read(TCP_LENGTH_AND_FLAGS)?);
        } else {
            cold_path();
            let needs_walk = protocol.has_ports() || protocol.is_extension();
            give_up_if(needs_walk || link::may_be_control(protocol, transport.read(0)?))?;
        }
        Some(transport)
    }
}
