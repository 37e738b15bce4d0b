//! The four algorithms, which come down to one.
//!
//! A source has one word for each rate. What it has spent is that word's height above a floor. A
//! frame fits if it leaves the height within the limit's depth, and then adds its cost to the word.
//!
//! - In a bucket the floor rises by itself, at the rate ([`Meter`]). The leaky bucket differs in its
//!   depth, and in that a frame may wait for what stands above it ([`Queue`]).
//! - In a window the floor stands still, and the word falls as slots expire ([`window`]).
//!
//! Adding is one atomic instruction, so a limit holds on any number of CPUs, with no lock and no
//! retry. A frame that does not fit only reads.

mod meter;
pub mod window;

use bytemuck::{Pod, Zeroable};
pub use meter::{Meter, Ratio};
pub use window::Window;

use crate::cpu::Cpu;
use crate::rule::{Rule, layer};
use crate::shared::Word;
use crate::time::Nanos;

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Packets,
    Bytes,
}

impl Unit {
    pub const BOTH: [Self; 2] = [Self::Packets, Self::Bytes];

    /// A bucket counts in units of 2⁻ⁿ packets or bytes. These resolve 0.3 ms at one packet a day,
    /// and take half a minute to wrap at a billion a second.
    pub const fn fraction_bits(self) -> u8 {
        match self {
            Self::Packets => 28,
            Self::Bytes => 16,
        }
    }
}

/// No bucket stands this far from its floor, except by idling until its word wraps.
pub const FARTHEST: u64 = 1 << 60;

/// The part of a limit's depth that a frame may draw on, in 256ths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(pub u64);

impl Share {
    pub const WHOLE: Self = Self(256);

    pub const fn eighths(count: u64) -> Self {
        Self(count * 32)
    }
}

/// One rate of one layer. All zeroes is no limit.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Limit {
    pub floor: Meter,
    /// The burst, or a window's allowance, in units.
    pub depth: u64,
    pub active: u8,
    /// A packet or a byte is 2ⁿ units.
    pub fraction_bits: u8,
    /// How many of the word's top bits are not part of its height.
    pub reserved_bits: u8,
    /// Revisions of the rule since words began to mean what they mean now, up to 255.
    pub age: u8,
    /// Stamps of idleness after which a word may have wrapped, and has surely lapsed.
    pub rest: u32,
}

/// Room for frames to wait in. All zeroes is none.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Queue {
    /// In the units of its limit.
    pub length: u64,
    pub ns_per_unit: Ratio,
}

impl Limit {
    #[inline(always)]
    pub const fn is_active(&self) -> bool {
        self.active != 0
    }

    #[inline(always)]
    const fn cost(&self, amount: u64) -> u64 {
        amount.wrapping_shl(self.fraction_bits as u32)
    }

    /// How much may be spent before a frame of this cost. A frame that is larger than the depth
    /// needs an untouched allowance, and leaves it in debt.
    #[inline(always)]
    const fn headroom(&self, cost: u64) -> u64 {
        self.depth.saturating_sub(cost)
    }

    /// Adds `cost` to `word` if no more than `headroom` is spent, and returns what was.
    #[inline(always)]
    fn charge(word: &Word, height: impl Fn(u64) -> i64, cost: u64, headroom: u64) -> Option<u64> {
        let seen = word.get();
        let spent = height(seen);
        if spent > headroom as i64 {
            return None;
        }
        // Allowance beyond the depth is not saved up. If the swap fails, another CPU has just
        // lifted the word to the floor, and adding is right.
        if spent < 0 && word.replace(seen, seen.wrapping_sub(spent as u64).wrapping_add(cost)) {
            return Some(0);
        }
        let spent = height(word.add(cost));
        if spent > headroom as i64 {
            word.add(cost.wrapping_neg());
            return None;
        }
        Some(spent.max(0) as u64)
    }

    /// A bucket's limit as it stands at `now`.
    #[inline(always)]
    pub(crate) fn gauge(&self, epoch: Nanos, now: Nanos) -> Gauge {
        Gauge { floor: self.floor.at(epoch, now), depth: self.depth, unit: self.cost(1) }
    }

    /// The word of a bucket after idleness or a change of rule. What was spent stays spent, but a
    /// bucket that has shrunk is empty as of the change, not in debt.
    #[inline(always)]
    pub(crate) fn settle(&self, word: u64, floor: u64, queue: u64, revised: bool) -> u64 {
        let empty = self.floor.base.wrapping_add(self.depth + queue);
        if word.wrapping_sub(floor).wrapping_add(FARTHEST) > 2 * FARTHEST {
            floor
        } else if revised && word.wrapping_sub(empty) as i64 > 0 {
            empty
        } else {
            word
        }
    }
}

/// A bucket's limit at one moment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Gauge {
    floor: u64,
    depth: u64,
    /// The cost of one packet or byte.
    unit: u64,
}

impl Gauge {
    /// Charges a bucket with `amount` packets or bytes, if they fit.
    #[inline(always)]
    pub fn take(&self, word: &Word, amount: u64) -> bool {
        let (floor, cost) = (self.floor, amount.wrapping_mul(self.unit));
        Limit::charge(
            word,
            |word| word.wrapping_sub(floor) as i64,
            cost,
            self.depth.saturating_sub(cost),
        )
        .is_some()
    }
}

/// Charges the frame to both rates of a layer, or to neither. For the source's layer, it leaves in
/// the frame how long that must wait.
#[inline(never)]
pub(crate) fn take<const LAYER: usize>(
    cpu: &mut Cpu,
    rule: &Rule,
    words: [&Word; 2],
    share: Share,
) -> bool {
    if !take_lane::<LAYER, 0>(cpu, rule, words[0], share) {
        return false;
    }
    if take_lane::<LAYER, 1>(cpu, rule, words[1], share) {
        return true;
    }
    refund_lane(&rule.limits[LAYER][0], words[0], cpu.frame.size[0]);
    false
}

#[inline(always)]
fn take_lane<const LAYER: usize, const LANE: usize>(
    cpu: &mut Cpu,
    rule: &Rule,
    word: &Word,
    share: Share,
) -> bool {
    let limit = &rule.limits[LAYER][LANE];
    if !limit.is_active() {
        return true;
    }
    let floor = limit.floor.at(rule.epoch, cpu.now);
    let cost = limit.cost(cpu.frame.size[LANE]);
    let mask = u64::MAX.wrapping_shr(limit.reserved_bits.into());
    let height = |word: u64| (word & mask).wrapping_sub(floor) as i64;
    let headroom = limit.headroom(cost);
    if LAYER != layer::SOURCE {
        let headroom = headroom - (headroom >> 8) * (Share::WHOLE.0 - share.0);
        return Limit::charge(word, height, cost, headroom).is_some();
    }
    let queue = &rule.queues[LANE];
    let Some(spent) = Limit::charge(word, height, cost, headroom + queue.length) else {
        return false;
    };
    if spent > headroom {
        cpu.frame.delay_ns = cpu.frame.delay_ns.max(queue.ns_per_unit.times(spent - headroom));
    }
    true
}

/// Takes back a [`take`], since a dropped frame costs its source nothing.
#[inline(always)]
pub(crate) fn refund<const LAYER: usize>(cpu: &Cpu, rule: &Rule, words: [&Word; 2]) {
    refund_lane(&rule.limits[LAYER][0], words[0], cpu.frame.size[0]);
    refund_lane(&rule.limits[LAYER][1], words[1], cpu.frame.size[1]);
}

#[inline(always)]
fn refund_lane(limit: &Limit, word: &Word, amount: u64) {
    if limit.is_active() {
        word.add(limit.cost(amount).wrapping_neg());
    }
}
