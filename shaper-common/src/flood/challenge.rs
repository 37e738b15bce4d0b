//! Lets the sender of a SYN prove its address, with no listener and no state for the flood.
//!
//! The SYN gets a SYN-ACK whose acknowledgement is a keyed hash of its addresses and ports, and so is wrong.
//! TCP answers that with a RST which carries the number, and sends its SYN again. That one passes, with all its
//! options, to whoever is to have it.

use core::hash::Hasher;

use siphasher::sip::SipHasher13;

use crate::abi::bits::opaque;
use crate::abi::{Cookies, Packet, Tick};
use crate::queue::discipline::hash_of_flow;

/// A number holds in its period of 4.3 s, and in the next.
const PERIOD_SHIFT: u32 = 32;
/// The bits that hold the hash. The two above them keep the number far from the right one.
const HASH_MASK: u32 = u32::MAX >> 2;
/// The least by which it lies behind that. A client's connection tracking takes an ACK that is behind for
/// a late one, and lets it by, where it holds one that is ahead invalid.
const LEAST_BEHIND: u32 = 1 << 29;

/// The number for the packet's connection, so many periods ago.
#[inline(always)]
pub fn number(tick: &Tick, packet: &Packet, periods_ago: u64) -> u32 {
    let (secret, pair) = (&tick.keys.secret, |word: usize| {
        u64::from(packet.source[word]) << 32 | u64::from(packet.destination[word])
    });
    let mut hash = SipHasher13::new_with_keys(secret[0] ^ secret[2], secret[1] ^ secret[3]);
    let period = (tick.now.0 >> PERIOD_SHIFT).wrapping_sub(periods_ago);
    hash.write_u64(period << 32 | u64::from(packet.source_port) << 16 | u64::from(packet.port));
    hash.write_u64(pair(0));
    if packet.is_ipv6() {
        (1..4).for_each(|word| hash.write_u64(pair(word)));
    }
    hash.finish() as u32 & HASH_MASK
}

/// What acknowledges nothing of a SYN with this sequence number.
#[inline(always)]
pub const fn acknowledgement(number: u32, sequence: u32) -> u32 {
    let latest = sequence.wrapping_sub(LEAST_BEHIND);
    latest.wrapping_sub(latest.wrapping_sub(number) & HASH_MASK)
}

#[inline(always)]
pub const fn is_answer(sequence: u32, number: u32) -> bool {
    sequence & HASH_MASK == number
}

/// What is known of a SYN's connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Record {
    #[default]
    New,
    /// It has had a challenge, and no RST has come. Something on its way may not let one by.
    Repeated,
    Proven,
}

impl Cookies {
    #[inline(always)]
    pub(crate) fn note_proof(&self, tick: &Tick, packet: &Packet) {
        let hash = hash_of_flow(tick, packet);
        self.proofs[opaque(hash >> 32) as usize % self.proofs.len()].set(hash as u32 | 1);
    }

    /// A proof serves once.
    #[inline(always)]
    pub(crate) fn note_syn(&self, tick: &Tick, packet: &Packet) -> Record {
        let hash = hash_of_flow(tick, packet);
        let place = opaque(hash >> 32) as usize;
        let (proof, challenged) = (
            &self.proofs[place % self.proofs.len()],
            &self.challenged[place % self.challenged.len()],
        );
        if proof.get() == hash as u32 | 1 {
            proof.set(0);
            return Record::Proven;
        }
        let is_repeated = challenged.get() == hash as u16 | 1;
        challenged.set(hash as u16 | 1);
        if is_repeated { Record::Repeated } else { Record::New }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_challenge_lies_far_behind_the_right_number(number in 0..=HASH_MASK, sequence: u32) {
            let sent = acknowledgement(number, sequence);
            prop_assert!(is_answer(sent, number) && (1 << 29..3 << 29).contains(&sequence.wrapping_sub(sent)));
        }
    }
}
