//! Gives a frame its time of departure, and keeps a source's frames in order when some of them wait.
//!
//! A busy CPU can release a frame after its time. The next one may have no need to wait by then,
//! and would overtake it. So once a source has used the queue, all its frames go through it until
//! the source pauses. Sources that never wait, as in a flood of forged ones, stay out of it.

use crate::abi::{CachedRule, Departure, Frame, Memory, Plan, RuleFlags, Tick, Verdict};

/// How late the queue may be in releasing a frame.
const LATEST_RELEASE_NS: u64 = 1_000_000_000;
/// A short queue's frame stays behind those that are due within this. Any that are due later are left
/// from another rule.
const SHORT_QUEUE_NS: u64 = 250_000_000;

/// How long a plan's rates take over so many tokens of each.
#[inline(always)]
pub(super) fn time_in(plan: &Plan, [first, second]: [u64; 2]) -> u64 {
    plan.queues[0].ns_per_token.times(first).max(plan.queues[1].ns_per_token.times(second))
}

/// How long a frame has to wait for its source's own rates, where those had so much spent before it.
#[inline(always)]
pub fn wait_ns(plan: &Plan, rule: &CachedRule, frame: &Frame, spent: [i64; 2]) -> u64 {
    let size = rule.in_order(frame.size);
    let backlog = |place: usize| rule.source[place].backlog(spent[place], size[place]);
    time_in(plan, [backlog(0), backlog(1)])
}

/// The way on for a frame that a rule with a queue has accepted, and that is to wait as long as its
/// `departure` says, at least.
#[inline(always)]
pub fn enqueue<'m>(
    memory: impl Memory<'m>,
    tick: &Tick,
    rule: &CachedRule,
    frame: &Frame,
    source: u32,
    departure: &mut Departure,
) -> Option<Verdict> {
    let index = memory.index(source).filter(|_| departure.is_light == 0)?;
    let (queue, ledger) = (memory.queue_state(index)?, memory.ledger(index)?);
    let (now, latest) = (tick.now, queue.last_departure.get());
    if rule.flags.contains(RuleFlags::SHORT_QUEUE) {
        // A share of a total varies, so a later frame can seem to be due sooner.
        let ahead_ns = latest.0.wrapping_sub(now.0);
        if ahead_ns <= SHORT_QUEUE_NS {
            departure.delay_ns = departure.delay_ns.max(ahead_ns);
        }
    }
    let (is_at_once, time) = (departure.delay_ns == 0, now.plus(departure.delay_ns));
    // Another CPU's latest frame may be a little ahead of this one.
    if is_at_once && (latest.0 == 0 || time.0.abs_diff(latest.0) > LATEST_RELEASE_NS) {
        return Some(Verdict::Pass);
    }
    queue.last_departure.set(time);
    departure.hash = (memory.entry(index).id.get() >> 32) as u32 | 1;
    if let Some(flow) = memory.flow(departure.flow) {
        flow.note_departure(time);
    }
    if is_at_once {
        return Some(Verdict::Follow);
    }
    ledger.delayed[0].raise(frame.size[0]);
    ledger.delayed[1].raise(frame.length);
    Some(Verdict::Delay)
}
