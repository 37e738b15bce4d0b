//! Compiles one rule's limits, and joins them to those that they replace.

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use shaper_common::abi::{
    self, BLOCKS_OF_A_PLAN, Block, Clocks, Direction, Masks, Nanos, Plan, Queue, Ratio, Refill,
    RuleFlags, RuleId, Scope, Stamp, Totals, Unit, Window,
};
use shaper_common::limit::{FARTHEST, window};
use shaper_common::packet::FULL_FRAME_LENGTH;

use super::groups::claim_of;
use crate::policy::prefix::to_words;
use crate::policy::{self, Allowance, Limit, Per, Rate, Stop};

/// A limit runs on the kernel's tick only if it has at least this many ticks of slack.
const TICKS_OF_SLACK: f64 = 8.0;

/// Both halves of a plan. Those of a new rule count from time zero, and so are alike for like rules.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Terms {
    pub plan: Plan,
    pub totals: Totals,
}

impl Terms {
    pub fn new(written: &policy::Rule, id: RuleId, direction: Direction, clocks: Clocks) -> Self {
        let (mut terms, is_incoming) = (Self::zeroed(), direction == Direction::In);
        let Self { plan: rule, totals } = &mut terms;
        rule.masks = masks(written);
        rule.ban_after = written.ban_after.unwrap_or(0);
        rule.ban_for_ns = written.ban_for.map_or(0, |span| span.nanoseconds());
        totals.warm_up_ns = written.warm_up_ns(direction).unwrap_or(0);
        let (is_grouped, framing) = (written.is_grouped(direction), written.framing.on_the_line());
        rule.framing = framing.unwrap_or_else(Zeroable::zeroed);
        if is_grouped {
            rule.claim = claim_of(written, direction);
        }
        let has_window = written.algorithm().is_window() && !written.rate(direction).is_empty();
        if has_window {
            let length_ns = written.window_length(direction).nanoseconds();
            rule.window = Window {
                length_ns,
                phase_ns: clocks.unix_offset_ns % length_ns,
                subwindows: written.slot_count().into(),
            };
        }
        let (subnet, total) =
            (is_incoming.then_some(&written.subnet_rate), written.total_rate(direction));
        let standard = |rate| written.standard_limit(direction, rate);
        for unit in Unit::BOTH {
            let limits = [
                (Scope::Source, written.limit(direction, unit)),
                (Scope::Subnet, subnet.and_then(|rates| rates.get(unit)).map(standard)),
                (Scope::Total, total.get(unit).map(standard)),
            ];
            for (scope, limit) in limits {
                if let Some(limit) = limit {
                    add_limit(&mut terms, scope, limit, clocks);
                }
            }
        }
        let is_short = written.queue == policy::Queue::Auto && written.is_queued(direction);
        // A packet rate alone is a guard against floods, where standing decides and not shares.
        let divided = total.get(Unit::Bytes).or(total.get(Unit::Packets).filter(|_| is_short));
        terms.totals.ns_per_token = divided.map_or(Ratio::zeroed(), ns_per_token);
        let is_built_in = (RuleId::ALLOW..RuleId::FIRST_NAMED).contains(&id);
        let is_one_source = written.shared
            || matches!(written.source[..], [only] if u32::from(only.prefix_len()) >= written.prefix_lengths()[usize::from(only.addr().is_ipv6())]);
        let is_open = is_grouped && is_incoming && !is_one_source && written.per == Per::Source;
        let uses = [
            (id == RuleId::DENY || written.is_drop, RuleFlags::DROP_ALL),
            (written.stop == Some(Stop::Suspended), RuleFlags::DROP_ALL | RuleFlags::SUSPENDED),
            (written.stop == Some(Stop::OverQuota), RuleFlags::DROP_ALL | RuleFlags::OVER_QUOTA),
            (is_grouped, RuleFlags::GROUPED),
            (is_open, RuleFlags::OPEN),
            (framing.is_some(), RuleFlags::FRAMED),
            (is_incoming && !is_built_in && !written.is_drop, RuleFlags::PROFILED),
            (is_incoming && written.pass_replies, RuleFlags::PASSES_REPLIES),
            (is_incoming && written.syn_cookies && !written.monitor, RuleFlags::COOKIES),
            (is_incoming && written.dns_truncate && !written.monitor, RuleFlags::TRUNCATES),
            (has_window, RuleFlags::WINDOW),
            (written.has_queue(direction), RuleFlags::HAS_QUEUE | RuleFlags::FINE_CLOCK),
            (written.is_queued(direction), RuleFlags::QUEUED),
            (is_short, RuleFlags::SHORT_QUEUE),
            (is_incoming && written.ban_after.is_some(), RuleFlags::BANS),
            (subnet.is_some_and(|rates| !rates.is_empty()), RuleFlags::SUBNET),
            (!total.is_empty(), RuleFlags::TOTAL),
            (divided.is_some(), RuleFlags::SHARES),
            (written.per == Per::Destination, RuleFlags::PER_DESTINATION),
            (written.per == Per::Interface, RuleFlags::PER_INTERFACE),
            (written.shared, RuleFlags::SHARED),
            (terms.totals.warm_up_ns != 0, RuleFlags::WARMS_UP),
            (written.fleet, RuleFlags::FLEET),
            (written.monitor, RuleFlags::MONITOR),
        ];
        terms.plan.flags.extend(uses.into_iter().filter(|(used, _)| *used).map(|(_, flag)| flag));
        terms.ordered(terms.plan.limits[Unit::Packets as usize].is_active == 0)
    }

    pub fn of_blocks([plan, totals]: &[Block; BLOCKS_OF_A_PLAN as usize]) -> Self {
        Self { plan: *plan.start(), totals: *totals.start() }
    }

    pub fn blocks(&self) -> [Block; BLOCKS_OF_A_PLAN as usize] {
        [bytes_of(&self.plan), bytes_of(&self.totals)].map(|bytes| {
            let mut block = Block::zeroed();
            bytes_of_mut(&mut block)[..bytes.len()].copy_from_slice(bytes);
            block
        })
    }

    /// Whether what a CPU caches of it depends on the rule's own state.
    pub fn has_shared_state(&self) -> bool {
        self.plan.flags.intersects(RuleFlags::TOTAL | RuleFlags::SUBNET)
    }

    fn is_bytes_first(&self) -> bool {
        self.plan.flags.contains(RuleFlags::BYTES_FIRST)
    }

    /// The same, with the source's two limits in this order.
    fn ordered(mut self, is_bytes_first: bool) -> Self {
        if self.is_bytes_first() != is_bytes_first {
            self.plan.flags.toggle(RuleFlags::BYTES_FIRST);
            self.plan.limits.reverse();
            self.plan.queues.reverse();
        }
        self
    }

    /// A rate that goes on must keep its word, and so its place.
    fn ordered_after(self, old: &Self) -> Self {
        let alike = self.ordered(old.is_bytes_first());
        let mut pairs = alike.plan.limits.iter().zip(&old.plan.limits);
        if pairs.any(|(new, old)| new.is_active & old.is_active != 0) { alike } else { self }
    }

    /// By [`Scope`].
    fn limits(&self) -> [abi::Limit; 6] {
        bytemuck::must_cast([self.plan.limits, self.totals.subnet, self.totals.total])
    }

    fn limits_mut(&mut self) -> impl Iterator<Item = &mut abi::Limit> {
        self.plan.limits.iter_mut().chain(&mut self.totals.subnet).chain(&mut self.totals.total)
    }

    fn has_window_of(&self, old: &Self) -> bool {
        let [new, old] =
            [self, old].map(|it| (it.plan.window.length_ns, it.plan.window.subwindows));
        new == old
    }

    /// Whether no source has to be brought up to date when these follow `old`.
    pub fn has_limits_of(&self, old: &Self) -> bool {
        let essence = |terms: &Self| {
            (
                terms.limits().map(|limit| (limit.refill.tokens_per_ns, limit.depth)),
                terms.plan.queues.map(|queue| queue.length),
                // What a small portion has run up is then cut to the depth.
                terms.plan.flags & (RuleFlags::FLEET | RuleFlags::BYTES_FIRST),
            )
        };
        self.has_window_of(old) && essence(&self.ordered_after(old)) == essence(old)
    }

    /// For each limit, whether its words keep their meaning when these follow `old`.
    pub fn carried_on_from(&self, old: &Self) -> [bool; 6] {
        let new = self.ordered_after(old);
        let (limits, before) = (new.limits(), old.limits());
        std::array::from_fn(|place| {
            let (limit, before) = (limits[place], before[place]);
            let is_of_source = place / 2 == Scope::Source as usize;
            limit.is_active & before.is_active != 0
                && before.is_window == limit.is_window
                && (limit.is_window == 0 || self.has_window_of(old))
                && (!is_of_source || new.is_bytes_first() == old.is_bytes_first())
        })
    }

    /// The terms that carry on from `old` at `epoch`, so that what was spent stays spent.
    pub fn take_over(&self, old: &Self, epoch: Nanos) -> Self {
        let mut new = self.ordered_after(old);
        if self.has_limits_of(old) {
            new.limits_mut().zip(old.limits()).for_each(|(limit, before)| *limit = before);
            (new.plan.epoch, new.plan.window) = (old.plan.epoch, old.plan.window);
            return new;
        }
        new.plan.epoch = epoch;
        let earlier = old.limits().into_iter().zip(self.carried_on_from(old));
        for (limit, (before, carries_on)) in new.limits_mut().zip(earlier) {
            limit.refill.earlier_tokens_per_ns = limit.refill.tokens_per_ns;
            if carries_on {
                limit.refill.base = before.refill.at(old.plan.epoch, epoch);
                limit.refill.earlier_tokens_per_ns = before.refill.tokens_per_ns;
            }
        }
        new
    }

    /// Makes one bucket that changed before `now` count from time zero, as a new one does. Gives what
    /// must be added to its floor for that to stay where it is.
    pub fn shed_past(&mut self, now: Nanos) -> u64 {
        let (Plan { epoch, limits: [first, second], .. }, has_shared_state) =
            (self.plan, self.has_shared_state());
        if has_shared_state || second.is_active != 0 || first.is_window != 0 || epoch >= now {
            return 0;
        }
        let Refill { base, tokens_per_ns, .. } = first.refill;
        self.plan.limits[0].refill = Refill { tokens_per_ns, ..Refill::zeroed() };
        self.plan.epoch = Nanos(0);
        base.wrapping_sub(tokens_per_ns.times(epoch.0))
    }
}

fn masks(written: &policy::Rule) -> Masks {
    let [ipv4, ipv6] = written.prefix_lengths().map(|length| {
        to_words(std::net::Ipv6Addr::from_bits(!u128::MAX.unbounded_shr(length)).into())
    });
    Masks { ipv4: ipv4[0], ipv6, padding: 0 }
}

fn ns_per_token(rate: Rate) -> Ratio {
    let (numerator, denominator) = rate.per_nanosecond();
    Ratio::new(denominator, numerator << rate.unit.fraction_bits())
}

fn add_limit(
    Terms { plan: rule, totals }: &mut Terms,
    scope: Scope,
    Limit { rate, allowance }: Limit,
    clocks: Clocks,
) {
    let (unit, fraction_bits) = (rate.unit as usize, rate.unit.fraction_bits());
    let mut limit = abi::Limit { is_active: 1, ..Zeroable::zeroed() };
    // How long until the allowance is whole again, until a word could wrap, and how late a frame may seem.
    let (refill_ns, wrap_ns, slack_ns) = match allowance {
        Allowance::Bucket { burst, queue } => {
            let (numerator, denominator) = rate.per_nanosecond();
            limit.refill.tokens_per_ns = Ratio::new(numerator << fraction_bits, denominator);
            (limit.depth, limit.fraction_bits) = (burst as u64, fraction_bits);
            if queue > 0 {
                rule.queues[unit] =
                    Queue { length: queue as u64, ns_per_token: ns_per_token(rate) };
            }
            let nanoseconds = |tokens: u128| {
                rate.nanoseconds_for(tokens as f64 / f64::from(1u32 << fraction_bits))
            };
            let frame = if rate.unit == Unit::Packets { 1 } else { FULL_FRAME_LENGTH as u128 }
                << fraction_bits;
            (
                nanoseconds((burst + queue).max(frame)),
                nanoseconds(2 * u128::from(FARTHEST)),
                nanoseconds(burst.saturating_sub(frame)),
            )
        }
        Allowance::Window(amount) => {
            (limit.depth, limit.is_window) = (amount as u64, 1);
            let subwindow_ns = rule.window.length_ns as f64 / rule.window.subwindows as f64;
            (
                rule.window.length_ns as f64,
                subwindow_ns * window::FARTHEST_SUBWINDOWS as f64,
                subwindow_ns,
            )
        }
    };
    let stamps = |nanoseconds: f64| (nanoseconds as u64) >> Stamp::SHIFT;
    limit.rest = stamps(wrap_ns).try_into().unwrap_or(u32::MAX);
    [&mut rule.limits, &mut totals.subnet, &mut totals.total][scope as usize][unit] = limit;
    if scope != Scope::Total {
        rule.refill_log2 = rule.refill_log2.max(((stamps(refill_ns) + 1).ilog2() + 1).min(27));
    }
    if slack_ns < TICKS_OF_SLACK * clocks.tick_ns as f64 {
        rule.flags |= RuleFlags::FINE_CLOCK;
    }
}
