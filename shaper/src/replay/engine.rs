//! The decision core on private memory.

use std::time::Duration;

use anyhow::Result;
use bytemuck::Zeroable;
use ipnet::IpNet;
use shaper_common::abi::{
    self, BLOCKS_OF_A_PLAN, Block, Clocks, Direction, FIRST_RULES, FLOWS, FieldTables, Flow, Frame,
    Head, Memory, Misses, Mode, Nanos, Outcome, PROFILES, Profile, RuleId, RuleStates, Slot,
    Sources, StoredMode, TableKeys, Trees, Verdict,
};
use shaper_common::pipeline::{Classified, Subprograms, decide};
use shaper_common::table::mix;

use super::capture::Record;
use super::floods::Floods;
use super::input::Going;
use crate::compile::filters::{Filters, shift_for};
use crate::compile::ids::RuleIds;
use crate::compile::terms::Terms;
use crate::compile::{self, BlockArray};
use crate::policy::lists::{ByAction, Lists};
use crate::policy::prefix::from_words;
use crate::policy::{Policy, Rules};
use crate::region::Region;
use crate::report::{Report, Snapshot, States, source_name};
use crate::table::{Cpus, DEFAULT_CAPACITY, Table, sources_in_table};

const RULES_ARRAY: u32 = 0;
const LISTS_ARRAY: u32 = 1;

struct Storage {
    head: Head,
    slot: Slot,
    fields: Box<FieldTables>,
    filters: Filters,
    arrays: [BlockArray; 2],
    table: Table,
    misses: Misses,
    flows: Region<Flow>,
    profiles: Region<Profile>,
    states: States,
    now: Nanos,
    /// A new CPU's cache is that of tick zero.
    tick: u64,
}

impl<'m> Sources<'m> for &'m Storage {
    sources_in_table!('m);

    fn block(self, array: u32, index: u32) -> Option<&'m Block> {
        self.arrays[array as usize].0.get(index as usize)
    }
}

impl<'m> Memory<'m> for &'m Storage {
    fn head(self) -> &'m Head {
        &self.head
    }

    fn slot(self, _: u32) -> &'m Slot {
        &self.slot
    }

    fn fields(self, _: u32) -> &'m FieldTables {
        &self.fields
    }

    fn filter_byte(self, place: usize) -> u8 {
        bytemuck::must_cast_slice(&self.filters.words)[place]
    }

    fn filter_shift(self) -> u32 {
        shift_for(self.slot.features)
    }

    fn first_states(self) -> &'m [RuleStates; FIRST_RULES] {
        self.states.first.first_chunk().expect("they are made that many")
    }

    fn chunk(self, number: u32) -> Option<&'m abi::Chunk> {
        self.states.chunks.get(number as usize)?.first()
    }

    fn group_states(self, place: usize) -> &'m abi::GroupStates {
        &self.states.groups[place]
    }

    fn misses(self) -> &'m Misses {
        &self.misses
    }

    fn flow(self, index: u32) -> Option<&'m Flow> {
        self.flows.get(index as usize)
    }

    fn profile(self, rule: RuleId) -> Option<&'m Profile> {
        self.profiles.get(rule.0 as usize % PROFILES)
    }

    fn tick(self) -> u64 {
        self.tick
    }

    fn now(self) -> Nanos {
        self.now
    }
}

impl<'m> Subprograms<'m> for &'m Storage {}

pub struct Engine {
    storage: Storage,
    cpus: Cpus,
    /// The one that takes the next frame.
    cpu: usize,
    /// Unless a test sets a length, each moment is a tick of its own.
    tick_ns: u64,
    rules: Rules,
    ids: RuleIds,
    /// By id.
    names: Vec<String>,
    prefix_lengths: Vec<[u8; 2]>,
    /// The Unix time of the first frame that has one, which is the core's time zero.
    origin: Option<Duration>,
    floods: Floods,
    pub warnings: Vec<String>,
    /// Of the captured link. A longer frame was merged from several.
    pub mtu: u32,
}

/// What became of a frame.
pub struct Judged<'a> {
    engine: &'a Engine,
    pub direction: Direction,
    pub verdict: Verdict,
    pub frame: Frame,
    pub outcome: Outcome,
    /// Since the first frame.
    pub elapsed: Duration,
}

impl Judged<'_> {
    pub fn rule(&self) -> &str {
        &self.engine.names[self.outcome.rule.0 as usize]
    }

    pub fn is_under_drop(&self) -> bool {
        self.outcome.rule == RuleId::DENY
            || self.engine.rules.get(self.rule()).is_some_and(|it| it.is_drop)
    }

    pub fn unix_time(&self) -> Duration {
        self.engine.origin.unwrap_or_default().saturating_add(self.elapsed)
    }

    pub fn delay(&self) -> Duration {
        Duration::from_nanos(if self.verdict == Verdict::Delay {
            self.outcome.departure.delay_ns
        } else {
            0
        })
    }

    /// None for a frame under `link`.
    pub fn source(&self) -> Option<IpNet> {
        let packet = (self.outcome.rule != RuleId::LINK).then_some(&self.frame.packet)?;
        let length =
            self.engine.prefix_lengths[self.outcome.rule.0 as usize][usize::from(packet.is_ipv6())];
        let prefix = IpNet::new(from_words(packet.source, packet.is_ipv6()), length).ok()?.trunc();
        Some(if length == 0 {
            source_name(self.engine.rules.get(self.rule()), prefix)
        } else {
            prefix
        })
    }
}

impl Engine {
    pub fn new(policy: &Policy) -> Result<Self> {
        Self::with_capacity(policy, DEFAULT_CAPACITY)
    }

    pub fn with_capacity(policy: &Policy, capacity: u32) -> Result<Self> {
        Self::on_machine(policy, capacity, 1, 1)
    }

    /// As on a machine with so many CPUs, whose kernel ticks this often.
    pub fn on_machine(policy: &Policy, capacity: u32, cpus: usize, tick_ns: u64) -> Result<Self> {
        let clocks = Clocks { tick_ns, ..Clocks::default() };
        let ids = RuleIds::default().succeed(&policy.rules, None);
        let compiled = compile::compile(
            &policy.rules.in_force(&Default::default()),
            &ids,
            (clocks, Nanos(0)),
            &[],
            |_, _| None,
        )?;
        let lists = Lists {
            policy: ByAction { allow: policy.allow.clone(), deny: policy.deny.clone() },
            ..Lists::default()
        };
        let (lists, list_trees) = compile::lists::lasting(&lists)?;

        // No secret, so that a replay gives the same result each time.
        let keys = TableKeys::new([1, 2, 3, 4].map(|word| mix(mix(word)) | 1), capacity);
        let (mode, lists_trees) =
            (StoredMode::new(Some(Mode::Tc)), Trees { array: LISTS_ARRAY, ..list_trees });
        let mut slot = Slot { mode, keys, lists: lists_trees, ..Slot::zeroed() };
        compiled.enter(&mut slot, RULES_ARRAY);
        slot.features = compile::features_of(&slot, compiled.features);
        let (arrays, mut filters) =
            ([compiled.blocks, lists], Filters::new(shift_for(slot.features)));
        filters.add(&slot, |trees, first, count| arrays[trees.array as usize].spans(first, count));

        let count = slot.sections[0].rule_count as usize;
        let (mut names, mut prefix_lengths) = (vec![String::new(); count], vec![[0; 2]; count]);
        for (name, identity) in ids.rules.iter() {
            names[identity.id().0 as usize] = name.clone();
            prefix_lengths[identity.id().0 as usize] =
                [false, true].map(|v6| identity.prefix_length(v6));
        }
        let chunks = (0..States::chunks_for(count)).map(|_| Region::private(1));
        let storage = Storage {
            head: Zeroable::zeroed(),
            slot,
            fields: compiled.fields.unwrap_or_else(bytemuck::zeroed_box),
            filters,
            arrays,
            now: Nanos(0),
            tick: 1,
            table: Table::private(capacity)?,
            misses: Zeroable::zeroed(),
            flows: Region::private(FLOWS as usize)?,
            profiles: Region::private(PROFILES)?,
            states: States {
                first: Region::private(FIRST_RULES)?,
                groups: Region::private(abi::GROUP_IDS)?,
                chunks: chunks.collect::<Result<_, _>>()?,
            },
        };
        let has_quota = policy.rules.values().any(|rule| rule.quota.is_some());
        let quota = has_quota
            .then(|| "only the service counts usage, so here no quota runs out".to_owned());
        Ok(Self {
            storage,
            cpus: Direction::BOTH.map(|_| bytemuck::zeroed_vec(cpus)),
            cpu: 0,
            tick_ns,
            rules: policy.rules.clone(),
            ids,
            names,
            prefix_lengths,
            origin: None,
            floods: Floods::default(),
            warnings: compiled.warnings.into_iter().chain(quota).collect(),
            mtu: 1500,
        })
    }

    #[cfg(feature = "internals")]
    pub fn on_cpu(&mut self, cpu: usize) -> &mut Self {
        self.cpu = cpu;
        self
    }

    #[cfg(feature = "internals")]
    pub fn judge(&mut self, record: &Record) -> Judged<'_> {
        self.judge_going(Direction::In, record)
    }

    /// A frame with no time, or with one before the previous frame's, arrives with that frame.
    pub fn judge_going(&mut self, direction: Direction, record: &Record) -> Judged<'_> {
        /// The core's arithmetic holds for 58 years.
        // Stamps wrap at 2⁵⁸ ns, so after a multiple of that nothing would seem to have been idle.
        const LONGEST: Duration = Duration::from_nanos((1 << 60) - (1 << 56));
        if let Some(time) = record.time {
            let elapsed = time
                .saturating_sub(self.origin.unwrap_or_else(|| self.start_at(time)))
                .min(LONGEST);
            let now = Nanos(elapsed.as_nanos() as u64);
            if now > self.storage.now {
                self.storage.tick +=
                    u64::from(now.0 / self.tick_ns != self.storage.now.0 / self.tick_ns);
                self.storage.now = now;
            }
        }
        let cpu = &mut self.cpus[direction as usize][self.cpu];
        let verdict = decide(
            &self.storage,
            cpu,
            &Going::new(record, direction, self.mtu),
            Classified::NOT_YET,
        );
        let (frame, outcome) = (cpu.frame, cpu.outcome);
        if self.floods.is_due(outcome.events, self.storage.now) {
            let mut floods = std::mem::take(&mut self.floods);
            floods.look(&self.snapshot());
            self.floods = floods;
        }
        Judged {
            engine: self,
            verdict,
            direction,
            frame,
            outcome,
            elapsed: Duration::from_nanos(self.storage.now.0),
        }
    }

    /// Lines the windows up with Unix time.
    #[cold]
    fn start_at(&mut self, origin: Duration) -> Duration {
        for sections in self.storage.slot.sections {
            let blocks =
                &mut self.storage.arrays[RULES_ARRAY as usize].0[sections.plans as usize..];
            for plan in blocks
                .as_chunks_mut::<{ BLOCKS_OF_A_PLAN as usize }>()
                .0
                .iter_mut()
                .take(sections.plan_count as usize)
            {
                let mut terms = Terms::of_blocks(plan);
                let window = &mut terms.plan.window;
                window.phase_ns =
                    origin.as_nanos().checked_rem(window.length_ns.into()).unwrap_or(0) as u64;
                *plan = terms.blocks();
            }
        }
        // Frames with no time may have filled the tick cache.
        self.storage.head.commits.add(1);
        *self.origin.insert(origin)
    }

    fn snapshot(&self) -> Snapshot<'_> {
        let Storage { table, states, profiles, now, .. } = &self.storage;
        Snapshot {
            rules: &self.rules,
            ids: &self.ids,
            table,
            states,
            profiles,
            cpus: &self.cpus,
            now: *now,
        }
    }

    pub fn report(&self, top: usize) -> Report {
        let mut report = Report { mode: Report::REPLAY, ..self.snapshot().report(top) };
        report.floods = self.floods.all(&self.snapshot());
        for rule in report.rules.iter_mut().filter(|rule| rule.flood.is_none()) {
            let latest = report.floods.iter().rfind(|flood| flood.rule == rule.name);
            rule.flood = latest.map(|flood| flood.signature.clone());
        }
        report
    }
}
