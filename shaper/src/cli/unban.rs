use anyhow::Result;
use clap::Args;

use super::flags::Interface;
use super::trial::Trial;
use crate::kernel::{Attachment, Change, LiftedBan, clock};
use crate::policy::counted;
use crate::policy::prefix::Prefixes;
use crate::table::Tenant;

/// Lift automatic bans, and refill those sources' allowance
#[derive(Args)]
pub struct Unban {
    #[command(flatten)]
    interface: Interface,
    /// Addresses, prefixes, or ranges first-last
    #[arg(value_name = "PREFIX", required = true)]
    prefixes: Vec<String>,
    #[command(flatten)]
    trial: Trial,
}

impl Unban {
    pub fn run(self) -> Result<()> {
        let prefixes = Prefixes::parse(&self.prefixes)?;
        let mut attachment = Attachment::lock(&self.interface.name)?;
        let now = clock::now();
        let tenants = attachment.store.tenants_within(&prefixes);
        let lifted = |tenant: &Tenant| LiftedBan {
            slot: tenant.slot,
            id: tenant.entry.id.get(),
            until_ns: tenant.banned_until().0,
        };
        let bans: Vec<_> =
            tenants.iter().filter(|tenant| tenant.is_banned(now)).map(lifted).collect();
        if self.trial.length().is_some() {
            self.trial.commit(&mut attachment, |_| {
                Ok(Change { lifted_bans: bans.clone(), ..Change::default() })
            })?;
        }
        let tenants = attachment.store.tenants_within(&prefixes);
        tenants.iter().for_each(Tenant::pardon);
        Ok(out!(
            "lifted {}, and refilled {}\n",
            counted(bans.len(), "ban", "bans"),
            counted(tenants.len(), "source", "sources")
        )?)
    }
}
