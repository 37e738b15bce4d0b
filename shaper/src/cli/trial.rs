//! `--trial` and `confirm`.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;

use super::answer::Answer;
use super::flags::Interface;
use crate::error::{require, shell_word};
use crate::kernel::link::Link;
use crate::kernel::{Attachment, Change, StoredPolicy, clock};
use crate::policy::Span;

#[derive(Args)]
pub struct Trial {
    /// Undo the change after this time, such as 1m, unless `shaper confirm` keeps it
    #[arg(long, value_name = "TIME", value_parser = parse_length)]
    trial: Option<Span>,
}

fn parse_length(text: &str) -> Result<Span> {
    let length: Span = text.parse()?;
    require!(length >= Span::from_millis(100), "a trial takes at least 100ms");
    Ok(length)
}

impl Trial {
    pub fn length(&self) -> Option<Duration> {
        self.trial.map(Span::duration)
    }

    pub fn commit(
        &self,
        attachment: &mut Attachment,
        edit: impl Fn(&StoredPolicy) -> Result<Change>,
    ) -> Result<()> {
        attachment.commit(self.length(), edit)?;
        self.begin(attachment);
        Ok(())
    }

    /// Tells the user of a trial that has been committed, and leaves a process to tidy up after it.
    pub fn begin(&self, attachment: &Attachment) {
        let Some(length) = self.trial else { return };
        let mut helper = Command::new("/proc/self/exe");
        helper
            .args(["await-trial", &attachment.link.index.to_string(), "--", &attachment.name()])
            .current_dir("/");
        // The program undoes the change by itself, and the next command would do the tidying.
        let _ = helper.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let link = shell_word(&attachment.name());
        log::info!("this is undone in {length}, unless you run `shaper confirm {link}`");
    }
}

/// Keep a change that was made with --trial
#[derive(Args)]
pub struct Confirm {
    #[command(flatten)]
    interface: Interface,
}

impl Confirm {
    pub fn run(self) -> Result<Answer> {
        let mut attachment = Attachment::lock(&self.interface.name)?;
        ensure!(
            attachment.confirm()?,
            "nothing is on trial on {0}; if a trial ran out, it was undone: see `shaper show {0}`",
            shell_word(&attachment.name())
        );
        Ok(format!("confirmed the change to {attachment}\n").into())
    }
}

/// Wait for a trial to end, then remove what it no longer needs and put back the bans it lifted
#[derive(Args)]
pub struct AwaitTrial {
    index: u32,
    /// For a set, whose interface with that index may go.
    word: String,
}

impl AwaitTrial {
    pub fn run(self) -> Result<()> {
        const RECHECK_NS: u64 = 1_000_000_000;
        nix::unistd::setsid()?;
        while let Some(link) =
            Link::with_index(self.index)?.or_else(|| Attachment::link_of(&self.word).ok())
        {
            let deadline = Attachment::find(&link)?
                .and_then(|attachment| Some(attachment.store.state.trial.as_ref()?.deadline));
            let Some(deadline) = deadline else { return Attachment::lock_link(&link).map(drop) };
            clock::sleep_until(deadline.min(clock::now().plus(RECHECK_NS)));
        }
        Ok(())
    }
}
