//! What a frame that fits every limit still has to meet: its source's share of the total, and a queue
//! that keeps itself short.

use super::codel::target_ns;
use super::departure::{time_in, wait_ns};
use super::flows::{self, Sending};
use crate::abi::{
    CachedRule, Conditions, Departure, FLOWS, Features, Flow, Frame, GROUP_TIME_SHIFT, Hook,
    Lateness, Memory, Nanos, Outcome, Packet, PacketFlags, Plan, QueueState, RuleFlags, RuleState,
    Size, Stamp, Tick, Times, Turn,
};
use crate::flood::pace;
use crate::flood::total::EPISODE;
use crate::limit::Account;
use crate::packet::FULL_FRAME_LENGTH;
use crate::table::{Found, mix};

/// A heavy flow may wait this long, or as long as so many full frames take, but never over the most.
const LEAST_ALLOWED_WAIT_NS: u64 = 100_000_000;
const ALLOWED_WAIT_FRAMES: u64 = 8;
const MOST_ALLOWED_WAIT_NS: u64 = 30_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Ruling {
    #[default]
    Go,
    /// Its source's heavy flows have filled their part of the queue.
    Overflow,
    /// It is dropped to slow its sender down, which is no offence.
    EarlyDrop,
    OverShare,
    OverGroup,
}

impl Times {
    /// How long a heavy flow may wait.
    #[inline(always)]
    fn longest_ns(&self) -> u64 {
        (ALLOWED_WAIT_FRAMES * self.full_frame_ns)
            .clamp(LEAST_ALLOWED_WAIT_NS, MOST_ALLOWED_WAIT_NS)
    }

    #[inline(always)]
    fn is_behind(&self, lag_ns: u64) -> bool {
        lag_ns >= self.longest_ns() / 2
    }

    /// The ruling on a frame that is not to wait so long. It is `own` if its source's rate makes it wait.
    #[inline(always)]
    fn blame(&self, own: Ruling) -> Ruling {
        match self.wait_ns {
            wait_ns if wait_ns == self.own_wait_ns => own,
            wait_ns if wait_ns == self.group_wait_ns => Ruling::OverGroup,
            _ => Ruling::OverShare,
        }
    }
}

/// XDP only looks at a frame that it leaves to tc.
#[inline(always)]
pub(crate) fn only_looks(rule: &CachedRule, frame: &Frame) -> bool {
    frame.hook == Hook::XDP && rule.flags.contains(RuleFlags::QUEUED)
}

/// Whether the share of the source with this number has room: at once or, in a short queue, after the
/// delay that this gives the `departure`.
#[inline(always)]
pub fn is_within_share<'m>(
    memory: impl Memory<'m>,
    tick: &Tick,
    rule: &CachedRule,
    source: u32,
    departure: &mut Departure,
) -> Option<bool> {
    let RuleState { total, shares, .. } = memory.state_of(tick, rule)?;
    let ((limit, word), now) = (rule.divided(total), tick.now.stamp());
    shares.advance(limit, now);
    let own = memory.queue_state(memory.index(source)?)?.share.get();
    let debt = shares.debt(own, limit);
    // Were a busy source to reach the total itself, that would pass for a flood.
    let has_room = debt == 0 || limit.spent(word.get()) <= (limit.depth / 8 * 5) as i64;
    if !rule.flags.contains(RuleFlags::SHORT_QUEUE) {
        let may_send = has_room && shares.may_owe(debt, limit);
        if !may_send {
            shares.refuse(own, limit, now);
        }
        return Some(may_send);
    }
    if has_room {
        let waiting = debt.saturating_sub(shares.part_of(limit.depth / 8));
        let at_total_ns = memory.totals(tick, rule.plan)?.ns_per_token.times(waiting);
        departure.delay_ns = shares.stretch(at_total_ns);
    }
    Some(has_room)
}

#[inline(always)]
pub fn charge_share<'m>(
    memory: impl Memory<'m>,
    tick: &Tick,
    rule: &CachedRule,
    frame: &Frame,
    source: u32,
) -> Option<()> {
    let (index, state) = (memory.index(source)?, memory.state_of(tick, rule)?);
    let (share, pace) = (&memory.queue_state(index)?.share, memory.pace(index)?);
    let (shares, (limit, _)) = (&state.shares, rule.divided(&state.total));
    let cost = divided_cost(rule, frame.size);
    share.set(shares.charge(share.get(), cost, limit));

    let is_established = memory.entry(index).status().is_established();
    if !is_established {
        pace::note_usage(pace, rule, frame.size);
    }
    if rule.conditions.contains(Conditions::CALM) {
        shares.add_load(cost, limit);
    } else if is_established || pace::is_heavy(pace, rule, limit) {
        // They leave a ninth of the total, in which a busy newcomer can show that it is one.
        shares.add_load(cost + cost / 8, limit);
    }
    Some(())
}

impl RuleState {
    /// Records that a frame was over its share, and says whether that starts an episode.
    #[inline(always)]
    pub(crate) fn note_over_share(&self, now: Stamp) -> bool {
        let is_news = !self.shares.refusal.is_within(EPISODE, now)
            && !self.total.refusal.is_within(EPISODE, now);
        self.shares.refusal.note(now);
        is_news
    }
}

#[inline(always)]
fn divided_cost(rule: &CachedRule, [packets, bytes]: Size) -> u64 {
    let [packet, byte] = &rule.total;
    if rule.divides_bytes() { byte.cost(bytes) } else { packet.cost(packets) }
}

/// Fills in the outcome's times.
#[inline(always)]
pub fn measure_wait<'m>(
    memory: impl Memory<'m>,
    tick: &Tick,
    rule: &CachedRule,
    frame: &Frame,
    source: u32,
    Outcome { times, turn, departure, .. }: &mut Outcome,
) -> Option<()> {
    // A frame in no group, and one that XDP only looks at, has a turn of zeroes.
    (times.group_wait_ns, times.is_late) =
        (turn.wait_ns, (turn.lateness == Lateness::Late as u8).into());
    departure.delay_ns = departure.delay_ns.max(turn.wait_ns);
    let (source, plan) = (Found::numbered(memory, source)?, memory.plan(tick, rule.plan)?);
    let spent = |place: usize| match rule.source[place].is_active() {
        true => rule.source[place].spent(source.word(place).get()),
        false => 0,
    };
    times.own_wait_ns = wait_ns(plan, rule, frame, [spent(0), spent(1)]);
    times.wait_ns = times.own_wait_ns.max(departure.delay_ns);
    let full = [1, FULL_FRAME_LENGTH.into()];
    times.frame_ns = sending_ns(plan, rule, frame.size, turn);
    times.full_frame_ns = sending_ns(plan, rule, full, turn);
    if memory.is_loaded(Features::SHARES) && rule.conditions.contains(Conditions::SHARING) {
        let (shares, totals) =
            (&memory.state_of(tick, rule)?.shares, memory.totals(tick, rule.plan)?);
        let in_share_ns =
            |size| shares.stretch(totals.ns_per_token.times(divided_cost(rule, size)));
        times.frame_ns = times.frame_ns.max(in_share_ns(frame.size));
        times.full_frame_ns = times.full_frame_ns.max(in_share_ns(full));
    }
    Some(())
}

/// How long the slowest of a source's rates and its share of its group take over so much.
#[inline(always)]
fn sending_ns(plan: &Plan, rule: &CachedRule, size: Size, turn: &Turn) -> u64 {
    let [first, second] = rule.in_order(size);
    let own_ns = time_in(plan, [rule.source[0].cost(first), rule.source[1].cost(second)]);
    own_ns.max(turn.share_price.wrapping_mul(size[1]) >> GROUP_TIME_SHIFT)
}

/// Rules on a frame for a short queue, whose `departure` has its flow and the delay of its share, and says
/// there whether it is light.
#[inline(always)]
pub fn admit_to_queue<'m>(
    memory: impl Memory<'m>,
    tick: &Tick,
    (frame, times): (&Frame, &Times),
    source: u32,
    departure: &mut Departure,
) -> Option<Ruling> {
    let (flow, queue) = (memory.flow(departure.flow)?, memory.queue_state(memory.index(source)?)?);
    let (wait_ns, now) = (times.wait_ns, tick.now);
    let sending = Sending { bytes: frame.size[1], frame_ns: times.frame_ns };
    let is_light = flows::is_light(flow, queue, sending, times.full_frame_ns, now);
    // A full group drops from the leading flow, and leaves those that are behind the rest of its queue.
    if !is_light && times.is_late != 0 && !times.is_behind(flow.lag_ns(queue, u64::MAX)) {
        flow.note_overrun(times.frame_ns, now);
        return Some(Ruling::OverGroup);
    }
    if !is_light && wait_ns > times.longest_ns() {
        return Some(times.blame(Ruling::Overflow));
    }
    if frame.hook == Hook::XDP {
        return Some(Ruling::Go);
    }
    flow.charge(times.frame_ns, now);
    departure.is_light = is_light.into();
    if !is_light {
        return Some(keep_short((flow, queue), (frame, times), now, departure));
    }
    if wait_ns != 0 {
        queue.charge_light(sending, now);
    }
    Some(Ruling::Go)
}

/// Rules on the frame of a heavy flow, which has found room in a short queue.
#[inline(always)]
fn keep_short(
    (flow, queue): (&Flow, &QueueState),
    (frame, times): (&Frame, &Times),
    now: Nanos,
    departure: &mut Departure,
) -> Ruling {
    let (wait_ns, longest_ns) = (times.wait_ns, times.longest_ns());
    let (lag_ns, target_ns) = (flow.lag_ns(queue, longest_ns), target_ns(times.full_frame_ns));
    if flow.is_deaf(now) && wait_ns > target_ns - target_ns / 8 + lag_ns / 2 {
        flow.note_overrun(times.frame_ns, now);
        return times.blame(Ruling::Overflow);
    }
    let is_behind = times.is_behind(lag_ns);
    if !is_behind && wait_ns > longest_ns / 2 && queue.signals.get() != 0 {
        flow.note_overrun(times.frame_ns, now);
    }
    if !(is_behind && wait_ns > target_ns) && queue.must_signal(wait_ns, times.full_frame_ns, now) {
        if frame.packet.ecn == 0 {
            return times.blame(Ruling::EarlyDrop);
        }
        departure.is_marked = 1;
    }
    flow.serve(queue, lag_ns, times.frame_ns);
    Ruling::Go
}

/// The record of the packet's flow. The two directions of a connection have one each.
#[inline(always)]
pub fn flow_of(tick: &Tick, packet: &Packet) -> u32 {
    (hash_of_flow(tick, packet) >> 32) as u32 % FLOWS
}

#[inline(always)]
pub(crate) fn hash_of_flow(tick: &Tick, packet: &Packet) -> u64 {
    let words = if packet.is_ipv6() { 4 } else { 1 };
    let mut sum = mix(u64::from(tick.direction.0) << 8 | u64::from(packet.protocol));
    for word in 0..words {
        let pair = u64::from(packet.source[word]) << 32 | u64::from(packet.destination[word]);
        sum = mix(sum ^ pair).wrapping_add(tick.keys.secret[word]);
    }
    if packet.flags.contains(PacketFlags::PORTS) {
        sum ^= u64::from(packet.source_port) << 16 | u64::from(packet.port);
    }
    let hash = mix(mix(sum));
    hash ^ mix(hash) >> 32
}
