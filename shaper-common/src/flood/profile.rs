//! Learns what a rule's frames look like in quiet times, and what has grown since its total was reached.
//!
//! A flood is more uniform than real traffic, or else more varied. A frame that shares what has grown
//! is served after the others, and never dropped while the total has room.
//!
//! One frame is observed every few milliseconds, by the CPU that fills its tick cache for that
//! frame anyway. So the other frames pay nothing until there is a flood to tell them from.

use crate::abi::bits::{opaque, rolled};
use crate::abi::{
    ASPECTS, Aspect, BINS, Fingerprint, Nanos, OBSERVATIONS, Observation, Owner, Profile, Ring,
    RuleId, Stamp, Suspicion,
};

/// The time between observations varies, or senders that keep time would be seen always or never.
const SHORTEST_GAP_NS: u64 = 1_000_000;
const JITTER_BITS: u32 = 22;
/// A flood takes a moment to reach the total, so only frames from this long before are quiet ones.
const SETTLES_AFTER: u32 = Stamp::steps_in_ms(500) as u32;
/// Once there are enough quiet ones they are replaced at this pace, which takes eight minutes.
const QUIET_GAP_NS: u64 = 500_000_000;
const FLOODS_APART: u32 = Stamp::steps_in_ms(10_000) as u32;
/// Another rule may take over a profile that has been idle for so long.
const ABANDONED_NS: u64 = 60_000_000_000;

/// A bin is suspect at this many times its quiet share…
const GROWTH: u64 = 4;
/// …counting so many more quiet frames than it had, and with so many of the flood's at least.
const BENEFIT_OF_DOUBT: u64 = 4;
const FEWEST_IN_BIN: u64 = 8;
/// With fewer frames of either kind, nothing is unfamiliar.
const FEWEST_TO_COMPARE: u64 = 32;

/// Of a bin, where zero is an ordinary one.
#[derive(Clone, Copy)]
enum Kind {
    /// Quiet times never had it.
    Unfamiliar = 1,
    Grown,
}

/// One or zero, with no branch: each would double the paths that the verifier walks.
#[inline(always)]
fn exceeds(value: u64, other: u64) -> u64 {
    opaque(opaque(other.wrapping_sub(value)) >> 63)
}

/// Where a kind has its number in a word with one for each.
#[inline(always)]
const fn shift(kind: u64) -> u64 {
    kind * Aspect::BITS_OF_A_KIND
}

impl Fingerprint {
    /// A byte for each aspect. A flood may keep to one value or to a range, so some are seen twice.
    #[inline(always)]
    fn bins(&self) -> u64 {
        let hash = |value: u32| (value.wrapping_mul(0x9e37_79b1) >> 24) as u8;
        let kind = u32::from(self.protocol) << 1 | u32::from(self.is_fragment);
        u64::from_le_bytes([
            self.ttl,
            self.ttl / 16,
            self.length as u8,
            (self.length / 32).min(u8::MAX.into()) as u8,
            hash(self.source_port.into()),
            hash(kind) ^ self.control.0 as u8,
            hash(self.window.into()),
            self.options,
        ])
    }
}

#[inline(always)]
fn bin(bins: u64, aspect: usize) -> usize {
    opaque(bins >> (8 * aspect)) as usize % BINS
}

#[inline(always)]
fn place(number: u64) -> usize {
    opaque(number) as usize % OBSERVATIONS
}

impl Ring {
    /// The latest first.
    #[cfg(not(target_arch = "bpf"))]
    pub fn latest(&self) -> impl Iterator<Item = Observation> {
        let numbers = (0..self.added.get()).rev().take(OBSERVATIONS);
        numbers.map(|number| self.get(number))
    }

    #[inline(always)]
    fn get(&self, number: u64) -> Observation {
        let [a, b, c, d] = &self.observations[place(number)];
        bytemuck::must_cast([a.get(), b.get(), c.get(), d.get()])
    }

    /// Gives the bins of the observation that makes way.
    #[inline(always)]
    fn add(&self, word: impl Fn(usize) -> u64, bins: u64) -> u64 {
        let place = place(self.added.get());
        self.observations[place].iter().enumerate().for_each(|(number, to)| to.set(word(number)));
        self.added.set(self.added.get() + 1);
        let old = self.bins[place].get();
        self.bins[place].set(bins);
        old
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.added.get() >= OBSERVATIONS as u64
    }
}

impl Aspect {
    /// Changes a bin's count of the flood's frames, judges the bin anew, and gives one if any is suspect.
    #[inline(never)]
    fn recount(&self, bin: usize, change: i64, all_now: u64, all_before: u64) -> u32 {
        let bin = &self.bins[opaque(bin as u64) as usize % BINS];
        let (old, before) = (bin.get(), Self::BEFORE.get(bin.get()));
        let now = Self::NOW.get(old.wrapping_add_signed(change));
        let has_grown = exceeds(now * all_before, GROWTH * (before + BENEFIT_OF_DOUBT) * all_now)
            & exceeds(now + 1, FEWEST_IN_BIN);
        let is_unfamiliar = exceeds(1, before + has_grown) & exceeds(now, 0);
        let kind = has_grown * Kind::Grown as u64 + is_unfamiliar * Kind::Unfamiliar as u64;
        bin.set(Self::NOW.of(now) | Self::BEFORE.of(before) | Self::KIND.of(kind));
        let others =
            self.frames.get().wrapping_sub(Self::NOW.get(old) << shift(Self::KIND.get(old)));
        self.frames.set(others.wrapping_add(now << shift(kind)));

        let frames = |kind: Kind| Self::NOW.get(self.frames.get() >> shift(kind as u64));
        let (unfamiliar, grown) = (frames(Kind::Unfamiliar), frames(Kind::Grown));
        let has_enough =
            exceeds(all_now, FEWEST_TO_COMPARE) & exceeds(all_before, FEWEST_TO_COMPARE);
        // Each of these is a degree of suspicion.
        let of_unfamiliar = exceeds(2 * unfamiliar, all_now) & has_enough;
        let of_grown = exceeds(grown, 0) + exceeds(4 * grown, all_now);
        let suspicions =
            of_unfamiliar << shift(Kind::Unfamiliar as u64) | of_grown << shift(Kind::Grown as u64);
        self.suspicions.set(suspicions);
        exceeds(suspicions, 0) as u32
    }
}

impl Profile {
    /// Whether this CPU is to observe its frame, for the rule with this id and owner.
    #[inline(always)]
    pub(crate) fn claim(
        &self,
        (rule, owner): (RuleId, Owner),
        has_total: bool,
        now: Nanos,
    ) -> bool {
        let (next, is_own) = (self.next.get(), self.owner.get() == owner);
        let may_take_over = || {
            next == 0
                || self.rule.get() == rule
                || u32::from(has_total) > self.has_total.get()
                || now.0 > next + ABANDONED_NS
        };
        if now.0 < next || !(is_own || may_take_over()) {
            return false;
        }
        let added = if is_own { self.recent.added.get() } else { 0 };
        let jitter = added.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - JITTER_BITS);
        if !self.next.compare_and_swap(next, now.0 + SHORTEST_GAP_NS + jitter) {
            return false;
        }
        if !is_own {
            for ring in [&self.recent, &self.quiet] {
                ring.added.set(0);
                ring.counted.set(0);
            }
            self.settled.set(0);
            self.suspect_aspects.set(0);
            self.stale_aspects.set(if next == 0 { 0 } else { ASPECTS as u64 });
            self.rule.set(rule);
            self.owner.set(owner);
        }
        self.has_total.set(has_total.into());
        true
    }

    /// Clears an aspect, if one is stale. One at a time is as much as the verifier cares to follow.
    #[inline(always)]
    fn clears_one(&self) -> bool {
        let Some(stale) = self.stale_aspects.get().checked_sub(1) else { return false };
        let aspect = &self.aspects[opaque(stale) as usize % ASPECTS];
        aspect.frames.set(0);
        aspect.suspicions.set(0);
        aspect
            .bins
            .as_chunks::<8>()
            .0
            .iter()
            .for_each(|bins| bins.iter().for_each(|bin| bin.set(0)));
        self.stale_aspects.set(stale);
        true
    }

    /// For a CPU that has just won its [`Self::claim`].
    #[inline(always)]
    pub(crate) fn observe(&self, fingerprint: &Fingerprint, is_in_flood: bool, now: Nanos) {
        if self.clears_one() {
            return;
        }
        let (stamp, bins) = (now.stamp().0 as u32, fingerprint.bins());
        let ends_one =
            self.recent.is_full() && self.recent.get(self.recent.added.get()).is_in_flood != 0;
        let last: u64 = bytemuck::must_cast([stamp, is_in_flood.into()]);
        let words: &[u64; 3] = bytemuck::must_cast_ref(fingerprint);
        let old_bins = self.recent.add(|number| words.get(number).copied().unwrap_or(last), bins);
        if ends_one {
            self.count_flood(old_bins, -1);
        }
        if is_in_flood {
            if self.recent.counted.get() == 0
                || stamp.wrapping_sub(self.flood_seen.get()) > FLOODS_APART
            {
                self.flood_began.set(stamp);
            }
            self.flood_seen.set(stamp);
            self.settled.set(self.recent.added.get());
            self.count_flood(bins, 1);
        } else {
            // More than one, so as to catch up.
            self.settle_one(now);
            self.settle_one(now);
        }
    }

    #[inline(never)]
    fn settle_one(&self, now: Nanos) {
        let (added, settled) = (self.recent.added.get(), self.settled.get());
        let settled = settled.max(added.saturating_sub(OBSERVATIONS as u64));
        let age = (now.stamp().0 as u32).wrapping_sub(self.recent.get(settled).stamp);
        if settled < added && age > SETTLES_AFTER {
            self.settled.set(settled + 1);
            let (was_full, bins) = (self.quiet.is_full(), self.recent.bins[place(settled)].get());
            if !was_full || now >= self.next_quiet.get() {
                self.next_quiet.set(now.plus(QUIET_GAP_NS));
                let oldest = &self.recent.observations[place(settled)];
                let old_bins = self.quiet.add(|number| oldest[number].get(), bins);
                self.count_quiet(old_bins, -i64::from(was_full));
                self.count_quiet(bins, 1);
            }
        }
    }

    #[inline(never)]
    fn count_quiet(&self, bins: u64, change: i64) {
        self.quiet.counted.set(self.quiet.counted.get().wrapping_add_signed(change));
        for (number, aspect) in self.aspects.iter().enumerate() {
            let bin = &aspect.bins[bin(bins, number)];
            bin.set(
                Aspect::BEFORE
                    .with(bin.get(), Aspect::BEFORE.get(bin.get()).wrapping_add_signed(change)),
            );
        }
    }

    #[inline(never)]
    fn count_flood(&self, bins: u64, change: i64) {
        self.recent.counted.set(self.recent.counted.get().wrapping_add_signed(change));
        let mut suspects = 0;
        for number in rolled(ASPECTS as u32) {
            let aspect = &self.aspects[opaque(number.into()) as usize % ASPECTS];
            let (all_now, all_before) = (self.recent.counted.get(), self.quiet.counted.get());
            let bin = bin(bins, number as usize % ASPECTS);
            suspects += aspect.recount(bin, change, all_now, all_before);
        }
        self.suspect_aspects.set(suspects);
    }

    #[inline(always)]
    pub(crate) fn has_suspects(&self, owner: Owner) -> bool {
        self.owner.get() == owner && self.suspect_aspects.get() != 0
    }

    #[inline(always)]
    pub(crate) fn suspicion(&self, fingerprint: &Fingerprint) -> Suspicion {
        let bins = fingerprint.bins();
        let degree = |number: usize| {
            let aspect = &self.aspects[number];
            aspect.suspicions.get() >> shift(Aspect::KIND.get(aspect.bins[bin(bins, number)].get()))
        };
        let marks_most = |number: usize| {
            let grown =
                Aspect::NOW.get(self.aspects[number].frames.get() >> shift(Kind::Grown as u64));
            exceeds(4 * grown, 3 * self.recent.counted.get())
        };
        // Where both views of one field mark most of the flood, a frame must be like it in both. The coarse one
        // alone would take in a length's neighbours, and the fine one those that are 256 apart.
        let of_field = |fine: usize| {
            let (first, second) = (degree(fine), degree(fine + 1));
            first & second
                | u64::from((first ^ second) as u16) >> (marks_most(fine) & marks_most(fine + 1))
        };
        let all = (4..ASPECTS).map(degree).fold(of_field(0) | of_field(2), |all, it| all | it);
        Suspicion((all as u16).into()).min(Suspicion::STRONG)
    }
}
