//! What a frame that fits every limit still has to meet: its source's share of the total, and a queue
//! that keeps itself short.

use crate::abi::{
    CachedRule, Conditions, Cpu, Detail, Events, FLOWS, Memory, Packet, PacketFlags, Passage, Rule,
    RuleFlags, RuleState, Scope, Size, Status, Tick,
};
use crate::limit::flows::{self, Sending};
use crate::limit::total::EPISODE;
use crate::limit::{Account, total};
use crate::packet::FULL_FRAME_LENGTH;
use crate::table::{Found, mix};

const FULL_FRAME: Size = [1, FULL_FRAME_LENGTH as u64];
/// A heavy flow may wait this long, or as long as so many full frames take, but never over the most.
const LEAST_ALLOWED_WAIT_NS: u64 = 100_000_000;
const ALLOWED_WAIT_FRAMES: u64 = 8;
const MOST_ALLOWED_WAIT_NS: u64 = 30_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Ruling {
    Go,
    /// Its source's heavy flows have filled their part of the queue.
    Overflow,
    /// It is dropped to slow its sender down, which is no offence.
    EarlyDrop,
    OverShare,
}

/// Rules on the frame of the source at `index`, and sets its passage. XDP `only_looks` at a frame that
/// it leaves to tc.
#[inline(always)]
pub fn regulate<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, index: u32, only_looks: u32) -> Ruling {
    cpu.frame.passage = Passage { delay_ns: 0, flow: FLOWS, is_light: 0, is_marked: 0 };
    let ruling = rule_on(memory, cpu, index, only_looks != 0).unwrap_or(Ruling::Go);
    let Some(state) = memory.rule_state(&cpu.tick, cpu.frame.rule) else { return ruling };
    if ruling == Ruling::OverShare {
        note_refusal(state, cpu);
    } else if ruling == Ruling::Go && only_looks == 0 {
        charge_share(memory, cpu, state, index);
    }
    ruling
}

#[inline(always)]
fn rule_on<'m>(
    memory: impl Memory<'m>,
    cpu: &mut Cpu,
    index: u32,
    only_looks: bool,
) -> Option<Ruling> {
    let (id, now) = (cpu.frame.rule, cpu.tick.now);
    let is_short = cpu.rule(id).flags.contains(RuleFlags::SHORT_QUEUE);
    if !is_within_share(memory, cpu, index)? {
        return Some(Ruling::OverShare);
    }
    if !is_short {
        return Some(Ruling::Go);
    }

    cpu.frame.passage.flow = flow_of(&cpu.frame.packet, &cpu.tick);
    let (flow, source) = (memory.flow(cpu.frame.passage.flow)?, &memory.detail(index)?.queue);
    let own_wait_ns = own_wait_ns(memory, cpu, index);
    let wait_ns = own_wait_ns.max(cpu.frame.passage.delay_ns);
    let full_frame_ns = sending_ns(memory, cpu, FULL_FRAME[0], FULL_FRAME[1]);
    let [packets, bytes] = cpu.frame.size;
    let frame = Sending { bytes, frame_ns: sending_ns(memory, cpu, packets, bytes) };
    let is_light = flows::is_light(flow, source, frame, full_frame_ns, now);
    let longest_ns =
        (ALLOWED_WAIT_FRAMES * full_frame_ns).clamp(LEAST_ALLOWED_WAIT_NS, MOST_ALLOWED_WAIT_NS);
    let is_own_queue = own_wait_ns == wait_ns;
    if !is_light && wait_ns > longest_ns {
        return Some(if is_own_queue { Ruling::Overflow } else { Ruling::OverShare });
    }
    if only_looks {
        return Some(Ruling::Go);
    }

    flow.charge(frame.frame_ns, now);
    if is_light && wait_ns != 0 {
        source.charge_light(frame, now);
    }
    cpu.frame.passage.is_light = is_light.into();
    if is_light || !source.must_signal(wait_ns, full_frame_ns, now) {
        return Some(Ruling::Go);
    }
    cpu.frame.passage.is_marked = (cpu.frame.packet.ecn != 0).into();
    Some(match cpu.frame.packet.ecn {
        0 if is_own_queue => Ruling::EarlyDrop,
        0 => Ruling::OverShare,
        _ => Ruling::Go,
    })
}

/// Whether the source's share has room for the frame: at once or, in a short queue, after a delay.
#[inline(never)]
fn is_within_share<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, index: u32) -> Option<bool> {
    let (id, cached) = (cpu.frame.rule, cpu.rule(cpu.frame.rule));
    if !cached.conditions.contains(Conditions::SHARING) {
        return Some(true);
    }
    let RuleState { total, shares, .. } = memory.rule_state(&cpu.tick, id)?;
    let (limit, word) = cached.divided(total);
    let now = cpu.tick.now.stamp();
    shares.advance(limit, now);
    let own = memory.detail(index)?.share.get();
    let debt = shares.debt(own, limit);
    // Were a busy source to reach the total itself, that would pass for a flood.
    let has_room = debt == 0 || limit.spent(word.get()) <= (limit.depth / 8 * 5) as i64;
    if !cached.flags.contains(RuleFlags::SHORT_QUEUE) {
        let may_send = has_room && shares.may_owe(debt, limit);
        if !may_send {
            shares.refuse(own, limit, now);
        }
        return Some(may_send);
    }
    if !has_room {
        return Some(false);
    }
    let waiting = debt.saturating_sub(shares.part_of(limit.depth / 8));
    let at_total_ns = memory.rule(&cpu.tick, id)?.total_ns_per_token.times(waiting);
    cpu.frame.passage.delay_ns = shares.stretch(at_total_ns);
    Some(true)
}

#[inline(never)]
fn charge_share<'m>(memory: impl Memory<'m>, cpu: &Cpu, state: &RuleState, index: u32) {
    let (rule, size) = (cpu.rule(cpu.frame.rule), cpu.frame.size);
    let (true, Some(entry), Some(Detail { share, usage, .. })) =
        (rule.conditions.contains(Conditions::SHARING), memory.entry(index), memory.detail(index))
    else {
        return;
    };
    let (shares, (limit, _)) = (&state.shares, rule.divided(&state.total));
    let cost = divided_cost(rule, size);
    share.set(shares.charge(share.get(), cost, limit));

    let is_established = Status(entry.status.get()).is_established();
    if !is_established {
        usage.set(total::with_frame(usage.get(), rule, size));
    }
    if rule.conditions.contains(Conditions::CALM) {
        shares.add_load(cost, limit);
    } else if is_established || total::is_heavy(usage.get(), rule, limit) {
        // They leave a ninth of the total, in which a busy newcomer can show that it is one.
        shares.add_load(cost + cost / 8, limit);
    }
}

#[inline(always)]
fn note_refusal(state: &RuleState, cpu: &mut Cpu) {
    let now = cpu.tick.now.stamp();
    if !state.shares.refusal.is_within(EPISODE, now) && !state.total.refusal.is_within(EPISODE, now)
    {
        cpu.frame.events |= Events::TOTAL_REACHED;
    }
    state.shares.refusal.note(now);
}

#[inline(always)]
fn divided_cost(rule: &CachedRule, [packets, bytes]: Size) -> u64 {
    let [packet, byte] = &rule.limits[Scope::Total as usize];
    if rule.divides_bytes() { bytes * byte.price } else { packets * packet.price }
}

/// How long the frame would wait for its source's own rates.
#[inline(never)]
fn own_wait_ns<'m>(memory: impl Memory<'m>, cpu: &Cpu, index: u32) -> u64 {
    let id = cpu.frame.rule;
    let (Some(rule), Some(found)) = (memory.rule(&cpu.tick, id), Found::at(memory, index)) else {
        return 0;
    };
    let wait_ns = |unit: usize| {
        let limit = &cpu.rule(id).limits[Scope::Source as usize][unit];
        let word = found.word(unit).filter(|_| limit.is_active());
        let backlog =
            word.map_or(0, |it| limit.backlog(limit.spent(it.get()), cpu.frame.size[unit]));
        rule.queues[unit].ns_per_token.times(backlog)
    };
    wait_ns(0).max(wait_ns(1))
}

/// How long the slowest of the source's rates, its share among them, takes over a frame of this size.
#[inline(never)]
fn sending_ns<'m>(memory: impl Memory<'m>, cpu: &Cpu, packets: u64, bytes: u64) -> u64 {
    let (id, cached) = (cpu.frame.rule, cpu.rule(cpu.frame.rule));
    let Some(Rule { queues, total_ns_per_token, .. }) = memory.rule(&cpu.tick, id) else {
        return 0;
    };
    let [packet, byte] = &cached.limits[Scope::Source as usize];
    let own_ns = queues[0].ns_per_token.times(packets * packet.price);
    let own_ns = own_ns.max(queues[1].ns_per_token.times(bytes * byte.price));
    match memory.rule_state(&cpu.tick, id) {
        Some(state) if cached.conditions.contains(Conditions::SHARING) => {
            let at_total_ns = total_ns_per_token.times(divided_cost(cached, [packets, bytes]));
            own_ns.max(state.shares.stretch(at_total_ns))
        }
        _ => own_ns,
    }
}

/// The record of the packet's flow. The two directions of a connection have one each.
#[inline(never)]
fn flow_of(packet: &Packet, tick: &Tick) -> u32 {
    let words = if packet.is_ipv6() { 4 } else { 1 };
    let mut sum = mix(u64::from(tick.direction.0) << 8 | u64::from(packet.protocol));
    for word in 0..words {
        let pair = u64::from(packet.source[word]) << 32 | u64::from(packet.destination[word]);
        sum = mix(sum ^ pair).wrapping_add(tick.table.secret[word]);
    }
    if packet.flags.contains(PacketFlags::PORTS) {
        sum ^= u64::from(packet.source_port) << 16 | u64::from(packet.port);
    }
    (mix(mix(sum)) >> 32) as u32 % FLOWS
}
