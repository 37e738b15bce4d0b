//! Ends the bans that a change has undone. The program already passes them by; this is for readers, and
//! for the changes after.

use shaper_common::abi::Penalty;

use super::stored::StoredPolicy;
use crate::table::{Table, Tracked};

impl Table {
    fn amend_bans(&self, amended: impl Fn(&Tracked, Penalty) -> Option<Penalty>) {
        for tracked in self.all().filter(|it| it.status().is_banned()) {
            let ban = tracked.penalty();
            amended(&tracked, ban)
                .inspect(|new| _ = tracked.ledger.penalty.compare_and_swap(ban.0, new.0));
        }
    }

    /// Those that were earned during a trial that has run out.
    pub(super) fn lift_bans_of_trial(&self) {
        self.amend_bans(|_, ban| ban.is_on_trial().then_some(Penalty::NONE));
    }

    /// Makes those of a trial that was confirmed outlast the next.
    pub(super) fn keep_bans_of_trial(&self) {
        self.amend_bans(|_, ban| ban.is_on_trial().then(|| ban.confirmed()));
    }

    /// Those that were earned under a rule's `monitor`, once it has that no more.
    pub(super) fn lift_monitored_bans(&self, current: &StoredPolicy) {
        let (rules, owners) = (&current.rules, current.runtime.ids.by_owner());
        let still_monitors = |tracked: &Tracked| {
            owners
                .get(&tracked.source_owner())
                .and_then(|(name, _)| rules.get(name))
                .is_some_and(|rule| rule.monitor)
        };
        self.amend_bans(|tracked, ban| {
            (ban.is_monitored() && !still_monitors(tracked)).then_some(Penalty::NONE)
        });
    }
}
