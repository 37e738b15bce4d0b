//! Compiles a list of competing rules into tests on protocol and ports.

use std::collections::HashMap;

use shaper_common::abi::{BITS_IN_BLOCK, Clause, PortTest, RuleId, SIEVE_PORTS, Trees};

use super::blocks::BlockArray;
use super::candidate::Candidate;
use crate::policy::Ports;

pub struct Clauses<'a> {
    pub blocks: &'a mut BlockArray,
    bitmaps: HashMap<&'a Ports, u32>,
}

impl<'a> Clauses<'a> {
    pub fn new(blocks: &'a mut BlockArray) -> Self {
        Self { blocks, bitmaps: HashMap::new() }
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

    fn clause(&mut self, candidate @ &Candidate { rule, id, .. }: &Candidate<'a>) -> Clause {
        let protocol = rule.matched_protocol();
        Clause {
            port: self.port_test(&rule.port),
            source_port: self.port_test(&rule.source_port),
            rule: id,
            protocols: protocol.map_or([0; 2], |protocol| protocol.0),
            protocol_mask: if protocol.is_some() { u8::MAX } else { 0 },
            flags: candidate.flags(),
            padding: 0,
        }
    }

    fn port_test(&mut self, ports: &'a Ports) -> PortTest {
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

fn push_bitmap(blocks: &mut BlockArray, ports: &Ports) -> u32 {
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
