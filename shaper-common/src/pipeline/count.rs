//! Exact counts for rules and sources, without making CPUs wait for each other.

use core::hint::cold_path;

use super::attempt::Attempt;
use super::judge::Case;
use super::subprograms::Subprograms;
use crate::abi::bits::opaque;
use crate::abi::{CACHED_DROPS, Counter, Cpu, Fate, RuleFlags, Unit, Verdict};
use crate::table::{Found, counts};

/// Counts the frame for its source and its rule, and returns what is to become of it.
#[inline(always)]
pub(super) fn count<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    case: Case,
    verdict: Verdict,
) -> Verdict {
    if !verdict.is_drop() {
        for_rule(
            memory,
            cpu,
            case,
            if verdict == Verdict::Delay { Fate::Delayed } else { Fate::Passed },
            verdict,
        );
        for_source(memory, cpu, case, Fate::Passed);
        verdict
    } else if !cpu.rule(case.rule).flags.contains(RuleFlags::MONITOR) {
        for_rule(memory, cpu, case, Fate::Dropped, verdict);
        for_source(memory, cpu, case, Fate::Dropped);
        verdict
    } else {
        for_rule(memory, cpu, case, Fate::WouldDrop, verdict);
        for_source(memory, cpu, case, Fate::WouldDrop);
        Verdict::Pass
    }
}

#[inline(always)]
pub(super) fn for_rule<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    Case { rule, size, attempt, .. }: Case,
    fate: Fate,
    verdict: Verdict,
) {
    let [mut packets, bytes] =
        [Counter::of(fate, Unit::Packets).0, Counter::of(fate, Unit::Bytes).0];
    if fate == Fate::Dropped {
        packets = Counter::dropped_for(verdict).0;
        if attempt == Attempt::Final {
            // The verifier does not know what the compiler does, that a subprogram's verdict is one.
            packets = opaque(packets as u64) as usize;
        }
    }
    let Some(counters) = cpu.counters.get_mut(attempt.bound(rule).0 as usize) else {
        cold_path();
        memory.count_shared(cpu, packets as u32, bytes as u32);
        return;
    };
    counters[packets % Counter::COUNT] += size[0];
    counters[bytes] = counters[bytes].wrapping_add(size[1]);
}

#[inline(always)]
fn for_source<'m>(memory: impl Subprograms<'m>, cpu: &mut Cpu, case: Case, fate: Fate) {
    let Some(source) = case.source.map(|source| source.found) else {
        cpu.admission.untracked += case.size[0];
        return;
    };
    let amount = counts::pack(case.size);
    if fate == Fate::Passed {
        return in_entry(memory, source, fate, amount);
    }
    let (id, stamp) = (source.entry.id.get(), cpu.rule(case.rule).current.seen());
    let pending = &mut cpu.drops[fate as usize - 1][source.index as usize % CACHED_DROPS];
    // Single frames cannot fill the counts within one stamp.
    let is_full = case.attempt == Attempt::Final && counts::needs_carry(pending.counts);
    if pending.stamp == stamp && pending.id == id && !is_full {
        pending.counts += amount;
    } else if pending.stamp == stamp && pending.id != id {
        // Taking the place of a source that is still sending would cost more than it saves.
        in_entry(memory, source, fate, amount);
    } else {
        cold_path();
        let earlier = *pending;
        (pending.id, pending.index) = (id, source.index);
        (pending.counts, pending.stamp) = (amount, stamp);
        memory.add_counts(earlier.index, earlier.id, fate as u32, earlier.counts);
    }
}

#[inline(always)]
fn in_entry<'m>(memory: impl Subprograms<'m>, source: Found, fate: Fate, amount: u64) {
    if counts::needs_carry(source.entry.counts[fate as usize].add(amount)) {
        cold_path();
        memory.add_counts(source.index, source.entry.id.get(), fate as u32, 0);
    }
}
