//! The path of one frame, from its bytes to a counted verdict.

use core::num::NonZeroU32;

use crate::counters::{count_rule, count_source};
use crate::cpu::Cpu;
use crate::packet::{Bytes, Framing};
use crate::policy::{Bank, feature, mode};
use crate::rule::{Rule, flag, id, kind, layer};
use crate::select;
use crate::stages::Stages;
use crate::table::{self, NO_SLOT, Seat, Status};
use crate::verdict::{Verdict, event};

/// Where the frame was caught.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Hook {
    /// It cannot hold a frame, so it leaves rules with a queue to tc.
    Xdp,
    /// tc, with a frame that can wait. A replay counts as this.
    Tc,
    /// tc, with a frame that cannot be given a departure time: it passes at once or not at all.
    TcWithoutQueue,
}

/// What the caller knows of a frame besides its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub hook: Hook,
    pub framing: Framing,
    /// Its whole length at the link layer.
    pub length: u32,
    /// The payload of each segment, if the kernel has merged several frames into this one.
    pub segment_size: Option<NonZeroU32>,
    /// The length of a VLAN tag that the kernel has taken off.
    pub stripped: u32,
}

/// Decides and counts a frame that arrives at `cpu.now`, and leaves the details in `cpu.frame`.
#[inline(always)]
pub fn decide<'m, B: Bytes + ?Sized>(
    memory: impl Stages<'m>,
    cpu: &mut Cpu,
    bytes: &B,
    arrival: Arrival,
) -> Verdict {
    cpu.frame.event = event::NONE;
    let Some(bank) = memory.bank(cpu.now) else { return Verdict::NotMine };
    let is_xdp_mode = bank.mode == mode::NATIVE || bank.mode == mode::GENERIC;
    let queues_only = arrival.hook != Hook::Xdp && is_xdp_mode;
    let has_work = match arrival.hook {
        Hook::Xdp => is_xdp_mode,
        _ => bank.mode == mode::TC || (queues_only && bank.uses(feature::QUEUE)),
    };
    if !has_work {
        return Verdict::NotMine;
    }

    let want_ports = bank.uses(feature::PORTS) || arrival.segment_size.is_some();
    let is_limited = cpu.frame.packet.parse(bytes, arrival.framing, want_ports).is_some();
    cpu.frame.size = size_on_the_wire(&arrival, cpu.frame.packet.header_length.into());
    if !is_limited {
        if queues_only {
            return Verdict::NotMine;
        }
        cpu.frame.rule = id::LINK;
        count_rule(memory, cpu, id::LINK, Verdict::Pass, false);
        return Verdict::Pass;
    }

    let id = if bank.uses(feature::SELECTS) { memory.select(cpu, bank) } else { id::DEFAULT };
    cpu.frame.rule = id;
    match select::rule(memory, bank, id) {
        Some(rule) if !queues_only || rule.is_queued() => {
            apply(memory, cpu, bank, rule, arrival.hook)
        }
        _ => Verdict::NotMine,
    }
}

/// Packets and bytes. Each segment of a merged frame had its own headers.
#[inline(always)]
fn size_on_the_wire(arrival: &Arrival, header_length: u32) -> [u64; 2] {
    let Some(segment_size) = arrival.segment_size else {
        return [1, u64::from(arrival.length) + u64::from(arrival.stripped)];
    };
    let payload = arrival.length.saturating_sub(header_length);
    let segments = u64::from(payload.saturating_sub(1) / segment_size) + 1;
    [segments, u64::from(payload) + segments * u64::from(header_length + arrival.stripped)]
}

#[inline(always)]
fn apply<'m>(
    memory: impl Stages<'m>,
    cpu: &mut Cpu,
    bank: &Bank,
    rule: &Rule,
    hook: Hook,
) -> Verdict {
    if rule.has(flag::FINE_CLOCK) {
        cpu.now = memory.fine_time(cpu.now);
    }
    let hash = rule.grouping.hash(&bank.table, &cpu.frame.packet);
    cpu.frame.source_hash = hash.0;
    let verdict = match table::seat(memory, cpu, &bank.table, &rule.grouping, hash) {
        Some(seat) => judge_tracked(memory, cpu, bank, rule, seat, hook),
        None if rule.kind == kind::LAYERED => memory.judge_layers(cpu, bank, rule, NO_SLOT, hook),
        None if rule.kind == kind::DROP_ALL => Verdict::Denied,
        None => Verdict::Pass,
    };
    if verdict == Verdict::NotMine {
        return verdict;
    }
    let monitor = rule.has(flag::MONITOR);
    count_rule(memory, cpu, cpu.frame.rule, verdict, monitor);
    if monitor { Verdict::Pass } else { verdict }
}

#[inline(always)]
fn judge_tracked<'m>(
    memory: impl Stages<'m>,
    cpu: &mut Cpu,
    bank: &Bank,
    rule: &Rule,
    seat: Seat<'m>,
    hook: Hook,
) -> Verdict {
    let account = &seat.entry.account;
    let status = Status(account.status.get());
    if !status.is_current(rule, cpu.now.stamp()) {
        memory.greet(cpu, rule, seat.slot);
    }
    let verdict = if rule.kind == kind::PLAIN && !status.is_banned() {
        let lane = usize::from(rule.plain_lane % 2);
        let limit = &rule.limits[layer::SOURCE][lane];
        let fits =
            limit.take_plain(&account.words[lane], cpu.frame.size[lane], rule.epoch, cpu.now);
        if fits { Verdict::Pass } else { Verdict::SourceRate }
    } else if rule.kind == kind::PASS_ALL && !status.is_banned() {
        Verdict::Pass
    } else if rule.kind == kind::DROP_ALL {
        Verdict::Denied
    } else {
        memory.judge_layers(cpu, bank, rule, seat.slot, hook)
    };
    if verdict.is_offence() && account.note_offence() && cpu.frame.event == event::NONE {
        cpu.frame.event = event::LIMITED;
    }
    if verdict != Verdict::NotMine {
        count_source(memory, cpu, seat, verdict, rule.has(flag::MONITOR));
    }
    verdict
}
