//! Reads the counters and the source table into a report.

use std::cmp::Reverse;

use ipnet::IpNet;
use shaper_common::abi::{Counters, Cpu, Nanos, RULES_IN_CHUNK, RuleId, RuleState, Stamp};

use super::model::{BanReport, Report, RuleReport, SourceReport, TableReport, Tally, seconds};
use crate::compile::ids::RuleIds;
use crate::policy::{BUILT_IN, DEFAULT, Rule, Rules};
use crate::region::Region;
use crate::table::{Table, Tracked};

/// All that a report is made from.
pub struct Snapshot<'a> {
    pub rules: &'a Rules,
    pub ids: &'a RuleIds,
    pub table: &'a Table,
    pub states: &'a [Region<RuleState>],
    pub cpus: &'a [Cpu],
    pub now: Nanos,
}

pub fn state_of(states: &[Region<RuleState>], RuleId(id): RuleId) -> Option<&RuleState> {
    states.get(id as usize / RULES_IN_CHUNK)?.get(id as usize % RULES_IN_CHUNK)
}

fn plus<const N: usize>(a: [u64; N], b: [u64; N]) -> [u64; N] {
    std::array::from_fn(|index| a[index].wrapping_add(b[index]))
}

/// All that was ever counted under an id.
pub fn counters_of(id: RuleId, states: &[Region<RuleState>], cpus: &[Cpu]) -> Counters {
    let shared = state_of(states, id)
        .map_or_else(Counters::default, |state| state.counters.each_ref().map(|word| word.get()));
    cpus.iter().filter_map(|cpu| cpu.counters.get(id.0 as usize)).copied().fold(shared, plus)
}

/// A shared rule's one source goes by the rule's first prefix.
pub fn source_name(rule: Option<&Rule>, prefix: IpNet) -> IpNet {
    match rule.filter(|rule| rule.shared && prefix.prefix_len() == 0) {
        Some(rule) => rule.source.first().copied().unwrap_or_default(),
        None => prefix,
    }
}

impl Snapshot<'_> {
    /// The report, with up to `top` sources.
    pub fn report(&self, top: usize) -> Report {
        self.report_on(self.table.all(), top)
    }

    /// The same, with only these among its sources and bans.
    pub fn report_on<'t>(&self, sources: impl Iterator<Item = Tracked<'t>>, top: usize) -> Report {
        let by_id: Vec<_> =
            (0..self.ids.used).map(|id| counters_of(RuleId(id), self.states, self.cpus)).collect();
        let names = self.rules.keys().map(String::as_str).filter(|name| *name != DEFAULT);
        let rules = [DEFAULT]
            .into_iter()
            .chain(names)
            .chain(BUILT_IN)
            .map(|name| self.rule(name, &by_id))
            .collect();
        let mut report = Report {
            counts: by_id.iter().copied().fold(Counters::default(), plus).into(),
            rules,
            table: TableReport {
                capacity: self.table.capacity(),
                used: self.table.all().count() as u32,
                evictions: self.cpus.iter().map(|cpu| cpu.admission.evictions).sum(),
                untracked: self.cpus.iter().map(|cpu| cpu.admission.untracked).sum(),
            },
            ..Report::default()
        };
        self.add_sources(&mut report, sources, top);
        report
    }

    fn rule(&self, name: &str, by_id: &[Counters]) -> RuleReport {
        let identity = &self.ids.rules[name];
        let counters = plus(
            by_id[identity.id().0 as usize],
            identity.baseline.as_deref().copied().unwrap_or_default().map(u64::wrapping_neg),
        );
        let has_total = self.rules.get(name).is_some_and(|rule| !rule.total_rate.is_empty());
        let state = state_of(self.states, identity.id()).filter(|_| has_total);
        let total_reached = state
            .map(|state| state.total.refusal.is_within(Stamp::steps_in_ms(1000), self.now.stamp()));
        RuleReport {
            name: name.to_owned(),
            id: identity.id(),
            counts: counters.into(),
            total_reached,
        }
    }

    fn add_sources<'t>(
        &self,
        report: &mut Report,
        sources: impl Iterator<Item = Tracked<'t>>,
        top: usize,
    ) {
        let (owners, pending) = (self.ids.by_owner(), self.table.pending(self.cpus));
        let mut ranked = Vec::new();
        for tracked in sources {
            let is_banned = tracked.is_banned(self.now);
            let owner = (is_banned || top > 0).then(|| owners.get(&tracked.entry.owner()));
            let Some(&(name, identity)) = owner.flatten() else { continue };
            let prefix = tracked.prefix(identity.prefix_length(tracked.is_ipv6()));
            let source = source_name(self.rules.get(name), prefix);
            if is_banned {
                let expires_in = seconds(tracked.banned_until().0.saturating_sub(self.now.0));
                report.bans.push(BanReport { source, rule: name.into(), expires_in });
            }
            let [passed, dropped, would_drop] = tracked.counts(&pending).map(Tally::from);
            let (passed, refused) = (passed + would_drop, dropped.packets + would_drop.packets);
            // Neighbours are worth a line only if their discovery is being limited.
            if identity.id() != RuleId::LINK || refused > 0 {
                let rank = (Reverse(refused), Reverse(passed.packets + dropped.packets));
                ranked.push((
                    rank,
                    source,
                    name,
                    [passed, dropped, would_drop],
                    tracked.status().standing(),
                ));
            }
        }
        if ranked.len() > top {
            ranked.select_nth_unstable(top);
            ranked.truncate(top);
        }
        ranked.sort_unstable();
        report.sources = ranked
            .into_iter()
            .map(|(_, source, rule, [passed, dropped, would_drop], standing)| SourceReport {
                source,
                rule: rule.into(),
                passed,
                dropped,
                would_drop,
                standing,
            })
            .collect();
        report
            .bans
            .sort_by(|a, b| b.expires_in.total_cmp(&a.expires_in).then(a.source.cmp(&b.source)));
    }
}
