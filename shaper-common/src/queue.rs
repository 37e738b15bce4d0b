//! Keeps a source's frames in order when some of them wait.
//!
//! A busy CPU can release a frame after its time. The next one may have no need to wait by then,
//! and would overtake it. So once a source has used the queue, all its frames go through it until
//! the source pauses. Sources that never wait, as in a flood of forged ones, stay out of it.

use crate::cpu::Cpu;
use crate::table::Detail;
use crate::time::Stamp;
use crate::verdict::Verdict;

/// How late the queue may be in releasing a frame.
const LATEST_RELEASE: u32 = Stamp::steps_in_ms(1_000) as u32 + 1;

/// The way on for a frame that a rule with a queue has accepted.
#[inline(always)]
pub(crate) fn route(cpu: &Cpu, source: &Detail) -> Verdict {
    let departure = cpu.now.plus(cpu.frame.delay_ns).stamp().0 as u32;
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
