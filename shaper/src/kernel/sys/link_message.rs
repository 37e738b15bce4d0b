//! A question about devices, whose answers are read only as far as shaper uses them.
//!
//! Names and descriptions are bytes to the kernel, and the parser refuses a whole answer in which
//! one is not UTF-8. One such device would stop every command, on any interface.

use netlink_packet_core::{
    DecodeError, DefaultNla, Emitable, NetlinkDeserializable, NetlinkHeader, NetlinkSerializable,
    NlasIterator, Parseable,
};
use netlink_packet_route::link::LinkMessage;

const HEADER: usize = 16;

const USED: [u16; 8] = [
    libc::IFLA_MTU,
    libc::IFLA_LINK,
    libc::IFLA_MASTER,
    libc::IFLA_LINKINFO,
    libc::IFLA_NUM_TX_QUEUES,
    libc::IFLA_NUM_RX_QUEUES,
    libc::IFLA_LINK_NETNSID,
    libc::IFLA_XDP,
];

#[derive(Clone)]
pub struct GetLink(pub LinkMessage);

impl NetlinkSerializable for GetLink {
    fn message_type(&self) -> u16 {
        libc::RTM_GETLINK
    }

    fn buffer_len(&self) -> usize {
        self.0.buffer_len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        self.0.emit(buffer);
    }
}

impl NetlinkDeserializable for GetLink {
    type Error = DecodeError;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        let (header, attributes) = payload.split_at(HEADER.min(payload.len()));
        let mut kept = Vec::new();
        for attribute in NlasIterator::new(attributes) {
            let attribute = attribute?;
            let (kind, value) = (attribute.kind(), attribute.value());
            if kind == libc::IFLA_IFNAME {
                kept.push(DefaultNla::new(kind, String::from_utf8_lossy(value).as_bytes().into()));
            } else if USED.contains(&kind) {
                kept.push(DefaultNla::new(kind, value.into()));
            }
        }
        let mut bytes = header.to_vec();
        bytes.resize(header.len() + kept.as_slice().buffer_len(), 0);
        kept.as_slice().emit(&mut bytes[header.len()..]);
        LinkMessage::parse(&bytes[..]).map(Self)
    }
}
