//! The source table's arrays. Those that only some rules need exist only while a policy has such a rule.

use bytemuck::{Pod, Zeroable};

use super::bits::Field;
use super::counters::SOURCE_FATES;
use super::fleet::Weight;
use super::packet::Address;
use super::rule::RuleId;
use super::shared::{Shared, Word};

/// The entries of a set, among which a source may be anywhere.
pub const WAYS: u32 = 16;

pub const MAX_SUBWINDOWS: usize = 10;

/// What places sources in the table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TableKeys {
    /// Keeps senders from choosing their sets.
    pub secret: [u64; 4],
    /// How far apart the hashes of shared rules with neighbouring ids lie.
    pub stride: u64,
}

/// The place of an entry. It is within the table, as the verifier too must see at each use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index(pub(crate) u64);

/// The frames that have missed a full set on all CPUs together. See [`crate::table::admit`].
#[derive(Zeroable)]
#[repr(C)]
pub struct Misses {
    pub period: Word,
    /// In that period, and in the one before.
    pub now: Word,
    pub earlier: Word,
}

/// Two bytes for each way of a set: enough to tell, nearly always, that a source is not there.
#[derive(Zeroable)]
#[repr(C)]
pub struct Tags(pub(crate) [Word; 4]);

impl Tags {
    /// Set in every tag, and so in no free way.
    pub(crate) const TAKEN: u32 = 1 << 15;
}

/// What every frame of a source needs. With many sources a frame's cost is that of fetching this, so it
/// is kept to half a cache line.
#[derive(Zeroable)]
#[repr(C, align(32))]
pub struct Entry {
    /// Zero in an entry that was never used.
    pub id: Word,
    /// A [`Status`].
    pub status: Word,
    /// The word of the rule's first rate. See [`crate::limit`]. Those of second rates are an array apart.
    pub word: Word,
    /// [`RecentCounts`].
    pub recent: Word,
}

impl Entry {
    /// The id is an [`super::Owner`], and part of the source's hash.
    pub(crate) const OWNER: Field = Field::first(24);
    pub(crate) const HASH: Field = Self::OWNER.then(40);
    /// The id of an entry while it changes hands. It has no owner.
    pub(crate) const CHANGING_HANDS: u64 = 1 << 63;
}

/// A source's latest passes and refusals in one word, so that counting a frame is one addition.
#[derive(Clone, Copy)]
pub struct RecentCounts(pub u64);

impl RecentCounts {
    pub(crate) const PASSED_PACKETS: Field = Field::first(11);
    pub(crate) const PASSED_BYTES: Field = Self::PASSED_PACKETS.then(20);
    pub(crate) const REFUSED_PACKETS: Field = Self::PASSED_BYTES.then(12);
    pub(crate) const REFUSED_BYTES: Field = Self::REFUSED_PACKETS.then(20);
    /// Set if monitor mode spared the frames that were refused.
    pub(crate) const SPARED: Field = Self::REFUSED_BYTES.then(1);
}

/// Who a source is, and what has become of its frames.
#[derive(Zeroable)]
#[repr(C)]
pub struct Ledger {
    /// The address of some frame of the source.
    pub address: Shared<Address>,
    /// With [`Entry::recent`], these are its counts: by [`super::Fate`], and then by [`super::Unit`].
    pub counts: [[Word; 2]; SOURCE_FATES],
    /// The part of what passed that had to wait.
    pub delayed: [Word; 2],
    /// A [`Penalty`].
    pub penalty: Word,
    pub rule: Shared<RuleId>,
    pub is_ipv6: Shared<u8>,
    /// It counts while the status says that the source is spread.
    pub weight: Shared<Weight>,
    /// One more than the stamp of a recent drop; zero for none.
    pub dropped_at: Word,
}

/// How fast a source sends, now and usually. See [`crate::flood::pace`].
#[derive(Zeroable)]
#[repr(C, align(8))]
pub struct Pace {
    /// What it has lately taken of its rule's total, while that is busy.
    pub usage: Shared<u32>,
    /// The low half of the packets that it had offered at its latest refresh.
    pub offered: Shared<u32>,
    /// Fading sums, in 256ths: of its packets over a second or so…
    pub recent: Shared<u32>,
    /// …and of its packets and its stamps over a longer time without a flood.
    pub usual_packets: Shared<u32>,
    pub usual_stamps: Shared<u32>,
}

const _: () = assert!(size_of::<Entry>() == 32 && size_of::<Ledger>() == 104);

/// How long we have known a source, and how it has behaved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Status(pub u64);

impl Status {
    /// The stamp of the latest frame. It wraps after nine years.
    pub(crate) const SEEN: Field = Field::first(32);
    /// The revision of the rule that the account's words were last settled under.
    pub(crate) const REVISION: Field = Self::SEEN.then(8);
    /// Set from the first frame on.
    pub(crate) const LIVE: Field = Self::REVISION.then(1);
    pub(crate) const BANNED: Field = Self::LIVE.then(1);
    /// A [`Standing`].
    pub(crate) const STANDING: Field = Self::BANNED.then(2);
    /// One more than the stamps for which its frames have found the total calm; zero if they have not.
    pub(crate) const CALM: Field = Self::STANDING.then(4);
    /// [`super::Plan::refill_log2`], for whoever chooses an eviction without the rule at hand.
    pub(crate) const REFILL_LOG2: Field = Self::CALM.then(5);
    /// Stamps since the latest offence; the greatest value stands for long ago or never.
    pub(crate) const CLEAN: Field = Self::REFILL_LOG2.then(8);
    /// Set while the source is over its rate on a fleet's members together.
    pub(crate) const SPREAD: Field = Self::CLEAN.then(1);

    /// The stamps that a source with nothing to earn may go without a refresh.
    pub const LONGEST_LAG: u8 = 7;
}

/// A source's rank when its rule's total is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Unknown, just arrived, or over its own rate.
    New,
    /// It has come back in a later stamp, and so is more than a forged address used once.
    Returning,
    /// It was getting through, within its rate, while the total was not being reached.
    Established,
}

impl Standing {
    pub const fn name(self) -> &'static str {
        ["new", "returning", "established"][self as usize]
    }
}

/// A source's recent offences, or its ban.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Penalty(pub u64);

impl Penalty {
    pub(crate) const NEWER_COUNT: Field = Field::first(20);
    pub(crate) const NEWER_START: Field = Self::NEWER_COUNT.then(11);
    pub(crate) const OLDER_COUNT: Field = Self::NEWER_START.then(20);
    pub(crate) const OLDER_START: Field = Self::OLDER_COUNT.then(11);

    /// Once the source is banned, the word holds the end of the ban instead.
    pub(crate) const UNTIL: Field = Field::first(61);
    /// Set for a ban that was earned under `monitor`, and ends with that.
    pub(crate) const MONITORED: Field = Self::UNTIL.then(1);
    /// Set for one that was earned during a trial, and ends if that lapses.
    pub(crate) const ON_TRIAL: Field = Self::MONITORED.then(1);
    pub(crate) const BANNED: Field = Self::ON_TRIAL.then(1);
}

/// One for each of a source's words.
#[derive(Zeroable)]
#[repr(C, align(8))]
pub struct Histories(pub(crate) [History; 2]);

/// What was spent in each earlier subwindow, the latest first, for one rate.
///
/// Each amount has 24 bits: exact up to a million, and within four millionths beyond. What rounding
/// leaves out stays in the word, and so expires a subwindow later.
#[derive(Zeroable)]
#[repr(C)]
pub struct History(pub(crate) [[Shared<u8>; 3]; MAX_SUBWINDOWS - 1]);

impl History {
    pub(crate) const DIGITS: Field = Field::first(20);
    /// A power of four.
    pub(crate) const SCALE: Field = Self::DIGITS.then(4);

    /// Under a window, an account's word holds what is spent in the whole of it, above [`Self::FLOOR`]…
    pub(crate) const HEIGHT: Field = Field::first(48);
    /// …and the subwindow that it was last brought up to.
    pub(crate) const SUBWINDOW: Field = Self::HEIGHT.then(16);
    /// Keeps a refund that comes just after its subwindow expired from borrowing from the number.
    pub(crate) const FLOOR: u64 = 1 << 32;
}
