//! Compiles the rules that cover every address of a family into tables of bits.

use std::collections::{BTreeMap, HashMap};

use shaper_common::abi::{Control, DetailTables, FieldTables, PacketFlags, PortTable, RuleSet};

use super::blocks::BlockArray;
use super::candidate::Candidate;
use super::clauses::push_exceptions;
use crate::policy::{DEFAULT, Ranges, Rule};

/// None for the rare policy that the tables cannot hold: one with over 64 such rules in its two
/// families together, or whose lists of ports overlap in over 256 ways. Its rules all go in the trees.
pub fn compile(ranked: &[Candidate], blocks: &mut BlockArray) -> Option<Box<FieldTables>> {
    let covers = |candidate: &Candidate, is_ipv6: bool| {
        candidate.covers_every_destination(is_ipv6)
            && candidate
                .sources()
                .any(|net| net.prefix_len() == 0 && net.addr().is_ipv6() == is_ipv6)
    };
    let rules: Vec<_> = ranked
        .iter()
        .filter(|rule| rule.name != DEFAULT && (covers(rule, false) || covers(rule, true)))
        .collect();
    if rules.len() > RuleSet::BITS as usize {
        return None;
    }
    let mut tables: Box<FieldTables> = bytemuck::zeroed_box();
    for (place, candidate) in rules.iter().enumerate() {
        let bit = 1 << place;
        tables.rules[FieldTables::place_of_best(bit)] = candidate.id;
        let Rule { is_drop, details, monitor, .. } = candidate.rule;
        let bit_if = |is_so: bool| if is_so { bit } else { 0 };
        tables.excepting |= bit_if(!candidate.rule.except.is_empty());
        tables.exceptions[FieldTables::place_of_best(bit)] =
            push_exceptions(blocks, &candidate.rule.except);
        tables.drops |= bit_if(*is_drop);
        tables.monitors |= bit_if(*monitor);
        let has_payload = !details.payload.0.is_empty();
        tables.for_fragments |= bit_if(details.is_fragment);
        let others = details.count() - usize::from(has_payload) - usize::from(details.is_fragment);
        tables.with_headers |= bit_if(others > 0);
        tables.with_payload |= bit_if(has_payload);
        add_details(&mut tables.details, candidate.rule, bit);
        let protocol = candidate.rule.matched_protocol();
        for (flags, sets) in (0..).map(PacketFlags::from_bits_retain).zip(&mut tables.by_protocol) {
            if flags.contains(candidate.rule.needed_flags())
                && covers(candidate, flags.contains(PacketFlags::IPV6))
            {
                let numbers =
                    (0..=u8::MAX).filter(|number| protocol.is_none_or(|it| it.0.contains(number)));
                numbers.for_each(|number| sets[usize::from(number)] |= bit);
            }
        }
    }
    fill(&mut tables.by_port, rules.iter().map(|candidate| &candidate.rule.port))?;
    fill(&mut tables.by_source_port, rules.iter().map(|candidate| &candidate.rule.source_port))?;
    fill(
        &mut tables.details.by_length,
        rules.iter().map(|candidate| &candidate.rule.details.length),
    )?;
    Some(tables)
}

fn add_details(tables: &mut DetailTables, rule: &Rule, bit: RuleSet) {
    let mark = |sets: &mut [RuleSet], admits: &dyn Fn(u16) -> bool| {
        (0..).zip(sets).filter(|(value, _)| admits(*value)).for_each(|(_, set)| *set |= bit);
    };
    let (details, payload) = (&rule.details, &rule.details.payload.0);
    for sets in &mut tables.by_ttl[details.is_fragment.into()..] {
        mark(sets, &|ttl| details.ttl.admit(ttl));
    }
    mark(&mut tables.by_control, &|control| match Control(control) {
        Control::OUTGOING => rule.takes_outgoing(),
        control => details.admit_control(control),
    });
    mark(&mut tables.by_payload_length, &|length| usize::from(length) >= payload.len());
    for (place, sets) in tables.by_payload.iter_mut().enumerate() {
        mark(sets, &|byte| payload.get(place).is_none_or(|&wanted| byte == u16::from(wanted)));
    }
}

fn fill<'a>(table: &mut PortTable, rules: impl Iterator<Item = &'a Ranges>) -> Option<()> {
    // At each of these ports, some rules start or stop matching.
    let mut edges = BTreeMap::from([(0, 0), (table.classes.len(), 0)]);
    for (place, ports) in rules.enumerate() {
        for &(first, last) in ports.ranges_or_all() {
            for edge in [usize::from(first), usize::from(last) + 1] {
                *edges.entry(edge).or_default() ^= 1 << place;
            }
        }
    }
    let (mut set, mut classes): (RuleSet, _) = (0, HashMap::new());
    for ((&start, change), &end) in edges.iter().zip(edges.keys().skip(1)) {
        set ^= change;
        let count = classes.len();
        let class = u8::try_from(*classes.entry(set).or_insert(count)).ok()?;
        table.by_class[usize::from(class)] = set;
        (start..end).for_each(|port| table.classes[usize::from((port as u16).to_be())] = class);
    }
    Some(())
}
