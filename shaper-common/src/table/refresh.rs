//! Brings an account up to date at its first frame in a stamp, or after its rule has changed.

use crate::abi::{CachedRule, Rule, Scope, Stamp, Status};
use crate::limit::Account;

/// Frames that were under way during a commit still run under a rule this much older.
const REVISIONS_IN_FLIGHT: u8 = 2;

/// In place of the revisions that an account has missed: it is new, or has idled for so long that
/// its words mean nothing.
const LAPSED: u32 = u32::MAX;

/// Refreshes an account of one of the rule's scopes, and returns the stamps for which it was idle.
/// A source earns its standing while things are `calm`.
#[inline(never)]
pub(crate) fn refresh(
    account: &impl Account,
    rule: &Rule,
    cached: &CachedRule,
    scope: Scope,
    calm: bool,
) -> u64 {
    let scope_index = crate::abi::bits::opaque(scope as u64) as usize;
    let (Some(limits), Some(cached_limits)) =
        (rule.limits.get(scope_index), cached.limits.get(scope_index))
    else {
        return 0;
    };
    // The words are read first, and charged only under a current status. So if the status is still
    // stale, swapping these values out cannot erase another CPU's charge.
    let read = |unit: usize| {
        if limits[unit].is_active == 0 {
            0
        } else {
            account.word(unit).map_or(0, |word| word.get())
        }
    };
    let words = [read(0), read(1)];
    let (status, now) = (Status(account.status().get()), Stamp(cached.current.seen().into()));
    let (idle, revisions) = (status.idle(now), status.revisions_behind(rule.revision));
    if status.is_live() && idle == 0 && revisions.wrapping_neg() <= REVISIONS_IN_FLIGHT {
        return 0;
    }
    for (unit, limit) in limits.iter().enumerate().filter(|(_, limit)| limit.is_active != 0) {
        let is_known = status.is_live() && idle < limit.rest.into();
        let missed = if is_known { revisions.into() } else { LAPSED };
        let settled = limit.settle(&cached_limits[unit], cached.subwindow, words[unit], missed);
        if settled != words[unit]
            && let Some(word) = account.word(unit)
        {
            word.compare_and_swap(words[unit], settled);
        }
    }

    let visited = status.visited(rule.revision, rule.refill_log2, now, calm);
    if account.status().compare_and_swap(status.0, visited.0) { idle } else { 0 }
}
