//! Follows the rules whose totals are being reached, from one look at the counters to the next.

use std::collections::{BTreeMap, HashMap};

use shaper_common::abi::{Direction, Nanos, Owner, RuleState, Stamp, Standing};

use super::collect::Snapshot;
use super::counts::Counts;
use super::flood::{Established, FloodReport, Frames, Signature};
use super::model::seconds;
use super::states::states_of;

/// A flood is on while its total has refused a frame so lately, and over after a pause so long.
const ON_WITHIN_NS: u64 = 500_000_000;
const OVER_AFTER_NS: u64 = 3_000_000_000;
/// It is told once it has been watched for long enough to say something.
const TOLD_AFTER_NS: u64 = 450_000_000;
/// A thorough look at a flood reads the whole table.
const MOST_FOLLOWED: usize = 5;

/// A flooded rule's counts at one moment.
#[derive(Clone, Copy)]
struct Reading {
    time: Nanos,
    latest_refusal: Nanos,
    counts: Counts,
}

/// The established sources' frames, by the index and the id of their entries.
type FramesBySource = HashMap<(u32, u64), Frames>;

#[derive(Clone)]
struct Episode {
    first: Reading,
    latest: Reading,
    /// The latest thorough look.
    thorough: (Reading, FramesBySource),
    /// Each kind of flood so far, and the packets that were offered while it was on.
    kinds: Vec<(Signature, u64)>,
    /// From the first reading to the latest, and between the last two thorough ones.
    whole: FloodReport,
    lately: Option<FloodReport>,
    is_told: bool,
}

pub enum News {
    /// With the rates of its first moments, or of the first in which it was watched.
    Began(FloodReport),
    Ended(FloodReport),
}

#[derive(Clone, Default)]
pub struct Watch {
    episodes: BTreeMap<String, Episode>,
    is_sparing: bool,
    /// How many floods it has begun to follow.
    pub begun: u64,
}

impl Watch {
    /// One whose thorough looks grow further apart as a flood goes on, for a caller with no use for
    /// [`Self::lately`].
    pub fn sparing() -> Self {
        Self { is_sparing: true, ..Self::default() }
    }
    pub fn update(&mut self, snapshot: &Snapshot) -> Vec<News> {
        let (mut news, now) = (Vec::new(), snapshot.now);
        let totals = snapshot.rules.iter().filter(|(_, rule)| !rule.total_rate.is_empty());
        self.episodes.values_mut().for_each(|episode| episode.lately = None);
        for (name, _) in totals {
            let Some(refusal) = snapshot.latest_refusal(name) else { continue };
            let has_room = self.episodes.len() < MOST_FOLLOWED;
            match self.episodes.get_mut(name) {
                Some(episode) if refusal > episode.latest.latest_refusal => {
                    episode.advance(snapshot, snapshot.reading(name, refusal), self.is_sparing);
                    if !episode.is_told && now >= episode.first.time.plus(TOLD_AFTER_NS) {
                        episode.is_told = true;
                        news.push(News::Began(episode.whole.clone()));
                    }
                }
                None if has_room && now <= refusal.plus(ON_WITHIN_NS) => {
                    self.begun += 1;
                    self.episodes.insert(name.clone(), Episode::begin(snapshot, name, refusal));
                }
                _ => {}
            }
        }
        let is_over =
            |_: &_, episode: &mut Episode| now > episode.latest.latest_refusal.plus(OVER_AFTER_NS);
        let ended = self.episodes.extract_if(.., is_over).filter(|(_, episode)| episode.is_told);
        news.extend(ended.map(|(_, episode)| News::Ended(episode.whole)));
        news
    }

    pub fn is_following(&self) -> bool {
        !self.episodes.is_empty()
    }

    /// The floods that went on between the last two looks.
    pub fn lately(&self) -> Vec<FloodReport> {
        self.episodes.values().filter_map(|episode| episode.lately.clone()).collect()
    }

    /// The floods that are not yet over, each from its start.
    pub fn so_far(&self) -> impl Iterator<Item = FloodReport> {
        self.episodes
            .values()
            .filter(|episode| episode.is_told)
            .map(|episode| episode.whole.clone())
    }
}

impl Episode {
    fn begin(snapshot: &Snapshot, name: &str, refusal: Nanos) -> Self {
        let (first, whole) = (
            snapshot.reading(name, refusal),
            FloodReport { rule: name.into(), ..FloodReport::default() },
        );
        let thorough = (first, snapshot.frames_by_source(name));
        Self {
            first,
            latest: first,
            thorough,
            kinds: Vec::new(),
            whole,
            lately: None,
            is_told: false,
        }
    }

    fn advance(&mut self, snapshot: &Snapshot, reading: Reading, is_sparing: bool) {
        let age = |of: &Reading| reading.time.0 - of.time.0;
        if !is_sparing || 8 * age(&self.thorough.0) >= age(&self.first) {
            self.look_thoroughly(snapshot, reading);
        }
        let peak_pps = self
            .whole
            .peak_pps
            .max(between(&self.latest, &reading, FloodReport::default()).peak_pps);
        self.whole = between(&self.first, &reading, std::mem::take(&mut self.whole));
        (self.whole.peak_pps, self.latest) = (self.whole.peak_pps.max(peak_pps), reading);
    }

    fn look_thoroughly(&mut self, snapshot: &Snapshot, reading: Reading) {
        let (name, (before, earlier)) = (self.whole.rule.clone(), &self.thorough);
        let (by_source, mut established) =
            (snapshot.frames_by_source(&name), Established::default());
        for (entry, frames) in &by_source {
            let frames = frames.since(earlier.get(entry).copied().unwrap_or(*frames));
            established.sources += u64::from(frames.offered > 0);
            established.frames = established.frames.and(frames);
        }
        let limits = snapshot.rules[&name].fields().filter(|(key, _)| !key.matches());
        let limits =
            Vec::from_iter(limits.map(|(key, texts)| format!("{key} {}", texts.join(" and "))))
                .join(", ");
        let signature = snapshot.signature(&name);
        let lately = between(
            before,
            &reading,
            FloodReport { rule: name, limits, signature, established, ..FloodReport::default() },
        );

        let alike = self.kinds.extract_if(.., |(kind, _)| kind.is_like(&lately.signature));
        let offered = alike.map(|(_, offered)| offered).sum::<u64>() + lately.frames.offered;
        self.kinds.push((lately.signature.clone(), offered));
        let all: u64 = self.kinds.iter().map(|(_, offered)| offered).sum();
        if let Some((heaviest, offered)) = self.kinds.iter().max_by_key(|(_, offered)| *offered) {
            let share =
                (1000.0 * heaviest.share * *offered as f64 / all.max(1) as f64).round() / 1000.0;
            self.whole.signature = Signature { share, ..heaviest.clone() };
        }
        let so_far = &mut self.whole.established;
        (so_far.sources, so_far.frames) =
            (so_far.sources.max(established.sources), so_far.frames.and(established.frames));
        self.whole.limits.clone_from(&lately.limits);
        (self.lately, self.thorough) = (Some(lately), (reading, by_source));
    }
}

fn between(before: &Reading, after: &Reading, described: FloodReport) -> FloodReport {
    // The look may come long after the flood's end.
    let end = after.time.min(after.latest_refusal.plus(1 << Stamp::SHIFT));
    let length = seconds(end.0.saturating_sub(before.time.0).max(1));
    let frames = Frames::of(&after.counts).since(Frames::of(&before.counts));
    let bytes = |it: &Counts| (it.passed + it.dropped).bytes;
    FloodReport {
        start: seconds(before.time.0),
        seconds: length,
        frames,
        offered_bytes: bytes(&after.counts).saturating_sub(bytes(&before.counts)),
        peak_pps: (frames.offered as f64 / length) as u64,
        cookies: after.counts.cookies.since(before.counts.cookies),
        ..described
    }
}

impl Snapshot<'_> {
    /// The start of the stamp in which the rule's total last refused an incoming frame.
    fn latest_refusal(&self, name: &str) -> Option<Nanos> {
        let states = states_of(self.states, self.ids.rules[name].id())?;
        let RuleState { total, shares, .. } = Direction::In.of(states);
        total
            .refusal
            .stamp()
            .max(shares.refusal.stamp())
            .map(|stamp| Nanos(stamp.0 << Stamp::SHIFT))
    }

    fn reading(&self, name: &str, latest_refusal: Nanos) -> Reading {
        Reading { time: self.now, latest_refusal, counts: self.counts(name, Direction::In) }
    }

    fn frames_by_source(&self, name: &str) -> FramesBySource {
        let (owners, pending): ([Owner; 2], _) =
            (self.ids.rules[name].owners(), self.table.pending(self.cpus));
        let established = self.table.all().filter(|it| {
            it.status().standing() == Standing::Established && owners.contains(&it.entry.owner())
        });
        let established = established.map(|it| {
            let [passed, dropped, spared] = it.counts(&pending).map(|[packets, _]| packets);
            ((it.index, it.entry.id.get()), Frames { offered: passed + dropped + spared, passed })
        });
        established.collect()
    }
}
