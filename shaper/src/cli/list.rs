//! `allow` and `deny`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::answer::Answer;
use super::flags::Interface;
use super::overlaps::{self, MOST_NAMED, Outlook};
use super::trial::Trial;
use crate::doctor;
use crate::error::require;
use crate::kernel::{Attachment, Change};
use crate::policy::lists::{Action, ListEdit};
use crate::policy::prefix::{Prefixes, Reader, Shown};
use crate::policy::{Span, check_name, counted, name_of};

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    interface: Interface,
    /// Addresses, prefixes, or ranges first-last
    #[arg(value_name = "PREFIX")]
    prefixes: Vec<String>,
    /// Read them from a file: one a line, JSON or `ipset save`, plain or gzipped; - for standard input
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
    pub fn run(self, action: Action) -> Result<Answer> {
        let names_none = self.prefixes.is_empty() && self.file.is_empty();
        let removes_list = names_none && self.remove && self.list.is_some();
        require!(
            !names_none || removes_list || self.replace,
            "nothing to {action}: give a prefix, or --file"
        );
        self.list.as_deref().map_or(Ok(()), check_name)?;
        let mut reader = Reader::default();
        self.prefixes.iter().try_for_each(|text| reader.add(text))?;
        let mut empty_files = Vec::new();
        for path in &self.file {
            if !reader.add_file(path)? {
                empty_files.push(name_of(path));
            }
        }
        let edit = ListEdit {
            action,
            list: self.list.clone().unwrap_or_default(),
            prefixes: reader.finish(),
            clear: self.replace || removes_list,
            remove: self.remove,
            lifetime: self.lifetime.map(Span::nanoseconds),
        };

        let mut attachment = Attachment::lock(&self.interface.name)?;
        let Outlook { removed, mut warnings } = overlaps::of_edit(&attachment, &edit)?;
        self.trial.commit(&mut attachment, |stored| Change::to_lists(stored, &edit))?;
        attachment.unlock();

        let list =
            self.list.map_or_else(|| action.to_string(), |name| format!("{action} list {name}"));
        if action == Action::Deny && !self.remove {
            warnings.extend(doctor::lockouts(&attachment, &edit.prefixes));
        }
        if action == Action::Allow && !removed.is_empty() {
            warnings.extend(doctor::exposures(&attachment, &removed));
        }
        if self.replace && !(edit.prefixes.is_empty() && removed.is_empty()) {
            let lifted = match edit.prefixes.is_empty() {
                true => counted(removed.len(), "prefix", "prefixes"),
                false => "any entries that it gave".into(),
            };
            warnings.extend(empty_files.iter().map(|name| {
                format!(
                    "{name} is empty, which has lifted {lifted} from {list}: check its download"
                )
            }));
        }
        let lifetime = self.lifetime.map(|span| format!(", for {span}")).unwrap_or_default();
        let text = match (self.remove, self.replace) {
            (true, _) if removes_list && removed.is_empty() => format!("nothing is in {list}\n"),
            (true, _) if removes_list => format!("removed from {list}: all\n"),
            (true, _) if edit.prefixes.is_empty() => format!("removed from {list}: 0 prefixes\n"),
            (true, _) => removal(&list, &edit.prefixes, &removed),
            (_, true) => format!("now in {list}: {}{lifetime}\n", summary(&edit.prefixes)),
            _ => format!("added to {list}: {}{lifetime}\n", summary(&edit.prefixes)),
        };
        Ok(Answer { text, warnings })
    }
}

fn removal(list: &str, asked: &Prefixes, removed: &Prefixes) -> String {
    let absent: Prefixes = asked.iter().filter(|prefix| !removed.has(prefix)).copied().collect();
    let lines = [("removed from", removed), ("not in", &absent)].into_iter();
    lines
        .filter(|(_, prefixes)| !prefixes.is_empty())
        .map(|(verb, prefixes)| format!("{verb} {list}: {}\n", summary(prefixes)))
        .collect()
}

fn summary(prefixes: &Prefixes) -> String {
    match prefixes.len() {
        1..=MOST_NAMED => {
            prefixes.iter().map(|&prefix| Shown(prefix).to_string()).collect::<Vec<_>>().join(", ")
        }
        count => counted(count, "prefix", "prefixes"),
    }
}
