use anyhow::Result;
use clap::Args;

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
    pub fn run(self) -> Result<()> {
        if self.trial.length().is_some() {
            let mut attachment = Attachment::lock(&self.interface.name)?;
            self.trial.commit(&mut attachment, |_| {
                Ok(Change { mode: Some(None), ..Change::default() })
            })?;
            return Ok(out!(
                "the limits on {} are lifted; confirming detaches\n",
                attachment.link
            )?);
        }
        privilege::require()?;
        let link = Link::named(&self.interface.name)?;
        if !kernel::detach(&link)? {
            return Err(NotAttached(link).into());
        }
        Ok(out!("detached from {link}\n")?)
    }
}
