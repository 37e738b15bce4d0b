//! `allow` and `deny`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::flags::Interface;
use super::trial::Trial;
use crate::error::require;
use crate::kernel::{Attachment, Change, StoredPolicy};
use crate::policy::lists::{Action, ListEdit};
use crate::policy::prefix::{Prefixes, Reader, Shown};
use crate::policy::{Span, check_name, counted};

/// Up to this many prefixes are named in the answer, and checked against the other lists.
const MOST_NAMED: usize = 10;

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    interface: Interface,
    /// Addresses, prefixes, or ranges first-last
    #[arg(value_name = "PREFIX")]
    prefixes: Vec<String>,
    /// Read them from a file, one a line; - for standard input
    #[arg(long)]
    file: Vec<PathBuf>,
    /// Keep them in a list of this name, which can be replaced or removed whole
    #[arg(long, value_name = "NAME")]
    list: Option<String>,
    /// Put them in place of all that the list holds
    #[arg(long, conflicts_with = "remove")]
    replace: bool,
    /// Remove them; with only --list, the whole list
    #[arg(long)]
    remove: bool,
    /// Let them lapse after this time, such as 10m
    #[arg(long = "for", value_name = "TIME", conflicts_with = "remove")]
    lifetime: Option<Span>,
    #[command(flatten)]
    trial: Trial,
}

impl List {
    pub fn run(self, action: Action) -> Result<()> {
        let names_none = self.prefixes.is_empty() && self.file.is_empty();
        let removes_list = names_none && self.remove && self.list.is_some();
        require!(
            !names_none || removes_list || self.replace,
            "nothing to {action}: give a prefix, or --file"
        );
        self.list.as_deref().map_or(Ok(()), check_name)?;
        let mut reader = Reader::default();
        self.prefixes.iter().try_for_each(|text| reader.add(text))?;
        self.file.iter().try_for_each(|path| reader.add_file(path).map(drop))?;
        let edit = ListEdit {
            action,
            list: self.list.clone().unwrap_or_default(),
            prefixes: reader.finish(),
            clear: self.replace || removes_list,
            remove: self.remove,
            lifetime: self.lifetime.map(Span::nanoseconds),
        };

        let mut attachment = Attachment::lock(&self.interface.name)?;
        self.trial.commit(&mut attachment, |stored| Change::to_lists(stored, &edit))?;
        if edit.prefixes.len() <= MOST_NAMED && (self.remove || action == Action::Deny) {
            note_overlaps(attachment.current(), &edit)?;
        }
        let what = if removes_list { "all".into() } else { summary(&edit.prefixes) };
        let list =
            self.list.map_or_else(|| action.to_string(), |name| format!("{action} list {name}"));
        let lifetime = self.lifetime.map(|span| format!(", for {span}")).unwrap_or_default();
        let verb = match (self.remove, self.replace) {
            (true, _) => "removed from",
            (_, true) => "now in",
            _ => "added to",
        };
        Ok(out!("{verb} {list}: {what}{lifetime}\n")?)
    }
}

fn summary(prefixes: &Prefixes) -> String {
    match prefixes.len() {
        1..=MOST_NAMED => {
            prefixes.iter().map(|&prefix| Shown(prefix).to_string()).collect::<Vec<_>>().join(", ")
        }
        count => counted(count, "prefix", "prefixes"),
    }
}

/// Says where another entry keeps the command from having the effect that its user expects.
fn note_overlaps(stored: &StoredPolicy, edit: &ListEdit) -> Result<()> {
    let lists = stored.lists()?;
    let action = if edit.remove { edit.action } else { Action::Allow };
    for prefix in edit.prefixes.iter() {
        if let Some((list, wider)) =
            lists.of(action).find_map(|(list, prefixes)| Some((list, prefixes.covering(prefix)?)))
        {
            let place = match list {
                None => format!("the policy's {action}"),
                Some("") => action.to_string(),
                Some(name) => format!("{action} list {name}"),
            };
            log::warn!("{} is still covered by {} in {place}", Shown(*prefix), Shown(wider));
        }
    }
    Ok(())
}
