//! Who gets into a full table, and who leaves.
//!
//! Unknown sources are let into full sets by lot, drawn among their frames. So the work does not grow
//! with a flood, and a heavy source, with many lots, is soon in.

use super::find::{Found, NO_ENTRY, candidates};
use super::key::{Key, mix};
use crate::abi::bits::{Field, opaque, rolled};
use crate::abi::{
    Admission, Entry, Features, Index, Misses, Nanos, Pace, Packet, QueueState, RuleId, Sources,
    Tick, WAYS,
};

/// Periods of 4 ms.
const PERIOD_SHIFT: u32 = 22;

/// A CPU lets in about this many in a period.
const ADMISSIONS_A_PERIOD: u64 = 1024;
/// Past two million such frames a second the CPU is short of time, and lets in fewer. Past twice that a light
/// client has no chance either way, and a heavy source needs few lots, so they fall faster, down to the fewest.
const HURRIED_FROM: u64 = 8192;
const FEWEST_ADMISSIONS: u64 = 64;
/// All CPUs together take this many periods to replace the whole table: twice what a source needs to
/// become established.
const PERIODS_A_TURNOVER: u64 = 256;

impl Misses {
    /// Adds some frames of the period that is ending or running, and gives those of a whole one.
    #[inline(always)]
    fn add(&self, frames: u64, period: u64) -> u64 {
        if frames != 0 {
            self.now.raise(frames);
        }
        // Another CPU's clock may be a period ahead.
        let seen = self.period.get();
        if seen.wrapping_sub(period) > 1 && self.period.compare_and_swap(seen, period) {
            self.earlier.set(carried_over(self.now.swap(0), seen, period));
        }
        self.now.get().max(self.earlier.get())
    }
}

/// The misses of the period `then`, unless that is too long ago to say anything of `now`.
#[inline(always)]
const fn carried_over(misses: u64, then: u64, now: u64) -> u64 {
    if now.wrapping_sub(then) <= 3 { misses } else { 0 }
}

impl Admission {
    /// Says whether a frame that has missed a full set stays out, and if so counts it.
    #[inline(always)]
    pub(crate) fn skips(&mut self) -> bool {
        let skips = self.skip != 0;
        if skips {
            self.skip -= 1;
        }
        skips
    }

    #[inline(always)]
    pub(crate) const fn is_of_period(&self, now: Nanos) -> bool {
        self.period == now.0 >> PERIOD_SHIFT
    }
}

impl Tick {
    /// Draws how many frames are to go by before the next is let in: after so many were `admitted`, or
    /// as a period begins.
    #[inline(always)]
    pub(crate) fn draw_lots(&mut self, all: &Misses, capacity: u64, admitted: u64) {
        /// Spacings count these parts of a frame.
        const ONE: u64 = 256;
        let (own, period) = (&mut self.admission, self.now.0 >> PERIOD_SHIFT);
        let frames = own.drawn - own.skip + admitted;
        own.misses += frames;
        if own.period != period {
            own.earlier_misses = carried_over(own.misses, own.period, period);
            (own.period, own.misses) = (period, 0);
        }
        let misses = own.misses.max(own.earlier_misses);
        let past = |from: u64, admissions: u64| admissions * from / misses.max(from);
        let admissions =
            past(2 * HURRIED_FROM, past(HURRIED_FROM, ADMISSIONS_A_PERIOD)).max(FEWEST_ADMISSIONS);
        let for_table = all.add(frames, period) * ONE * PERIODS_A_TURNOVER / capacity.max(1);
        let spacing = (misses * ONE / admissions).max(for_table).min(i32::MAX as u64);
        own.random = own.random.wrapping_add(self.keys.secret[0] | 1);
        // The mean skip is one less than the frames that come to each admission.
        own.skip = (((mix(mix(own.random)) >> 32) * (2 * spacing).saturating_sub(ONE)) >> 32) / ONE;
        own.drawn = own.skip;
    }
}

/// Where a source is to go: an entry's number, and the claim of whoever has that now.
#[derive(Clone, Copy)]
pub struct Place(pub u64);

impl Place {
    const NUMBER: Field = Field::first(32);
    const CLAIM: Field = Self::NUMBER.then(30);
    /// Clear if the entry is the source's own.
    const EVICTS: Field = Self::CLAIM.then(1);
    /// Its claim is that of a banned source, which no other beats.
    pub const NOWHERE: Self = Self(Self::EVICTS.mask() | Self::CLAIM.mask() | NO_ENTRY as u64);
}

/// The source's own entry or a free one, or else the first lapsed one from the home way on, or else the
/// one with the least claim. `has_ban` is [`super::ban::is_in_force`].
///
/// Starting there, and not with the stalest, lets some entries of every age live on, so that a
/// slow client that joins a flood is still there when it sends again.
#[inline(always)]
pub fn place_for<'m>(
    memory: impl Sources<'m>,
    tick: &Tick,
    key: Key,
    has_ban: impl Fn(Index) -> bool,
) -> Place {
    let home = key.home(memory);
    if let Some(index) = claim_own_or_free(memory, home, key) {
        return Place(index.number().into());
    }
    let mut weakest = Place::NOWHERE.0;
    for step in rolled(WAYS) {
        let index = home.in_way(home.number() + step);
        let status = memory.entry(index).status();
        if status.is_banned() && has_ban(index) {
            continue;
        }
        let claim = status.claim(tick.now.stamp());
        let place =
            Place::EVICTS.mask() | Place::CLAIM.of(claim.into()) | u64::from(index.number());
        if claim == 0 {
            return Place(place);
        }
        // The lesser, with no branch: each would double the paths that the verifier walks.
        let difference = place.wrapping_sub(weakest);
        weakest = weakest.wrapping_add(difference & opaque((difference as i64 >> 63) as u64));
    }
    Place(weakest)
}

/// Ways are taken in order from the home way and never freed, so a source's entry lies before any
/// free one. An entry that was never used is all zeroes, a valid start. So two CPUs that meet a new
/// source at once both use the one that either claims, and not a frame goes uncounted.
#[inline(always)]
fn claim_own_or_free<'m>(memory: impl Sources<'m>, home: Index, key: Key) -> Option<Index> {
    let claims = |entry: &Entry| {
        (entry.id.get() == 0 && entry.id.compare_and_swap(0, key.id)) || entry.id.get() == key.id
    };
    let is_candidate = candidates(memory.tags(home), key);
    let mut indexes = rolled(WAYS).map(|step| home.in_way(home.number() + step));
    indexes.find(|&index| is_candidate(index.number()) && claims(memory.entry(index)))
}

/// Gives the packet's source under this rule its place, and returns that entry's number or [`NO_ENTRY`].
#[inline(always)]
pub fn occupy<'m>(
    memory: impl Sources<'m>,
    admission: &mut Admission,
    (packet, rule): (&Packet, RuleId),
    key: Key,
    Place(place): Place,
) -> u32 {
    let Some(Found { index, entry, .. }) = Found::numbered(memory, Place::NUMBER.get(place) as u32)
    else {
        return NO_ENTRY;
    };
    let Some(ledger) = memory.ledger(index) else { return NO_ENTRY };
    if Place::EVICTS.is_set(place) {
        let id = entry.id.get();
        if id == Entry::CHANGING_HANDS || !entry.id.compare_and_swap(id, Entry::CHANGING_HANDS) {
            return NO_ENTRY;
        }
        admission.evictions += 1;
        entry.status.set(0);
        entry.recent.set(0);
        ledger.counts.as_flattened().iter().for_each(|word| word.set(0));
        ledger.delayed.iter().for_each(|word| word.set(0));
        ledger.penalty.set(0);
        ledger.dropped_at.set(0);
        if memory.is_loaded(Features::TOTALS) {
            memory.pace(index).inspect(|pace| pace.forget());
        }
        if memory.is_loaded(Features::DISCIPLINE) {
            memory.queue_state(index).inspect(|queue| queue.forget());
        }
    } else if entry.status().is_live() {
        return index.number();
    }
    ledger.address.set(packet.source);
    ledger.is_ipv6.set(packet.is_ipv6().into());
    ledger.rule.set(rule);
    memory.tags(index).set(index.number(), key.tag());
    // On arm64, another CPU could see a plain store before those above.
    entry.id.swap(key.id);
    index.number()
}

impl Pace {
    #[inline(always)]
    fn forget(&self) {
        self.usage.set(0);
        self.usual_stamps.set(0);
    }
}

impl QueueState {
    #[inline(always)]
    fn forget(&self) {
        self.share.set(0);
        self.last_departure.set(Nanos(0));
        self.next_signal.set(Nanos(0));
    }
}
