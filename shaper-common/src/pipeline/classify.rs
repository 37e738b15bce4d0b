//! Finds the frame's list or rule.

use super::input::Input;
use super::subprograms::Subprograms;
use crate::abi::bits::rolled;
use crate::abi::{
    Control, Features, FieldTables, Fingerprint, Fork, Frame, Hook, Packet, RuleId, RuleSet, Tick,
    Trees,
};
use crate::classify::{is_rule, list_of, may_be_listed, may_be_named, take_fork};

/// The frame's rule, if the quick path got so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Classified(pub(super) RuleId);

impl Classified {
    pub const NOT_YET: Self = Self(RuleId(u32::MAX));
}

/// If it `is_enforcing`, it passes by the rules that only monitor.
#[inline(always)]
pub(super) fn classify<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    (input, Frame { packet, fingerprint, .. }): (&impl Input, &mut Frame),
    is_enforcing: bool,
) -> RuleId {
    let has = |feature| memory.is_loaded(feature) && tick.features.contains(feature);
    if input.hook() == Hook::EGRESS {
        fingerprint.control = Control::OUTGOING;
    } else if has(Features::DETAILS) {
        input.read_fingerprint(packet, fingerprint);
    }
    if has(Features::LISTS) || has(Features::RULES) {
        let interface = if has(Features::INTERFACES) { input.interface() } else { 0 };
        RuleId(memory.choose_rule(tick, packet, fingerprint, is_enforcing.into(), interface))
    } else {
        RuleId::DEFAULT
    }
}

/// The rules without an address that take a packet, as far as its protocol, its ports and its being a fragment tell.
#[inline(always)]
pub(super) fn by_ports(
    tables: &FieldTables,
    packet: &Packet,
    hook: Hook,
    has_details: bool,
) -> RuleSet {
    let mut rules = tables.by_protocol_and_port(packet);
    if has_details {
        rules &= tables.by_source_port.get(packet.source_port);
        if packet.is_fragment == 0 {
            rules &= !tables.for_fragments;
        }
    }
    if hook == Hook::EGRESS {
        rules &= tables.details.by_control(Control::OUTGOING);
    }
    rules
}

/// The rules without an address that take a packet.
#[inline(always)]
pub fn match_fields<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    packet: &Packet,
    fingerprint: &Fingerprint,
) -> RuleSet {
    let has_details =
        memory.is_loaded(Features::DETAILS) && tick.features.contains(Features::DETAILS);
    let (tables, is_outgoing) =
        (memory.fields(tick.slot), fingerprint.control == Control::OUTGOING);
    let hook = if is_outgoing { Hook::EGRESS } else { Hook::INGRESS };
    let rules = by_ports(tables, packet, hook, has_details);
    if has_details && !is_outgoing {
        return rules
            & tables.details.by_headers(fingerprint)
            & tables.details.by_payload(fingerprint);
    }
    rules
}

#[inline(always)]
pub fn choose_rule<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    packet: &Packet,
    fingerprint: &Fingerprint,
    (is_enforcing, interface): (bool, u32),
) -> RuleId {
    let has = |feature| memory.is_loaded(feature) && tick.features.contains(feature);
    let is_listed = memory.is_loaded(Features::LISTS) && may_be_listed(memory, tick, packet);
    if is_listed
        && let listed @ (RuleId::ALLOW | RuleId::DENY) = RuleId(memory.match_lists(tick, packet))
    {
        return listed;
    }
    if !memory.is_loaded(Features::RULES) {
        return RuleId::DEFAULT;
    }
    let tables = memory.fields(tick.slot);
    let mut rules = memory.match_fields(tick, packet, fingerprint);
    if is_enforcing {
        rules &= !tables.monitors;
    }
    if has(Features::EXCEPTIONS) && rules & tables.excepting != 0 {
        rules = memory.leave_excepted(tick, packet, rules);
    }
    let (is_dropped, family) = (rules & tables.drops != 0, usize::from(packet.is_ipv6()));
    let mut own = 0;
    if has(Features::INTERFACES) {
        own = memory.interface_roots(tick, interface, is_enforcing.into(), family as u32);
    }
    // Only a list or another rule with `drop` comes before one that has no address.
    let mut rule = if is_dropped { RuleId::DEFAULT.0 } else { own as u32 };
    if has(Features::ADDRESSES) {
        let policy = memory.slot(tick.slot);
        let trees = if is_enforcing { &policy.enforcing } else { &policy.all };
        let drops = is_listed && tick.features.contains(Features::DROPS);
        let drops = if drops { trees.drops.roots[family] } else { 0 };
        let search = |root| {
            if is_rule(root) { root } else { memory.search(tick, packet, fingerprint, root) }
        };
        let mut first = RuleId::DEFAULT.0;
        if memory.is_loaded(Features::INTERFACES) {
            (first, rule) = (search((own >> 32) as u32), search(rule));
        }
        if first == RuleId::DEFAULT.0 {
            first = search(drops);
        }
        if first != RuleId::DEFAULT.0 {
            return RuleId(first);
        }
        if rule == RuleId::DEFAULT.0 && !is_dropped && may_be_named(memory, tick, packet) {
            if !is_enforcing {
                rule = memory.find_listing(tick, packet);
            }
            if rule == RuleId::DEFAULT.0 {
                rule = memory.search(tick, packet, fingerprint, trees.limits.roots[family]);
            }
        }
    }
    if rule == RuleId::DEFAULT.0 { tables.best(rules) } else { RuleId(rule) }
}

/// These rules, less the best of them for as long as that has the packet's source as an exception.
#[inline(always)]
pub fn leave_excepted<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    packet: &Packet,
    mut rules: RuleSet,
) -> RuleSet {
    let tables = memory.fields(tick.slot);
    for _ in rolled(RuleSet::BITS) {
        let block = tables.exceptions[FieldTables::place_of_best(rules)];
        if block == 0 || !memory.is_excepted(packet, tick.array, block) {
            break;
        }
        rules &= rules.wrapping_sub(1);
    }
    rules
}

#[inline(always)]
pub fn match_lists<'m>(memory: impl Subprograms<'m>, tick: &Tick, packet: &Packet) -> RuleId {
    let blocks = |array, index| memory.block(array, index);
    list_of(memory, tick, |trees| trees.find(blocks, &packet.source, packet.is_ipv6()))
}

/// The rule in a tree that takes the frame; `default` if none does.
#[inline(always)]
pub fn search<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    packet: &Packet,
    fingerprint: &Fingerprint,
    root: u32,
) -> u32 {
    let mut link =
        if root & Trees::BRANCH == 0 { root } else { memory.descend(packet, tick.array, root, 0) };
    for _ in rolled(Fork::MAX_STEPS) {
        if is_rule(link) {
            break;
        }
        link = memory.follow(packet, fingerprint, tick.array, link);
    }
    link
}

/// One step from a link among the rules. Where none takes the frame, the way ends at `default`.
#[inline(always)]
pub fn follow<'m>(
    memory: impl Subprograms<'m>,
    packet: &Packet,
    fingerprint: &Fingerprint,
    array: u32,
    mut link: u32,
) -> u32 {
    let mut otherwise = RuleId::DEFAULT.0;
    if link & Trees::FORK != 0 {
        let fork = take_fork(memory, array, link);
        (link, otherwise) = (memory.descend(packet, array, fork.root, 1), fork.otherwise);
    }
    if link & Trees::CLAUSES != 0 {
        link = memory.match_clauses(packet, fingerprint, array, link & !Trees::CLAUSES);
    }
    if link == RuleId::DEFAULT.0 { otherwise } else { link }
}
