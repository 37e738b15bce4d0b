//! What a word comes to after idleness, or after a change of rule.

use super::window;
use crate::abi::{CachedLimit, Limit};

/// No bucket stands this far from its floor, except by idling until its word wraps.
pub const FARTHEST: u64 = 1 << 60;

impl Limit {
    /// `missed` counts the rule's revisions since the word was last settled. Past the limit's age,
    /// the word means nothing, and the account starts full.
    #[inline(always)]
    pub(crate) fn settle(&self, now: &CachedLimit, subwindow: u64, word: u64, missed: u32) -> u64 {
        let starts_afresh = missed > self.age.into();
        if self.is_window != 0 {
            return window::settle(word, subwindow, starts_afresh);
        }
        // What was spent stays spent, but a bucket that has shrunk is empty as of the change, and
        // not in debt.
        let empty = self.refill.base.wrapping_add(self.depth + now.queue);
        if starts_afresh || word.wrapping_sub(now.floor).wrapping_add(FARTHEST) > 2 * FARTHEST {
            now.floor
        } else if missed != 0 && word.wrapping_sub(empty) as i64 > 0 {
            empty
        } else {
            word
        }
    }
}
