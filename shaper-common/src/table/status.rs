//! How long we have known a source, and how it has behaved, in one word.

use crate::bits::Field;
use crate::rule::Rule;
use crate::time::Stamp;

/// The stamp of the latest frame. It wraps after nine years.
const SEEN: Field = Field::first(32);
/// The revision of the rule that the account's words were last settled under.
const REVISION: Field = SEEN.then(8);
/// Set from the first frame on.
const LIVE: Field = REVISION.then(1);
const BANNED: Field = LIVE.then(1);
const ESTABLISHED: Field = BANNED.then(1);
/// Stamps since the first frame or the latest offence.
const AGE: Field = ESTABLISHED.then(4);
/// One more than the stamps for which its frames have found the total calm; zero if they have not.
const CALM: Field = AGE.then(4);
/// Stamps since the latest offence; the greatest value stands for long ago or never.
const CLEAN: Field = CALM.then(8);
/// [`Rule::refill_log2`], for whoever weighs an eviction without the rule at hand.
const REFILL_LOG2: Field = CLEAN.then(5);

/// A source that comes back after this long is more than a forged address used once.
const RETURNING_AFTER: u64 = 1;
/// Short enough that one frame a second for two seconds is sure to span it.
const ESTABLISHED_AFTER: u64 = Stamp::steps_in_ms(500);
/// An offence this long after the one before starts a new episode.
const EPISODE: u64 = Stamp::steps_in_ms(10_000) + 2;

const KEEP_ESTABLISHED: u64 = Stamp::steps_in_ms(60_000);
const KEEP_RETURNING: u64 = Stamp::steps_in_ms(2_000);

/// How far another CPU's clock may be ahead of this one's, in a stalled virtual machine.
const MAX_SKEW: u64 = Stamp::steps_in_ms(10_000);

/// A source's rank when its rule's total is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Unknown, just arrived, or over its own rate.
    New,
    Returning,
    /// It was getting through, within its rate, while the total was not being reached.
    Established,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Status(pub u64);

impl Status {
    /// Whether the source has had a frame in this stamp, under this revision of its rule.
    #[inline(always)]
    pub(crate) const fn is_current(self, rule: &Rule, now: Stamp) -> bool {
        self.0 & (SEEN.mask() | REVISION.mask() | LIVE.mask()) == Self::current(rule, now).0
    }

    /// What all sources have in common that are current and not banned.
    #[inline(always)]
    pub(crate) const fn current(rule: &Rule, now: Stamp) -> Self {
        Self(SEEN.of(now.0) | REVISION.of(rule.revision as u64) | LIVE.mask())
    }

    /// Whether a frame can do without a refresh. An established source has nothing left to earn,
    /// so it may go some stamps without.
    #[inline(always)]
    pub(crate) const fn is_near(self, current: Self) -> bool {
        const LENIENCE: u64 = 7;
        let own = self.0 & (SEEN.mask() | REVISION.mask() | LIVE.mask() | BANNED.mask());
        let (stamps_behind, others) =
            (SEEN.behind(own, current.0), (own ^ current.0) & !SEEN.mask());
        stamps_behind | others <= ESTABLISHED.get(self.0) * LENIENCE
    }

    #[inline(always)]
    pub(crate) const fn is_live(self) -> bool {
        LIVE.is_set(self.0)
    }

    /// Whether the source may be banned; its penalty has the last word.
    #[inline(always)]
    pub const fn is_banned(self) -> bool {
        BANNED.is_set(self.0)
    }

    #[inline(always)]
    pub const fn banned(self, banned: bool) -> Self {
        Self(BANNED.with(self.0, banned as u64))
    }

    /// The status of a source that starts afresh at its next frame, but keeps its standing.
    pub const fn pardoned(self) -> Self {
        Self(self.0 & (SEEN.mask() | ESTABLISHED.mask()))
    }

    /// Stamps since the latest frame.
    #[inline(always)]
    pub const fn idle(self, now: Stamp) -> u64 {
        SEEN.behind(self.0, now.0.wrapping_add(MAX_SKEW)).saturating_sub(MAX_SKEW)
    }

    /// Revisions of the rule that the account has missed.
    #[inline(always)]
    pub(crate) const fn revisions_behind(self, rule: &Rule) -> u8 {
        REVISION.behind(self.0, rule.revision as u64) as u8
    }

    #[inline(always)]
    pub const fn standing(self) -> Standing {
        if ESTABLISHED.is_set(self.0) {
            Standing::Established
        } else if AGE.get(self.0) >= RETURNING_AFTER {
            Standing::Returning
        } else {
            Standing::New
        }
    }

    /// The status at the first frame of a stamp. `calm` is whether the rule's total is.
    #[inline(always)]
    pub(crate) fn visited(self, rule: &Rule, now: Stamp, calm: bool) -> Self {
        let (old, idle) = if self.is_live() {
            (self.0, self.idle(now))
        } else {
            (SEEN.of(now.0) | CLEAN.mask() | (self.0 & ESTABLISHED.mask()), 0)
        };
        let calm_for = match CALM.get(old) {
            _ if !calm => 0,
            0 => 1,
            _ => CALM.plus(old, idle),
        };
        let established = ESTABLISHED.is_set(old) || calm_for > ESTABLISHED_AFTER;
        Self(
            SEEN.of(SEEN.get(old) + idle)
                | REVISION.of(rule.revision.into())
                | LIVE.mask()
                | (old & BANNED.mask())
                | ESTABLISHED.of(established.into())
                | AGE.of(AGE.plus(old, idle))
                | CALM.of(calm_for)
                | CLEAN.of(CLEAN.plus(old, idle))
                | REFILL_LOG2.of(rule.refill_log2.into()),
        )
    }

    /// Whether an offence is on record for this stamp.
    #[inline(always)]
    pub(crate) const fn is_offending(self) -> bool {
        !CLEAN.is_set(self.0)
    }

    /// Whether an offence now would start a new episode.
    #[inline(always)]
    pub(crate) const fn is_clean(self) -> bool {
        CLEAN.get(self.0) >= EPISODE
    }

    #[inline(always)]
    pub(crate) const fn offended(self) -> Self {
        Self(self.0 & !(ESTABLISHED.mask() | AGE.mask() | CALM.mask() | CLEAN.mask()))
    }

    /// The status once the total has refused a frame.
    #[inline(always)]
    pub(crate) const fn crowded_out(self) -> Self {
        Self(self.0 & !CALM.mask())
    }

    /// How much the entry deserves its slot. Zero means that it has lapsed; within a rank, the
    /// fresher entry has the greater claim.
    #[inline(always)]
    pub(crate) fn claim(self, now: Stamp) -> u32 {
        const FRESHEST: u64 = u16::MAX as u64;
        let idle = self.idle(now);
        let is_refilling = idle >> REFILL_LOG2.get(self.0) == 0;
        let has_offended = CLEAN.get(self.0) != CLEAN.max();
        let rank = if ESTABLISHED.is_set(self.0) && idle < KEEP_ESTABLISHED {
            4
        } else if has_offended && (is_refilling || idle < EPISODE) {
            3
        } else if AGE.is_set(self.0) && (is_refilling || idle < KEEP_RETURNING) {
            2
        } else if is_refilling {
            1
        } else {
            return 0;
        };
        (rank << 16 | FRESHEST.saturating_sub(idle)) as u32
    }
}
