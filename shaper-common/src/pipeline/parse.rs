//! Fills in the frame's packet and size.

use super::input::Input;
use crate::abi::{Cpu, Features, Size};
use crate::packet::{Depth, Kind, Parser};

#[inline(always)]
pub(super) fn parse(cpu: &mut Cpu, input: &impl Input) -> (Kind, Size) {
    let packet = &mut cpu.frame.packet;
    let wants_ports = cpu.tick.features.contains(Features::CLASSIFY) || input.is_merged();
    let shallow = match input.start() {
        Some((bytes, framing)) => {
            Parser { bytes: &bytes, packet, depth: Depth::Shallow, wants_ports }.parse(framing)
        }
        None => None,
    };
    let (kind, announced) = match shallow {
        Some(parsed) => parsed,
        None => {
            core::hint::cold_path();
            (input.parse_fully(packet), usize::MAX)
        }
    };
    cpu.frame.size = input.size(packet, announced);
    (kind, cpu.frame.size)
}
