//! An explanation, for people.

use std::fmt;

use indicatif::HumanCount;
use shaper_common::abi::{Direction, Verdict};

use super::{Explanation, Listing, Record, Release, State, Taker};
use crate::policy::prefix::Shown;
use crate::policy::{Key, counted, describe};
use crate::report::text::{owner, time_left};
use crate::report::{BanReport, SourceCounts, SourceReport};

const MOST_RULES: usize = 65;

impl Record {
    fn lost(&self) -> u64 {
        self.counts.incoming.dropped.packets + self.counts.out.dropped.packets
    }

    /// The limits of its rule that may have dropped its frames.
    fn suspects(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        for way in Direction::BOTH {
            let (own, reasons) = (self.counts.going(way), way.pick(self.reasons));
            let limits = [
                (Verdict::SourceRate, way.pick([Key::Rate, Key::OutRate])),
                (Verdict::SubnetRate, Key::SubnetRate),
                (Verdict::TotalRate, way.pick([Key::TotalRate, Key::OutTotalRate])),
            ];
            let has_dropped = |reason| own.dropped.packets > 0 && reasons.get(reason) > 0;
            keys.extend(limits.into_iter().filter(|it| has_dropped(it.0)).map(|it| it.1));
        }
        keys
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let outcome = |it: &SourceCounts| {
            let spared = match it.would_drop.packets {
                0 => String::new(),
                spared => format!(", {spared} would have been"),
            };
            format!("{} packets passed, {} dropped{spared}", it.passed.packets, it.dropped.packets)
        };
        let SourceReport { rule, incoming, out, .. } = &self.counts;
        write!(f, "{} under {rule}: {}", owner(&self.counts), outcome(incoming))?;
        match out.passed.packets + out.dropped.packets {
            0 => writeln!(f)?,
            _ => writeln!(f, "; going out, {}", outcome(out))?,
        }
        if let Some(ago) = self.last_drop_ago {
            writeln!(f, "  the last drop on record was {} ago", time_left(ago))?;
        }
        if self.is_shared {
            writeln!(
                f,
                "  that rule is shared, so these counts are of all its addresses together"
            )?;
        }
        for way in Direction::BOTH {
            if self.counts.going(way).dropped.packets > 0 {
                let (going, reasons) = (way.pick(["", " going out"]), way.pick(self.reasons));
                writeln!(f, "  from all sources, that rule has dropped{going} for: {reasons}")?;
            }
        }
        if self.is_total_reached {
            writeln!(f, "  its standing there is {}", self.standing)?;
        }
        Ok(())
    }
}

impl fmt::Display for Taker<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&describe(self.name, self.rule))?;
        if self.total_reached {
            writeln!(f, "# its total is being reached: established sources come first")?;
        }
        if self.pooled_drops > 0 {
            let (per, lost) =
                (self.rule.per.name().unwrap_or_default(), HumanCount(self.pooled_drops));
            let lost = counted(lost, "packet", "packets");
            writeln!(
                f,
                "# it counts by {per}, and has dropped {lost} of sources that it cannot name"
            )?;
        }
        self.subscriber.iter().try_for_each(|it| it.fmt(f))
    }
}

impl Explanation<'_> {
    /// Those under a rule that can still take its frames.
    fn live_records(&self) -> impl Iterator<Item = &Record> {
        self.sources.iter().filter(|it| self.rules.iter().any(|rule| rule.name == it.counts.rule))
    }

    fn lost(&self) -> u64 {
        self.live_records().map(Record::lost).sum()
    }

    fn may_have_lost_more(&self) -> bool {
        self.rules.iter().any(|it| it.pooled_drops > 0)
    }

    /// Whether the list or rule of this name still has a hold on the address.
    fn still_meets(&self, name: &str) -> bool {
        self.rules.iter().any(|it| it.name == name) || self.lists.iter().any(|it| it.action == name)
    }

    fn headline(&self) -> String {
        match self.state {
            State::Allowed => "is allowed: no list, ban or limit holds it back".into(),
            State::Denied if self.lists.is_empty() => {
                format!("is denied: rule {} drops all its frames", self.rules[0].name)
            }
            State::Denied => "is denied: all its frames are dropped".into(),
            State::Banned => "is banned, but only from what the banning rule takes".into(),
            State::Limited if self.lost() == 0 && self.may_have_lost_more() => {
                "is under the limits below, and may have lost packets to them".into()
            }
            State::Limited => format!(
                "is under the limits below, and has lost {} to them so far",
                counted(HumanCount(self.lost()), "packet", "packets")
            ),
            State::Unlimited => "meets no limit".into(),
        }
    }

    fn write_advice(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // In a flood, it may be losing frames that are not on record.
        let is_unharmed = self.state == State::Limited
            && self.lost() == 0
            && !self.may_have_lost_more()
            && !self.rules.iter().any(|it| it.total_reached || it.rule.suspended);
        let is_held = self.state == State::Limited && !is_unharmed;
        match self.free.as_ref().filter(|_| !is_unharmed) {
            None if is_held && self.rules.last().is_none_or(|it| it.subscriber.is_none()) => {
                writeln!(
                    f,
                    "\nIt is limited as a destination. To ease that, {}.",
                    self.gentler_mend()
                )
            }
            None if is_held => {
                writeln!(
                    f,
                    "\nIt is a subscriber, and drops are how it is held to its rule. It needs no freeing."
                )
            }
            None => writeln!(f, "\nIt needs no freeing."),
            Some(Release::Undoing(command)) => writeln!(f, "\nTo free it:\n  {command}"),
            Some(Release::Exempting(command)) => {
                let lead = match self.state {
                    // A mend does not reset the counts.
                    State::Limited => "If its drops have grown when you ask again",
                    _ => "To free it",
                };
                let mend = self.gentler_mend();
                writeln!(f, "\n{lead}, {mend}.\nOr lift all of its limits for good:\n  {command}")
            }
        }
    }

    fn gentler_mend(&self) -> String {
        let limits = Vec::from_iter(self.live_records().flat_map(|record| {
            let name = |key: Key| format!("{} in rule {}", key.name(), record.counts.rule);
            record.suspects().into_iter().map(name)
        }));
        match self.state {
            State::Limited if !limits.is_empty() => format!("raise {}", limits.join(", or ")),
            _ if self.lists.is_empty() => "change the rule that takes its frames".into(),
            _ if self.lists.iter().any(|it| it.list.is_none()) => {
                "edit the policy file's deny".into()
            }
            _ => "remove the entries above, or split them around this address".into(),
        }
    }
}

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (interface, headline) = (self.interface.escape_debug(), self.headline());
        writeln!(f, "On {interface}, {} {headline}.\n", self.address)?;
        for Listing { entry, place, expires_in, .. } in &self.lists {
            match expires_in {
                Some(left) => writeln!(f, "{entry} is in {place} for {} more", time_left(*left))?,
                None => writeln!(f, "{entry} is in {place} until it is removed")?,
            }
        }
        for BanReport { source, rule, expires_in } in &self.bans {
            let (source, left) = (Shown(*source), time_left(*expires_in));
            writeln!(f, "{source} is banned by rule {rule} for {left} more")?;
        }
        for record in &self.sources {
            let when = if self.still_meets(&record.counts.rule) { "" } else { "Earlier, " };
            write!(f, "{when}{record}")?;
        }
        if self.sources.is_empty() {
            writeln!(f, "No frame from it is on record")?;
        }
        writeln!(
            f,
            "\nUnless it is on allow or deny, a frame goes to the first of these that matches:"
        )?;
        // Thousands of rules may differ only by their destination.
        let (first, rest) = self.rules.split_at(self.rules.len().min(MOST_RULES));
        let (left_out, last) = rest.split_at(rest.len().saturating_sub(1));
        for (place, taker) in first.iter().chain(last).enumerate() {
            if place == MOST_RULES && !left_out.is_empty() {
                writeln!(f, "\n# {} more, which --json lists", left_out.len())?;
            }
            write!(f, "\n{taker}")?;
        }
        self.write_advice(f)
    }
}
