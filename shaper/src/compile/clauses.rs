//! Compiles a list of competing rules into tests on the other fields.

use std::collections::HashMap;

use bytemuck::Zeroable;
use shaper_common::abi::{
    BITS_IN_BLOCK, Clause, Control, DetailTest, Exceptions, PortTest, RuleId, SIEVE_PORTS, Trees,
};

use super::blocks::BlockArray;
use super::candidate::Candidate;
use super::ranges::covered;
use crate::policy::prefix::Prefixes;
use crate::policy::{Details, Ranges};

pub struct Clauses<'a> {
    pub blocks: &'a mut BlockArray,
    bitmaps: HashMap<&'a Ranges, u32>,
    tests: HashMap<&'a Details, u32>,
    exceptions: HashMap<&'a str, u32>,
}

impl<'a> Clauses<'a> {
    pub fn new(blocks: &'a mut BlockArray) -> Self {
        Self { blocks, bitmaps: HashMap::new(), tests: HashMap::new(), exceptions: HashMap::new() }
    }

    /// The link to the first of these rules that matches a frame.
    pub fn link(&mut self, candidates: &[Candidate<'a>]) -> u32 {
        let last = candidates.iter().position(Candidate::takes_all);
        match candidates[..last.map_or(candidates.len(), |last| last + 1)] {
            [] => RuleId::DEFAULT.0,
            [only] if only.takes_all() => only.id.0,
            ref reachable => {
                let clauses: Vec<_> = reachable.iter().map(|rule| self.clause(rule)).collect();
                let first = self.blocks.push(sieve(reachable));
                self.blocks.push_all(&clauses);
                Trees::CLAUSES | first
            }
        }
    }

    fn clause(&mut self, &Candidate { rule, id, name }: &Candidate<'a>) -> Clause {
        let protocol = rule.matched_protocol();
        Clause {
            port: self.port_test(&rule.port),
            source_port: self.port_test(&rule.source_port),
            rule: id,
            protocols: protocol.map_or([0; 2], |protocol| protocol.0),
            protocol_mask: if protocol.is_some() { u8::MAX } else { 0 },
            flags: rule.needed_flags(),
            details: self.detail_test(&rule.details),
            exceptions: *self
                .exceptions
                .entry(name)
                .or_insert_with(|| push_exceptions(self.blocks, &rule.except)),
        }
    }

    fn detail_test(&mut self, details: &'a Details) -> u32 {
        if details.count() == 0 {
            return 0;
        }
        if let Some(&known) = self.tests.get(details) {
            return known;
        }
        let (mut payload, mut mask, wanted) = ([0; 8], [0; 8], &details.payload.0);
        payload[..wanted.len()].copy_from_slice(wanted);
        mask[..wanted.len()].fill(u8::MAX);
        let test = DetailTest {
            controls: bits(|control| details.admit_control(Control(control))),
            ttls: bits(|ttl| details.ttl.admit(ttl)),
            length: self.port_test(&details.length),
            payload: u64::from_le_bytes(payload),
            payload_mask: u64::from_le_bytes(mask),
            payload_length: wanted.len() as u32,
            needs_fragment: details.is_fragment.into(),
            ..DetailTest::zeroed()
        };
        *self.tests.entry(details).or_insert(self.blocks.push(test))
    }

    fn port_test(&mut self, ports: &'a Ranges) -> PortTest {
        match *ports.ranges() {
            [] => PortTest::ANY,
            [(first, last)] => PortTest { first, span: last - first, bitmap: 0 },
            [(first, _), .., (_, last)] => {
                let bitmap =
                    *self.bitmaps.entry(ports).or_insert_with(|| push_bitmap(self.blocks, ports));
                PortTest { first, span: last - first, bitmap }
            }
        }
    }
}

/// The block of a rule's [`Exceptions`]; zero if it has none.
pub fn push_exceptions(blocks: &mut BlockArray, except: &Prefixes) -> u32 {
    if except.is_empty() {
        return 0;
    }
    let [ipv4, ipv6] = covered(except.iter());
    let roots = Exceptions([blocks.push_family(ipv4, false), blocks.push_family(ipv6, true)]);
    blocks.push_all(&[roots])
}

fn bits<const N: usize>(is_set: impl Fn(u16) -> bool) -> [u64; N] {
    let word = |first: usize| (0..64).map(|bit| u64::from(is_set(first as u16 + bit)) << bit).sum();
    std::array::from_fn(|place| word(64 * place))
}

fn sieve(candidates: &[Candidate]) -> [u64; SIEVE_PORTS] {
    let mut sieve = [0; SIEVE_PORTS];
    for (place, Candidate { rule, .. }) in candidates.iter().enumerate() {
        let ranges = rule.port.ranges_or_all();
        for port in ranges.iter().flat_map(|&(first, last)| (first..=last).take(SIEVE_PORTS)) {
            sieve[usize::from(port) % SIEVE_PORTS] |= 1 << place;
        }
    }
    sieve
}

fn push_bitmap(blocks: &mut BlockArray, ports: &Ranges) -> u32 {
    let mut bits = [0u64; (1 << 16) / 64];
    for port in ports.ranges().iter().flat_map(|&(first, last)| first..=last) {
        bits[usize::from(port) / 64] |= 1 << (port % 64);
    }
    let part = |bits: &[u64]| {
        if bits.iter().all(|&word| word == 0) { 0 } else { blocks.push_all(bits).into() }
    };
    let parts: Vec<u64> = bits.chunks(BITS_IN_BLOCK / 64).map(part).collect();
    blocks.push_all(&parts)
}
