//! Refuses a change that would cut off the SSH session that it is typed in.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use shaper_common::abi::{Direction, Unit};
use shaper_common::packet::TcpFlags;

use crate::compile::rules_for;
use crate::error::{invalid, shell_word};
use crate::kernel::link::Link;
use crate::kernel::process::{self, SshSession};
use crate::kernel::{Change, StoredPolicy, route};
use crate::policy::lists::{Action, Covering};
use crate::policy::prefix::Shown;
use crate::policy::{Kind, Rule, Rules, ancestors};

/// An SSH session whose frames may come in through an interface.
pub struct Session {
    ends: SshSession,
    /// Those of an attachment that may carry it.
    links: Vec<Link>,
    /// The flags that overrule a refusal, in words.
    overruling: &'static str,
}

/// What would cut the session off, and whether it does so at once or when an `allow` entry lapses.
type Causes = BTreeSet<(String, bool)>;

impl Session {
    pub fn through(mut links: Vec<Link>, overruling: &'static str) -> Option<Self> {
        let ends = process::ssh_session()?;
        links.retain(|link| {
            let is_elsewhere = |address| is_elsewhere(address, link).unwrap_or(false);
            // What comes in need not take the way of what goes out, so both ends must be elsewhere.
            !is_elsewhere(ends.client) || !ends.server.is_none_or(is_elsewhere)
        });
        (!links.is_empty()).then_some(Self { ends, links, overruling })
    }

    /// Hands a change on, unless there is a session that it cuts off.
    pub fn spare(session: Option<&Self>, stored: &StoredPolicy, change: Change) -> Result<Change> {
        session.map_or(Ok(()), |session| session.check(stored, &change)).map(|()| change)
    }

    /// What was in force already is not this change's doing.
    pub fn check(&self, stored: &StoredPolicy, change: &Change) -> Result<()> {
        let causes = |change: &Change| {
            let entries = change.entries_covering(stored, self.ends.client)?;
            anyhow::Ok(self.causes(change.rules.as_ref().unwrap_or(&stored.rules), &entries))
        };
        let after = causes(change)?;
        if after.is_empty() {
            return Ok(());
        }
        self.refuse(&(&after - &causes(&Change::default())?))
    }

    fn refuse(&self, causes: &Causes) -> Result<()> {
        let Some((cause, _)) = causes.first() else { return Ok(()) };
        let (Self { links, overruling, .. }, client) = (self, self.ends.client);
        Err(invalid!(
            "{cause} would cut off {client}, the client of this SSH session: allow that first, as with `shaper allow {} {client}`, or {overruling}",
            shell_word(&links[0].name)
        ))
    }

    fn causes(&self, rules: &Rules, entries: &[Covering]) -> Causes {
        let of = |action| entries.iter().filter(move |it| it.action == action);
        if of(Action::Allow).any(|it| it.lasts) {
            return Causes::new();
        }
        let denials = of(Action::Deny).map(|it| format!("denying {}", Shown(it.entry)));
        let dropping = rules.iter().filter(|(_, rule)| rule.is_drop && self.may_take(rule));
        let names = dropping.map(|(name, _)| name.as_str()).chain(self.starving(rules));
        let times: &[bool] =
            if of(Action::Allow).next().is_some() { &[false] } else { &[false, true] };
        let causes = denials.chain(names.map(|name| format!("rule {name}")));
        causes.flat_map(|cause| times.iter().map(move |&is_now| (cause.clone(), is_now))).collect()
    }

    /// Whether it acts on frames of this session, or on the start of its client's next one.
    fn may_take(&self, rule: &Rule) -> bool {
        let SshSession { client, client_port, server, server_port } = self.ends;
        let has = |prefixes: &[IpNet], address: IpAddr| {
            prefixes.is_empty() || prefixes.iter().any(|prefix| prefix.contains(&address))
        };
        let flags = [TcpFlags::SYN, TcpFlags::ACK, TcpFlags::ACK | TcpFlags::PSH];
        !rule.monitor
            && self.links.iter().any(|link| rule.interface.admit(&link.name))
            && rule.port.admit(server_port)
            && rule.source_port.admit(client_port)
            && flags.into_iter().any(|flags| rule.takes_tcp(flags))
            && has(&rule.source, client)
            && !rule.excepts(client)
            && server.is_none_or(|server| has(&rule.destination, server))
    }

    /// The rule that takes the session, if that leaves it under a packet a second. A limit that was
    /// meant for new connections does so when its `syn` is left out.
    fn starving<'r>(&self, rules: &'r Rules) -> Option<&'r str> {
        let takes_session = |rule: &Rule| {
            !rule.is_drop && rule.details.count() == 0 && !rule.syn && self.may_take(rule)
        };
        let is_starved = |rule: &Rule| {
            is_slow(rule) || ancestors(rules.of(Kind::Group), rule).any(|(_, group)| is_slow(group))
        };
        // Ranking thousands of rules takes far longer than this look at each.
        rules.values().find(|rule| is_starved(rule) && takes_session(rule))?;
        let taker =
            rules_for(rules, self.ends.client).into_iter().find(|(_, it)| takes_session(it));
        taker.filter(|(_, rule)| is_starved(rule)).map(|(name, _)| name)
    }
}

/// Whether a rule or a group has a rate of under a packet a second, or is suspended.
pub fn is_slow(rule: &Rule) -> bool {
    let both = Direction::BOTH.into_iter().flat_map(|way| [rule.rate(way), rule.total_rate(way)]);
    let mut rates = both.chain([&rule.subnet_rate]).filter_map(|it| it.get(Unit::Packets));
    rule.suspended || rates.any(|rate| rate.nanoseconds_for(1.0) > 1e9)
}

/// Whether an address is reached through other devices alone. What lies beneath a tunnel or PPP, and
/// what lies above a switch's port, cannot always be told.
fn is_elsewhere(address: IpAddr, link: &Link) -> Result<bool> {
    let devices = route::devices_to(address)?;
    for &index in &devices {
        let is_plain = Link::with_index(index)?.is_some_and(|device| device.has_ethernet_header);
        if !is_plain || link.carries(index)? {
            return Ok(false);
        }
    }
    Ok(!devices.is_empty() && link.controller.is_none())
}
