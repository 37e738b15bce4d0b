//! A rule with more than one bucket: the ban, then the source's limits, its subnet's and the total.
//!
//! Each layer charges the frame as it goes. If a later one refuses it, the earlier ones are refunded.

use crate::algorithm::{self, Share, window};
use crate::cpu::Cpu;
use crate::decide::Hook;
use crate::memory::Memory;
use crate::policy::{Bank, mode};
use crate::rule::{Rule, flag, layer};
use crate::shared::Word;
use crate::stages::Stages;
use crate::table::{self, Account, NO_SLOT, Seat, Standing, Status};
use crate::verdict::Verdict;
use crate::{ban, queue, total};

#[inline(always)]
pub(crate) fn judge_layers<'m>(
    memory: impl Stages<'m>,
    cpu: &mut Cpu,
    bank: &Bank,
    rule: &Rule,
    seat: Option<Seat>,
    hook: Hook,
) -> Verdict {
    cpu.frame.delay_ns = 0;
    let leave_to_tc = hook == Hook::Xdp && rule.is_queued();
    // Generic XDP meets a delayed frame again when it leaves the queue, and must not drop it then.
    if leave_to_tc && bank.mode == mode::GENERIC {
        return Verdict::NotMine;
    }
    let Some(Seat { slot, entry }) = seat else {
        return if leave_to_tc {
            Verdict::NotMine
        } else {
            judge_crowd(memory, cpu, bank, rule, NO_SLOT)
        };
    };
    let Some(Account { words, .. }) = Account::in_slot(memory, slot) else { return Verdict::Pass };
    let mut verdict = judge_source(memory, cpu, rule, Seat { slot, entry }, words);
    if verdict == Verdict::Pass {
        let must_wait = cpu.frame.delay_ns != 0 && rule.is_queued();
        verdict = match hook {
            _ if leave_to_tc => Verdict::NotMine,
            Hook::TcWithoutQueue if must_wait => Verdict::SourceRate,
            _ => judge_crowd(memory, cpu, bank, rule, slot),
        };
        if verdict != Verdict::Pass {
            algorithm::refund::<{ layer::SOURCE }>(cpu, rule, words);
        } else if hook == Hook::Tc
            && rule.is_queued()
            && let Some(source) = memory.detail(slot)
        {
            verdict = queue::route(cpu, source);
        }
    }
    if verdict.is_offence() && rule.ban_after != 0 {
        memory.strike(cpu, rule, slot);
    }
    verdict
}

#[inline(always)]
fn judge_source<'m>(
    memory: impl Stages<'m>,
    cpu: &mut Cpu,
    rule: &Rule,
    Seat { slot, entry }: Seat,
    words: [&Word; 2],
) -> Verdict {
    if rule.ban_after != 0 || Status(entry.status.get()).is_banned() {
        let is_banned = ban::holds(memory, slot, cpu.now);
        ban::mark(entry, is_banned);
        if is_banned {
            return Verdict::Banned;
        }
    }
    if rule.has(flag::WINDOW) {
        memory.advance_windows(cpu, rule, slot);
    }
    if algorithm::take::<{ layer::SOURCE }>(cpu, rule, words, Share::WHOLE) {
        Verdict::Pass
    } else if rule.has(flag::QUEUE) {
        Verdict::QueueFull
    } else {
        Verdict::SourceRate
    }
}

#[inline(always)]
pub fn advance_windows<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, rule: &Rule, slot: u32) -> u32 {
    let (Some(entry), Some(detail)) = (memory.entry(slot), memory.detail(slot)) else { return 0 };
    let window_slot = rule.window.slot_at(cpu.now);
    for ((limit, word), history) in rule.limits[layer::SOURCE]
        .iter()
        .zip([&entry.packets, &detail.bytes])
        .zip(&detail.histories)
    {
        if limit.is_active() {
            window::advance(&rule.window, word, history, window_slot);
        }
    }
    0
}

/// The limits that a source shares with others.
#[inline(always)]
fn judge_crowd<'m>(
    memory: impl Stages<'m>,
    cpu: &mut Cpu,
    bank: &Bank,
    rule: &Rule,
    slot: u32,
) -> Verdict {
    let subnet = if rule.has(flag::SUBNET) { memory.seat_subnet(cpu, bank, rule) } else { NO_SLOT };
    if subnet != NO_SLOT && memory.take_subnet(cpu, rule, subnet) != Verdict::Pass {
        return Verdict::SubnetRate;
    }
    if !rule.has(flag::TOTAL) || memory.take_total(cpu, rule, slot) == Verdict::Pass {
        return Verdict::Pass;
    }
    if let Some(subnet) = Account::in_slot(memory, subnet) {
        algorithm::refund::<{ layer::SUBNET }>(cpu, rule, subnet.words);
    }
    Verdict::TotalRate
}

/// The slot of the frame's subnet. Subnets have entries in the source table, so that a flood cannot
/// wash them out either.
#[inline(always)]
pub fn seat_subnet<'m>(memory: impl Stages<'m>, cpu: &mut Cpu, bank: &Bank, rule: &Rule) -> u32 {
    let grouping = rule.grouping.subnets();
    let hash = grouping.hash(&bank.table, &cpu.frame.packet);
    table::seat(memory, cpu, &bank.table, &grouping, hash)
}

#[inline(always)]
pub fn take_subnet<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, rule: &Rule, slot: u32) -> Verdict {
    let Some(account) = Account::in_slot(memory, slot) else { return Verdict::Pass };
    if !Status(account.status.get()).is_current(rule, cpu.now.stamp()) {
        table::refresh(&account, rule, layer::SUBNET, cpu.now, false);
    }
    if algorithm::take::<{ layer::SUBNET }>(cpu, rule, account.words, Share::WHOLE) {
        return Verdict::Pass;
    }
    if let Some(entry) = memory.entry(slot) {
        entry.note_offence();
    }
    Verdict::SubnetRate
}

#[inline(always)]
pub fn take_total<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, rule: &Rule, slot: u32) -> Verdict {
    let Some(state) = memory.rule_state(cpu.frame.rule) else { return Verdict::Pass };
    let standing =
        memory.entry(slot).map_or(Standing::New, |entry| Status(entry.status.get()).standing());
    let share = state.total.share(
        standing,
        || memory.detail(slot).map_or(0, |detail| detail.usage.get()),
        cpu.now.stamp(),
    );
    if state.total.take(cpu, rule, share, standing) {
        if let Some(detail) = memory.detail(slot) {
            // Two CPUs may lose one of their updates; a ration need not be exact.
            detail.usage.set(total::with_frame(detail.usage.get(), cpu, rule));
        }
        return Verdict::Pass;
    }
    if let Some(entry) = memory.entry(slot) {
        let status = Status(entry.status.get());
        if status.crowded_out() != status {
            entry.status.replace(status.0, status.crowded_out().0);
        }
    } else if rule.flags & !flag::WINDOW == flag::TOTAL
        && cpu.plan.rule == cpu.frame.rule
        && cpu.frame.size[0] == 1
    {
        cpu.plan.refused_bytes = cpu.frame.size[1];
    }
    Verdict::TotalRate
}
