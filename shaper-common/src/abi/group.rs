//! Groups, whose totals hold the frames of several rules. See [`crate::queue::groups`].

use bytemuck::{Pod, Zeroable};

use super::block::Block;
use super::plan::Ratio;
use super::shared::{Shared, Word};
use super::state::Latest;
use super::time::Nanos;

pub const MAX_GROUPS: usize = 4096;
pub const MAX_GROUP_DEPTH: u32 = 8;
/// Enough for a full policy to be replaced by one with other names, during a trial.
pub const GROUP_IDS: usize = 4 * MAX_GROUPS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct GroupId(pub u16);

impl GroupId {
    pub const NONE: Self = Self(0);

    /// In a range that the verifier can see.
    #[inline(always)]
    pub fn place(self) -> usize {
        super::bits::opaque(self.0.into()) as usize % GROUP_IDS
    }
}

/// A group's totals count time, and not tokens, so that a new rate needs no handing over. This is their
/// unit: so many halvings of a nanosecond.
pub const GROUP_TIME_SHIFT: u32 = 16;

/// One of a group's totals, as lengths of time. All zeroes is none.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct GroupLimit {
    /// How long the total takes over a packet or a byte.
    pub price: u64,
    pub depth: u64,
    /// How much longer a frame may wait while the group is dropping.
    pub queue: u64,
}

/// A group in one direction.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Group {
    /// By [`super::Unit`].
    pub limits: [GroupLimit; 2],
    pub claim: Claim,
    /// The packets and bytes that it may take from the totals above it in advance.
    pub batch: [u32; 2],
    /// None where no total lies above it.
    pub parent: GroupId,
    pub padding: [u16; 23],
}

pub const GROUPS_IN_BLOCK: usize = size_of::<Block>() / size_of::<Group>();

/// How a rule or a group competes with the other children of its parent.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Claim {
    /// The service that it gets first, each nanosecond.
    pub minimum: Ratio,
    /// Whether service is bytes. If not, a packet is [`Self::PACKET`] of it.
    pub is_in_bytes: u64,
}

impl Claim {
    pub const PACKET: u64 = 1024;
}

/// One group's, in one direction. Any values will do to start from.
#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct GroupState {
    /// Bytes in the lower half and packets in the upper, which all totals above have been charged for.
    pub credit: Word,
    /// By [`super::Unit`], when each total will have carried all that has passed.
    pub busy_until: [Word; 2],
    /// The service of the child that has had most…
    pub lead: Word,
    /// …what that was a little while ago, and when this last followed it.
    pub trail: Word,
    pub trailed: Shared<Nanos>,
    /// Its own, among the children of its parent.
    pub service: Word,
    /// When its own total last dropped a frame, and last dropped or delayed one.
    pub refusal: Latest,
    pub reached: Latest,
    /// When any total last dropped a frame of one of its own rules.
    pub pressed: Latest,
    /// When its own total last dropped a TCP segment that had no queue to wait in.
    pub tcp_refusal: Latest,
    /// When a frame last found each total idle, and when one last spent what was saved up for TCP.
    pub idle: [Latest; 2],
    pub savings_spent: Latest,
}

/// By [`super::Direction`].
pub type GroupStates = [GroupState; 2];

/// What its groups have said to a frame.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Turn {
    pub now: Nanos,
    /// The longest that any of them would have it wait, and which one that is.
    pub wait_ns: u64,
    pub fullest: GroupId,
    /// A [`Lateness`].
    pub lateness: u8,
    /// Whether its group's credit pays for it, or else whether all have room for more credit.
    pub has_credit: u8,
    pub is_calm: u8,
    /// Its service counts 2ⁿ times.
    pub weight_log2: u8,
    /// In 256ths of a depth: what its lags, and its source's standing, let it draw.
    pub lag: u8,
    pub standing: u8,
    /// How long its rule's share takes over a byte, in 2⁻¹⁶ ns.
    pub share_price: u64,
    pub is_unqueued_tcp: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Lateness {
    /// It may pass, at once or after its wait.
    InTime,
    /// Only if its flow is light.
    Late,
    Refused,
}
