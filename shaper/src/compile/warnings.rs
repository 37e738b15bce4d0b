//! Finds what a policy does that its writer may not expect.

use std::collections::BTreeSet;

use shaper_common::abi::{Direction, Unit};
use shaper_common::packet::{FULL_FRAME_LENGTH, TcpFlags};

use super::candidate::Candidate;
use crate::policy::{Algorithm, Allowance, DEFAULT, Key, Protocol, Rule};

/// Past this many of one kind, the rest are only counted.
const MOST_SHOWN: usize = 5;

#[derive(Default)]
pub(super) struct Warnings<'a> {
    /// A rule, and one whose total it takes traffic from.
    escapes: BTreeSet<(&'a str, &'a str)>,
    /// A rule that matches everything, and `default`, which it leaves nothing to.
    shadows: BTreeSet<(&'a str, &'a str)>,
    /// A rule with ports, and the rule without a limit that takes its later fragments.
    fragments: BTreeSet<(&'a str, &'a str)>,
    /// A rule that can never take a frame, and the one that takes them all.
    unreachable: BTreeSet<(&'a str, Option<&'a str>)>,
    /// A rule that would ban a client for downloading.
    acknowledgements: BTreeSet<&'a str>,
    /// A rule whose bit rate TCP would get next to nothing of.
    starving: BTreeSet<&'a str>,
    /// A rule whose window is too short to keep its rate, and what happens instead.
    coarse: BTreeSet<(&'a str, String)>,
}

impl<'a> Warnings<'a> {
    /// Looks at all rules, once the rivals among them have been inspected.
    pub fn inspect_each(&mut self, rules: &[Candidate<'a>]) {
        self.unreachable.extend(super::unreachable::find(rules));
        let banning = rules.iter().filter(|it| bans_for_acknowledging(it.rule));
        self.acknowledgements.extend(banning.map(|it| it.name));
        self.starving.extend(rules.iter().filter(|it| starves_tcp(it.rule)).map(|it| it.name));
        self.coarse.extend(rules.iter().filter_map(|it| Some((it.name, coarse_window(it.rule)?))));
        let drops_all_fragments =
            |rule: &Rule| rule.fields().map(|(key, _)| key).eq([Key::Fragment, Key::Drop]);
        if rules.iter().any(|it| it.rule.is_drop && drops_all_fragments(it.rule)) {
            self.fragments.clear();
        }
    }

    /// Looks at the rules that compete for some source, best first.
    pub fn inspect(&mut self, candidates: &[Candidate<'a>]) {
        // One that only monitors takes nothing from another.
        let is_enforced = |it: &&Candidate| !it.rule.monitor || it.name == DEFAULT;
        let candidates: Vec<_> = candidates.iter().filter(is_enforced).copied().collect();
        let reachable = candidates
            .iter()
            .position(Candidate::takes_all)
            .map_or(candidates.len(), |last| last + 1);
        for (place, winner) in candidates[..reachable].iter().enumerate() {
            if winner.takes_all()
                && winner.rule.interface.is_empty()
                && winner.rule.source.is_empty()
                && winner.rule.destination.is_empty()
                && winner.name != DEFAULT
            {
                self.shadows.insert((winner.name, DEFAULT));
            }
            let losers = candidates[place + 1..].iter();
            let robbed = losers.filter(|loser| {
                let escapes = |way| {
                    let has_total =
                        |rule: &Rule| !rule.total_rate(way).is_empty() || rule.is_grouped(way);
                    !has_total(winner.rule)
                        && has_total(loser.rule)
                        && !winner.rule.suspended
                        && winner.rule.stop.is_none()
                };
                let goes_out = winner.rule.takes_outgoing() && loser.rule.takes_outgoing();
                (escapes(Direction::In) || (goes_out && escapes(Direction::Out)))
                    && overlap(winner.rule, loser.rule)
            });
            self.escapes.extend(robbed.map(|loser| (winner.name, loser.name)));

            // A SYN has no later fragments worth limiting.
            if winner.rule.is_limited() && winner.rule.needs_ports() && !winner.rule.syn {
                let takes_fragments = |other: &&Candidate| {
                    !other.rule.needs_ports()
                        && other.rule.details.count() == usize::from(other.rule.details.is_fragment)
                        && other
                            .rule
                            .protocol
                            .is_none_or(|protocol| Some(protocol) == winner.rule.protocol)
                };
                let unlimited = candidates
                    .iter()
                    .find(takes_fragments)
                    .filter(|other| !other.rule.is_limited());
                self.fragments.extend(unlimited.map(|other| (winner.name, other.name)));
            }
        }
    }

    pub fn finish(self) -> Vec<String> {
        let escapes = spell_out(self.escapes, |(rule, other)| {
            format!(
                "rule {rule} takes traffic out from under the total-rate of rule {other}; rules inherit nothing, so it needs a total of its own, or both need one parent"
            )
        });
        let fragments = spell_out(self.fragments, |(rule, other)| {
            format!(
                "later fragments have no ports, so they miss rule {rule} and pass under rule {other}, which has no limit: give that a rate"
            )
        });
        let shadows = spell_out(self.shadows, |(rule, other)| {
            format!(
                "rule {rule} has no source, protocol or port, so it takes all that rule {other} would; is its name misspelt?"
            )
        });
        let acknowledgements = spell_out(self.acknowledgements, |rule| {
            format!(
                "rule {rule} can ban a TCP client for the ACKs of a fast download, which run to 20,000 a second: keep bans to a rule with syn or protocol udp, or raise its rate"
            )
        });
        let starving = spell_out(self.starving, |rule| {
            format!(
                "rule {rule} drops each frame that is early, so TCP gets a small part of its bit rate: give it a queue, or leave out its algorithm"
            )
        });
        let unreachable = spell_out(self.unreachable, |(rule, other)| match other {
            Some(other) => format!(
                "rule {rule} can never take a frame, since rule {other} comes first and takes them all: narrow that one, as with except"
            ),
            None => {
                format!("rule {rule} can never take a frame, since its except has all its sources")
            }
        });
        let coarse = spell_out(self.coarse, |(rule, effect)| {
            format!("in rule {rule}, {effect}; a longer window would keep the rate")
        });
        [unreachable, shadows, escapes, fragments, acknowledgements, starving, coarse].concat()
    }
}

fn bans_for_acknowledging(rule: &Rule) -> bool {
    // Those of a download at half a gigabit.
    const APART_NS: f64 = 50_000.0;
    const BYTES: f64 = 66.0;

    let amount = |unit| if unit == Unit::Bytes { BYTES } else { 1.0 };
    rule.ban_after.is_some()
        && rule.takes_tcp(TcpFlags::ACK)
        && rule.rate.iter().any(|rate| rate.nanoseconds_for(amount(rate.unit)) > APART_NS)
}

fn starves_tcp(rule: &Rule) -> bool {
    let is_strict = |way: Direction| {
        rule.rate(way).iter().any(|rate| rate.unit == Unit::Bytes)
            && rule.burst(way).0.is_empty()
            && !rule.has_queue(way)
    };
    rule.algorithm() == Algorithm::LeakyBucket
        && rule.takes_tcp(TcpFlags::ACK)
        && Direction::BOTH.into_iter().any(is_strict)
}

fn coarse_window(rule: &Rule) -> Option<String> {
    if !rule.algorithm().is_window() {
        return None;
    }
    let effect = |way, unit| {
        let (limit, window) = (rule.limit(way, unit)?, rule.window_length(way));
        let (rate, Allowance::Window(amount)) = (limit.rate, limit.allowance) else { return None };
        if unit == Unit::Bytes && amount < FULL_FRAME_LENGTH as u128 {
            return Some(format!(
                "{rate} allows {amount} bytes in a window of {window}, and one larger frame still passes in each"
            ));
        }
        (rate.nanoseconds_for(amount as f64) < 0.999 * window.nanoseconds() as f64)
            .then(|| format!("{rate} is rounded down to {amount} in each window of {window}"))
    };
    Direction::BOTH
        .into_iter()
        .find_map(|way| Unit::BOTH.into_iter().find_map(|it| effect(way, it)))
}

/// Whether two rules with the same matches draw the same warnings.
pub(super) fn are_alike(a: &Rule, b: &Rule) -> bool {
    let essence = |rule: &Rule| {
        (
            rule.is_drop,
            rule.monitor,
            bans_for_acknowledging(rule),
            starves_tcp(rule),
            coarse_window(rule),
            rule.is_limited(),
            Direction::BOTH.map(|way| rule.total_rate(way).is_empty()),
        )
    };
    essence(a) == essence(b)
}

fn overlap(a: &Rule, b: &Rule) -> bool {
    let can_meet = |rule: &Rule, protocol: Option<Protocol>| {
        !rule.needs_ports() || protocol.is_none_or(Protocol::has_ports)
    };
    a.matched_protocol().zip(b.matched_protocol()).is_none_or(|(a, b)| a.overlaps(b))
        && can_meet(a, b.protocol)
        && can_meet(b, a.protocol)
        && a.port.overlaps(&b.port)
        && a.source_port.overlaps(&b.source_port)
}

fn spell_out<T>(cases: BTreeSet<T>, sentence: impl Fn(&T) -> String) -> Vec<String> {
    let mut lines: Vec<_> = cases.iter().take(MOST_SHOWN).map(sentence).collect();
    // It stays one warning, since a command shows only those that are new.
    if let Some(last) = lines.last_mut().filter(|_| cases.len() > MOST_SHOWN) {
        *last += &format!("; the same goes for {} more rules", cases.len() - MOST_SHOWN);
    }
    lines
}
