//! Goes through the source table once a round. A frame so counts nothing for the fleet's sake.

use shaper_common::abi::{Nanos, Size, Standing, Status};

use super::shared_rules::{SharedRules, nanoseconds_for};
use crate::report::Snapshot;
use crate::table::Tracked;

/// What each entry had offered at the last round.
pub struct TableScan {
    /// By index: the entry's id, and its packets and bytes.
    readings: Vec<(u64, Size)>,
    taken: Option<Nanos>,
}

/// A source under the shared_rule at `place`.
#[derive(Clone, Copy)]
pub struct Counted<'a> {
    pub place: usize,
    pub tracked: Tracked<'a>,
}

/// Only what is under the shared's rules.
#[derive(Default)]
pub struct Findings<'a> {
    /// Since the last round; zero at the first, which finds no traffic.
    pub elapsed_ns: u64,
    /// What established sources have offered, by shared_rule and direction.
    pub established: Vec<[Size; 2]>,
    /// Those that have sent, each with the nanoseconds that its own rate would take over that.
    pub senders: Vec<(f64, Counted<'a>)>,
    pub weighted: Vec<Tracked<'a>>,
    pub banned: Vec<Counted<'a>>,
}

impl TableScan {
    pub fn new(capacity: u32) -> Self {
        Self { readings: vec![(0, [0; 2]); capacity as usize], taken: None }
    }

    pub fn take<'a>(&mut self, snapshot: &Snapshot<'a>, shared: &SharedRules) -> Findings<'a> {
        let (now, taken) = (snapshot.now, self.taken.replace(snapshot.now));
        let mut findings = Findings {
            elapsed_ns: taken.map_or(0, |then| now.0 - then.0),
            established: vec![[[0; 2]; 2]; shared.rules.len()],
            ..Findings::default()
        };
        // The details of a source that has been idle for longer are not worth fetching.
        let recent = taken.map_or(u64::MAX, |then| {
            now.stamp().0 - then.stamp().0 + u64::from(Status::LONGEST_LAG) + 1
        });
        let pending = snapshot.table.pending(snapshot.cpus);
        for tracked in snapshot.table.all().filter(|it| !it.is_subnet()) {
            let (status, is_banned) = (tracked.status(), tracked.is_banned(now));
            findings.weighted.extend(status.is_spread().then_some(tracked));
            if status.idle(now.stamp()) > recent && !is_banned {
                continue;
            }
            let offered = self.advance(&tracked, tracked.counts(&pending));
            let Some(place) = shared.place_of(&tracked) else { continue };
            let (way, counted) = (tracked.direction(), Counted { place, tracked });
            if is_banned {
                findings.banned.push(counted);
            } else if taken.is_some() && offered[0] != 0 {
                if status.standing() == Standing::Established {
                    let sum = &mut findings.established[place][way as usize];
                    *sum = [sum[0] + offered[0], sum[1] + offered[1]];
                }
                let rates = shared.rules[place].rule.rate(way);
                findings.senders.extend(
                    (!rates.is_empty()).then(|| (nanoseconds_for(rates, offered), counted)),
                );
            }
        }
        findings
    }

    /// What an entry has offered since its last reading. Counts that are on the move can seem to fall.
    fn advance(&mut self, tracked: &Tracked, counts: [Size; 3]) -> Size {
        let (id, before) = &mut self.readings[tracked.index as usize];
        if std::mem::replace(id, tracked.entry.id.get()) != *id {
            *before = [0; 2];
        }
        [0, 1].map(|unit| {
            let now = counts.iter().fold(0, |sum: u64, it| sum.wrapping_add(it[unit]));
            now.saturating_sub(std::mem::replace(&mut before[unit], now))
        })
    }
}
