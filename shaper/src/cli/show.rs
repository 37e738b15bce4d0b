use std::io::{BufWriter, Write, stdout};

use anyhow::Result;
use clap::Args;

use crate::kernel::link::Link;
use crate::kernel::{Attachment, Mode, clock, privilege};
use crate::policy::DEFAULT;
use crate::policy::lists::Action;
use crate::policy::prefix::Shown;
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
    write!(output, "{}", stored.policy(&lists))?;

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

fn list_interfaces() -> Result<()> {
    privilege::require()?;
    let mut rows = Vec::new();
    for link in Link::all()? {
        match Attachment::find(&link) {
            Ok(Some(attachment)) => {
                let rules = &attachment.current().rules;
                let rates = rules[DEFAULT].get(crate::policy::Key::Rate);
                let rates = if rates.is_empty() { "none".into() } else { rates.join(", ") };
                rows.push(vec![
                    link.to_string(),
                    attachment.store.mode().map_or("off", Mode::name).into(),
                    rates,
                    rules.len().to_string(),
                ]);
            }
            Ok(None) => {}
            Err(error) => log::warn!("{error:#}"),
        }
    }
    if rows.is_empty() {
        log::info!("shaper is attached to no interface in this network namespace");
        return Ok(());
    }
    Ok(out!("{}\n", table(&["INTERFACE", "MODE", "DEFAULT RATE", "RULES"], 3, rows))?)
}
