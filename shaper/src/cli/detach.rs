use anyhow::Result;
use clap::Args;

use super::answer::Answer;
use super::flags::Interface;
use super::trial::Trial;
use crate::kernel::{self, Attachment, Change, NotAttached, Target};

/// Stop limiting, and remove all that shaper made
#[derive(Args)]
pub struct Detach {
    #[command(flatten)]
    interface: Interface,
    #[command(flatten)]
    trial: Trial,
}

impl Detach {
    pub fn run(self) -> Result<Answer> {
        if self.trial.length().is_some() {
            let mut attachment = Attachment::lock(&self.interface.name)?;
            self.trial.commit(&mut attachment, |_| {
                Ok(Change { mode: Some(None), ..Change::default() })
            })?;
            return Ok(
                format!("the limits on {attachment} are lifted; confirming detaches\n").into()
            );
        }
        let word = &self.interface.name;
        let link = Attachment::link_of(word)?;
        // Another release's cannot be opened. Ours must be just what a set's word names.
        if matches!(Target::named(word)?, Target::Set(_)) && Attachment::find(&link).is_ok() {
            Attachment::open(word)?;
        }
        match Vec::from_iter(kernel::detach(&link)?.iter().map(ToString::to_string)).join(", ") {
            names if names.is_empty() => Err(NotAttached(link.name).into()),
            names => Ok(format!("detached from {names}\n").into()),
        }
    }
}
