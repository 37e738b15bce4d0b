//! A hash table of subscribers' prefixes, which spares their frames the search of a tree.
//!
//! It holds only prefixes in which one rule takes every frame. It may leave any out: the tree has all.

use bytemuck::{Pod, Zeroable};

use super::block::Block;
use super::group::GroupId;
use super::rule::{Owner, RuleId};

/// One family's table in one direction. All zeroes is none.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Directory {
    pub first_block: u32,
    pub blocks: u32,
    /// The prefix lengths that it holds, the commonest first, and then zeroes.
    pub lengths: [u8; Directory::LENGTHS],
    /// Whether the prefixes are destinations.
    pub is_by_destination: u8,
    pub padding: u32,
}

impl Directory {
    pub const LENGTHS: usize = 3;
    /// A prefix lies in its own place of its block, or within so many from there on.
    pub const PROBES: usize = 4;
    pub const LISTINGS_IN_BLOCK: usize = size_of::<Block>() / size_of::<Listing>();
}

/// A prefix, and as much of its [`super::Rule`] as the quick path needs.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Listing {
    /// The prefix's bits, moved to the low end.
    pub prefix: u64,
    pub offset: u64,
    pub id: RuleId,
    pub plan: u32,
    pub owner: Owner,
    pub revision: u8,
    /// Zero in a free place.
    pub length: u8,
    pub parent: GroupId,
}
