//! Reads every limit of the frame's rule, and charges them only if it fits all. So a drop writes
//! nothing that CPUs share.
//!
//! The total comes before the subnet: in a flood it refuses nearly every frame from this CPU's own
//! memory, and the subnet is then never looked up.

use super::subprograms::Subprograms;
use crate::abi::{
    CachedRule, Conditions, Events, FLOWS, Features, Frame, Outcome, RuleFlags, RuleId, Size,
    Status, Threshold, Tick, Verdict,
};
use crate::flood::total::{self, Answer};
use crate::limit::{self, Draw};
use crate::queue::discipline::{self, Ruling};
use crate::table::{Found, NO_ENTRY, ban};

impl CachedRule {
    /// The verdict of `deny`, or of a rule that passes nothing.
    #[inline(always)]
    pub(super) fn drop_verdict(&self) -> Verdict {
        match self.flags {
            _ if self.id == RuleId::DENY => Verdict::Denied,
            flags if flags.contains(RuleFlags::SUSPENDED) => Verdict::Suspended,
            flags if flags.contains(RuleFlags::OVER_QUOTA) => Verdict::Quota,
            _ => Verdict::Rule,
        }
    }

    /// What a frame of a source with this status asks of its subnet's account.
    #[inline(always)]
    pub(super) fn subnet_draw(&self, size: Size, status: Status) -> Draw {
        Draw { threshold: self.standings[status.rank()].subnet_threshold, ..Draw::of(size) }
    }
}

#[inline(always)]
pub fn judge<'m>(
    memory: impl Subprograms<'m>,
    tick: &mut Tick,
    rule: &mut CachedRule,
    frame: &Frame,
    source: u32,
    outcome: &mut Outcome,
) -> Verdict {
    let verdict = meet_limits(memory, tick, rule, frame, source, outcome);
    if verdict != Verdict::SourceRate {
        return verdict;
    }
    let status = Status::of(memory, source);
    if !status.is_offending() || rule.flags.contains(RuleFlags::BANS) {
        // An established source's status may lag, and the offence is of now.
        if !status.is_fresh(rule.current) {
            memory.refresh_source(tick, rule, source, 0);
        }
        memory.note_offence(tick, rule, frame, source, outcome);
    }
    if rule.flags.contains(RuleFlags::HAS_QUEUE) { Verdict::QueueFull } else { Verdict::SourceRate }
}

/// A source with no entry meets only its subnet's limit and the total, as a newcomer.
#[inline(always)]
fn meet_limits<'m>(
    memory: impl Subprograms<'m>,
    tick: &mut Tick,
    rule: &mut CachedRule,
    frame: &Frame,
    source: u32,
    outcome: &mut Outcome,
) -> Verdict {
    if let Some(found) = Found::numbered(memory, source) {
        if found.entry.status().is_banned() {
            if ban::holds(found, tick, rule) {
                return Verdict::Banned;
            }
            ban::mark(found.entry, false);
        }
        if !limit::fits(&rule.source, found, &rule.draw(frame.size)) {
            return Verdict::SourceRate;
        }
    }
    if rule.flags.contains(RuleFlags::DROP_ALL) {
        return rule.drop_verdict();
    }
    let (has_subnets, mut subnet) = (memory.is_loaded(Features::TOTALS), NO_ENTRY);
    if rule.flags.contains(RuleFlags::TOTAL)
        && !memory.meet_total(tick, rule, frame, source, outcome)
    {
        return Verdict::TotalRate;
    }
    if has_subnets && rule.flags.contains(RuleFlags::SUBNET) {
        subnet = memory.look_up_subnet(tick, rule, &frame.packet);
        if subnet != NO_ENTRY && !rule.is_subnet_ready(Status::of(memory, subnet)) {
            memory.refresh_subnet(tick, rule, subnet);
        }
        if !memory.meet_subnet(rule, frame, source, subnet) {
            return Verdict::SubnetRate;
        }
    }
    let is_grouped = |rule: &CachedRule| {
        memory.is_loaded(Features::GROUPS) && rule.flags.contains(RuleFlags::GROUPED)
    };
    if is_grouped(rule) && !discipline::only_looks(rule, frame) {
        outcome.turn.has_credit =
            memory.group_state(tick, rule.parent).has_credit(frame.size).into();
        if outcome.turn.has_credit == 0
            && !memory.meet_groups(tick, rule, frame, source, &mut outcome.turn)
        {
            return memory.refuse_in_group(tick, rule, source, &outcome.turn);
        }
    }
    if memory.is_loaded(Features::DISCIPLINE) {
        if source != NO_ENTRY
            && (rule.flags.contains(RuleFlags::QUEUED)
                || rule.conditions.contains(Conditions::SHARING))
        {
            match memory.regulate(tick, rule, frame, source, outcome) {
                Ruling::Go => {}
                Ruling::Overflow => {
                    return Verdict::SourceRate;
                }
                Ruling::EarlyDrop => return Verdict::QueueFull,
                Ruling::OverShare => return Verdict::TotalRate,
                Ruling::OverGroup => {
                    return memory.refuse_in_group(tick, rule, source, &outcome.turn);
                }
            }
        }
        if discipline::only_looks(rule, frame) {
            return Verdict::NotMine;
        }
    }
    let verdict = memory.charge_source(tick, rule, frame, source, outcome);
    if verdict.is_drop() {
        return Verdict::SourceRate;
    }
    if has_subnets && subnet != NO_ENTRY {
        memory.charge_subnet(rule, frame, subnet);
    }
    if rule.flags.contains(RuleFlags::TOTAL) {
        memory.pay_total(tick, rule, frame, source);
    }
    if is_grouped(rule) && outcome.turn.has_credit != 0 {
        memory.group_state(tick, rule.parent).spend(frame.size);
    } else if is_grouped(rule) {
        memory.pay_groups(tick, rule, frame, &outcome.turn);
    }
    verdict
}

/// Records that the frame was over its source's rate.
#[inline(always)]
pub fn note_offence<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    rule: &CachedRule,
    frame: &Frame,
    source: u32,
    outcome: &mut Outcome,
) -> Option<()> {
    let (entry, mut events) = (Found::numbered(memory, source)?.entry, Events::empty());
    memory.note_drop(rule, source);
    if memory.is_loaded(Features::BANS) && rule.flags.contains(RuleFlags::BANS) {
        events = Events::from_bits_retain(memory.strike(tick, rule, source, frame.size[0]));
    }
    if entry.note_offence() && events != Events::BANNED {
        events |= Events::LIMITED;
    }
    outcome.events |= events;
    Some(())
}

/// Whether the total has room for a frame of this source.
#[inline(always)]
pub fn meet_total<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    rule: &mut CachedRule,
    frame: &Frame,
    source: u32,
    outcome: &mut Outcome,
) -> Option<bool> {
    let status = Status::of(memory, source);
    let (treatment, total) = (&rule.standings[status.rank()], &memory.state_of(tick, rule)?.total);
    let mut threshold = treatment.threshold;
    let answer = if frame.size[1] > treatment.refused_above.into() {
        Answer::Refused
    } else if threshold == Threshold::PER_FRAME && !treatment.covers(&rule.total, frame.size) {
        threshold = Threshold(memory.threshold_of(rule, frame, source) as u16);
        memory.meet_per_frame(tick, rule, frame, threshold.0.into(), status.0)
    } else if treatment.fits(&rule.total, total, frame.size) {
        Answer::Fits
    } else {
        Answer::RefusedAnew
    };
    if answer == Answer::Fits {
        return Some(true);
    }
    if answer == Answer::RefusedAnew {
        if total.note_refusal(status.is_established(), tick.now.stamp()) {
            outcome.events |= Events::TOTAL_REACHED;
        }
        memory.assess(tick, rule);
        total::remember_refusal(rule, total, frame, threshold);
    }
    if status != status.crowded_out() {
        memory
            .entry(memory.index(source)?)
            .status
            .compare_and_swap(status.0, status.crowded_out().0);
    }
    Some(false)
}

/// Whether the subnet with this number has room, as one with no entry has.
#[inline(always)]
pub fn meet_subnet<'m>(
    memory: impl Subprograms<'m>,
    rule: &CachedRule,
    frame: &Frame,
    source: u32,
    subnet: u32,
) -> bool {
    let draw = rule.subnet_draw(frame.size, Status::of(memory, source));
    let Some(subnet) = Found::numbered(memory, subnet) else { return true };
    let fits = limit::fits(&rule.subnet, subnet, &draw);
    if !fits {
        subnet.entry.note_offence();
    }
    fits
}

/// Rules on a frame that fits every limit, and sets its departure.
#[inline(always)]
pub fn regulate<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    rule: &CachedRule,
    frame: &Frame,
    source: u32,
    outcome: &mut Outcome,
) -> Ruling {
    let (is_sharing, mut ruling) = (rule.conditions.contains(Conditions::SHARING), Ruling::Go);
    (outcome.departure.flow, outcome.departure.delay_ns) = (FLOWS, 0);
    if is_sharing && !memory.is_within_share(tick, rule, source, &mut outcome.departure) {
        ruling = Ruling::OverShare;
    } else if rule.flags.contains(RuleFlags::SHORT_QUEUE) {
        outcome.departure.flow = discipline::flow_of(tick, &frame.packet);
        memory.measure_wait(tick, rule, frame, source, outcome);
        ruling = memory.admit_to_queue(tick, frame, source, outcome);
    }
    if ruling == Ruling::OverShare {
        if memory.state_of(tick, rule).is_some_and(|state| state.note_over_share(tick.now.stamp()))
        {
            outcome.events |= Events::TOTAL_REACHED;
        }
    } else if ruling == Ruling::Go && is_sharing && !discipline::only_looks(rule, frame) {
        memory.charge_share(tick, rule, frame, source);
    }
    ruling
}

/// Two CPUs can both see room for the last frame. A source's limit is exact all the same: the loser
/// takes its charge back, and is refused.
#[inline(always)]
pub fn charge_source<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    rule: &CachedRule,
    frame: &Frame,
    source: u32,
    Outcome { departure, times, .. }: &mut Outcome,
) -> Verdict {
    let Some(found) = Found::numbered(memory, source) else { return Verdict::Pass };
    let Some([first, second]) = limit::charge(&rule.source, found, &rule.draw(frame.size)) else {
        limit::refund(&rule.source, found, &rule.draw(frame.size));
        return Verdict::SourceRate;
    };
    let mut verdict = Verdict::Pass;
    if memory.is_loaded(Features::QUEUES) && rule.flags.contains(RuleFlags::QUEUED) {
        departure.delay_ns = match rule.flags.contains(RuleFlags::SHORT_QUEUE) {
            true => times.wait_ns,
            false => memory.wait_ns(tick, rule, frame, first, second).max(departure.delay_ns),
        };
        verdict = memory.enqueue(tick, rule, frame, source, departure);
    }
    if memory.is_loaded(Features::PORTIONS) && found.entry.status().is_spread() {
        memory.surcharge(tick, rule, frame, source);
    }
    verdict
}
