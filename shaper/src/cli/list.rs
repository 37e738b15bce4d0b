//! `allow` and `deny`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::answer::Answer;
use super::flags::Interface;
use super::guard::Guard;
use super::overlaps::{self, MOST_NAMED, Outlook};
use crate::doctor;
use crate::error::require;
use crate::kernel::{Attachment, Change};
use crate::policy::lists::{Action, ListEdit};
use crate::policy::prefix::{Prefixes, Reader, Shown};
use crate::policy::shrinkage::MaxRemoved;
use crate::policy::{Reading, Span, check_name, counted, name_of, read_text};

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    interface: Interface,
    /// Addresses, prefixes, or ranges first-last
    #[arg(value_name = "PREFIX")]
    prefixes: Vec<String>,
    /// Read them from a file: lines, CSV, JSON or `ipset save`, plain or gzipped; - for standard input
    #[arg(long)]
    file: Vec<PathBuf>,
    /// Keep only the file's rows or JSON objects that have one of these as a whole field
    #[arg(long, value_name = "FIELD", value_delimiter = ',', requires = "file")]
    only: Vec<String>,
    /// Keep them in a list of this name, which can be replaced or removed whole
    #[arg(long, value_name = "NAME")]
    list: Option<String>,
    /// Put them in place of all that the list holds
    #[arg(long, conflicts_with = "remove")]
    replace: bool,
    /// How much shorter a file may leave a list of 100 entries or more; 100% takes an empty file too [default: 50%]
    #[arg(long, value_name = "PERCENT", requires = "replace")]
    max_removed: Option<MaxRemoved>,
    /// Remove them; with only --list, the whole list
    #[arg(long)]
    remove: bool,
    /// Let them lapse after this time, such as 10m
    #[arg(long = "for", value_name = "TIME", conflicts_with = "remove")]
    lifetime: Option<Span>,
    #[command(flatten)]
    guard: Guard,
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
        let reading = Reading {
            only: self.only.iter().map(|field| field.trim().to_owned()).collect(),
            max_removed: self.max_removed.unwrap_or_default(),
            is_partial: !self.replace,
            lapses: self.lifetime.is_some() || self.remove,
        };
        for path in &self.file {
            reader.add_list(&read_text(path)?, &name_of(path), &reading)?;
        }
        reader.notes().say();
        let is_guarded = self.max_removed.is_some() || (self.replace && !self.file.is_empty());
        let edit = ListEdit {
            action,
            list: self.list.clone().unwrap_or_default(),
            prefixes: reader.finish(),
            clear: self.replace || removes_list,
            remove: self.remove,
            lifetime: self.lifetime.map(Span::nanoseconds),
            max_removed: is_guarded.then_some(reading.max_removed),
        };

        let mut attachment = Attachment::lock(&self.interface.name)?;
        let Outlook { removed, mut warnings } = overlaps::of_edit(&attachment, &edit)?;
        self.guard.commit(&mut attachment, |stored| Change::to_lists(stored, &edit))?;
        attachment.unlock();

        let list = edit.list_name();
        let exposed = match action {
            Action::Allow => Some(&removed),
            Action::Deny => Some(&edit.prefixes).filter(|_| !self.remove),
        };
        if let Some(exposed) = exposed.filter(|prefixes| !prefixes.is_empty()) {
            warnings.extend(doctor::denied_gateways(
                &attachment,
                &Change::default(),
                Some(exposed),
            ));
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
