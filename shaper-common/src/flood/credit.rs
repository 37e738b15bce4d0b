//! Lets a CPU take a total's tokens in batches, so that passing frames on many CPUs do not all write one
//! cache line.
//!
//! Credit is kept by standing, or a flood would spend what an established source had drawn from the
//! reserve. What is left at the end of a tick goes back. A batch shrinks with the room that its standing
//! has, so that many CPUs cannot strand it, and a total that is being reached is charged frame by frame.

use crate::abi::{
    CachedLimit, CachedRule, Conditions, RuleFlags, Size, Stamp, Standing, Threshold, Total,
    Treatment,
};

/// [`Treatment::batch`] leaves out so many bits.
const BATCH_SHIFT: u32 = 16;
/// The batches of 64 CPUs hold a thirty-second of the depth at most, and a quarter of the room.
const BATCHES_IN_DEPTH: u64 = 2048;
const BATCHES_IN_ROOM: u64 = 256;
/// By [`crate::abi::Unit`]: less than this would not spare a single write.
const LEAST_BATCH: Size = [2, 128];
/// Credit that is older than this has long been made up for, and is not given back.
const REFUNDED_WITHIN: u64 = Stamp::steps_in_ms(1_000);

impl Treatment {
    /// Whether the credit pays for the frame.
    #[inline(always)]
    pub(crate) fn covers(&self, limits: &[CachedLimit; 2], size: Size) -> bool {
        self.credit[0] >= limits[0].cost(size[0]) && self.credit[1] >= limits[1].cost(size[1])
    }

    /// For a frame that it [`Self::covers`].
    #[inline(always)]
    pub(crate) fn spend(&mut self, limits: &[CachedLimit; 2], size: Size) {
        self.credit[0] -= limits[0].cost(size[0]);
        self.credit[1] -= limits[1].cost(size[1]);
    }

    /// Whether the total and the credit together have room for the frame, under this one's threshold.
    #[inline(always)]
    pub(crate) fn fits(&self, limits: &[CachedLimit; 2], total: &Total, size: Size) -> bool {
        let fits = |unit: usize| {
            let (limit, credit) = (&limits[unit], self.credit[unit]);
            let cost = limit.cost(size[unit]);
            credit >= cost || {
                let spent = limit.spent(total.words[unit].get().wrapping_sub(credit));
                let needed = limit.room_for(cost, size[0] > 1);
                spent <= limit.headroom(needed, self.threshold) || spent <= 0
            }
        };
        fits(0) && fits(1)
    }

    /// Takes from the total what the credit lacks for the frame, and a batch more if there is room.
    #[inline(always)]
    pub(crate) fn top_up(&mut self, limits: &[CachedLimit; 2], total: &Total, size: Size) {
        for (unit, (limit, word)) in limits.iter().zip(&total.words).enumerate() {
            let cost = limit.cost(size[unit]);
            if self.credit[unit] < cost {
                let mut wanted = cost + (u64::from(self.batch[unit]) << BATCH_SHIFT);
                if limit.spent(word.get()) > limit.headroom(wanted, self.threshold) {
                    wanted = cost;
                }
                limit.charge(word, wanted - self.credit[unit], u64::MAX);
                self.credit[unit] = wanted;
            }
        }
    }
}

/// For a standing with this threshold. It is none if it would not pay for the `least` amount.
#[inline(never)]
fn batch(limit: &CachedLimit, threshold: Threshold, spent: i64, most: u64, least: u64) -> u32 {
    let room = limit.headroom(0, threshold).wrapping_sub(spent).max(0) as u64;
    match (room / BATCHES_IN_ROOM).min(most) {
        batch if batch < limit.cost(least) || threshold == Threshold::PER_FRAME => 0,
        batch => (batch >> BATCH_SHIFT).min(u32::MAX.into()) as u32,
    }
}

impl CachedRule {
    /// Sizes each standing's batches, once its threshold is set.
    #[inline(always)]
    pub(crate) fn size_batches(&mut self, total: &Total) {
        // These read the total's word, or the time, too finely to bear it.
        let is_exact = self.flags.intersects(RuleFlags::WARMS_UP.union(RuleFlags::FINE_CLOCK))
            || self.conditions.intersects(Conditions::SHARING.union(Conditions::CROWDED));
        for (unit, (limit, word)) in self.total.iter().zip(&total.words).enumerate() {
            let most =
                if is_exact || !limit.is_active() { 0 } else { limit.depth / BATCHES_IN_DEPTH };
            for treatment in &mut self.standings[..=Standing::Established as usize] {
                let spent = limit.spent(word.get());
                treatment.batch[unit] =
                    batch(limit, treatment.threshold, spent, most, LEAST_BATCH[unit]);
            }
        }
    }

    /// How much of one rate's credit is to go back to the total at `now`.
    #[inline(always)]
    pub(super) fn credit_left(&self, unit: usize, now: Stamp) -> u64 {
        let standings = self.standings[..=Standing::Established as usize].iter();
        let left = standings.fold(0, |sum, it| sum + it.credit[unit]);
        if self.current.idle(now) <= REFUNDED_WITHIN { left } else { 0 }
    }
}
