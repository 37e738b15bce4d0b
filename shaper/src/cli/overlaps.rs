//! Other entries that keep a command from having the effect that its user expects.

use anyhow::Result;
use ipnet::IpNet;

use crate::kernel::link::Link;
use crate::kernel::{Attachment, StoredPolicy, clock};
use crate::policy::lists::{Action, ListEdit};
use crate::policy::prefix::{Prefixes, Shown};

/// Up to this many prefixes are named in an answer, and checked against the lists.
pub const MOST_NAMED: usize = 10;

/// An entry that covers the whole of a prefix.
struct Cover {
    prefix: IpNet,
    action: Action,
    /// None for the policy's own, and empty for that of commands with no `--list`.
    list: Option<String>,
    entry: IpNet,
}

/// Every entry in force, lasting or timed, that covers one of a few prefixes.
fn covers(stored: &StoredPolicy, prefixes: &Prefixes) -> Result<Vec<Cover>> {
    let (lists, timed, now) = (stored.lists()?, stored.timed()?, clock::now());
    let mut covers = Vec::new();
    for (&prefix, action) in
        prefixes.iter().flat_map(|prefix| Action::BOTH.map(|action| (prefix, action)))
    {
        for length in 0..=prefix.prefix_len() {
            let entry = IpNet::new_assert(prefix.addr(), length).trunc();
            let lasting =
                lists.of(action).filter(|(_, list)| list.has(&entry)).map(|(name, _)| name);
            let lapsing = timed[action]
                .iter()
                .filter(|(_, list)| list.get(&entry).is_some_and(|&until| until > now.0))
                .map(|(name, _)| Some(name.as_str()));
            let cover =
                |list: Option<&str>| Cover { prefix, action, list: list.map(Into::into), entry };
            covers.extend(lasting.chain(lapsing).map(cover));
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
    fn warning(&self, link: &Link, state: &str) -> String {
        let Self { prefix, action, list, entry } = self;
        let place = match list.as_deref() {
            None => format!("the policy's {action}"),
            Some("") => action.to_string(),
            Some(name) => format!("{action} list {name}"),
        };
        format!(
            "{} is still {state} by {} in {place}: see `shaper why {link} {}`",
            Shown(*prefix),
            Shown(*entry),
            prefix.addr()
        )
    }
}

/// What an edit will come to.
#[derive(Default)]
pub struct Outlook {
    /// The entries that it takes out, if it adds none.
    pub removed: Prefixes,
    pub warnings: Vec<String>,
}

pub fn of_edit(attachment: &Attachment, edit: &ListEdit) -> Result<Outlook> {
    let stored = attachment.current();
    if edit.prefixes.is_empty() && edit.clear {
        return Ok(Outlook { removed: contents(stored, edit)?, ..Outlook::default() });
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
    let (going, staying): (Vec<_>, Vec<_>) = covers(stored, &edit.prefixes)?
        .into_iter()
        .filter(|cover| cover.action == action)
        .partition(|cover| {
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
    let covers = covers(attachment.current(), &named)?;
    let first = |prefix: &IpNet, action| {
        covers.iter().find(|cover| cover.prefix == *prefix && cover.action == action)
    };
    let blocked = named.iter().filter(|prefix| first(prefix, Action::Allow).is_none());
    let blocked = blocked.filter_map(|prefix| first(prefix, Action::Deny));
    Ok(blocked.map(|cover| cover.warning(&attachment.link, "blocked")).collect())
}
