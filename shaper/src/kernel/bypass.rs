//! Ways round an interface, on which frames meet none of its hooks.

use std::fs;

use anyhow::{Result, bail};

use super::sys::link::Link;
use super::sys::nftables;

pub struct Bypass {
    pub subject: &'static str,
    pub text: String,
    pub mend: String,
}

/// Fails if a limit on `link` would not hold. What is already on a bond's member is left to `doctor`,
/// since the other members may have limits of their own.
pub(super) fn refuse(link: &Link, is_first_attachment: bool, set: &[Link]) -> Result<()> {
    let beside = if is_first_attachment { by_other_members(link, set)? } else { None };
    match by_flowtables(link)?.into_iter().chain(beside).next() {
        Some(Bypass { text, mend, .. }) => bail!("{text}: {mend}"),
        None => Ok(()),
    }
}

/// Those of its own `set` are no way round.
pub fn by_other_members(link: &Link, set: &[Link]) -> Result<Option<Bypass>> {
    let controller = link.controller.map(Link::with_index).transpose()?.flatten();
    let Some(bond) = controller.filter(|it| matches!(it.kind.as_deref(), Some("bond" | "team")))
    else {
        return Ok(None);
    };
    let other = bond
        .members()?
        .into_iter()
        .find(|member| set.iter().chain([link]).all(|it| it.index != member.index));
    Ok(other.map(|other| Bypass {
        subject: "bond",
        text: format!(
            "{link} is a member of the bond {bond}, whose frames also come through {other}"
        ),
        mend: format!("attach to the bond, with `shaper attach {bond}`"),
    }))
}

/// A flowtable forwards a connection's frames straight from the ingress hook of its own devices.
pub fn by_flowtables(link: &Link) -> Result<Vec<Bypass>> {
    let flowtables = nftables::flowtables()?;
    let lower = if flowtables.is_empty() { Vec::new() } else { beneath(link)? };
    let bypass = |flowtable: nftables::Flowtable| {
        let title = &flowtable.title;
        let (text, mend) = if let Some(port) = lower.iter().find(|it| flowtable.has(it)) {
            (
                format!(
                    "the flowtable {title} takes frames from {port}, so they never reach {link}"
                ),
                format!("list {link} in its devices in place of {port}, or attach to {port}"),
            )
        } else if flowtable.is_in_hardware && flowtable.has(link) {
            (
                format!("the flowtable {title} has {link} forward frames in hardware, unseen"),
                "remove its `flags offload`".to_owned(),
            )
        } else {
            return None;
        };
        Some(Bypass { subject: "flowtable", text, mend })
    };
    Ok(flowtables.into_iter().filter_map(bypass).collect())
}

/// The devices under this one, as far down as a flowtable sees through them.
fn beneath(link: &Link) -> Result<Vec<Link>> {
    let (all, mut found, mut next) = (Link::all()?, Vec::new(), vec![link.clone()]);
    // Netlink does not say which device a PPPoE session runs on, and this not which one it makes.
    let sessions = fs::read_to_string("/proc/thread-self/net/pppoe").unwrap_or_default();
    let has_session = |lower: &Link| {
        sessions.lines().skip(1).any(|it| it.split_whitespace().last() == Some(&lower.name))
    };
    while let Some(upper) = next.pop() {
        let lower = all.iter().filter(|lower| match upper.kind.as_deref() {
            Some("bridge" | "vlan" | "bond" | "team") => upper.is_on(lower),
            Some("ppp") => has_session(lower),
            _ => false,
        });
        next.extend(lower.clone().cloned());
        found.extend(lower.cloned());
    }
    Ok(found)
}
