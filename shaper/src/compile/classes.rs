//! Compiles the rules that name a source: a tree from addresses to those that compete for them.

use std::collections::HashMap;

use anyhow::Result;
use shaper_common::abi::{
    BITS_IN_BLOCK, Clause, MAX_CLAUSES, PortTest, RuleId, SIEVE_PORTS, Trees,
};

use super::blocks::BlockArray;
use super::candidate::Candidate;
use super::ranges::flatten;
use super::warnings::Warnings;
use crate::error::require;
use crate::policy::Ports;
use crate::policy::prefix::Shown;

/// Returns the trees and the policy's warnings. If `has_tables`, the rules that cover every address
/// are left to those.
pub fn compile(
    ranked: &[Candidate],
    has_tables: bool,
    blocks: &mut BlockArray,
) -> Result<(Trees, Vec<String>)> {
    let items = ranked
        .iter()
        .zip(0..)
        .flat_map(|(candidate, rank)| candidate.sources().map(move |prefix| (prefix, rank)));
    let mut classes = Classes {
        ranked,
        blocks,
        all: Vec::new(),
        known: HashMap::new(),
        bitmaps: HashMap::new(),
        warnings: Warnings::default(),
    };
    let outside = classes.intern(Vec::new());
    let ranges = flatten(items.collect(), outside, |around, same| {
        let prefix = same[0].0;
        let too_many = |count: usize| {
            require!(
                count <= MAX_CLAUSES + 1,
                "{} rules compete for the source {}, and at most {MAX_CLAUSES} may: join those with the same limits, as ports take lists",
                count - 1,
                Shown(prefix)
            );
            Ok(())
        };
        too_many(same.len())?;
        let is_in_tree = prefix.prefix_len() > 0 || !has_tables;
        let own = same.iter().map(|&(_, rank)| Member { rank, is_in_tree });
        let inherited = classes.all[around].0.iter().copied();
        let inherited = inherited.filter(|member| same.iter().all(|own| own.1 != member.rank));
        let members: Vec<_> = own.chain(inherited).collect();
        too_many(members.len())?;
        Ok(classes.intern(members))
    })?;
    let Classes { blocks, all, warnings, .. } = classes;
    let ranges = ranges
        .map(|ranges| ranges.into_iter().map(|(start, class)| (start, all[class].1)).collect());
    Ok((blocks.push_trees(ranges), warnings.finish()))
}

/// A rule that competes for some addresses. Those in the tree come before the rest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Member {
    rank: u32,
    is_in_tree: bool,
}

/// The distinct lists of competing rules.
struct Classes<'a> {
    ranked: &'a [Candidate<'a>],
    blocks: &'a mut BlockArray,
    /// Each class's rules, best first, and its value in the tree.
    all: Vec<(Vec<Member>, u32)>,
    known: HashMap<Vec<Member>, usize>,
    bitmaps: HashMap<&'a Ports, u32>,
    warnings: Warnings<'a>,
}

impl<'a> Classes<'a> {
    fn intern(&mut self, members: Vec<Member>) -> usize {
        if let Some(&class) = self.known.get(&members) {
            return class;
        }
        let all: Vec<_> = members.iter().map(|member| self.ranked[member.rank as usize]).collect();
        self.warnings.inspect(&all);
        // If there is no room for `default`, it is what no match comes to anyway.
        let in_tree = members.partition_point(|member| member.is_in_tree).min(MAX_CLAUSES);
        let reachable = all.iter().position(Candidate::takes_all).map_or(0, |last| last + 1);
        let value = match all[..in_tree.min(reachable)] {
            [] => RuleId::DEFAULT.0,
            [only] if only.takes_all() => only.id.0,
            ref candidates => {
                let clauses: Vec<_> = candidates.iter().map(|rule| self.clause(rule)).collect();
                let first = self.blocks.push(sieve(candidates));
                self.blocks.push_all(&clauses);
                Trees::CLAUSES | first
            }
        };
        self.known.insert(members.clone(), self.all.len());
        self.all.push((members, value));
        self.all.len() - 1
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
