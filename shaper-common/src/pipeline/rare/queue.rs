//! Gives a frame its time of departure, and keeps a source's frames in order when some of them wait.
//!
//! A busy CPU can release a frame after its time. The next one may have no need to wait by then,
//! and would overtake it. So once a source has used the queue, all its frames go through it until
//! the source pauses. Sources that never wait, as in a flood of forged ones, stay out of it.

use crate::abi::{Cpu, Memory, RuleFlags, Scope, Verdict};

/// How late the queue may be in releasing a frame.
const LATEST_RELEASE_NS: u64 = 1_000_000_000;
/// A short queue's frame stays behind those that are due within this. Any that are due later are left
/// from another rule.
const SHORT_QUEUE_NS: u64 = 250_000_000;

/// The way on for a frame that a rule with a queue has accepted, given what its source had spent.
#[inline(always)]
pub fn enqueue<'m>(
    memory: impl Memory<'m>,
    cpu: &mut Cpu,
    index: u32,
    spent_packets: i64,
    spent_bytes: i64,
) -> Verdict {
    let id = cpu.frame.rule;
    let (Some(rule), Some(source)) = (memory.rule(&cpu.tick, id), memory.detail(index)) else {
        return Verdict::Pass;
    };
    if cpu.frame.passage.is_light != 0 {
        return Verdict::Pass;
    }
    let (now, latest) = (cpu.tick.now, source.queue.last_departure.get());
    let mut delay_ns = cpu.frame.passage.delay_ns;
    for (unit, spent) in [spent_packets, spent_bytes].into_iter().enumerate() {
        let backlog =
            cpu.rule(id).limits[Scope::Source as usize][unit].backlog(spent, cpu.frame.size[unit]);
        delay_ns = delay_ns.max(rule.queues[unit].ns_per_token.times(backlog));
    }
    if rule.flags.contains(RuleFlags::SHORT_QUEUE) {
        // A share of a total varies, so a later frame can seem to be due sooner.
        let ahead_ns = latest.0.wrapping_sub(now.0);
        if ahead_ns <= SHORT_QUEUE_NS {
            delay_ns = delay_ns.max(ahead_ns);
        }
    }
    let departure = now.plus(delay_ns);
    // Another CPU's latest frame may be a little ahead of this one.
    if delay_ns == 0 && (latest.0 == 0 || departure.0.abs_diff(latest.0) > LATEST_RELEASE_NS) {
        return Verdict::Pass;
    }
    source.queue.last_departure.set(departure);
    cpu.frame.passage.delay_ns = delay_ns;
    if let Some(flow) = memory.flow(cpu.frame.passage.flow) {
        flow.note_departure(departure);
    }
    if delay_ns == 0 {
        return Verdict::Follow;
    }
    source.delayed[0].raise(cpu.frame.size[0]);
    source.delayed[1].raise(cpu.frame.size[1]);
    Verdict::Delay
}
