//! What later stages know of a frame's headers.

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

use super::Fingerprint;
use super::direction::Direction;
use super::profile::Suspicion;

/// An address as words in host order. IPv4 takes the first, and the rest mean nothing.
pub type Address = [u32; 4];

/// Packets and bytes, by [`super::Unit`]. A merged frame is several packets.
pub type Size = [u64; 2];

/// Where a frame was caught.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Hook(u32);

impl Hook {
    /// It cannot hold a frame, so it leaves those that may have to wait to tc.
    pub const XDP: Self = Self(0);
    /// tc ingress. A replay counts as this, or as egress.
    pub const INGRESS: Self = Self(1);
    pub const EGRESS: Self = Self(2);

    #[inline(always)]
    pub const fn direction(self) -> Direction {
        if self.0 == Self::EGRESS.0 { Direction::Out } else { Direction::In }
    }
}

/// The frame being decided.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    pub packet: Packet,
    /// While it meets a rule's limits, as that rule's line counts it…
    pub size: Size,
    /// …and its bytes here.
    pub length: u64,
    pub hook: Hook,
    /// Worked out only where its rule's total goes by that.
    pub suspicion: Suspicion,
    /// Read only where a rule, a profile or that suspicion needs it.
    pub fingerprint: Fingerprint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Packet {
    pub source: Address,
    pub destination: Address,
    /// These three mean something only with [`PacketFlags::PORTS`].
    pub source_port: u16,
    pub port: u16,
    /// Where the payload starts.
    pub header_length: u16,
    pub protocol: u8,
    pub flags: PacketFlags,
    /// Where the transport header starts; zero if there is none within reach.
    pub transport: u16,
    /// Of the IP packet, as its header says.
    pub length: u16,
    /// Where the IP header starts.
    pub network: u8,
    pub ttl: u8,
    pub is_fragment: u8,
    /// Zero unless its sender understands a mark of congestion.
    pub ecn: u8,
}

impl Packet {
    #[inline(always)]
    pub const fn is_ipv6(&self) -> bool {
        self.flags.contains(PacketFlags::IPV6)
    }

    /// What stands for every packet of an interface, under `per = interface`.
    #[inline(always)]
    pub const fn become_interface(&mut self, index: u32) {
        (self.source[0], self.flags) = (index, PacketFlags::empty());
    }

    #[inline(always)]
    pub fn swap_addresses(&mut self) {
        // Word by word, or the compiler would call `memmove`.
        self.source.iter_mut().zip(&mut self.destination).for_each(|(a, b)| (*a, *b) = (*b, *a));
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
