//! The bookkeeping of SYN cookies.

use super::counting::count_one;
use crate::abi::bits::opaque;
use crate::abi::{
    Address, COOKIE_SERVICES, Counter, Cpu, Memory, Nanos, Packet, RuleFlags, RuleId, Scope, Stamp,
};
use crate::limit::{self, Draw};
use crate::table::{Found, mix};

/// ACKs are checked for this long after the latest cookie.
const AWAITED: u64 = Stamp::steps_in_ms(4_000);
/// The kernel gives cookies only for a listener whose queue is full. So many SYNs a second may pass
/// beyond the limits to fill it, after a burst of so many.
const FILLING_RATE: u64 = 200;
const FILLING_BURST: u64 = 1024;

#[inline(always)]
pub(super) fn awaits_cookies<'m>(memory: impl Memory<'m>, now: Nanos) -> bool {
    memory.cookies().is_some_and(|cookies| cookies.sent.is_within(AWAITED, now.stamp()))
}

#[inline(always)]
fn service(packet: &Packet, destination: &Address) -> usize {
    let host = if packet.is_ipv6() { destination[3] } else { destination[0] };
    opaque(mix(u64::from(host) << 16 | u64::from(packet.port)) >> 48) as usize % COOKIE_SERVICES
}

/// No address gets more SYNs answered or let by than its rate.
#[inline(always)]
fn charge_source<'m>(memory: impl Memory<'m>, cpu: &Cpu, index: u32) {
    if let Some(source) = Found::at(memory, index) {
        limit::charge(
            &cpu.rule(cpu.frame.rule).limits[Scope::Source as usize],
            source,
            &Draw::of(cpu.frame.size),
        );
    }
}

/// Records the answer to the frame of the source at `index`.
#[inline(always)]
pub fn note_cookie<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, index: u32) -> u32 {
    let (id, rule) = (cpu.frame.rule, cpu.rule(cpu.frame.rule));
    if let Some(cookies) = memory.cookies() {
        cookies.sent.note(cpu.tick.now.stamp());
        let word = u64::from(rule.grouping.owners[0].0) << 32 | u64::from(id.0);
        let (packet, is_swapped) =
            (&cpu.frame.packet, rule.flags.contains(RuleFlags::PER_DESTINATION));
        let place = &cookies.rules
            [service(packet, if is_swapped { &packet.source } else { &packet.destination })];
        if place.get() != word {
            place.set(word);
        }
    }
    charge_source(memory, cpu, index);
    count_one(memory, cpu, id, Counter::COOKIES_SENT);
    0
}

/// Counts the cookie that the frame returns, and gives the rule that sent it. If that is gone, it
/// gives the frame's own.
#[inline(always)]
pub fn accept_cookie<'m>(memory: impl Memory<'m>, cpu: &mut Cpu) -> u32 {
    let Some(cookies) = memory.cookies() else { return cpu.frame.rule.0 };
    let word = cookies.rules[service(&cpu.frame.packet, &cpu.frame.packet.destination)].get();
    let (id, owner) = (RuleId(word as u32), (word >> 32) as u32);
    if memory.rule(&cpu.tick, id).is_none_or(|rule| rule.grouping.owners[0].0 != owner) {
        return cpu.frame.rule.0;
    }
    count_one(memory, cpu, id, Counter::COOKIES_ACCEPTED);
    id.0
}

/// Says whether a SYN that can have no cookie yet may pass.
#[inline(always)]
pub fn fills_queue<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, index: u32) -> u32 {
    const COST_NS: u64 = 1_000_000_000 / FILLING_RATE;
    let Some(cookies) = memory.cookies() else { return 0 };
    let (seen, now) = (cookies.spent_until.get(), cpu.tick.now.0);
    let until = seen.max(now) + COST_NS;
    if until > now + FILLING_BURST * COST_NS || !cookies.spent_until.compare_and_swap(seen, until) {
        return 0;
    }
    charge_source(memory, cpu, index);
    1
}
