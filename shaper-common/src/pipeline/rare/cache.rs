//! Fills the tick cache, and reads the policy behind it.

use crate::abi::{
    ActiveSlot, CachedRule, Conditions, Cpu, Direction, DropMark, Events, Memory, Mode, Nanos,
    Observers, RULES_COUNTED_PER_CPU, Rule, RuleFlags, Scope, Share, Status, StoredDirection,
    StoredMode, Tick, Unit,
};

use crate::limit::Draw;
use crate::table::refresh::refresh;

/// Past so many lookups in a tick that miss the home way, it pays to read the tags first.
const MANY_STRAYS: u32 = 1024;

#[inline(always)]
pub fn begin_tick<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, key: u64, direction: u32) -> u32 {
    let (Some(head), tick) = (memory.head(), &mut cpu.tick) else { return 0 };
    tick.now = memory.now();
    tick.slot = ActiveSlot(head.active.get()).at(tick.now) as u32;
    let Some(policy) = memory.slot(tick.slot).map(|slot| &slot.header) else { return 0 };
    (tick.key, tick.reads_tags_first, tick.strays) = (key, (tick.strays > MANY_STRAYS).into(), 0);
    (tick.mode, tick.features) = (policy.mode, policy.features);
    (tick.table, tick.rules) = (policy.table, policy.rules.array);
    tick.direction = StoredDirection(direction);
    tick.first_rule = policy.first_rule(tick.direction.get());
    tick.observers.set(Observers::LOG, tick.now < head.log_lease.get());
    tick.observers.set(Observers::CAPTURE, tick.now < head.capture_lease.get());
    cpu.frame.events = Events::empty();
    cpu.admission.begin_tick(tick.now, tick.table.secret[0]);
    0
}

/// Puts the frame's rule in the cache.
#[inline(always)]
pub fn load_rule<'m>(memory: impl Memory<'m>, cpu: &mut Cpu) -> u32 {
    let id = cpu.frame.rule;
    let Some(rule) = memory.rule(&cpu.tick, id) else {
        // New maps have no policy yet.
        (cpu.rule_mut(id).key, cpu.rule_mut(id).conditions) = (0, Conditions::empty());

        return 0;
    };
    let mut key = cpu.tick.key | u64::from(id.0);
    if rule.flags.contains(RuleFlags::FINE_CLOCK) {
        // For this rule, each frame is a tick of its own.
        (cpu.tick.now, key) = (memory.now(), 0);
    }
    let Tick { now, mode, observers, direction, .. } = cpu.tick;

    let cached = cpu.rule_mut(id);
    (cached.flags, cached.grouping) = (rule.flags, rule.grouping);
    cached.conditions = hooks_for(rule, mode, direction.get()) | Conditions::CALM;
    cached.current = Status::current(rule.revision, now.stamp());
    cached.drop_mark = DropMark::new(now.stamp(), rule.flags.contains(RuleFlags::MONITOR));
    cached.reset_standings();
    let is_usual = cached.conditions.contains(Conditions::DECIDED_IN_XDP)
        && !observers.contains(Observers::CAPTURE)
        && !rule.flags.intersects(RuleFlags::HAS_QUEUE.union(RuleFlags::PER_DESTINATION))
        && (id.0 as usize) < RULES_COUNTED_PER_CPU;
    cached.key = if is_usual { key } else { key | CachedRule::UNUSUAL };
    load_limits(cached, rule, now);
    if rule.flags.contains(RuleFlags::TOTAL)
        && let Some(state) = memory.rule_states(id).map(|states| direction.get().of(states))
    {
        if !Status(state.total.status.get()).is(cached.current) {
            refresh(&&state.total, rule, cached, Scope::Total);
        }
        state.total.assess(cached, now.stamp());
        if rule.flags.contains(RuleFlags::SHARES)
            && state.shares.is_contested(cached, &state.total, now.stamp())
        {
            cached.conditions |= Conditions::SHARING;
        }
    }

    0
}

#[inline(always)]
fn hooks_for(rule: &Rule, mode: StoredMode, direction: Direction) -> Conditions {
    match rule.flags.contains(RuleFlags::QUEUED) {
        _ if mode.is_off() => Conditions::empty(),
        _ if mode.is(Mode::Tc) || direction == Direction::Out => Conditions::DECIDED_IN_TC,
        // XDP drops what overflows the queue, and leaves the rest to tc.
        true if mode.is(Mode::Native) => Conditions::DECIDED_IN_XDP | Conditions::DECIDED_IN_TC,
        // Generic XDP meets a delayed frame again when it leaves the queue, and must not drop it then.
        true => Conditions::DECIDED_IN_TC,
        false => Conditions::DECIDED_IN_XDP,
    }
}

#[inline(always)]
fn load_limits(cached: &mut CachedRule, rule: &Rule, now: Nanos) {
    let limits = rule.limits.as_flattened().iter().enumerate();
    for ((place, limit), to) in limits.zip(cached.limits.as_flattened_mut()) {
        if limit.is_active == 0 {
            to.price = 0;
        } else {
            // The source's two come first, and only they can have queues.
            to.load(limit, rule.queues.get(place).map_or(0, |queue| queue.length), rule.epoch, now);
        }
    }
    if rule.flags.contains(RuleFlags::WINDOW) {
        cached.subwindow = rule.window.subwindow_at(now);
    }
}

/// Records that the total has refused a frame with this share, of a source with this status.
#[inline(always)]
pub fn note_refusal<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, share: u32, status: u64) -> u32 {
    let (id, size, now, share) =
        (cpu.frame.rule, cpu.frame.size, cpu.tick.now.stamp(), Share(share));
    let Some(total) = memory.rule_state(&cpu.tick, id).map(|state| &state.total) else { return 0 };
    if total.note_refusal(Status(status).is_established(), now) {
        cpu.frame.events |= Events::TOTAL_REACHED;
    }
    let rule = cpu.rule_mut(id);
    total.assess(rule, now);
    // That a merged frame does not fit says nothing of a single one.
    if size[Unit::Packets as usize] == 1 {
        let packets = &rule.limits[Scope::Total as usize][Unit::Packets as usize];
        let lacks_bytes =
            packets.fits(total, Unit::Packets as usize, &Draw { share, ..Draw::of(size) });
        let above =
            if lacks_bytes { (size[Unit::Bytes as usize] as u32).wrapping_sub(1) } else { 0 };
        for standing in &mut rule.standings {
            if standing.share <= share {
                standing.refused_above = standing.refused_above.min(above);
            }
        }
    }
    0
}
