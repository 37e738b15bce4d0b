//! What later stages know of a frame's headers.

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

/// An address as words in host order. IPv4 takes the first, and the rest mean nothing.
pub type Address = [u32; 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Packet {
    pub source: Address,
    /// These three mean something only with [`PacketFlags::PORTS`].
    pub source_port: u16,
    pub port: u16,
    /// Where the payload starts.
    pub header_length: u16,
    pub protocol: u8,
    pub flags: PacketFlags,
}

impl Packet {
    #[inline(always)]
    pub const fn is_ipv6(&self) -> bool {
        self.flags.contains(PacketFlags::IPV6)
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
