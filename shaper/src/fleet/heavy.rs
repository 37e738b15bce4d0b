//! Holds a source to its rate across the fleet, once it is among a member's heaviest.
//!
//! Members add up what it offers each. Where that is over its rate, a member that sees a third of it
//! charges each of its frames three times, and so passes a third of the rate.

use std::collections::{BTreeMap, HashSet};

use shaper_common::abi::Weight;

use super::exchange::{Answer, Offer, SLICE};
use super::shared_rules::SharedRules;
use super::table_scan::{Counted, Findings};
use crate::table::Table;

/// The heaviest sources that all members together pick in a round, and the least and most of one member.
/// Each is then asked after for three slices.
const REPORTED: u64 = 8192;
const REPORTED_BY_ONE: (u64, u64) = (8, 256);
/// What a source sends to the members that do not report it is at most this part of its rate.
const UNREPORTED: f64 = 0.05;
/// The store's sums span two slices, which are so long together.
const SUMMED_US: u64 = 2 * SLICE.as_micros() as u64;
/// A member passes at least this part of an equal share, so that a flood in a client's name elsewhere
/// does not leave the client in debt here for minutes.
const LEAST_OF_EQUAL: f64 = 1.0 / 16.0;

struct Reported {
    /// The index and the id of its entry.
    entry: (u32, u64),
    /// What this member has added to each of the latest slices.
    slices: BTreeMap<u64, u64>,
}

/// By the name that the store knows each under.
#[derive(Default)]
pub struct Heavy(BTreeMap<String, Reported>);

impl Heavy {
    /// The heaviest senders, and those that were reported lately, whose sums still matter.
    pub fn offers(
        &mut self,
        shared: &SharedRules,
        findings: &mut Findings,
        members: u64,
    ) -> Vec<Offer> {
        let least_ns = findings.elapsed_ns as f64 * UNREPORTED / members as f64;
        let most = (REPORTED / members.max(1)).clamp(REPORTED_BY_ONE.0, REPORTED_BY_ONE.1) as usize;
        let senders = &mut findings.senders;
        senders.retain(|&(offered_ns, _)| members > 1 && offered_ns >= least_ns);
        if senders.len() > most {
            senders.select_nth_unstable_by(most, |a, b| b.0.total_cmp(&a.0));
            senders.truncate(most);
        }
        self.0.retain(|_, reported| !reported.slices.is_empty());
        let mut offered: BTreeMap<_, _> = self.0.keys().map(|name| (name.clone(), 0)).collect();
        for &(offered_ns, Counted { place, tracked }) in &*senders {
            let (rule, source) = shared.rules[place].source(&tracked);
            let name = format!("{} {rule} {source}", tracked.direction().name());
            let entry = (tracked.index, tracked.entry.id.get());
            self.0
                .entry(name.clone())
                .or_insert(Reported { entry, slices: BTreeMap::new() })
                .entry = entry;
            // A day's worth keeps a thousand members' sum within what Lua can count.
            offered.insert(name, (offered_ns / 1e3).min(86_400e6) as u64);
        }
        offered.into_iter().map(|(name, offered_us)| Offer { name, offered_us }).collect()
    }

    /// Gives weights to the sources that are over their rate, and takes them from all others.
    pub fn set_weights(
        &mut self,
        table: &Table,
        findings: &Findings,
        offers: &[Offer],
        answer: &Answer,
    ) {
        let (mut spread, most) = (HashSet::new(), answer.members.max(1) as f64 / LEAST_OF_EQUAL);
        for (offer, &sum_us) in offers.iter().zip(&answer.sums_us) {
            let Some(Reported { entry: (index, id), slices }) = self.0.get_mut(&offer.name) else {
                continue;
            };
            slices.retain(|slice, _| answer.slice.wrapping_sub(*slice) <= 2);
            let own_us: u64 = slices.range(..answer.slice).map(|(_, offered_us)| offered_us).sum();
            if offer.offered_us > 0 {
                *slices.entry(answer.slice).or_default() += offer.offered_us;
            }
            if let Some(tracked) = table.get(*index).filter(|it| it.entry.id.get() == *id)
                && (1..sum_us).contains(&own_us)
                && sum_us > SUMMED_US
            {
                tracked
                    .set_weight(Some(Weight::nearest((sum_us as f64 / own_us as f64).min(most))));
                spread.insert(*index);
            }
        }
        findings
            .weighted
            .iter()
            .filter(|it| !spread.contains(&it.index))
            .for_each(|it| it.set_weight(None));
    }
}
