//! Makes entries, and writes to their status.

use crate::abi::{CACHED_DROPS, Conditions, Cpu, Events, Memory, RuleFlags, Scope, Status};
use crate::limit::{self, Account, total, window};
use crate::table::refresh::refresh;
use crate::table::{self, Found, Key, Lookup, ban};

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
    let before = Status(found.entry.status.get());
    // Sources earn their standing with no total too, for the one that is set in mid-flood.
    let is_calm = cpu.rule(id).conditions.contains(Conditions::CALM)
        && (before.is_established() || !before.was_calm() || !is_subnet_pressed(memory, cpu));
    let idle = refresh(&found, rule, cpu.rule(id), Scope::Source, is_calm);
    let is_established = Status(found.entry.status.get()).is_established();
    if is_established
        && rule.flags.intersects(RuleFlags::TOTAL.union(RuleFlags::SUBNET))
        && let Some(state) = memory.rule_state(&cpu.tick, id)
    {
        state.total.established_frame.note(cpu.tick.now.stamp());
    }
    if rule.flags.contains(RuleFlags::TOTAL)
        && (is_established || is_calm || rule.flags.contains(RuleFlags::SHARES))
        && let Some(detail) = found.detail()
    {
        detail.usage.set(total::faded(detail.usage.get(), idle));
        if idle != 0 || !before.is_live() {
            let pending = &cpu.drops[index as usize % CACHED_DROPS];
            let pending = if pending.id == found.entry.id.get() { pending.size[0] } else { 0 };
            let offered = detail.offered(found.entry).wrapping_add(pending);
            detail.pace.note(offered as u32, idle, before.was_calm());
        }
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

/// Whether the frame's subnet is over its rate, and so in a flood of its own.
#[inline(never)]
fn is_subnet_pressed<'m>(memory: impl Memory<'m>, cpu: &mut Cpu) -> bool {
    let rule = cpu.rule(cpu.frame.rule);
    if !rule.flags.contains(RuleFlags::SUBNET) {
        return false;
    }
    let key = rule.grouping.subnets().key(&cpu.tick.table, &cpu.frame.packet);
    match table::find(memory, &mut cpu.tick, key) {
        Lookup::Found(subnet) => Status(subnet.entry.status.get()).is_pressed(cpu.tick.now.stamp()),
        _ => false,
    }
}

/// Makes the frame's source an established one under the frame's rule, which need not be cached.
#[inline(always)]
pub fn establish<'m>(memory: impl Memory<'m>, cpu: &mut Cpu) -> u32 {
    let (id, now) = (cpu.frame.rule, cpu.tick.now.stamp());
    let Some(rule) = memory.rule(&cpu.tick, id) else { return 0 };
    if !rule.flags.intersects(RuleFlags::TOTAL.union(RuleFlags::SUBNET))
        || rule.flags.contains(RuleFlags::PER_DESTINATION)
    {
        return 0;
    }
    let key = rule.grouping.key(&cpu.tick.table, &cpu.frame.packet);
    if let Some(entry) = memory.entry(table::admit::admit(memory, cpu, key)) {
        let status = Status(entry.status.get());
        entry.status.compare_and_swap(status.0, status.proved(now).0);
    }
    if let Some(state) = memory.rule_state(&cpu.tick, id) {
        state.total.established_frame.note(now);
    }
    0
}

#[inline(always)]
pub fn refresh_subnet<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, index: u32) -> u32 {
    let id = cpu.frame.rule;
    if let (Some(rule), Some(found)) = (memory.rule(&cpu.tick, id), Found::at(memory, index)) {
        refresh(&found, rule, cpu.rule(id), Scope::Subnet, false);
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
        refresh(&found, rule, cpu.rule(id), Scope::Source, false);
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

/// Charges a frame that has passed for what its source sends to the fleet's other members.
#[inline(always)]
pub fn surcharge<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, index: u32) -> u32 {
    let (rule, now) = (cpu.rule(cpu.frame.rule), cpu.tick.now);
    if rule.flags.contains(RuleFlags::FLEET)
        && memory.fleet().is_some_and(|fleet| now < fleet.answered_until.get())
        && let (Some(found), Some(detail)) = (Found::at(memory, index), memory.detail(index))
    {
        let (limits, lot) =
            (&rule.limits[Scope::Source as usize], now.0 ^ found.entry.recent.get());
        detail.weight.get().surcharge(limits, found, cpu.frame.size, table::mix(lot));
    }
    0
}
