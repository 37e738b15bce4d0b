//! Finds the entries of the frame's source and subnet, and sees that they are up to date.

use super::subprograms::Subprograms;
use crate::abi::{
    CACHED_DROPS, CachedRule, Conditions, Counts, Features, Grouping, Packet, RuleFlags, RuleId,
    Scope, Sources, Status, Tick,
};
use crate::flood::pace;
use crate::limit::{Account, window};
use crate::table::admit::{self, Place};
use crate::table::refresh::refresh;
use crate::table::{self, Found, Key, Lookup, NO_ENTRY, Progress};

impl CachedRule {
    /// Whether a source with this status has nothing to bring up to date, and is not banned.
    #[inline(always)]
    pub(super) fn is_ready(&self, source: impl Account, status: Status, has_windows: bool) -> bool {
        status.lag(self.current) < self.fresh_below[status.rank()].into()
            && !(has_windows && self.has_expired(source))
    }

    /// Whether some of what a source has spent has left its window.
    #[inline(always)]
    fn has_expired(&self, source: impl Account) -> bool {
        let is_behind = |place: usize| {
            self.source[place].is_active()
                && window::is_behind(source.word(place).get(), self.subwindow)
        };
        self.flags.contains(RuleFlags::WINDOW) && (is_behind(0) || is_behind(1))
    }

    /// A subnet that has come back has nothing left to earn.
    #[inline(always)]
    pub(super) fn is_subnet_ready(&self, status: Status) -> bool {
        status.lag(self.current) <= status.rank() as u64 * u64::from(Status::LONGEST_LAG)
    }
}

/// There is no entry if the table is being flooded, and this frame's lot was not drawn.
#[inline(always)]
fn find_or_admit<'m>(
    memory: impl Subprograms<'m>,
    tick: &mut Tick,
    (packet, rule): (&Packet, RuleId),
    key: Key,
) -> u32 {
    match table::find(memory, &mut tick.admission, key) {
        Lookup::Found(found) => return found.index.number(),
        Lookup::Crowded if tick.admission.skips() => return NO_ENTRY,
        Lookup::Crowded => _ = memory.draw_lots(tick, 1),
        Lookup::Unsettled => {}
    }
    memory.admit(tick, packet, rule.0, key.hash, key.id)
}

/// The number of the key's entry, if it has or gets one.
#[inline(always)]
pub fn admit<'m>(
    memory: impl Subprograms<'m>,
    tick: &mut Tick,
    owner: (&Packet, RuleId),
    key: Key,
) -> u32 {
    let place = Place(memory.place_for(tick, key.hash, key.id));
    admit::occupy(memory, &mut tick.admission, owner, key, place)
}

/// The number of the source's entry.
#[inline(always)]
pub fn source<'m>(
    memory: impl Subprograms<'m>,
    tick: &mut Tick,
    rule: &CachedRule,
    packet: &Packet,
    counts: &Counts,
) -> u32 {
    let number =
        find_or_admit(memory, tick, (packet, rule.id), rule.grouping.key(&tick.keys, packet));
    let Some(source) = Found::numbered(memory, number) else { return NO_ENTRY };
    let (status, has_windows) = (source.entry.status(), memory.is_loaded(Features::WINDOWS));
    if !rule.is_ready(source, status, false) && !status.is_fresh(rule.current) {
        // Sources earn their standing with no total too, for the one that is set in mid-flood.
        let is_calm = rule.conditions.contains(Conditions::CALM)
            && (status.is_established()
                || !status.was_calm()
                || !memory.is_loaded(Features::TOTALS)
                || !rule.flags.contains(RuleFlags::SUBNET)
                || !memory.is_subnet_pressed(tick, rule, packet))
            && !(memory.is_loaded(Features::GROUPS)
                && rule.flags.contains(RuleFlags::GROUPED)
                && memory.is_group_pressed(tick, rule));
        let idle = memory.refresh_source(tick, rule, number, is_calm.into());
        if rule.flags.intersects(RuleFlags::TOTAL.union(RuleFlags::SUBNET)) {
            let pending = &counts.drops[number as usize % CACHED_DROPS];
            let pending = if pending.id == source.entry.id.get() { pending.size[0] } else { 0 };
            let visit = Visit { before: status, idle, pending, is_calm: is_calm.into() };
            memory.note_visit(tick, rule, number, &visit);
        }
    }
    if has_windows && rule.has_expired(source) {
        memory.advance_windows(tick, rule, number);
    }
    number
}

/// Gives the stamps for which the source was idle.
#[inline(always)]
pub fn refresh_source<'m>(
    memory: impl Sources<'m>,
    tick: &Tick,
    rule: &CachedRule,
    source: u32,
    is_calm: bool,
) -> Option<u64> {
    let (source, plan) = (Found::numbered(memory, source)?, memory.plan(tick, rule.plan)?);
    let progress = match is_calm {
        _ if rule.flags.contains(RuleFlags::DROP_ALL) || source.entry.status().is_banned() => {
            Progress::Forfeit
        }
        true => Progress::Calm,
        false => Progress::Return,
    };
    Some(refresh(source, (rule, plan), (Scope::Source, &plan.limits), progress))
}

/// What a source's refresh has found.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Visit {
    before: Status,
    idle: u64,
    /// Its dropped packets that this CPU has yet to add to its counts.
    pending: u64,
    is_calm: u64,
}

/// Tells the rule's total of a source that has just been refreshed.
#[inline(always)]
pub fn note_visit<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    rule: &CachedRule,
    source: u32,
    visit: &Visit,
) -> Option<()> {
    let source = Found::numbered(memory, source)?;
    let is_established = source.entry.status().is_established();
    if is_established {
        memory.state_of(tick, rule)?.total.established_frame.note(tick.now.stamp());
    }
    if rule.flags.contains(RuleFlags::TOTAL)
        && (is_established || visit.is_calm != 0 || rule.flags.contains(RuleFlags::SHARES))
    {
        let pace = pace::of(memory, source.index)?;
        pace.fade(visit.idle);
        if visit.idle != 0 || !visit.before.is_live() {
            let offered = source.ledger()?.offered(source.entry).wrapping_add(visit.pending);
            pace.note(offered as u32, visit.idle, visit.before.was_calm());
        }
    }
    Some(())
}

#[inline(always)]
pub fn advance_windows<'m>(
    memory: impl Sources<'m>,
    tick: &Tick,
    rule: &CachedRule,
    source: u32,
) -> Option<()> {
    let (source, plan) = (Found::numbered(memory, source)?, memory.plan(tick, rule.plan)?);
    let histories = memory.histories(source.index)?;
    for (place, history) in histories.0.iter().enumerate() {
        if rule.source[place].is_active() {
            window::advance(&plan.window, source.word(place), history, rule.subwindow);
        }
    }
    Some(())
}

/// Whether the packet's subnet is over its rate, and so in a flood of its own.
#[inline(always)]
pub fn is_subnet_pressed<'m>(
    memory: impl Sources<'m>,
    tick: &mut Tick,
    rule: &CachedRule,
    packet: &Packet,
) -> bool {
    let key = rule.grouping.subnets().key(&tick.keys, packet);
    match table::find(memory, &mut tick.admission, key) {
        Lookup::Found(subnet) => subnet.entry.status().is_pressed(tick.now.stamp()),
        _ => false,
    }
}

/// The number of the subnet's entry, which may be stale.
#[inline(always)]
pub fn subnet<'m>(
    memory: impl Subprograms<'m>,
    tick: &mut Tick,
    rule: &CachedRule,
    packet: &Packet,
) -> u32 {
    let key = rule.grouping.subnets().key(&tick.keys, packet);
    find_or_admit(memory, tick, (packet, rule.id), key)
}

#[inline(always)]
pub fn refresh_subnet<'m>(
    memory: impl Sources<'m>,
    tick: &Tick,
    rule: &CachedRule,
    subnet: u32,
) -> Option<()> {
    let (plan, totals) = (memory.plan(tick, rule.plan)?, memory.totals(tick, rule.plan)?);
    let subnet = Found::numbered(memory, subnet)?;
    refresh(subnet, (rule, plan), (Scope::Subnet, &totals.subnet), Progress::Return);
    Some(())
}

/// Makes the packet's source an established one under a rule, which need not be cached.
#[inline(always)]
pub fn establish<'m>(
    memory: impl Subprograms<'m>,
    tick: &mut Tick,
    packet: &Packet,
    id: RuleId,
) -> Option<()> {
    let (rule, now) = (memory.rule(tick, id)?, tick.now.stamp());
    let plan = memory.plan(tick, rule.plan.into())?;
    let has = |flag| plan.flags.intersects(flag);
    (has(RuleFlags::TOTAL.union(RuleFlags::SUBNET).union(RuleFlags::GROUPED))
        && !has(RuleFlags::PER_DESTINATION.union(RuleFlags::PER_INTERFACE)))
    .then_some(())?;
    let grouping = Grouping::new(&tick.keys, id, rule.owners, plan.masks, has(RuleFlags::SHARED));
    let key = grouping.key(&tick.keys, packet);
    if let Some(index) = memory.index(memory.admit(tick, packet, id.0, key.hash, key.id)) {
        let (entry, status) = (memory.entry(index), memory.entry(index).status());
        entry.status.compare_and_swap(status.0, status.proved(now).0);
    }
    memory.rule_states(id)?[0].total.established_frame.note(now);
    Some(())
}
