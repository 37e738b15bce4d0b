use std::collections::BTreeSet;
use std::io::{BufWriter, Write, stdout};

use anyhow::Result;
use clap::Args;

use crate::kernel::link::Link;
use crate::kernel::{Attachment, Mode, clock, privilege};
use crate::policy::lists::Action;
use crate::policy::prefix::Shown;
use crate::policy::{DEFAULT, Item, Overlay, fields_in_a_line};
use crate::report::seconds;
use crate::report::text::{table, time_left};

/// Print an interface's policy as TOML that `apply` takes, or list the attached interfaces
#[derive(Args)]
pub struct Show {
    /// The network interface
    #[arg(value_name = "IFACE")]
    interface: Option<String>,
}

impl Show {
    pub fn run(self) -> Result<()> {
        match self.interface {
            Some(name) => show_policy(&Attachment::open(&name)?),
            None => list_interfaces(),
        }
    }
}

fn show_policy(attachment: &Attachment) -> Result<()> {
    let (stored, now) = (attachment.current(), clock::now());
    let (lists, timed) = (stored.lists()?, stored.timed()?);
    let left = |until: u64| time_left(seconds(until.saturating_sub(now.0)));
    let mut output = BufWriter::new(stdout().lock());
    if let Some(trial) = &attachment.store.state.trial {
        writeln!(
            output,
            "# On trial: undone in {} without `shaper confirm`.\n",
            left(trial.deadline.0)
        )?;
    }
    let overlay = &stored.notes.overlay;
    for action in Action::BOTH.into_iter().filter(|&it| overlay.covers_list(it)) {
        writeln!(output, "# {action} differs from the service's files: `apply` has replaced it.")?;
    }
    write!(output, "{}", stored.policy(&lists).to_toml(|item| remarks(overlay, item)))?;
    for item in overlay.items().filter(|item| stored.rules.written(item).is_none()) {
        writeln!(output, "\n# {item} differs from the service's files: a command has removed it")?;
    }

    let mut heading =
        Some("\n# Made with `shaper allow` and `shaper deny`; `apply` keeps these.\n");
    for action in Action::BOTH {
        let lasting = lists.commands[action]
            .iter()
            .flat_map(|(list, prefixes)| prefixes.iter().map(move |&prefix| (list, prefix, None)));
        let lapsing = timed[action].iter().flat_map(|(list, entries)| {
            entries.iter().map(move |(&prefix, &until)| (list, prefix, Some(until)))
        });
        for (list, prefix, until) in
            lasting.chain(lapsing).filter(|(.., until)| until.is_none_or(|until| until > now.0))
        {
            let list = if list.is_empty() { String::new() } else { format!(" in list {list}") };
            let lifetime = until.map(|until| format!(" for {}", left(until))).unwrap_or_default();
            writeln!(
                output,
                "{}# {action} {}{list}{lifetime}",
                heading.take().unwrap_or_default(),
                Shown(prefix)
            )?;
        }
    }
    Ok(output.flush()?)
}

fn remarks(overlay: &Overlay, item: &Item) -> Vec<String> {
    let differs = overlay.beneath(item).map(|beneath| match beneath {
        Some(fields) => format!(
            "set by a command; differs from the service's files, which have {}",
            fields_in_a_line(fields)
        ),
        None => "set by a command; differs from the service's files, which lack it".into(),
    });
    differs.into_iter().chain(lapses(overlay, item)).collect()
}

/// What `--for` is yet to undo.
pub(super) fn lapses(overlay: &Overlay, item: &Item) -> impl Iterator<Item = String> {
    overlay.lapses_of(item).map(|(until, keys)| {
        let left = time_left(seconds(until.saturating_sub(clock::now().0)));
        match keys {
            Some(keys) => format!(
                "in {left}, the change to {} is undone",
                Vec::from_iter(keys.iter().cloned()).join(", ")
            ),
            None => format!("in {left}, it is removed"),
        }
    })
}

fn list_interfaces() -> Result<()> {
    privilege::require()?;
    let (mut rows, mut names) = (Vec::new(), BTreeSet::new());
    for link in Link::all()? {
        match Attachment::find(&link) {
            Ok(Some(attachment)) if names.insert(attachment.name()) => {
                let rules = &attachment.current().rules;
                let rates = rules[DEFAULT].get(crate::policy::Key::Rate);
                let rates = if rates.is_empty() { "none".into() } else { rates.join(", ") };
                rows.push(vec![
                    attachment.to_string(),
                    attachment.store.mode().map_or("off", Mode::name).into(),
                    rates,
                    rules.len().to_string(),
                ]);
            }
            Ok(_) => {}
            Err(error) => log::warn!("{error:#}"),
        }
    }
    if rows.is_empty() {
        log::info!("shaper is attached to no interface in this network namespace");
        return Ok(());
    }
    Ok(out!("{}\n", table(&["INTERFACE", "MODE", "DEFAULT RATE", "RULES"], 3, rows))?)
}
