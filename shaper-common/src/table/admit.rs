//! Who gets into a full table, and who leaves.

use super::ban;
use super::find::{NO_ENTRY, candidates};
use super::key::{Key, index_of, mix};
use crate::abi::bits::rolled;
use crate::abi::{Admission, Cpu, Entry, Memory, Nanos, Status, Tags, WAYS};

/// Periods of 4 ms.
const PERIOD_SHIFT: u32 = 22;

/// A CPU lets about this many unknown sources into full sets in a period, drawn by lot from their
/// frames. The work does not grow with a flood, and a heavy source, with many lots, is soon in.
const ADMISSIONS_A_PERIOD: u64 = 1024;
/// Past two million such frames a second the CPU is short of time, and lets in fewer, down to this.
const FEWEST_ADMISSIONS: u64 = 256;
const HURRIED_FROM: u64 = 8192;

/// The claim of a banned source, which no other beats.
const NEVER_EVICT: u32 = u32::MAX / WAYS;

impl Admission {
    /// Says whether a frame that has missed a full set stays out, and if so counts it.
    #[inline(always)]
    pub(crate) fn skips(&mut self) -> bool {
        let skips = self.skip != 0;
        if skips {
            self.skip -= 1;
        }
        skips
    }

    /// Draws how many frames are to go by before the next.
    #[inline(always)]
    pub(crate) fn draw(&mut self, secret: u64) {
        self.random = self.random.wrapping_add(secret | 1);
        let lot = mix(mix(self.random)) >> 32;
        let misses = self.misses.max(self.earlier_misses);
        let admissions =
            (ADMISSIONS_A_PERIOD * HURRIED_FROM / misses.max(HURRIED_FROM)).max(FEWEST_ADMISSIONS);
        // The mean skip is one less than the frames that come to each admission.
        let range = (2 * misses).saturating_sub(admissions);
        self.skip = (lot.wrapping_mul(range) >> 32) / admissions;
        self.misses += self.skip + 1;
    }

    #[inline(always)]
    pub(crate) fn begin_tick(&mut self, now: Nanos, secret: u64) {
        let period = now.0 >> PERIOD_SHIFT;
        if period != self.period {
            let is_recent = period.wrapping_sub(self.period) <= 3;
            self.earlier_misses = if is_recent { self.misses.saturating_sub(self.skip) } else { 0 };
            (self.period, self.misses) = (period, 0);
            self.draw(secret);
        }
    }
}

/// Finds the entry of the frame's source or subnet, or makes one: in a free way, or in place of the
/// one with the least claim. [`NO_ENTRY`] if none can be had.
#[inline(always)]
pub fn admit<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, key: Key) -> u32 {
    let set = key.set(&cpu.tick.table);
    let Some(tags) = memory.tags(set) else { return NO_ENTRY };
    let mut index = claim_own_or_free(memory, tags, set, key.hash, key.id);
    let evicts = index == NO_ENTRY;
    if evicts {
        index = weakest(memory, cpu, set, key.home_way());
    }
    let (Some(entry), Some(detail)) = (memory.entry(index), memory.detail(index)) else {
        return NO_ENTRY;
    };
    if evicts {
        let id = entry.id.get();
        if id == Entry::CHANGING_HANDS || !entry.id.compare_and_swap(id, Entry::CHANGING_HANDS) {
            return NO_ENTRY;
        }
        cpu.admission.evictions += 1;
        entry.status.set(0);
        entry.recent.set(0);
        detail.counts.as_flattened().iter().for_each(|word| word.set(0));
        detail.usage.set(0);
        detail.pace.forget();
        detail.penalty.set(0);
        detail.delayed.iter().for_each(|word| word.set(0));
        detail.share.set(0);
        detail.queue.last_departure.set(Nanos(0));
        detail.queue.next_signal.set(Nanos(0));
    } else if Status(entry.status.get()).is_live() {
        return index;
    }
    detail.address.set(cpu.frame.packet.source);
    detail.is_ipv6.set(cpu.frame.packet.is_ipv6().into());
    detail.rule.set(cpu.frame.rule);
    tags.set(index, key.tag());
    entry.id.set(key.id);
    index
}

/// Ways are taken in order from the home way and never freed, so a source's entry lies before any
/// free one. An entry that was never used is all zeroes, a valid start. So two CPUs that meet a new
/// source at once both use the one that either claims, and not a frame goes uncounted.
#[inline(never)]
fn claim_own_or_free<'m>(
    memory: impl Memory<'m>,
    tags: &Tags,
    set: u32,
    hash: u64,
    id: u64,
) -> u32 {
    let key = Key { hash, id };
    let claims = |entry: &Entry| {
        (entry.id.get() == 0 && entry.id.compare_and_swap(0, id)) || entry.id.get() == id
    };
    let is_candidate = candidates(tags, key);
    let mut indexes = rolled(WAYS).map(|step| index_of(set, key.home_way() + step));
    indexes
        .find(|&index| is_candidate(index) && memory.entry(index).is_some_and(claims))
        .unwrap_or(NO_ENTRY)
}

/// The first lapsed entry from the home way on, or the one with the least claim, or [`NO_ENTRY`].
///
/// Starting there, and not with the stalest, lets some entries of every age live on, so that a
/// slow client that joins a flood is still there when it sends again.
#[inline(never)]
fn weakest<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, set: u32, home_way: u32) -> u32 {
    cpu.admission.weakest = (NEVER_EVICT * WAYS).into();
    for step in 0..WAYS {
        let way = (home_way + step) % WAYS;
        let claim = claim(memory, cpu, index_of(set, way));
        if claim == 0 {
            return index_of(set, way);
        }
        let weakest = core::hint::black_box(&mut cpu.admission.weakest);
        *weakest = (*weakest).min((claim * WAYS + way).into());
    }
    let weakest = *core::hint::black_box(&mut cpu.admission.weakest) as u32;
    if weakest / WAYS == NEVER_EVICT { NO_ENTRY } else { index_of(set, weakest) }
}

#[inline(always)]
fn claim<'m>(memory: impl Memory<'m>, cpu: &Cpu, index: u32) -> u32 {
    let Some(entry) = memory.entry(index) else { return NEVER_EVICT };
    let status = Status(entry.status.get());
    match status.is_banned() {
        true if ban::is_in_force(memory, &cpu.tick, index) => NEVER_EVICT,
        _ => status.claim(cpu.tick.now.stamp()),
    }
}
