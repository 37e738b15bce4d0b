//! Fixed and sliding windows. A fixed window is a sliding one with a single slot.

use core::num::NonZeroU64;

use bytemuck::{Pod, Zeroable};

use crate::bits::Field;
use crate::shared::{Shared, Word};
use crate::time::Nanos;

pub const MAX_SLOTS: usize = 10;

/// What is spent in the whole window, above [`FLOOR`].
const HEIGHT: Field = Field::first(48);
/// The slot that the word was last brought up to.
const SLOT: Field = HEIGHT.then(SLOT_BITS as u32);
pub const SLOT_BITS: u8 = 16;

/// Keeps a refund that comes just after its slot expired from borrowing from [`SLOT`].
pub const FLOOR: u64 = 1 << 32;
pub const MAX_ALLOWANCE: u64 = 1 << 47;

/// No word is this many slots from the present, except by idling until the number wraps.
pub const FARTHEST_SLOTS: u64 = 1 << 13;

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    pub length_ns: u64,
    /// Added to the time, it puts the windows' starts on multiples of their length in Unix time.
    pub phase_ns: u64,
    pub slots: u64,
}

impl Window {
    #[inline(always)]
    pub(crate) fn slot_at(&self, now: Nanos) -> u64 {
        let scaled = now.0.wrapping_add(self.phase_ns).wrapping_mul(self.slots);
        NonZeroU64::new(self.length_ns).map_or(0, |length| scaled / length)
    }
}

/// What was spent in each earlier slot, the latest first, for one rate.
///
/// Each amount has 24 bits: exact up to a million, and within four millionths beyond. What rounding
/// leaves out stays in the word, and so expires a slot later.
#[derive(Zeroable)]
#[repr(C)]
pub struct History([[Shared<u8>; 3]; MAX_SLOTS - 1]);

impl History {
    const DIGITS: Field = Field::first(20);
    /// A power of four.
    const SCALE: Field = Self::DIGITS.then(4);

    #[inline(always)]
    fn load(cell: &[Shared<u8>; 3]) -> u64 {
        u32::from_le_bytes([cell[0].get(), cell[1].get(), cell[2].get(), 0]).into()
    }

    #[inline(always)]
    fn store(cell: &[Shared<u8>; 3], packed: u64) {
        let [low, middle, high, ..] = packed.to_le_bytes();
        cell[0].set(low);
        cell[1].set(middle);
        cell[2].set(high);
    }

    #[inline(always)]
    const fn unpack(packed: u64) -> u64 {
        Self::DIGITS.get(packed) << (2 * Self::SCALE.get(packed))
    }

    #[inline(always)]
    const fn pack(amount: u64) -> u64 {
        let excess_bits = u64::BITS - (amount / (Self::DIGITS.max() + 1)).leading_zeros();
        let scale = excess_bits.div_ceil(2) as u64;
        Self::DIGITS.of(amount >> (2 * scale)) | Self::SCALE.of(scale)
    }

    /// The sum of the latest `count` amounts.
    #[inline(never)]
    fn sum(&self, count: usize) -> u64 {
        self.0.iter().take(count).map(|cell| Self::unpack(Self::load(cell))).sum()
    }

    /// Makes every amount `steps` slots older, and enters `amount` as that of `steps` slots ago.
    #[inline(never)]
    fn push(&self, steps: usize, amount: u64) {
        let packed = Self::pack(amount);
        for (age, cell) in self.0.iter().enumerate().rev() {
            let value = match self.0.get(age.wrapping_sub(steps)) {
                Some(younger) => Self::load(younger),
                None if age + 1 == steps => packed,
                None => 0,
            };
            Self::store(cell, value);
        }
    }
}

/// The word of a source that has spent nothing. Its history is cleared by the first [`advance`].
#[inline(always)]
pub(crate) const fn unspent(slot: u64) -> u64 {
    SLOT.of(slot.wrapping_sub(MAX_SLOTS as u64)) | FLOOR
}

/// The word after idleness.
#[inline(always)]
pub(crate) const fn settle(word: u64, slot: u64) -> u64 {
    let is_near = SLOT.behind(word, slot.wrapping_add(FARTHEST_SLOTS)) <= 2 * FARTHEST_SLOTS;
    if is_near { word } else { unspent(slot) }
}

/// Brings a word up to `slot`, giving back what has left the window.
#[inline(always)]
pub(crate) fn advance(window: &Window, word: &Word, history: &History, slot: u64) {
    let steps = SLOT.behind(word.get(), slot);
    // A word may be ahead, if another CPU has read the clock since this one did.
    if steps != 0 && steps <= SLOT.max() / 2 {
        expire(window, word, history, slot);
    }
}

#[inline(never)]
fn expire(window: &Window, word: &Word, history: &History, slot: u64) {
    let seen = word.get();
    let (steps, slots) = (SLOT.behind(seen, slot) as usize, window.slots as usize);
    if steps.wrapping_sub(1) >= SLOT.max() as usize / 2 {
        return;
    }
    let (mut latest, mut kept) = (0, 0);
    if steps < slots {
        latest = HEIGHT.get(seen).saturating_sub(FLOOR + history.sum(slots - 1));
        kept = latest + history.sum(slots - 1 - steps);
    }
    // One CPU wins, and has a whole slot in which to write the history. If a charge gets in
    // between, the next frame does this instead.
    if word.replace(seen, SLOT.of(slot) | HEIGHT.of(FLOOR + kept)) && slots > 1 {
        history.push(if steps < slots { steps } else { MAX_SLOTS }, latest);
    }
}
