//! Keeps the tick cache true: it lapses with each kernel tick, and with each commit.

use super::input::Input;
use super::subprograms::Subprograms;
use crate::abi::bits::opaque_mut;
use crate::abi::{
    ActiveSlot, CACHED_RULES, CachedRule, Conditions, Direction, DropMark, FIRST_RULES, Features,
    Frame, Grouping, Guess, History, Hook, Line, Listing, Mode, Observers, Packet, Plan, Rule,
    RuleFlags, RuleId, Standing, Status, StoredDirection, Tick, TickKey,
};
use crate::flood::cookies::COOKIES_A_STAMP;
use crate::flood::replies::LOOKUPS_A_STAMP;
use crate::table::Key;

/// Past so many lookups in a tick that miss the home way, it pays to read the tags first.
const MANY_STRAYS: u32 = 1024;

#[inline(always)]
pub fn begin_tick<'m>(memory: impl Subprograms<'m>, tick: &mut Tick, key: u64, direction: u32) {
    let (head, now, direction) = (memory.head(), memory.now(), StoredDirection(direction));
    if now.stamp().0 as u32 != tick.budgeted || tick.key == TickKey(0) {
        tick.budgeted = now.stamp().0 as u32;
        (tick.cookies_left, tick.lookups_left) = (COOKIES_A_STAMP, LOOKUPS_A_STAMP);
    }
    let active = ActiveSlot(head.active.get());
    (tick.key, tick.now, tick.direction) = (TickKey(key), now, direction);
    (tick.slot, tick.trial) = (active.at(now) as u32, active.trial_at(now));
    tick.guess = Guess::NONE;
    let policy = memory.slot(tick.slot);
    (tick.mode, tick.features, tick.keys) = (policy.mode, policy.features, policy.keys);
    (tick.array, tick.sections) =
        (policy.all.limits.array, policy.sections[direction.0 as usize % 2]);
    if direction.get() == Direction::Out {
        tick.features.remove(Features::INCOMING);
    }
    let has_cookies =
        memory.is_loaded(Features::COOKIES) && tick.features.contains(Features::COOKIES);
    tick.awaits_cookies =
        (has_cookies && memory.cookies().is_some_and(|it| it.are_awaited(now))).into();
    tick.observers.set(Observers::LOG, now < head.log_lease.get());
    tick.observers.set(Observers::CAPTURE, now < head.capture_lease.get());
    let admission = &mut tick.admission;
    (admission.reads_tags_first, admission.strays) = ((admission.strays > MANY_STRAYS).into(), 0);
    if !admission.is_of_period(now) {
        memory.draw_lots(tick, 0);
    }
}

/// The rule as it stands now.
#[inline(always)]
pub(super) fn cached_rule<'m, 'c>(
    memory: impl Subprograms<'m>,
    (tick, rules): (&mut Tick, &'c mut [CachedRule; CACHED_RULES]),
    (input, frame): (&impl Input, &mut Frame),
    id: RuleId,
) -> &'c mut CachedRule {
    let has_addresses =
        memory.is_loaded(Features::ADDRESSES) && tick.features.contains(Features::ADDRESSES);
    let listed =
        if has_addresses { memory.rule(tick, id).filter(|it| it.is_listed != 0) } else { None };
    let line = listed.map_or(Line::of_rule(id), |rule| Line::of_plan(rule.plan));
    let cached = opaque_mut(&mut rules[line.place()]);
    if cached.key != tick.key.with(line) {
        memory.load_rule(tick, cached, id.0, line.0);
        // The frames that fill the cache are those that feed the profile, so the others pay nothing.
        if frame.hook != Hook::EGRESS
            && memory.is_loaded(Features::TOTALS)
            && tick.features.contains(Features::PROFILES)
            && memory.claim_profile(tick, cached)
        {
            input.read_fingerprint(&frame.packet, &mut frame.fingerprint);
            memory.add_to_profile(tick, cached, &frame.fingerprint);
        }
        return cached;
    }
    if let Some(rule) = listed {
        memory.lend_line(tick, cached, id.0, rule);
    }
    if cached.flags.contains(RuleFlags::FINE_CLOCK) {
        memory.read_clock(tick, cached);
    }
    cached
}

/// Brings a cached rule that reads the clock for each frame up to this instant.
#[inline(always)]
pub fn read_clock<'m>(
    memory: impl Subprograms<'m>,
    tick: &mut Tick,
    cached: &mut CachedRule,
) -> Option<()> {
    let (now, plan) = (memory.now(), memory.plan(tick, cached.plan)?);
    let offset = cached.source[0].floor.wrapping_sub(cached.plan_floor);
    for (limit, planned) in cached.source.iter_mut().zip(&plan.limits) {
        if limit.is_active() {
            limit.floor = planned.refill.at(plan.epoch, now);
        }
    }
    if cached.source[0].is_active() {
        cached.plan_floor = cached.source[0].floor;
        cached.source[0].floor = cached.plan_floor.wrapping_add(offset);
    }
    cached.current = Status::current(cached.current.revision(), now.stamp());
    cached.drop_mark = DropMark::new(now.stamp(), cached.flags.contains(RuleFlags::MONITOR));
    tick.now = now;
    Some(())
}

/// Puts a rule in a line of the cache. What it leaves there must not depend on the tier, since a larger
/// program may take over in the middle of a tick.
#[inline(always)]
pub fn load_rule<'m>(
    memory: impl Subprograms<'m>,
    tick: &mut Tick,
    cached: &mut CachedRule,
    id: RuleId,
    line: Line,
) -> Option<()> {
    if memory.is_loaded(Features::TOTALS) && cached.flags.contains(RuleFlags::TOTAL) {
        memory.refund_credit(tick, cached);
    }
    // New maps have no policy yet, and then no hook decides.
    (cached.key, cached.quick_key, cached.conditions) = (0, 0, Conditions::empty());
    cached.flags = RuleFlags::empty();
    let rule = memory.rule(tick, id)?;
    cached.plan = rule.plan.into();
    let plan = memory.plan(tick, cached.plan)?;
    if plan.flags.contains(RuleFlags::FINE_CLOCK) {
        tick.now = memory.now();
    }
    cached.take_plan(plan, tick, memory.is_loaded(Features::WINDOWS));
    memory.lend_line(tick, cached, id.0, rule);
    let is_fine = cached.flags.contains(RuleFlags::FINE_CLOCK);
    // For a rule with more to time than its sources' buckets, each frame is a tick of its own.
    if !is_fine
        || !cached
            .flags
            .intersects(RuleFlags::TOTAL.union(RuleFlags::SUBNET).union(RuleFlags::WINDOW))
    {
        cached.key = tick.key.with(line);
        memory.open_quick_path(tick, cached, line.0);
    }
    if cached.flags.intersects(RuleFlags::TOTAL.union(RuleFlags::SUBNET)) {
        memory.load_totals(tick, cached);
    }
    if cached.flags.contains(RuleFlags::TOTAL) {
        memory.prepare_total(tick, cached);
    }
    Some(())
}

/// Works out all that the state of a cached rule's total means for this tick.
#[inline(always)]
pub fn prepare_total<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    rule: &mut CachedRule,
) -> Option<()> {
    memory.refresh_total(tick, rule);
    if memory.is_loaded(Features::PORTIONS)
        && rule.flags.intersects(RuleFlags::FLEET.union(RuleFlags::WARMS_UP))
    {
        memory.take_portion(tick, rule);
    }
    if memory.is_loaded(Features::TOTALS)
        && tick.features.contains(Features::PROFILES)
        && rule.flags.contains(RuleFlags::PROFILED)
    {
        let has_suspects =
            memory.profile(rule.id).is_some_and(|it| it.has_suspects(rule.grouping.owners[0]));
        rule.conditions.set(Conditions::HAS_SUSPECTS, has_suspects);
    }
    if memory.is_loaded(Features::SHARES) && rule.flags.contains(RuleFlags::SHARES) {
        let state = memory.state_of(tick, rule)?;
        let is_contested = state.shares.is_contested(rule, &state.total, tick.now.stamp());
        rule.conditions.set(Conditions::SHARING, is_contested);
    }
    memory.assess(tick, rule);
    Some(())
}

/// Lets the quick path use the line, unless every frame of the rule has more to do.
#[inline(always)]
pub fn open_quick_path(tick: &Tick, rule: &mut CachedRule, line: Line) {
    let has = |flag| rule.flags.contains(flag);
    // A listing has only the owner of its own family.
    let is_lent = line.is_of_plan();
    let is_slow = tick.observers.contains(Observers::CAPTURE)
        || (has(RuleFlags::PER_DESTINATION) && (has(RuleFlags::SUBNET) || !has(RuleFlags::SHARED)))
        || (has(RuleFlags::PER_INTERFACE) && is_lent)
        || has(RuleFlags::HAS_QUEUE)
        || rule.flags.intersects(RuleFlags::FRAMED | RuleFlags::SUSPENDED | RuleFlags::OVER_QUOTA)
        || is_shadow(tick, rule)
        || (rule.id.0 as usize >= FIRST_RULES && !tick.features.contains(Features::ADDRESSES));
    let hook = match tick.direction.get() {
        Direction::Out => Hook::EGRESS,
        Direction::In if tick.mode.is(Mode::Tc) => Hook::INGRESS,
        Direction::In => Hook::XDP,
    };
    if !is_slow && rule.is_decided_at(hook) {
        let key = tick.key.at(line, hook);
        rule.quick_key = if has(RuleFlags::FINE_CLOCK) { !key } else { key };
    }
}

/// Whether a rule only watches its frames on their way to another.
#[inline(always)]
pub(super) fn is_shadow(tick: &Tick, rule: &CachedRule) -> bool {
    tick.features.contains(Features::SHADOWS)
        && rule.flags.contains(RuleFlags::MONITOR)
        && rule.id >= RuleId::FIRST_NAMED
}

impl CachedRule {
    /// Takes all that the rules of a plan have in common.
    #[inline(always)]
    fn take_plan(&mut self, plan: &Plan, tick: &Tick, has_windows: bool) {
        let (now, has) = (tick.now, |flag| plan.flags.contains(flag));
        (self.flags, self.grouping.masks) = (plan.flags, plan.masks);
        self.conditions = Conditions::CALM | hooks_for(plan, tick);
        self.current = Status::current(0, now.stamp());
        self.drop_mark = DropMark::new(now.stamp(), has(RuleFlags::MONITOR));
        self.reset_standings();
        self.let_lag(Standing::New, has(RuleFlags::DROP_ALL));
        self.let_lag(Standing::Returning, false);
        self.let_lag(Standing::Established, !has(RuleFlags::DROP_ALL));
        self.swap = u64::from(has(RuleFlags::BYTES_FIRST)).wrapping_neg();
        for place in 0..2 {
            self.source[place].load(&plan.limits[place], plan.epoch, now);
            self.queues[place] = plan.queues[place].length;
        }
        (self.plan_floor, self.height_mask) = (self.source[0].floor, u64::MAX);
        if has_windows && has(RuleFlags::WINDOW) {
            (self.height_mask, self.subwindow) =
                (History::HEIGHT.mask(), plan.window.subwindow_at(now));
        }
    }

    /// Makes a line that has a rule's plan that rule's.
    #[inline(always)]
    pub(super) fn lend_to(&mut self, id: RuleId, rule: &Rule, tick: &Tick) {
        self.take_identity(id, rule.revision, rule.offset);
        let is_shared = self.flags.contains(RuleFlags::SHARED);
        self.grouping = Grouping::new(&tick.keys, id, rule.owners, self.grouping.masks, is_shared);
        (self.ages, self.parent) = (rule.ages, rule.parent);
    }

    /// The same, as far as the quick path needs it for this packet, whose key it gives.
    #[inline(always)]
    pub(super) fn lend_briefly(&mut self, listing: &Listing, tick: &Tick, packet: &Packet) -> Key {
        self.take_identity(listing.id, listing.revision, listing.offset);
        self.parent = listing.parent;
        let is_shared = self.flags.contains(RuleFlags::SHARED);
        let salt = tick.keys.salt(listing.id, listing.owner, is_shared);
        self.grouping.owners[usize::from(packet.is_ipv6())] = listing.owner;
        self.grouping.salts[usize::from(packet.is_ipv6())] = salt;
        // It is the same key, but need not wait for the plan's masks.
        if is_shared {
            Key::new(salt, listing.owner.0.into())
        } else {
            self.grouping.key(&tick.keys, packet)
        }
    }

    #[inline(always)]
    fn take_identity(&mut self, id: RuleId, revision: u8, offset: u64) {
        (self.id, self.current) = (id, self.current.with_revision(revision));
        self.source[0].floor = self.plan_floor.wrapping_add(offset);
    }

    #[inline(always)]
    pub(super) fn is_decided_at(&self, hook: Hook) -> bool {
        let here =
            if hook == Hook::XDP { Conditions::DECIDED_IN_XDP } else { Conditions::DECIDED_IN_TC };
        self.conditions.contains(here)
    }
}

#[inline(always)]
fn hooks_for(plan: &Plan, Tick { mode, direction, .. }: &Tick) -> Conditions {
    match plan.flags.contains(RuleFlags::QUEUED) {
        _ if mode.is_off() => Conditions::empty(),
        _ if mode.is(Mode::Tc) || direction.get() == Direction::Out => Conditions::DECIDED_IN_TC,
        // XDP drops what overflows the queue, and leaves the rest to tc.
        true if mode.is(Mode::Native) => Conditions::DECIDED_IN_XDP | Conditions::DECIDED_IN_TC,
        // Generic XDP meets a delayed frame again when it leaves the queue, and must not drop it then.
        true => Conditions::DECIDED_IN_TC,
        false => Conditions::DECIDED_IN_XDP,
    }
}
