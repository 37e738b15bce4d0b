//! The path of one frame, from its bytes to a counted verdict.

use core::hint::cold_path;
use core::num::NonZeroU32;

use crate::counters::{count_rule, count_source};
use crate::cpu::Cpu;
use crate::packet::{Bytes, Framing};
use crate::plan::{self, Plan};
use crate::policy::{Bank, feature, mode};
use crate::rule::{Rule, flag, id, kind, layer};
use crate::stages::Stages;
use crate::table::{self, Lookup, NO_SLOT, Seat, Status};
use crate::verdict::{Verdict, event};
use crate::{layers, select};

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
    cpu.frame.size = [1, u64::from(arrival.length) + u64::from(arrival.stripped)];
    if plan::check(memory, cpu).is_none() {
        return Verdict::NotMine;
    }
    let (mode, features) = (cpu.plan.mode, cpu.plan.features);
    let is_xdp_mode = mode == mode::NATIVE || mode == mode::GENERIC;
    let queues_only = arrival.hook != Hook::Xdp && is_xdp_mode;
    let has_work = match arrival.hook {
        Hook::Xdp => is_xdp_mode,
        _ => mode == mode::TC || (queues_only && features & feature::QUEUE != 0),
    };
    if !has_work {
        cold_path();
        return Verdict::NotMine;
    }

    let want_ports = features & feature::PORTS != 0 || arrival.segment_size.is_some();
    let is_limited = cpu.frame.packet.parse(bytes, arrival.framing, want_ports).is_some();
    if let Some(segment_size) = arrival.segment_size {
        cpu.frame.size =
            size_of_segments(&arrival, segment_size, cpu.frame.packet.header_length.into());
    }
    if !is_limited {
        cold_path();
        cpu.frame.rule = id::LINK;
        return if queues_only {
            Verdict::NotMine
        } else {
            conclude(memory, cpu, Verdict::Pass, false)
        };
    }

    cpu.frame.rule = id::DEFAULT;
    if cpu.plan.features & feature::SELECTS != 0 {
        cpu.frame.rule = memory.select(cpu);
    }
    if cpu.plan.rule != cpu.frame.rule || queues_only {
        cold_path();
        if cpu.plan.rule != Plan::NO_RULE || queues_only {
            return memory.judge(cpu, UNSOUGHT, arrival.hook);
        }
        memory.plan_rule(cpu);
    }
    follow_plan(memory, cpu, arrival.hook)
}

/// Packets and bytes. Each segment of a merged frame had its own headers.
#[inline(always)]
fn size_of_segments(arrival: &Arrival, segment_size: NonZeroU32, header_length: u32) -> [u64; 2] {
    let payload = arrival.length.saturating_sub(header_length);
    let segments = u64::from(payload.saturating_sub(1) / segment_size) + 1;
    [segments, u64::from(payload) + segments * u64::from(header_length + arrival.stripped)]
}

/// In place of a slot: the source has yet to be looked for, or to be admitted.
const UNSOUGHT: u32 = NO_SLOT - 1;

/// The quick way, which most frames of a flood take: it calls nothing, and a drop writes nothing
/// that CPUs share. Whatever needs more goes on to [`judge`].
#[inline(always)]
fn follow_plan<'m>(memory: impl Stages<'m>, cpu: &mut Cpu, hook: Hook) -> Verdict {
    let Cpu { plan, frame, admission, now, .. } = cpu;
    let hash = plan.grouping.hash(&plan.table, &frame.packet);
    frame.source_hash = hash.0;
    let slot = match table::look_up(memory, admission, *now, &plan.table, &plan.grouping, hash) {
        Lookup::Found(seat) => {
            let status = Status(seat.entry.status.get());
            if plan.kind == kind::QUICK.into() && status.is_near(plan.current) {
                let lane = plan.lane as usize % 2;
                if seat
                    .word(memory, lane)
                    .is_none_or(|word| plan.bucket.take(word, frame.size[lane]))
                {
                    count_source(memory, cpu, seat, Verdict::Pass, false);
                    return conclude(memory, cpu, Verdict::Pass, false);
                }
                if status.is_offending() {
                    count_source(memory, cpu, seat, Verdict::SourceRate, false);
                    return conclude(memory, cpu, Verdict::SourceRate, false);
                }
            }
            seat.slot
        }
        Lookup::Untracked if plan.kind == kind::DROP_ALL.into() => {
            return conclude(memory, cpu, Verdict::Denied, false);
        }
        Lookup::Untracked if plan.kind != kind::LAYERED.into() => {
            return conclude(memory, cpu, Verdict::Pass, false);
        }
        Lookup::Untracked if frame.size[1] >= plan.refused_bytes => {
            return conclude(memory, cpu, Verdict::TotalRate, false);
        }
        Lookup::Untracked => NO_SLOT,
        Lookup::Admissible => UNSOUGHT,
    };
    cold_path();
    memory.judge(cpu, slot, hook)
}

/// Counts the frame for its rule, and returns what is to become of it.
#[inline(always)]
fn conclude<'m>(
    memory: impl Stages<'m>,
    cpu: &mut Cpu,
    verdict: Verdict,
    monitor: bool,
) -> Verdict {
    count_rule(memory, cpu, cpu.frame.rule, verdict, monitor);
    if monitor { Verdict::Pass } else { verdict }
}

/// Decides and counts any frame under any rule. `slot` is its source's, if that has one.
#[inline(always)]
pub fn judge<'m>(memory: impl Stages<'m>, cpu: &mut Cpu, slot: u32, hook: Hook) -> Verdict {
    let Some(bank) = memory.bank(cpu.plan.bank) else { return Verdict::NotMine };
    let Some(rule) = select::rule(memory, bank, cpu.frame.rule) else { return Verdict::NotMine };
    if hook != Hook::Xdp && bank.mode != mode::TC && !rule.is_queued() {
        return Verdict::NotMine;
    }
    let slot = if slot == UNSOUGHT { memory.seat_source(cpu, bank, rule) } else { slot };
    if rule.has(flag::FINE_CLOCK) {
        cpu.now = memory.fine_time(cpu.now);
    }
    let seat = memory.entry(slot).map(|entry| Seat { slot, entry });
    let status = seat.map(|seat| Status(seat.entry.status.get()));
    if status.is_some_and(|status| !status.is_current(rule, cpu.now.stamp())) {
        memory.greet(cpu, rule, slot);
    }
    let verdict = match (rule.kind, seat) {
        (kind::DROP_ALL, _) => Verdict::Denied,
        _ if rule.kind == kind::LAYERED || status.is_some_and(Status::is_banned) => {
            layers::judge_layers(memory, cpu, bank, rule, seat, hook)
        }
        (kind::QUICK | kind::PLAIN, Some(seat)) if !take_plain(memory, cpu, rule, seat) => {
            Verdict::SourceRate
        }
        _ => Verdict::Pass,
    };
    if verdict == Verdict::NotMine {
        return verdict;
    }
    let monitor = rule.has(flag::MONITOR);
    if let Some(seat) = seat {
        if verdict.is_offence() && seat.entry.note_offence() && cpu.frame.event == event::NONE {
            cpu.frame.event = event::LIMITED;
        }
        count_source(memory, cpu, seat, verdict, monitor);
    }
    conclude(memory, cpu, verdict, monitor)
}

#[inline(always)]
fn take_plain<'m>(memory: impl Stages<'m>, cpu: &Cpu, rule: &Rule, seat: Seat<'m>) -> bool {
    let lane = usize::from(rule.plain_lane % 2);
    let bucket = rule.limits[layer::SOURCE][lane].gauge(rule.epoch, cpu.now);
    seat.word(memory, lane).is_none_or(|word| bucket.take(word, cpu.frame.size[lane]))
}

/// The slot of the frame's source, which is admitted if it may be.
#[inline(always)]
pub fn seat_source<'m>(memory: impl Stages<'m>, cpu: &mut Cpu, bank: &Bank, rule: &Rule) -> u32 {
    let hash = rule.grouping.hash(&bank.table, &cpu.frame.packet);
    cpu.frame.source_hash = hash.0;
    table::seat(memory, cpu, &bank.table, &rule.grouping, hash)
}
