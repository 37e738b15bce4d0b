//! The order in which rules take frames.

use std::cmp::Reverse;
use std::net::IpAddr;

use ipnet::IpNet;
use shaper_common::abi::RuleId;

use crate::policy::{DEFAULT, Rule, Rules};

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub rule: &'a Rule,
    pub id: RuleId,
}

impl<'a> Candidate<'a> {
    /// Whether it takes every frame that has its addresses.
    pub fn takes_all(&self) -> bool {
        self.rule.except.is_empty() && self.takes_all_kinds()
    }

    fn takes_all_kinds(&self) -> bool {
        self.rule.protocol.is_none() && !self.rule.needs_ports() && self.rule.details.count() == 0
    }

    /// A rule with no source covers every address, as one with both /0s does.
    pub fn sources(&self) -> impl Iterator<Item = IpNet> + use<'a> {
        let everywhere = [IpNet::V4(Default::default()), IpNet::V6(Default::default())];
        let (this, written) = (*self, &self.rule.source);
        let all =
            written.iter().copied().chain(everywhere.into_iter().filter(|_| written.is_empty()));
        all.filter(move |prefix| {
            this.rule.destination.is_empty()
                || !this.destinations(prefix.addr().is_ipv6()).is_empty()
        })
    }

    /// Those that it names in one family, the widest first.
    pub fn destinations(&self, is_ipv6: bool) -> &'a [IpNet] {
        let all = &self.rule.destination;
        let (ipv4, ipv6) = all.split_at(all.partition_point(|prefix| prefix.addr().is_ipv4()));
        if is_ipv6 { ipv6 } else { ipv4 }
    }

    pub fn covers_every_destination(&self, is_ipv6: bool) -> bool {
        self.rule.destination.is_empty()
            || self.destinations(is_ipv6).first().is_some_and(|widest| widest.prefix_len() == 0)
    }
}

/// Among rules whose prefixes are equally long, the first of these wins. Those with `drop` are first,
/// and `default` is last.
pub fn ranked(rules: &Rules, id: impl Fn(&str) -> RuleId) -> Vec<Candidate<'_>> {
    let mut ranked: Vec<_> =
        rules.iter().map(|(name, rule)| Candidate { name, rule, id: id(name) }).collect();
    // The sort is stable, and the rules come in the order of their names.
    ranked.sort_by_cached_key(|Candidate { name, rule, .. }| {
        let unnamed =
            [rule.port.is_any(), rule.source_port.is_any(), !rule.syn, rule.protocol.is_none()];
        (
            !rule.is_drop,
            *name == DEFAULT,
            Reverse(rule.details.count()),
            unnamed,
            rule.port.count(),
            rule.source_port.count(),
            rule.except.is_empty(),
        )
    });
    ranked
}

/// The rules that can take a frame from `address`, in the order in which they are tried.
pub fn rules_for(rules: &Rules, address: IpAddr) -> Vec<(&str, &Rule)> {
    let longest = |candidate: &Candidate| {
        let covering = candidate.sources().filter(|prefix| prefix.contains(&address));
        covering.map(|prefix| prefix.prefix_len()).max()
    };
    let mut tried = ranked(rules, |_| RuleId::DEFAULT);
    tried.retain(|candidate| longest(candidate).is_some() && !candidate.rule.excepts(address));
    tried.sort_by_cached_key(|candidate| {
        let destinations = candidate.destinations(address.is_ipv6()).iter();
        Reverse((
            candidate.rule.is_drop,
            !candidate.rule.interface.is_empty(),
            longest(candidate),
            destinations.map(IpNet::prefix_len).max().unwrap_or(0),
        ))
    });
    let is_last = |it: &Candidate| {
        it.takes_all_kinds()
            && (!it.rule.monitor || it.name == DEFAULT)
            && it.rule.interface.is_empty()
            && it.covers_every_destination(address.is_ipv6())
    };
    let reached = tried.iter().position(is_last).map_or(tried.len(), |last| last + 1);
    tried[..reached].iter().map(|candidate| (candidate.name, candidate.rule)).collect()
}
