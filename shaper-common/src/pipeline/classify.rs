//! Finds the frame's list or rule.

use bytemuck::Zeroable;

use super::attempt::Attempt;
use super::input::{Hook, Input};
use super::subprograms::Subprograms;
use crate::abi::bits::rolled;
use crate::abi::{Control, Cpu, Features, FieldTables, Fork, Packet, RuleId, RuleSet, Traits};
use crate::classify::{is_rule, may_be_listed};
use crate::packet::{Extent, Kind, Parser, Walk};

#[inline(always)]
pub(super) fn classify<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    input: &impl Input,
    (kind, own): (Kind, &Packet),
    attempt: Attempt,
) -> Option<RuleId> {
    if kind != Kind::Ip {
        return Some(RuleId::LINK);
    }
    let Some(policy) = memory.slot(cpu.tick.slot) else { return Some(RuleId::DEFAULT) };
    let is_listed = may_be_listed(&policy.filter, attempt.packet(own, cpu));
    if is_listed {
        attempt.rarely()?;
    }
    let (tables, features) = (&policy.fields, cpu.tick.features);
    let mut rules = tables.by_protocol_and_port(attempt.packet(own, cpu));
    if features.intersects(Features::SOURCE_PORTS.union(Features::DETAILS)) {
        if features.contains(Features::SOURCE_PORTS) {
            rules &= tables.by_source_port.get(attempt.packet(own, cpu).source_port);
        }
        let needs_traits =
            rules & tables.with_details != 0 || (is_listed && features.contains(Features::DETAILS));
        if input.hook() != Hook::Egress && needs_traits {
            rules &= by_traits(tables, cpu, input, rules & tables.with_payload != 0, attempt)?;
        }
    }
    if input.hook() == Hook::Egress {
        rules &= tables.traits.by_control(Control::OUTGOING);
    }
    let best = tables.best(rules);
    if is_listed {
        let rule = by_addresses(memory, cpu, rules & tables.drops != 0);
        if rule != RuleId::DEFAULT {
            return Some(rule);
        }
    }
    Some(best)
}

/// A final attempt leaves the traits with the CPU, for the rules that name an address.
#[inline(always)]
fn by_traits(
    tables: &FieldTables,
    cpu: &mut Cpu,
    input: &impl Input,
    has_payload: bool,
    attempt: Attempt,
) -> Option<RuleSet> {
    let mut own = Traits::zeroed();
    let traits = match attempt {
        Attempt::First(family) => {
            let (bytes, framing) = input.start(family.shortest_frame())?;
            let extent = Extent { has_payload, has_options: false, segment_size: 0 };
            Parser::new(&bytes, &mut Packet::zeroed(), Walk::Untagged(family), true)
                .read_traits(framing, extent, &mut own, None)?;
            &own
        }
        Attempt::Final => {
            input.read_traits(cpu);
            &cpu.traits
        }
    };
    let rules = tables.traits.by_headers(traits);
    Some(if has_payload { rules & tables.traits.by_payload(traits) } else { rules })
}

/// The list or the rule that names the frame's addresses; `default` if there is none. If a rule with
/// `drop` and no address matches, only a list or another such rule can come before it.
#[inline(always)]
fn by_addresses<'m>(memory: impl Subprograms<'m>, cpu: &mut Cpu, is_dropped: bool) -> RuleId {
    let searches = if cpu.tick.features.contains(Features::DROPS) && !is_dropped { 2 } else { 1 };
    for is_past_drops in rolled(searches) {
        cpu.frame.rule = RuleId(memory.match_source(cpu, is_past_drops));
        for _ in rolled(Fork::MAX_STEPS) {
            if is_rule(cpu.frame.rule.0) {
                break;
            }
            memory.follow_link(cpu);
        }
        if cpu.frame.rule != RuleId::DEFAULT {
            break;
        }
    }
    cpu.frame.rule
}
