//! Finds the entries of the frame's source and subnet, and sees that they are up to date.

use core::hint::cold_path;

use super::subprograms::Subprograms;
use crate::abi::{Conditions, Cpu, RuleFlags, RuleId, Scope, Status};
use crate::limit::window;
use crate::table::{self, Found, Key, Lookup, ban};

#[derive(Clone, Copy)]
pub(super) struct Source<'m> {
    pub found: Found<'m>,
    pub status: Status,
    pub is_banned: bool,
}

/// None if the table is being flooded, and this frame's lot was not drawn.
#[inline(always)]
fn find_or_admit<'m>(memory: impl Subprograms<'m>, cpu: &mut Cpu, key: Key) -> Option<Found<'m>> {
    match table::find(memory, &cpu.tick.table, key) {
        Lookup::Found(found) => return Some(found),
        Lookup::Crowded if !cpu.admission.is_due() => return None,
        _ => cold_path(),
    }
    let index = memory.admit(cpu, key.hash, key.id);
    Some(Found { index, entry: memory.entry(index)? })
}

#[inline(always)]
pub(super) fn source<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    id: RuleId,
) -> Option<Source<'m>> {
    let key = cpu.rule(id).grouping.key(&cpu.tick.table, &cpu.frame.packet);
    let found = find_or_admit(memory, cpu, key)?;
    let (rule, account) = (cpu.rule(id), &found.entry.account);
    let mut status = Status(account.status.get());
    let is_behind = |unit: usize| {
        rule.limits[Scope::Source as usize][unit].is_active()
            && window::is_behind(account.words[unit].get(), rule.subwindow)
    };
    let has_expired = rule.flags.contains(RuleFlags::WINDOW) && (is_behind(0) || is_behind(1));
    // While the total is busy, what a source has taken of it must fade stamp by stamp.
    let may_lag = || status.is_near(rule.current) && !rule.conditions.contains(Conditions::BUSY);
    if !has_expired && (status.is(rule.current) || may_lag()) {
        return Some(Source { found, status, is_banned: false });
    }
    cold_path();
    if has_expired || !status.is_fresh(rule.current) {
        memory.refresh_source(cpu, found.index);
        status = Status(account.status.get());
    }
    let is_banned = status.is_banned() && ban::holds(memory, found.index, cpu.tick.now);
    if status.is_banned() && !is_banned {
        ban::mark(account, false);
    }
    Some(Source { found, status, is_banned })
}

#[inline(always)]
pub(super) fn subnet<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    id: RuleId,
) -> Option<Found<'m>> {
    let key = cpu.rule(id).grouping.subnets().key(&cpu.tick.table, &cpu.frame.packet);
    let found = find_or_admit(memory, cpu, key)?;
    if !Status(found.entry.account.status.get()).is(cpu.rule(id).current) {
        cold_path();
        memory.refresh_subnet(cpu, found.index);
    }
    Some(found)
}
