//! Reads a frame's traits, from where the walk over its headers has found them to lie.

use super::bytes::Bytes;
use super::numbers::IpProtocol;
use super::parse::{Framing, Kind, Parser, TCP_LENGTH, TCP_LENGTH_AND_FLAGS, UDP_LENGTH};
use crate::abi::bits::opaque;
use crate::abi::{Control, PAYLOAD_BYTES, PacketFlags, Traits};

/// How many of the traits to read.
#[derive(Clone, Copy)]
pub struct Extent {
    pub has_payload: bool,
    pub has_options: bool,
    /// The payload of each segment of a merged frame, whose length is that of one; or zero.
    pub segment_size: u32,
}

impl<B: Bytes> Parser<'_, B> {
    /// Walks the frame, and fills in what it has of `traits`, which start as zeroes.
    ///
    /// The verifier knows nothing of a map's contents. If the offsets pass through a `stash` there, it
    /// checks the rest once, and not once for each way of stacking headers.
    #[inline(always)]
    pub fn read_traits(
        mut self,
        framing: Framing,
        extent: Extent,
        traits: &mut Traits,
        stash: Option<&mut [u32; 4]>,
    ) -> Option<()> {
        traits.control = Control::NONE;
        let (kind, mut end) = self.parse(framing)?;
        if kind != Kind::Ip || end == usize::MAX {
            return Some(());
        }
        (traits.ttl, traits.is_fragment) = (self.seen.ttl, self.seen.is_fragment.into());
        if let Some(stash) = stash {
            (stash[0], stash[1], stash[2]) =
                (self.seen.network as u32, self.seen.transport as u32, end as u32);
            let [network, transport, stashed_end, _] = core::hint::black_box(stash);
            (self.seen.network, self.seen.transport) =
                (*network as usize, bounded(*transport as usize));
            end = *stashed_end as usize;
        }
        let (seen, protocol) = (self.seen, IpProtocol(self.packet.protocol));
        (traits.protocol, traits.flags) = (protocol.0, self.packet.flags);
        let has_ports = self.packet.flags.contains(PacketFlags::PORTS);
        if has_ports && extent.segment_size != 0 {
            end = usize::from(self.packet.header_length) + usize::from(extent.segment_size as u16);
        }
        traits.length = (end - seen.network).min(u16::MAX.into()) as u16;
        if has_ports {
            (traits.source_port, traits.port) = (self.packet.source_port, self.packet.port);
        }
        let is_whole = match protocol {
            _ if seen.transport == 0 => Some(()),
            IpProtocol::UDP => self.udp(end, extent, traits),
            IpProtocol::TCP => self.tcp(end, extent, traits),
            IpProtocol::ICMP => self.icmp(end, Control::icmp, traits),
            IpProtocol::ICMPV6 => self.icmp(end, Control::icmpv6, traits),
            _ => Some(()),
        };
        is_whole.or_else(|| self.give_up())
    }

    #[inline(always)]
    fn icmp(&self, end: usize, control: impl Fn(u8) -> Control, traits: &mut Traits) -> Option<()> {
        if self.seen.transport < end {
            traits.control = control(self.bytes.read(self.seen.transport)?);
        }
        Some(())
    }

    #[inline(always)]
    fn udp(&self, end: usize, extent: Extent, traits: &mut Traits) -> Option<()> {
        if extent.has_payload {
            let start = self.seen.transport;
            let length = usize::from(u16::from_be(self.read_or_zero(start + 4)?));
            self.payload(start + UDP_LENGTH, end.min(start + length), traits)?;
        }
        Some(())
    }

    #[inline(always)]
    fn tcp(&self, end: usize, extent: Extent, traits: &mut Traits) -> Option<()> {
        let start = self.seen.transport;
        // What follows the packet's end is padding.
        if end < start + TCP_LENGTH_AND_FLAGS + 2 {
            return Some(());
        }
        let [words, flags, high, low] = self.bytes.read::<[u8; 4]>(start + TCP_LENGTH_AND_FLAGS)?;
        (traits.control, traits.window) = (Control::tcp(flags), u16::from_be_bytes([high, low]));
        let length = usize::from(words >> 4) * 4;
        if extent.has_options && length > TCP_LENGTH {
            traits.options = self.digest_of_options(start + TCP_LENGTH, length - TCP_LENGTH)?;
        }
        if extent.has_payload && length >= TCP_LENGTH {
            self.payload(start + length, end, traits)?;
        }
        Some(())
    }

    /// Timestamps differ from frame to frame, and must be left out. Walking the options would cost the
    /// verifier dearly, and there is no need: a SYN has them between its first two words and its last,
    /// and other segments behind two bytes of padding.
    #[inline(always)]
    fn digest_of_options(&self, start: usize, length: usize) -> Option<u8> {
        const PADDING: u16 = u16::from_ne_bytes([1, 1]);
        let word = |offset: usize| self.read_or_zero::<u32>(bounded(start + offset));
        let stir =
            |digest: u32, word: u32| (digest.rotate_left(7) ^ word).wrapping_mul(0x9e37_79b1);
        let first = word(0)?;
        let mut digest = stir(length as u32, first);
        if length > 4 && first as u16 != PADDING {
            digest = stir(digest, word(4)?);
            digest = stir(digest, word(length - 4)?);
        }
        Some((stir(digest, 0) >> 24) as u8)
    }

    /// The one read ends with the last byte wanted, so a short payload needs no padding behind it.
    #[inline(always)]
    fn payload(&self, start: usize, end: usize, traits: &mut Traits) -> Option<()> {
        if start < end {
            // Hidden and masked, so that the verifier knows its bounds.
            let missing =
                opaque(PAYLOAD_BYTES.saturating_sub(end - start) as u64) as usize % PAYLOAD_BYTES;
            let word = u64::from_le_bytes(self.bytes.read_anywhere(bounded(start - missing))?);
            (traits.payload, traits.payload_length) =
                (word >> (8 * missing), (PAYLOAD_BYTES - missing) as u8);
        }
        Some(())
    }
}

/// An offset within a frame's headers, in a range that the verifier can see.
#[inline(always)]
fn bounded(offset: usize) -> usize {
    opaque(offset as u64) as usize % (1 << 15)
}
