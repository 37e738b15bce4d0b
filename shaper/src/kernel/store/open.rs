//! An attachment's maps, opened: what is in force, and what has been counted.

#![expect(unsafe_code, reason = "aya has its own trait for plain data")]

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use aya::maps::{Map, MapData, PerCpuArray};
use shaper_common::counters::RuleState;
use shaper_common::cpu::Cpu;
use shaper_common::policy::{Bank, Head, INLINE_RULES, LAYOUT_VERSION, Switch, feature, mode};
use shaper_common::rule::Rule;
use shaper_common::table::{Shape, WAYS};
use shaper_common::time::Nanos;

use super::maps::{self, Maps};
use super::program::{Options, Programs};
use super::stored::{Runtime, StoredPolicy, is_our_layout, part};
use crate::kernel::sys::clock;
use crate::kernel::sys::mode::Mode;
use crate::policy::prefix::Prefixes;
use crate::region::Region;
use crate::report::{Report, Snapshot, seconds};
use crate::table::{Table, Tracked};
use ipnet::IpNet;

/// The policy in force and, during a trial, the one that comes back.
pub struct State {
    pub current: StoredPolicy,
    pub trial: Option<Trial>,
    /// [`Head::commits`] when it was read.
    commits: u64,
}

pub struct Trial {
    pub deadline: Nanos,
    pub fallback: StoredPolicy,
}

impl State {
    /// Takes no lock, and tries again if a commit overtakes it.
    pub(crate) fn read(head: &Head) -> Result<Self> {
        loop {
            let commits = head.commits.get();
            let (switch, now) = (Switch(head.switch.get()), clock::now());
            let state = StoredPolicy::open(head, switch.bank_at(now)).and_then(|current| {
                let deadline = switch.deadline().filter(|&deadline| now < deadline);
                let trial = deadline.map(|deadline| {
                    anyhow::Ok(Trial {
                        deadline,
                        fallback: StoredPolicy::open(head, switch.bank_at(deadline))?,
                    })
                });
                Ok(Self { current, trial: trial.transpose()?, commits })
            });
            if head.commits.get() == commits {
                return state;
            }
        }
    }

    /// The policys that frames may meet from now on.
    pub(crate) fn live(&self) -> impl Iterator<Item = &StoredPolicy> {
        [&self.current].into_iter().chain(self.trial.as_ref().map(|trial| &trial.fallback))
    }
}

pub struct Store {
    pub(crate) maps: Maps,
    pub(crate) head: Region<Head>,
    pub(crate) banks: Region<Bank>,
    pub table: Table,
    pub state: Rc<State>,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct PlainCpu(Cpu);

// SAFETY: `Cpu` is `bytemuck::Pod`, which promises as much.
unsafe impl aya::Pod for PlainCpu {}

impl Store {
    pub(crate) fn open(maps: Maps) -> Result<Self> {
        let head: Region<Head> = maps.region(maps::HEAD)?;
        ensure!(
            is_our_layout(&head[0]),
            "its maps have layout {}, and this release knows {LAYOUT_VERSION}",
            head[0].layout_version.get()
        );
        let table = Table {
            tags: maps.region(maps::TAGS)?,
            entries: maps.region(maps::ENTRIES)?,
            details: maps.region(maps::DETAILS)?,
        };
        Ok(Self {
            state: State::read(&head[0])?.into(),
            banks: maps.region(maps::BANKS)?,
            table,
            head,
            maps,
        })
    }

    /// New maps, under which every frame is passed and none counted.
    pub fn create(options: Options) -> Result<(Programs, Self)> {
        Self::create_with(options, |_| None, None)
    }

    fn create_with<'a>(
        options: Options,
        adopted: impl Fn(&str) -> Option<&'a MapData>,
        secret: Option<[u64; 4]>,
    ) -> Result<(Programs, Self)> {
        let (programs, maps) = Programs::new(options, adopted)?;
        let head: Region<Head> = maps.region(maps::HEAD)?;
        head[0].layout_version.set(LAYOUT_VERSION);
        head[0].switch.set(Switch::settled(0).0);
        let mut store = Self::open(maps)?;
        let mut random = [0; 4];
        getrandom::fill(bytemuck::cast_slice_mut(&mut random))?;
        store.banks.as_mut()[0].table =
            Shape { secret: secret.unwrap_or(random), sets: options.capacity / WAYS, padding: 0 };
        Ok((programs, store))
    }

    /// New maps with a table of another size, and with this one's policy, counters, sources and bans.
    pub(crate) fn resized(&self, options: Options) -> Result<(Programs, Self)> {
        let kept = |name: &str| {
            self.maps
                .get(name)
                .ok()
                .filter(|_| [maps::CPUS, maps::RULES, maps::LOGS, maps::SAMPLES].contains(&name))
        };
        let current = &self.state.current;
        let (programs, mut store) =
            Self::create_with(options, kept, Some(self.bank().table.secret))?;
        let shape = store.bank().table;
        store.banks.as_mut()[0] = Bank { table: shape, ..*self.bank() };
        let mut slots = maps::Slots::new(&store.maps, maps::BLOBS)?;
        for (place, blob) in current.shelf.iter().zip(&current.blobs) {
            blob.as_ref().map_or(Ok(()), |blob| slots.fill(place.slot, &blob.map))?;
        }
        store.head().shelves[0].set(current.shelf);
        store.head().commits.add(1);
        store.reread()?;

        let rules = current
            .runtime
            .ids
            .rules
            .values()
            .filter_map(|identity| self.rule(current, identity.id));
        let groupings: HashMap<_, _> = rules
            .flat_map(|rule| [rule.grouping, rule.grouping.subnets()])
            .map(|grouping| (grouping.owner, grouping))
            .collect();
        store.table.inherit(&shape, &self.table, &self.cpus()?, &groupings, clock::now());
        Ok((programs, store))
    }

    /// More programs on these same maps.
    pub(crate) fn programs(&self, has_ethernet_header: bool) -> Result<Programs> {
        let options =
            Options { capacity: self.table.capacity(), has_ethernet_header, test_clock: false };
        Ok(Programs::new(options, |name| self.maps.get(name).ok())?.0)
    }

    pub fn head(&self) -> &Head {
        &self.head[0]
    }

    pub fn reread(&mut self) -> Result<()> {
        let has_lapsed =
            self.state.trial.as_ref().is_some_and(|trial| trial.deadline <= clock::now());
        if has_lapsed || self.state.commits != self.head().commits.get() {
            self.state = State::read(self.head())?.into();
        }
        Ok(())
    }

    fn bank(&self) -> &Bank {
        &self.banks[self.state.current.bank]
    }

    /// Where frames are decided; nowhere if a trial has turned the limits off.
    pub fn mode(&self) -> Option<Mode> {
        self.mode_of(&self.state.current)
    }

    pub(crate) fn mode_of(&self, stored: &StoredPolicy) -> Option<Mode> {
        Mode::ALL.into_iter().find(|&mode| mode as u32 == self.banks[stored.bank].mode)
    }

    /// Hands the work to another hook, which must be in place.
    pub(crate) fn move_to(&mut self, mode: Mode) {
        for stored in self.state.live() {
            let bank = &mut self.banks.as_mut()[stored.bank];
            if bank.mode != mode::OFF {
                bank.mode = mode as u32;
            }
        }
        self.head().commits.add(1);
    }

    pub(crate) fn needs_queue(&self) -> bool {
        self.state.live().any(|stored| self.banks[stored.bank].uses(feature::QUEUE))
    }

    /// One of a policy's compiled rules.
    pub(crate) fn rule(&self, stored: &StoredPolicy, id: u32) -> Option<Rule> {
        let nodes = &stored.blobs[part::RULES].as_ref()?.nodes;
        let in_blob = || nodes.get(id as usize - INLINE_RULES).copied().map(bytemuck::must_cast);
        self.banks[stored.bank].rules.get(id as usize).copied().or_else(in_blob)
    }

    pub(crate) fn cpus(&self) -> Result<Vec<Cpu>> {
        let array: PerCpuArray<_, PlainCpu> =
            Map::PerCpuArray(self.maps.duplicate(maps::CPUS)?).try_into()?;
        Ok(array.get(&0, 0)?.iter().map(|cpu| cpu.0).collect())
    }

    pub(crate) fn rule_states(runtime: &Runtime) -> Result<Vec<Region<RuleState>>> {
        runtime.chunks.iter().map(|&id| maps::region(&MapData::from_id(id)?)).collect()
    }

    /// The entries of sources and subnets that lie within any of `prefixes`, or around one.
    pub fn tracked_within(&self, prefixes: &Prefixes) -> Vec<Tracked<'_>> {
        let StoredPolicy { rules, runtime, .. } = &self.state.current;
        let shared = rules.iter().filter(|(_, rule)| rule.shared && !rule.source.is_empty());
        let shared: HashMap<_, _> =
            shared.map(|(name, rule)| (runtime.ids.rules[name].owner, &rule.source)).collect();
        let overlaps = |source: &IpNet| {
            prefixes.iter().any(|prefix| prefix.contains(source) || source.contains(prefix))
        };
        let is_within = |tracked: &Tracked| match shared.get(&tracked.entry.owner()) {
            Some(sources) => sources.iter().any(overlaps),
            None => tracked.prefix().prefix_len() == 0 || overlaps(&tracked.prefix()),
        };
        self.table.all().filter(is_within).collect()
    }

    /// The bytes of kernel memory in use.
    pub fn memory(&self) -> Result<u64> {
        let blobs = self
            .state
            .current
            .blobs
            .iter()
            .flatten()
            .map(|blob| size_of_val(&*blob.nodes) as u64)
            .sum::<u64>();
        let states = Self::rule_states(&self.state.current.runtime)?
            .iter()
            .map(|chunk| size_of_val(&**chunk) as u64)
            .sum::<u64>();
        Ok(self.maps.memory()? + states + blobs)
    }

    /// The counters, with up to `top` sources.
    pub fn report(&self, top: usize) -> Result<Report> {
        let (StoredPolicy { rules, runtime, .. }, now) = (&self.state.current, clock::now());
        let snapshot = Snapshot {
            rules,
            ids: &runtime.ids,
            table: &self.table,
            states: &Self::rule_states(runtime)?,
            cpus: &self.cpus()?,
            now,
        };
        let trial_ends_in =
            self.state.trial.as_ref().map(|trial| seconds(trial.deadline.0.saturating_sub(now.0)));
        Ok(Report {
            mode: self.mode().map_or("off", Mode::name),
            trial_ends_in,
            ..snapshot.report(top)
        })
    }
}
