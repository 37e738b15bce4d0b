//! Compiles the choice of rule: a tree from sources to the rules that compete for them, best first.

use std::collections::HashMap;

use anyhow::Result;
use ipnet::IpNet;
use shaper_common::packet::flag;
use shaper_common::rule::id;
use shaper_common::select::{
    Clause, Index, MAX_CLAUSES, PORTS_IN_NODE, PortTest, SIEVE_PORTS, Selector,
};

use super::Blob;
use super::ids::RuleIds;
use super::ranges::flatten;
use super::warnings::Warnings;
use crate::error::require;
use crate::policy::prefix::Shown;
use crate::policy::{DEFAULT, Ports, Rule, Rules};

#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub name: &'a str,
    pub rule: &'a Rule,
    id: u32,
}

impl Candidate<'_> {
    pub fn takes_all(&self) -> bool {
        self.rule.protocol.is_none() && !self.rule.needs_ports()
    }
}

/// Among rules whose source prefixes are equally long, the least of these wins.
fn precedence<'a>(Candidate { name, rule, .. }: &Candidate<'a>) -> impl Ord + use<'a> {
    let unnamed =
        [rule.port.is_any(), rule.source_port.is_any(), !rule.syn, rule.protocol.is_none()];
    (unnamed, rule.port.count(), rule.source_port.count(), *name)
}

/// Returns the selector's index and the policy's warnings.
pub(super) fn compile(
    rules: &Rules,
    ids: &RuleIds,
    blob: &mut Blob,
) -> Result<(Index, Vec<String>)> {
    let mut ranked: Vec<_> =
        rules.iter().map(|(name, rule)| Candidate { name, rule, id: ids.rules[name].id }).collect();
    ranked.sort_by_cached_key(|candidate| (candidate.name == DEFAULT, precedence(candidate)));
    let default = ranked.len() as u32 - 1;

    // A rule with no source covers every address, as one with a /0 does.
    let everywhere = [IpNet::V4(Default::default()), IpNet::V6(Default::default())];
    let items = ranked.iter().zip(0..).flat_map(|(candidate, rank)| {
        let sources =
            if candidate.rule.source.is_empty() { &everywhere[..] } else { &candidate.rule.source };
        sources.iter().map(move |&prefix| (prefix, rank))
    });

    let mut classes = Classes {
        ranked: &ranked,
        blob,
        members: Vec::new(),
        known: HashMap::new(),
        bitmaps: HashMap::new(),
        warnings: Warnings::default(),
    };
    let outside = classes.intern(vec![default]);
    let ranges = flatten(items.collect(), outside, |around, same| {
        let too_many = |count: usize| {
            require!(
                count <= MAX_CLAUSES + 1,
                "{} rules compete for the source {}, and at most {MAX_CLAUSES} may: join those with the same limits, as ports take lists",
                count - 1,
                Shown(same[0].0)
            );
            Ok(())
        };
        too_many(same.len())?;
        let own = same.iter().map(|&(_, rank)| rank);
        let inherited = classes.members[around]
            .0
            .iter()
            .copied()
            .filter(|rank| !own.clone().any(|other| other == *rank));
        let members: Vec<_> = own.clone().chain(inherited).collect();
        too_many(members.len())?;
        Ok(classes.intern(members))
    })?;
    let Classes { blob, members, warnings, .. } = classes;
    let ranges = ranges
        .map(|ranges| ranges.into_iter().map(|(start, class)| (start, members[class].1)).collect());
    Ok((blob.push_trees(ranges), warnings.finish()))
}

/// The distinct lists of competing rules.
struct Classes<'a> {
    ranked: &'a [Candidate<'a>],
    blob: &'a mut Blob,
    /// The ranks of each class's rules, and its value in the tree.
    members: Vec<(Vec<u32>, u32)>,
    known: HashMap<Vec<u32>, usize>,
    bitmaps: HashMap<&'a Ports, u32>,
    warnings: Warnings<'a>,
}

impl<'a> Classes<'a> {
    fn intern(&mut self, ranks: Vec<u32>) -> usize {
        if let Some(&class) = self.known.get(&ranks) {
            return class;
        }
        let candidates: Vec<_> = ranks.iter().map(|&rank| self.ranked[rank as usize]).collect();
        self.warnings.inspect(&candidates);
        let value = match candidates.iter().position(Candidate::takes_all) {
            None => id::DEFAULT,
            Some(0) => candidates[0].id,
            Some(last) => {
                // If there is no room for `default`, it is what no match comes to anyway.
                let candidates = &candidates[..MAX_CLAUSES.min(last + 1)];
                let clauses: Vec<_> =
                    candidates.iter().map(|candidate| self.clause(candidate)).collect();
                let first = self.blob.push(sieve(candidates));
                self.blob.push_all(&clauses);
                Selector::CLAUSES | first
            }
        };
        self.known.insert(ranks.clone(), self.members.len());
        self.members.push((ranks, value));
        self.members.len() - 1
    }

    fn clause(&mut self, &Candidate { rule, id, .. }: &Candidate<'a>) -> Clause {
        let protocol = rule.matched_protocol();
        Clause {
            port: self.port_test(&rule.port),
            source_port: self.port_test(&rule.source_port),
            rule: id,
            protocols: protocol.map_or([0; 2], |protocol| protocol.0),
            protocol_mask: if protocol.is_some() { u8::MAX } else { 0 },
            flags: if rule.syn {
                flag::SYN
            } else if rule.needs_ports() {
                flag::PORTS
            } else {
                0
            },
            padding: 0,
        }
    }

    fn port_test(&mut self, ports: &'a Ports) -> PortTest {
        match *ports.ranges() {
            [] => PortTest::ANY,
            [(first, last)] => PortTest { first, span: last - first, bitmap: 0 },
            [(first, _), .., (_, last)] => {
                let bitmap =
                    *self.bitmaps.entry(ports).or_insert_with(|| push_bitmap(self.blob, ports));
                PortTest { first, span: last - first, bitmap }
            }
        }
    }
}

fn sieve(candidates: &[Candidate]) -> [u64; SIEVE_PORTS] {
    let mut sieve = [0; SIEVE_PORTS];
    for (place, Candidate { rule, .. }) in candidates.iter().enumerate() {
        let ranges = if rule.port.is_any() { &[(0, u16::MAX)] } else { rule.port.ranges() };
        for port in ranges.iter().flat_map(|&(first, last)| (first..=last).take(SIEVE_PORTS)) {
            sieve[usize::from(port) % SIEVE_PORTS] |= 1 << place;
        }
    }
    sieve
}

fn push_bitmap(blob: &mut Blob, ports: &Ports) -> u32 {
    let mut bits = [0u64; (1 << 16) / 64];
    for port in ports.ranges().iter().flat_map(|&(first, last)| first..=last) {
        bits[usize::from(port) / 64] |= 1 << (port % 64);
    }
    let part = |bits: &[u64]| {
        if bits.iter().all(|&word| word == 0) { 0 } else { blob.push_all(bits).into() }
    };
    let parts: Vec<u64> = bits.chunks(PORTS_IN_NODE / 64).map(part).collect();
    blob.push_all(&parts)
}
