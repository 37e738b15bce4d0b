//! Where the machine's own sockets have a say: replies, and SYN cookies. The rules that this concerns
//! never get a first attempt.

use super::input::{Cookie, Input};
use super::subprograms::Subprograms;
use crate::abi::{Cpu, Packet, PacketFlags, RuleFlags, RuleId, Verdict};
use crate::packet::IpProtocol;

/// No program opens a connection from a lower port, so the busiest services are spared the lookup.
const LOWEST_OWN_PORT: u16 = 512;
/// What one CPU may answer in 67 ms: some 490,000 a second.
const COOKIES_A_STAMP: u64 = 1 << 15;

#[inline(always)]
fn is_tcp(packet: &Packet) -> bool {
    packet.flags.contains(PacketFlags::PORTS) && packet.protocol == IpProtocol::TCP.0
}

/// Whether the rule lets the frame by as a reply. It is then charged to no limit, or a download would
/// use up the total for everyone else.
#[inline(always)]
pub(super) fn is_free_reply(cpu: &mut Cpu, input: &impl Input, rule: RuleId) -> bool {
    let packet = &cpu.frame.packet;
    cpu.rule(rule).flags.contains(RuleFlags::PASSES_REPLIES)
        && packet.flags.contains(PacketFlags::PORTS)
        && (packet.protocol == IpProtocol::TCP.0 || packet.protocol == IpProtocol::UDP.0)
        && packet.port >= LOWEST_OWN_PORT
        && input.is_reply(cpu)
}

/// Establishes a source that returns a cookie: under its SYN's rule, and under this frame's.
#[inline(always)]
pub(super) fn welcome<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    input: &impl Input,
    rule: RuleId,
) {
    let packet = &cpu.frame.packet;
    if cpu.tick.awaits_cookies != 0
        && is_tcp(packet)
        && !packet.flags.contains(PacketFlags::SYN)
        && input.returns_cookie(cpu)
    {
        cpu.frame.rule = RuleId(memory.accept_cookie(cpu));
        memory.establish(cpu);
        cpu.frame.rule = rule;
        memory.establish(cpu);
    }
}

/// Answers a SYN of the source at `index` that a total or a subnet has refused. It still counts as dropped.
#[inline(always)]
pub(super) fn answer<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    input: &impl Input,
    index: u32,
    verdict: Verdict,
) -> Verdict {
    if matches!(verdict, Verdict::TotalRate | Verdict::SubnetRate)
        && cpu.rule(cpu.frame.rule).flags.contains(RuleFlags::COOKIES)
        && cpu.frame.packet.flags.contains(PacketFlags::SYN)
        && cpu.cookie_quota.take(cpu.tick.now.stamp().0, COOKIES_A_STAMP)
    {
        match input.make_cookie(cpu) {
            Cookie::Made => _ = memory.note_cookie(cpu, index),
            Cookie::NotYet if memory.fills_queue(cpu, index) != 0 => return Verdict::Pass,
            _ => {}
        }
    }
    verdict
}
