//! What is a rule's own, in one direction. Its limits are in its [`super::Plan`].

use bytemuck::{Pod, Zeroable};

use super::bits::opaque;
use super::block::Block;
use super::group::GroupId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct RuleId(pub u32);

impl RuleId {
    pub const DEFAULT: Self = Self(0);
    pub const ALLOW: Self = Self(1);
    pub const DENY: Self = Self(2);
    /// What is not IP, and IPv6's neighbour discovery.
    pub const LINK: Self = Self(3);
    /// The rest of `link`. Each has an id so as to have limits of its own, and counts as [`Self::LINK`].
    pub const DHCP: Self = Self(4);
    pub const ROUTERS: Self = Self(5);
    pub const PATH_MTU: Self = Self(6);
    pub const FIRST_NAMED: Self = Self(7);

    /// The id under which its frames are counted and reported.
    #[inline(always)]
    pub fn reported(self) -> Self {
        if (Self::DHCP..=Self::PATH_MTU).contains(&self) { Self::LINK } else { self }
    }

    /// Its place in an array of the first `count` rules.
    #[inline(always)]
    pub fn among_first(self, count: usize) -> Option<usize> {
        // The compiler may test one copy of the id and use another, which the verifier cannot follow.
        Some(opaque(self.0.into()) as usize).filter(|&place| place < count)
    }
}

/// Marks table entries as those of one rule, family and prefix length, past or present. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Owner(pub u32);

impl Owner {
    /// The bit that marks the entries of outgoing frames. Owners of sources lie below it.
    pub const OUT: u32 = 1 << 22;
    /// The bit that marks the entries of subnets.
    pub const SUBNET: u32 = 1 << 23;
}

/// All zeroes is an id that no rule has.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    /// Added to the floor of the plan's first limit. A rule keeps its floor through changes of rate,
    /// and with this it can do so and still share a plan with rules that have another past.
    pub offset: u64,
    /// For IPv4 and IPv6.
    pub owners: [Owner; 2],
    pub plan: u32,
    /// Counts changes to the limits, so that a source is brought up to date at its next frame.
    pub revision: u8,
    /// Whether it is in a [`super::Directory`], and so is cached under its plan and not its id.
    pub is_listed: u8,
    /// By [`super::Scope`], for each limit: revisions since its words began to mean what they mean
    /// now, up to 255.
    pub ages: [[u8; 2]; 3],
    pub parent: GroupId,
    pub padding: u16,
}

pub const RULES_IN_BLOCK: usize = size_of::<Block>() / size_of::<Rule>();
