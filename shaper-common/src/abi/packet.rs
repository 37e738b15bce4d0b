//! What later stages know of a frame's headers.

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

/// An address as words in host order. IPv4 takes the first, and the rest mean nothing.
pub type Address = [u32; 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Packet {
    pub source: Address,
    /// A first attempt leaves out this and `ecn`.
    pub destination: Address,
    /// These three mean something only with [`PacketFlags::PORTS`].
    pub source_port: u16,
    pub port: u16,
    /// Where the payload starts.
    pub header_length: u16,
    pub protocol: u8,
    pub flags: PacketFlags,
    /// Zero unless its sender understands a mark of congestion.
    pub ecn: u8,
    pub padding: [u8; 7],
}

impl Packet {
    #[inline(always)]
    pub const fn is_ipv6(&self) -> bool {
        self.flags.contains(PacketFlags::IPV6)
    }

    #[inline(always)]
    pub const fn swap_addresses(&mut self) {
        (self.source, self.destination) = (self.destination, self.source);
    }

    /// Makes an outgoing packet look like the far party's, so that it finds the same rule. It passes
    /// by those that name `syn`.
    #[inline(always)]
    pub fn turn_around(&mut self) {
        self.swap_addresses();
        (self.source_port, self.port) = (self.port, self.source_port);
        self.flags.remove(PacketFlags::SYN);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct PacketFlags(u8);

bitflags! {
    impl PacketFlags: u8 {
        const IPV6 = 1;
        const PORTS = 1 << 1;
        /// TCP SYN without ACK.
        const SYN = 1 << 2;
    }
}

impl PacketFlags {
    pub const COMBINATIONS: usize = Self::all().bits() as usize + 1;
}
