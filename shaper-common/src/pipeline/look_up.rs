//! Finds the entries of the frame's source and subnet, and sees that they are up to date.

use super::attempt::Attempt;
use super::subprograms::Subprograms;
use crate::abi::{Account, CachedRule, Cpu, Packet, RuleFlags, RuleId, Scope, Status};
use crate::limit::window;
use crate::table::{self, Found, Key, Lookup, ban};

#[derive(Clone, Copy)]
pub(super) struct Source<'m> {
    pub found: Found<'m>,
    pub status: Status,
    pub is_banned: bool,
}

/// There is no entry if the table is being flooded, and this frame's lot was not drawn.
#[inline(always)]
fn find_or_admit<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    key: Key,
    attempt: Attempt,
) -> Option<Option<Found<'m>>> {
    let was_drawn = match table::find(memory, &mut cpu.tick, key) {
        Lookup::Found(found) => return Some(Some(found)),
        Lookup::Crowded if cpu.admission.skips() => return Some(None),
        Lookup::Crowded => true,
        Lookup::Unsettled => false,
    };
    attempt.rarely()?;
    let index = memory.admit(cpu, key.hash, key.id, was_drawn.into());
    Some(memory.entry(index).map(|entry| Found { index, entry }))
}

#[inline(always)]
pub(super) fn source<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    id: RuleId,
    own: &Packet,
    attempt: Attempt,
) -> Option<Option<Source<'m>>> {
    let key = cpu.rule(id).grouping.key(&cpu.tick.table, attempt.packet(own, cpu));
    let Some(found) = find_or_admit(memory, cpu, key, attempt)? else { return Some(None) };
    let (rule, account) = (cpu.rule(id), &found.entry.account);
    let mut status = Status(account.status.get());
    let (lag, treatment) = (status.lag(rule.current), &rule.standings[status.rank()]);
    if lag < treatment.ready_below.into()
        || (lag < treatment.fresh_below.into() && !has_expired(rule, account))
    {
        return Some(Some(Source { found, status, is_banned: false }));
    }
    attempt.rarely()?;
    if !status.is_fresh(rule.current) || has_expired(rule, account) {
        memory.refresh_source(cpu, found.index);
        status = Status(account.status.get());
    }
    let is_banned = status.is_banned() && ban::holds(memory, found.index, cpu.tick.now);
    if status.is_banned() && !is_banned {
        ban::mark(account, false);
    }
    Some(Some(Source { found, status, is_banned }))
}

/// Whether some of what a source has spent has left its window.
#[inline(always)]
fn has_expired(rule: &CachedRule, account: &Account) -> bool {
    let is_behind = |unit: usize| {
        rule.limits[Scope::Source as usize][unit].is_active()
            && window::is_behind(account.words[unit].get(), rule.subwindow)
    };
    rule.flags.contains(RuleFlags::WINDOW) && (is_behind(0) || is_behind(1))
}

#[inline(always)]
pub(super) fn subnet<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    id: RuleId,
    own: &Packet,
    attempt: Attempt,
) -> Option<Option<&'m Account>> {
    let key = cpu.rule(id).grouping.subnets().key(&cpu.tick.table, attempt.packet(own, cpu));
    let Some(found) = find_or_admit(memory, cpu, key, attempt)? else { return Some(None) };
    let status = Status(found.entry.account.status.get());
    // A subnet that has come back has nothing left to earn.
    if status.lag(cpu.rule(id).current) > status.rank() as u64 * u64::from(Status::LONGEST_LAG) {
        attempt.rarely()?;
        memory.refresh_subnet(cpu, found.index);
    }
    Some(Some(&found.entry.account))
}
