//! The one way to read a limit, and the one way to charge it.

use super::account::Account;
use crate::abi::{CachedLimit, CachedRule, RuleFlags, Size, Threshold, Word};

impl Threshold {
    /// In place of one that depends on the frame, or on its source's past.
    pub(crate) const PER_FRAME: Self = Self(u16::MAX);
    pub const WHOLE: Self = Self(256);

    pub const fn eighths(count: u16) -> Self {
        Self(count * 32)
    }
}

/// What a frame asks of an account. Its pairs are in the order of the account's limits.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    pub size: Size,
    pub threshold: Threshold,
    /// The tokens that it may wait behind.
    pub queues: [u64; 2],
    /// The bits of a word that hold its height.
    pub height_mask: u64,
    /// Set for a merged frame, which needs room for half a bucket at most and may leave it in debt. Its
    /// sender probes with one segment first, so a frame that needed a full bucket would never find one.
    pub may_borrow: bool,
}

impl Draw {
    /// From a bucket, at once, and down to its last token.
    #[inline(always)]
    pub const fn of(size: Size) -> Self {
        Self {
            size,
            threshold: Threshold::WHOLE,
            queues: [0; 2],
            height_mask: u64::MAX,
            may_borrow: size[0] > 1,
        }
    }
}

impl CachedRule {
    /// Packets and bytes in the order of the source's limits.
    #[inline(always)]
    pub(crate) const fn in_order(&self, [packets, bytes]: Size) -> Size {
        let difference = (packets ^ bytes) & self.swap;
        [packets ^ difference, bytes ^ difference]
    }

    /// What a frame asks of its source's own account.
    #[inline(always)]
    pub(crate) const fn draw(&self, size: Size) -> Draw {
        let (queues, height_mask) = (self.queues, self.height_mask);
        // A window forgets its debts, and a queue has room for the whole frame.
        let may_borrow =
            size[0] > 1 && !self.flags.intersects(RuleFlags::WINDOW.union(RuleFlags::HAS_QUEUE));
        Draw { size: self.in_order(size), queues, height_mask, may_borrow, ..Draw::of(size) }
    }
}

impl CachedLimit {
    #[inline(always)]
    pub(crate) const fn is_active(&self) -> bool {
        self.price != 0
    }

    /// Below zero, the account has been full for a while.
    #[inline(always)]
    pub(crate) const fn spent(&self, height: u64) -> i64 {
        height.wrapping_sub(self.floor) as i64
    }

    /// How much may be spent before a frame of this cost. It is negative for one that is larger than the
    /// depth, which needs a full account and leaves it in debt.
    #[inline(always)]
    pub(crate) const fn headroom(&self, cost: u64, threshold: Threshold) -> i64 {
        let whole = self.depth.wrapping_sub(cost) as i64;
        whole
            .wrapping_sub((whole >> 8).wrapping_mul(Threshold::WHOLE.0 as i64 - threshold.0 as i64))
    }

    #[inline(always)]
    pub(crate) const fn cost(&self, amount: u64) -> u64 {
        amount.wrapping_mul(self.price)
    }

    /// The room that a frame of this cost needs. See [`Draw::may_borrow`].
    #[inline(always)]
    pub(crate) const fn room_for(&self, cost: u64, may_borrow: bool) -> u64 {
        if may_borrow && cost > self.depth / 2 { self.depth / 2 } else { cost }
    }

    #[inline(always)]
    const fn has_room(&self, spent: i64, place: usize, draw: &Draw) -> bool {
        let ahead = spent.wrapping_sub(draw.queues[place] as i64);
        let needed = self.room_for(self.cost(draw.size[place]), draw.may_borrow);
        ahead <= self.headroom(needed, draw.threshold) || ahead <= 0
    }

    #[inline(always)]
    pub(crate) fn fits(&self, account: impl Account, place: usize, draw: &Draw) -> bool {
        !self.is_active()
            || self.has_room(self.spent(account.word(place).get() & draw.height_mask), place, draw)
    }

    /// Adds a cost, and returns what was spent before.
    #[inline(always)]
    pub(crate) fn charge(&self, word: &Word, cost: u64, height_mask: u64) -> i64 {
        let seen = word.get();
        let spent = self.spent(seen & height_mask);
        // Allowance beyond the depth is not saved up. If the swap fails, another CPU has just
        // lifted the word to the floor, and adding is right.
        if spent < 0
            && word.compare_and_swap(seen, seen.wrapping_sub(spent as u64).wrapping_add(cost))
        {
            return 0;
        }
        self.spent(word.add(cost) & height_mask)
    }

    /// The tokens that must leave the queue before a frame that found so many `spent`.
    #[inline(always)]
    pub(crate) fn backlog(&self, spent: i64, amount: u64) -> u64 {
        let free = self.headroom(self.cost(amount), Threshold::WHOLE).max(0);
        spent.wrapping_sub(free).max(0) as u64
    }
}

/// Whether the frame fits both rates of an account. It writes nothing.
#[inline(always)]
pub fn fits(limits: &[CachedLimit; 2], account: impl Account, draw: &Draw) -> bool {
    limits[0].fits(account, 0, draw) && limits[1].fits(account, 1, draw)
}

/// Charges a frame that [`fits`] to both rates, and returns what each had spent before it. `None`
/// means that another CPU has taken the room since, and that the frame is charged all the same.
#[inline(always)]
pub fn charge(limits: &[CachedLimit; 2], account: impl Account, draw: &Draw) -> Option<[i64; 2]> {
    let (mut spent, mut has_room) = ([0; 2], true);
    for (place, limit) in limits.iter().enumerate() {
        if limit.is_active() {
            let cost = limit.cost(draw.size[place]);
            spent[place] = limit.charge(account.word(place), cost, draw.height_mask);
            if !limit.has_room(spent[place], place, draw) {
                core::hint::cold_path();
                has_room = false;
            }
        }
    }
    has_room.then_some(spent)
}

/// Takes back a [`charge`] that lost its race.
#[inline(always)]
pub fn refund(limits: &[CachedLimit; 2], account: impl Account, draw: &Draw) {
    for (place, limit) in limits.iter().enumerate() {
        account.word(place).raise(limit.cost(draw.size[place]).wrapping_neg());
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;
    use crate::abi::Total;

    /// A byte rate alone, whose account is full.
    fn bucket(floor: u64, depth: u64) -> ([CachedLimit; 2], Total) {
        let account = Total::zeroed();
        account.words[1].set(floor);
        let limit = CachedLimit { price: 1, floor, depth };
        ([CachedLimit::zeroed(), limit], account)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_account_is_a_leaking_bucket_wherever_its_word_wraps(
            floor in prop_oneof![any::<u64>(), u64::MAX - 9999..], depth in 1..3000u64,
            queue in 0..3000u64,
            frames in prop::collection::vec((0..2000u64, 1..1500u64, any::<bool>()), 1..60),
        ) {
            let (mut limits, account) = bucket(floor, depth);
            let mut level = 0u64;
            for (leaked, bytes, may_wait) in frames {
                limits[1].floor = limits[1].floor.wrapping_add(leaked);
                level = level.saturating_sub(leaked);
                let (draw, free) = (Draw { queues: [0, if may_wait { queue } else { 0 }], ..Draw::of([1, bytes]) }, depth.saturating_sub(bytes));
                let has_room = level <= free + if may_wait { queue } else { 0 };
                prop_assert_eq!(fits(&limits, &account, &draw), has_room);
                if has_room {
                    let [_, spent] = charge(&limits, &account, &draw).unwrap();
                    prop_assert_eq!(limits[1].backlog(spent, bytes), level.saturating_sub(free));
                    level += bytes;
                }
            }
        }
    }

    #[test]
    fn of_two_cpus_that_saw_room_for_one_frame_only_the_first_has_it() {
        let ((limits, account), draw) = (bucket(7, 100), Draw::of([1, 60]));
        assert!(fits(&limits, &account, &draw));
        assert_eq!([(); 2].map(|()| charge(&limits, &account, &draw)), [Some([0, 0]), None]);
        refund(&limits, &account, &draw);
        assert_eq!(account.words.each_ref().map(Word::get), [0, 67]);
    }

    #[test]
    fn a_threshold_leaves_the_rest_of_the_depth_to_others() {
        let (limits, account) = bucket(0, 8192 + 64);
        let taken = |threshold| {
            let draw = Draw { threshold, ..Draw::of([1, 64]) };
            let take = || fits(&limits, &account, &draw).then(|| charge(&limits, &account, &draw));
            core::iter::from_fn(take).count()
        };
        assert_eq!(
            [Threshold::eighths(1), Threshold::eighths(2), Threshold::WHOLE].map(taken),
            [17, 16, 96]
        );
    }
}
