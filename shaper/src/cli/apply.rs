use std::io::{IsTerminal, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::answer::Answer;
use super::flags::Interface;
use super::guard::Guard;
use super::overlaps::still_allowed;
use crate::compile;
use crate::doctor::{self, Session, Setup};
use crate::kernel::{Attachment, Change, StoredPolicy};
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
    guard: Guard,
}

impl Apply {
    pub fn run(self) -> Result<()> {
        let (policy, notes) = file::load(&self.file)?;
        notes.say();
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
        let edit = |stored: &StoredPolicy| Change::to_policy(stored, &policy);
        let mut pending = Change::default();
        if self.check {
            let (stored, session) =
                (attachment.current(), self.guard.session(attachment.members()?.links()));
            pending = Session::spare(session.as_ref(), stored, edit(stored)?)?;
            pending.check(stored)?;
        } else {
            self.guard.commit(&mut attachment, edit)?;
        }
        attachment.unlock();
        warnings.extend(doctor::new_gaps(&attachment, Some(before)));
        warnings.extend(doctor::denied_gateways(&attachment, &pending, None));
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
