//! Exact counts for rules and sources, without making CPUs wait for each other.

use bytemuck::{Pod, Zeroable};

use crate::bits::opaque;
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
pub const RULES_IN_CHUNK: usize = 2048;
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
pub type DropCache = [PendingDrops; 512];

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
        None => count_shared(memory, cpu, rule, verdict, monitor),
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
    if verdict != Verdict::Pass {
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
    if !verdict.is_drop() {
        seat.entry.passed.add(size);
    } else if !monitor {
        count_drop(memory, cpu, seat);
    } else if let Some(detail) = memory.detail(seat.slot) {
        seat.entry.passed.add(size);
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
        seat.entry.dropped.add(size);
    } else {
        flush(memory, pending);
        *pending = PendingDrops { id, slot: seat.slot, stamp, size };
    }
}

#[inline(never)]
fn flush<'m>(memory: impl Sources<'m>, pending: &PendingDrops) {
    if let Some(entry) = memory.entry(pending.slot)
        && entry.id.get() == pending.id
    {
        entry.dropped.add(pending.size);
    }
}
