use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use anyhow::Result;
use clap::Args;
use ipnet::IpNet;
use serde::Serialize;

use super::flags::Interface;
use super::overlaps::{Cover, covers};
use crate::compile::rules_for;
use crate::kernel::{Attachment, clock};
use crate::policy::lists::Action;
use crate::policy::prefix::{Prefixes, Shown};
use crate::policy::{Key, Rule, describe};
use crate::report::text::{owner, time_left};
use crate::report::{BanReport, SourceCounts, SourceReport, seconds};

const MOST_RULES: usize = 65;

/// Say what happens to one address now, and how to free it
#[derive(Args)]
pub struct Why {
    #[command(flatten)]
    interface: Interface,
    /// An IPv4 or IPv6 address
    address: IpAddr,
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
    interface: &'a str,
    address: IpAddr,
    state: State,
    lists: Vec<Listing>,
    bans: Vec<BanReport>,
    rules: Vec<Taker<'a>>,
    sources: Vec<Account>,
    /// The command that frees the address.
    free: Option<String>,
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
    #[serde(skip)]
    rule: &'a Rule,
}

#[derive(Serialize)]
struct Account {
    #[serde(flatten)]
    counts: SourceReport,
    standing: &'static str,
}

impl Why {
    pub fn run(self) -> Result<()> {
        let attachment = Attachment::open_deciding(&self.interface.name)?;
        let explanation = explain(&attachment, self.address.to_canonical())?;
        match self.json {
            true => Ok(out!("{}\n", serde_json::to_string(&explanation)?)?),
            false => Ok(out!("{explanation}")?),
        }
    }
}

fn explain(attachment: &Attachment, address: IpAddr) -> Result<Explanation<'_>> {
    let (stored, now) = (attachment.current(), clock::now());
    let host: Prefixes = [IpNet::from(address)].into_iter().collect();
    let allowing = covers(stored, &host, Action::Allow)?;
    let denying = covers(stored, &host, Action::Deny)?;
    let report = attachment.store.report_within(&host)?;
    let taker = |(name, rule): (_, _)| Taker {
        name,
        rule,
        fields: Rule::fields(rule).map(|(key, texts)| (key.name(), texts)).collect(),
        total_reached: report
            .rules
            .iter()
            .any(|counted| counted.name == name && counted.incoming.total_reached == Some(true)),
    };
    let rules: Vec<_> = rules_for(&stored.rules, address).into_iter().map(taker).collect();
    // A wider source may be banned by a rule that this address never meets, or by one that only counts.
    let is_enforced =
        |ban: &BanReport| rules.iter().any(|it| it.name == ban.rule && !it.rule.monitor);
    let is_banned = report.bans.iter().any(is_enforced);
    let is_dropped = rules.first().is_some_and(|Taker { rule, .. }| {
        rule.is_drop
            && !rule.monitor
            && rule.fields().all(|(key, _)| matches!(key, Key::Source | Key::Drop))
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
    let link = &attachment.link;
    let exempt = || format!("shaper allow {link} {address}");
    let free = match (state, &denying[..]) {
        (State::Allowed | State::Unlimited, _) => None,
        (State::Banned, _) => Some(format!("shaper unban {link} {address}")),
        (_, [only]) if !is_banned && !is_dropped => {
            Some(removal(only, link).unwrap_or_else(exempt))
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
    let account = |counts: SourceReport| Account { standing: counts.standing.name(), counts };
    Ok(Explanation {
        interface: &link.name,
        address,
        state,
        lists: allowing.into_iter().chain(denying).map(listing).collect(),
        bans: report.bans,
        rules,
        sources: report.sources.into_iter().map(account).collect(),
        free,
    })
}

/// The command that removes an entry, if that frees no other address and no file brings it back.
fn removal(cover: &Cover, link: impl fmt::Display) -> Option<String> {
    let list = cover.list.as_deref()?;
    let flag = if list.is_empty() { String::new() } else { format!(" --list {list}") };
    (cover.entry.prefix_len() == cover.entry.max_prefix_len())
        .then(|| format!("shaper deny {link} {}{flag} --remove", Shown(cover.entry)))
}

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let state = match self.state {
            State::Allowed => "is allowed: no list, ban or limit holds it back",
            State::Denied => "is denied: all its frames are dropped",
            State::Banned => "is banned",
            State::Limited => "passes within the limits below",
            State::Unlimited => "meets no limit",
        };
        writeln!(f, "On {}, {} {state}.\n", self.interface.escape_debug(), self.address)?;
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
        for Account { counts, standing } in &self.sources {
            let outcome = |it: &SourceCounts| {
                let spared = match it.would_drop.packets {
                    0 => String::new(),
                    spared => format!(", {spared} would have been"),
                };
                format!(
                    "{} packets passed, {} dropped{spared}",
                    it.passed.packets, it.dropped.packets
                )
            };
            let SourceReport { rule, incoming, out, .. } = counts;
            // Standing gives a turn at a total, and the lists have none.
            let standing = if ["allow", "deny"].contains(&&**rule) { "counted" } else { standing };
            write!(f, "{} is {standing} under {rule}: {}", owner(counts), outcome(incoming))?;
            match out.passed.packets + out.dropped.packets {
                0 => writeln!(f)?,
                _ => writeln!(f, "; going out, {}", outcome(out))?,
            }
        }
        if self.sources.is_empty() {
            writeln!(f, "No frame from it is on record, so its standing is new")?;
        }
        writeln!(f, "\nA frame that no list holds goes to the first of these that matches it:")?;
        // Thousands of rules may differ only by their destination.
        let (first, rest) = self.rules.split_at(self.rules.len().min(MOST_RULES));
        let (left_out, last) = rest.split_at(rest.len().saturating_sub(1));
        for (place, Taker { name, rule, total_reached, .. }) in first.iter().chain(last).enumerate()
        {
            if place == MOST_RULES && !left_out.is_empty() {
                writeln!(f, "\n# {} more, which --json lists", left_out.len())?;
            }
            write!(f, "\n{}", describe(name, rule))?;
            if *total_reached {
                writeln!(f, "# its total is being reached: established sources come first")?;
            }
        }
        match &self.free {
            Some(command) => writeln!(f, "\nTo free it:\n  {command}"),
            None => writeln!(f, "\nIt needs no freeing."),
        }
    }
}
