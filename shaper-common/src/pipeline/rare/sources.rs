//! Makes entries, and writes to their status.

use crate::abi::{Cpu, Events, Memory, RuleFlags, Scope, Status};
use crate::limit::{self, Account, total, window};
use crate::table::refresh::refresh;
use crate::table::{self, Found, Key, ban};

/// The index of the key's entry, if it has or gets one.
#[inline(always)]
pub fn admit<'m>(
    memory: impl Memory<'m>,
    cpu: &mut Cpu,
    hash: u64,
    id: u64,
    was_drawn: u32,
) -> u32 {
    if was_drawn != 0 {
        cpu.admission.draw(cpu.tick.table.secret[0]);
    }
    table::admit::admit(memory, cpu, Key { hash, id })
}

#[inline(always)]
pub fn refresh_source<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, index: u32) -> u32 {
    let id = cpu.frame.rule;
    let (Some(rule), Some(found)) = (memory.rule(&cpu.tick, id), Found::at(memory, index)) else {
        return 0;
    };
    let idle = refresh(&found, rule, cpu.rule(id), Scope::Source);
    let is_established = Status(found.entry.status.get()).is_established();
    if rule.flags.contains(if is_established { RuleFlags::TOTAL } else { RuleFlags::SHARES })
        && let (Some(state), Some(detail)) = (memory.rule_state(&cpu.tick, id), found.detail())
    {
        if is_established {
            state.total.established_frame.note(cpu.tick.now.stamp());
        }
        detail.usage.set(total::faded(detail.usage.get(), idle));
    }
    if rule.flags.contains(RuleFlags::WINDOW)
        && let Some(detail) = memory.detail(index)
    {
        for (unit, limit) in rule.limits[Scope::Source as usize].iter().enumerate() {
            if limit.is_active != 0
                && let Some(word) = found.word(unit)
            {
                window::advance(
                    &rule.window,
                    word,
                    &detail.histories[unit],
                    cpu.rule(id).subwindow,
                );
            }
        }
    }
    0
}

#[inline(always)]
pub fn refresh_subnet<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, index: u32) -> u32 {
    let id = cpu.frame.rule;
    if let (Some(rule), Some(found)) = (memory.rule(&cpu.tick, id), Found::at(memory, index)) {
        refresh(&found, rule, cpu.rule(id), Scope::Subnet);
    }
    0
}

/// Records that the frame was over its source's rate.
#[inline(always)]
pub fn note_offence<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, index: u32) -> u32 {
    let id = cpu.frame.rule;
    let (Some(rule), Some(found)) = (memory.rule(&cpu.tick, id), Found::at(memory, index)) else {
        return 0;
    };
    // An established source's status may lag, and the offence is of now.
    if !Status(found.entry.status.get()).is_fresh(cpu.rule(id).current) {
        refresh(&found, rule, cpu.rule(id), Scope::Source);
    }
    let mut events = Events::empty();
    if rule.flags.contains(RuleFlags::BANS) {
        events = ban::strike(&cpu.tick, rule, found, cpu.frame.size[0]);
    }
    if found.entry.note_offence() && events != Events::BANNED {
        events |= Events::LIMITED;
    }
    cpu.frame.events |= events;
    0
}

/// Takes back the frame's charge to its source.
#[inline(always)]
pub fn refund<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, index: u32) -> u32 {
    if let Some(found) = Found::at(memory, index) {
        let limits = &cpu.rule(cpu.frame.rule).limits[Scope::Source as usize];
        limit::refund(limits, found, cpu.frame.size);
    }
    0
}
