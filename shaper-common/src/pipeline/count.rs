//! Exact counts for rules and sources, without making CPUs wait for each other.

use core::hint::cold_path;

use super::subprograms::Subprograms;
use crate::abi::bits::opaque;
use crate::abi::{CACHED_DROPS, Counter, Cpu, Fate, RuleFlags, RuleId, Size, Unit, Verdict};
use crate::table::{Found, counts};

/// Counts the frame for its rule, and returns what is to become of it.
#[inline(always)]
pub(super) fn for_rule<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    rule: RuleId,
    size: Size,
    verdict: Verdict,
) -> Verdict {
    let add = |cpu: &mut Cpu, packets: Counter, fate: Fate| {
        let bytes = Counter::of(fate, Unit::Bytes);
        match cpu.counters.get_mut(rule.0 as usize) {
            Some(counters) => {
                counters[packets.0 % Counter::COUNT] += size[0];
                counters[bytes.0] = counters[bytes.0].wrapping_add(size[1]);
            }
            None => {
                cold_path();
                memory.count_shared(cpu, packets.0 as u32, bytes.0 as u32);
            }
        }
    };
    let packets = |fate| Counter::of(fate, Unit::Packets);
    if verdict == Verdict::Delay {
        add(cpu, packets(Fate::Delayed), Fate::Delayed);
    } else if !verdict.is_drop() {
        add(cpu, packets(Fate::Passed), Fate::Passed);
    } else if cpu.rule(rule).flags.contains(RuleFlags::MONITOR) {
        add(cpu, packets(Fate::WouldDrop), Fate::WouldDrop);
        return Verdict::Pass;
    } else {
        // The verifier does not know what the compiler does, that a reason is within bounds.
        add(cpu, Counter(opaque(Counter::dropped_for(verdict).0 as u64) as usize), Fate::Dropped);
    }
    verdict
}

#[inline(always)]
pub(super) fn for_source<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    rule: RuleId,
    source: Option<Found>,
    size: Size,
    verdict: Verdict,
) {
    let Some(source) = source else {
        cpu.admission.untracked += size[0];
        return;
    };
    let amount = counts::pack(size);
    if !verdict.is_drop() {
        in_entry(memory, source, Fate::Passed, amount);
    } else if cpu.rule(rule).flags.contains(RuleFlags::MONITOR) {
        on_this_cpu(memory, cpu, rule, source, Fate::WouldDrop, amount);
    } else {
        on_this_cpu(memory, cpu, rule, source, Fate::Dropped, amount);
    }
}

#[inline(always)]
fn in_entry<'m>(memory: impl Subprograms<'m>, source: Found, fate: Fate, amount: u64) {
    if counts::needs_carry(source.entry.counts[fate as usize].add(amount)) {
        cold_path();
        memory.add_counts(source.index, source.entry.id.get(), fate as u32, 0);
    }
}

#[inline(always)]
fn on_this_cpu<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    rule: RuleId,
    source: Found,
    fate: Fate,
    amount: u64,
) {
    let (id, stamp) = (source.entry.id.get(), cpu.rule(rule).current.seen());
    let pending = &mut cpu.drops[fate as usize - 1][source.index as usize % CACHED_DROPS];
    if pending.id == id && !counts::needs_carry(pending.counts) {
        (pending.counts, pending.stamp) = (pending.counts + amount, stamp);
    } else if pending.id != id && pending.stamp == stamp {
        // Taking the place of a source that is still sending would cost more than it saves.
        in_entry(memory, source, fate, amount);
    } else {
        cold_path();
        memory.add_counts(pending.index, pending.id, fate as u32, pending.counts);
        (pending.id, pending.index) = (id, source.index);
        (pending.counts, pending.stamp) = (amount, stamp);
    }
}
