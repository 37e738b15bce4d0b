//! What `why` says of a rule that has a plan, a group or a quota.

use std::fmt;

use indicatif::DecimalBytes;
use serde::Serialize;
use shaper_common::abi::{Direction, Nanos, Verdict};

use crate::cli::usage::RuleUsage;
use crate::kernel::StoredPolicy;
use crate::policy::{Key, Kind, Rule, ancestors};
use crate::report::Report;
use crate::serve::Usage;

#[derive(Serialize)]
pub(super) struct Subscriber {
    plan: Option<String>,
    /// The nearest first.
    groups: Vec<Group>,
    usage: Option<RuleUsage>,
    /// The limit that holds its frames back now; null if none does.
    binding: Option<String>,
    out_binding: Option<String>,
}

#[derive(Serialize)]
struct Group {
    name: String,
    total_reached: bool,
    out_total_reached: bool,
}

impl Subscriber {
    /// `is_at_own_rate` says for each direction whether one of its sources has just been held to that.
    pub fn of(
        (name, rule): (&str, &Rule),
        (stored, report, usage): (&StoredPolicy, &Report, Option<&Usage>),
        is_at_own_rate: [bool; 2],
    ) -> Self {
        let above = ancestors(stored.rules.of(Kind::Group), rule).filter_map(|(name, group)| {
            Some((report.groups.iter().find(|it| it.name == name)?, group))
        });
        let above = Vec::from_iter(above);
        let is_over = rule.quota.is_some() && stored.notes.over_quota.contains(name);
        let said = |rule: &Rule, key: Key| format!("{key} {}", rule.get(key).join(" and "));
        let [binding, out_binding] = Direction::BOTH.map(|way| {
            let (own, total) =
                way.pick([(Key::Rate, Key::TotalRate), (Key::OutRate, Key::OutTotalRate)]);
            let counted = report.rules.iter().find(|it| it.name == name).map(|it| it.going(way));
            let is_held = counted
                .is_some_and(|it| it.counts.drop_reasons.get(Verdict::GroupRate) > 0)
                || !way.pick(is_at_own_rate);
            let full = above.iter().find(|(counted, _)| is_held && counted.is_full(way));
            Some(match full {
                _ if rule.monitor => return None,
                _ if rule.suspended => "it is suspended".into(),
                _ if is_over && rule.over_quota.is_none() => {
                    "its quota is used up: wait for the next period, or set --quota or --over-quota"
                        .into()
                }
                _ if is_over => {
                    format!("its quota is used up, and it has {}", said(rule, Key::OverQuota))
                }
                _ if counted.is_some_and(|it| it.total_reached == Some(true)) => {
                    format!("its own {}", said(rule, total))
                }
                Some((counted, group)) => format!(
                    "its share of the group {}, which is at its {}",
                    counted.name,
                    said(group, total)
                ),
                None if way.pick(is_at_own_rate) => format!("its own {}", said(rule, own)),
                None => return None,
            })
        });
        let groups = above.iter().map(|(it, _)| Group {
            name: it.name.clone(),
            total_reached: it.is_full(Direction::In),
            out_total_reached: it.is_full(Direction::Out),
        });
        let usage = usage.map(|usage| RuleUsage::of(usage, name, rule));
        Self { plan: rule.plan.clone(), groups: groups.collect(), usage, binding, out_binding }
    }
}

/// As comments under its rule.
impl fmt::Display for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.groups.is_empty() {
            let group = |it: &Group| {
                format!(
                    "{}{}",
                    it.name,
                    if it.total_reached || it.out_total_reached { " (full)" } else { "" }
                )
            };
            writeln!(
                f,
                "# groups: {}",
                Vec::from_iter(self.groups.iter().map(group)).join(", within ")
            )?;
        }
        if let Some(RuleUsage { bytes, out_bytes, quota, since, .. }) = &self.usage {
            let quota = quota.map(|it| format!(" of {}", DecimalBytes(it))).unwrap_or_default();
            writeln!(f, "# usage since {since}: {}{quota}", DecimalBytes(bytes + out_bytes))?;
        }
        let both = [("coming in", &self.binding), ("going out", &self.out_binding)];
        both.iter().try_for_each(|(way, it)| {
            it.iter().try_for_each(|it| writeln!(f, "# what binds now, {way}: {it}"))
        })
    }
}

/// Whether a moment lies within the last two seconds.
pub(super) fn is_recent(moment: Option<Nanos>, now: Nanos) -> bool {
    moment.is_some_and(|it| now < it.plus(2_000_000_000))
}
