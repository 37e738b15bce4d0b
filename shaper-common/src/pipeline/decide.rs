//! The way through the core that can decide any frame.

use super::classify::Classified;
use super::count::NO_SOURCE;
use super::input::Input;
use super::subprograms::Subprograms;
use super::{classify, sockets, tick};
use crate::abi::bits::{rolled, zeroed};
use crate::abi::{
    CachedRule, Counts, Cpu, Features, Frame, Hook, Outcome, Packet, RuleFlags, Suspicion, Tick,
    Verdict,
};
use crate::packet::Kind;

/// Decides and counts a frame, and leaves in `cpu` what it was and what is to be done with it.
///
/// A rule with `monitor` must not open a way round the limits. So the frames that it takes are decided
/// twice: by that rule, which only counts, and by the one that would take them without it.
#[inline(always)]
pub fn decide<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    input: &impl Input,
    mut classified: Classified,
) -> Verdict {
    (cpu.frame, cpu.outcome) = (zeroed::<_, 13>(), zeroed::<_, 16>());
    let (hook, key) = (input.hook(), memory.tick_key());
    if key != cpu.tick.key {
        memory.begin_tick(&mut cpu.tick, key.0, hook.direction().stored().0);
        classified = Classified::NOT_YET;
    }
    if hook == Hook::EGRESS && !cpu.tick.features.contains(Features::OUT) {
        return Verdict::NotMine;
    }
    let (kind, mut verdict) = (input.parse(&mut cpu.frame), Verdict::NotMine);
    for round in rolled(1 + u32::from(memory.is_loaded(Features::SHADOWS))) {
        let Cpu { tick, rules, counts, frame, outcome, stand_in, .. } = cpu;
        let id = match kind.rule() {
            Some(built_in) => built_in,
            None if round == 0 && classified != Classified::NOT_YET => classified.0,
            None => classify::classify(memory, tick, (input, frame), round != 0),
        };
        let rule = tick::cached_rule(memory, (tick, rules), (input, frame), id);
        if round != 0 {
            if rule.flags.contains(RuleFlags::MONITOR) {
                break;
            }
            if verdict != Verdict::NotMine {
                counts.shadowed = [
                    counts.shadowed[0] + frame.size[0],
                    counts.shadowed[1].wrapping_add(frame.size[1]),
                ];
            }
        }
        outcome.rule = id.reported();
        verdict = Verdict::NotMine;
        let is_shadow = memory.is_loaded(Features::SHADOWS) && tick::is_shadow(tick, rule);
        if rule.is_decided_at(hook) {
            verdict =
                enforce(memory, (tick, counts), rule, (input, kind), (frame, outcome, stand_in));
        }
        if !cpu.tick.observers.is_empty() {
            input.observe(cpu, verdict);
        }
        if !is_shadow {
            break;
        }
        // The first rule may have swapped the addresses.
        cpu.frame = zeroed::<_, 13>();
        input.parse(&mut cpu.frame);
    }
    verdict
}

/// Takes the frame through one rule.
#[inline(always)]
fn enforce<'m>(
    memory: impl Subprograms<'m>,
    (tick, counts): (&mut Tick, &mut Counts),
    rule: &mut CachedRule,
    (input, kind): (&impl Input, Kind),
    (frame, outcome, stand_in): (&mut Frame, &mut Outcome, &mut Packet),
) -> Verdict {
    let is_incoming = input.hook() != Hook::EGRESS;
    let is_for_tc = input.hook() == Hook::XDP && rule.flags.contains(RuleFlags::QUEUED);
    let is_free = kind == Kind::NotIp
        || (is_incoming && sockets::is_free_reply(memory, tick, rule, (input, &frame.packet)));
    let (mut source, mut verdict) = (NO_SOURCE, Verdict::Pass);
    if is_free && is_for_tc {
        return Verdict::NotMine;
    } else if !is_free {
        if is_incoming && !is_for_tc {
            sockets::check_cookie(memory, (tick, counts), rule.id, (input, &frame.packet));
        }
        if is_incoming && memory.is_loaded(Features::TOTALS) && rule.goes_by_looks() {
            input.read_fingerprint(&frame.packet, &mut frame.fingerprint);
            frame.suspicion = Suspicion(memory.suspicion_of(&frame.fingerprint, rule.id.0));
        }
        if rule.flags.contains(RuleFlags::PER_DESTINATION) {
            frame.packet.swap_addresses();
        }
        let mut packet = &frame.packet;
        if memory.is_loaded(Features::INTERFACES) && rule.flags.contains(RuleFlags::PER_INTERFACE) {
            stand_in.become_interface(input.interface());
            packet = stand_in;
        }
        source = memory.look_up(tick, rule, packet, counts);
        if memory.is_loaded(Features::FRAMING) && rule.flags.contains(RuleFlags::FRAMED) {
            memory.put_on_line(tick, rule, frame, input.stripped_length());
        }
        verdict = memory.judge(tick, rule, frame, source, outcome);
        frame.size[1] = frame.length;
        if verdict == Verdict::NotMine {
            return verdict;
        }
        if is_incoming {
            verdict = sockets::answer(
                memory,
                (tick, counts),
                rule,
                (input, frame, source),
                &mut outcome.cookie,
                verdict,
            );
        }
    }
    memory.count(counts, rule, frame, source, verdict)
}
