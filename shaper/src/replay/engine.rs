//! The decision core on private memory.

use std::time::Duration;

use anyhow::Result;
use bytemuck::must_cast_mut;
use ipnet::IpNet;
use shaper_common::counters::{RULES_IN_CHUNK, RuleState};
use shaper_common::cpu::{Cpu, Frame};
use shaper_common::decide::{Arrival, Hook, decide};
use shaper_common::memory::{Blobs, Memory, Sources};
use shaper_common::policy::{Bank, Head, INLINE_RULES, mode};
use shaper_common::rule::{Rule, id};
use shaper_common::select::{self, Index, Node};
use shaper_common::stages::Stages;
use shaper_common::table::{Detail, Entry, Shape, Tags, WAYS, mix};
use shaper_common::time::Nanos;
use shaper_common::verdict::Verdict;

use super::capture::Record;
use crate::compile::ids::RuleIds;
use crate::compile::rule::Clocks;
use crate::compile::{self, Blob};
use crate::policy::lists::{ByAction, Lists};
use crate::policy::prefix::from_words;
use crate::policy::{Policy, Rules};
use crate::region::Region;
use crate::report::{Report, Snapshot, source_name};
use crate::table::{DEFAULT_CAPACITY, Table};

const RULES_BLOB: usize = 0;
const LISTS_BLOB: usize = 1;

struct Storage {
    head: Head,
    bank: Box<Bank>,
    blobs: [Blob; 2],
    table: Table,
    states: Vec<Region<RuleState>>,
}

impl<'m> Sources<'m> for &'m Storage {
    fn tags(self, set: u32) -> Option<&'m Tags> {
        self.table.tags.get(set as usize)
    }

    fn entry(self, slot: u32) -> Option<&'m Entry> {
        self.table.entries.get(slot as usize)
    }

    fn detail(self, slot: u32) -> Option<&'m Detail> {
        self.table.details.get(slot as usize)
    }
}

impl<'m> Blobs<'m> for &'m Storage {
    fn node(self, blob: u32, index: u32) -> Option<&'m Node> {
        self.blobs[blob as usize].0.get(index as usize)
    }
}

impl<'m> Memory<'m> for &'m Storage {
    fn head(self) -> Option<&'m Head> {
        Some(&self.head)
    }

    fn bank(self, _: u32) -> Option<&'m Bank> {
        Some(&self.bank)
    }

    fn rule_state(self, rule: u32) -> Option<&'m RuleState> {
        self.states.get(rule as usize / RULES_IN_CHUNK)?.get(rule as usize % RULES_IN_CHUNK)
    }

    fn fine_time(self, exact: Nanos) -> Nanos {
        exact
    }
}

impl<'m> Stages<'m> for &'m Storage {}

pub struct Engine {
    storage: Storage,
    cpu: Box<Cpu>,
    rules: Rules,
    ids: RuleIds,
    /// By id.
    names: Vec<String>,
    /// The Unix time of the first frame that has one, which is the core's time zero.
    origin: Option<Duration>,
    pub warnings: Vec<String>,
}

/// What became of a frame.
pub struct Judged<'a> {
    engine: &'a Engine,
    pub verdict: Verdict,
    pub frame: &'a Frame,
    /// Since the first frame.
    pub elapsed: Duration,
}

impl Judged<'_> {
    pub fn rule(&self) -> &str {
        &self.engine.names[self.frame.rule as usize]
    }

    pub fn unix_time(&self) -> Duration {
        self.engine.origin.unwrap_or_default().saturating_add(self.elapsed)
    }

    pub fn delay(&self) -> Duration {
        Duration::from_nanos(if self.verdict == Verdict::Delay { self.frame.delay_ns } else { 0 })
    }

    /// None for a frame under `link`.
    pub fn source(&self) -> Option<IpNet> {
        let (storage, packet) = (&self.engine.storage, &self.frame.packet);
        let rule = select::rule(storage, &storage.bank, self.frame.rule)
            .filter(|_| self.frame.rule != id::LINK)?;
        let length = rule.grouping.prefix_lengths[usize::from(packet.is_ipv6())];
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
        let ids = RuleIds::default().succeed(&policy.rules, None);
        let mut compiled = compile::compile(&policy.rules, &ids, Clocks::default())?;
        let lists = Lists {
            policy: ByAction { allow: policy.allow.clone(), deny: policy.deny.clone() },
            ..Lists::default()
        };
        let (lists, list_index) = compile::lists::lasting(&lists)?;

        let mut bank: Box<Bank> = bytemuck::zeroed_box();
        bank.mode = mode::TC;
        // No secret, so that a replay gives the same result each time.
        bank.table = Shape {
            secret: [1, 2, 3, 4].map(|word| mix(mix(word)) | 1),
            sets: capacity / WAYS,
            padding: 0,
        };
        bank.selector.index = Index { blob: RULES_BLOB as u32, ..compiled.index };
        bank.lists = Index { blob: LISTS_BLOB as u32, ..list_index };
        compile::write_rules(&compiled.drafts, &mut bank, &mut compiled.blob.0, Nanos(0), |_| None);
        compile::set_features(&mut bank, compiled.features, policy.rules.len());

        let mut names = vec![String::new(); ids.ids_used as usize];
        ids.rules.iter().for_each(|(name, identity)| names[identity.id as usize].clone_from(name));
        let states = (0..names.len().div_ceil(RULES_IN_CHUNK))
            .map(|_| Region::private(RULES_IN_CHUNK))
            .collect::<Result<_, _>>()?;
        let storage = Storage {
            head: bytemuck::Zeroable::zeroed(),
            bank,
            blobs: [compiled.blob, lists],
            table: Table::private(capacity)?,
            states,
        };
        Ok(Self {
            storage,
            cpu: bytemuck::zeroed_box(),
            rules: policy.rules.clone(),
            ids,
            names,
            origin: None,
            warnings: compiled.warnings,
        })
    }

    /// A frame with no time, or with one before the previous frame's, arrives with that frame.
    pub fn judge(&mut self, record: &Record) -> Judged<'_> {
        /// The core's arithmetic holds for 58 years.
        const LONGEST: Duration = Duration::from_nanos(1 << 60);
        if let Some(time) = record.time {
            let elapsed = time
                .saturating_sub(self.origin.unwrap_or_else(|| self.start_at(time)))
                .min(LONGEST);
            self.cpu.set_time(self.cpu.now.max(Nanos(elapsed.as_nanos() as u64)));
        }
        let arrival = Arrival {
            hook: Hook::Tc,
            framing: record.framing,
            length: record.length,
            segment_size: None,
            stripped: 0,
        };
        let verdict = decide(&self.storage, &mut self.cpu, record.data, arrival);
        Judged {
            engine: self,
            verdict,
            frame: &self.cpu.frame,
            elapsed: Duration::from_nanos(self.cpu.now.0),
        }
    }

    /// Lines the windows up with Unix time.
    #[cold]
    fn start_at(&mut self, origin: Duration) -> Duration {
        let Storage { bank, blobs, .. } = &mut self.storage;
        let in_blob = blobs[RULES_BLOB]
            .0
            .iter_mut()
            .take(self.names.len().saturating_sub(INLINE_RULES))
            .map(must_cast_mut::<_, Rule>);
        for Rule { window, .. } in bank.rules.iter_mut().chain(in_blob) {
            window.phase_ns =
                origin.as_nanos().checked_rem(window.length_ns.into()).unwrap_or(0) as u64;
        }
        *self.origin.insert(origin)
    }

    pub fn report(&self, top: usize) -> Report {
        let Storage { table, states, .. } = &self.storage;
        let snapshot = Snapshot {
            rules: &self.rules,
            ids: &self.ids,
            table,
            states,
            cpus: std::slice::from_ref(&self.cpu),
            now: self.cpu.now,
        };
        Report { mode: "replay", ..snapshot.report(top) }
    }
}
