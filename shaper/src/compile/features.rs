//! What a policy uses. The programs, the maps and the hooks all follow from this.

use shaper_common::abi::{Direction, FIRST_RULES, Features, Slot, Unit};

use crate::policy::{DEFAULT, Per, Queue, Rule, Rules};

/// Past so many prefixes, over a hundredth of all addresses could be searched for in vain.
const FEW_PREFIXES: u32 = 2048;

/// What one rule needs, beside others.
pub fn features_of_rule(rule: &Rule) -> Features {
    let has_total = |way| !rule.total_rate(way).is_empty();
    let divides = |way| {
        let is_short = rule.queue == Queue::Auto && rule.is_queued(way);
        rule.total_rate(way).get(Unit::Bytes).is_some() || (has_total(way) && is_short)
    };
    let uses = [
        (!rule.source_port.is_any() || rule.details.count() > 0, Features::DETAILS),
        (!rule.source.is_empty() || !rule.destination.is_empty(), Features::ADDRESSES),
        (!rule.interface.is_empty() || rule.per == Per::Interface, Features::INTERFACES),
        (rule.is_drop, Features::DROPS | Features::RULES),
        (rule.algorithm().is_window(), Features::WINDOWS),
        (rule.ban_after.is_some(), Features::BANS),
        (has_total(Direction::In), Features::TOTALS | Features::PROFILES),
        (has_total(Direction::Out) || !rule.subnet_rate.is_empty(), Features::TOTALS),
        (Direction::BOTH.into_iter().any(divides), Features::SHARES),
        (Direction::BOTH.into_iter().any(|way| rule.is_grouped(way)), Features::GROUPS),
        (rule.framing.on_the_line().is_some(), Features::FRAMING),
        (rule.pass_replies, Features::REPLIES),
        (rule.dns_truncate, Features::TRUNCATION),
        (!rule.except.is_empty(), Features::EXCEPTIONS),
        (rule.source.len().max(rule.except.len()) > FEW_PREFIXES as usize, Features::MANY_SOURCES),
        (rule.syn_cookies, Features::COOKIES),
        (rule.is_queued(Direction::In), Features::QUEUE),
        (rule.is_queued(Direction::Out), Features::OUT_QUEUE),
        (rule.has_limit(Direction::Out), Features::OUT),
        (rule.fleet || rule.warm_up.is_some(), Features::PORTIONS),
    ];
    uses.into_iter().filter(|(used, _)| *used).map(|(_, feature)| feature).collect()
}

/// What these rules need, whatever the lists.
pub fn features_for(rules: &Rules) -> Features {
    let mut features: Features = rules.values().map(|rule| features_of_rule(rule)).collect();
    let has_shadows = rules.iter().any(|(name, rule)| rule.monitor && name != DEFAULT)
        && rules.values().any(|rule| !rule.monitor && rule.is_limited());
    features.set(Features::SHADOWS, has_shadows);
    features | if rules.len() > 1 { Features::RULES } else { Features::empty() }
}

/// Those of a slot whose lists and sections are in place, and whose rules need `of_rules`.
pub fn features_of(slot: &Slot, of_rules: Features) -> Features {
    let Slot { lists, timed, all, sections, .. } = slot;
    let [incoming, _] = sections;
    let mut features = of_rules - (Features::LISTS | Features::FINE_FILTER);
    let searched: u32 = [lists, timed, &all.drops].iter().map(|it| it.spans[0][1]).sum();
    let has_subscribers = incoming.directories[0].blocks as usize > FIRST_RULES / 8;
    features.set(Features::LISTS, [lists, timed].iter().any(|it| !it.is_empty()));
    let has_many = searched > FEW_PREFIXES || of_rules.contains(Features::MANY_SOURCES);
    features.set(Features::FINE_FILTER, has_many || (searched > 0 && has_subscribers));
    features.set(Features::SEARCHED_LIMITS, !all.limits.is_empty());
    // Rules that the tables cannot hold are in the trees, though they name no address.
    let has_trees = [all.limits, all.drops].iter().any(|it| !it.is_empty());
    if has_trees || incoming.rule_count as usize > FIRST_RULES {
        features |= Features::ADDRESSES;
    }
    features
}
