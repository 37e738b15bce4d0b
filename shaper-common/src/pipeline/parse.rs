//! Fills in the frame's packet and size.

use super::input::Input;
use crate::abi::{Frame, Hook, Packet};
use crate::packet::{Family, Kind, usual};

/// The frame starts as zeroes.
#[inline(always)]
pub fn parse(input: &impl Input, frame: &mut Frame) -> Kind {
    let packet = &mut frame.packet;
    let kind = read_usual(input, packet).map_or_else(|| input.walk(packet), |()| Kind::Ip);
    (frame.size, frame.hook) = (input.size(packet), input.hook());
    frame.length = frame.size[1];
    if input.hook() == Hook::EGRESS {
        packet.turn_around();
    }
    if !input.can_mark() {
        packet.ecn = 0;
    }
    kind
}

#[inline(always)]
fn read_usual(input: &impl Input, packet: &mut Packet) -> Option<()> {
    let (bytes, framing) = input.in_place()?;
    match usual::network(bytes, framing)? {
        (Family::Ipv4, network) => network.read(Family::Ipv4, packet).map(drop),
        (Family::Ipv6, network) => network.read(Family::Ipv6, packet).map(drop),
    }
}
