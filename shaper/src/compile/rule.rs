//! Compiles one rule's limits, and joins them to those that they replace.

use bytemuck::Zeroable;
use shaper_common::algorithm::{self, FARTHEST, Meter, Queue, Ratio, Unit, Window, window};
use shaper_common::rule::{Rule, flag, id, kind, layer};
use shaper_common::table::{Grouping, mix};
use shaper_common::time::{Nanos, Stamp};

use super::ids::built_in_owner;
use crate::policy::prefix::to_words;
use crate::policy::{self, Allowance, Limit};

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

/// A rule whose meters have no starting point yet.
#[derive(Clone, Copy)]
pub struct Draft(Rule);

pub(super) fn built_in(id: u32) -> Draft {
    let mut draft = draft(&policy::Rule::default(), built_in_owner(id), Clocks::default());
    if id == id::DENY {
        draft.0.kind = kind::DROP_ALL;
    }
    draft
}

pub(super) fn draft(written: &policy::Rule, owner: u64, clocks: Clocks) -> Draft {
    let mut rule = Rule::zeroed();
    rule.grouping = grouping(written, owner);
    rule.ban_after = written.ban_after.unwrap_or(0);
    rule.ban_for_ns = written.ban_for.map_or(0, |span| span.nanoseconds());
    if written.algorithm.is_window() {
        let length_ns = written.window_length().nanoseconds();
        rule.window = Window {
            length_ns,
            phase_ns: clocks.unix_offset_ns % length_ns,
            slots: written.slot_count().into(),
        };
    }
    for unit in Unit::BOTH {
        let limits = [
            written.limit(unit),
            written.subnet_rate.get(unit).map(Limit::standard),
            written.total_rate.get(unit).map(Limit::standard),
        ];
        for (layer, limit) in limits.into_iter().enumerate() {
            if let Some(limit) = limit {
                add_limit(&mut rule, layer, limit, clocks);
            }
        }
    }
    let uses = [
        (written.algorithm.is_window(), flag::WINDOW),
        (!written.queue.0.is_empty(), flag::QUEUE | flag::FINE_CLOCK),
        (!written.subnet_rate.is_empty(), flag::SUBNET),
        (!written.total_rate.is_empty(), flag::TOTAL),
        (written.monitor, flag::MONITOR),
    ];
    rule.flags |=
        uses.into_iter().filter(|(used, _)| *used).fold(0, |flags, (_, flag)| flags | flag);
    let is_simple = !rule.has(!(flag::MONITOR | flag::FINE_CLOCK)) && rule.ban_after == 0;
    (rule.kind, rule.plain_lane) = match written.rate.iter().collect::<Vec<_>>()[..] {
        [] if is_simple => (kind::PASS_ALL, 0),
        [rate] if is_simple => {
            (if rule.flags == 0 { kind::QUICK } else { kind::PLAIN }, rate.unit as u8)
        }
        _ => (kind::LAYERED, 0),
    };
    Draft(rule)
}

fn grouping(rule: &policy::Rule, owner: u64) -> Grouping {
    let [ipv4, ipv6] = rule.prefix_lengths();
    let salt = |family: u64, length: u32| mix(mix(owner << 16 | family << 8 | u64::from(length)));
    let mask = |length: u32| {
        to_words(std::net::Ipv6Addr::from_bits(!u128::MAX.unbounded_shr(length)).into())
    };
    Grouping {
        salts: if rule.shared { [salt(0, 0); 2] } else { [salt(4, ipv4), salt(6, ipv6)] },
        ipv4_mask: mask(ipv4)[0],
        ipv6_mask: mask(ipv6),
        prefix_lengths: [ipv4 as u8, ipv6 as u8],
        padding: 0,
        owner,
    }
}

fn add_limit(rule: &mut Rule, layer: usize, Limit { rate, allowance }: Limit, clocks: Clocks) {
    let (unit, fraction_bits) = (rate.unit as usize, rate.unit.fraction_bits());
    let mut limit = algorithm::Limit { active: 1, ..Zeroable::zeroed() };
    // How long until the allowance is whole again, until a word could wrap, and how late a frame may seem.
    let (refill_ns, wrap_ns, slack_ns) = match allowance {
        Allowance::Bucket { burst, queue } => {
            let (numerator, denominator) = rate.per_nanosecond();
            limit.floor.units_per_ns = Ratio::new(numerator << fraction_bits, denominator);
            (limit.depth, limit.fraction_bits) = (burst as u64, fraction_bits);
            if queue > 0 {
                rule.queues[unit] = Queue {
                    length: queue as u64,
                    ns_per_unit: Ratio::new(denominator, numerator << fraction_bits),
                };
            }
            let nanoseconds =
                |units: u128| rate.nanoseconds_for(units as f64 / f64::from(1u32 << fraction_bits));
            let frame = if rate.unit == Unit::Packets { 1 } else { 1514 } << fraction_bits;
            (
                nanoseconds((burst + queue).max(frame)),
                nanoseconds(2 * u128::from(FARTHEST)),
                nanoseconds(burst.saturating_sub(frame)),
            )
        }
        Allowance::Window(amount) => {
            (limit.floor.base, limit.depth, limit.reserved_bits) =
                (window::FLOOR, amount as u64, window::SLOT_BITS);
            let slot_ns = rule.window.length_ns as f64 / rule.window.slots as f64;
            (rule.window.length_ns as f64, slot_ns * window::FARTHEST_SLOTS as f64, slot_ns)
        }
    };
    let stamps = |nanoseconds: f64| (nanoseconds as u64) >> Stamp::SHIFT;
    limit.rest = stamps(wrap_ns).try_into().unwrap_or(u32::MAX);
    rule.limits[layer][unit] = limit;
    if layer != layer::TOTAL {
        rule.refill_log2 =
            rule.refill_log2.max(((stamps(refill_ns) + 1).ilog2() + 1).min(27) as u8);
    }
    if slack_ns < TICKS_OF_SLACK * clocks.tick_ns as f64 {
        rule.flags |= flag::FINE_CLOCK;
    }
}

impl Draft {
    pub fn is_queued(&self) -> bool {
        self.0.is_queued()
    }

    /// The rule that carries on from `previous` at `epoch`, so that what was spent stays spent.
    pub fn take_over(&self, previous: Option<&Rule>, epoch: Nanos) -> Rule {
        let mut rule = self.0;
        let Some(old) = previous else { return rule };
        let same_window =
            (rule.window.length_ns, rule.window.slots) == (old.window.length_ns, old.window.slots);
        let terms = |rule: &Rule| {
            (
                rule.limits.map(|layer| layer.map(|limit| (limit.floor.units_per_ns, limit.depth))),
                rule.queues.map(|queue| queue.length),
            )
        };
        if same_window && terms(&rule) == terms(old) {
            return Rule {
                limits: old.limits,
                epoch: old.epoch,
                revision: old.revision,
                window: old.window,
                ..rule
            };
        }
        (rule.epoch, rule.revision) = (epoch, old.revision.wrapping_add(1));
        for (limit, before) in
            rule.limits.as_flattened_mut().iter_mut().zip(old.limits.as_flattened())
        {
            let is_window = limit.reserved_bits != 0;
            if before.is_active()
                && before.reserved_bits == limit.reserved_bits
                && (same_window || !is_window)
            {
                limit.age = before.age.saturating_add(1);
                limit.floor = Meter {
                    base: before.floor.at(old.epoch, epoch),
                    earlier_units_per_ns: before.floor.units_per_ns,
                    ..limit.floor
                };
            } else {
                limit.floor.earlier_units_per_ns = limit.floor.units_per_ns;
            }
        }
        rule
    }
}
