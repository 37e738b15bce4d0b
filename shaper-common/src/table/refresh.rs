//! Brings an account up to date at its first frame in a stamp, or after its rule has changed.

use super::{Account, Status};
use crate::algorithm::{Limit, window};
use crate::cpu::Cpu;
use crate::memory::Memory;
use crate::rule::{Rule, flag, layer};
use crate::time::Nanos;
use crate::total;

/// Frames that were under way during a commit still run under a rule this much older.
const REVISIONS_IN_FLIGHT: u8 = 2;

/// In place of the revisions that an account has missed: it is new, or has idled for so long that
/// its words mean nothing.
const LAPSED: u32 = u32::MAX;

/// Refreshes the source in `slot`.
#[inline(always)]
pub fn greet<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, rule: &Rule, slot: u32) -> u32 {
    let Some(account) = Account::in_slot(memory, slot) else { return 0 };
    let has_total = rule.has(flag::TOTAL);
    // Sources earn their standing with no total too, for the one that is set in mid-flood.
    let calm = !has_total
        || memory
            .rule_state(cpu.frame.rule)
            .is_some_and(|state| state.total.is_calm(cpu.now.stamp()));
    let idle = refresh(&account, rule, &rule.limits[layer::SOURCE], cpu.now, calm);
    if has_total && let Some(detail) = memory.detail(slot) {
        detail.usage.set(total::faded(detail.usage.get(), idle));
    }
    0
}

/// Returns the stamps for which the account was idle.
#[inline(never)]
pub(crate) fn refresh(
    account: &Account,
    rule: &Rule,
    limits: &[Limit; 2],
    now: Nanos,
    calm: bool,
) -> u64 {
    // The words are read first, and charged only under a current status. So if the status is still
    // stale, swapping these values out cannot erase another CPU's charge.
    let read = |lane: usize| if limits[lane].is_active() { account.words[lane].get() } else { 0 };
    let words = [read(0), read(1)];
    let status = Status(account.status.get());
    let (idle, revisions) = (status.idle(now.stamp()), status.revisions_behind(rule));
    if status.is_live() && idle == 0 && revisions.wrapping_neg() <= REVISIONS_IN_FLIGHT {
        return 0;
    }
    let missed =
        if status.is_live() && idle < rule.rest.into() { revisions.into() } else { LAPSED };
    for ((limit, word), seen) in limits.iter().zip(account.words).zip(words) {
        if limit.is_active() {
            let settled = settle(rule, limit, seen, now, missed);
            if settled != seen {
                word.replace(seen, settled);
            }
        }
    }
    let won = account.status.replace(status.0, status.visited(rule, now.stamp(), calm).0);
    if won { idle } else { 0 }
}

#[inline(never)]
fn settle(rule: &Rule, limit: &Limit, word: u64, now: Nanos, missed: u32) -> u64 {
    let start_afresh = missed > limit.age.into();
    if limit.reserved_bits != 0 {
        let slot = rule.window.slot_at(now);
        if start_afresh { window::unspent(slot) } else { window::settle(word, slot) }
    } else {
        let floor = limit.floor.at(rule.epoch, now);
        if start_afresh { floor } else { limit.settle(word, floor, missed != 0) }
    }
}
