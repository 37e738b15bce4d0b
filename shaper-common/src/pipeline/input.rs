//! A frame as its hook has it.

use core::num::NonZeroU32;

use crate::abi::{Cookie, Cpu, Fingerprint, Frame, Hook, Packet, PacketFlags, Size, Verdict};
use crate::packet::{Framing, InPlace, Kind};

/// What a segment may prove its source by.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Proof(pub u64);

impl Proof {
    pub const NONE: Self = Self(0);
    /// An ACK that returns a cookie of the kernel's.
    pub const COOKIE: Self = Self(1);

    #[inline(always)]
    pub const fn reset(sequence: u32) -> Self {
        Self(1 << 32 | sequence as u64)
    }

    /// That of a RST.
    #[inline(always)]
    pub(super) fn sequence(self) -> Option<u32> {
        (self.0 >> 32 != 0).then_some(self.0 as u32)
    }
}

/// What the machine's sockets say of an incoming frame. A replay has none.
pub trait Sockets {
    /// Whether it belongs to a connection that this machine opened.
    fn is_reply(&self, _: &Packet) -> bool {
        false
    }

    /// Whether it is a SYN that the hook can send back.
    fn can_answer_syn(&self) -> bool {
        false
    }

    /// The same for a DNS query.
    fn can_answer_query(&self, _: &Packet) -> bool {
        false
    }

    /// Whether the kernel has a cookie for such a SYN.
    fn make_cookie(&self, _: &mut Cookie) -> bool {
        false
    }

    fn proof(&self) -> Proof {
        Proof::NONE
    }
}

pub trait Input: Sockets + Sized {
    fn hook(&self) -> Hook;

    /// The index of the interface that has the hook.
    fn interface(&self) -> u32;

    /// The bytes that can be read in place, if it is known what they start with.
    fn in_place(&self) -> Option<(impl InPlace, Framing)>;

    /// Runs [`crate::packet::walk`] and [`crate::packet::kind_of`] on all of the frame's bytes, wherever
    /// they lie.
    fn walk(&self, packet: &mut Packet) -> Kind;

    /// A hook puts a global function in between, as for the [`super::Subprograms`].
    fn parse(&self, frame: &mut Frame) -> Kind {
        super::parse(self, frame)
    }

    /// Runs [`Fingerprint::read`].
    fn read_fingerprint(&self, packet: &Packet, fingerprint: &mut Fingerprint);

    /// Whether the hook can mark it as having met congestion, if its sender understands that.
    fn can_mark(&self) -> bool;

    fn size(&self, packet: &Packet) -> Size;

    /// The bytes of each segment's link header that are counted, and no longer lie before its IP header.
    fn stripped_length(&self) -> u64 {
        0
    }

    /// Its bytes, if it is one packet and those are known with no call.
    fn plain_length(&self, _: &Packet) -> Option<u64> {
        None
    }

    /// Tells whoever is listening what a rule has made of it.
    fn observe(&self, _: &mut Cpu, _: Verdict) {}
}

/// How much payload each segment had, if a frame is too long to have been one on a link with this MTU. It is
/// for where nothing says, and takes them to be full.
#[inline(always)]
pub fn full_segment(
    packet: &Packet,
    length: u32,
    (mtu, link_header): (u32, usize),
) -> Option<NonZeroU32> {
    /// What a frame may have beyond the MTU: a link header, tags and a checksum.
    const MOST_FRAMING: u32 = 100;
    let has_ports = packet.flags.contains(PacketFlags::PORTS);
    let headers = if has_ports { packet.header_length.into() } else { 0 };
    NonZeroU32::new((mtu + link_header as u32).saturating_sub(headers))
        .filter(|_| length > mtu + MOST_FRAMING)
}

/// The size of a frame that was merged from several, each of which had its own headers. `count` is
/// how many, if that is known.
#[inline(always)]
pub fn size_of_segments(
    packet: &Packet,
    length: u32,
    segment_size: NonZeroU32,
    count: Option<NonZeroU32>,
) -> Size {
    let has_payload = packet.flags.contains(PacketFlags::PORTS);
    let header_length = if has_payload { packet.header_length.into() } else { 0 };
    let payload = length.saturating_sub(header_length);
    let count = count.map_or_else(|| payload.saturating_sub(1) / segment_size + 1, NonZeroU32::get);
    [count.into(), u64::from(payload) + u64::from(count) * u64::from(header_length)]
}
