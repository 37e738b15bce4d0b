//! Automatic bans: counting a source's offences, and dropping all of its frames for a time.

use crate::bits::{Field, rolled};
use crate::cpu::Cpu;
use crate::memory::Sources;
use crate::rule::Rule;
use crate::table::{Entry, Status, WAYS, slot_at};
use crate::time::Nanos;
use crate::verdict::event;

/// Offences are timed in steps of 17 ms.
const STEP_SHIFT: u32 = 24;
/// Offences fewer than this many steps apart are surely within ten seconds.
const SPAN: u64 = 10_000_000_000 >> STEP_SHIFT;

// Offences are counted in two batches. A batch takes those of five seconds, and is forgotten ten
// seconds after its first. So N offences within five seconds always ban, and N that are not within
// ten never do.
const NEWER_COUNT: Field = Field::first(20);
const NEWER_START: Field = NEWER_COUNT.then(11);
const OLDER_COUNT: Field = NEWER_START.then(20);
const OLDER_START: Field = OLDER_COUNT.then(11);

// Once the source is banned, the word holds the end of the ban instead.
const UNTIL: Field = Field::first(63);
const BANNED: Field = UNTIL.then(1);

pub const MAX_BAN_AFTER: u32 = 1_000_000;

/// A ban is never evicted, so bans may hold only so many ways of a set. Otherwise forged offenders
/// could fill the table, and leave no room to limit anyone else.
const MAX_BANS_IN_SET: u32 = 12;

/// A source's recent offences, or its ban.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Penalty(pub u64);

impl Penalty {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn ban(until: Nanos) -> Self {
        Self(BANNED.mask() | until.0.min(UNTIL.max()))
    }

    /// When the ban ends, or ended; zero if there is none.
    #[inline(always)]
    pub const fn banned_until(self) -> Nanos {
        Nanos(if BANNED.is_set(self.0) { UNTIL.get(self.0) } else { 0 })
    }

    /// The same offences without those that are too old, ready for one more at `step`.
    #[inline(always)]
    const fn aged(self, step: u64) -> Self {
        // Another CPU's clock may be a little ahead.
        const SKEW: u64 = 16;
        let newer_age = NEWER_START.behind(self.0, step + SKEW);
        let mut word = self.0;
        if BANNED.is_set(word) || !NEWER_COUNT.is_set(word) {
            return Self(NEWER_START.of(step));
        }
        if newer_age >= SPAN / 2 + SKEW {
            word = OLDER_COUNT.of(NEWER_COUNT.get(word))
                | OLDER_START.of(NEWER_START.get(word))
                | NEWER_START.of(step);
        }
        if OLDER_START.behind(word, step + SKEW) >= SPAN + SKEW {
            word = OLDER_COUNT.with(word, 0);
        }
        Self(word)
    }
}

/// Whether the source in `slot` is banned at `now`.
#[inline(always)]
pub(crate) fn holds<'m>(memory: impl Sources<'m>, slot: u32, now: Nanos) -> bool {
    memory.detail(slot).is_some_and(|detail| now < Penalty(detail.penalty.get()).banned_until())
}

/// Makes an entry's status say whether it is banned. If the swap fails, the next frame tries again.
#[inline(always)]
pub(crate) fn mark(entry: &Entry, banned: bool) {
    let status = Status(entry.status.get());
    if status.is_banned() != banned {
        entry.status.replace(status.0, status.banned(banned).0);
    }
}

/// Counts the frame as an offence of the source in `slot`, and bans it at the rule's limit.
#[inline(always)]
pub fn strike<'m>(memory: impl Sources<'m>, cpu: &mut Cpu, rule: &Rule, slot: u32) -> u32 {
    let (Some(entry), Some(detail)) = (memory.entry(slot), memory.detail(slot)) else { return 0 };
    let seen = Penalty(detail.penalty.get());
    if cpu.now < seen.banned_until() {
        return 0;
    }
    // The batches' own clock wraps in half a minute, so an earlier episode is forgotten outright.
    let earlier = if Status(entry.status.get()).is_clean() { Penalty::NONE } else { seen };
    let aged = earlier.aged(cpu.now.0 >> STEP_SHIFT);
    let offences = cpu.frame.size[0];
    if NEWER_COUNT.get(aged.0) + OLDER_COUNT.get(aged.0) + offences < rule.ban_after.into() {
        if aged == seen || !detail.penalty.replace(seen.0, aged.0 + offences) {
            detail.penalty.add(offences);
        }
    } else if bans_in_set(memory, slot / WAYS, cpu.now) < MAX_BANS_IN_SET
        && detail.penalty.replace(seen.0, Penalty::ban(cpu.now.plus(rule.ban_for_ns)).0)
    {
        mark(entry, true);
        cpu.frame.event = event::BANNED;
    }
    0
}

#[inline(never)]
fn bans_in_set<'m>(memory: impl Sources<'m>, set: u32, now: Nanos) -> u32 {
    rolled(WAYS).map(|way| u32::from(holds(memory, slot_at(set, way), now))).sum()
}
