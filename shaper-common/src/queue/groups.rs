//! Divides a group's totals among its children, and theirs, in max-min fair shares, with no lock, no timer
//! and no estimate of anybody's rate.
//!
//! Each child counts its **service**: what it has passed, less its minimum. Its **lag** is how far that is
//! behind the service of the sibling in the lead. A total is one bucket. A frame with no lag may draw only a
//! little of its depth, and the more its rule and the groups between them lag, the more it may draw. So
//! when a group is full, those behind are served first, the leader gets what they leave, and all who want
//! more keep level with it.
//!
//! While every total above a group has room, the group takes **credit** from them in advance. Its frames
//! then write one cache line, which no other group's do.

use bytemuck::Zeroable;

use crate::abi::bits::rolled;
use crate::abi::{
    CachedRule, Claim, Frame, GROUP_TIME_SHIFT, GroupId, GroupLimit, GroupState, Lateness,
    MAX_GROUP_DEPTH, Memory, Nanos, Ratio, RuleFlags, Size, Stamp, Status, Tick, Turn, Unit, Word,
};
use crate::packet::IpProtocol;

/// A lag is at most the service that the lead has gained in 2ⁿ ns, and a few frames.
const MEMORY_SHIFT: u32 = 27;
/// It may also be so much of its minimum. Its siblings get nothing while it makes that up.
const MINIMUM_SAVED_NS: u64 = 32_000_000;
const LEAST_LAG_FRAMES: u64 = 4;
const FULL_LAG: u64 = u8::MAX as u64;
/// The lags below a child count for no more than this, so that its siblings can always outdo it.
const MOST_INNER_LAG: u8 = 128;
const FOR_STANDING: u8 = 112;
/// Among children that share packets, a stranger's frame counts eight times.
const STRANGER_WEIGHT_LOG2: u8 = 3;
/// A backlog that has stood for so long is no burst.
const LONGEST_BURST: u64 = Stamp::steps_in_ms(200);
/// TCP that loses several segments pauses for 200 ms. A bucket that cannot save up for so long would leave it a
/// tenth of the total, so a total in bits saves up this much more while it drops TCP…
const SAVINGS_FOR_TCP: u64 = 268_000_000 << GROUP_TIME_SHIFT;
const TCP_MEMORY: u64 = Stamp::steps_in_ms(5000) + 1;
/// …and for five seconds after it has spent any, costs so much more that those still hold only 101%.
const SURCHARGE_DIVISOR: u64 = 18;
/// Less is a gap between frames, and no pause. Were it surcharged, traffic just under the total would never get free.
const LEAST_SAVINGS: u64 = 3_000_000 << GROUP_TIME_SHIFT;
/// CPUs' clocks and writes can be so far apart.
const SKEW: u64 = 1 << 20;

impl GroupLimit {
    #[inline(always)]
    const fn cost(&self, amount: u64) -> u64 {
        amount.wrapping_mul(self.price)
    }

    /// How far the total is behind. The time wraps in three days, so what seems very far is long past.
    #[inline(always)]
    fn backlog(&self, busy_until: u64, now: Nanos) -> u64 {
        const LARGEST_FRAME: u64 = 1 << 19;
        let backlog = busy_until.wrapping_sub(now.0 << GROUP_TIME_SHIFT);
        if backlog / 8 > self.depth + self.queue + self.cost(LARGEST_FRAME / 8).min(1 << 58) {
            0
        } else {
            backlog
        }
    }
}

impl Claim {
    #[inline(always)]
    const fn service(&self, [packets, bytes]: Size) -> u64 {
        if self.is_in_bytes == 0 { packets * Self::PACKET } else { bytes }
    }

    /// The greatest lag that a child of `parent` can have.
    #[inline(always)]
    fn most_lag(&self, parent: &GroupState, size: Size) -> u64 {
        parent.recent_service()
            + self.minimum.times(MINIMUM_SAVED_NS)
            + LEAST_LAG_FRAMES * self.service(size)
    }

    #[inline(always)]
    fn lag(&self, own: &Word, parent: &GroupState, (size, now): (Size, Nanos)) -> u64 {
        let service = own.get().wrapping_sub(self.minimum.times(now.0));
        let lag = parent.lead.get().wrapping_sub(service);
        if lag.wrapping_neg() < SKEW { 0 } else { lag.min(self.most_lag(parent, size)) }
    }
}

impl GroupState {
    #[inline(always)]
    fn recent_service(&self) -> u64 {
        (self.lead.get().wrapping_sub(self.trail.get()) as i64).max(0) as u64
    }

    #[inline(always)]
    fn polices_tcp(&self, now: Stamp) -> bool {
        self.tcp_refusal.is_within(TCP_MEMORY, now)
    }

    /// What its credit has left of packets and bytes. CPUs that race can overdraw it a little.
    #[inline(always)]
    fn credit(&self) -> [i64; 2] {
        let word = self.credit.get();
        [word as i64 >> 32, (word as i32).into()]
    }

    #[inline(always)]
    pub(crate) fn has_credit(&self, [packets, bytes]: Size) -> bool {
        let left = self.credit();
        left[0] >= packets as i64 && left[1] >= bytes as i64
    }

    #[inline(always)]
    pub(crate) fn spend(&self, [packets, bytes]: Size) {
        self.credit.raise((packets << 32).wrapping_add(bytes).wrapping_neg());
    }
}

/// The group whose own claim is meant, or with none the frame's rule; its service, and its parent's state.
#[inline(always)]
fn child<'m>(
    memory: impl Memory<'m>,
    tick: &Tick,
    rule: &CachedRule,
    id: GroupId,
) -> Option<(&'m Claim, &'m Word, &'m GroupState)> {
    if id == GroupId::NONE {
        let claim = &memory.plan(tick, rule.plan)?.claim;
        return Some((
            claim,
            &memory.state_of(tick, rule)?.service,
            memory.group_state(tick, rule.parent),
        ));
    }
    let group = memory.group(tick, id)?;
    Some((
        &group.claim,
        &memory.group_state(tick, id).service,
        memory.group_state(tick, group.parent),
    ))
}

/// Adds the lag of a child to the frame's.
#[inline(always)]
pub fn add_lag<'m>(
    memory: impl Memory<'m>,
    (tick, rule): (&Tick, &CachedRule),
    size: Size,
    id: GroupId,
    turn: &mut Turn,
) -> Option<()> {
    let (claim, service, parent) = child(memory, tick, rule, id)?;
    let most = claim.most_lag(parent, size) | 1;
    let own = claim.lag(service, parent, (size, turn.now)) * FULL_LAG / most;
    turn.lag = (u64::from(turn.lag.min(MOST_INNER_LAG)) + own).min(FULL_LAG) as u8;
    if id == GroupId::NONE {
        let share = most + claim.minimum.times((1 << MEMORY_SHIFT) - MINIMUM_SAVED_NS);
        turn.share_price = (((claim.service(size) << MEMORY_SHIFT) / (share | 1))
            << GROUP_TIME_SHIFT)
            / (size[1] | 1);
    }
    Some(())
}

/// Lets one group's totals have their say, and gives its parent.
#[inline(always)]
pub fn meet_totals<'m>(
    memory: impl Memory<'m>,
    (tick, rule): (&Tick, &CachedRule),
    size: Size,
    id: GroupId,
    turn: &mut Turn,
) -> Option<GroupId> {
    let (group, state) = (memory.group(tick, id)?, memory.group_state(tick, id));
    let (may_wait, now) = (rule.flags.contains(RuleFlags::SHORT_QUEUE), turn.now.stamp());
    let is_dropping = state.refusal.is_pressing(now);
    let standing = u64::from(turn.standing);
    let part = standing + u64::from(turn.lag) * (FULL_LAG - standing) / FULL_LAG;
    for (unit, limit) in group.limits.iter().enumerate() {
        if limit.price == 0 {
            continue;
        }
        // Until the group has had to drop, a burst may take nearly all of its depth.
        let is_burst = !may_wait && !is_dropping && state.idle[unit].is_within(LONGEST_BURST, now);
        let least = limit.depth / 8 * if is_burst { 6 } else { 1 };
        let span = limit.depth.saturating_sub(least + limit.cost(size[unit]));
        let backlog = limit.backlog(state.busy_until[unit].get(), turn.now);
        turn.is_calm &= u8::from(backlog <= limit.depth / 32 && !state.polices_tcp(now));
        let Some(wait @ 1..) = backlog.checked_sub(least + span / FULL_LAG * part) else {
            continue;
        };
        let queue = limit.queue * if is_dropping { 1 } else { 4 };
        let lateness = match wait {
            _ if !may_wait || wait > queue + limit.depth / 2 => Lateness::Refused,
            _ if wait > queue => Lateness::Late,
            _ => Lateness::InTime,
        };
        turn.lateness = turn.lateness.max(lateness as u8);
        if wait >> GROUP_TIME_SHIFT >= turn.wait_ns {
            (turn.wait_ns, turn.fullest) = (wait >> GROUP_TIME_SHIFT, id);
        }
    }
    Some(group.parent)
}

/// Starts the turn of a frame from a source with this status.
#[inline(always)]
pub fn begin(rule: &CachedRule, frame: &Frame, status: Status, now: Nanos, turn: &mut Turn) {
    *turn = crate::abi::bits::zeroed::<_, 5>();
    (turn.now, turn.is_calm) = (now, 1);
    turn.is_unqueued_tcp = (frame.packet.protocol == IpProtocol::TCP.0
        && !rule.flags.contains(RuleFlags::SHORT_QUEUE))
    .into();
    if status.is_established() && rule.flags.contains(RuleFlags::OPEN) {
        turn.standing = FOR_STANDING;
    } else if rule.flags.contains(RuleFlags::OPEN) {
        turn.weight_log2 = STRANGER_WEIGHT_LOG2;
    }
}

/// Goes from a rule's parent up. `step` gives each group's parent.
#[inline(always)]
pub fn climb(rule: &CachedRule, mut step: impl FnMut(u32, u32) -> u32) {
    let (mut below, mut id) = (0, rule.parent.0.into());
    for _ in rolled(MAX_GROUP_DEPTH) {
        (below, id) = (id, step(below, id));
        if id == 0 {
            break;
        }
    }
}

/// Records that a group has dropped the frame, or only delayed it.
#[inline(always)]
pub fn note_reached<'m>(
    memory: impl Memory<'m>,
    (tick, rule): (&Tick, &CachedRule),
    turn: &Turn,
    is_dropped: bool,
) {
    let (fullest, now) = (memory.group_state(tick, turn.fullest), turn.now.stamp());
    fullest.reached.note(now);
    if is_dropped {
        fullest.refusal.note(now);
        if turn.is_unqueued_tcp != 0 {
            fullest.tcp_refusal.note(now);
        }
        memory.group_state(tick, rule.parent).pressed.note(now);
    }
}

/// Adds a frame to the service of a child.
#[inline(always)]
pub fn serve<'m>(
    memory: impl Memory<'m>,
    (tick, rule): (&Tick, &CachedRule),
    size: Size,
    id: GroupId,
    turn: &Turn,
) -> Option<()> {
    let (claim, service, parent) = child(memory, tick, rule, id)?;
    let elapsed = turn.now.0.wrapping_sub(parent.trailed.get().0);
    if elapsed.wrapping_add(SKEW) > 2 * SKEW {
        parent.trailed.set(turn.now);
        let kept = (1u64 << MEMORY_SHIFT).saturating_sub(elapsed) >> 11;
        let recent = (parent.recent_service() * kept) >> (MEMORY_SHIFT - 11);
        parent.trail.set(parent.lead.get().wrapping_sub(recent));
    }
    let lag = claim.lag(service, parent, (size, turn.now));
    let is_weighted = claim.is_in_bytes == 0 && claim.minimum == Ratio::zeroed();
    let weight_log2 = if is_weighted { turn.weight_log2 } else { 0 };
    let served = claim.service(size).wrapping_shl(weight_log2.into());
    let own = parent.lead.get().wrapping_sub(lag).wrapping_add(served);
    if served > lag {
        parent.lead.raise(served - lag);
    }
    service.set(own.wrapping_add(claim.minimum.times(turn.now.0)));
    Some(())
}

/// What the totals are to be charged for a frame: with room to spare, also for its group's new credit.
#[inline(always)]
pub fn take_credit<'m>(
    memory: impl Memory<'m>,
    (tick, rule): (&Tick, &CachedRule),
    size: Size,
    turn: &Turn,
) -> Size {
    let Some(group) = memory.group(tick, rule.parent).filter(|_| turn.is_calm != 0) else {
        return size;
    };
    let state = memory.group_state(tick, rule.parent);
    let left = state.credit();
    let [packets, bytes] =
        [0, 1].map(|unit| (i64::from(group.batch[unit]) - left[unit]).max(0) as u64);
    state.credit.raise((packets << 32) + bytes);
    [size[0] + packets, size[1] + bytes]
}

/// Charges one group's totals, and gives its parent.
#[inline(always)]
pub fn charge_totals<'m>(
    memory: impl Memory<'m>,
    tick: &Tick,
    size: Size,
    id: GroupId,
    now: Nanos,
) -> Option<GroupId> {
    let (group, state) = (memory.group(tick, id)?, memory.group_state(tick, id));
    for (unit, limit) in group.limits.iter().enumerate() {
        if limit.price == 0 {
            continue;
        }
        let (word, is_in_bits) = (&state.busy_until[unit], unit == Unit::Bytes as usize);
        let (seen, mut cost) = (word.get(), limit.cost(size[unit]));
        let is_surcharged = is_in_bits && state.savings_spent.is_within(TCP_MEMORY, now.stamp());
        if is_surcharged {
            cost += cost / SURCHARGE_DIVISOR;
        }
        if limit.backlog(seen, now) == 0 {
            state.idle[unit].note(now.stamp());
            let mut start = now.0 << GROUP_TIME_SHIFT;
            if is_in_bits && state.polices_tcp(now.stamp()) {
                let saved = start.wrapping_sub(seen).min(SAVINGS_FOR_TCP);
                if saved > LEAST_SAVINGS {
                    state.savings_spent.note(now.stamp());
                }
                if saved > LEAST_SAVINGS || is_surcharged {
                    start = start.wrapping_sub(saved);
                }
            }
            // If the swap fails, another CPU has just brought the word up to now.
            if word.compare_and_swap(seen, start.wrapping_add(cost)) {
                continue;
            }
        }
        word.raise(cost);
    }
    Some(group.parent)
}
