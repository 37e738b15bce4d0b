//! Measures the demand on each of the fleet's totals, and writes down what the store grants.

use std::collections::{HashMap, VecDeque};

use shaper_common::abi::{Direction, Nanos, Portion, RuleId, RuleState, Size, Verdict, Warmth};

use super::exchange::{Claim, Grant};
use super::shared_rules::{SharedRule, SharedRules, nanoseconds_for};
use super::table_scan::Findings;
use crate::report::{Counts, Snapshot, states_of};

/// A falling demand is the mean of so many rounds. One that jumps counts at once.
const ROUNDS_IN_MEAN: usize = 3;
const JUMP: f64 = 1.5;
/// TCP offers no more than it gets, so those who are held back are taken to want so much more.
const APPETITE: f64 = 1.25;
/// A member keeps its own warmth while that is so near the fleet's, which is always a round old.
const WARMTH_SLACK_NS: u64 = 300_000_000;

/// As parts of the whole total, in the latest rounds.
#[derive(Default)]
struct Demand(VecDeque<f64>);

impl Demand {
    fn note(&mut self, part: f64, is_held_back: bool) -> u32 {
        self.0.push_front(part.min(1.0));
        self.0.truncate(ROUNDS_IN_MEAN);
        let mean = self.0.iter().sum::<f64>() / self.0.len() as f64;
        let part = match () {
            () if is_held_back => part * APPETITE,
            () if part > JUMP * mean => part,
            () => mean,
        };
        (part.min(1.0) * f64::from(Portion::WHOLE.0)) as u32
    }
}

#[derive(Default)]
struct Demands {
    counts: Counts,
    established: Demand,
    other: Demand,
    /// As of the last answer.
    warmth_ns: Option<u64>,
}

#[derive(Default)]
pub struct Totals(HashMap<(RuleId, Direction), Demands>);

/// Each total of the shared, with its shared_rule's place and its state.
fn each<'a>(
    shared: &'a SharedRules,
    snapshot: &Snapshot<'a>,
) -> impl Iterator<Item = (usize, &'a SharedRule, Direction, &'a RuleState)> {
    let states = snapshot.states;
    let all = shared.rules.iter().enumerate().flat_map(|it| Direction::BOTH.map(|way| (it, way)));
    all.filter(|((_, shared_rule), way)| !shared_rule.rule.total_rate(*way).is_empty()).filter_map(
        move |((place, shared_rule), way)| {
            Some((place, shared_rule, way, way.of(states_of(states, shared_rule.identity.id())?)))
        },
    )
}

/// What has passed since `before`, and what only the total has kept from passing.
fn asked_of_total(now: &Counts, before: &Counts) -> Size {
    let since = |count: fn(&Counts) -> u64| count(now).saturating_sub(count(before));
    let refused = since(|it| it.drop_reasons.get(Verdict::TotalRate));
    let bytes_of_a_drop = since(|it| it.dropped.bytes) / since(|it| it.dropped.packets).max(1);
    [
        since(|it| it.passed.packets) + refused,
        since(|it| it.passed.bytes) + refused * bytes_of_a_drop,
    ]
}

impl Totals {
    pub fn claims(
        &mut self,
        shared: &SharedRules,
        snapshot: &Snapshot,
        findings: &Findings,
    ) -> Vec<Claim> {
        let (mut earlier, now) = (std::mem::take(&mut self.0), snapshot.now);
        let claim =
            |(place, shared_rule, way, state): (usize, &SharedRule, Direction, &RuleState)| {
                let (key, counts) =
                    ((shared_rule.identity.id(), way), snapshot.counts(&shared_rule.name, way));
                let known =
                    earlier.remove(&key).unwrap_or(Demands { counts, ..Demands::default() });
                let demands = self.0.entry(key).or_insert(known);
                let before = std::mem::replace(&mut demands.counts, counts);

                let (held, warmth_ns) = (state.lease.at(now), state.warmth.level_at(now));
                let warm_up_ns = shared_rule.rule.warm_up_ns(way);
                let warm = warm_up_ns
                    .map_or(Portion::WHOLE, |it| Warmth::part_of(Portion::WHOLE, warmth_ns, it));
                let available_ns = findings.elapsed_ns.max(1) as f64 * warm.fraction();
                let part =
                    |size| nanoseconds_for(shared_rule.rule.total_rate(way), size) / available_ns;
                let all = part(asked_of_total(&counts, &before));
                let established = part(findings.established[place][way as usize]).min(all);

                let have_waited = counts.delayed != before.delayed
                    && state.shares.contested.is_pressing(now.stamp());
                let are_established_held = have_waited
                    || [&state.total.established_refusal, &state.shares.refusal]
                        .iter()
                        .any(|it| it.is_pressing(now.stamp()));
                let warmed_ns = warmth_ns as f64 - demands.warmth_ns.unwrap_or(warmth_ns) as f64;
                Claim {
                    total: format!("{}:{}", way.name(), shared_rule.name),
                    established: demands.established.note(established, are_established_held),
                    other: demands
                        .other
                        .note(all - established, have_waited || state.is_pressed(now.stamp())),
                    held: held.0,
                    seats: Grant::remembered_seats(&state.lease),
                    warm_up_us: warm_up_ns.unwrap_or(0) / 1000,
                    warmth_us: warmth_ns / 1000,
                    warmed_us: (warmed_ns * held.fraction() / 1000.0) as i64,
                }
            };
        each(shared, snapshot).map(claim).collect()
    }

    /// `snapshot` is the one that the claims were made from.
    pub fn enter(
        &mut self,
        shared: &SharedRules,
        snapshot: &Snapshot,
        claims: &[Claim],
        grants: &[Grant],
        now: Nanos,
    ) {
        for ((_, shared_rule, way, state), (claim, grant)) in
            each(shared, snapshot).zip(claims.iter().zip(grants))
        {
            grant.enter(&state.lease, snapshot.now);
            if let Some(demands) =
                self.0.get_mut(&(shared_rule.identity.id(), way)).filter(|_| claim.warm_up_us != 0)
            {
                let (own, fleet) =
                    (claim.warmth_us * 1000, grant.warmth_us.min(claim.warm_up_us) * 1000);
                let level =
                    own.clamp(fleet.saturating_sub(WARMTH_SLACK_NS), fleet + WARMTH_SLACK_NS);
                if level != own {
                    state.warmth.set_level(level, now);
                }
                demands.warmth_ns = Some(level);
            }
        }
    }
}
