//! Reads every limit of the frame's rule, and charges them only if it fits all. So a drop writes
//! nothing that CPUs share.
//!
//! The total comes before the subnet: in a flood it refuses nearly every frame from this CPU's own
//! memory, and the subnet is then never looked up.

use core::hint::cold_path;

use super::input::Hook;
use super::look_up::{self, Source};
use super::subprograms::Subprograms;
use crate::abi::{
    Account, CachedRule, Conditions, Cpu, RuleFlags, RuleId, Scope, Size, Status, Verdict,
};
use crate::limit::{self, Draw, total};

const SOURCE: usize = Scope::Source as usize;
const SUBNET: usize = Scope::Subnet as usize;
const TOTAL: usize = Scope::Total as usize;

#[derive(Clone, Copy)]
pub(super) struct Case<'m> {
    pub rule: RuleId,
    /// A source with no entry meets only its subnet's limit and the total, as a newcomer.
    pub source: Option<Source<'m>>,
    pub size: Size,
    pub hook: Hook,
}

impl Case<'_> {
    /// What the frame asks of its source's own account.
    #[inline(always)]
    fn own_draw(&self, rule: &CachedRule) -> Draw {
        let must_leave =
            self.hook == Hook::TcWithoutQueue && rule.flags.contains(RuleFlags::QUEUED);
        Draw { may_wait: !must_leave, ..Draw::of(self.size) }
    }
}

#[inline(always)]
pub(super) fn judge<'m>(memory: impl Subprograms<'m>, cpu: &mut Cpu, case: Case<'m>) -> Verdict {
    let rule = cpu.rule(case.rule);
    if let Some(source) = case.source {
        if source.is_banned {
            return Verdict::Banned;
        }
        if !limit::fits(&rule.limits[SOURCE], &source.found.entry.account, &case.own_draw(rule)) {
            return refuse_source(memory, cpu, case, source);
        }
    }
    let mut total = None;
    if rule.flags.contains(RuleFlags::TOTAL) {
        total = room_in_total(memory, cpu, case);
        if total.is_none() {
            if let Some(source) = case.source {
                source.found.entry.account.note_crowded_out(source.status);
            }
            return Verdict::TotalRate;
        }
    }
    let mut subnet = None;
    if cpu.rule(case.rule).flags.contains(RuleFlags::SUBNET)
        && let Some(found) = look_up::subnet(memory, cpu, case.rule)
    {
        let account = &found.entry.account;
        if !limit::fits(&cpu.rule(case.rule).limits[SUBNET], account, &Draw::of(case.size)) {
            account.note_offence();
            return Verdict::SubnetRate;
        }
        subnet = Some(account);
    }
    let flags = cpu.rule(case.rule).flags;
    if flags.contains(RuleFlags::DROP_ALL) {
        return Verdict::Denied;
    }
    if case.hook == Hook::Xdp && flags.contains(RuleFlags::QUEUED) {
        return Verdict::NotMine;
    }
    charge(memory, cpu, case, subnet, total)
}

#[inline(always)]
fn refuse_source<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    case: Case,
    source: Source,
) -> Verdict {
    if !source.status.is_offending() || cpu.rule(case.rule).flags.contains(RuleFlags::BANS) {
        cold_path();
        memory.note_offence(cpu, source.found.index);
    }
    let rule = cpu.rule(case.rule);
    if rule.flags.contains(RuleFlags::HAS_QUEUE) && case.own_draw(rule).may_wait {
        Verdict::QueueFull
    } else {
        Verdict::SourceRate
    }
}

/// The total's account, if it has room for a frame of this source.
#[inline(always)]
fn room_in_total<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    case: Case,
) -> Option<&'m Account> {
    let rule = cpu.rule(case.rule);
    let status = case.source.map_or(Status::UNKNOWN, |source| source.status);
    let mut share = rule.shares[status.rank()];
    if let Some(source) = case.source
        && rule.conditions.contains(Conditions::CROWDED)
        && status.is_established()
    {
        cold_path();
        share = total::ration(source.found.entry.usage.get());
    }
    if share <= rule.refused_share && case.size[1] >= rule.refused_bytes {
        return None;
    }
    let account = &memory.rule_state(case.rule)?.total.account;
    if limit::fits(&rule.limits[TOTAL], account, &Draw { share, ..Draw::of(case.size) }) {
        return Some(account);
    }
    cold_path();
    memory.note_refusal(cpu, share.0, status.0);
    None
}

/// Two CPUs can both see room for the last frame. A source's limit is exact all the same: the loser
/// takes its charge back. A subnet or a total passes both, and is in debt for the difference.
#[inline(always)]
fn charge<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    case: Case,
    subnet: Option<&Account>,
    total: Option<&Account>,
) -> Verdict {
    let mut verdict = Verdict::Pass;
    if let Some(source) = case.source {
        let (rule, entry) = (cpu.rule(case.rule), source.found.entry);
        let Some(spent) = limit::charge(&rule.limits[SOURCE], &entry.account, &case.own_draw(rule))
        else {
            limit::refund(&rule.limits[SOURCE], &entry.account, case.size);
            return refuse_source(memory, cpu, case, source);
        };
        if rule.conditions.contains(Conditions::BUSY) {
            // Two CPUs may lose one of their updates; a ration need not be exact.
            entry.usage.set(total::with_frame(entry.usage.get(), rule, case.size));
        }
        if case.hook == Hook::Tc && rule.flags.contains(RuleFlags::QUEUED) {
            verdict = memory.enqueue(cpu, source.found.index, spent[0], spent[1]);
        }
    }
    let limits = &cpu.rule(case.rule).limits;
    if let Some(account) = subnet {
        limit::charge(&limits[SUBNET], account, &Draw::of(case.size));
    }
    if let Some(account) = total {
        limit::charge(&limits[TOTAL], account, &Draw::of(case.size));
    }
    verdict
}
