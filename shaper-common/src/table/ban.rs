//! Automatic bans: counting a source's offences, and dropping all of its frames for a time.
//!
//! Offences are counted in two batches. A batch takes those of five seconds, and is forgotten ten
//! seconds after its first. So N offences within five seconds always ban, and N that are not within
//! ten never do.

use super::find::Found;
use super::key::index_of;
use crate::abi::bits::rolled;
use crate::abi::{Entry, Events, Memory, Nanos, Penalty, Rule, Status, Tick, WAYS};

/// Offences are timed in steps of 17 ms.
const STEP_SHIFT: u32 = 24;
/// Offences fewer than this many steps apart are surely within ten seconds.
const SPAN: u64 = 10_000_000_000 >> STEP_SHIFT;

pub const MAX_BAN_AFTER: u32 = 1_000_000;

/// A ban is never evicted, so bans may hold only so many ways of a set. Otherwise forged offenders
/// could fill the table, and leave no room to limit anyone else.
pub const MAX_BANS_IN_SET: u32 = 12;

impl Penalty {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn ban(until: Nanos) -> Self {
        Self(Self::BANNED.mask() | until.0.min(Self::UNTIL.max()))
    }

    /// When the ban ends, or ended; zero if there is none.
    #[inline(always)]
    pub const fn banned_until(self) -> Nanos {
        Nanos(if Self::BANNED.is_set(self.0) { Self::UNTIL.get(self.0) } else { 0 })
    }

    /// The same offences without those that are too old, ready for one more at `step`.
    #[inline(always)]
    const fn aged(self, step: u64) -> Self {
        // Another CPU's clock may be a little ahead.
        const SKEW: u64 = 16;
        let newer_age = Self::NEWER_START.behind(self.0, step + SKEW);
        let mut word = self.0;
        if Self::BANNED.is_set(word) || !Self::NEWER_COUNT.is_set(word) {
            return Self(Self::NEWER_START.of(step));
        }
        if newer_age >= SPAN / 2 + SKEW {
            word = Self::OLDER_COUNT.of(Self::NEWER_COUNT.get(word))
                | Self::OLDER_START.of(Self::NEWER_START.get(word))
                | Self::NEWER_START.of(step);
        }
        if Self::OLDER_START.behind(word, step + SKEW) >= SPAN + SKEW {
            word = Self::OLDER_COUNT.with(word, 0);
        }
        Self(word)
    }

    #[inline(always)]
    const fn offences(self) -> u64 {
        Self::NEWER_COUNT.get(self.0) + Self::OLDER_COUNT.get(self.0)
    }
}

/// Whether the source at `index` is banned at `now`.
#[inline(always)]
pub(crate) fn holds<'m>(memory: impl Memory<'m>, index: u32, now: Nanos) -> bool {
    memory.detail(index).is_some_and(|detail| now < Penalty(detail.penalty.get()).banned_until())
}

/// Whether the entry at `index` has a ban that a frame can still meet. One ends with its rule, and
/// when that groups its sources anew, with no help from any process.
#[inline(never)]
pub(super) fn is_in_force<'m>(memory: impl Memory<'m>, tick: &Tick, index: u32) -> bool {
    let (Some(entry), Some(detail)) = (memory.entry(index), memory.detail(index)) else {
        return false;
    };
    tick.now < Penalty(detail.penalty.get()).banned_until()
        && memory.block(tick.rules, detail.rule.get().0).is_some_and(|incoming| {
            let [ipv4, ipv6] = bytemuck::must_cast_ref::<_, Rule>(incoming).grouping.owners;
            entry.owner() == ipv4 || entry.owner() == ipv6
        })
}

/// Makes a status say whether its source is banned. If the swap fails, a later frame tries again.
#[inline(always)]
pub(crate) fn mark(entry: &Entry, banned: bool) {
    let status = Status(entry.status.get());
    if status.is_banned() != banned {
        entry.status.compare_and_swap(status.0, status.banned(banned).0);
    }
}

/// Counts so many offences, and bans the source at the rule's limit.
#[inline(always)]
pub(crate) fn strike<'m, M: Memory<'m>>(
    tick: &Tick,
    rule: &Rule,
    Found { memory, index, entry }: Found<'m, M>,
    offences: u64,
) -> Events {
    let Some(detail) = memory.detail(index) else { return Events::empty() };
    let seen = Penalty(detail.penalty.get());
    if tick.now < seen.banned_until() {
        mark(entry, true);
        return Events::empty();
    }
    // The batches' own clock wraps in half a minute, so an earlier episode is forgotten outright.
    let earlier = if Status(entry.status.get()).is_clean() { Penalty::NONE } else { seen };
    let aged = earlier.aged(tick.now.0 >> STEP_SHIFT);
    if aged.offences() + offences < rule.ban_after.into() {
        if aged == seen || !detail.penalty.compare_and_swap(seen.0, aged.0 + offences) {
            detail.penalty.add(offences);
        }
        return Events::empty();
    }
    if bans_in_set(memory, tick, index / WAYS) >= MAX_BANS_IN_SET {
        return Events::NO_ROOM_FOR_BAN;
    }
    if !detail.penalty.compare_and_swap(seen.0, Penalty::ban(tick.now.plus(rule.ban_for_ns)).0) {
        return Events::empty();
    }
    mark(entry, true);
    Events::BANNED
}

#[inline(never)]
fn bans_in_set<'m>(memory: impl Memory<'m>, tick: &Tick, set: u32) -> u32 {
    rolled(WAYS).map(|way| u32::from(is_in_force(memory, tick, index_of(set, way)))).sum()
}
