//! Compiles one rule's limits, and joins them to those that they replace.

use bytemuck::Zeroable;
use shaper_common::abi::{
    self, Direction, Grouping, Nanos, Queue, Ratio, Refill, Rule, RuleFlags, RuleId, Scope, Stamp,
    Unit, Window,
};
use shaper_common::limit::{FARTHEST, window};
use shaper_common::packet::FULL_FRAME_LENGTH;
use shaper_common::table::mix;

use super::ids::Identity;
use crate::policy::prefix::to_words;
use crate::policy::{self, Allowance, Limit, Rate};

/// A limit runs on the kernel's tick only if it has at least this many ticks of slack.
const TICKS_OF_SLACK: f64 = 8.0;

/// What a rule needs to know of the clocks that it runs on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clocks {
    /// How stale the cheap clock can be.
    pub tick_ns: u64,
    /// Unix time less monotonic time.
    pub unix_offset_ns: u64,
}

/// A rule whose refills have no starting point yet.
#[derive(Clone, Copy)]
pub struct Draft(Rule);

impl Draft {
    pub fn new(
        written: &policy::Rule,
        identity: &Identity,
        direction: Direction,
        clocks: Clocks,
    ) -> Self {
        let mut rule = Rule::zeroed();
        let is_incoming = direction == Direction::In;
        rule.grouping =
            if is_incoming { grouping(identity) } else { grouping(identity).outgoing() };
        rule.ban_after = written.ban_after.unwrap_or(0);
        rule.ban_for_ns = written.ban_for.map_or(0, |span| span.nanoseconds());
        rule.warm_up_ns = written.warm_up_ns(direction).unwrap_or(0);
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
        for unit in Unit::BOTH {
            let limits = [
                (Scope::Source, written.limit(direction, unit)),
                (Scope::Subnet, subnet.and_then(|rates| rates.get(unit)).map(Limit::standard)),
                (Scope::Total, total.get(unit).map(Limit::standard)),
            ];
            for (scope, limit) in limits {
                if let Some(limit) = limit {
                    add_limit(&mut rule, scope, limit, clocks);
                }
            }
        }
        let is_short = written.queue == policy::Queue::Auto && written.is_queued(direction);
        // A packet rate alone is a guard against floods, where standing decides and not shares.
        let divided = total.get(Unit::Bytes).or(total.get(Unit::Packets).filter(|_| is_short));
        rule.total_ns_per_token = divided.map_or(Ratio::zeroed(), ns_per_token);
        let is_built_in = [RuleId::ALLOW, RuleId::DENY, RuleId::LINK].contains(&identity.id());
        let uses = [
            (identity.id() == RuleId::DENY || written.is_drop, RuleFlags::DROP_ALL),
            (is_incoming && !is_built_in && !written.is_drop, RuleFlags::PROFILED),
            (is_incoming && written.pass_replies, RuleFlags::PASSES_REPLIES),
            (is_incoming && written.syn_cookies && !written.monitor, RuleFlags::COOKIES),
            (has_window, RuleFlags::WINDOW),
            (written.has_queue(direction), RuleFlags::HAS_QUEUE | RuleFlags::FINE_CLOCK),
            (written.is_queued(direction), RuleFlags::QUEUED),
            (is_short, RuleFlags::SHORT_QUEUE),
            (is_incoming && written.ban_after.is_some(), RuleFlags::BANS),
            (subnet.is_some_and(|rates| !rates.is_empty()), RuleFlags::SUBNET),
            (!total.is_empty(), RuleFlags::TOTAL),
            (divided.is_some(), RuleFlags::SHARES),
            (written.is_per_destination, RuleFlags::PER_DESTINATION),
            (written.fleet, RuleFlags::FLEET),
            (written.monitor, RuleFlags::MONITOR),
        ];
        rule.flags.extend(uses.into_iter().filter(|(used, _)| *used).map(|(_, flag)| flag));
        Self(rule)
    }

    /// The rule, if it is the same whenever it takes effect: it is new, or keeps its limits.
    pub fn timeless(&self, previous: Option<&Rule>) -> Option<Rule> {
        let Some(old) = previous else { return Some(self.0) };
        let terms = |rule: &Rule| {
            (
                rule.limits
                    .map(|scope| scope.map(|limit| (limit.refill.tokens_per_ns, limit.depth))),
                rule.queues.map(|queue| queue.length),
                // What a small portion has run up is then cut to the depth.
                rule.flags.contains(RuleFlags::FLEET),
            )
        };
        let Rule { limits, epoch, revision, window, .. } = *old;
        (self.has_window_of(old) && terms(&self.0) == terms(old)).then_some(Rule {
            limits,
            epoch,
            revision,
            window,
            ..self.0
        })
    }

    fn has_window_of(&self, old: &Rule) -> bool {
        let [new, old] = [&self.0, old].map(|it| (it.window.length_ns, it.window.subwindows));
        new == old
    }

    /// The rule that carries on from `previous` at `epoch`, so that what was spent stays spent.
    pub fn take_over(&self, previous: Option<&Rule>, epoch: Nanos) -> Rule {
        let (mut rule, old) = match (self.timeless(previous), previous) {
            (None, Some(old)) => (self.0, old),
            (timeless, _) => return timeless.unwrap_or(self.0),
        };
        (rule.epoch, rule.revision) = (epoch, old.revision.wrapping_add(1));
        for (limit, before) in
            rule.limits.as_flattened_mut().iter_mut().zip(old.limits.as_flattened())
        {
            let is_window = limit.is_window != 0;
            if before.is_active != 0
                && before.is_window == limit.is_window
                && (self.has_window_of(old) || !is_window)
            {
                limit.age = before.age.saturating_add(1);
                limit.refill = Refill {
                    base: before.refill.at(old.epoch, epoch),
                    earlier_tokens_per_ns: before.refill.tokens_per_ns,
                    ..limit.refill
                };
            } else {
                limit.refill.earlier_tokens_per_ns = limit.refill.tokens_per_ns;
            }
        }
        rule
    }
}

fn grouping(identity: &Identity) -> Grouping {
    let mask = |is_ipv6| {
        let length = identity.prefix_length(is_ipv6).into();
        to_words(std::net::Ipv6Addr::from_bits(!u128::MAX.unbounded_shr(length)).into())
    };
    Grouping {
        salts: identity.owners().map(|owner| mix(mix(owner.0.into()))),
        owners: identity.owners(),
        ipv4_mask: mask(false)[0],
        ipv6_mask: mask(true),
        padding: 0,
    }
}

fn ns_per_token(rate: Rate) -> Ratio {
    let (numerator, denominator) = rate.per_nanosecond();
    Ratio::new(denominator, numerator << rate.unit.fraction_bits())
}

fn add_limit(rule: &mut Rule, scope: Scope, Limit { rate, allowance }: Limit, clocks: Clocks) {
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
    rule.limits[scope as usize][unit] = limit;
    if scope != Scope::Total {
        rule.refill_log2 =
            rule.refill_log2.max(((stamps(refill_ns) + 1).ilog2() + 1).min(27) as u8);
    }
    if slack_ns < TICKS_OF_SLACK * clocks.tick_ns as f64 {
        rule.flags |= RuleFlags::FINE_CLOCK;
    }
}
