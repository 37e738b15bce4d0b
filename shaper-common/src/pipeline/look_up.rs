//! Finds the entries of the frame's source and subnet, and sees that they are up to date.

use super::attempt::Attempt;
use super::subprograms::Subprograms;
use crate::abi::{CachedRule, Cpu, Packet, RuleFlags, RuleId, Scope, Status};
use crate::limit::{Account, window};
use crate::table::{self, Found, Key, Lookup, ban};

#[derive(Clone, Copy)]
pub(super) struct Source<'m, M> {
    pub found: Found<'m, M>,
    pub status: Status,
    pub is_banned: bool,
}

/// There is no entry if the table is being flooded, and this frame's lot was not drawn.
#[inline(always)]
fn find_or_admit<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    key: Key,
    attempt: Attempt,
) -> Option<Option<Found<'m, M>>> {
    let was_drawn = match table::find(memory, &mut cpu.tick, key) {
        Lookup::Found(found) => return Some(Some(found)),
        Lookup::Crowded if cpu.admission.skips() => return Some(None),
        Lookup::Crowded => true,
        Lookup::Unsettled => false,
    };
    attempt.rarely()?;
    let index = memory.admit(cpu, key.hash, key.id, was_drawn.into());
    Some(Found::at(memory, index))
}

#[inline(always)]
pub(super) fn source<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    id: RuleId,
    own: &Packet,
    attempt: Attempt,
) -> Option<Option<Source<'m, M>>> {
    let key = cpu.rule(id).grouping.key(&cpu.tick.table, attempt.packet(own, cpu));
    let Some(found) = find_or_admit(memory, cpu, key, attempt)? else { return Some(None) };
    let rule = cpu.rule(id);
    let mut status = Status(found.entry.status.get());
    let (lag, treatment) = (status.lag(rule.current), &rule.standings[status.rank()]);
    if lag < treatment.ready_below.into()
        || (lag < treatment.fresh_below.into() && !has_expired(rule, found))
    {
        return Some(Some(Source { found, status, is_banned: false }));
    }
    attempt.rarely()?;
    if !status.is_fresh(rule.current) || has_expired(rule, found) {
        memory.refresh_source(cpu, found.index);
        status = Status(found.entry.status.get());
    }
    let is_banned = status.is_banned() && ban::holds(memory, found.index, cpu.tick.now);
    if status.is_banned() && !is_banned {
        ban::mark(found.entry, false);
    }
    Some(Some(Source { found, status, is_banned }))
}

/// Whether some of what a source has spent has left its window.
#[inline(always)]
fn has_expired(rule: &CachedRule, account: impl Account) -> bool {
    let is_behind = |unit: usize| {
        rule.limits[Scope::Source as usize][unit].is_active()
            && account.word(unit).is_some_and(|word| window::is_behind(word.get(), rule.subwindow))
    };
    rule.flags.contains(RuleFlags::WINDOW) && (is_behind(0) || is_behind(1))
}

#[inline(always)]
pub(super) fn subnet<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    id: RuleId,
    own: &Packet,
    attempt: Attempt,
) -> Option<Option<Found<'m, M>>> {
    let key = cpu.rule(id).grouping.subnets().key(&cpu.tick.table, attempt.packet(own, cpu));
    let Some(found) = find_or_admit(memory, cpu, key, attempt)? else { return Some(None) };
    let status = Status(found.entry.status.get());
    // A subnet that has come back has nothing left to earn.
    if status.lag(cpu.rule(id).current) > status.rank() as u64 * u64::from(Status::LONGEST_LAG) {
        attempt.rarely()?;
        memory.refresh_subnet(cpu, found.index);
    }
    Some(Some(found))
}
