//! Denied prefixes, and rules with `drop`, that cover an address that the operator depends on.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;

use crate::kernel::{Attachment, clock, process, route};
use crate::policy::lists::Action;
use crate::policy::prefix::{Prefixes, Shown};
use crate::policy::{Policy, Rule, Rules};
use shaper_common::packet::TcpFlags;

/// The warnings for prefixes that a command denies.
pub fn lockouts(attachment: &Attachment, denied: &Prefixes) -> Vec<String> {
    if denied.is_empty() {
        return Vec::new();
    }
    or_excuse(vital(attachment).and_then(|vital| find(attachment, &vital, denied, None)))
}

/// The same for a policy, which need not be in force yet.
pub fn policy_lockouts(attachment: &Attachment, policy: &Policy) -> Vec<String> {
    // The policy's `allow` may have been all that exempted an address from a `deny` command.
    let by_lists = vital(attachment).and_then(|vital| {
        let hosts = Vec::from_iter(vital.iter().map(|it| IpNet::from(it.0)));
        let lists = attachment.current().lists_around(&hosts, Action::Deny)?;
        let lasting = [&policy.deny].into_iter().chain(lists.commands[Action::Deny].values());
        find(attachment, &vital, &denials(attachment, &hosts, lasting)?, Some(&policy.allow))
    });
    let mut warnings = or_excuse(by_lists);
    warnings.extend(by_any_rule(attachment, &policy.rules, Some(&policy.allow)));
    warnings
}

/// The same for one rule of the policy in force.
pub fn rule_lockout(attachment: &Attachment, name: &str) -> Option<String> {
    by_rule(attachment, name, attachment.current().rules.get(name)?, None)
}

fn by_any_rule(
    attachment: &Attachment,
    rules: &Rules,
    allowed: Option<&Prefixes>,
) -> Option<String> {
    rules.iter().find_map(|(name, rule)| by_rule(attachment, name, rule, allowed))
}

fn by_rule(
    attachment: &Attachment,
    name: &str,
    rule: &Rule,
    allowed: Option<&Prefixes>,
) -> Option<String> {
    const SSH: u16 = 22;
    let drops_ssh = rule.is_drop
        && !rule.monitor
        && rule.port.admit(SSH)
        && rule.source_port.is_any()
        && [TcpFlags::SYN, TcpFlags::ACK].into_iter().any(|flag| rule.takes_tcp(flag));
    let (client, link) = (drops_ssh.then(process::ssh_client)??, &attachment.link);
    let is_covered = rule.source.is_empty() || rule.source.covering(&client.into()).is_some();
    (is_covered && !is_allowed(attachment, client, allowed).unwrap_or(false)).then(|| {
        format!(
            "rule {name} may drop what {client}, the client of this SSH session, sends to port {SSH}: `shaper allow {link} {client}` exempts it"
        )
    })
}

/// The same for `allow` entries that were removed, and may have been all that exempted an address.
pub fn exposures(attachment: &Attachment, removed: &Prefixes) -> Vec<String> {
    let by_lists = vital(attachment).and_then(|vital| {
        let mut exposed = Vec::from_iter(vital.iter().map(|it| IpNet::from(it.0)));
        exposed.retain(|host| removed.covering(host).is_some());
        if exposed.is_empty() {
            return Ok(Vec::new());
        }
        let lists = attachment.current().lists()?;
        let lasting = lists.of(Action::Deny).map(|(_, list)| list);
        find(attachment, &vital, &denials(attachment, &exposed, lasting)?, None)
    });
    let mut warnings = or_excuse(by_lists);
    if process::ssh_client().is_some_and(|client| removed.covering(&client.into()).is_some()) {
        warnings.extend(by_any_rule(attachment, &attachment.current().rules, None));
    }
    warnings
}

/// The entries that cover any of `hosts`, of the `lasting` deny lists and of those made with `--for`.
fn denials<'a>(
    attachment: &Attachment,
    hosts: &[IpNet],
    lasting: impl Iterator<Item = &'a Prefixes>,
) -> Result<Prefixes> {
    let (timed, now) = (attachment.current().timed()?, clock::now());
    let lasting = lasting.flat_map(|list| hosts.iter().filter_map(|host| list.covering(host)));
    let timed = timed[Action::Deny].values().flatten().filter(|(prefix, until)| {
        **until > now.0 && hosts.iter().any(|host| prefix.contains(host))
    });
    Ok(lasting.chain(timed.map(|(prefix, _)| *prefix)).collect())
}

/// The addresses that the operator depends on, and what each is.
fn vital(attachment: &Attachment) -> Result<Vec<(IpAddr, &'static str)>> {
    let client = process::ssh_client().map(|address| (address, "the client of this SSH session"));
    let gateways = route::gateways(&attachment.link)?.into_iter();
    Ok(client.into_iter().chain(gateways.map(|address| (address, "the default gateway"))).collect())
}

/// The change may be in force, so a failure to look is only one more warning.
fn or_excuse(warnings: Result<Vec<String>>) -> Vec<String> {
    warnings.unwrap_or_else(|error| {
        vec![format!("cannot check whether the default gateway is denied: {error:#}")]
    })
}

/// `allowed` stands in for the allow list of the policy in force.
fn find(
    attachment: &Attachment,
    vital: &[(IpAddr, &str)],
    denied: &Prefixes,
    allowed: Option<&Prefixes>,
) -> Result<Vec<String>> {
    let (link, mut warnings) = (&attachment.link, Vec::new());
    for &(address, role) in vital {
        if let Some(prefix) = denied.covering(&address.into())
            && !is_allowed(attachment, address, allowed)?
        {
            warnings.push(format!(
                "denying {} drops all that {address}, {role}, sends to {link}: `shaper allow {link} {address}` exempts it",
                Shown(prefix)
            ));
        }
    }
    Ok(warnings)
}

/// An entry that lapses does not count: the lock-out would only come later.
fn is_allowed(
    attachment: &Attachment,
    address: IpAddr,
    allowed: Option<&Prefixes>,
) -> Result<bool> {
    let (lists, address) = (attachment.current().lists()?, IpNet::from(address));
    let mut all =
        lists.commands[Action::Allow].values().chain([allowed.unwrap_or(&lists.policy.allow)]);
    Ok(all.any(|prefixes| prefixes.covering(&address).is_some()))
}
