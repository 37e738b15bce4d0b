//! What is kept for each interface, where an attachment has several or a rule names some.
//!
//! Both tables have an interface at the remainder of its index, or a little further on.

use bytemuck::{Pod, Zeroable};

use super::cache::TickKey;
use super::packet::Size;

pub const INTERFACE_PLACES: u32 = 1024;
pub const INTERFACE_PROBES: u32 = 64;
/// So few leave every interface a place.
pub const MAX_INTERFACES: usize = INTERFACE_PLACES as usize / 2;

/// Where the interface with this index lies, if `probe` others are in its way.
#[inline(always)]
pub const fn place_of_interface(index: u32, probe: u32) -> u32 {
    index.wrapping_add(probe) % INTERFACE_PLACES
}

/// An interface of an attachment that has several, and what one CPU has decided of its incoming frames.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Member {
    /// Zero in a free place.
    pub index: u64,
    pub fates: Fates,
}

/// What was passed, and what was dropped.
pub type Fates = [Size; 2];

/// The member that a CPU met last. Frames come in runs from one interface, so it is mostly the next one too.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Seat {
    /// Zero for none.
    pub index: u32,
    pub place: u32,
    /// The tick in which it was found.
    pub key: TickKey,
    /// What has been decided since. It goes to the member when the seat is next looked for, and readers add it in.
    pub fates: Fates,
}

/// The rules that name an interface.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct InterfaceRules {
    /// Zero in a free place.
    pub index: u32,
    /// The id of a rule that takes all its frames or, with [`super::Trees::FORK`], a block of [`InterfaceRoots`].
    pub link: u32,
}

/// The links to an interface's own trees: by whether the rules that only monitor are left out, and then by family.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct InterfaceRoots {
    pub drops: [[u32; 2]; 2],
    pub limits: [[u32; 2]; 2],
}
