//! A compiled policy: the tables that every frame reads, and the way to its block arrays.

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

use super::bits::opaque;
use super::block::Trees;
use super::direction::Direction;
use super::packet::PacketFlags;
use super::rule::RuleId;
use super::source::TableShape;
use super::traits::{Control, PAYLOAD_BYTES};

/// The hook at which frames are decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Mode {
    Native = 1,
    Generic,
    Tc,
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::Native, Self::Generic, Self::Tc];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Generic => "generic",
            Self::Tc => "tc",
        }
    }
}

impl core::fmt::Display for Mode {
    fn fmt(&self, f: &mut core::fmt::Formatter) -> core::fmt::Result {
        f.write_str(self.name())
    }
}

/// A [`Mode`], or zero where a trial has lifted the limits or never had them confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct StoredMode(u32);

impl StoredMode {
    pub fn new(mode: Option<Mode>) -> Self {
        Self(mode.map_or(0, |mode| mode as u32))
    }

    #[inline(always)]
    pub const fn is(self, mode: Mode) -> bool {
        self.0 == mode as u32
    }

    #[inline(always)]
    pub const fn is_off(self) -> bool {
        self.0 == 0
    }

    pub fn get(self) -> Option<Mode> {
        Mode::ALL.into_iter().find(|&mode| self.is(mode))
    }
}

/// What a policy uses. A frame skips the work for all else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Features(u32);

bitflags! {
    impl Features: u32 {
        /// A list, or a rule besides `default`.
        const CLASSIFY = 1;
        const SOURCE_PORTS = 1 << 1;
        /// Incoming frames may wait.
        const QUEUE = 1 << 2;
        /// Outgoing frames are decided.
        const OUT = 1 << 3;
        const OUT_QUEUE = 1 << 4;
        const DETAILS = 1 << 5;

        /// A rule with `drop`.
        const DROPS = 1 << 6;
        /// A total for incoming frames, and so a use for profiles.
        const TOTALS = 1 << 7;
        const COOKIES = 1 << 8;
    }
}

impl Features {
    /// Either direction's queue.
    pub const QUEUES: Self = Self::QUEUE.union(Self::OUT_QUEUE);
    /// Those that outgoing frames pass by.
    pub const INCOMING: Self =
        Self::DETAILS.union(Self::DROPS).union(Self::TOTALS).union(Self::COOKIES);
}

/// One whole policy. The loader writes a slot only while no frame can read it, but for its mode.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PolicySlot {
    pub header: SlotHeader,
    pub fields: FieldTables,
    /// The union of the filters of the three sets of trees in the header.
    pub filter: PrefixFilter,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SlotHeader {
    pub mode: StoredMode,
    pub features: Features,
    pub table: TableShape,
    /// The rules that name an address. Their block array starts with every rule, by id.
    pub rules: Trees,
    /// Allowed and denied prefixes.
    pub lists: Trees,
    /// Allowed and denied prefixes that lapse, and the latest few that do not.
    pub timed: Trees,
    /// How many prefixes `lists` was made from.
    pub listed: u32,
    /// The block at which the rules for outgoing frames start; zero if there are none.
    pub out_rules: u32,
    /// The roots for the rules with `drop`, which lie with the others and share their filter.
    pub drop_roots: [u32; 2],
}

impl SlotHeader {
    /// The block at which a direction's rules start.
    #[inline(always)]
    pub const fn first_rule(&self, direction: Direction) -> u32 {
        direction.pick([0, self.out_rules])
    }
}

/// A set of the rules that name no address. The lowest bit is the one that wins.
pub type RuleSet = u64;

/// For each field of a frame, the rules that its value allows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FieldTables {
    /// By [`Self::place_of_best`].
    pub rules: [RuleId; 128],
    /// By the packet's flags, and then by its protocol.
    pub by_protocol: [[RuleSet; 256]; PacketFlags::COMBINATIONS],
    /// The rules with `drop`, with any detail, and with `payload`.
    pub drops: RuleSet,
    pub with_details: RuleSet,
    pub with_payload: RuleSet,
    pub by_port: PortTable,
    pub by_source_port: PortTable,
    pub traits: TraitTables,
}

/// The same for the details.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TraitTables {
    /// By whether it is a fragment, and then by its TTL.
    pub by_ttl: [[RuleSet; 256]; 2],
    pub by_control: [RuleSet; Control::COUNT],
    pub by_length: PortTable,
    pub by_payload_length: [RuleSet; 2 * PAYLOAD_BYTES],
    /// By a byte's place, and then by its value.
    pub by_payload: [[RuleSet; 256]; PAYLOAD_BYTES],
}

impl FieldTables {
    /// A number of its own for each lowest bit, and for none. eBPF cannot count zeroes.
    #[inline(always)]
    pub const fn place_of_best(rules: RuleSet) -> usize {
        const DE_BRUIJN: u64 = 0x03f7_9d71_b4cb_0a89;
        ((rules & rules.wrapping_neg()).wrapping_mul(DE_BRUIJN) >> 57) as usize
    }
}

/// Ports that the same rules allow form a class.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PortTable {
    pub by_class: [RuleSet; 256],
    pub classes: [u8; 1 << 16],
}

/// A bit for each /18 of IPv4, and then one for each of 65,536 groups of IPv6's /32s. An address whose bit is
/// clear is in no tree, and so most frames search none.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PrefixFilter(pub [u64; PrefixFilter::BITS / 64]);

impl PrefixFilter {
    pub const IPV4_BITS: u32 = 18;
    pub const IPV6_BITS: u32 = 16;
    const BITS: usize = (1 << Self::IPV4_BITS) + (1 << Self::IPV6_BITS);

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, more)| *word |= more);
    }

    /// The bit of the addresses whose first 32 bits are `start`.
    #[inline(always)]
    pub fn bit(start: u32, is_ipv6: bool) -> usize {
        if is_ipv6 {
            // Linux 6.1 loses a number's bounds in an exclusive or, so the remainder must come last.
            let folded = opaque((start >> Self::IPV6_BITS ^ start).into()) as usize;
            (1 << Self::IPV4_BITS) + folded % (1 << Self::IPV6_BITS)
        } else {
            (start >> (u32::BITS - Self::IPV4_BITS)) as usize
        }
    }
}
