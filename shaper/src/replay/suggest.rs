//! `--suggest`: what limit would leave this capture's ordinary sources alone?

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use shaper_common::abi::RuleId;
use shaper_common::packet::TcpFlags;

use super::engine::Judged;
use crate::policy::prefix::Shown;
use crate::policy::{DEFAULT, Edits, Key, Policy, Rule, counted};
use crate::report::text::table;

/// Keeps memory bounded under a flood of forged sources.
const MOST_SOURCES: usize = 1 << 18;

/// Sources stand out if they are a minority, each at least this fast…
const LEAST_FLOOD_PPS: u64 = 50;
/// …and this many times faster than any of the others.
const GAP: u64 = 10;
const MOST_NAMED: usize = 10;

/// A source's busiest second, in packets and in bytes.
struct Peak {
    source: IpNet,
    rule: RuleId,
    second: u64,
    current: [u64; 2],
    most: [u64; 2],
}

#[derive(Default)]
pub struct Peaks {
    sources: HashMap<(RuleId, IpNet), Peak>,
    names: BTreeMap<RuleId, String>,
    has_overflowed: bool,
}

impl Peaks {
    pub fn note(&mut self, judged: &Judged) {
        let (frame, rule, second) = (judged.frame, judged.outcome.rule, judged.elapsed.as_secs());
        if [RuleId::ALLOW, RuleId::DENY, RuleId::LINK].contains(&rule) || judged.is_under_drop() {
            return;
        }
        let key = (rule, judged.source().unwrap_or_default());
        if !self.sources.contains_key(&key) {
            if self.sources.len() == MOST_SOURCES {
                self.forget_slower_half();
            }
            self.names.entry(rule).or_insert_with(|| judged.rule().to_owned());
        }
        let new = || Peak { source: key.1, rule, second, current: [0; 2], most: [0; 2] };
        let peak = self.sources.entry(key).or_insert_with(new);
        if peak.second != second {
            (peak.second, peak.current) = (second, [0; 2]);
        }
        peak.current = [0, 1].map(|unit| peak.current[unit] + frame.size[unit]);
        peak.most = [0, 1].map(|unit| peak.most[unit].max(peak.current[unit]));
    }

    /// The limit depends on the faster sources alone.
    fn forget_slower_half(&mut self) {
        let mut ranks: Vec<_> =
            self.sources.iter().map(|(&key, peak)| (peak.most[0], key)).collect();
        let median = *ranks.select_nth_unstable(MOST_SOURCES / 2).1;
        self.sources.retain(|&key, peak| (peak.most[0], key) >= median);
        self.has_overflowed = true;
    }

    /// A policy file: `policy` with new limits on each rule that took a frame, and the evidence.
    pub fn suggest(&self, policy: &Policy) -> Result<String> {
        ensure!(
            !self.sources.is_empty(),
            "the capture has no IP frames that a rule takes, so there is nothing to go by"
        );
        let mut by_rule: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.sources
            .values()
            .for_each(|peak| by_rule.entry(&self.names[&peak.rule]).or_default().push(peak));
        // Beside other rules, it takes all that nobody asked about, such as SSH.
        if policy.rules.len() > 1 && !policy.rules[DEFAULT].is_limited() {
            by_rule.retain(|name, _| *name != DEFAULT);
        }
        let (mut policy, mut notes) = (policy.clone(), String::new());
        if by_rule.is_empty() {
            notes += "The rules that were given take no frame of this capture, and stay as they are.\n\n";
        }
        if self.has_overflowed {
            notes +=
                "The capture has too many sources to keep; the slowest are left out below.\n\n";
        }
        for (name, mut peaks) in by_rule {
            peaks.sort_by_key(|peak| (peak.most[0], peak.source));
            let (ordinary, floods) = peaks.split_at(first_flood(&peaks));
            // Any stretch of time touches at most two more seconds than it is long. So twice the
            // busiest second, as both rate and burst, is sure to pass every frame.
            let limit = round_up(2 * ordinary[ordinary.len() - 1].most[0]);
            let kept = |key: Key| {
                key.matches()
                    || matches!(
                        key,
                        Key::PassReplies
                            | Key::Per
                            | Key::Ipv4Prefix
                            | Key::Ipv6Prefix
                            | Key::Shared
                    )
            };
            let mut edits = Edits::default();
            Key::ALL
                .iter()
                .filter(|key| !kept(**key))
                .try_for_each(|&key| edits.set(key, &["none"]).map(drop))?;
            edits.set(Key::Rate, &[format!("{limit}pps")])?;
            edits.set(Key::Burst, &[limit.to_string()])?;
            if takes_downloads(&policy.rules[name]) {
                edits.set(Key::PassReplies, &["true"])?;
            }
            policy.rules.edit(&crate::policy::Item::rule(name), &edits)?;
            explain(&mut notes, name, &peaks, floods)?;
        }
        let notes: String =
            notes.lines().map(|line| format!("# {line}").trim_end().to_owned() + "\n").collect();
        Ok(notes
            + "# The limits are twice the busiest ordinary second, rounded up.\n\n"
            + &policy.to_string())
    }
}

/// Whether it takes what this machine fetches from anywhere, of which a capture says little.
fn takes_downloads(rule: &Rule) -> bool {
    rule.takes_tcp(TcpFlags::ACK) && rule.port.is_any() && rule.counted_prefixes().is_empty()
}

/// Where the sources that stand out begin, among those sorted by their peaks.
fn first_flood(peaks: &[&Peak]) -> usize {
    let stands_out = |&place: &usize| {
        peaks[place].most[0] >= LEAST_FLOOD_PPS.max(GAP * peaks[place - 1].most[0])
    };
    (peaks.len().div_ceil(2)..peaks.len()).find(stands_out).unwrap_or(peaks.len())
}

/// To 10, 20, 50, 100 and so on.
fn round_up(rate: u64) -> u64 {
    let steps = (1..9).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
    steps.into_iter().find(|&step| step >= rate).unwrap_or(1_000_000_000)
}

fn explain(notes: &mut String, name: &str, peaks: &[&Peak], floods: &[&Peak]) -> Result<()> {
    let percentiles = |unit: &str, value: fn(&Peak) -> u64| {
        let mut values: Vec<_> = peaks.iter().map(|peak| value(peak)).collect();
        values.sort_unstable();
        let cells = [500, 900, 990, 999, 1000]
            .map(|permille| values[(values.len() * permille).div_ceil(1000) - 1].to_string());
        [unit.to_owned()].into_iter().chain(cells).collect()
    };
    let rows = [
        percentiles("pps", |peak| peak.most[0]),
        percentiles("kbit/s", |peak| (peak.most[1] * 8).div_ceil(1000)),
    ];
    writeln!(
        notes,
        "Rule {name}: the peak rate, over one second, of {}",
        counted(peaks.len(), "source", "sources")
    )?;
    writeln!(notes, "{}", table(&["", "p50", "p90", "p99", "p99.9", "max"], 1, rows))?;
    for peak in floods.iter().rev().take(MOST_NAMED) {
        writeln!(
            notes,
            "{} stands out at {} pps, and would be limited.",
            Shown(peak.source),
            peak.most[0]
        )?;
    }
    if floods.len() > MOST_NAMED {
        writeln!(notes, "So would {} more.", floods.len() - MOST_NAMED)?;
    }
    Ok(writeln!(notes)?)
}
