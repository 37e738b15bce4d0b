//! Counts the frames of each interface, where an attachment has several.

use shaper_common::abi::{
    INTERFACE_PROBES, Member, Memory, Seat, Size, Verdict, place_of_interface,
};

use crate::frame::opaque;
use crate::maps::{Maps, is_set, member};
use crate::subprograms::global;

/// The same as [`is_member`], for the quick path. That decides nothing in a tick before the general one
/// has, so a seat is never older than the tick.
#[inline(always)]
pub fn was_member(seat: &mut Seat, interface: impl Fn() -> u32) -> bool {
    !is_set() || seat.index == interface() || {
        core::hint::cold_path();
        take_seat(seat, interface())
    }
}

/// For a frame that [`was_member`]. An interface that has left the set and kept the program, as by a move
/// to another namespace, is none from the next tick on.
#[inline(always)]
pub fn is_member(seat: &mut Seat) -> bool {
    !is_set() || seat.key == Maps.tick_key() || take_seat(seat, seat.index)
}

#[inline(always)]
pub fn count(seat: &mut Seat, verdict: Verdict, size: impl FnOnce() -> Size) {
    if is_set() && verdict != Verdict::NotMine {
        let [passed, dropped] = &mut seat.fates;
        add(if verdict.is_drop() { dropped } else { passed }, size());
    }
}

#[inline(always)]
const fn add(sums: &mut Size, [packets, bytes]: Size) {
    *sums = [sums[0] + packets, sums[1].wrapping_add(bytes)];
}

/// Leaves the seat's counts with its member, and says whether the interface with this index has one.
#[inline(always)]
fn take_seat(seat: &mut Seat, index: u32) -> bool {
    global!([] find_member(seat: &mut Seat, index: u32) -> bool {
        let [passed, dropped] = core::mem::take(&mut seat.fates);
        // SAFETY: no other is in use.
        if let Some(left) = unsafe { member_at(seat.place, seat.index) } {
            add(&mut left.fates[0], passed);
            add(&mut left.fates[1], dropped);
        }
        let place = place_of(index);
        (seat.index, seat.place) = place.map_or((0, 0), |place| (index, place));
        seat.key = Maps.tick_key();
        seat.index != 0
    })
}

/// A free place does not end the search, since members come and go.
#[inline(always)]
fn place_of(index: u32) -> Option<u32> {
    let probes = if is_set() { 0..opaque(INTERFACE_PROBES.into()) as u32 } else { 0..0 };
    // SAFETY: each is out of use before the next.
    let is_there = |&place: &u32| unsafe { member_at(place, index).is_some() };
    probes.map(|probe| place_of_interface(index, probe)).find(is_there)
}

/// # Safety
///
/// As for [`member`].
#[inline(always)]
unsafe fn member_at(place: u32, index: u32) -> Option<&'static mut Member> {
    // SAFETY: the caller vouches for it.
    unsafe { member(place) }.filter(|it| it.index == index.into())
}
