//! The order in which rules take frames.

use std::cmp::Reverse;
use std::net::IpAddr;

use ipnet::IpNet;
use shaper_common::abi::{PacketFlags, RuleId};

use crate::policy::{DEFAULT, Rule, Rules};

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub rule: &'a Rule,
    pub id: RuleId,
}

impl<'a> Candidate<'a> {
    pub fn takes_all(&self) -> bool {
        self.rule.protocol.is_none() && !self.rule.needs_ports()
    }

    /// A rule with no source covers every address, as one with both /0s does.
    pub fn sources(&self) -> impl Iterator<Item = IpNet> + use<'a> {
        let everywhere = [IpNet::V4(Default::default()), IpNet::V6(Default::default())];
        let written = &self.rule.source;
        written.iter().copied().chain(everywhere.into_iter().filter(|_| written.is_empty()))
    }

    /// What a packet must have to match.
    pub fn flags(&self) -> PacketFlags {
        match self.rule {
            rule if rule.syn => PacketFlags::SYN,
            rule if rule.needs_ports() => PacketFlags::PORTS,
            _ => PacketFlags::empty(),
        }
    }
}

/// Among rules whose source prefixes are equally long, the first of these wins. `default` is last.
pub fn ranked(rules: &Rules, id: impl Fn(&str) -> RuleId) -> Vec<Candidate<'_>> {
    let mut ranked: Vec<_> =
        rules.iter().map(|(name, rule)| Candidate { name, rule, id: id(name) }).collect();
    // The sort is stable, and the rules come in the order of their names.
    ranked.sort_by_cached_key(|Candidate { name, rule, .. }| {
        let unnamed =
            [rule.port.is_any(), rule.source_port.is_any(), !rule.syn, rule.protocol.is_none()];
        (*name == DEFAULT, unnamed, rule.port.count(), rule.source_port.count())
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
    tried.retain(|candidate| longest(candidate).is_some());
    tried.sort_by_cached_key(|candidate| Reverse(longest(candidate)));
    let reached = tried.iter().position(Candidate::takes_all).map_or(tried.len(), |last| last + 1);
    tried[..reached].iter().map(|candidate| (candidate.name, candidate.rule)).collect()
}
