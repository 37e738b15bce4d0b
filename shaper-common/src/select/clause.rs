//! The rules that compete for one source, best first, as tests on protocol and ports.

use bytemuck::{Pod, Zeroable, must_cast_ref};

use super::Node;
use crate::bits::{opaque, rolled};
use crate::memory::Blobs;
use crate::packet::Packet;
use crate::rule::id;

/// Rules that may compete for one source, besides `default`.
pub const MAX_CLAUSES: usize = 64;
pub const CLAUSES_IN_NODE: usize = 16;
pub const SIEVE_PORTS: usize = 64;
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

/// A list of these follows its sieve: a node that has, for each remainder of a port by
/// [`SIEVE_PORTS`], a bit for each clause that such a port may match.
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
    let mut candidates = memory
        .node(blob, first_node)
        .map_or(0, |sieve| sieve.0[usize::from(packet.port) % SIEVE_PORTS]);
    for _ in rolled(MAX_CLAUSES as u32) {
        if candidates == 0 {
            break;
        }
        let place = opaque(!candidates & (candidates - 1)).count_ones() as usize;
        let Some(node) = memory.node(blob, first_node + 1 + (place / CLAUSES_IN_NODE) as u32)
        else {
            break;
        };
        let clause = &must_cast_ref::<_, [Clause; CLAUSES_IN_NODE]>(node)
            [opaque(place as u64) as usize % CLAUSES_IN_NODE];
        if clause.port.spans(packet.port) && rest_matches(memory, blob, clause, packet) {
            return clause.rule;
        }
        candidates &= candidates - 1;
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
