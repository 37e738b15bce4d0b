//! A rule's total rate: one bucket, which sources may draw down as far as their standing allows.
//!
//! Whoever may draw deeper is served first, and what they leave goes to the rest, so no part of the
//! total is set aside and wasted.

use super::account::Account;
use super::gcra::{Draw, charge, fits};
use crate::abi::{
    CachedLimit, CachedRule, Conditions, Latest, RuleFlags, RuleState, Scope, Share, Size, Stamp,
    Standing, Status, Suspicion, Total, Word,
};

/// How long after a refusal the total still counts as being reached.
const PRESSURE_LASTS: u64 = Stamp::steps_in_ms(300);
/// How long after refusing an established source it goes on rationing them.
const CROWDING_LASTS: u64 = Stamp::steps_in_ms(2_000);
/// How long after an established source's frame it goes on keeping room for them.
const RESERVE_LASTS: u64 = Stamp::steps_in_ms(60_000);
/// A refusal this long after the one before is news.
pub(crate) const EPISODE: u64 = Stamp::steps_in_ms(10_000);

/// Usage counts bytes under a bit rate, and this many for each packet otherwise.
pub(super) const USAGE_OF_A_PACKET: u64 = 256;
/// What each degree of suspicion takes off a share.
const FOR_SUSPICION: u32 = 7;
/// A frame costs the opening this many times what it costs the total.
const OPENING_IN_TOTAL: u64 = 10;

impl Latest {
    /// Writes at most once a stamp, so that the line stays shared between CPUs.
    #[inline(always)]
    pub(crate) fn note(&self, now: Stamp) {
        if self.0.get() < now.0 + Self::BIAS {
            self.0.set(now.0 + Self::BIAS);
        }
    }

    /// For a refusal: whether it is so recent that its limit is still being reached.
    #[inline(always)]
    pub fn is_pressing(&self, now: Stamp) -> bool {
        self.is_within(PRESSURE_LASTS, now)
    }

    pub fn stamp(&self) -> Option<Stamp> {
        self.0.get().checked_sub(Self::BIAS).map(Stamp)
    }

    #[inline(always)]
    pub fn is_within(&self, stamps: u64, now: Stamp) -> bool {
        self.0.get() + stamps >= now.0 + Self::BIAS
    }
}

impl CachedRule {
    /// Treats each standing as a rule with no total does.
    #[inline(always)]
    pub(crate) fn reset_standings(&mut self) {
        for standing in [Standing::New, Standing::Returning, Standing::Established] {
            self.standings[standing as usize].refused_above = u32::MAX;
            self.standings[standing as usize].subnet_share = Share::WHOLE;
            self.let_lag(standing, standing == Standing::Established);
        }
    }

    /// Keeps part of each subnet's depth, and of the total's, for established sources, if there are any.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, total: &Total, now: Stamp) {
        if total.established_frame.is_within(RESERVE_LASTS, now) {
            self.conditions |= Conditions::RESERVING;
            self.standings[Standing::New as usize].subnet_share = Share::eighths(4);
            self.standings[Standing::Returning as usize].subnet_share = Share::eighths(5);
        }
    }

    /// The share of the total for a frame of a source that is not established.
    #[inline(always)]
    pub(crate) fn newcomer_share(&self, is_returning: bool, suspicion: Suspicion) -> Share {
        // In a flood they get a thin slice of the depth, which still carries the whole rate. The rest
        // stays free for established sources that send in step.
        let has = |condition| self.conditions.contains(condition);
        let (new, returning) = match (has(Conditions::RESERVING), has(Conditions::CALM)) {
            (false, true) => (8, 8),
            (false, false) => (7, 8),
            (true, true) => (6, 6),
            (true, false) => (1, 2),
        };
        // The addresses of a pool all return, so one that looks like the flood comes after a new one.
        let (eighths, degrees) = match (is_returning, suspicion) {
            (true, Suspicion::STRONG) => (new, 2),
            (false, Suspicion::STRONG) => (new, 3),
            (true, _) => (returning, suspicion.0),
            (false, _) => (new, suspicion.0),
        };
        Share(Share::eighths(eighths).0 - degrees * FOR_SUSPICION)
    }

    /// A source that has nothing to earn may go some stamps without a refresh.
    #[inline(always)]
    fn let_lag(&mut self, standing: Standing, may_lag: bool) {
        let treatment = &mut self.standings[standing as usize];
        treatment.fresh_below = 1 + if may_lag { Status::LONGEST_LAG } else { 0 };
        treatment.ready_below =
            if self.flags.contains(RuleFlags::WINDOW) { 0 } else { treatment.fresh_below };
    }
}

impl RuleState {
    /// Forgets the rule that had this id before.
    pub fn reset(&self) {
        self.total.reset();
        self.shares.reset();
        self.lease.reset();
        self.warmth.level_ns.set(0);
        self.warmth.stepped.set(0);
    }

    /// Whether the total is being reached. Equal shares can hold a flood of few sources with the
    /// total itself refusing nothing.
    #[inline(always)]
    pub fn is_pressed(&self, now: Stamp) -> bool {
        self.total.refusal.is_pressing(now) || self.shares.refusal.is_pressing(now)
    }
}

impl Total {
    fn reset(&self) {
        self.status.set(0);
        for latest in [&self.refusal, &self.established_refusal, &self.established_frame] {
            latest.0.set(0);
        }
    }

    /// Sets the cached rule's conditions, and the share of each standing.
    #[inline(never)]
    pub(crate) fn assess(&self, rule: &mut CachedRule, now: Stamp) {
        let is_calm = !self.refusal.is_pressing(now);
        let is_crowded = self.established_refusal.is_within(CROWDING_LASTS, now);
        rule.conditions.set(Conditions::CALM, is_calm);
        rule.conditions.set(Conditions::CROWDED, is_crowded);
        let is_sifting = !is_calm && rule.conditions.contains(Conditions::SIFTING);
        let is_open = is_crowded && self.has_opening(rule);
        for standing in [Standing::New, Standing::Returning] {
            rule.standings[standing as usize].share = match is_open || is_sifting {
                true => Share::WEIGHED,
                false => rule.newcomer_share(standing == Standing::Returning, Suspicion::NONE),
            };
        }
        rule.standings[Standing::Established as usize].share =
            if is_crowded { Share::WEIGHED } else { Share::WHOLE };
        let is_low = |unit: usize| {
            let limit = &rule.limits[Scope::Total as usize][unit];
            limit.is_active() && limit.spent(self.words[unit].get()) > limit.depth as i64 >> 2
        };
        let is_busy = is_crowded || is_low(0) || is_low(1);
        rule.conditions.set(Conditions::BUSY, is_busy);
        // Nobody becomes established in a flood, and usage must fade stamp by stamp.
        rule.let_lag(Standing::Returning, !is_calm);
        rule.let_lag(Standing::Established, !is_busy);
    }

    /// Whether the opening has room for any frame. Its words are not kept up while it is not in use.
    #[inline(never)]
    fn has_opening(&self, rule: &CachedRule) -> bool {
        let limits = &rule.limits[Scope::Total as usize];
        for (limit, word) in limits.iter().zip(&self.opening) {
            if limit.is_active() && limit.spent(word.get()).unsigned_abs() / 64 > limit.depth {
                word.set(limit.floor);
            }
        }
        fits(limits, Opening(self), &Opening::draw([1, 0]))
    }

    /// Whether the tenth that established sources must leave open has room for a frame with this share.
    #[inline(always)]
    pub(crate) fn fits_opening(&self, rule: &CachedRule, size: Size, share: Share) -> bool {
        let limits = &rule.limits[Scope::Total as usize];
        // Others have a quarter of the total's depth at most, and keep their order here.
        let share = Share((4 * share.0).min(Share::WHOLE.0));
        fits(limits, Opening(self), &Draw { share, ..Opening::draw(size) })
            && fits(limits, self, &Draw::of(size))
    }

    /// A frame that it has no room for has passed by its own share, and leaves it no debt.
    #[inline(always)]
    pub(crate) fn charge_opening(&self, rule: &CachedRule, size: Size) {
        let (limits, draw) = (&rule.limits[Scope::Total as usize], Opening::draw(size));
        if fits(limits, Opening(self), &draw) {
            charge(limits, Opening(self), &draw);
        }
    }

    /// Records a refusal, and says whether it starts an episode.
    #[inline(always)]
    pub(crate) fn note_refusal(&self, is_established: bool, now: Stamp) -> bool {
        let is_news = !self.refusal.is_within(EPISODE, now);
        self.refusal.note(now);
        if is_established {
            self.established_refusal.note(now);
        }
        is_news
    }
}

/// The part of a total that is open to others while established sources overrun it.
#[derive(Clone, Copy)]
struct Opening<'a>(&'a Total);

impl Opening<'_> {
    #[inline(always)]
    const fn draw([packets, bytes]: Size) -> Draw {
        Draw::of([packets * OPENING_IN_TOTAL, bytes * OPENING_IN_TOTAL])
    }
}

impl Account for Opening<'_> {
    #[inline(always)]
    fn status(&self) -> &Word {
        &self.0.status
    }

    #[inline(always)]
    fn word(&self, unit: usize) -> Option<&Word> {
        self.0.opening.get(unit)
    }
}

/// A source's usage with the frame added. It stops at the top, far beyond where a share falls.
#[inline(always)]
pub(crate) fn with_frame(usage: u32, rule: &CachedRule, [packets, bytes]: Size) -> u32 {
    usage.saturating_add(
        if rule.divides_bytes() { bytes } else { packets * USAGE_OF_A_PACKET } as u32
    )
}

/// Whether a source has lately taken a sixteenth of the total, or more.
#[inline(always)]
pub(crate) fn is_heavy(usage: u32, rule: &CachedRule, total: &CachedLimit) -> bool {
    let burst = total.depth / total.price.max(1);
    u64::from(usage) >= burst * if rule.divides_bytes() { 1 } else { USAGE_OF_A_PACKET } / 8
}

/// Usage after so many stamps: it fades over about half a second.
#[inline(always)]
pub(crate) fn faded(usage: u32, stamps: u64) -> u32 {
    usage / 8 * 8u64.saturating_sub(stamps) as u32
}
