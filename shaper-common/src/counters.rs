//! Exact counts for rules and sources, without making CPUs wait for each other.

use bytemuck::{Pod, Zeroable};

use core::hint::cold_path;

use crate::bits::{Field, opaque};
use crate::cpu::Cpu;
use crate::memory::{Memory, Sources};
use crate::shared::Word;
use crate::table::Seat;
use crate::total::Total;
use crate::verdict::Verdict;

/// Indexes into [`Counters`]. Bytes follow their packets.
pub mod counter {
    pub const PASSED: usize = 0;
    pub const DELAYED: usize = 2;
    pub const WOULD_DROP: usize = 4;
    pub const DROPPED_BYTES: usize = 6;
    /// Packets, for each of [`super::Verdict::REASONS`].
    pub const DROPPED: usize = 7;
    pub const COUNT: usize = DROPPED + super::Verdict::REASONS.len();
}

/// The counts of one rule id. They are never reset: a later rule with the id starts from a baseline.
pub type Counters = [u64; counter::COUNT];

/// Rule states come in maps of this many, which the loader adds as a policy needs them.
pub const RULES_IN_CHUNK: usize = 1024;
/// Enough for a full policy to be replaced by one with other names, during a trial.
pub const MAX_CHUNKS: usize = 3 * 65_536 / RULES_IN_CHUNK + 1;

/// What all CPUs share of a rule.
#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct RuleState {
    pub total: Total,
    /// For a rule that has no counters on each CPU.
    pub counters: [Word; counter::COUNT],
}

/// Packets and bytes.
#[derive(Zeroable)]
#[repr(C)]
pub struct SharedTally([Word; 2]);

impl SharedTally {
    #[inline(always)]
    pub fn add(&self, size: [u64; 2]) {
        self.0[0].add(size[0]);
        self.0[1].add(size[1]);
    }

    pub fn get(&self) -> [u64; 2] {
        [self.0[0].get(), self.0[1].get()]
    }

    #[inline(always)]
    pub(crate) fn clear(&self) {
        self.0[0].set(0);
        self.0[1].set(0);
    }
}

/// A source's latest passes and drops in one word, so that counting a frame is one addition.
///
/// Whoever finds a field half full moves the whole word's counts on to the source's details. The
/// other half leaves room for a frame from each of 256 CPUs in the meantime.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct RecentCounts(Word);

impl RecentCounts {
    const PASSED_PACKETS: Field = Field::first(12);
    const PASSED_BYTES: Field = Self::PASSED_PACKETS.then(20);
    const DROPPED_PACKETS: Field = Self::PASSED_BYTES.then(12);
    const DROPPED_BYTES: Field = Self::DROPPED_PACKETS.then(20);
    const HALF_FULL: u64 = Self::PASSED_PACKETS.top_bit()
        | Self::PASSED_BYTES.top_bit()
        | Self::DROPPED_PACKETS.top_bit()
        | Self::DROPPED_BYTES.top_bit();
    /// A frame of more bytes goes straight to the details. A merged one of fewer has few segments.
    const LARGEST: u64 = 2048;

    #[inline(always)]
    const fn unpack(word: u64) -> [[u64; 2]; 2] {
        [
            [Self::PASSED_PACKETS.get(word), Self::PASSED_BYTES.get(word)],
            [Self::DROPPED_PACKETS.get(word), Self::DROPPED_BYTES.get(word)],
        ]
    }

    /// Passed and dropped.
    pub fn get(&self) -> [[u64; 2]; 2] {
        Self::unpack(self.0.get())
    }

    #[inline(always)]
    pub(crate) fn clear(&self) {
        self.0.set(0);
    }
}

#[inline(always)]
fn count_recent<'m>(
    memory: impl Sources<'m>,
    seat: Seat,
    is_drop: bool,
    [packets, bytes]: [u64; 2],
) {
    let (packets_unit, bytes_unit) = match is_drop {
        true => (RecentCounts::DROPPED_PACKETS.of(1), RecentCounts::DROPPED_BYTES.of(1)),
        false => (RecentCounts::PASSED_PACKETS.of(1), RecentCounts::PASSED_BYTES.of(1)),
    };
    if bytes > RecentCounts::LARGEST {
        cold_path();
        if let Some(detail) = memory.detail(seat.slot) {
            if is_drop { &detail.dropped } else { &detail.passed }.add([packets, bytes]);
        }
    } else if seat.entry.recent.0.add(packets * packets_unit + bytes * bytes_unit)
        & RecentCounts::HALF_FULL
        != 0
    {
        cold_path();
        move_on(memory, &seat.entry.recent, seat.slot);
    }
}

#[inline(never)]
fn move_on<'m>(memory: impl Sources<'m>, recent: &RecentCounts, slot: u32) {
    let Some(detail) = memory.detail(slot) else { return };
    let [passed, dropped] = RecentCounts::unpack(recent.0.take());
    detail.passed.add(passed);
    detail.dropped.add(dropped);
}

/// Drops of one source that a CPU has not yet added to its entry.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PendingDrops {
    pub id: u64,
    pub slot: u32,
    stamp: u32,
    pub size: [u64; 2],
}

/// With this, a source that floods from many CPUs writes no shared memory. Readers add it in.
pub type DropCache = [PendingDrops; 64];

/// Counts the frame for its rule. `monitor` turns a drop into a pass that would have been one.
#[inline(always)]
pub(crate) fn count_rule<'m>(
    memory: impl Memory<'m>,
    cpu: &mut Cpu,
    rule: u32,
    verdict: Verdict,
    monitor: bool,
) {
    let size = cpu.frame.size;
    match cpu.counters.get_mut(rule as usize) {
        Some(counters) => each_counter(verdict, monitor, size, |index, amount| {
            if let Some(counter) = counters.get_mut(index) {
                *counter = counter.wrapping_add(amount);
            }
        }),
        None => {
            cold_path();
            count_shared(memory, cpu, rule, verdict, monitor);
        }
    }
}

#[inline(never)]
fn count_shared<'m>(
    memory: impl Memory<'m>,
    cpu: &Cpu,
    rule: u32,
    verdict: Verdict,
    monitor: bool,
) {
    let Some(state) = memory.rule_state(rule) else { return };
    each_counter(verdict, monitor, cpu.frame.size, |index, amount| {
        if let Some(counter) = state.counters.get(index) {
            counter.add(amount);
        }
    });
}

#[inline(always)]
fn each_counter(
    verdict: Verdict,
    monitor: bool,
    [packets, bytes]: [u64; 2],
    mut add: impl FnMut(usize, u64),
) {
    if verdict.is_drop() && !monitor {
        // The verifier does not know what the compiler does, that a reason is within bounds.
        add(opaque(counter::DROPPED.wrapping_add(verdict.reason()) as u64) as usize, packets);
        add(counter::DROPPED_BYTES, bytes);
        return;
    }
    add(counter::PASSED, packets);
    add(counter::PASSED + 1, bytes);
    if verdict == Verdict::Delay || verdict.is_drop() {
        let part = if verdict == Verdict::Delay { counter::DELAYED } else { counter::WOULD_DROP };
        add(part, packets);
        add(part + 1, bytes);
    }
}

/// Counts the frame for its source.
#[inline(always)]
pub(crate) fn count_source<'m>(
    memory: impl Sources<'m>,
    cpu: &mut Cpu,
    seat: Seat<'m>,
    verdict: Verdict,
    monitor: bool,
) {
    let size = cpu.frame.size;
    if verdict.is_drop() && !monitor {
        return count_drop(memory, cpu, seat);
    }
    count_recent(memory, seat, false, size);
    if verdict.is_drop()
        && let Some(detail) = memory.detail(seat.slot)
    {
        detail.would_drop.add(size);
    }
}

#[inline(always)]
fn count_drop<'m>(memory: impl Sources<'m>, cpu: &mut Cpu, seat: Seat<'m>) {
    let (id, size, stamp) = (seat.entry.id.get(), cpu.frame.size, cpu.now.stamp().0 as u32);
    let pending = &mut cpu.drops[seat.slot as usize % cpu.drops.len()];
    if pending.id == id && pending.slot == seat.slot {
        pending.stamp = stamp;
        pending.size = [pending.size[0] + size[0], pending.size[1] + size[1]];
    } else if pending.stamp == stamp && pending.id != 0 {
        // Taking the place of a source that is still sending would cost more than it saves.
        count_recent(memory, seat, true, size);
    } else {
        cold_path();
        flush(memory, pending);
        *pending = PendingDrops { id, slot: seat.slot, stamp, size };
    }
}

#[inline(never)]
fn flush<'m>(memory: impl Sources<'m>, pending: &PendingDrops) {
    if let (Some(entry), Some(detail)) = (memory.entry(pending.slot), memory.detail(pending.slot))
        && entry.id.get() == pending.id
    {
        detail.dropped.add(pending.size);
    }
}
