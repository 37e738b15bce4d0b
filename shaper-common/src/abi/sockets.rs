//! What is remembered about the machine's own sockets: where it sent SYN cookies, and whom it expects
//! replies from.

use bytemuck::{Pod, Zeroable};

use super::shared::{Shared, Word};
use super::state::Latest;

pub const COOKIE_SERVICES: usize = 1024;

/// What a frame is to be answered with.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cookie {
    pub number: u32,
    /// The one that a kernel's cookie stands for.
    pub segment_size: u16,
    pub kind: CookieKind,
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct CookieKind(u16);

impl CookieKind {
    pub const NONE: Self = Self(0);
    /// See [`crate::flood::challenge`].
    pub const CHALLENGE: Self = Self(1);
    pub const OF_KERNEL: Self = Self(2);
    /// A DNS answer, which has its sender ask again over TCP.
    pub const TRUNCATION: Self = Self(3);
}

/// One for the whole interface.
#[derive(Zeroable)]
#[repr(C)]
pub struct Cookies {
    pub sent: Latest,
    /// The nanosecond up to which the allowance for SYNs that get no cookie is spent.
    pub spent_until: Word,
    /// By a hash of an address and a port, the rule that last answered there: its IPv4 owner, and its id.
    pub rules: [Word; COOKIE_SERVICES],
    /// By a hash of a connection, more of that hash: for those that have met a challenge, and those that have had one.
    pub proofs: [Shared<u32>; 1 << 14],
    pub challenged: [Shared<u16>; 1 << 17],
}

/// Until when replies may come, in steps of 4.3 s that wrap in three days. All zeroes is never.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct Expiry(pub(crate) Shared<u16>);

impl Expiry {
    pub(crate) const SHIFT: u32 = 32;
}

/// A filter of the connections that this machine has lately sent on. See [`crate::flood::replies`].
#[derive(Zeroable)]
#[repr(C, align(8))]
pub struct Connections {
    /// By the local port.
    pub ports: [Expiry; 1 << 16],
    /// By a keyed hash of that and the far address.
    pub peers: [Expiry; 1 << 17],
}
