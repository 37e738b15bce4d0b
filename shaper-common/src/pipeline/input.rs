//! A frame as its hook has it.

use core::num::NonZeroU32;

use crate::abi::bits::opaque;
use crate::abi::{Cpu, Direction, Packet, PacketFlags, Size};
use crate::packet::{Bytes, Extent, Framing, Kind, Parser, Walk};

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

/// What came of asking the kernel for a SYN cookie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Cookie {
    /// Nothing listens there, or the frame is of a kind that is not answered.
    Impossible,
    /// The listener's queue still has room.
    NotYet,
    /// The answer is in [`Cpu::handshake`].
    Made,
}

/// What the machine's sockets say of an incoming frame. A replay has none.
pub trait Sockets {
    /// Whether it belongs to a connection that this machine opened.
    fn is_reply(&self, _: &mut Cpu) -> bool {
        false
    }

    fn make_cookie(&self, _: &mut Cpu) -> Cookie {
        Cookie::Impossible
    }

    /// Whether it is an ACK that proves its source to have received a cookie.
    fn returns_cookie(&self, _: &mut Cpu) -> bool {
        false
    }
}

pub trait Input: Sockets {
    fn hook(&self) -> Hook;

    /// The bytes that can be read in place, if it is known what they start with, and if they are at
    /// least so many.
    fn start(&self, shortest: usize) -> Option<(impl Bytes, Framing)>;

    /// Runs [`parse_fully`] on all of the frame's bytes, wherever they lie.
    fn parse_fully(&self, packet: &mut Packet) -> Kind;

    /// Fills in [`Cpu::traits`], through [`read_traits`].
    fn read_traits(&self, cpu: &mut Cpu);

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
    Parser::new(bytes, packet, Walk::Full, true)
        .parse(framing)
        .map_or(Kind::NotIp, |(kind, _)| kind)
}

/// Says whether this kind of walk was enough. See [`Extent::segment_size`].
#[inline(always)]
pub fn read_traits(
    cpu: &mut Cpu,
    (bytes, framing): (&impl Bytes, Framing),
    walk: Walk,
    segment_size: u32,
) -> bool {
    // Hidden, or the compiler would call `memset`.
    cpu.traits = bytemuck::must_cast([opaque(0); 3]);
    let extent = Extent { has_payload: true, has_options: true, segment_size };
    Parser::new(bytes, &mut cpu.scratch, walk, true)
        .read_traits(framing, extent, &mut cpu.traits, Some(&mut cpu.offsets))
        .is_some()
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
