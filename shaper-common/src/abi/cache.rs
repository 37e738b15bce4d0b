//! The tick cache, of which each CPU has its own.
//!
//! Reading the clock costs as much as all the rest of a decision, while reading the kernel's tick is one
//! load. So time stands still for a CPU within a tick, and whatever follows from the time and the policy
//! is worked out once: for the policy in [`Tick`], and for each rule that the CPU meets in a [`CachedRule`].

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

use super::cpu::DropMark;
use super::direction::StoredDirection;
use super::features::Features;
use super::group::GroupId;
use super::head::TrialState;
use super::packet::Hook;
use super::plan::{Masks, RuleFlags};
use super::rule::{Owner, RuleId};
use super::slot::{RuleSet, Sections, StoredMode};
use super::source::{Status, TableKeys};
use super::time::Nanos;

pub const CACHED_RULES: usize = 32;

/// The kernel's tick plus [`super::Head::commits`], so that it changes with either, and shifted to leave
/// room for a [`Line`] and a hook.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct TickKey(pub u64);

impl TickKey {
    const IN_TC: u64 = 1 << 19;
    pub(crate) const SHIFT: u32 = 20;

    /// What [`CachedRule::key`] is while the line is up to date.
    #[inline(always)]
    pub(crate) const fn with(self, line: Line) -> u64 {
        self.0 | line.0 as u64
    }

    /// The same for [`CachedRule::quick_key`].
    #[inline(always)]
    pub(crate) fn at(self, line: Line, hook: Hook) -> u64 {
        self.with(line) | if hook == Hook::INGRESS { Self::IN_TC } else { 0 }
    }
}

/// What a line of the cache holds: one rule, or a plan, which it lends to each of that plan's rules in turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Line(pub u32);

impl Line {
    /// Above any id, and any plan's number.
    const PLAN: u32 = 1 << 18;

    #[inline(always)]
    pub(crate) const fn of_rule(id: RuleId) -> Self {
        Self(id.0)
    }

    /// Plans fill the cache from its far end, and the first ids from the near one.
    #[inline(always)]
    pub(crate) const fn of_plan(number: u32) -> Self {
        Self(2 * Self::PLAN - 1 - number % Self::PLAN)
    }

    #[inline(always)]
    pub(crate) const fn is_of_plan(self) -> bool {
        self.0 >= Self::PLAN
    }

    #[inline(always)]
    pub(crate) const fn place(self) -> usize {
        self.0 as usize % CACHED_RULES
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tick {
    pub key: TickKey,
    pub features: Features,
    pub now: Nanos,
    pub keys: TableKeys,
    pub admission: Admission,
    pub guess: Guess,
    pub slot: u32,
    pub mode: StoredMode,
    pub trial: TrialState,
    pub observers: Observers,
    pub direction: StoredDirection,
    /// The block array that has the rules, and where this direction's lie in it.
    pub array: u32,
    pub sections: Sections,
    /// Whether SYN cookies were sent lately, so that an ACK may return one.
    pub awaits_cookies: u32,
    /// How many more SYNs this CPU may answer in this stamp…
    pub cookies_left: u32,
    /// …and how many more frames it may ask the sockets about on the off chance.
    pub lookups_left: u32,
    /// The low half of the stamp that those two are for.
    pub budgeted: u32,
}

/// The rule that took one of the tick's first frames, and that in a flood takes nearly all. A CPU that branches on
/// it fetches the source while it is still working out whether the guess was right.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Guess {
    /// It alone.
    pub rule: RuleSet,
    pub id: RuleId,
    /// The frames of this tick that it was wrong about.
    pub misses: u32,
}

impl Guess {
    pub const NONE: Self = Self { rule: RuleSet::MAX, id: RuleId::DEFAULT, misses: 0 };

    /// Takes note of a frame that has another rule.
    #[inline(always)]
    pub(crate) const fn note_miss(&mut self, rule: RuleSet, id: RuleId) {
        self.misses += 1;
        match self.misses {
            1 => (self.rule, self.id) = (rule, id),
            // In such a mix, the CPU loses more by branching wrongly than it gains.
            512 => self.rule = Self::NONE.rule,
            _ => {}
        }
    }
}

/// One CPU's part in filling the table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Admission {
    /// Whether many sources were not in their home way in the tick before.
    pub reads_tags_first: u32,
    /// The lookups of this tick that did not find their source there.
    pub strays: u32,
    /// Frames that are to miss a full set before the next is let in, and how many that was when drawn.
    pub skip: u64,
    pub drawn: u64,
    pub period: u64,
    /// Frames that have missed a full set on this CPU: in this period, and in the one before.
    pub misses: u64,
    pub earlier_misses: u64,
    pub random: u64,
    pub evictions: u64,
}

/// The commands that are listening.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Observers(u32);

bitflags! {
    impl Observers: u32 {
        const LOG = 1;
        const CAPTURE = 1 << 1;
    }
}

/// What follows for a rule from the mode and from the state of its total.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Conditions(u32);

bitflags! {
    impl Conditions: u32 {
        const DECIDED_IN_XDP = 1;
        const DECIDED_IN_TC = 1 << 1;
        /// The total has refused nothing lately, or there is none.
        const CALM = 1 << 2;
        /// Enough of the total is spent that it matters who took it.
        const BUSY = 1 << 3;
        /// The total is being divided in equal shares.
        const SHARING = 1 << 4;
        /// The rule has had established sources lately, and keeps room for them.
        const RESERVING = 1 << 5;
        /// Established sources alone overrun the total.
        const CROWDED = 1 << 6;
        /// The rule's profile tells some frames of the flood from others.
        const HAS_SUSPECTS = 1 << 7;
    }
}

/// How much of a limit's depth may be spent before a frame is refused, in 256ths. As in weighted early
/// drop, whoever has the higher one is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Threshold(pub u16);

/// What a rule's total and subnets do for the sources of one standing in this tick.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Treatment {
    /// Until the tick is over, the total will refuse them any frame of more bytes, as it has one.
    pub refused_above: u32,
    pub threshold: Threshold,
    pub subnet_threshold: Threshold,
    /// By [`super::Unit`]: the tokens that this CPU has taken from the total for them, and not yet used…
    pub credit: [u64; 2],
    /// …and how many it takes at a time, less the lowest bits. See [`crate::flood::credit`].
    pub batch: [u32; 2],
}

/// A rule as it stands in this tick. What most frames read comes first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CachedRule {
    /// Zero unless the quick path can decide the rule's frames, and inverted if it must read the clock
    /// first. See [`TickKey`].
    pub quick_key: u64,
    pub flags: RuleFlags,
    /// What all sources have in common that are up to date and not banned.
    pub current: Status,
    /// By [`super::Standing`]: a status is up to date if it lags by fewer stamps than this.
    pub fresh_below: [u8; 4],
    pub drop_mark: DropMark,
    /// All ones under [`RuleFlags::BYTES_FIRST`], and otherwise zero.
    pub swap: u64,
    pub grouping: Grouping,
    /// In the order of [`super::Plan::limits`].
    pub source: [CachedLimit; 2],
    pub id: RuleId,
    pub conditions: Conditions,
    /// By [`super::Standing`].
    pub standings: [Treatment; 4],
    /// These two are by [`super::Unit`].
    pub subnet: [CachedLimit; 2],
    pub total: [CachedLimit; 2],
    pub key: u64,
    pub plan: u64,
    /// [`super::Rule::ages`].
    pub ages: [[u8; 2]; 3],
    pub parent: GroupId,
    /// The floor of the source's first limit, before [`super::Rule::offset`].
    pub plan_floor: u64,
    /// For each of the source's limits, the tokens that may wait.
    pub queues: [u64; 2],
    /// The bits of a source's word that hold its height.
    pub height_mask: u64,
    pub subwindow: u64,
}

/// What a rule counts as one source.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Grouping {
    /// For IPv4 and IPv6: words that keep owners apart in the hash.
    pub salts: [u64; 2],
    pub owners: [Owner; 2],
    pub masks: Masks,
}

/// A limit as it stands in this tick. See [`crate::limit`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CachedLimit {
    /// The tokens that a packet or a byte costs; zero if there is no limit.
    pub price: u64,
    pub floor: u64,
    pub depth: u64,
}
