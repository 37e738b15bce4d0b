//! An attachment's maps, opened: what is in force, and what has been counted.

#![expect(unsafe_code, reason = "aya has its own trait for plain data")]

use std::rc::Rc;

use anyhow::{Result, ensure};
use aya::maps::{Map, MapData, PerCpuArray};
use ipnet::IpNet;
use shaper_common::abi::{
    ActiveSlot, Block, Constants, Cpu, Direction, Features, Fleet, Grouping, Head, LAYOUT_VERSION,
    Mode, Profile, RuleId, Shared, Slot, StoredMode,
};

use super::admitter::Admitter;
use super::maps::{self, Maps};
use super::migration::Migration;
use super::state::{State, Trial};
use super::stored::{Runtime, StoredPolicy, is_our_layout};
use crate::kernel::sys::clock;
use crate::policy::Per;
use crate::policy::prefix::Prefixes;
use crate::region::Region;
use crate::report::{FleetReport, Report, Snapshot, States, seconds, states_of};
use crate::table::{Cpus, Table, Tracked};

pub struct Store {
    pub(crate) maps: Maps,
    /// Those of the program that has the maps.
    pub(crate) constants: Constants,
    head: Region<Head>,
    fleet: Region<Fleet>,
    pub(super) slots: Region<Shared<Slot>>,
    pub table: Table,
    pub state: Rc<State>,
    /// The table of another size that frames use until this one's programs are on their hooks.
    pub(super) predecessor: Option<Table>,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct PlainCpu(Cpu);

// SAFETY: `Cpu` is `bytemuck::Pod`, which promises as much.
unsafe impl aya::Pod for PlainCpu {}

pub(super) fn open_table(maps: &Maps, head: &Head) -> Result<Table> {
    Ok(Table {
        tags: maps.region(maps::TAGS)?,
        entries: maps.region(maps::ENTRIES)?,
        second_words: maps.region(maps::WORDS)?,
        ledgers: maps.region(maps::LEDGERS)?,
        paces: maps.region(maps::PACES)?,
        queues: maps.region(maps::QUEUES)?,
        histories: maps.region(maps::WINDOWS)?,
        trial: ActiveSlot(head.active.get()).trial_at(clock::now()),
    })
}

impl Store {
    pub(crate) fn open(maps: Maps) -> Result<Self> {
        Self::open_with(maps, |head, header| State::with_headers(head, header))
    }

    pub(super) fn open_with(
        maps: Maps,
        read: impl FnOnce(&Head, &dyn Fn(usize) -> Slot) -> Result<State>,
    ) -> Result<Self> {
        let head: Region<Head> = maps.region(maps::HEAD)?;
        ensure!(
            is_our_layout(&head[0]),
            "its maps have layout {}, and this release knows {LAYOUT_VERSION}",
            head[0].layout_version.get()
        );
        let (table, constants) = (open_table(&maps, &head[0])?, maps.constants()?);
        let slots = maps.region::<Shared<Slot>>(maps::SLOTS)?;
        let state = read(&head[0], &|slot| slots.read(slot))?.into();
        let fleet = maps.region(maps::FLEET)?;
        Ok(Self { state, slots, table, head, fleet, maps, constants, predecessor: None })
    }

    /// Whether its attachment may have several interfaces.
    pub fn is_set(&self) -> bool {
        self.constants.is_set != 0
    }

    pub(crate) fn is_resized(&self) -> bool {
        self.predecessor.is_some()
    }

    fn migrate(&self, job: impl FnOnce(Migration)) {
        if let Some(from) = &self.predecessor {
            job(Migration { from, to: self.admitter(&self.state.current.compiled_rules()) });
        }
    }

    /// `rules` are the current policy's [`StoredPolicy::compiled_rules`].
    pub(crate) fn admitter<'a>(&'a self, rules: &'a [Block]) -> Admitter<'a> {
        Admitter::new(&self.table, (&self.state.current.header, rules), clock::now())
    }

    /// After [`Self::resized`], as late as can be before frames meet the new table.
    pub(crate) fn inherit_sources(&self) -> Result<()> {
        let cpus = self.cpus()?;
        self.migrate(|migration| migration.copy_all(&migration.from.pending(&cpus)));
        Ok(())
    }

    /// Once frames no longer meet the old table, brings over the bans that it made meanwhile.
    pub(crate) fn inherit_bans(&mut self) {
        self.migrate(|migration| migration.copy_bans());
        self.predecessor = None;
    }

    pub fn head(&self) -> &Head {
        &self.head[0]
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet[0]
    }

    pub(crate) fn fleet_report(&self) -> Option<FleetReport> {
        FleetReport::of(self.fleet(), &self.state.current.rules, clock::now())
    }

    /// Leaves every total and every source to this machine alone.
    pub(crate) fn leave_fleet(&self) -> Result<()> {
        self.fleet.write(0, &[0; size_of::<Fleet>()]);
        let runtime = &self.state.current.runtime;
        let states = self.rule_states(runtime)?;
        let all = (0..runtime.ids.used).filter_map(|id| states_of(&states, RuleId(id)));
        all.flatten().for_each(|it| it.lease.reset());
        Ok(())
    }

    pub fn reread(&mut self) -> Result<()> {
        let has_lapsed =
            self.state.trial.as_ref().is_some_and(|trial| trial.deadline <= clock::now());
        if has_lapsed || self.state.commits != self.head().commits.get() {
            self.state = State::with_headers(self.head(), |slot| self.header(slot))?.into();
            self.table.trial = ActiveSlot(self.head().active.get()).trial_at(clock::now());
        }
        Ok(())
    }

    pub(super) fn header(&self, slot: usize) -> Slot {
        self.slots.read(slot)
    }

    /// Where frames are decided; nowhere if a trial has turned the limits off.
    pub fn mode(&self) -> Option<Mode> {
        self.mode_of(&self.state.current)
    }

    pub(crate) fn mode_of(&self, stored: &StoredPolicy) -> Option<Mode> {
        self.header(stored.slot).mode.get()
    }

    /// Hands the work to another hook, which must be in place.
    pub(crate) fn move_to(&mut self, mode: Mode) {
        for stored in self.state.live().filter(|stored| self.mode_of(stored).is_some()) {
            // Of all that this writes, only the mode's word changes.
            let header = Slot { mode: StoredMode::new(Some(mode)), ..self.header(stored.slot) };
            self.slots.write(stored.slot, bytemuck::bytes_of(&header));
        }
        self.empty_tick_caches();
    }

    /// Makes every CPU read the maps afresh for its next frame.
    pub(crate) fn empty_tick_caches(&self) {
        self.head().commits.add(1);
    }

    /// Those of the policies that frames may meet from now on.
    pub fn features(&self) -> Features {
        self.state.live().map(|stored| stored.header.features).collect()
    }

    pub(crate) fn cpus(&self) -> Result<Cpus> {
        let array: PerCpuArray<_, PlainCpu> =
            Map::PerCpuArray(self.maps.duplicate(maps::CPUS)?).try_into()?;
        let of = |direction: Direction| {
            anyhow::Ok(array.get(&(direction as u32), 0)?.iter().map(|cpu| cpu.0).collect())
        };
        Ok([of(Direction::In)?, of(Direction::Out)?])
    }

    pub(crate) fn rule_states(&self, runtime: &Runtime) -> Result<States> {
        let chunks = runtime.chunks.iter().map(|&id| maps::region(&MapData::from_id(id)?));
        Ok(States {
            first: self.maps.region(maps::STATES)?,
            groups: self.maps.region(maps::GROUPS)?,
            chunks: chunks.collect::<Result<_>>()?,
        })
    }

    /// The entries of sources and subnets that lie within any of `prefixes`, or around one.
    pub fn tracked_within(&self, prefixes: &Prefixes) -> Vec<Tracked<'_>> {
        let StoredPolicy { rules, runtime, .. } = &*self.state.current;
        let owners = runtime.ids.by_owner();
        let overlaps = |source: &IpNet| {
            prefixes.iter().any(|prefix| prefix.contains(source) || source.contains(prefix))
        };
        let is_within = |tracked: &Tracked| {
            let Some((name, identity)) = owners.get(&tracked.source_owner()) else { return false };
            match rules.get(name).filter(|rule| rule.shared) {
                _ if tracked.is_subnet() => overlaps(
                    &tracked.prefix(Grouping::SUBNET_LENGTHS[usize::from(tracked.is_ipv6())]),
                ),
                _ if identity.per == Per::Interface => false,
                Some(shared) => {
                    shared.counted_prefixes().is_empty()
                        || shared.counted_prefixes().iter().any(overlaps)
                }
                None => overlaps(&tracked.prefix(identity.prefix_length(tracked.is_ipv6()))),
            }
        };
        self.table.all().filter(is_within).collect()
    }

    /// The bytes of kernel memory in use.
    pub fn memory(&self) -> Result<u64> {
        let current = &self.state.current;
        let blocks = current.arrays.iter().flatten().map(|array| size_of_val(&*array.blocks));
        let states = self.rule_states(&current.runtime)?;
        let states = states.chunks.iter().map(|chunk| size_of_val(&**chunk));
        Ok(self.maps.memory()? + blocks.chain(states).sum::<usize>() as u64)
    }

    /// The counters, with up to `top` sources.
    pub fn report(&self, top: usize) -> Result<Report> {
        self.report_by(|snapshot| snapshot.report(top))
    }

    /// The counters, with the sources that lie within any of `prefixes`, or around one.
    pub fn report_within(&self, prefixes: &Prefixes) -> Result<Report> {
        let sources = self.tracked_within(prefixes).into_iter();
        self.report_by(|snapshot| snapshot.report_on(sources, usize::MAX))
    }

    fn report_by(&self, make: impl FnOnce(&Snapshot) -> Report) -> Result<Report> {
        self.inspect(|snapshot| {
            let left = |trial: &Trial| seconds(trial.deadline.0.saturating_sub(snapshot.now.0));
            let (mode, trial_ends_in) =
                (self.mode().map_or("off", Mode::name), self.state.trial.as_ref().map(left));
            Report { mode, trial_ends_in, fleet: self.fleet_report(), ..make(snapshot) }
        })
    }

    /// Lends `job` all that has been counted.
    pub fn inspect<T>(&self, job: impl FnOnce(&Snapshot) -> T) -> Result<T> {
        Ok(job(&self.snapshot(&self.readings()?)))
    }

    pub(crate) fn readings(&self) -> Result<Readings> {
        Ok(Readings {
            states: self.rule_states(&self.state.current.runtime)?,
            profiles: self.maps.region(maps::PROFILES)?,
            cpus: self.cpus()?,
        })
    }

    pub(crate) fn snapshot<'a>(&'a self, readings: &'a Readings) -> Snapshot<'a> {
        let (StoredPolicy { rules, runtime, .. }, table) = (&*self.state.current, &self.table);
        let Readings { states, profiles, cpus } = readings;
        Snapshot { rules, ids: &runtime.ids, table, states, profiles, cpus, now: clock::now() }
    }
}

/// What a [`Snapshot`] needs besides the store.
pub struct Readings {
    states: States,
    profiles: Region<Profile>,
    cpus: Cpus,
}
