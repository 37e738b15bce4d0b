//! A source's counts. Packets and bytes share a word, so that counting a frame is one addition.
//!
//! Whoever finds either half of the word half full carries that on to the source's details. The rest
//! leaves room for the frames of other CPUs in the meantime.

use crate::abi::{Detail, Entry, Size, Word};

/// What one carry stands for.
const HALF: Size = [Entry::PACKETS.max() / 2 + 1, Entry::BYTES.max() / 2 + 1];
const HALF_FULL: u64 = Entry::PACKETS.top_bit() | Entry::BYTES.top_bit();

#[inline(always)]
pub(crate) const fn pack([packets, bytes]: Size) -> u64 {
    packets + Entry::BYTES.of(bytes)
}

#[inline(always)]
pub(crate) const fn needs_carry(counts: u64) -> bool {
    counts & HALF_FULL != 0
}

/// The carries that `counts` holds.
#[inline(always)]
fn carries_in(counts: u64) -> u64 {
    Detail::PACKET_CARRIES.of((counts & Entry::PACKETS.top_bit() != 0).into())
        | Detail::BYTE_CARRIES.of((counts & Entry::BYTES.top_bit() != 0).into())
}

pub const fn unpack(counts: u64, carries: u64) -> Size {
    [
        Entry::PACKETS.get(counts) + Detail::PACKET_CARRIES.get(carries) * HALF[0],
        Entry::BYTES
            .get(counts)
            .wrapping_add(Detail::BYTE_CARRIES.get(carries).wrapping_mul(HALF[1])),
    ]
}

/// Adds packed counts of any size, and carries what is due.
#[inline(always)]
pub fn add(counts: &Word, carries: &Word, amount: u64) {
    let mut due = carries_in(amount);
    let amount = amount & !HALF_FULL;
    if needs_carry(counts.add(amount).wrapping_add(amount)) {
        let all = counts.take();
        counts.add(all & !HALF_FULL);
        due += carries_in(all);
    }
    if due != 0 {
        carries.add(due);
    }
}

/// Adds counts that may be too large to pack.
pub fn add_size(counts: &Word, carries: &Word, [packets, bytes]: Size) {
    carries.add(
        Detail::PACKET_CARRIES.of(packets / HALF[0]) | Detail::BYTE_CARRIES.of(bytes / HALF[1]),
    );
    add(counts, carries, pack([packets % HALF[0], bytes % HALF[1]]));
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_count_is_lost_in_a_carry(
            sizes in prop::collection::vec([0..1u64 << 24, 0..1u64 << 40], 1..40),
        ) {
            let (counts, carries) = (Word::zeroed(), Word::zeroed());
            sizes.iter().for_each(|&size| add(&counts, &carries, pack(size)));
            let sums = [0, 1].map(|unit| sizes.iter().map(|size| size[unit]).sum::<u64>());
            prop_assert_eq!(unpack(counts.get(), carries.get()), sums);
        }
    }
}
