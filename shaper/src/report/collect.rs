//! Reads the counters and the source table into a report.

use std::cmp::Reverse;
use std::collections::HashMap;

use ipnet::IpNet;
use shaper_common::counters::{Counters, RULES_IN_CHUNK, RuleState};
use shaper_common::cpu::Cpu;
use shaper_common::time::{Nanos, Stamp};

use super::model::{BanReport, Report, RuleReport, SourceReport, TableReport, seconds};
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

fn state_of(states: &[Region<RuleState>], id: u32) -> Option<&RuleState> {
    states.get(id as usize / RULES_IN_CHUNK)?.get(id as usize % RULES_IN_CHUNK)
}

fn plus<const N: usize>(a: [u64; N], b: [u64; N]) -> [u64; N] {
    std::array::from_fn(|index| a[index].wrapping_add(b[index]))
}

/// All that was ever counted under an id.
pub fn counters_of(id: u32, states: &[Region<RuleState>], cpus: &[Cpu]) -> Counters {
    let shared = state_of(states, id)
        .map_or_else(Counters::default, |state| state.counters.each_ref().map(|word| word.get()));
    cpus.iter().filter_map(|cpu| cpu.counters.get(id as usize)).copied().fold(shared, plus)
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
        let by_id: Vec<_> =
            (0..self.ids.ids_used).map(|id| counters_of(id, self.states, self.cpus)).collect();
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
        self.add_sources(&mut report, top);
        report
    }

    fn rule(&self, name: &str, by_id: &[Counters]) -> RuleReport {
        let identity = &self.ids.rules[name];
        let counters = plus(by_id[identity.id as usize], identity.baseline.map(u64::wrapping_neg));
        let has_total = self.rules.get(name).is_some_and(|rule| !rule.total_rate.is_empty());
        let state = state_of(self.states, identity.id).filter(|_| has_total);
        let total_reached = state
            .map(|state| state.total.refusal.is_within(Stamp::steps_in_ms(1000), self.now.stamp()));
        RuleReport {
            name: name.to_owned(),
            id: identity.id,
            counts: counters.into(),
            total_reached,
        }
    }

    fn add_sources(&self, report: &mut Report, top: usize) {
        let owners: HashMap<_, _> =
            self.ids.rules.iter().map(|(name, identity)| (identity.owner, name)).collect();
        let source =
            |tracked: &Tracked, name: &str| source_name(self.rules.get(name), tracked.prefix());
        let pending = self.table.pending_drops(self.cpus);
        let mut ranked = Vec::new();
        for tracked in self.table.all() {
            let Some(&name) = owners.get(&tracked.entry.owner()) else { continue };
            // An entry from before the rule grouped its sources anew no longer bans anybody.
            let is_in_use = |rule: &Rule| {
                rule.prefix_lengths()[usize::from(tracked.prefix().addr().is_ipv6())]
                    == u32::from(tracked.prefix().prefix_len())
            };
            if tracked.is_banned(self.now) && self.rules.get(name).is_some_and(is_in_use) {
                let expires_in = seconds(tracked.banned_until().0.saturating_sub(self.now.0));
                report.bans.push(BanReport {
                    source: source(&tracked, name),
                    rule: name.clone(),
                    expires_in,
                });
            }
            if top > 0 {
                let ([passed, dropped], detail) = (tracked.entry.recent.get(), tracked.detail);
                let dropped = plus(
                    plus(dropped, detail.dropped.get()),
                    pending.get(&tracked.slot).copied().unwrap_or_default(),
                );
                let (passed, would_drop) =
                    (plus(passed, detail.passed.get()), detail.would_drop.get());
                let rank = (
                    Reverse(dropped[0] + would_drop[0]),
                    Reverse(passed[0] + dropped[0]),
                    source(&tracked, name),
                    name,
                );
                ranked.push((rank, passed, dropped, would_drop));
            }
        }
        if ranked.len() > top {
            ranked.select_nth_unstable(top);
            ranked.truncate(top);
        }
        ranked.sort_unstable();
        let row = |((.., source, rule), passed, dropped, would_drop): (
            (_, _, _, &String),
            [u64; 2],
            [u64; 2],
            [u64; 2],
        )| SourceReport {
            source,
            rule: rule.clone(),
            passed: passed.into(),
            dropped: dropped.into(),
            would_drop: would_drop.into(),
        };
        report.sources = ranked.into_iter().map(row).collect();
        report
            .bans
            .sort_by(|a, b| b.expires_in.total_cmp(&a.expires_in).then(a.source.cmp(&b.source)));
    }
}
