//! Each rule's bytes by calendar period. This is part of the stored state.

use std::collections::{BTreeMap, BTreeSet};

use jiff::ToSpan;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::policy::{Period, Rule, Rules};

/// Of each kind, so many are kept: this one, the one before, and one for a clock that has been wrong.
const KEPT: usize = 3;
/// A machine with no clock of its own starts in a year before this, until it has asked for the time.
const FIRST_REAL_YEAR: i16 = 2025;

/// Those that came in, and those that went out.
pub type Bytes = [u64; 2];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The day that bytes are being counted for.
    today: Option<Date>,
    /// Of each kind, the one that was last counted for comes last.
    periods: BTreeMap<Period, Vec<Tally>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Tally {
    start: Date,
    rules: BTreeMap<String, Bytes>,
}

fn start_of(period: Period, day: Date) -> Date {
    match period {
        Period::Day => day,
        Period::Week => day.saturating_sub(i64::from(day.weekday().to_monday_zero_offset()).days()),
        Period::Month => day.first_of_month(),
    }
}

pub fn period_of(rule: &Rule) -> Period {
    rule.quota.map(|quota| quota.period).unwrap_or_default()
}

impl Usage {
    /// Goes on to the calendar's day, and says whether that is another. A clock that steps back a little
    /// opens no period again. One that steps back far was wrong before.
    pub fn turn_to(&mut self, day: Date) -> bool {
        let is_a_slip = |today: Date| {
            day <= today && (day.saturating_add(2.days()) >= today || day.year() < FIRST_REAL_YEAR)
        };
        let stays = self.today.is_some_and(is_a_slip);
        self.today = if stays { self.today } else { Some(day) };
        !stays
    }

    /// Every rule is counted by the month, so that one which gets a quota has a past.
    pub fn add(&mut self, name: &str, rule: &Rule, bytes: Bytes) {
        let Some(today) = self.today else { return };
        for period in BTreeSet::from([Period::Month, period_of(rule)]) {
            let (tallies, start) =
                (self.periods.entry(period).or_default(), start_of(period, today));
            let known =
                tallies.iter().position(|it| it.start == start).map(|place| tallies.remove(place));
            tallies.drain(..tallies.len().saturating_sub(KEPT - 1));
            let rules = &mut tallies
                .push_mut(known.unwrap_or(Tally { start, rules: BTreeMap::new() }))
                .rules;
            let sum = rules.entry(name.to_owned()).or_default();
            *sum = [0, 1].map(|way| sum[way].saturating_add(bytes[way]));
        }
    }

    /// The first day of this period.
    pub fn since(&self, period: Period) -> Option<Date> {
        self.today.map(|today| start_of(period, today))
    }

    /// In this period, and in the one before.
    pub fn of(&self, name: &str, period: Period) -> [Bytes; 2] {
        let this = self.since(period);
        [this, this.and_then(|it| it.yesterday().ok()).map(|it| start_of(period, it))].map(
            |start| {
                let tally = self
                    .periods
                    .get(&period)
                    .into_iter()
                    .flatten()
                    .find(|it| Some(it.start) == start);
                tally.and_then(|it| it.rules.get(name)).copied().unwrap_or_default()
            },
        )
    }

    /// The rules that have used their quotas up.
    pub fn over_quota(&self, rules: &Rules) -> BTreeSet<String> {
        let is_over = |(name, rule): &(&String, &std::sync::Arc<Rule>)| {
            rule.quota.is_some_and(|quota| {
                self.of(name, quota.period)[0].iter().sum::<u64>() >= quota.bytes
            })
        };
        rules.iter().filter(is_over).map(|(name, _)| name.clone()).collect()
    }
}
