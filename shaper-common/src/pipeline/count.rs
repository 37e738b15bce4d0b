//! Exact counts for rules and sources, without making CPUs wait for each other.

use super::subprograms::Subprograms;
use crate::abi::bits::opaque;
use crate::abi::{
    CACHED_DROPS, CachedRule, Counter, Counts, Direction, DropMark, Entry, FIRST_RULES, Fate,
    Features, Frame, Index, Memory, PendingDrops, RULES_IN_CHUNK, RuleFlags, RuleId, Size, Sources,
    Status, Unit, Verdict,
};
use crate::table::{Found, NO_ENTRY};

/// In place of the source of a frame that meets no limit, and so was not looked up.
pub(super) const NO_SOURCE: u32 = NO_ENTRY - 1;

/// Where a rule counts the packets and the bytes of a frame with this verdict and fate.
#[inline(always)]
pub(super) fn counters_for(verdict: Verdict, fate: Fate) -> [Counter; 2] {
    let packets = if fate == Fate::Dropped {
        Counter::dropped_for(verdict)
    } else {
        Counter::of(fate, Unit::Packets)
    };
    [packets, Counter::of(fate, Unit::Bytes)]
}

/// Adds to two of a rule's counters. Unless it `has_many` rules, the program has only the first.
#[inline(always)]
pub(super) fn add<'m>(
    (memory, has_many): (impl Memory<'m>, bool),
    counts: &mut Counts,
    (id, direction): (RuleId, Direction),
    [first, second]: [Counter; 2],
    size: Size,
) {
    if let Some(place) = id.among_first(FIRST_RULES) {
        let counters = &mut counts.rules[place];
        counters[first.place()] += size[0];
        counters[second.place()] = counters[second.place()].wrapping_add(size[1]);
    } else if has_many && let Some(chunk) = memory.chunk(id.0 / RULES_IN_CHUNK as u32) {
        let place = opaque(id.0.into()) as usize % RULES_IN_CHUNK;
        if first.0 == Counter::of(Fate::Passed, Unit::Packets).0 {
            let [packets, bytes] = &direction.of(&chunk.passed)[place];
            packets.raise(size[0]);
            bytes.raise(size[1]);
        } else {
            let counters = &direction.of(&chunk.counters)[place];
            counters[first.place()].raise(size[0]);
            counters[second.place()].raise(size[1]);
        }
    }
}

/// Adds one to a counter of incoming frames.
#[inline(always)]
pub fn add_one<'m>(memory: impl Memory<'m>, counts: &mut Counts, id: RuleId, counter: Counter) {
    // Or its bounds are checked in 32 bits, which Linux 6.1 does not carry over to all 64.
    let counter = Counter(opaque(counter.0 as u64) as usize);
    let has_many = memory.is_loaded(Features::ADDRESSES);
    add((memory, has_many), counts, (id, Direction::In), [counter; 2], [1, 0]);
}

/// Counts the frame for its source and its rule, and returns what is to become of it.
#[inline(always)]
pub fn count<'m>(
    memory: impl Subprograms<'m>,
    counts: &mut Counts,
    rule: &CachedRule,
    frame: &Frame,
    source: u32,
    verdict: Verdict,
) -> Verdict {
    let is_refused = verdict.is_drop();
    if let Some(Found { index, entry, .. }) = Found::numbered(memory, source) {
        let is_counted = match is_refused {
            true => count_drop(counts, (index, entry), rule.drop_mark, frame.size),
            false => {
                entry.has_room(false, rule.drop_mark, frame.size) && {
                    entry.count(false, frame.size);
                    true
                }
            }
        };
        if !is_counted {
            memory.count_in_ledger(counts, rule, frame, source, is_refused.into());
            if is_refused {
                memory.note_drop(rule, source);
            }
        }
    } else if source == NO_ENTRY {
        counts.untracked += frame.size[0];
    }
    let fate = match verdict {
        Verdict::Delay => Fate::Delayed,
        _ if !is_refused => Fate::Passed,
        _ if rule.flags.contains(RuleFlags::MONITOR) => Fate::WouldDrop,
        _ => Fate::Dropped,
    };
    let counters = counters_for(verdict, fate).map(|it| Counter(opaque(it.0 as u64) as usize));
    let (has_many, direction) = (memory.is_loaded(Features::ADDRESSES), frame.hook.direction());
    add((memory, has_many), counts, (rule.id.reported(), direction), counters, frame.size);
    if fate == Fate::WouldDrop { Verdict::Pass } else { verdict }
}

/// Counts a refused frame for its source, and says whether it could. If not, nothing has changed.
#[inline(always)]
pub(super) fn count_drop(
    counts: &mut Counts,
    (index, entry): (Index, &Entry),
    mark: DropMark,
    size: Size,
) -> bool {
    let pending = &mut counts.drops[index.get() % CACHED_DROPS];
    if pending.mark != mark {
        core::hint::cold_path();
        return false;
    }
    // Taking the place of another that is still sending would cost more than it saves.
    if pending.id == entry.id.get() {
        pending.size = [pending.size[0] + size[0], pending.size[1] + size[1]];
        return true;
    }
    let has_room = entry.has_room(true, mark, size);
    if has_room {
        entry.count(true, size);
    }
    has_room
}

/// Records when a source has lost a frame. Not every drop comes here, but the first of most stamps does.
#[inline(always)]
pub fn note_drop<'m>(memory: impl Sources<'m>, rule: &CachedRule, source: u32) -> Option<()> {
    let (ledger, now) =
        (memory.ledger(memory.index(source)?)?, Status::SEEN.get(rule.current.0) + 1);
    if rule.drop_mark.fate() == Fate::Dropped && ledger.dropped_at.get() != now {
        ledger.dropped_at.set(now);
    }
    Some(())
}

/// Counts a frame that has found no room: among the pending drops if those in its place are stale, and
/// else in its source's ledger.
#[inline(always)]
pub fn count_in_ledger<'m>(
    memory: impl Sources<'m>,
    counts: &mut Counts,
    (mark, size): (DropMark, Size),
    source: u32,
    is_refused: bool,
) -> Option<()> {
    let found = Found::numbered(memory, source)?;
    let pending = &mut counts.drops[found.index.get() % CACHED_DROPS];
    if is_refused && pending.mark != mark {
        if let Some(earlier) = Found::numbered(memory, pending.index)
            && earlier.entry.id.get() == pending.id
            && let Some(ledger) = earlier.ledger()
        {
            ledger.count(pending.mark.fate(), pending.size);
        }
        *pending = PendingDrops { id: found.entry.id.get(), size, index: source, mark };
    } else {
        let ledger = found.ledger()?;
        found.entry.make_room(ledger, mark);
        ledger.count(if is_refused { mark.fate() } else { Fate::Passed }, size);
    }
    Some(())
}
