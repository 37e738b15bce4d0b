//! The parts of a compiled policy whose size varies. They lie in arrays of equal blocks, which are
//! written once.

use bytemuck::{Pod, Zeroable};

use super::packet::PacketFlags;
use super::rule::RuleId;
use super::time::Nanos;

/// Room for the block arrays of the policies in force and of those being written.
pub const BLOCK_ARRAYS: usize = 16;

/// Half of a plan, a node of a tree, a run of rules, clauses or deadlines, or part of a bitmap.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block(pub [u64; 64]);

pub const BITS_IN_BLOCK: usize = size_of::<Block>() * 8;

impl Block {
    /// What it starts with.
    #[inline(always)]
    pub fn start<T: Pod>(&self) -> &T {
        super::bits::start_of(self)
    }

    /// For the block of a bitmap in which `bit` lies.
    #[inline(always)]
    pub(crate) const fn has_bit(&self, bit: usize) -> bool {
        self.0[bit % BITS_IN_BLOCK / 64] >> (bit % 64) & 1 != 0
    }
}

/// The way into a block array's two search trees. All zeroes gives zero for every address.
///
/// The values of the lists' trees are the ids of `allow` and `deny`. Those of the timed entries'
/// count [`Deadlines`] from the start of the array. Those of the rules' are links: an id; or
/// with [`Self::CLAUSES`], the first block of a list of [`Clause`]s; or with [`Self::FORK`], a [`Fork`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Trees {
    pub array: u32,
    /// The links for IPv4 and IPv6.
    pub roots: [u32; 2],
    /// For each family, the first block and the number of some pairs: the first 32 bits of the lowest
    /// and the highest address of what has a value. The loader makes the [`super::Filter`]s from these.
    pub spans: [[u32; 2]; 2],
}

impl Trees {
    /// A link is a value or, with this bit, the block to go on with.
    pub const BRANCH: u32 = 1 << 31;
    pub const CLAUSES: u32 = 1 << 30;
    pub const FORK: u32 = 1 << 29;
    /// Enough for four million prefixes of either family.
    pub const MAX_DEPTH: usize = 5;

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.roots == [0; 2]
    }
}

/// Where the rules that name a destination are tried, before those of shorter source prefixes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Fork {
    /// A tree of the destinations in the source's family, whose values are ids and clauses.
    pub root: u32,
    /// The link to go on with, if that has no rule for the frame.
    pub otherwise: u32,
}

impl Fork {
    /// The nested source prefixes around one address that may have rules with a destination.
    pub const MAX_NESTING: u32 = 7;
    /// Each of those is a fork, with one more before it, and clauses at the end.
    pub const MAX_STEPS: u32 = 2 * Self::MAX_NESTING + 1;
}

pub const IPV4_FANOUT: usize = 64;
pub const IPV6_FANOUT: usize = 25;

/// Sorted starts of ranges, and a link for each. Unused places repeat the last.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ipv4Node {
    pub starts: [u32; IPV4_FANOUT],
    pub links: [u32; IPV4_FANOUT],
}

/// The same, with each start as its upper and lower half.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ipv6Node {
    pub starts: [[u64; 2]; IPV6_FANOUT],
    pub links: [u32; IPV6_FANOUT],
    pub padding: [u32; 3],
}

/// Until when a range is allowed and denied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Deadlines {
    pub allowed_until: Nanos,
    pub denied_until: Nanos,
}

pub const DEADLINES_IN_BLOCK: usize = size_of::<Block>() / size_of::<Deadlines>();

/// Rules that may compete for one source, besides `default`.
pub const MAX_CLAUSES: usize = 64;
pub const CLAUSES_IN_BLOCK: usize = size_of::<Block>() / size_of::<Clause>();
pub const SIEVE_PORTS: usize = 64;

/// A set of ports or of lengths: a range, which a bitmap may thin out.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PortTest {
    pub first: u16,
    /// The last port less the first.
    pub span: u16,
    /// A block that lists, for each [`BITS_IN_BLOCK`] ports, the block with their bits; zero for none.
    pub bitmap: u32,
}

/// What a rule that names a source asks of a frame's other fields.
///
/// A list of these follows its sieve: a block that has, for each remainder of a port by
/// [`SIEVE_PORTS`], a bit for each clause that such a port may match.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Clause {
    pub port: PortTest,
    pub source_port: PortTest,
    pub rule: RuleId,
    /// The protocol, masked with `protocol_mask`, is one of these.
    pub protocols: [u8; 2],
    pub protocol_mask: u8,
    /// These must be set.
    pub flags: PacketFlags,
    /// The block of its [`DetailTest`]; zero if it names no detail.
    pub details: u32,
    /// That of its [`Exceptions`]; zero if it has none.
    pub exceptions: u32,
}

/// For IPv4 and IPv6, the root of a tree that has a value for the sources which a rule leaves to the next.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Exceptions(pub [u32; 2]);

impl Exceptions {
    #[inline(always)]
    pub const fn root(&self, packet: &super::Packet) -> u32 {
        if packet.is_ipv6() { self.0[1] } else { self.0[0] }
    }
}

/// What a rule's details ask of a frame. It fills a block.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DetailTest {
    /// A bit for each [`super::Control`], and for each TTL.
    pub controls: [u64; 16],
    pub ttls: [u64; 4],
    pub length: PortTest,
    pub payload: u64,
    pub payload_mask: u64,
    pub payload_length: u32,
    pub needs_fragment: u32,
    pub padding: [u64; 40],
}
