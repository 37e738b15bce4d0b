//! Who gets into a full table, and who leaves.

use bytemuck::{Pod, Zeroable};

use super::{Entry, Grouping, Hash, NO_SLOT, Shape, Status, WAYS, mix};
use crate::ban;
use crate::bits::rolled;
use crate::cpu::{Cpu, Quota};
use crate::memory::Sources;
use crate::time::Nanos;

/// Periods of 4 ms.
const PERIOD_SHIFT: u32 = 22;

/// In each period a CPU admits this many unknown sources outright, and after n of them, the next
/// with a chance of this in n. The work grows with the logarithm of a flood, and a heavy source,
/// which draws many lots, is soon in.
const SURE_ADMISSIONS: u64 = 384;

/// The id of a slot while it changes hands. Its owner is zero, which no rule has.
const CHANGING_HANDS: u64 = 1 << 63;

/// The claim of a banned source, which no other beats.
const NEVER_EVICT: u32 = u32::MAX / WAYS;

/// One CPU's part in filling the table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Admission {
    misses: Quota,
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
        let misses = self.misses.spend(now.0 >> PERIOD_SHIFT, 1);
        let lot = mix(hash.0 ^ self.untracked) >> 32;
        let admitted = lot.wrapping_mul(misses) >> 32 < SURE_ADMISSIONS;
        self.untracked += u64::from(!admitted);
        admitted
    }
}

/// Looks through a whole set, for the rare source whose tag an earlier way has too.
#[inline(never)]
fn search<'m>(memory: impl Sources<'m>, shape: &Shape, set: u32, id: u64) -> u32 {
    let mut slots = rolled(WAYS).map(|way| shape.slot(set, way));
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
        let slot = search(memory, shape, set, id);
        if slot != NO_SLOT {
            return slot;
        }
    }
    let mut way = if tags.is_full() { WAYS } else { claim_free_way(memory, shape, set, id) };
    let evicts = way >= WAYS;
    if evicts {
        let first_way = (mix(hash.0 ^ cpu.admission.evictions) >> 60) as u32;
        way = weakest_way(memory, cpu, shape, set, first_way);
    }
    let slot = shape.slot(set, way);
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
        entry.account.status.set(0);
        entry.passed.clear();
        entry.dropped.clear();
        detail.would_drop.clear();
        detail.penalty.set(0);
        detail.usage.set(0);
    }
    let packet = &cpu.frame.packet;
    detail.address.set(packet.source);
    detail.is_ipv6.set(packet.is_ipv6().into());
    let [ipv4_length, ipv6_length] = grouping.prefix_lengths;
    detail.prefix_length.set(if packet.is_ipv6() { ipv6_length } else { ipv4_length });
    tags.set(way, hash.tag());
    entry.id.set(id);
    slot
}

/// A slot that was never used is all zeroes, a valid start. So two CPUs that meet a new source at
/// once both use the slot that one of them claims, and not a frame goes uncounted.
#[inline(never)]
fn claim_free_way<'m>(memory: impl Sources<'m>, shape: &Shape, set: u32, id: u64) -> u32 {
    let claims =
        |entry: &Entry| (entry.id.get() == 0 && entry.id.replace(0, id)) || entry.id.get() == id;
    rolled(WAYS).find(|&way| memory.entry(shape.slot(set, way)).is_some_and(claims)).unwrap_or(WAYS)
}

/// The first lapsed way from `first_way` on, or the one with the least claim, or [`WAYS`].
///
/// Starting at random, and not with the stalest, lets some entries of every age live on, so that a
/// slow client that joins a flood is still there when it sends again.
#[inline(never)]
fn weakest_way<'m>(
    memory: impl Sources<'m>,
    cpu: &mut Cpu,
    shape: &Shape,
    set: u32,
    first_way: u32,
) -> u32 {
    cpu.admission.weakest = NEVER_EVICT * WAYS;
    for step in 0..WAYS {
        let way = (first_way + step) % WAYS;
        let claim = claim(memory, shape.slot(set, way), cpu.now);
        if claim == 0 {
            return way;
        }
        let weakest = core::hint::black_box(&mut cpu.admission.weakest);
        *weakest = (*weakest).min(claim * WAYS + way);
    }
    let weakest = *core::hint::black_box(&mut cpu.admission.weakest);
    if weakest / WAYS == NEVER_EVICT { WAYS } else { weakest % WAYS }
}

#[inline(always)]
fn claim<'m>(memory: impl Sources<'m>, slot: u32, now: Nanos) -> u32 {
    let Some(entry) = memory.entry(slot) else { return NEVER_EVICT };
    let status = Status(entry.account.status.get());
    if status.is_banned() && ban::holds(memory, slot, now) {
        NEVER_EVICT
    } else {
        status.claim(now.stamp())
    }
}
