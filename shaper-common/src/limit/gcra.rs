//! The one way to read a limit, and the one way to charge it.

use super::account::Account;
use crate::abi::{CachedLimit, Share, Size, Word};

impl Share {
    /// In place of a share that depends on the frame, or on its source's past.
    pub(crate) const WEIGHED: Self = Self(u32::MAX);
    pub const WHOLE: Self = Self(256);

    pub const fn eighths(count: u32) -> Self {
        Self(count * 32)
    }
}

/// What a frame asks of an account.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    pub size: Size,
    pub share: Share,
    /// Whether it may use the limit's queue.
    pub may_wait: bool,
}

impl Draw {
    #[inline(always)]
    pub const fn of(size: Size) -> Self {
        Self { size, share: Share::WHOLE, may_wait: false }
    }
}

impl CachedLimit {
    #[inline(always)]
    pub(crate) const fn is_active(&self) -> bool {
        self.price != 0
    }

    /// Below zero, the account has been full for a while.
    #[inline(always)]
    pub(crate) const fn spent(&self, word: u64) -> i64 {
        (word & self.mask).wrapping_sub(self.floor) as i64
    }

    /// How much may be spent before `amount` more. It is negative for a frame that is larger than the
    /// depth, which needs a full account and leaves it in debt.
    #[inline(always)]
    const fn headroom(&self, amount: u64, share: Share) -> i64 {
        let whole = self.depth.wrapping_sub(amount.wrapping_mul(self.price)) as i64;
        whole.wrapping_sub((whole >> 8).wrapping_mul((Share::WHOLE.0 - share.0) as i64))
    }

    #[inline(always)]
    const fn has_room(&self, spent: i64, amount: u64, draw: &Draw) -> bool {
        let ahead = spent.wrapping_sub(if draw.may_wait { self.queue as i64 } else { 0 });
        ahead <= self.headroom(amount, draw.share) || ahead <= 0
    }

    #[inline(always)]
    pub(crate) fn fits(&self, account: impl Account, unit: usize, draw: &Draw) -> bool {
        let has_room = |word: &Word| self.has_room(self.spent(word.get()), draw.size[unit], draw);
        !self.is_active() || account.word(unit).is_none_or(has_room)
    }

    /// Adds the cost of `amount`, and returns what was spent before.
    #[inline(always)]
    fn charge(&self, word: &Word, amount: u64) -> i64 {
        let (seen, cost) = (word.get(), amount.wrapping_mul(self.price));
        let spent = self.spent(seen);
        // Allowance beyond the depth is not saved up. If the swap fails, another CPU has just
        // lifted the word to the floor, and adding is right.
        if spent < 0
            && word.compare_and_swap(seen, seen.wrapping_sub(spent as u64).wrapping_add(cost))
        {
            return 0;
        }
        self.spent(word.add(cost))
    }

    /// The tokens that must leave the queue before a frame that found so many `spent`.
    #[inline(always)]
    pub(crate) fn backlog(&self, spent: i64, amount: u64) -> u64 {
        spent.saturating_sub(self.headroom(amount, Share::WHOLE).max(0)).max(0) as u64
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
    for unit in 0..2 {
        if limits[unit].is_active()
            && let Some(word) = account.word(unit)
        {
            spent[unit] = limits[unit].charge(word, draw.size[unit]);
            if !limits[unit].has_room(spent[unit], draw.size[unit], draw) {
                core::hint::cold_path();
                has_room = false;
            }
        }
    }
    has_room.then_some(spent)
}

/// Takes back a [`charge`] that lost its race.
#[inline(always)]
pub fn refund(limits: &[CachedLimit; 2], account: impl Account, size: Size) {
    for unit in 0..2 {
        if let Some(word) = account.word(unit) {
            word.add(size[unit].wrapping_mul(limits[unit].price).wrapping_neg());
        }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;
    use crate::abi::Total;

    /// A byte rate alone, whose account is full.
    fn bucket(floor: u64, depth: u64, queue: u64) -> ([CachedLimit; 2], Total) {
        let account = Total::zeroed();
        account.words[1].set(floor);
        let limit = CachedLimit { price: 1, mask: u64::MAX, floor, depth, queue };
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
            let (mut limits, account) = bucket(floor, depth, queue);
            let mut level = 0u64;
            for (leaked, bytes, may_wait) in frames {
                limits[1].floor = limits[1].floor.wrapping_add(leaked);
                level = level.saturating_sub(leaked);
                let (draw, free) = (Draw { may_wait, ..Draw::of([1, bytes]) }, depth.saturating_sub(bytes));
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
        let ((limits, account), draw) = (bucket(7, 100, 0), Draw::of([1, 60]));
        assert!(fits(&limits, &account, &draw));
        assert_eq!([(); 2].map(|()| charge(&limits, &account, &draw)), [Some([0, 0]), None]);
        refund(&limits, &account, draw.size);
        assert_eq!(account.words.each_ref().map(Word::get), [0, 67]);
    }

    #[test]
    fn a_share_leaves_the_rest_of_the_depth_to_others() {
        let (limits, account) = bucket(0, 8192 + 64, 0);
        let taken = |share| {
            let draw = Draw { share, ..Draw::of([1, 64]) };
            let take = || fits(&limits, &account, &draw).then(|| charge(&limits, &account, &draw));
            core::iter::from_fn(take).count()
        };
        assert_eq!([Share::eighths(1), Share::eighths(2), Share::WHOLE].map(taken), [17, 16, 96]);
    }
}
