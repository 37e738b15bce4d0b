//! Current rates, from the difference between two reports.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Instant;

use shaper_common::abi::Direction;

use crate::policy::Per;
use crate::report::{Counts, Party, Report, SourceCounts, SourceReport, Tally};

/// Enough for the widest screen.
const HISTORY: usize = 512;

/// Packets a second, and the bits a second that were offered.
#[derive(Clone, Copy, Default)]
pub struct Rate {
    pub passed: f64,
    pub dropped: f64,
    pub would_drop: f64,
    pub bits: f64,
}

/// Passed, dropped and would-drop.
type Tallies = [Tally; 3];

impl Rate {
    fn between(before: Tallies, after: Tallies, seconds: f64) -> Self {
        let rate = |count: fn(&Tally) -> u64| {
            [0, 1, 2].map(|part| {
                count(&after[part]).saturating_sub(count(&before[part])) as f64 / seconds
            })
        };
        let ([passed, dropped, would_drop], bytes) =
            (rate(|tally| tally.packets), rate(|tally| tally.bytes));
        Self { passed, dropped, would_drop, bits: 8.0 * (bytes[0] + bytes[1]) }
    }
}

fn of_counts(counts: &Counts) -> Tallies {
    [counts.passed, counts.dropped, counts.would_drop]
}

fn of_source(source: &SourceCounts) -> Tallies {
    [source.passed, source.dropped, source.would_drop]
}

pub struct Row {
    pub source: Party,
    pub rule: String,
    pub rate: Rate,
    pub is_banned: bool,
    pub is_destination: bool,
}

pub struct Rates {
    pub report: Report,
    taken: Instant,
    sides: [Side; 2],
}

/// The rates in one direction.
#[derive(Default)]
pub struct Side {
    /// The interface's, the latest first.
    pub history: VecDeque<Rate>,
    pub groups: HashMap<String, Rate>,
    /// The busiest first.
    pub rules: Vec<(String, Rate)>,
    /// Those that sent a frame between the two reports.
    pub sources: Vec<Row>,
}

impl Rates {
    pub fn new(report: Report) -> Self {
        Self { report, taken: Instant::now(), sides: Default::default() }
    }

    pub fn going(&self, direction: Direction) -> &Side {
        direction.of(&self.sides)
    }

    pub fn update(&mut self, report: Report) {
        let seconds = std::mem::replace(&mut self.taken, Instant::now()).elapsed().as_secs_f64();
        let old = std::mem::replace(&mut self.report, report);
        for way in self.report.directions() {
            self.sides[way as usize].update(way, [&old, &self.report], seconds);
        }
    }
}

impl Side {
    fn update(&mut self, way: Direction, [old, new]: [&Report; 2], seconds: f64) {
        let since = |before: Option<&Tallies>, after| {
            Rate::between(before.copied().unwrap_or_default(), after, seconds)
        };
        self.history.push_front(since(Some(&of_counts(old.going(way))), of_counts(new.going(way))));
        self.history.truncate(HISTORY);

        let [before, after] = [old, new].map(|report| {
            HashMap::<_, _>::from_iter(
                report.groups.iter().map(|it| (&it.name, of_counts(&it.going(way).counts))),
            )
        });
        self.groups = after
            .into_iter()
            .map(|(name, counts)| (name.clone(), since(before.get(name), counts)))
            .collect();

        let before: HashMap<_, _> =
            old.rules.iter().map(|rule| (&rule.name, of_counts(&rule.going(way).counts))).collect();
        self.rules = new
            .rules
            .iter()
            .map(|rule| {
                (
                    rule.name.clone(),
                    since(before.get(&rule.name), of_counts(&rule.going(way).counts)),
                )
            })
            .collect();
        self.rules
            .sort_by(|(_, a), (_, b)| (b.passed + b.dropped).total_cmp(&(a.passed + a.dropped)));

        let before: HashMap<_, _> = old
            .sources
            .iter()
            .map(|row| ((&row.source, &row.rule), of_source(row.going(way))))
            .collect();
        let banned: HashSet<_> =
            new.bans.iter().map(|ban| (Party::Addresses(ban.source), &ban.rule)).collect();
        let row = |row: &SourceReport| {
            let rate = since(before.get(&(&row.source, &row.rule)), of_source(row.going(way)));
            (rate.bits > 0.0).then(|| Row {
                source: row.source.clone(),
                rule: row.rule.clone(),
                rate,
                is_destination: row.per == Per::Destination.name(),
                is_banned: banned.contains(&(row.source.clone(), &row.rule)),
            })
        };
        self.sources = new.sources.iter().filter_map(row).collect();
    }
}
