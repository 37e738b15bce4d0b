use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use anyhow::Result;
use clap::Args;
use ipnet::IpNet;
use serde::Serialize;
use shaper_common::abi::Direction;

use super::flags::Interface;
use super::overlaps::{Cover, covers};
use crate::compile::rules_for;
use crate::kernel::{Attachment, clock};
use crate::policy::lists::Action;
use crate::policy::prefix::{Prefixes, Shown};
use crate::policy::{Key, Rule, counted, describe};
use crate::report::text::{owner, time_left};
use crate::report::{BanReport, Reasons, SourceCounts, SourceReport, seconds};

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
    /// Those of its rule, for all sources together. The program keeps none for each.
    #[serde(skip)]
    reasons: [Reasons; 2],
    #[serde(skip)]
    is_total_reached: bool,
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
    let account = |counts: SourceReport| {
        let rule = report.rules.iter().find(|it| it.name == counts.rule);
        Account {
            standing: counts.standing.name(),
            reasons: rule.map_or_else(Default::default, |it| {
                [it.incoming.counts.drop_reasons, it.out.counts.drop_reasons]
            }),
            is_total_reached: rule.is_some_and(|it| it.incoming.total_reached == Some(true)),
            counts,
        }
    };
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

impl Account {
    fn lost(&self) -> u64 {
        self.counts.incoming.dropped.packets + self.counts.out.dropped.packets
    }
}

impl fmt::Display for Account {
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
        for way in Direction::BOTH {
            if way.pick([incoming, out]).dropped.packets > 0 {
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

impl Explanation<'_> {
    /// Only what a rule that can still take its frames has dropped.
    fn lost(&self) -> u64 {
        let is_live = |it: &&Account| self.rules.iter().any(|rule| rule.name == it.counts.rule);
        self.sources.iter().filter(is_live).map(Account::lost).sum()
    }

    fn headline(&self) -> String {
        match self.state {
            State::Allowed => "is allowed: no list, ban or limit holds it back".into(),
            State::Denied => "is denied: all its frames are dropped".into(),
            State::Banned => "is banned, but only from what the banning rule takes".into(),
            State::Limited => format!(
                "is under the limits below, and has lost {} to them",
                counted(self.lost() as usize, "packet", "packets")
            ),
            State::Unlimited => "meets no limit".into(),
        }
    }

    fn write_advice(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // In a flood, it may be losing frames that are not on record.
        let is_unharmed = self.state == State::Limited
            && self.lost() == 0
            && !self.rules.iter().any(|rule| rule.total_reached);
        let Some(command) = self.free.as_ref().filter(|_| !is_unharmed) else {
            return writeln!(f, "\nIt needs no freeing.");
        };
        let gentler = match self.state {
            _ if !command.starts_with("shaper allow") => {
                return writeln!(f, "\nTo free it:\n  {command}");
            }
            State::Limited => "raise the limit",
            _ if self.lists.is_empty() => "change the rule",
            _ if self.lists.iter().any(|it| it.list.is_none()) => "edit the policy file's deny",
            _ => "remove the entries above",
        };
        writeln!(f, "\nTo free it, {gentler}. Or lift all of its limits for good:\n  {command}")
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
        self.sources.iter().try_for_each(|account| account.fmt(f))?;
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
        self.write_advice(f)
    }
}
