//! The rules that compete for one source, best first, as tests on protocol and ports.

use bytemuck::{Pod, Zeroable, must_cast_ref};

use super::Node;
use crate::memory::Blobs;
use crate::packet::Packet;
use crate::rule::id;

/// Rules that may compete for one source, besides `default`.
pub const MAX_CLAUSES: usize = 64;
pub const CLAUSES_IN_NODE: usize = 16;
pub const PORTS_IN_NODE: usize = size_of::<Node>() * 8;

/// A set of ports: a range, which a bitmap may thin out.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PortTest {
    pub first: u16,
    /// The last port less the first.
    pub span: u16,
    /// A node that lists, for each [`PORTS_IN_NODE`] ports, the node with their bits; zero for none.
    pub bitmap: u32,
}

impl PortTest {
    pub const ANY: Self = Self { first: 0, span: u16::MAX, bitmap: 0 };

    #[inline(always)]
    const fn spans(&self, port: u16) -> bool {
        port.wrapping_sub(self.first) <= self.span
    }
}

/// A list of these ends with one that matches all, or after [`MAX_CLAUSES`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Clause {
    pub port: PortTest,
    pub source_port: PortTest,
    pub rule: u32,
    /// The protocol, masked with `protocol_mask`, is one of these.
    pub protocols: [u8; 2],
    pub protocol_mask: u8,
    /// Bits of [`crate::packet::flag`] that must be set.
    pub flags: u8,
    pub padding: u64,
}

#[inline(never)]
pub(super) fn first_match<'m>(
    memory: impl Blobs<'m>,
    blob: u32,
    first_node: u32,
    packet: &Packet,
) -> u32 {
    for node in 0..(MAX_CLAUSES / CLAUSES_IN_NODE) as u32 {
        let Some(node) = memory.node(blob, first_node + node) else { break };
        for clause in must_cast_ref::<_, [Clause; CLAUSES_IN_NODE]>(node) {
            if clause.port.spans(packet.port) && rest_matches(memory, blob, clause, packet) {
                return clause.rule;
            }
        }
    }
    id::DEFAULT
}

#[inline(always)]
fn rest_matches<'m>(memory: impl Blobs<'m>, blob: u32, clause: &Clause, packet: &Packet) -> bool {
    let protocol = packet.protocol & clause.protocol_mask;
    (protocol == clause.protocols[0] || protocol == clause.protocols[1])
        && clause.flags & !packet.flags == 0
        && clause.source_port.spans(packet.source_port)
        && (clause.port.bitmap == 0 || in_bitmap(memory, blob, clause.port.bitmap, packet.port))
        && (clause.source_port.bitmap == 0
            || in_bitmap(memory, blob, clause.source_port.bitmap, packet.source_port))
}

#[inline(never)]
fn in_bitmap<'m>(memory: impl Blobs<'m>, blob: u32, bitmap: u32, port: u16) -> bool {
    let port = usize::from(port);
    let part = memory.node(blob, bitmap).map_or(0, |parts| parts.0[port / PORTS_IN_NODE]);
    part != 0
        && memory
            .node(blob, part as u32)
            .is_some_and(|bits| bits.0[port % PORTS_IN_NODE / 64] >> (port % 64) & 1 != 0)
}
