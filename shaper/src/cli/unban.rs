use anyhow::Result;
use clap::Args;
use shaper_common::abi::Direction;

use super::answer::Answer;
use super::flags::Interface;
use super::overlaps;
use super::trial::Trial;
use crate::kernel::{Attachment, Change, LiftedBan, clock};
use crate::policy::counted;
use crate::policy::prefix::Prefixes;
use crate::table::Tracked;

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
    pub fn run(self) -> Result<Answer> {
        let (prefixes, notes) = Prefixes::parse(&self.prefixes)?;
        notes.say();
        let mut attachment = Attachment::lock(&self.interface.name)?;
        let mut warnings = overlaps::still_denied(&attachment, &prefixes)?;
        let now = clock::now();
        let sources = attachment.store.meters().tracked_within(&prefixes);
        let lifted = |tracked: &Tracked| LiftedBan {
            index: tracked.index,
            id: tracked.entry.id.get(),
            until_ns: tracked.banned_until().0,
        };
        let bans = sources.iter().filter(|tracked| tracked.is_banned(now)).count();
        let lasting: Vec<_> =
            sources.iter().filter(|it| it.is_banned_for_good(now)).map(lifted).collect();
        if self.trial.length().is_some() {
            self.trial.commit(&mut attachment, |_| {
                Ok(Change { lifted_bans: lasting.clone(), ..Change::default() })
            })?;
        }
        let sources = attachment.store.meters().tracked_within(&prefixes);
        sources.iter().for_each(Tracked::pardon);
        let fleet = attachment.store.fleet_report().filter(|it| it.has_joined && !it.connected);
        warnings.extend(fleet.filter(|_| !lasting.is_empty()).map(|fleet| match fleet.served {
            true => "the fleet's other members keep their bans until its store answers again".into(),
            false => "no `shaper serve --fleet` is running, so the fleet's other members keep their bans, and pass them back once it is: unban on one of those".into(),
        }));
        let refilled = sources.iter().filter(|it| it.direction() == Direction::In).count();
        let text = format!(
            "lifted {}, and refilled {}\n",
            counted(bans, "ban", "bans"),
            counted(refilled, "allowance", "allowances")
        );
        Ok(Answer { text, warnings })
    }
}
