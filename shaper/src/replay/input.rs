//! A captured frame, as the decision core takes it.

use bytemuck::Zeroable;
use shaper_common::abi::{Packet, Size};
use shaper_common::packet::{Bytes, Framing, Kind};
use shaper_common::pipeline::{Hook, Input, parse_fully};

use super::capture::Record;

impl Record<'_> {
    /// None for a frame that is not IP.
    pub fn packet(&self) -> Option<Packet> {
        let mut packet = Packet::zeroed();
        (Input::parse_fully(self, &mut packet) != Kind::NotIp).then_some(packet)
    }
}

impl Input for Record<'_> {
    fn hook(&self) -> Hook {
        Hook::Tc
    }

    fn start(&self, _: usize) -> Option<(impl Bytes, Framing)> {
        Some((self.data, self.framing))
    }

    fn parse_fully(&self, packet: &mut Packet) -> Kind {
        parse_fully(&self.data, self.framing, packet)
    }

    fn is_merged(&self) -> bool {
        false
    }

    fn size(&self, _: &Packet, _: usize) -> Size {
        [1, self.length.into()]
    }
}
