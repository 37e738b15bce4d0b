//! What a policy uses, and the sets of that for which a program can be loaded.

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

/// What a policy uses. It decides which code is loaded, which maps exist, and which hooks are taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Features(u64);

bitflags! {
    impl Features: u64 {
        /// Allowed or denied prefixes.
        const LISTS = 1;
        /// A rule besides `default`.
        const RULES = 1 << 1;
        /// A rule that names a source port or a detail.
        const DETAILS = 1 << 2;
        /// Rules that have to be searched for by address, or that are too many to count on each CPU.
        const ADDRESSES = 1 << 3;
        const WINDOWS = 1 << 4;
        const BANS = 1 << 5;
        /// A total or a subnet's rate.
        const TOTALS = 1 << 6;
        const REPLIES = 1 << 7;
        const COOKIES = 1 << 8;
        /// A total that is divided in equal shares.
        const SHARES = 1 << 9;
        /// Incoming frames may wait.
        const QUEUE = 1 << 10;
        const OUT_QUEUE = 1 << 11;
        /// A rule with `fleet` or `warm-up`.
        const PORTIONS = 1 << 12;
        /// A rule with `monitor` beside one that enforces.
        const SHADOWS = 1 << 13;
        /// A rule that names an interface, or counts by them.
        const INTERFACES = 1 << 14;
        /// A rule with a total above it.
        const GROUPS = 1 << 15;
        const FRAMING = 1 << 16;
        /// A rule with `dns-truncate`.
        const TRUNCATION = 1 << 17;
        /// A rule with `except`.
        const EXCEPTIONS = 1 << 18;

        // These need no code of their own.

        /// Outgoing frames are decided.
        const OUT = 1 << 32;
        /// A total for incoming frames, and so a use for profiles.
        const PROFILES = 1 << 33;
        /// The lists are long, or lie among many rules, and so have the finer filter.
        const FINE_FILTER = 1 << 34;
        /// One rule has so many sources or exceptions that they need it too.
        const MANY_SOURCES = 1 << 36;
        /// A rule with `drop`.
        const DROPS = 1 << 35;
        /// One without, that has to be searched for.
        const SEARCHED_LIMITS = 1 << 37;
    }
}

impl Features {
    /// Either direction's queue.
    pub const QUEUES: Self = Self::QUEUE.union(Self::OUT_QUEUE);
    /// Those under which a frame that fits its limits still meets [`crate::queue::discipline`].
    pub const DISCIPLINE: Self = Self::QUEUES.union(Self::SHARES);
    /// Those that need the egress hook.
    pub const EGRESS: Self = Self::OUT.union(Self::REPLIES);
    /// Those under which a frame may be sent back.
    pub const ANSWERS: Self = Self::COOKIES.union(Self::TRUNCATION);
    /// Those that outgoing frames pass by.
    pub const INCOMING: Self = Self::DROPS.union(Self::PROFILES).union(Self::ANSWERS);
    /// Those whose code the verifier removes unless they are used, even from a tier that has it.
    pub const OPTIONAL: Self = Self::INTERFACES
        .union(Self::GROUPS)
        .union(Self::FRAMING)
        .union(Self::TRUNCATION)
        .union(Self::EXCEPTIONS);
    /// Those, and the ones that have a large map or a slow load, are left out unless used.
    pub const ON_DEMAND: Self = Self::OPTIONAL
        .union(Self::TOTALS)
        .union(Self::PROFILES)
        .union(Self::DISCIPLINE)
        .union(Self::WINDOWS)
        .union(Self::FINE_FILTER)
        .union(Self::BANS);
    /// Those that have code.
    pub const CODE: Self = Self(Self::all().0 & u32::MAX as u64);
}

/// A set of features that the programs can be loaded with. A policy gets the first that covers it.
///
/// Were each feature loaded by itself, there would be thousands of programs that no test had seen the
/// verifier accept, and most commands would have to wait for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Tier {
    Bucket,
    /// All that `default` can do with a source's own rate, and lists.
    Listed,
    Ports,
    Subscribers,
    /// Subscribers in groups.
    Network,
    /// Rules by interface.
    Guests,
    Guarded,
    Server,
    /// One rule that shapes a link.
    Line,
    Whole,
}

impl Tier {
    pub const ALL: [Self; 10] = [
        Self::Bucket,
        Self::Listed,
        Self::Ports,
        Self::Subscribers,
        Self::Network,
        Self::Guests,
        Self::Guarded,
        Self::Server,
        Self::Line,
        Self::Whole,
    ];

    #[inline(always)]
    pub const fn features(self) -> Features {
        const fn of(features: &[Features]) -> Features {
            match features {
                [first, rest @ ..] => first.union(of(rest)),
                [] => Features::empty(),
            }
        }
        use Features as F;
        const LISTED: F = of(&[F::LISTS, F::WINDOWS, F::BANS]);
        const GUARDED: F = of(&[F::LISTS, F::RULES, F::TOTALS]);
        match self {
            Self::Bucket => F::empty(),
            Self::Listed => LISTED,
            Self::Ports => const { of(&[LISTED, F::RULES, F::DETAILS, F::SHADOWS, F::EXCEPTIONS]) },
            Self::Subscribers => const { of(&[F::LISTS, F::RULES, F::ADDRESSES]) },
            Self::Network => const { of(&[F::LISTS, F::RULES, F::ADDRESSES, F::GROUPS]) },
            Self::Guests => const { of(&[F::LISTS, F::RULES, F::INTERFACES]) },
            Self::Guarded => GUARDED,
            Self::Server => {
                const {
                    of(&[
                        GUARDED,
                        F::DETAILS,
                        F::REPLIES,
                        F::COOKIES,
                        F::TRUNCATION,
                        F::EXCEPTIONS,
                        F::BANS,
                    ])
                }
            }
            Self::Line => const { of(&[F::LISTS, F::TOTALS, F::DISCIPLINE, F::FRAMING]) },
            Self::Whole => F::CODE,
        }
    }

    /// What the names of its programs end in.
    pub const fn name(self) -> &'static str {
        [
            "bucket",
            "listed",
            "ports",
            "subscribers",
            "network",
            "guests",
            "guarded",
            "server",
            "line",
            "whole",
        ][self as usize]
    }

    pub fn covering(features: Features) -> Self {
        let covers = |tier: &Self| tier.features().contains(features & Features::CODE);
        Self::ALL.into_iter().find(covers).unwrap_or(Self::Whole)
    }
}

/// What a program is loaded with. The verifier knows these, and removes the code that they rule out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Constants {
    /// Those of the tier, and [`Features::OUT`] if the egress program is to decide.
    pub features: Features,
    /// Those of [`Features::ON_DEMAND`] that are there.
    pub on_demand: Features,
    /// A [`Tier`].
    pub tier: u32,
    /// The entries of the source table.
    pub capacity: u32,
    /// The low bits of an IPv4 address that the lists' filter leaves out.
    pub filter_shift: u32,
    /// Set for a device that is not Ethernet.
    pub is_bare_ip: u32,
    /// Unless zero, take the time from [`super::Head::test_time`], in ticks this long.
    pub test_tick_ns: u32,
    /// Set for an attachment that may have several interfaces, each a [`super::Member`].
    pub is_set: u32,
}
