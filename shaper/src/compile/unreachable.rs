//! Finds the rules that can never take a frame.

use std::collections::HashMap;

use super::candidate::Candidate;
use crate::policy::prefix::Prefixes;
use crate::policy::{DEFAULT, Ranges, Rule};

/// Each rule is compared with so many at most, which bounds the work.
const MOST_RIVALS: usize = 64;

/// Each such rule, and the one that takes all its frames; none if its own `except` does.
pub fn find<'a>(ranked: &[Candidate<'a>]) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
    let is_rival = |it: &&Candidate| it.name != DEFAULT;
    let (drops, others) = ranked.split_at(ranked.partition_point(|it| it.rule.is_drop));
    let mut drops = Vec::from_iter(drops.iter().filter(is_rival));
    drops.sort_by_key(|it| it.rule.source.len());
    drops.truncate(MOST_RIVALS);
    // Among the others, the longer prefix wins, so only one with the same addresses can come first everywhere.
    let mut alike = HashMap::<_, Vec<&Candidate>>::new();
    others.iter().filter(|it| it.name != DEFAULT).filter_map(move |it| {
        let earlier = alike.entry((&*it.rule.source, &*it.rule.destination)).or_default();
        let winner = drops
            .iter()
            .chain(&*earlier)
            // The frames of one that monitors go on, but only to those that enforce.
            .find(|rival| (!rival.rule.monitor || it.rule.monitor) && covers(rival.rule, it.rule))
            .map(|rival| rival.name);
        earlier.extend(Some(it).filter(is_rival).filter(|_| earlier.len() < MOST_RIVALS));
        let is_excepted = !it.rule.except.is_empty() && holds(&it.rule.except, &it.rule.source);
        (winner.is_some() || is_excepted).then_some((it.name, winner))
    })
}

/// No prefixes stand for all addresses.
fn holds(outer: &Prefixes, inner: &Prefixes) -> bool {
    outer.is_empty() || (!inner.is_empty() && inner.iter().all(|it| outer.covering(it).is_some()))
}

/// Whether `outer` takes every frame that `inner` does.
fn covers(outer: &Rule, inner: &Rule) -> bool {
    let has_ports = |outer: &Ranges, inner: &Ranges| {
        let has = |inner: &(u16, u16)| {
            outer.ranges_or_all().iter().any(|it| it.0 <= inner.0 && inner.1 <= it.1)
        };
        inner.ranges_or_all().iter().all(has)
    };
    let is_apart =
        |these: &Prefixes, those: &Prefixes| these.iter().all(|it| those.covering(it).is_none());
    outer.matched_protocol().is_none_or(|it| Some(it) == inner.matched_protocol())
        && (!outer.syn || inner.syn)
        && (outer.details.count() == 0 || outer.details == inner.details)
        && has_ports(&outer.port, &inner.port)
        && has_ports(&outer.source_port, &inner.source_port)
        && holds(&outer.source, &inner.source)
        && holds(&outer.destination, &inner.destination)
        && (outer.except.is_empty()
            || outer.except == inner.except
            || (!inner.source.is_empty()
                && is_apart(&inner.source, &outer.except)
                && is_apart(&outer.except, &inner.source)))
}
