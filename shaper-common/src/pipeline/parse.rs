//! Fills in the frame's packet and size.

use bytemuck::Zeroable;

use super::attempt::Attempt;
use super::input::{Hook, Input};
use crate::abi::{Cpu, Packet, Size};
use crate::packet::{Kind, Parser, Walk};

/// The packet is for [`Attempt::packet`].
#[inline(always)]
pub(super) fn parse(
    cpu: &mut Cpu,
    input: &impl Input,
    wants_ports: bool,
    attempt: Attempt,
) -> Option<(Kind, Packet, Size)> {
    // Rare work finds the frame in the CPU's state. Without any, it can stay in registers.
    let mut own = Packet::zeroed();
    let (packet, walk, shortest) = match attempt {
        Attempt::First(family) => (&mut own, Walk::Untagged(family), family.shortest_frame()),
        Attempt::Final => (&mut cpu.frame.packet, Walk::Shallow, 0),
    };
    let in_place = match input.start(shortest) {
        Some((bytes, framing)) => Parser::new(&bytes, packet, walk, wants_ports).parse(framing),
        None => None,
    };
    let (kind, announced) = match in_place {
        Some(parsed) => parsed,
        None => {
            attempt.rarely()?;
            (input.parse_fully(packet), usize::MAX)
        }
    };
    let size = input.size(packet, announced);
    if input.hook() == Hook::Egress {
        packet.turn_around();
    }
    if attempt == Attempt::Final {
        if !input.can_mark() {
            packet.ecn = 0;
        }
        cpu.frame.size = size;
    }
    Some((kind, own, size))
}
