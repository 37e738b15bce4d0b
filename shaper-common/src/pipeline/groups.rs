//! Takes a frame up the tree of its rule's groups, where those have no credit for it: once to ask them, and once to pay.

use super::subprograms::Subprograms;
use crate::abi::{CachedRule, Frame, Lateness, Status, Tick, Turn};
use crate::queue::groups;
use crate::table::NO_ENTRY;

/// Whether all have room for the frame, at once or after the wait that this gives its `turn`.
#[inline(always)]
pub fn meet<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    rule: &CachedRule,
    frame: &Frame,
    source: u32,
    turn: &mut Turn,
) -> bool {
    groups::begin(rule, frame, Status::of(memory, source), memory.now(), turn);
    memory.ask_groups(tick, rule, frame, turn);
    if turn.wait_ns != 0 {
        groups::note_reached(memory, (tick, rule), turn, false);
    }
    // Only a source with an entry has a queue.
    turn.lateness != Lateness::Refused as u8 && (turn.wait_ns == 0 || source != NO_ENTRY)
}

#[inline(always)]
pub fn ask<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    rule: &CachedRule,
    frame: &Frame,
    turn: &mut Turn,
) {
    groups::climb(rule, |below, id| {
        memory.add_lag(tick, rule, frame, below, turn);
        memory.meet_group(tick, rule, frame, id, turn)
    });
}

/// Records that a group has dropped a frame of this source.
#[inline(always)]
pub fn refuse<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    rule: &CachedRule,
    source: u32,
    turn: &Turn,
) -> Option<()> {
    groups::note_reached(memory, (tick, rule), turn, true);
    let entry = memory.entry(memory.index(source)?);
    let status = entry.status();
    if status != status.crowded_out() {
        entry.status.compare_and_swap(status.0, status.crowded_out().0);
    }
    Some(())
}

#[inline(always)]
pub fn pay<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    rule: &CachedRule,
    frame: &Frame,
    turn: &Turn,
) {
    let [packets, bytes] = groups::take_credit(memory, (tick, rule), frame.size, turn);
    groups::climb(rule, |below, id| {
        memory.serve(tick, rule, frame, below, turn);
        memory.charge_group(tick, packets, bytes, id, turn)
    });
}
