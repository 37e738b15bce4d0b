//! The counts that do not fit where most go.

use crate::abi::{Counter, Cpu, Memory};
use crate::table::counts;

/// Counts the frame, at these two counters, for a rule that has none on each CPU.
#[inline(always)]
pub fn count_shared<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, packets: u32, bytes: u32) -> u32 {
    if let Some(state) = memory.rule_state(cpu.frame.rule) {
        state.counters[packets as usize % Counter::COUNT].add(cpu.frame.size[0]);
        state.counters[bytes as usize % Counter::COUNT].add(cpu.frame.size[1]);
    }
    0
}

/// Adds packed counts to an entry that still has this id, and carries what is due.
#[inline(always)]
pub fn add_counts<'m>(memory: impl Memory<'m>, index: u32, id: u64, fate: u32, amount: u64) -> u32 {
    let fate = u64::from(fate);
    if let (Some(entry), Some(detail)) = (memory.entry(index), memory.detail(index))
        && entry.id.get() == id
        && let Some((low, carries)) =
            entry.counts.iter().zip(&detail.carries).nth(crate::abi::bits::opaque(fate) as usize)
    {
        counts::add(low, carries, amount);
    }
    0
}
