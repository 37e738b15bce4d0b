//! Finds a frame's source, protocol and ports.

use bytemuck::{Pod, Zeroable};

/// A frame's bytes, as far as they can be read.
pub trait Bytes {
    fn read<T: Pod>(&self, offset: usize) -> Option<T>;

    #[inline(always)]
    fn be16(&self, offset: usize) -> Option<u16> {
        self.read(offset).map(u16::from_be)
    }
}

impl Bytes for [u8] {
    #[inline(always)]
    fn read<T: Pod>(&self, offset: usize) -> Option<T> {
        self.get(offset..offset + size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }
}

/// What a frame starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Ethernet,
    /// A link header of `length` bytes, followed by what `ether_type` names.
    Known {
        ether_type: u16,
        length: usize,
    },
}

/// An address as words in host order. IPv4 takes the first and leaves the rest zero.
pub type Address = [u32; 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Packet {
    pub source: Address,
    pub source_port: u16,
    pub port: u16,
    /// Where the payload starts; zero if there are no ports.
    pub header_length: u16,
    pub protocol: u8,
    /// Bits of [`flag`].
    pub flags: u8,
}

pub mod flag {
    pub const IPV6: u8 = 1;
    pub const PORTS: u8 = 2;
    /// TCP SYN without ACK.
    pub const SYN: u8 = 4;
}

pub mod ether_type {
    pub const IPV4: u16 = 0x0800;
    pub const IPV6: u16 = 0x86dd;
    pub const VLAN: u16 = 0x8100;
    pub const QINQ: u16 = 0x88a8;
    pub const OLD_QINQ: u16 = 0x9100;
    pub const PPPOE: u16 = 0x8864;
    pub const OTHER: u16 = 0;
}

pub mod protocol {
    pub const HOP_BY_HOP: u8 = 0;
    pub const ICMP: u8 = 1;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const DCCP: u8 = 33;
    pub const ROUTING: u8 = 43;
    pub const FRAGMENT: u8 = 44;
    pub const AUTHENTICATION: u8 = 51;
    pub const ICMPV6: u8 = 58;
    pub const DESTINATION_OPTIONS: u8 = 60;
    pub const SCTP: u8 = 132;
    pub const UDP_LITE: u8 = 136;
    pub const UNKNOWN: u8 = 255;

    #[inline(always)]
    pub const fn has_ports(protocol: u8) -> bool {
        matches!(protocol, TCP | UDP | DCCP | SCTP | UDP_LITE)
    }
}

const ETHERNET_LENGTH: usize = 14;
const VLAN_LENGTH: usize = 4;
const PPPOE_LENGTH: usize = 6;
const IPV4_LENGTH: usize = 20;
const IPV6_LENGTH: usize = 40;
const UDP_LENGTH: usize = 8;

/// Linux strips any number of tags with VLAN 0, so stopping at two would open a way around the
/// limit. A frame with still more is charged to the source 0.0.0.0.
const MAX_VLAN_TAGS: u32 = 8;
const MAX_EXTENSION_HEADERS: usize = 8;

impl Packet {
    #[inline(always)]
    pub const fn is_ipv6(&self) -> bool {
        self.flags & flag::IPV6 != 0
    }

    /// Reads a frame into `self`. `None` means a frame that is never limited: one that is not IP,
    /// or on-link neighbour discovery. Protocol and ports are sure to be set only if `want_ports`.
    #[inline(always)]
    pub fn parse<B: Bytes + ?Sized>(
        &mut self,
        bytes: &B,
        framing: Framing,
        want_ports: bool,
    ) -> Option<()> {
        let (mut kind, mut offset) = match framing {
            Framing::Ethernet => (bytes.be16(ETHERNET_LENGTH - 2)?, ETHERNET_LENGTH),
            Framing::Known { ether_type, length } => (ether_type, length),
        };
        // Plain zeroes would become a call to a `memset` that goes byte by byte.
        *bytemuck::must_cast_mut(self) = [crate::bits::opaque(0); 3];
        if kind == ether_type::IPV4 {
            // By itself, so that its offsets are constants.
            return self.ipv4(bytes, offset, want_ports);
        }
        if kind != ether_type::IPV6 {
            core::hint::cold_path();
            (kind, offset) = step_over_tags(bytes, kind, offset)?;
            offset = self.forget(offset);
        }
        match kind {
            ether_type::IPV4 => self.ipv4(bytes, offset, want_ports),
            ether_type::IPV6 => self.ipv6(bytes, offset, want_ports),
            _ => {
                self.protocol = protocol::UNKNOWN;
                is_vlan(kind).then_some(())
            }
        }
    }

    #[inline(always)]
    fn ipv4<B: Bytes + ?Sized>(&mut self, bytes: &B, start: usize, want_ports: bool) -> Option<()> {
        const FRAGMENT: usize = 6;
        const PROTOCOL: usize = 9;
        const SOURCE: usize = 12;
        const FRAGMENT_OFFSET_MASK: u16 = 0x1fff;

        self.source[0] = u32::from_be(bytes.read(start + SOURCE)?);
        if want_ports {
            self.protocol = bytes.read(start + PROTOCOL)?;
            let length = usize::from(bytes.read::<u8>(start)? & 0x0f) * 4;
            if length >= IPV4_LENGTH && bytes.be16(start + FRAGMENT)? & FRAGMENT_OFFSET_MASK == 0 {
                self.transport(bytes, start + length);
            }
        }
        Some(())
    }

    #[inline(always)]
    fn ipv6<B: Bytes + ?Sized>(&mut self, bytes: &B, start: usize, want_ports: bool) -> Option<()> {
        const NEXT_HEADER: usize = 6;
        const SOURCE: usize = 8;

        let [a, b, c, d]: Address = bytes.read(start + SOURCE)?;
        self.source = [u32::from_be(a), u32::from_be(b), u32::from_be(c), u32::from_be(d)];
        self.flags = flag::IPV6;
        let [next, hop_limit] = bytes.be16(start + NEXT_HEADER)?.to_be_bytes();
        self.protocol = next;
        let may_be_link = next == protocol::ICMPV6 || next == protocol::HOP_BY_HOP;
        if !want_ports && !may_be_link {
            return Some(());
        }
        let Some(offset) = self.step_over_extensions(bytes, start + IPV6_LENGTH) else {
            return Some(());
        };
        if may_be_link && self.protocol == protocol::ICMPV6 {
            let is_link = bytes.read(offset).is_some_and(|kind| self.is_on_link(kind, hop_limit));
            return (!is_link).then_some(());
        }
        self.transport(bytes, offset);
        Some(())
    }

    /// Follows the chain in `self.protocol`, and returns where the last header starts, if it does.
    #[inline(always)]
    fn step_over_extensions<B: Bytes + ?Sized>(
        &mut self,
        bytes: &B,
        mut offset: usize,
    ) -> Option<usize> {
        use protocol::{AUTHENTICATION, DESTINATION_OPTIONS, FRAGMENT, HOP_BY_HOP, ROUTING};
        const FRAGMENT_OFFSET_MASK: u16 = 0xfff8;

        for _ in 0..=MAX_EXTENSION_HEADERS {
            let kind = self.protocol;
            if !matches!(
                kind,
                HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS | FRAGMENT | AUTHENTICATION
            ) {
                return Some(offset);
            }
            let Some(header) = bytes.read::<u32>(offset) else { break };
            let [next, length, high, low] = header.to_ne_bytes();
            self.protocol = next;
            offset += match kind {
                FRAGMENT if u16::from_be_bytes([high, low]) & FRAGMENT_OFFSET_MASK != 0 => {
                    return None;
                }
                FRAGMENT => 8,
                AUTHENTICATION => (usize::from(length) + 2) * 4,
                _ => (usize::from(length) + 1) * 8,
            };
            offset = self.forget(offset);
        }
        self.protocol = protocol::UNKNOWN;
        None
    }

    /// Passes an offset through the map that holds `self`. The verifier then knows only its type,
    /// and checks what follows once, not once for each offset that the headers so far can give.
    #[inline(always)]
    fn forget(&mut self, offset: usize) -> usize {
        self.header_length = offset as u16;
        let offset = *core::hint::black_box(&mut self.header_length);
        self.header_length = 0;
        // No header lies this far in, and the verifier follows offsets only below 64 KiB.
        usize::from(offset) % (1 << 15)
    }

    /// Whether an ICMPv6 message is neighbour discovery or MLD that no router can have forwarded.
    #[inline(always)]
    fn is_on_link(&self, icmp_type: u8, hop_limit: u8) -> bool {
        const LINK_LOCAL: u32 = 0xfe80_0000 >> 22;
        let [a, b, c, d] = self.source;
        match icmp_type {
            133..=137 => hop_limit == 255,
            130..=132 | 143 => hop_limit == 1 && (a >> 22 == LINK_LOCAL || a | b | c | d == 0),
            _ => false,
        }
    }

    #[inline(always)]
    fn transport<B: Bytes + ?Sized>(&mut self, bytes: &B, start: usize) {
        const TCP_LENGTH_AND_FLAGS: usize = 12;
        const TCP_SYN: u8 = 0x02;
        const TCP_ACK: u8 = 0x10;

        if !protocol::has_ports(self.protocol) {
            return;
        }
        let Some(ports) = bytes.read(start).map(u32::from_be) else { return };
        (self.source_port, self.port) = ((ports >> 16) as u16, ports as u16);
        self.flags |= flag::PORTS;
        self.header_length = (start + UDP_LENGTH) as u16;
        if self.protocol == protocol::TCP
            && let Some(word) = bytes.be16(start + TCP_LENGTH_AND_FLAGS)
        {
            let [length, flags] = word.to_be_bytes();
            self.header_length = start as u16 + u16::from(length >> 4) * 4;
            if flags & (TCP_SYN | TCP_ACK) == TCP_SYN {
                self.flags |= flag::SYN;
            }
        }
    }
}

#[inline(always)]
const fn is_vlan(kind: u16) -> bool {
    matches!(kind, ether_type::VLAN | ether_type::QINQ | ether_type::OLD_QINQ)
}

/// The type and offset of what follows VLAN tags and a PPPoE session header.
#[inline(always)]
fn step_over_tags<B: Bytes + ?Sized>(
    bytes: &B,
    mut kind: u16,
    mut offset: usize,
) -> Option<(u16, usize)> {
    const PPP_IPV4: u8 = 0x21;
    const PPP_IPV6: u8 = 0x57;

    for _ in crate::bits::rolled(MAX_VLAN_TAGS) {
        if !is_vlan(kind) {
            break;
        }
        kind = bytes.be16(offset + 2)?;
        offset += VLAN_LENGTH;
    }
    if kind != ether_type::PPPOE {
        return Some((kind, offset));
    }
    // PPP may leave out the leading zero of its protocol number.
    let (ppp, length) = match bytes.be16(offset + PPPOE_LENGTH)?.to_be_bytes() {
        [0, ppp] => (ppp, 2),
        [ppp, _] => (ppp, 1),
    };
    let kind = match ppp {
        PPP_IPV4 => ether_type::IPV4,
        PPP_IPV6 => ether_type::IPV6,
        _ => return None,
    };
    Some((kind, offset + PPPOE_LENGTH + length))
}
