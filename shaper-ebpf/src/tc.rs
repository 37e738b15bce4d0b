//! The tc programs that decide: one for each direction.

use aya_ebpf::bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::helpers::bpf_redirect;
use aya_ebpf::programs::TcContext;
use shaper_common::abi::{CookieKind, Direction, Features, Frame, Sources, Verdict};
use shaper_common::packet::IpProtocol;
use shaper_common::pipeline::{Input, Sockets, decide, decide_quickly};

use crate::maps::{Maps, this_cpu};
use crate::skb::{Caught, Skb};
use crate::{members, replies, wait};

/// The first ingress filter. What it passes goes on to the others. `code` must be a constant.
#[inline(always)]
pub fn run_in(context: &TcContext, code: Features) -> i32 {
    if wait::is_back(context) { TC_ACT_UNSPEC } else { run::<false>(context, code) }
}

/// The first egress filter, alike. With `pass-replies` alone, it only takes note of connections.
#[inline(always)]
pub fn run_out(context: &TcContext, code: Features) -> i32 {
    if wait::is_back(context) {
        return TC_ACT_UNSPEC;
    }
    if code.contains(Features::REPLIES) {
        replies::note_connection(context);
    }
    if Maps.is_loaded(Features::OUT) { run::<true>(context, code) } else { TC_ACT_UNSPEC }
}

#[inline(always)]
fn run<const IS_EGRESS: bool>(context: &TcContext, code: Features) -> i32
where
    Caught<IS_EGRESS>: Sockets,
{
    let direction = if IS_EGRESS { Direction::Out } else { Direction::In };
    // SAFETY: this is the run's only call.
    let Some(cpu) = (unsafe { this_cpu(direction) }) else { return TC_ACT_UNSPEC };
    // SAFETY: the buffer is the program's own.
    let caught = Caught::<IS_EGRESS>(unsafe { Skb::new(context.skb.skb) });
    if !members::was_member(&mut cpu.seat, || caught.interface()) {
        return TC_ACT_UNSPEC;
    }
    let classified = match decide_quickly(Maps, cpu, &caught, code) {
        Ok(verdict) => {
            if !IS_EGRESS {
                members::count(&mut cpu.seat, verdict, || [1, caught.tagged_length()]);
            }
            return action(verdict);
        }
        Err(classified) => classified,
    };
    if !members::is_member(&mut cpu.seat) {
        return TC_ACT_UNSPEC;
    }
    let verdict = decide(Maps, cpu, &caught, classified);
    if !IS_EGRESS {
        members::count(&mut cpu.seat, verdict, || cpu.frame.size);
    }
    if !IS_EGRESS
        && code.intersects(Features::ANSWERS)
        && cpu.outcome.cookie.kind != CookieKind::NONE
    {
        wait::exempt(context);
        return caught.send_back(&cpu.outcome.cookie);
    }
    if code.intersects(Features::QUEUES) && matches!(verdict, Verdict::Delay | Verdict::Follow) {
        wait::hold(context, &cpu.tick, &cpu.outcome.departure);
    }
    let Frame { packet, size: [segments, _], .. } = &cpu.frame;
    if IS_EGRESS && verdict.is_drop() && *segments > 1 && packet.protocol == IpProtocol::TCP.0 {
        return drop_unannounced();
    }
    action(verdict)
}

/// Told of a drop, TCP on this machine keeps the merged frame whole, and pauses for half a second. Of a loss it
/// learns as on any network. tcx has no verdict for that, so the frame goes to a device that does not exist.
#[inline(always)]
fn drop_unannounced() -> i32 {
    // SAFETY: the helper takes only numbers.
    unsafe { bpf_redirect(0, 0) as i32 }
}

#[inline(always)]
const fn action(verdict: Verdict) -> i32 {
    if verdict.is_drop() { TC_ACT_SHOT } else { TC_ACT_UNSPEC }
}
