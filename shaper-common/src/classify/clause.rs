//! The rules that compete for one address, best first, as tests on the other fields.

use bytemuck::must_cast_ref;

use crate::abi::bits::{opaque, rolled};
use crate::abi::{
    BITS_IN_BLOCK, CLAUSES_IN_BLOCK, Clause, Control, DetailTest, Features, Fingerprint,
    MAX_CLAUSES, Memory, Packet, PortTest, RuleId, SIEVE_PORTS,
};

impl PortTest {
    pub const ANY: Self = Self { first: 0, span: u16::MAX, bitmap: 0 };

    #[inline(always)]
    fn matches<'m>(&self, memory: impl Memory<'m>, array: u32, port: u16) -> bool {
        port.wrapping_sub(self.first) <= self.span
            && (self.bitmap == 0 || in_bitmap(memory, array, self.bitmap, port))
    }
}

/// `default` if no clause matches.
#[inline(always)]
pub fn first_match<'m>(
    memory: impl Memory<'m>,
    array: u32,
    sieve: u32,
    (packet, fingerprint): (&Packet, &Fingerprint),
    is_excepted: impl Fn(u32) -> bool,
) -> RuleId {
    let mut candidates = memory
        .block(array, sieve)
        .map_or(0, |sieve| sieve.0[usize::from(packet.port) % SIEVE_PORTS]);
    for _ in rolled(MAX_CLAUSES as u32) {
        if candidates == 0 {
            break;
        }
        let place = opaque(!candidates & (candidates - 1)).count_ones() as usize;
        let Some(block) = memory.block(array, sieve + 1 + (place / CLAUSES_IN_BLOCK) as u32) else {
            break;
        };
        let clause = &must_cast_ref::<_, [Clause; CLAUSES_IN_BLOCK]>(block)
            [opaque(place as u64) as usize % CLAUSES_IN_BLOCK];
        let protocol = packet.protocol & clause.protocol_mask;
        if (protocol == clause.protocols[0] || protocol == clause.protocols[1])
            && packet.flags.contains(clause.flags)
            && clause.port.matches(memory, array, packet.port)
            && clause.source_port.matches(memory, array, packet.source_port)
            && (clause.details == 0
                || (memory.is_loaded(Features::DETAILS)
                    && has_details(memory, array, clause.details, fingerprint)))
            && !(memory.is_loaded(Features::EXCEPTIONS)
                && clause.exceptions != 0
                && is_excepted(clause.exceptions))
        {
            return clause.rule;
        }
        candidates &= candidates - 1;
    }
    RuleId::DEFAULT
}

#[inline(always)]
fn has_details<'m>(
    memory: impl Memory<'m>,
    array: u32,
    block: u32,
    fingerprint: &Fingerprint,
) -> bool {
    let Some(test) = memory.block(array, block).map(must_cast_ref::<_, DetailTest>) else {
        return false;
    };
    let (control, ttl) =
        (usize::from(fingerprint.control.0) % Control::COUNT, usize::from(fingerprint.ttl));
    (test.controls[control / 64] >> (control % 64)) & (test.ttls[ttl / 64] >> (ttl % 64)) & 1 != 0
        && u32::from(fingerprint.is_fragment) >= test.needs_fragment
        && u32::from(fingerprint.payload_length) >= test.payload_length
        && fingerprint.payload & test.payload_mask == test.payload
        && test.length.matches(memory, array, fingerprint.length)
}

#[inline(always)]
fn in_bitmap<'m>(memory: impl Memory<'m>, array: u32, bitmap: u32, port: u16) -> bool {
    let port = usize::from(port);
    let part = memory.block(array, bitmap).map_or(0, |parts| parts.0[port / BITS_IN_BLOCK]);
    part != 0 && memory.block(array, part as u32).is_some_and(|bits| bits.has_bit(port))
}
