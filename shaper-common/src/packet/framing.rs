//! What a line counts of a frame, which may be more or less than its bytes here.

use crate::abi::{LineFraming, Packet, Size};

/// Ethernet pads a frame to 60 bytes, and tags come on top.
const LONGEST_PADDED: u64 = 68;

impl LineFraming {
    /// `link_length` is what each of the frame's segments has before its IP header.
    #[inline(always)]
    pub(crate) fn size(self, packet: &Packet, [packets, bytes]: Size, link_length: u64) -> Size {
        let mut ip_bytes = bytes.saturating_sub(packets * link_length);
        if bytes <= LONGEST_PADDED {
            ip_bytes = ip_bytes.min(packet.length.into());
        }
        [
            packets,
            (ip_bytes + packets * u64::from(self.overhead)).max(packets * u64::from(self.least)),
        ]
    }
}
