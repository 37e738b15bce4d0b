//! Counts the frames of each interface, where an attachment has several.

use shaper_common::abi::{INTERFACE_PROBES, Seat, Size, Verdict, place_of_interface};

use crate::frame::opaque;
use crate::maps::{is_set, member};
use crate::subprograms::global;

/// The same as [`is_member`], for the quick path. That decides nothing in a tick before the general one
/// has, so a seat is never older than the tick.
#[inline(always)]
pub fn was_member(seat: &mut Seat, interface: impl Fn() -> u32) -> bool {
    !is_set() || seat.index == interface() || {
        core::hint::cold_path();
        is_member(seat, interface)
    }
}

/// Finds the interface's seat. One that has left the set and kept the program, as by a move to another
/// namespace, has none.
#[inline(always)]
pub fn is_member(seat: &mut Seat, interface: impl Fn() -> u32) -> bool {
    !is_set() || {
        let index = interface();
        global!([] find_member(seat: &mut Seat, index: u32) -> bool {
            *seat = seat_of(index).unwrap_or_default();
            seat.index != 0
        })
    }
}

/// It comes last, so that the CPU does it while it waits for the source.
#[inline(always)]
pub fn count(seat: &Seat, verdict: Verdict, size: impl FnOnce() -> Size) {
    if is_set()
        && verdict != Verdict::NotMine
        // SAFETY: no other is in use.
        && let Some(member) = unsafe { member(seat.place) }
    {
        let [packets, bytes] = size();
        let sums = if verdict.is_drop() { &mut member.dropped } else { &mut member.passed };
        *sums = [sums[0] + packets, sums[1].wrapping_add(bytes)];
    }
}

/// A free place does not end the search, since members come and go.
#[inline(always)]
fn seat_of(index: u32) -> Option<Seat> {
    let probes = if is_set() { 0..opaque(INTERFACE_PROBES.into()) as u32 } else { 0..0 };
    // SAFETY: each is out of use before the next.
    let is_there =
        |&place: &u32| unsafe { member(place).is_some_and(|it| it.index == index.into()) };
    let place = probes.map(|probe| place_of_interface(index, probe)).find(is_there)?;
    Some(Seat { index, place })
}
