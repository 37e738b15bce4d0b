//! A frame as its hook has it.

use core::num::NonZeroU32;

use crate::abi::{Direction, Packet, PacketFlags, Size};
use crate::packet::{Bytes, Depth, Framing, Kind, Parser};

/// Where the frame was caught.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// It cannot hold a frame, so it leaves those that may have to wait to tc.
    Xdp,
    /// tc ingress. A replay counts as this, or as egress.
    Ingress,
    Egress,
}

impl Hook {
    #[inline(always)]
    pub const fn direction(self) -> Direction {
        if matches!(self, Self::Egress) { Direction::Out } else { Direction::In }
    }
}

pub trait Input {
    fn hook(&self) -> Hook;

    /// The bytes that can be read in place, if it is known what they start with, and if they are at
    /// least so many.
    fn start(&self, shortest: usize) -> Option<(impl Bytes, Framing)>;

    /// Runs [`parse_fully`] on all of the frame's bytes, wherever they lie.
    fn parse_fully(&self, packet: &mut Packet) -> Kind;

    /// Whether [`Self::size`] needs the packet's ports.
    fn is_merged(&self) -> bool;

    /// Whether the hook can mark it as having met congestion, if its sender understands that.
    fn can_mark(&self) -> bool;

    /// `announced` is the length that the frame's IP header gives it.
    fn size(&self, packet: &Packet, announced: usize) -> Size;
}

#[inline(always)]
pub fn parse_fully(bytes: &impl Bytes, framing: Framing, packet: &mut Packet) -> Kind {
    packet.flags = PacketFlags::empty();
    let parser = Parser { bytes, packet, depth: Depth::Full, wants_ports: true };
    parser.parse(framing).map_or(Kind::NotIp, |(kind, _)| kind)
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
