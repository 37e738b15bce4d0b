//! Keeps a member's bans and the fleet's the same. Of two words on one source, the later one holds.
//!
//! Neither the program nor `unban` knows of the fleet: a ban that appears in the table is news, and so
//! is one that leaves it before its time.

use std::collections::{HashMap, HashSet};

use shaper_common::abi::{Direction, Nanos, Owner};

use super::exchange::{Answer, Ban};
use super::shared_rules::{SharedRule, SharedRules, Source};
use super::table_scan::{Counted, Findings};
use crate::kernel::Admitter;
use crate::table::Tracked;

const SENT_A_ROUND: usize = 2000;
const MILLISECOND: i64 = 1_000_000;
/// Two ends that are so near are those of one ban, told over the network.
const SAME_END_NS: u64 = 2_000_000_000;
const FROM_THE_START: &str = "0-0";

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The table had the ban when we last knew.
    Held,
    /// It holds in the fleet, and found no room here.
    Roomless,
    Lifted,
}

struct Record {
    state: State,
    /// When it began or was lifted, which may be before this machine was booted.
    since_ns: i64,
    until: Nanos,
    /// It began or was lifted here, so it is ours to tell to a store that has lost it.
    is_ours: bool,
    is_told: bool,
}

impl Record {
    fn ours(state: State, since_ns: i64, until: Nanos) -> Self {
        Self { state, since_ns, until, is_ours: true, is_told: false }
    }

    fn is_lifted(&self) -> bool {
        self.state == State::Lifted
    }
}

pub struct Bans {
    records: HashMap<Source, Record>,
    /// Those of the rules that ban. When they change, bans have gone from the table with no `unban`.
    owners: Vec<[Owner; 2]>,
    pub cursor: String,
    generation: Option<u64>,
    /// Nothing is told before all that the store has is read, since it may be known, or lifted.
    is_caught_up: bool,
}

fn owners(shared: &SharedRules) -> Vec<[Owner; 2]> {
    shared
        .rules
        .iter()
        .filter(|it| it.rule.ban_for.is_some())
        .map(|it| it.identity.owners())
        .collect()
}

fn length_ns(shared_rule: &SharedRule) -> Option<u64> {
    shared_rule.rule.ban_for.map(|span| span.nanoseconds())
}

impl Bans {
    pub fn new(shared: &SharedRules) -> Self {
        Self {
            records: HashMap::new(),
            owners: owners(shared),
            cursor: FROM_THE_START.into(),
            generation: None,
            is_caught_up: false,
        }
    }

    pub fn follow(&mut self, shared: &SharedRules) {
        if self.owners != owners(shared) {
            *self = Self::new(shared);
        }
    }

    /// Takes in what has changed in the table, and gives what the store is yet to be told.
    pub fn news(&mut self, shared: &SharedRules, findings: &Findings, now: Nanos) -> Vec<Ban> {
        let mut held = HashSet::new();
        for Counted { place, tracked } in &findings.banned {
            let shared_rule = &shared.rules[*place];
            let Some(length_ns) = length_ns(shared_rule) else { continue };
            let (source, until) = (shared_rule.source(tracked), tracked.banned_until());
            held.insert(source.clone());
            match self.records.get_mut(&source) {
                Some(known) if !known.is_lifted() && until <= known.until.plus(SAME_END_NS) => {
                    known.state = State::Held
                }
                // It may yet end here with a trial or with `monitor`, and elsewhere it would not.
                _ if !tracked.is_banned_for_good(now) => {}
                known => {
                    // A ban that a trial has put back began before it was lifted, and is the later word.
                    let began_ns = (until.0 as i64 - length_ns as i64).min(now.0 as i64);
                    let since_ns = if known.is_some() { now.0 as i64 } else { began_ns };
                    self.records.insert(source, Record::ours(State::Held, since_ns, until));
                }
            }
        }
        self.records.retain(|_, record| now < record.until);
        for (source, record) in &mut self.records {
            if record.state == State::Held && !held.contains(source) {
                *record = Record::ours(State::Lifted, now.0 as i64, record.until);
            }
        }
        let untold = self.records.iter().filter(|(_, it)| self.is_caught_up && !it.is_told);
        let told = |((rule, source), record): (&Source, &Record)| Ban {
            source: format!("{rule} {source}"),
            age_ms: ((now.0 as i64 - record.since_ns) / MILLISECOND) as u64,
            left_ms: (record.until.0 - now.0).div_ceil(MILLISECOND as u64),
            is_lifted: record.is_lifted(),
        };
        untold.take(SENT_A_ROUND).map(told).collect()
    }

    /// Puts the fleet's word in the table. Gives the number of bans that found no room there.
    pub fn enter(
        &mut self,
        shared: &SharedRules,
        table: Admitter,
        sent: &[Ban],
        answer: &Answer,
    ) -> usize {
        for (_, source) in sent.iter().filter_map(|ban| read(shared, ban)) {
            self.records.entry(source).and_modify(|record| record.is_told = true);
        }
        if self
            .generation
            .replace(answer.generation)
            .is_some_and(|known| known != answer.generation)
        {
            self.records.values_mut().for_each(|record| record.is_told &= !record.is_ours);
            (self.cursor, self.is_caught_up) = (FROM_THE_START.into(), false);
            return 0;
        }
        (self.cursor, self.is_caught_up) =
            (answer.cursor.clone(), self.is_caught_up || !answer.has_more_bans);
        answer.bans.iter().filter(|ban| self.obey(shared, table, ban) == Some(false)).count()
    }

    /// Says whether the table had room, if the ban or its lifting is news for one of our rules.
    fn obey(&mut self, shared: &SharedRules, table: Admitter, ban: &Ban) -> Option<bool> {
        let (shared_rule, source) = read(shared, ban)?;
        let since_ns = table.now.0 as i64 - (ban.age_ms as i64).saturating_mul(MILLISECOND);
        // No ban is longer than this member's own policy would make it.
        let until = table
            .now
            .plus(ban.left_ms.saturating_mul(MILLISECOND as u64).min(length_ns(shared_rule)?));
        if let Some(known) = self.records.get_mut(&source) {
            if known.is_lifted() == ban.is_lifted && until <= known.until.plus(SAME_END_NS) {
                known.is_told |= known.until <= until.plus(SAME_END_NS);
                return None;
            }
            if known.is_lifted() != ban.is_lifted && since_ns < known.since_ns {
                return None;
            }
        }
        let id = shared_rule.identity.id();
        let applicant = table.applicant(id, table.grouping(id, Direction::In)?, source.1.addr());
        let state = if ban.is_lifted {
            // A pardon refills the allowance, so only one who is banned here gets it.
            if self.records.get(&source).is_some_and(|known| known.state == State::Held) {
                table.admit(applicant).inspect(Tracked::pardon);
            }
            State::Lifted
        } else if let Some(tracked) =
            table.admit(applicant).filter(|&it| table.has_room_for_ban(it))
        {
            tracked.ban(until.max(tracked.banned_until()));
            State::Held
        } else {
            State::Roomless
        };
        self.records
            .insert(source, Record { state, since_ns, until, is_ours: false, is_told: true });
        Some(state != State::Roomless)
    }
}

/// A source as another member has named it, if it is one under our rule of that name too.
fn read<'a>(shared: &'a SharedRules, ban: &Ban) -> Option<(&'a SharedRule, Source)> {
    let (name, source) = ban.source.rsplit_once(' ')?;
    let (shared_rule, source): (_, ipnet::IpNet) = (shared.named(name)?, source.parse().ok()?);
    let is_alike =
        source.prefix_len() == shared_rule.identity.prefix_length(source.addr().is_ipv6());
    (is_alike && source == source.trunc())
        .then(|| (shared_rule, (shared_rule.name.clone(), source)))
}
