//! Counts the frames of each interface, where an attachment has several.

use shaper_common::abi::{INTERFACE_PROBES, Member, Size, Verdict, place_of_interface};

use crate::frame::opaque;
use crate::maps::{is_set, member};
use crate::subprograms::global;

/// Where a frame is counted for its interface; nowhere if the attachment has only that one.
pub struct Tally(Option<&'static mut Member>);

impl Tally {
    /// None for an interface that has left the set and kept the program, as by a move to another namespace.
    ///
    /// # Safety
    ///
    /// Call it once in a run of a program.
    #[inline(always)]
    pub unsafe fn of(interface: impl Fn() -> u32) -> Option<Self> {
        if !is_set() {
            return Some(Self(None));
        }
        let index = interface();
        // SAFETY: the caller holds no other, and only one of these two is kept.
        unsafe {
            let home = member(place_of_interface(index, 0))?;
            if home.index == index.into() {
                return Some(Self(Some(home)));
            }
            core::hint::cold_path();
            let probe = global!([] find_member(index: u32) -> u32 { probe_of(index) });
            (probe != 0).then(|| Self(member(place_of_interface(interface(), probe))))
        }
    }

    #[inline(always)]
    pub fn count(self, verdict: Verdict, size: impl FnOnce() -> Size) {
        if let Some(member) = self.0.filter(|_| verdict != Verdict::NotMine) {
            let [packets, bytes] = size();
            let sums = if verdict.is_drop() { &mut member.dropped } else { &mut member.passed };
            *sums = [sums[0] + packets, sums[1].wrapping_add(bytes)];
        }
    }
}

/// Zero if it is not there. A free place does not end the search, since members come and go.
#[inline(always)]
fn probe_of(index: u32) -> u32 {
    let probes = if is_set() { 1..opaque(INTERFACE_PROBES.into()) as u32 } else { 0..0 };
    // SAFETY: each is out of use before the next.
    let is_there = |&probe: &u32| unsafe {
        member(place_of_interface(index, probe)).is_some_and(|it| it.index == index.into())
    };
    probes.into_iter().find(is_there).unwrap_or(0)
}
