//! A rule's total rate: one bucket, which sources may draw down as far as their standing allows.
//!
//! Whoever may draw deeper is served first, and what they leave goes to the rest, so no part of the
//! total is set aside and wasted.

use crate::abi::{
    CachedLimit, CachedRule, Conditions, Latest, RuleFlags, Scope, Share, Size, Stamp, Standing,
    Status, Total, Unit,
};

/// How long after a refusal the total still counts as being reached.
const PRESSURE_LASTS: u64 = Stamp::steps_in_ms(300);
/// How long after refusing an established source it goes on rationing them.
const CROWDING_LASTS: u64 = Stamp::steps_in_ms(2_000);
/// How long after an established source's frame it goes on keeping room for them.
const RESERVE_LASTS: u64 = Stamp::steps_in_ms(60_000);
/// A refusal this long after the one before is news.
const EPISODE: u64 = Stamp::steps_in_ms(10_000);

/// Usage counts bytes under a bit rate, and this many for each packet otherwise.
const USAGE_OF_A_PACKET: u64 = 256;

impl Latest {
    /// Writes at most once a stamp, so that the line stays shared between CPUs.
    #[inline(always)]
    pub(crate) fn note(&self, now: Stamp) {
        if self.0.get() < now.0 + Self::BIAS {
            self.0.set(now.0 + Self::BIAS);
        }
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
            self.let_lag(standing, standing == Standing::Established);
        }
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

impl Total {
    /// Forgets the rule that had this id before.
    pub fn reset(&self) {
        self.status.set(0);
        for latest in [&self.refusal, &self.established_refusal, &self.established_frame] {
            latest.0.set(0);
        }
    }

    /// Sets the cached rule's conditions, and the share of each standing.
    #[inline(never)]
    pub(crate) fn assess(&self, rule: &mut CachedRule, now: Stamp) {
        let is_calm = !self.refusal.is_within(PRESSURE_LASTS, now);
        // In a flood the others get a thin slice of the depth, which still carries the whole rate.
        // The rest stays free for established sources that send in step.
        let (new, returning) = match (self.established_frame.is_within(RESERVE_LASTS, now), is_calm)
        {
            (false, true) => (8, 8),
            (false, false) => (7, 8),
            (true, true) => (6, 6),
            (true, false) => (1, 2),
        };
        rule.standings[Standing::New as usize].share = Share::eighths(new);
        rule.standings[Standing::Returning as usize].share = Share::eighths(returning);
        let is_crowded = self.established_refusal.is_within(CROWDING_LASTS, now);
        rule.standings[Standing::Established as usize].share =
            if is_crowded { Share::RATIONED } else { Share::WHOLE };

        let is_low = |unit: usize| {
            let limit = &rule.limits[Scope::Total as usize][unit];
            limit.is_active() && limit.spent(self.words[unit].get()) > limit.depth as i64 >> 2
        };
        let is_busy = is_crowded || is_low(0) || is_low(1);
        rule.conditions.set(Conditions::CALM, is_calm);
        rule.conditions.set(Conditions::BUSY, is_busy);
        // Nobody becomes established in a flood, and usage must fade stamp by stamp.
        rule.let_lag(Standing::Returning, !is_calm);
        rule.let_lag(Standing::Established, !is_busy);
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

/// The share of an established source when they alone overrun the total.
///
/// It falls from the whole depth to three eighths as usage doubles sixteen times. The bucket then
/// settles at the level where the heaviest are held to equal rates, and lighter ones lose nothing.
#[inline(always)]
pub(crate) fn ration(usage: u32) -> Share {
    const STEPS_A_DOUBLING: u64 = 10;
    let usage = u64::from(usage) + USAGE_OF_A_PACKET;
    let doublings = u64::from((usage | 1).ilog2());
    let between = ((usage * STEPS_A_DOUBLING) >> doublings).wrapping_sub(STEPS_A_DOUBLING);
    let steps = (doublings * STEPS_A_DOUBLING + between)
        .wrapping_sub(u64::from(USAGE_OF_A_PACKET.ilog2()) * STEPS_A_DOUBLING);
    Share(Share::WHOLE.0 - steps.min(16 * STEPS_A_DOUBLING) as u32)
}

/// A source's usage with the frame added. It stops at the top, far beyond where a ration falls.
#[inline(always)]
pub(crate) fn with_frame(usage: u32, rule: &CachedRule, [packets, bytes]: Size) -> u32 {
    usage.saturating_add(
        if rule.divides_bytes() { bytes } else { packets * USAGE_OF_A_PACKET } as u32
    )
}

/// Whether a source has lately taken a sixteenth of the total, or more.
#[inline(always)]
pub(crate) fn is_heavy(usage: u32, rule: &CachedRule, total: &CachedLimit) -> bool {
    let depth = match rule.divides_bytes() {
        true => total.depth >> Unit::Bytes.fraction_bits(),
        false => (total.depth >> Unit::Packets.fraction_bits()) * USAGE_OF_A_PACKET,
    };
    u64::from(usage) >= depth / 8
}

/// Usage after so many stamps: it fades over about half a second.
#[inline(always)]
pub(crate) fn faded(usage: u32, stamps: u64) -> u32 {
    usage / 8 * 8u64.saturating_sub(stamps) as u32
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_heavier_source_never_has_the_larger_ration(usage: u32, shift in 0..32u32, more: u16) {
            let usage = usage >> shift;
            let (lighter, heavier) = (ration(usage), ration(usage.saturating_add(more.into())));
            prop_assert!(Share::eighths(3) <= heavier && heavier <= lighter && lighter <= ration(0));
        }
    }
}
