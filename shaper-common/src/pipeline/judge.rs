//! Reads every limit of the frame's rule, and charges them only if it fits all. So a drop writes
//! nothing that CPUs share.
//!
//! The total comes before the subnet: in a flood it refuses nearly every frame from this CPU's own
//! memory, and the subnet is then never looked up.

use super::attempt::Attempt;
use super::input::{Hook, Input};
use super::look_up::{self, Source};
use super::rare::{Ruling, Weighing};
use super::subprograms::Subprograms;

use crate::abi::{
    CachedRule, Conditions, Cpu, Entry, Packet, RuleFlags, RuleId, Scope, Share, Size, Status,
    Total, Verdict,
};
use crate::limit::{self, Draw, total};
use crate::table::{Found, NO_ENTRY};

const SOURCE: usize = Scope::Source as usize;
const SUBNET: usize = Scope::Subnet as usize;
const TOTAL: usize = Scope::Total as usize;

#[derive(Clone, Copy)]
pub(super) struct Case<'p, 'm, M> {
    pub rule: RuleId,
    /// For [`Attempt::packet`].
    pub packet: &'p Packet,
    /// A source with no entry meets only its subnet's limit and the total, as a newcomer.
    pub source: Option<Source<'m, M>>,
    pub size: Size,
    pub hook: Hook,
    pub attempt: Attempt,
}

impl<M> Case<'_, '_, M> {
    /// A final attempt has it with the CPU, and so needs no room for it on the stack.
    #[inline(always)]
    pub fn size(&self, cpu: &Cpu) -> Size {
        if self.attempt == Attempt::Final { cpu.frame.size } else { self.size }
    }

    /// That of its source's entry.
    #[inline(always)]
    pub fn index(&self) -> u32 {
        self.source.as_ref().map_or(NO_ENTRY, |source| source.found.index)
    }

    /// A rule with a queue never gets a first attempt.
    #[inline(always)]
    fn meets(&self, rule: &CachedRule, queue: RuleFlags) -> bool {
        self.attempt == Attempt::Final && rule.flags.contains(queue)
    }

    /// What the frame asks of its source's own account.
    #[inline(always)]
    fn own_draw(&self, cpu: &Cpu) -> Draw {
        Draw { may_wait: self.attempt == Attempt::Final, ..Draw::of(self.size(cpu)) }
    }
}

#[inline(always)]
pub(super) fn judge<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    input: &impl Input,
    case: Case<'_, 'm, M>,
) -> Option<Verdict> {
    let rule = cpu.rule(case.rule);
    if let Some(source) = case.source {
        if source.is_banned {
            return Some(Verdict::Banned);
        }
        if !limit::fits(&rule.limits[SOURCE], source.found, &case.own_draw(cpu)) {
            return refuse_source(memory, cpu, case, source);
        }
    }
    let status = case.source.map_or(Status::UNKNOWN, |source| source.status);
    if case.size(cpu)[1] > rule.standings[status.rank()].refused_above.into() {
        return refuse_total(case);
    }
    // The verifier refuses to move the unwritten half of a `None`, so the subnet's index is apart.
    let (mut subnet_index, mut subnet_entry, mut total) = (0, None, None);
    if rule.flags.intersects(RuleFlags::TOTAL.union(RuleFlags::SUBNET).union(RuleFlags::DROP_ALL)) {
        if rule.flags.contains(RuleFlags::TOTAL) {
            total = room_in_total(memory, cpu, input, case)?;
            if total.is_none() {
                return refuse_total(case);
            }
        } else if rule.flags.contains(RuleFlags::DROP_ALL) {
            return Some(if case.rule == RuleId::DENY { Verdict::Denied } else { Verdict::Rule });
        }
        if cpu.rule(case.rule).flags.contains(RuleFlags::SUBNET)
            && let Some(subnet) =
                look_up::subnet(memory, cpu, case.rule, case.packet, case.attempt)?
        {
            let rule = cpu.rule(case.rule);
            let draw = Draw {
                share: rule.standings[status.rank()].subnet_share,
                ..Draw::of(case.size(cpu))
            };
            if !limit::fits(&rule.limits[SUBNET], subnet, &draw) {
                return refuse_subnet(case.attempt, subnet.entry);
            }
            (subnet_index, subnet_entry) = (subnet.index, Some(subnet.entry));
        }
    }
    let rule = cpu.rule(case.rule);
    let is_queued = case.meets(rule, RuleFlags::QUEUED);
    let is_for_tc = case.hook == Hook::Xdp && is_queued;
    if let Some(source) = case.source
        && (is_queued || (total.is_some() && rule.conditions.contains(Conditions::SHARING)))
    {
        case.attempt.rarely()?;
        match memory.regulate(cpu, source.found.index, is_for_tc.into()) {
            Ruling::Go => {}
            Ruling::Overflow => return refuse_source(memory, cpu, case, source),
            Ruling::EarlyDrop => return Some(Verdict::QueueFull),
            Ruling::OverShare => return Some(Verdict::TotalRate),
        }
    }
    if is_for_tc {
        return Some(Verdict::NotMine);
    }
    let subnet = subnet_entry.map(|entry| Found { memory, index: subnet_index, entry });
    charge(memory, cpu, case, subnet, total)
}

#[inline(always)]
fn refuse_source<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    case: Case<'_, 'm, M>,
    source: Source<'m, M>,
) -> Option<Verdict> {
    if !source.status.is_offending() || cpu.rule(case.rule).flags.contains(RuleFlags::BANS) {
        case.attempt.rarely()?;
        memory.note_offence(cpu, source.found.index);
    }
    let rule = cpu.rule(case.rule);
    let is_full = case.meets(rule, RuleFlags::HAS_QUEUE);
    Some(if is_full { Verdict::QueueFull } else { Verdict::SourceRate })
}

#[inline(always)]
fn refuse_subnet(attempt: Attempt, subnet: &Entry) -> Option<Verdict> {
    if !Status(subnet.status.get()).is_offending() {
        attempt.rarely()?;
        subnet.note_offence();
    }
    Some(Verdict::SubnetRate)
}

#[inline(always)]
fn refuse_total<M>(case: Case<M>) -> Option<Verdict> {
    if let Some(Source { found, status, .. }) = case.source
        && status != status.crowded_out()
    {
        case.attempt.rarely()?;
        found.entry.status.compare_and_swap(status.0, status.crowded_out().0);
    }
    Some(Verdict::TotalRate)
}

/// The total's account, if it has room for a frame of this source.
#[inline(always)]
fn room_in_total<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    input: &impl Input,
    case: Case<'_, 'm, M>,
) -> Option<Option<&'m Total>> {
    let rule = cpu.rule(case.rule);
    let status = case.source.map_or(Status::UNKNOWN, |source| source.status);
    let mut share = rule.standings[status.rank()].share;
    if share == Share::WEIGHED {
        case.attempt.rarely()?;
        if case.hook != Hook::Egress && rule.conditions.contains(Conditions::SIFTING) {
            input.read_traits(cpu);
        }
        let own = memory.depth_share_of(cpu, case.index(), status.0);
        let weighing = memory.weigh(cpu, own, status.0);
        if weighing == Weighing::RefusedAnew {
            memory.note_refusal(cpu, own, status.0);
        }
        if weighing != Weighing::Fits {
            return Some(None);
        }
        share = Share::WHOLE;
    }
    let Some(states) = memory.rule_states(case.attempt.bound(case.rule)) else { return Some(None) };
    let (rule, state) = (cpu.rule(case.rule), case.hook.direction().of(states));
    if limit::fits(&rule.limits[TOTAL], &state.total, &Draw { share, ..Draw::of(case.size(cpu)) }) {
        return Some(Some(&state.total));
    }
    case.attempt.rarely()?;
    memory.note_refusal(cpu, share.0, status.0);
    Some(None)
}

/// Two CPUs can both see room for the last frame. A source's limit is exact all the same: the loser
/// takes its charge back. A subnet or a total passes both, and is in debt for the difference.
#[inline(always)]
fn charge<'m, M: Subprograms<'m>>(
    memory: M,
    cpu: &mut Cpu,
    case: Case<'_, 'm, M>,
    subnet: Option<Found<'m, M>>,
    total: Option<&Total>,
) -> Option<Verdict> {
    let mut verdict = Verdict::Pass;
    if let Some(source) = case.source {
        let rule = cpu.rule(case.rule);
        let Some(spent) = limit::charge(&rule.limits[SOURCE], source.found, &case.own_draw(cpu))
        else {
            // A first attempt has not put these where a subprogram looks for them.
            (cpu.frame.rule, cpu.frame.size) = (case.rule, case.size(cpu));
            memory.refund(cpu, source.found.index);
            case.attempt.rarely()?;
            return refuse_source(memory, cpu, case, source);
        };
        if case.hook != Hook::Xdp && case.meets(rule, RuleFlags::QUEUED) {
            verdict = memory.enqueue(cpu, source.found.index, spent[0], spent[1]);
        }
    }
    let rule = cpu.rule(case.rule);
    if let Some(account) = subnet {
        limit::charge(&rule.limits[SUBNET], account, &Draw::of(case.size(cpu)));
    }
    if let Some(account) = total {
        limit::charge(&rule.limits[TOTAL], account, &Draw::of(case.size(cpu)));
        if rule.conditions.contains(Conditions::BUSY)
            && let Some(source) = case.source
            && source.status.is_established()
            && let Some(detail) = source.found.detail()
        {
            // Two CPUs may lose one of their updates; a share need not be exact.
            detail.usage.set(total::with_frame(detail.usage.get(), rule, case.size(cpu)));
        }
        // While the opening has room, such a frame is weighed, and so is in its final attempt.
        if case.attempt == Attempt::Final
            && rule.conditions.contains(Conditions::CROWDED)
            && case.source.is_none_or(|source| !source.status.is_established())
        {
            memory.charge_opening(cpu);
        }
    }
    if let Some(source) = case.source
        && source.status.is_spread()
    {
        core::hint::cold_path();
        (cpu.frame.rule, cpu.frame.size) = (case.rule, case.size(cpu));
        memory.surcharge(cpu, source.found.index);
    }
    Some(verdict)
}
