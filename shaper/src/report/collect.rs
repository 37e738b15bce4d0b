//! Reads the counters and the source table into a report.

use std::cmp::Reverse;
use std::collections::HashMap;

use ipnet::IpNet;
use shaper_common::abi::{
    Counters, Direction, Nanos, Portion, Profile, RuleId, Stamp, Standing, Warmth,
};

use super::counts::{Counts, Tally};
use super::flood::Signature;
use super::model::{
    BanReport, Party, Report, RuleCounts, RuleReport, SourceCounts, SourceReport, TableReport,
    seconds,
};
use super::states::{States, counters_of, plus, states_of};
use crate::compile::ids::RuleIds;
use crate::policy::prefix::number;
use crate::policy::{BUILT_IN, DEFAULT, Per, Rule, Rules};
use crate::table::{Cpus, Pending, Table, Tracked};

/// All that a report is made from.
pub struct Snapshot<'a> {
    pub rules: &'a Rules,
    pub ids: &'a RuleIds,
    pub table: &'a Table,
    pub states: &'a States,
    pub profiles: &'a [Profile],
    pub cpus: &'a Cpus,
    pub now: Nanos,
}

/// A shared rule's one source goes by the rule's first prefix.
pub fn source_name(rule: Option<&Rule>, prefix: IpNet) -> IpNet {
    match rule.filter(|rule| rule.shared && prefix.prefix_len() == 0) {
        Some(rule) => rule.counted_prefixes().first().copied().unwrap_or_default(),
        None => prefix,
    }
}

/// A source under a rule, before it is known to be worth a line.
struct Row<'a> {
    source: IpNet,
    rule: &'a str,
    /// By direction.
    counts: [SourceCounts; 2],
    standing: Standing,
}

impl Row<'_> {
    fn refused(&self) -> u64 {
        self.counts.iter().map(|it| it.dropped.packets + it.would_drop.packets).sum()
    }

    fn rank(&self) -> impl Ord {
        let frames: u64 = self.counts.iter().map(|it| it.passed.packets + it.dropped.packets).sum();
        (Reverse(self.refused()), Reverse(frames), self.source, self.rule)
    }
}

fn counts_of(tracked: &Tracked, pending: &Pending) -> SourceCounts {
    let [passed, dropped, would_drop] = tracked.counts(pending).map(Tally::from);
    let delayed = tracked.ledger.delayed.each_ref().map(|word| word.get()).into();
    let stamp = tracked.ledger.dropped_at.get().checked_sub(1).filter(|_| dropped.packets > 0);
    SourceCounts {
        passed: passed + would_drop,
        dropped,
        delayed,
        would_drop,
        dropped_at: stamp.map(|it| Nanos(it << Stamp::SHIFT)),
    }
}

impl Snapshot<'_> {
    /// That of the latest flood under a rule.
    pub fn signature(&self, name: &str) -> Signature {
        Signature::of(name, self.rules, self.ids, self.profiles)
    }

    /// The report, with up to `top` sources.
    pub fn report(&self, top: usize) -> Report {
        self.report_on(self.table.all(), top)
    }

    /// The same, with only these among its sources and bans.
    pub fn report_on<'t>(&self, sources: impl Iterator<Item = Tracked<'t>>, top: usize) -> Report {
        let by_id: Vec<_> =
            (0..self.ids.used).map(|id| counters_of(RuleId(id), self.states, self.cpus)).collect();
        let names = self.rules.keys().map(String::as_str).filter(|name| *name != DEFAULT);
        let names = [DEFAULT].into_iter().chain(names).chain(BUILT_IN);
        let [counts, out] = Direction::BOTH.map(|way| self.of_all_rules(way, &by_id));
        let mut report = Report {
            counts,
            out,
            cookies: counts.cookies,
            truncated: counts.truncated,
            has_outgoing: self.ids.has_outgoing,
            groups: self.groups(),
            rules: names.map(|name| self.rule(name, &by_id)).collect(),
            table: TableReport {
                capacity: self.table.capacity(),
                used: self.table.all().count() as u32,
                evictions: self.cpus.iter().flatten().map(|cpu| cpu.tick.admission.evictions).sum(),
                untracked: Direction::In.of(self.cpus).iter().map(|it| it.counts.untracked).sum(),
            },
            ..Report::default()
        };
        self.add_sources(&mut report, sources, top);
        report
    }

    /// A frame that a rule with `monitor` has left to another counts once, as that one has it.
    fn of_all_rules(&self, way: Direction, by_id: &[[Counters; 2]]) -> Counts {
        let mut counts: Counts = by_id
            .iter()
            .map(|it| *way.of(it))
            .fold(way.pick(self.ids.inherited.unwrap_or_default()), plus)
            .into();
        let [packets, bytes] =
            way.of(self.cpus).iter().map(|cpu| cpu.counts.shadowed).fold([0; 2], plus);
        counts.passed.packets = counts.passed.packets.saturating_sub(packets);
        counts.passed.bytes = counts.passed.bytes.saturating_sub(bytes);
        counts
    }

    /// By direction.
    pub fn counters(&self, name: &str) -> [Counters; 2] {
        self.ids.own_counters(name, |id| counters_of(id, self.states, self.cpus))
    }

    pub fn counts(&self, name: &str, direction: Direction) -> Counts {
        direction.pick(self.counters(name)).into()
    }

    fn rule(&self, name: &str, by_id: &[[Counters; 2]]) -> RuleReport {
        let (identity, rule) = (&self.ids.rules[name], self.rules.get(name));

        let [incoming, out] = Direction::BOTH.map(|way| {
            let has_total = rule.is_some_and(|rule| !rule.total_rate(way).is_empty());
            let state = states_of(self.states, identity.id()).filter(|_| has_total);
            let total_reached = state.map(|states| {
                let refusals = [&way.of(states).total.refusal, &way.of(states).shares.refusal];
                refusals.iter().any(|it| it.is_within(Stamp::steps_in_ms(1000), self.now.stamp()))
            });
            let counts = way.pick(self.ids.own_counters(name, |id| by_id[id.0 as usize])).into();
            let (own, rule) = (state.map(|it| way.of(it)), rule.filter(|_| has_total));
            let fleet_share =
                own.filter(|_| rule.is_some_and(|it| it.fleet)).map(|it| it.lease.at(self.now));
            let warmed = own.zip(rule.and_then(|it| it.warm_up_ns(way))).map(|(own, period_ns)| {
                Warmth::part_of(Portion::WHOLE, own.warmth.level_at(self.now), period_ns)
            });
            let [fleet_share, warmed] = [fleet_share, warmed].map(|it| it.map(Portion::fraction));
            RuleCounts { counts, total_reached, fleet_share, warmed }
        });
        let flood = (incoming.total_reached == Some(true)).then(|| self.signature(name));
        RuleReport {
            name: name.to_owned(),
            id: identity.id(),
            plan: rule.and_then(|it| it.plan.clone()),
            parent: rule.and_then(|it| it.parent.clone()),
            cookies: incoming.counts.cookies,
            truncated: incoming.counts.truncated,
            flood,
            differs: states_of(self.states, identity.id())
                .is_some_and(|it| Direction::In.of(it).lease.is_disputed.get() != 0),
            incoming,
            out,
        }
    }

    fn add_sources<'t>(
        &self,
        report: &mut Report,
        sources: impl Iterator<Item = Tracked<'t>>,
        top: usize,
    ) {
        let (owners, pending) = (self.ids.by_owner(), self.table.pending(self.cpus));
        let (mut rows, mut outgoing) = (Vec::new(), HashMap::new());
        for tracked in sources.filter(|tracked| !tracked.is_subnet()) {
            let is_banned = tracked.is_banned(self.now);
            let owner = (is_banned || top > 0).then(|| owners.get(&tracked.source_owner()));
            let Some(&(rule, identity)) = owner.flatten() else { continue };
            let prefix = tracked.prefix(identity.prefix_length(tracked.is_ipv6()));
            let source = source_name(self.rules.get(rule), prefix);
            if is_banned {
                let expires_in = seconds(tracked.banned_until().0.saturating_sub(self.now.0));
                report.bans.push(BanReport { source, rule: rule.into(), expires_in });
            }
            let standing = tracked.status().standing();
            let mut row = Row { source, rule, counts: Default::default(), standing };
            row.counts[tracked.direction() as usize] = counts_of(&tracked, &pending);
            match tracked.direction() {
                // Neighbours are worth a line only if their discovery is being limited.
                _ if identity.id() == RuleId::LINK && row.refused() == 0 => {}
                Direction::In => rows.push(row),
                Direction::Out => drop(outgoing.insert((source, rule), row)),
            }
        }
        for row in rows.iter_mut().take(if outgoing.is_empty() { 0 } else { usize::MAX }) {
            if let Some(Row { counts: [_, out], .. }) = outgoing.remove(&(row.source, row.rule)) {
                row.counts[Direction::Out as usize] = out;
            }
        }
        rows.extend(outgoing.into_values());

        if rows.len() > top {
            rows.select_nth_unstable_by(top, |a, b| a.rank().cmp(&b.rank()));
            rows.truncate(top);
        }
        rows.sort_unstable_by(|a, b| a.rank().cmp(&b.rank()));
        let report_of = |Row { source, rule, counts: [incoming, out], standing }| {
            let per = self.rules.get(rule).map_or(Per::Source, |it| it.per);
            let source = match per {
                Per::Interface => {
                    Party::Interface { index: number(source.addr()) as u32, name: "all".into() }
                }
                _ => Party::Addresses(source),
            };
            SourceReport { source, rule: rule.into(), per: per.name(), incoming, out, standing }
        };
        report.sources = rows.into_iter().map(report_of).collect();
        report
            .bans
            .sort_by(|a, b| b.expires_in.total_cmp(&a.expires_in).then(a.source.cmp(&b.source)));
    }
}
