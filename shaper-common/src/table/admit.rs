//! Who gets into a full table, and who leaves.

use bytemuck::{Pod, Zeroable};

use super::{Entry, Grouping, Hash, NO_SLOT, Shape, Status, WAYS, mix, slot_at};
use crate::ban;
use crate::bits::rolled;
use crate::cpu::Cpu;
use crate::memory::Sources;
use crate::time::Nanos;

/// Periods of 4 ms.
const PERIOD_SHIFT: u32 = 22;

/// A CPU lets about this many unknown sources into full sets in a period, drawn by lot from their
/// frames. The work does not grow with a flood, and a heavy source, with many lots, is soon in.
const ADMISSIONS_A_PERIOD: u64 = 1024;

/// The id of a slot while it changes hands. Its owner is zero, which no rule has.
const CHANGING_HANDS: u64 = 1 << 63;

/// The claim of a banned source, which no other beats.
const NEVER_EVICT: u32 = u32::MAX / WAYS;

/// One CPU's part in filling the table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Admission {
    period: u64,
    /// Frames that have missed a full set in this period.
    misses: u64,
    /// The same for the period before, or for this one if that is more.
    lots: u64,
    /// Frames that were decided with no entry.
    pub untracked: u64,
    pub evictions: u64,
    /// The least claim so far, and its way. In a local, each value would be a state to verify.
    weakest: u32,
    padding: u32,
}

impl Admission {
    /// Whether this frame's source is to be let into a full set.
    #[inline(always)]
    pub(super) fn samples(&mut self, hash: Hash, now: Nanos) -> bool {
        let period = now.0 >> PERIOD_SHIFT;
        if period != self.period {
            core::hint::cold_path();
            self.lots = if period.wrapping_sub(self.period) <= 3 { self.misses } else { 0 };
            (self.period, self.misses) = (period, 0);
        }
        self.misses += 1;
        self.lots = self.lots.max(self.misses);
        // The same frame draws the same lot again, if it comes back here on the slow way.
        let lot = mix(hash.0 ^ self.untracked) >> 32;
        let admitted = lot.wrapping_mul(self.lots) >> 32 < ADMISSIONS_A_PERIOD;
        self.untracked += u64::from(!admitted);
        admitted
    }
}

/// Looks through a whole set, for the rare source whose tag an earlier way has too.
#[inline(never)]
fn search<'m>(memory: impl Sources<'m>, set: u32, id: u64) -> u32 {
    let mut slots = rolled(WAYS).map(|way| slot_at(set, way));
    slots
        .find(|&slot| memory.entry(slot).is_some_and(|entry| entry.id.get() == id))
        .unwrap_or(NO_SLOT)
}

/// Gives the frame's source a slot: a free one, or that of the entry with the least claim.
#[inline(always)]
pub fn admit<'m>(
    memory: impl Sources<'m>,
    cpu: &mut Cpu,
    shape: &Shape,
    grouping: &Grouping,
    hash: u64,
) -> u32 {
    let hash = Hash(hash);
    let (set, id) = (hash.set(shape), hash.id(grouping));
    let Some(tags) = memory.tags(set) else { return NO_SLOT };
    if tags.find(hash.tag()).is_some() {
        let slot = search(memory, set, id);
        if slot != NO_SLOT {
            return slot;
        }
    }
    let mut slot =
        if tags.is_full() { NO_SLOT } else { claim_free_slot(memory, set, hash.home_way(), id) };
    let evicts = slot == NO_SLOT;
    if evicts {
        slot = weakest_slot(memory, cpu, set, hash.home_way());
    }
    let (Some(entry), Some(detail)) = (memory.entry(slot), memory.detail(slot)) else {
        cpu.admission.untracked += 1;
        return NO_SLOT;
    };
    if evicts {
        let owner = entry.id.get();
        if owner == CHANGING_HANDS || !entry.id.replace(owner, CHANGING_HANDS) {
            cpu.admission.untracked += 1;
            return NO_SLOT;
        }
        cpu.admission.evictions += 1;
        entry.status.set(0);
        entry.recent.clear();
        detail.passed.clear();
        detail.dropped.clear();
        detail.would_drop.clear();
        detail.penalty.set(0);
        detail.usage.set(0);
        detail.last_departure.set(0);
    }
    let packet = &cpu.frame.packet;
    detail.address.set(packet.source);
    detail.is_ipv6.set(packet.is_ipv6().into());
    let [ipv4_length, ipv6_length] = grouping.prefix_lengths;
    detail.prefix_length.set(if packet.is_ipv6() { ipv6_length } else { ipv4_length });
    tags.set(slot % WAYS, hash.tag());
    entry.id.set(id);
    slot
}

/// A slot that was never used is all zeroes, a valid start. So two CPUs that meet a new source at
/// once both use the slot that one of them claims, and not a frame goes uncounted.
#[inline(never)]
fn claim_free_slot<'m>(memory: impl Sources<'m>, set: u32, home_way: u32, id: u64) -> u32 {
    let claims =
        |entry: &Entry| (entry.id.get() == 0 && entry.id.replace(0, id)) || entry.id.get() == id;
    let mut slots = rolled(WAYS).map(|step| slot_at(set, home_way + step));
    slots.find(|&slot| memory.entry(slot).is_some_and(claims)).unwrap_or(NO_SLOT)
}

/// The first lapsed slot from the home way on, or the one with the least claim, or [`NO_SLOT`].
///
/// Starting there, and not with the stalest, lets some entries of every age live on, so that a
/// slow client that joins a flood is still there when it sends again.
#[inline(never)]
fn weakest_slot<'m>(memory: impl Sources<'m>, cpu: &mut Cpu, set: u32, home_way: u32) -> u32 {
    cpu.admission.weakest = NEVER_EVICT * WAYS;
    for step in 0..WAYS {
        let way = (home_way + step) % WAYS;
        let claim = claim(memory, slot_at(set, way), cpu.now);
        if claim == 0 {
            return slot_at(set, way);
        }
        let weakest = core::hint::black_box(&mut cpu.admission.weakest);
        *weakest = (*weakest).min(claim * WAYS + way);
    }
    let weakest = *core::hint::black_box(&mut cpu.admission.weakest);
    if weakest / WAYS == NEVER_EVICT { NO_SLOT } else { slot_at(set, weakest) }
}

#[inline(always)]
fn claim<'m>(memory: impl Sources<'m>, slot: u32, now: Nanos) -> u32 {
    let Some(entry) = memory.entry(slot) else { return NEVER_EVICT };
    let status = Status(entry.status.get());
    if status.is_banned() && ban::holds(memory, slot, now) {
        NEVER_EVICT
    } else {
        status.claim(now.stamp())
    }
}
