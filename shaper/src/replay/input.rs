//! A captured frame, as the decision core takes it.

use std::num::NonZeroU32;

use bytemuck::Zeroable;
use shaper_common::abi::{Direction, Fingerprint, Hook, Packet, Size};
use shaper_common::packet::{
    ETHERNET_LENGTH, Extent, Framing, InPlace, Kind, Reply, kind_of, walk,
};
use shaper_common::pipeline::{Input, Sockets, full_segment, size_of_segments};

use super::capture::Record;

impl Record<'_> {
    /// None for a frame that is not IP.
    pub fn packet(&self) -> Option<Packet> {
        let mut packet = Packet::zeroed();
        (walk(&self.data, self.framing, &mut packet) != Kind::NotIp).then_some(packet)
    }

    /// A capture does not say whether a frame was merged.
    fn segment_size(&self, mtu: u32) -> Option<NonZeroU32> {
        let packet = (self.length > mtu).then(|| self.packet())??;
        let link_header = match self.framing {
            Framing::Ethernet => ETHERNET_LENGTH,
            Framing::Known { length, .. } => length,
        };
        full_segment(&packet, self.length, (mtu, link_header))
    }
}

/// A record, and the way that its frame went.
pub(super) struct Going<'a> {
    record: &'a Record<'a>,
    direction: Direction,
    segment_size: Option<NonZeroU32>,
}

impl<'a> Going<'a> {
    pub fn new(record: &'a Record<'a>, direction: Direction, mtu: u32) -> Self {
        Self { record, direction, segment_size: record.segment_size(mtu) }
    }
}

impl Sockets for Going<'_> {
    fn can_answer_query(&self, packet: &Packet) -> bool {
        let (ip, udp) = (
            self.record.data.after(packet.network.into()),
            self.record.data.after(packet.transport.into()),
        );
        let whole = packet.length.wrapping_sub((ip.len() - udp.len()) as u16);
        let (mut query, length) =
            (Reply::zeroed(), udp.len().min(whole.into()).min(Reply::LONGEST_QUESTION));
        bytemuck::cast_slice_mut(&mut query.ip)
            .iter_mut()
            .zip(ip)
            .for_each(|(to, from): (&mut u8, _)| *to = *from);
        bytemuck::cast_slice_mut(&mut query.transport)[..length].copy_from_slice(&udp[..length]);
        (query.length, query.protocol) = (length as u16, packet.protocol.into());
        query.is_plain() && query.cut_to_question(whole)
    }
}

impl Input for Going<'_> {
    fn hook(&self) -> Hook {
        self.direction.pick([Hook::INGRESS, Hook::EGRESS])
    }

    /// A capture is of one interface, which has no name.
    fn interface(&self) -> u32 {
        1
    }

    fn in_place(&self) -> Option<(impl InPlace, Framing)> {
        Some((self.record.data, self.record.framing))
    }

    fn walk(&self, packet: &mut Packet) -> Kind {
        match walk(&self.record.data, self.record.framing, packet) {
            Kind::Ip => kind_of(&self.record.data, packet),
            other => other,
        }
    }

    fn read_fingerprint(&self, packet: &Packet, fingerprint: &mut Fingerprint) {
        let extent = Extent::whole(self.segment_size.map_or(0, NonZeroU32::get));
        fingerprint.read(&self.record.data.after(packet.transport.into()), packet, extent);
    }

    fn can_mark(&self) -> bool {
        true
    }

    fn size(&self, packet: &Packet) -> Size {
        let length = self.record.length;
        self.segment_size
            .map_or([1, length.into()], |it| size_of_segments(packet, length, it, None))
    }
}
