//! The counts that do not fit where most go.

use crate::abi::{
    CACHED_DROPS, Counter, Cpu, DropMark, Fate, Memory, RULES_COUNTED_PER_CPU, RuleId,
};

/// Adds one to a counter of any rule.
#[inline(always)]
pub(super) fn count_one<'m>(
    memory: impl Memory<'m>,
    cpu: &mut Cpu,
    rule: RuleId,
    counter: Counter,
) {
    if let Some(place) = rule.among_first(RULES_COUNTED_PER_CPU) {
        cpu.counters[place][counter.0] += 1;
    } else if let Some(state) = memory.rule_state(&cpu.tick, rule) {
        state.counters[counter.0].raise(1);
    }
}

/// Counts the frame, at these two counters, for a rule that has none on each CPU.
#[inline(always)]
pub fn count_shared<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, packets: u32, bytes: u32) -> u32 {
    if let Some(state) = memory.rule_state(&cpu.tick, cpu.frame.rule) {
        state.counters[packets as usize % Counter::COUNT].raise(cpu.frame.size[0]);
        state.counters[bytes as usize % Counter::COUNT].raise(cpu.frame.size[1]);
    }
    0
}

/// Adds the pending drops that lie in the place of the entry at `index` to their own source.
#[inline(always)]
pub fn flush_drops<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, index: u32) -> u32 {
    let pending = &cpu.drops[index as usize % CACHED_DROPS];
    if let (Some(entry), Some(detail)) = (memory.entry(pending.index), memory.detail(pending.index))
        && entry.id.get() == pending.id
    {
        detail.count(pending.mark.fate(), pending.size);
    }
    0
}

/// Counts a frame that its source's recent counts have no room for.
#[inline(always)]
pub fn count_in_detail<'m>(
    memory: impl Memory<'m>,
    index: u32,
    is_refused: u32,
    mark: u32,
    packets: u64,
    bytes: u64,
) -> u32 {
    if let (Some(entry), Some(detail)) = (memory.entry(index), memory.detail(index)) {
        entry.make_room(detail, DropMark(mark));
        let fate = if is_refused != 0 { DropMark(mark).fate() } else { Fate::Passed };
        detail.count(fate, [packets, bytes]);
    }
    0
}
