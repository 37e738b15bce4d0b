use std::io::{IsTerminal, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::answer::Answer;
use super::flags::Interface;
use super::overlaps::still_allowed;
use super::trial::Trial;
use crate::compile;
use crate::doctor::{self, Setup};
use crate::kernel::{Attachment, Change};
use crate::policy::{changes, file};

/// Replace the policy with a file's, and print what changed
#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    interface: Interface,
    /// A policy in TOML; - for standard input
    file: PathBuf,
    /// Only print what would change
    #[arg(long, conflicts_with = "trial")]
    check: bool,
    #[command(flatten)]
    trial: Trial,
}

impl Apply {
    pub fn run(self) -> Result<()> {
        let policy = file::load(&self.file)?;
        let mut warnings =
            compile::check(&policy.rules).with_context(|| crate::policy::name_of(&self.file))?;
        let mut attachment =
            if self.check { Attachment::open } else { Attachment::lock }(&self.interface.name)?;
        if !self.check {
            attachment.get_ready_for(&policy.rules)?;
        }
        let running = attachment.current().policy(&attachment.current().lists()?);
        let changes = changes(&running, &policy, stdout().is_terminal());
        let before = Setup::of(&attachment);
        if self.check {
            Change::to_policy(attachment.current(), &policy)?.check(attachment.current())?;
        } else {
            self.trial.commit(&mut attachment, |stored| Change::to_policy(stored, &policy))?;
        }
        attachment.unlock();
        warnings.extend(doctor::new_gaps(&attachment, Some(before)));
        warnings.extend(doctor::policy_lockouts(&attachment, &policy));
        warnings.extend(doctor::without_fleet(&attachment));
        let unlisted = running.allow.iter().filter(|prefix| !policy.allow.has(prefix));
        // The change is made, so nothing may fail the command now.
        warnings.extend(still_allowed(&attachment, unlisted).unwrap_or_else(|error| {
            vec![format!(
                "cannot tell whether a command allows what the file no longer does: {error:#}"
            )]
        }));
        warnings.retain(|_| !changes.is_empty());
        let answer = Answer { text: changes, warnings };
        if self.check {
            answer.print()?;
            log::info!("this was only a check, and nothing has changed");
            return Ok(());
        }
        answer.tell();
        Ok(())
    }
}
