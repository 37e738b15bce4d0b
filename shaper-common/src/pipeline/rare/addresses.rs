//! Searches the trees of prefixes. Until the frame's rule is found, its place holds the link to follow.

use crate::abi::{Cpu, Memory, RuleId};
use crate::classify::{by_source, follow};

/// The first link.
#[inline(always)]
pub fn match_source<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, is_past_drops: u32) -> u32 {
    let Some(policy) = memory.slot(cpu.tick.slot) else { return 0 };
    by_source(memory, &policy.header, &cpu.frame.packet, &cpu.tick, is_past_drops != 0)
}

#[inline(always)]
pub fn follow_link<'m>(memory: impl Memory<'m>, cpu: &mut Cpu) -> u32 {
    cpu.frame.rule = RuleId(follow(memory, cpu, cpu.frame.rule.0));
    0
}
