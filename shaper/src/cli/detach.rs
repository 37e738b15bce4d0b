use anyhow::Result;
use clap::Args;

use super::answer::Answer;
use super::flags::Interface;
use super::trial::Trial;
use crate::kernel::link::Link;
use crate::kernel::{self, Attachment, Change, NotAttached, privilege};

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
            let link = &attachment.link;
            return Ok(format!("the limits on {link} are lifted; confirming detaches\n").into());
        }
        privilege::require()?;
        let link = Link::named(&self.interface.name)?;
        if !kernel::detach(&link)? {
            return Err(NotAttached(link).into());
        }
        Ok(format!("detached from {link}\n").into())
    }
}
