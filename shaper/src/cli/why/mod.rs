mod subscriber;
mod text;

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, bail};
use clap::Args;
use ipnet::IpNet;
use serde::Serialize;
use shaper_common::abi::{Direction, Verdict};

use self::subscriber::{Subscriber, is_recent};
use super::flags::Interface;
use super::overlaps::{Cover, covers};
use crate::compile::rules_for;
use crate::error::{invalid, shell_word, suggestion};
use crate::kernel::{Attachment, clock};
use crate::policy::lists::Action;
use crate::policy::prefix::{Prefixes, Shown};
use crate::policy::{Key, Per, Rule, rule_name};
use crate::report::{BanReport, Reasons, Report, SourceReport, seconds};
use crate::serve::{Usage, usage_of};

/// Say what happens to one address or rule now, and how to free it
#[derive(Args)]
pub struct Why {
    #[command(flatten)]
    interface: Interface,
    /// An IPv4 or IPv6 address, or a rule's name
    #[arg(value_name = "ADDRESS")]
    subject: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Allowed,
    Denied,
    Banned,
    Limited,
    Unlimited,
}

#[derive(Serialize)]
struct Explanation<'a> {
    interface: String,
    address: IpAddr,
    state: State,
    lists: Vec<Listing>,
    bans: Vec<BanReport>,
    rules: Vec<Taker<'a>>,
    sources: Vec<Record>,
    free: Option<Release>,
}

/// The command that frees an address.
#[derive(Serialize)]
#[serde(untagged)]
enum Release {
    /// It undoes what holds the address, and no more.
    Undoing(String),
    /// It also lifts all of the address's limits.
    Exempting(String),
}

#[derive(Serialize)]
struct Listing {
    action: String,
    /// Empty for the nameless list of commands, and null for the policy's own.
    list: Option<String>,
    entry: String,
    expires_in: Option<f64>,
    #[serde(skip)]
    place: String,
}

#[derive(Serialize)]
struct Taker<'a> {
    name: &'a str,
    fields: BTreeMap<&'static str, Vec<String>>,
    total_reached: bool,
    #[serde(flatten)]
    subscriber: Option<Subscriber>,
    #[serde(skip)]
    rule: &'a Rule,
    /// The packets that it has dropped and that are on no source's record, since it does not count by source.
    #[serde(skip)]
    pooled_drops: u64,
}

impl<'a> Taker<'a> {
    fn of(
        (name, rule): (&'a str, &'a Rule),
        (attachment, report, usage): (&Attachment, &Report, Option<&Usage>),
    ) -> Self {
        let (counted, now) = (report.rules.iter().find(|it| it.name == name), clock::now());
        let is_at_own_rate = Direction::BOTH.map(|way| {
            let reasons = counted.map(|it| it.going(way).counts.drop_reasons).unwrap_or_default();
            reasons.get(Verdict::SourceRate) + reasons.get(Verdict::QueueFull) > 0
                && report
                    .sources
                    .iter()
                    .any(|it| it.rule == name && is_recent(it.going(way).dropped_at, now))
        });
        let is_subscriber = rule.has_links()
            || rule.quota.is_some()
            || rule.suspended
            || (rule.shared && !rule.counted_prefixes().is_empty());
        Self {
            name,
            rule,
            pooled_drops: counted
                .filter(|_| rule.per != Per::Source && !rule.shared)
                .map_or(0, |it| it.incoming.counts.dropped.packets),
            fields: rule.fields().map(|(key, texts)| (key.name(), texts)).collect(),
            total_reached: counted.is_some_and(|it| it.incoming.total_reached == Some(true)),
            subscriber: is_subscriber.then(|| {
                Subscriber::of((name, rule), (attachment.current(), report, usage), is_at_own_rate)
            }),
        }
    }
}

#[derive(Serialize)]
struct Record {
    #[serde(flatten)]
    counts: SourceReport,
    standing: &'static str,
    /// Seconds; null if none is on record.
    last_drop_ago: Option<f64>,
    /// Those of its rule, for all sources together. The program keeps none for each.
    #[serde(skip)]
    reasons: [Reasons; 2],
    #[serde(skip)]
    is_total_reached: bool,
    #[serde(skip)]
    is_shared: bool,
}

impl Why {
    pub fn run(self) -> Result<()> {
        let attachment = Attachment::open_deciding(&self.interface.name)?;
        let Ok(address) = self.subject.parse::<IpAddr>() else {
            return self.explain_rule(&attachment);
        };
        let explanation = explain(&attachment, address.to_canonical())?;
        match self.json {
            true => Ok(out!("{}\n", serde_json::to_string(&explanation)?)?),
            false => Ok(out!("{explanation}")?),
        }
    }

    fn explain_rule(&self, attachment: &Attachment) -> Result<()> {
        let (rules, name) = (&attachment.current().rules, rule_name(&self.subject)?);
        let Some(rule) = rules.get(&name) else {
            let mend = suggestion(&name, &Vec::from_iter(rules.keys().map(String::as_str)));
            bail!(invalid!(
                "{name} is an invalid IP address, and no rule's name: give one address, or for a rule {mend}"
            ));
        };
        let report = match rule.counted_prefixes() {
            prefixes if (1..=64).contains(&prefixes.len()) => {
                attachment.store.report_within(prefixes)?
            }
            _ => attachment.store.report(1000)?,
        };
        let taker = Taker::of((&name, rule), (attachment, &report, usage_of(attachment)?.as_ref()));
        Ok(match self.json {
            true => out!(
                "{}\n",
                serde_json::json!({ "interface": attachment.name(), "rules": [taker] })
            ),
            false => out!("{taker}"),
        }?)
    }
}

fn explain(attachment: &Attachment, address: IpAddr) -> Result<Explanation<'_>> {
    let (stored, now) = (attachment.current(), clock::now());
    let host: Prefixes = [IpNet::from(address)].into_iter().collect();
    let allowing = covers(stored, &host, Action::Allow)?;
    let denying = covers(stored, &host, Action::Deny)?;
    let report = attachment.store.report_within(&host)?;
    let usage = usage_of(attachment).unwrap_or_default();
    let taker = |rule| Taker::of(rule, (attachment, &report, usage.as_ref()));
    let rules: Vec<_> = rules_for(&stored.rules, address).into_iter().map(taker).collect();
    // A wider source may be banned by a rule that this address never meets, or by one that only counts.
    let is_enforced =
        |ban: &BanReport| rules.iter().any(|it| it.name == ban.rule && !it.rule.monitor);
    let is_banned = report.bans.iter().any(is_enforced);
    let is_dropped = rules.first().is_some_and(|Taker { rule, .. }| {
        rule.is_drop
            && !rule.monitor
            && rule.fields().all(|(key, _)| matches!(key, Key::Source | Key::Except | Key::Drop))
    });
    let state = match () {
        () if attachment.store.mode().is_none() => State::Unlimited,
        () if !allowing.is_empty() => State::Allowed,
        () if !denying.is_empty() => State::Denied,
        () if is_dropped => State::Denied,
        () if is_banned => State::Banned,
        () if rules.iter().any(|taker| taker.rule.is_limited()) => State::Limited,
        () => State::Unlimited,
    };
    let link = &shell_word(&attachment.name());
    let exempt = || Release::Exempting(format!("shaper allow {link} {address}"));
    let suspended = rules.last().filter(|it| it.rule.suspended && !it.rule.monitor);
    // The lists go by a frame's source.
    let is_target = report.sources.iter().any(|it| it.per == Per::Destination.name());
    let free = match (state, &denying[..]) {
        (State::Allowed | State::Unlimited, _) => None,
        (State::Limited, _) if let Some(taker) = suspended => Some(Release::Undoing(format!(
            "shaper set {link} --rule {} --suspended=false",
            shell_word(taker.name)
        ))),
        (State::Limited, _) if is_target => None,
        (State::Limited, _) if rules.last().is_some_and(|it| it.subscriber.is_some()) => None,
        (State::Banned, _) => Some(Release::Undoing(format!("shaper unban {link} {address}"))),
        (_, [only]) if !is_banned && !is_dropped => {
            Some(removal(only, link).map_or_else(exempt, Release::Undoing))
        }
        _ => Some(exempt()),
    };
    let listing = |cover: Cover| Listing {
        place: cover.place(),
        action: cover.action.to_string(),
        entry: Shown(cover.entry).to_string(),
        expires_in: cover.until.map(|until| seconds(until.0.saturating_sub(now.0))),
        list: cover.list,
    };
    let record = |counts: SourceReport| {
        let rule = report.rules.iter().find(|it| it.name == counts.rule);
        Record {
            standing: counts.standing.name(),
            last_drop_ago: counts
                .incoming
                .dropped_at
                .max(counts.out.dropped_at)
                .map(|at| seconds(now.0.saturating_sub(at.0))),
            reasons: rule.map_or_else(Default::default, |it| {
                [it.incoming.counts.drop_reasons, it.out.counts.drop_reasons]
            }),
            is_total_reached: rule.is_some_and(|it| it.incoming.total_reached == Some(true)),
            is_shared: stored.rules.get(counts.rule.as_str()).is_some_and(|it| it.shared),
            counts,
        }
    };
    Ok(Explanation {
        interface: attachment.name(),
        address,
        state,
        lists: allowing.into_iter().chain(denying).map(listing).collect(),
        bans: report.bans,
        rules,
        sources: report.sources.into_iter().map(record).collect(),
        free,
    })
}

/// The command that removes an entry, if that frees no other address and no file brings it back.
fn removal(cover: &Cover, link: &str) -> Option<String> {
    let list = cover.list.as_deref()?;
    let flag = if list.is_empty() { String::new() } else { format!(" --list {list}") };
    (cover.entry.prefix_len() == cover.entry.max_prefix_len())
        .then(|| format!("shaper deny {link} {}{flag} --remove", Shown(cover.entry)))
}
