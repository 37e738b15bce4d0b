//! Brings an account up to date at its first frame in a stamp, or after its rule has changed.

use super::{Account, Status};
use crate::algorithm::window;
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
    let idle = refresh(&account, rule, layer::SOURCE, cpu.now, calm);
    if has_total && let Some(detail) = memory.detail(slot) {
        detail.usage.set(total::faded(detail.usage.get(), idle));
    }
    0
}

/// Refreshes an account of one of the rule's layers, and returns the stamps for which it was idle.
#[inline(never)]
pub(crate) fn refresh(account: &Account, rule: &Rule, layer: usize, now: Nanos, calm: bool) -> u64 {
    let Some(limits) = rule.limits.get(layer) else { return 0 };
    // The words are read first, and charged only under a current status. So if the status is still
    // stale, swapping these values out cannot erase another CPU's charge.
    let read = |lane: usize| if limits[lane].is_active() { account.words[lane].get() } else { 0 };
    let words = [read(0), read(1)];
    let status = Status(account.status.get());
    let (idle, revisions) = (status.idle(now.stamp()), status.revisions_behind(rule));
    if status.is_live() && idle == 0 && revisions.wrapping_neg() <= REVISIONS_IN_FLIGHT {
        return 0;
    }
    for (lane, limit) in limits.iter().enumerate() {
        if !limit.is_active() {
            continue;
        }
        let missed =
            if status.is_live() && idle < limit.rest.into() { revisions.into() } else { LAPSED };
        let settled = settle(rule, 2 * layer + lane, words[lane], now, missed);
        if settled != words[lane] {
            account.words[lane].replace(words[lane], settled);
        }
    }
    let won = account.status.replace(status.0, status.visited(rule, now.stamp(), calm).0);
    if won { idle } else { 0 }
}

/// `place` counts through the rule's limits, of which the first two are those that can have queues.
#[inline(never)]
fn settle(rule: &Rule, place: usize, word: u64, now: Nanos, missed: u32) -> u64 {
    let Some(limit) = rule.limits.as_flattened().get(place) else { return word };
    let start_afresh = missed > limit.age.into();
    if limit.reserved_bits != 0 {
        let slot = rule.window.slot_at(now);
        if start_afresh { window::unspent(slot) } else { window::settle(word, slot) }
    } else {
        let floor = limit.floor.at(rule.epoch, now);
        let queue = rule.queues.get(place).map_or(0, |queue| queue.length);
        if start_afresh { floor } else { limit.settle(word, floor, queue, missed != 0) }
    }
}
