//! Gives a frame its time of departure, and keeps a source's frames in order when some of them wait.
//!
//! A busy CPU can release a frame after its time. The next one may have no need to wait by then,
//! and would overtake it. So once a source has used the queue, all its frames go through it until
//! the source pauses. Sources that never wait, as in a flood of forged ones, stay out of it.

use crate::abi::{Cpu, Memory, Scope, Stamp, Verdict};

/// How late the queue may be in releasing a frame.
const LATEST_RELEASE: u32 = Stamp::steps_in_ms(1_000) as u32 + 1;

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
    let (Some(rule), Some(source)) = (memory.rule(cpu.tick.rules, id), memory.detail(index)) else {
        return Verdict::Pass;
    };
    cpu.frame.delay_ns = 0;
    for (unit, spent) in [spent_packets, spent_bytes].into_iter().enumerate() {
        let backlog =
            cpu.rule(id).limits[Scope::Source as usize][unit].backlog(spent, cpu.frame.size[unit]);
        cpu.frame.delay_ns = cpu.frame.delay_ns.max(rule.queues[unit].ns_per_token.times(backlog));
    }

    let departure = cpu.tick.now.plus(cpu.frame.delay_ns).stamp().0 as u32;
    // Another CPU's latest frame may be a little ahead of this one.
    let apart = departure.wrapping_sub(source.last_departure.get()).cast_signed().unsigned_abs();
    let verdict = if cpu.frame.delay_ns != 0 {
        Verdict::Delay
    } else if apart <= LATEST_RELEASE {
        Verdict::Follow
    } else {
        return Verdict::Pass;
    };
    source.last_departure.set(departure);
    verdict
}
