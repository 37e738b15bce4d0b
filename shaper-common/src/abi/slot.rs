//! A compiled policy: the tables that every frame reads, and the way to its block arrays.

use bytemuck::{Pod, Zeroable};

use super::block::Trees;
use super::directory::Directory;
use super::features::Features;
use super::fingerprint::{Control, PAYLOAD_BYTES};
use super::interfaces::{INTERFACE_PLACES, InterfaceRules};
use super::packet::PacketFlags;
use super::rule::RuleId;
use super::source::TableKeys;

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

/// One whole policy, with the [`FieldTables`] of the same number. The loader writes a slot only while no
/// frame can read it, but for its mode.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    pub features: Features,
    pub keys: TableKeys,
    pub mode: StoredMode,
    /// How many prefixes `lists` was made from.
    pub listed: u32,
    /// Allowed and denied prefixes.
    pub lists: Trees,
    /// Allowed and denied prefixes that lapse, and the latest few that do not.
    pub timed: Trees,
    /// The rules that name an address, and the same without those that only monitor.
    pub all: RuleTrees,
    pub enforcing: RuleTrees,
    /// Only the spans of all rules' exceptions, and none under [`Features::SEARCHED_LIMITS`].
    pub excepted: Trees,
    pub padding: u32,
    /// By [`super::Direction`], where the rest lies in the block array of those trees.
    pub sections: [Sections; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RuleTrees {
    /// Rules with `drop` come before all others, and so have trees of their own.
    pub drops: Trees,
    pub limits: Trees,
}

/// All zeroes is a direction that has no rules.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sections {
    /// The first block of the rules, which lie by their ids, and how many there are.
    pub rules: u32,
    pub rule_count: u32,
    pub plans: u32,
    pub plan_count: u32,
    /// The first block of the groups, which lie by their ids too.
    pub groups: u32,
    pub padding: u32,
    /// For IPv4 and IPv6.
    pub directories: [Directory; 2],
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
    /// The rules with `drop`, with `fragment`, with another detail of the headers, with `payload`, and with `monitor`.
    pub drops: RuleSet,
    pub for_fragments: RuleSet,
    pub with_headers: RuleSet,
    pub with_payload: RuleSet,
    pub monitors: RuleSet,
    /// The rules with `except`, and by [`Self::place_of_best`] the block of their [`super::Exceptions`].
    pub excepting: RuleSet,
    pub exceptions: [u32; 128],
    pub by_port: PortTable,
    pub by_source_port: PortTable,
    pub details: DetailTables,
    pub interfaces: [InterfaceRules; INTERFACE_PLACES as usize],
}

/// The same for the details.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DetailTables {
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
    /// By the port as it lies in a frame.
    pub classes: [u8; 1 << 16],
}
