//! The bookkeeping of SYN cookies.

use crate::abi::bits::opaque;
use crate::abi::{
    Address, COOKIE_SERVICES, CachedRule, Cookies, Frame, Memory, Nanos, Packet, PacketFlags,
    RuleFlags, RuleId, Stamp, Tick, Verdict,
};
use crate::limit;
use crate::packet::{IpProtocol, TCP_LENGTH};
use crate::table::{Found, mix};

/// What one CPU may answer in 67 ms: some 490,000 a second.
pub(crate) const COOKIES_A_STAMP: u32 = 1 << 15;
/// ACKs are checked for this long after the latest cookie.
const AWAITED: u64 = Stamp::steps_in_ms(4_000);
/// A sender that ignores its challenge gets the kernel's cookie, but that has one only for a listener here whose
/// queue is full. Otherwise so many such SYNs a second may pass beyond the limits, after a burst of so many.
const FILLING_RATE: u64 = 200;
const FILLING_BURST: u64 = 1024;

impl Cookies {
    #[inline(always)]
    pub(crate) fn are_awaited(&self, now: Nanos) -> bool {
        self.sent.is_within(AWAITED, now.stamp())
    }
}

/// Whether a frame with this verdict is to be asked for proof.
#[inline(always)]
pub(crate) fn is_due(tick: &Tick, rule: &CachedRule, packet: &Packet, verdict: Verdict) -> bool {
    matches!(verdict, Verdict::TotalRate | Verdict::SubnetRate | Verdict::GroupRate)
        && packet.flags.contains(PacketFlags::SYN)
        && rule.flags.contains(RuleFlags::COOKIES)
        && tick.cookies_left != 0
}

/// Whether a frame with this verdict is to be answered "truncated", if it is a DNS query.
#[inline(always)]
pub(crate) fn may_truncate(
    tick: &Tick,
    rule: &CachedRule,
    packet: &Packet,
    verdict: Verdict,
) -> bool {
    use Verdict::{GroupRate, QueueFull, SourceRate, SubnetRate, TotalRate};
    rule.flags.contains(RuleFlags::TRUNCATES)
        && matches!(verdict, SourceRate | SubnetRate | TotalRate | GroupRate | QueueFull)
        && packet.is(IpProtocol::UDP)
        && tick.cookies_left != 0
}

/// A cookie's SYN-ACK agrees to no timestamps, so the ACK that returns it has no options. Nor has a RST.
#[inline(always)]
pub(crate) fn may_be_returned(tick: &Tick, packet: &Packet) -> bool {
    tick.awaits_cookies != 0
        && packet.is(IpProtocol::TCP)
        && !packet.flags.contains(PacketFlags::SYN)
        && packet.header_length.wrapping_sub(packet.transport) == TCP_LENGTH as u16
}

#[inline(always)]
fn service(packet: &Packet, destination: &Address) -> usize {
    let host = if packet.is_ipv6() { destination[3] } else { destination[0] };
    opaque(mix(u64::from(host) << 16 | u64::from(packet.port)) >> 48) as usize % COOKIE_SERVICES
}

/// No address gets more SYNs answered or let by than its rate.
#[inline(always)]
pub fn charge_source<'m>(
    memory: impl Memory<'m>,
    rule: &CachedRule,
    frame: &Frame,
    source: u32,
) -> Option<()> {
    limit::charge(&rule.source, Found::numbered(memory, source)?, &rule.draw(frame.size)).map(drop)
}

/// Records that the frame is answered.
#[inline(always)]
pub fn note_sent<'m>(
    memory: impl Memory<'m>,
    tick: &Tick,
    rule: &CachedRule,
    packet: &Packet,
) -> Option<()> {
    let cookies = memory.cookies()?;
    cookies.sent.note(tick.now.stamp());
    let word = u64::from(rule.grouping.owners[0].0) << 32 | u64::from(rule.id.0);
    let place = &cookies.rules[service(packet, &packet.destination)];
    if place.get() != word {
        place.set(word);
    }
    Some(())
}

/// The rule that sent the cookie which this packet returns, unless that is gone.
#[inline(always)]
pub(crate) fn sender<'m>(memory: impl Memory<'m>, tick: &Tick, packet: &Packet) -> Option<RuleId> {
    let word = memory.cookies()?.rules[service(packet, &packet.destination)].get();
    let (id, owner) = (RuleId(word as u32), (word >> 32) as u32);
    (owner != 0 && memory.rule(tick, id)?.owners[0].0 == owner).then_some(id)
}

/// Says whether a repeated SYN that can have no cookie may pass.
#[inline(always)]
pub(crate) fn fills_queue(cookies: &Cookies, Nanos(now): Nanos) -> bool {
    const COST_NS: u64 = 1_000_000_000 / FILLING_RATE;
    let seen = cookies.spent_until.get();
    let until = seen.max(now) + COST_NS;
    until <= now + FILLING_BURST * COST_NS && cookies.spent_until.compare_and_swap(seen, until)
}
