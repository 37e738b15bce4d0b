use std::io::{IsTerminal, stdout};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use ratatui::crossterm::cursor::MoveTo;
use ratatui::crossterm::terminal::{Clear, ClearType};

use super::flags::{Interface, ReportFlags};
use crate::error::shell_word;
use crate::kernel::Attachment;
use crate::report::Report;
use crate::report::watch::Watch;

/// Rates come from two looks, this far apart.
const MEASURING: Duration = Duration::from_millis(500);

/// Print any flood that is going on, and then totals, rules, drop reasons, bans and the sources with most drops
#[derive(Args)]
pub struct Stats {
    #[command(flatten)]
    interface: Interface,
    #[command(flatten)]
    report: ReportFlags,
    /// Print again every second; with --json, one object a line
    #[arg(long)]
    watch: bool,
}

impl Stats {
    pub fn run(self) -> Result<()> {
        let (mut floods, mut is_first) = (Watch::default(), true);
        loop {
            let attachment = Attachment::open(&self.interface.name)?;
            if !self.report.json {
                attachment.store.meters().inspect(|snapshot| floods.update(snapshot))?;
                if std::mem::take(&mut is_first) && floods.is_following() {
                    std::thread::sleep(MEASURING);
                    attachment.store.meters().inspect(|snapshot| floods.update(snapshot))?;
                }
            }
            let report =
                Report { floods: floods.lately(), ..attachment.report(self.report.top())? };
            if self.watch && !self.report.json && stdout().is_terminal() {
                out!("{}{}", MoveTo(0, 0), Clear(ClearType::All))?;
            }
            self.report.print(&report)?;
            if attachment.lacks_hook()? {
                log::warn!(
                    "the XDP program was removed, so nothing is limited: run `shaper attach {}`",
                    shell_word(&attachment.name())
                );
            } else if attachment.lacks_filters()? {
                log::warn!(
                    "a tc filter or the queue's device was removed, so queues and out- limits may not hold: run `shaper attach {}`",
                    shell_word(&attachment.name())
                );
            }
            if !self.watch {
                return Ok(());
            }
            drop(attachment);
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}
