//! `--trial` and `--force`, for the commands that could cut off the SSH session that they are typed in.

use anyhow::Result;
use clap::Args;

use super::trial::Trial;
use crate::doctor::Session;
use crate::kernel::link::Link;
use crate::kernel::{Attachment, Change, StoredPolicy};

#[derive(Args)]
pub struct Guard {
    #[command(flatten)]
    pub trial: Trial,
    /// Make the change even if it cuts off this SSH session
    #[arg(long)]
    force: bool,
}

impl Guard {
    /// The session that the change must spare.
    pub fn session(&self, links: Vec<Link>) -> Option<Session> {
        let is_overruled = self.force || self.trial.length().is_some();
        (!is_overruled).then(|| Session::through(links, "add --trial 1m or --force"))?
    }

    pub fn commit(
        &self,
        attachment: &mut Attachment,
        edit: impl Fn(&StoredPolicy) -> Result<Change>,
    ) -> Result<()> {
        let session = self.session(attachment.members()?.links());
        self.trial
            .commit(attachment, |stored| Session::spare(session.as_ref(), stored, edit(stored)?))
    }
}
