//! Exact counts for rules and sources, without making CPUs wait for each other.

use core::hint::cold_path;

use super::attempt::Attempt;
use super::judge::Case;
use super::subprograms::Subprograms;
use crate::abi::bits::opaque;
use crate::abi::{
    CACHED_DROPS, Counter, Cpu, Fate, PendingDrops, RULES_COUNTED_PER_CPU, RuleFlags, Unit, Verdict,
};
use crate::table::Found;

/// Counts the frame for its source and its rule, and returns what is to become of it.
#[inline(always)]
pub(super) fn count<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    case: Case<'_, 'm, M>,
    verdict: Verdict,
) -> Verdict {
    let mut outcome = verdict;
    if !verdict.is_drop() {
        let fate = if verdict == Verdict::Delay { Fate::Delayed } else { Fate::Passed };
        for_rule(memory, cpu, case, fate, verdict);
        for_source(memory, cpu, case, false);
        return outcome;
    }
    if cpu.rule(case.rule).flags.contains(RuleFlags::MONITOR) {
        for_rule(memory, cpu, case, Fate::WouldDrop, verdict);
        outcome = Verdict::Pass;
    } else {
        for_rule(memory, cpu, case, Fate::Dropped, verdict);
    }
    for_source(memory, cpu, case, true);
    outcome
}

#[inline(always)]
pub(super) fn for_rule<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    case: Case<'_, 'm, M>,
    fate: Fate,
    verdict: Verdict,
) {
    let (Case { rule, attempt, .. }, size) = (case, case.size(cpu));
    let [mut packets, bytes] =
        [Counter::of(fate, Unit::Packets).0, Counter::of(fate, Unit::Bytes).0];
    if fate == Fate::Dropped {
        packets = Counter::dropped_for(verdict).0;
        if attempt == Attempt::Final {
            // The verifier does not know what the compiler does, that a subprogram's verdict is one.
            packets = opaque(packets as u64) as usize;
        }
    }
    let place = match attempt {
        Attempt::First(_) => Some(attempt.bound(rule).0 as usize),
        Attempt::Final => rule.among_first(RULES_COUNTED_PER_CPU),
    };
    let Some(counters) = place.and_then(|place| cpu.counters.get_mut(place)) else {
        cold_path();
        memory.count_shared(cpu, packets as u32, bytes as u32);
        return;
    };
    counters[packets % Counter::COUNT] += size[0];
    counters[bytes] = counters[bytes].wrapping_add(size[1]);
}

#[inline(always)]
fn for_source<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    case: Case<'_, 'm, M>,
    is_refused: bool,
) {
    let (size, mark) = (case.size(cpu), cpu.rule(case.rule).drop_mark);
    let Some(Found { index, entry, .. }) = case.source.map(|source| source.found) else {
        cpu.admission.untracked += size[0];
        return;
    };
    if is_refused {
        let (id, pending) = (entry.id.get(), &mut cpu.drops[index as usize % CACHED_DROPS]);
        if pending.mark != mark {
            cold_path();
            memory.flush_drops(cpu, index);
            cpu.drops[index as usize % CACHED_DROPS] = PendingDrops { id, size, index, mark };
            return;
        }
        // Taking the place of another that is still sending would cost more than it saves.
        if pending.id == id {
            pending.size = [pending.size[0] + size[0], pending.size[1] + size[1]];
            return;
        }
    }
    if !entry.count(is_refused, mark, size) {
        cold_path();
        memory.count_in_detail(index, is_refused.into(), mark.0, size[0], size[1]);
    }
}
