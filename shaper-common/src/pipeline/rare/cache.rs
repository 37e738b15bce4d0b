//! Fills the tick cache, and reads the policy behind it.

use super::cookies::awaits_cookies;
use crate::abi::{
    ActiveSlot, CachedRule, Conditions, Control, Cpu, Direction, DropMark, Events, Features,
    Memory, Mode, Nanos, Observers, Portion, RULES_COUNTED_PER_CPU, Rule, RuleFlags, RuleId,
    RuleState, Scope, Status, StoredDirection, StoredMode, Tick, Warmth,
};
use crate::limit::portion::apportion;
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
    if tick.direction.get() == Direction::Out {
        tick.features.remove(Features::INCOMING);
        cpu.traits.control = Control::OUTGOING;
    }
    tick.awaits_cookies =
        (tick.features.contains(Features::COOKIES) && awaits_cookies(memory, tick.now)).into();
    tick.observers.set(Observers::LOG, tick.now < head.log_lease.get());
    tick.observers.set(Observers::CAPTURE, tick.now < head.capture_lease.get());
    cpu.frame.events = Events::empty();
    cpu.admission.begin_tick(tick.now, tick.table.secret[0]);
    0
}

/// Puts the frame's rule in the cache, and says whether the frame is due for [`add_to_profile`].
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
    const NEVER_USUAL: RuleFlags = RuleFlags::HAS_QUEUE
        .union(RuleFlags::PER_DESTINATION)
        .union(RuleFlags::PASSES_REPLIES)
        .union(RuleFlags::COOKIES);
    let Tick { now, mode, observers, direction, features, awaits_cookies, .. } = cpu.tick;

    let cached = cpu.rule_mut(id);
    (cached.flags, cached.grouping) = (rule.flags, rule.grouping);
    cached.conditions = hooks_for(rule, mode, direction.get()) | Conditions::CALM;
    cached.current = Status::current(rule.revision, now.stamp());
    cached.drop_mark = DropMark::new(now.stamp(), rule.flags.contains(RuleFlags::MONITOR));
    cached.reset_standings();
    let is_usual = cached.conditions.contains(Conditions::DECIDED_IN_XDP)
        && !observers.contains(Observers::CAPTURE)
        && !rule.flags.intersects(NEVER_USUAL)
        && awaits_cookies == 0
        && (id.0 as usize) < RULES_COUNTED_PER_CPU;
    cached.key = if is_usual { key } else { key | CachedRule::UNUSUAL };
    load_limits(cached, rule, now);
    let is_due = features.contains(Features::TOTALS) && consult_profile(memory, cached, id, now);
    if rule.flags.intersects(RuleFlags::TOTAL.union(RuleFlags::SUBNET))
        && let Some(state) = memory.rule_states(id).map(|states| direction.get().of(states))
    {
        cached.reserve(&state.total, now.stamp());
        if rule.flags.contains(RuleFlags::TOTAL) {
            load_total(cached, rule, state, now);
        }
    }
    is_due.into()
}

/// Says whether the frame is to be observed.
#[inline(never)]
fn consult_profile<'m>(
    memory: impl Memory<'m>,
    cached: &mut CachedRule,
    id: RuleId,
    now: Nanos,
) -> bool {
    let Some(profile) = memory.profile(id).filter(|_| cached.flags.contains(RuleFlags::PROFILED))
    else {
        return false;
    };
    let owner = cached.grouping.owners[0];
    cached.conditions.set(Conditions::SIFTING, profile.has_suspects(owner));
    profile.claim((id, owner), cached.flags.contains(RuleFlags::TOTAL), now)
}

#[inline(always)]
fn load_total(cached: &mut CachedRule, rule: &Rule, state: &RuleState, now: Nanos) {
    if !Status(state.total.status.get()).is(cached.current) {
        refresh(&&state.total, rule, cached, Scope::Total, false);
    }
    if rule.flags.contains(RuleFlags::FLEET) || rule.warm_up_ns != 0 {
        take_portion(cached, rule, state, now);
    }
    state.total.assess(cached, now.stamp());
    if rule.flags.contains(RuleFlags::SHARES)
        && state.shares.is_contested(cached, &state.total, now.stamp())
    {
        cached.conditions |= Conditions::SHARING;
    }
}

/// Cuts the total down to what this member of a fleet may pass, and to what is warm of that.
#[inline(never)]
fn take_portion(cached: &mut CachedRule, rule: &Rule, state: &RuleState, now: Nanos) {
    let leased =
        if rule.flags.contains(RuleFlags::FLEET) { state.lease.at(now) } else { Portion::WHOLE };
    let mut portion = leased;
    if rule.warm_up_ns != 0 {
        let warmed = || Warmth::part_of(leased, state.warmth.level_ns.get(), rule.warm_up_ns);
        state.take_back_burst(cached, warmed(), now);
        state.warm(rule, cached, now);
        portion = warmed();
    }
    let limits = &mut cached.limits[Scope::Total as usize];
    apportion(limits, portion);
    state.lease.reprice(leased, limits, &state.total);
}

/// Takes in the frame's traits, which the caller has read.
#[inline(always)]
pub fn add_to_profile<'m>(memory: impl Memory<'m>, cpu: &mut Cpu) -> u32 {
    let is_pressed = |state: &RuleState| state.is_pressed(cpu.tick.now.stamp());
    let is_in_flood = memory.rule_state(&cpu.tick, cpu.frame.rule).is_some_and(is_pressed);
    if let Some(profile) = memory.profile(cpu.frame.rule) {
        profile.observe(&cpu.traits, is_in_flood, cpu.tick.now);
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
