//! Other entries that keep a command from having the effect that its user expects.

use anyhow::Result;
use ipnet::IpNet;
use shaper_common::abi::Nanos;

use crate::error::shell_word;
use crate::kernel::link::Link;
use crate::kernel::{Attachment, StoredPolicy, clock};
use crate::policy::lists::{Action, ListEdit, list_name};
use crate::policy::prefix::{Prefixes, Shown};

/// Up to this many prefixes are named in an answer, and checked against the lists.
pub const MOST_NAMED: usize = 10;

/// An entry that covers the whole of a prefix.
pub struct Cover {
    prefix: IpNet,
    pub action: Action,
    /// None for the policy's own, and empty for that of commands with no `--list`.
    pub list: Option<String>,
    pub entry: IpNet,
    pub until: Option<Nanos>,
}

/// Every entry in force, lasting or timed, that covers one of a few prefixes.
pub fn covers(stored: &StoredPolicy, prefixes: &Prefixes, action: Action) -> Result<Vec<Cover>> {
    let (lists, timed, now) =
        (stored.lists_around(prefixes, action)?, stored.timed()?, clock::now());
    let mut covers = Vec::new();
    for &prefix in prefixes.iter() {
        for length in 0..=prefix.prefix_len() {
            let entry = IpNet::new_assert(prefix.addr(), length).trunc();
            let cover = |list: Option<&str>, until| Cover {
                prefix,
                action,
                list: list.map(Into::into),
                entry,
                until,
            };
            let lasting = lists.of(action).filter(|(_, list)| list.has(&entry));
            covers.extend(lasting.map(|(name, _)| cover(name, None)));
            covers.extend(timed[action].iter().filter_map(|(name, list)| {
                let until = Nanos(*list.get(&entry)?);
                (until > now).then(|| cover(Some(name), Some(until)))
            }));
        }
    }
    Ok(covers)
}

/// All that the list of an edit holds, lasting or timed.
fn contents(stored: &StoredPolicy, edit: &ListEdit) -> Result<Prefixes> {
    let (lists, timed, now) = (stored.lists()?, stored.timed()?, clock::now());
    let lasting =
        lists.commands[edit.action].get(&edit.list).into_iter().flat_map(|list| list.iter());
    let lapsing = timed[edit.action].get(&edit.list).into_iter().flatten();
    let lapsing = lapsing.filter(|(_, until)| **until > now.0).map(|(prefix, _)| prefix);
    Ok(lasting.chain(lapsing).copied().collect())
}

impl Cover {
    /// The list, in words.
    pub fn place(&self) -> String {
        match self.list.as_deref() {
            None => format!("the policy's {}", self.action),
            Some(name) => list_name(self.action, name),
        }
    }

    fn warning(&self, link: &Link, state: &str) -> String {
        let (Self { prefix, entry, .. }, place) = (self, self.place());
        format!(
            "{} is still {state} by {} in {place}: see `shaper why {} {}`",
            Shown(*prefix),
            Shown(*entry),
            shell_word(&link.name),
            prefix.addr()
        )
    }
}

/// What an edit will come to.
#[derive(Default)]
pub struct Outlook {
    /// The entries that it takes out. Left empty when a deny list is replaced by others.
    pub removed: Prefixes,
    pub warnings: Vec<String>,
}

pub fn of_edit(attachment: &Attachment, edit: &ListEdit) -> Result<Outlook> {
    let stored = attachment.current();
    if edit.clear && (edit.prefixes.is_empty() || edit.action == Action::Allow) {
        let held = contents(stored, edit)?;
        let removed = held.iter().filter(|prefix| !edit.prefixes.has(prefix)).copied().collect();
        return Ok(Outlook { removed, ..Outlook::default() });
    }
    if edit.prefixes.len() > MOST_NAMED && edit.remove {
        let held = contents(stored, edit)?;
        let removed = edit.prefixes.iter().filter(|prefix| held.has(prefix)).copied().collect();
        return Ok(Outlook { removed, ..Outlook::default() });
    }
    if edit.prefixes.len() > MOST_NAMED || (edit.action == Action::Allow && !edit.remove) {
        return Ok(Outlook::default());
    }
    let action = if edit.remove { edit.action } else { Action::Allow };
    let (going, staying): (Vec<_>, Vec<_>) =
        covers(stored, &edit.prefixes, action)?.into_iter().partition(|cover| {
            edit.remove
                && cover.list.as_ref() == Some(&edit.list)
                && edit.prefixes.has(&cover.entry)
        });
    let first = |prefix: &IpNet| staying.iter().find(|cover| cover.prefix == *prefix);
    let warnings = edit.prefixes.iter().filter_map(first);
    Ok(Outlook {
        removed: going.iter().map(|cover| cover.entry).collect(),
        warnings: warnings.map(|cover| cover.warning(&attachment.link, "covered")).collect(),
    })
}

/// Warnings for those of `prefixes` that a list blocks, which `unban` does nothing about.
pub fn still_denied(attachment: &Attachment, prefixes: &Prefixes) -> Result<Vec<String>> {
    let named: Prefixes = prefixes.iter().take(MOST_NAMED).copied().collect();
    let mut all = covers(attachment.current(), &named, Action::Allow)?;
    all.extend(covers(attachment.current(), &named, Action::Deny)?);
    let first = |prefix: &IpNet, action| {
        all.iter().find(|cover| cover.prefix == *prefix && cover.action == action)
    };
    let blocked = named.iter().filter(|prefix| first(prefix, Action::Allow).is_none());
    let blocked = blocked.filter_map(|prefix| first(prefix, Action::Deny));
    Ok(blocked.map(|cover| cover.warning(&attachment.link, "blocked")).collect())
}

/// Warnings for those of `prefixes` that a command has allowed, which a policy file does nothing about.
pub fn still_allowed<'a>(
    attachment: &Attachment,
    prefixes: impl Iterator<Item = &'a IpNet>,
) -> Result<Vec<String>> {
    let named: Prefixes = prefixes.take(MOST_NAMED).copied().collect();
    let mut all = covers(attachment.current(), &named, Action::Allow)?;
    all.retain(|cover| cover.list.is_some());
    Ok(all.iter().map(|cover| cover.warning(&attachment.link, "allowed")).collect())
}
