//! An attachment's maps, opened: what is in force, and what has been counted.

#![expect(unsafe_code, reason = "aya has its own trait for plain data")]

use std::rc::Rc;

use anyhow::{Result, ensure};
use aya::maps::{Map, MapData, PerCpuArray};
use bytemuck::Zeroable;
use ipnet::IpNet;
use shaper_common::abi::{
    ActiveSlot, Block, Cpu, Direction, Features, Fleet, Grouping, Head, LAYOUT_VERSION, Mode,
    PolicySlot, Profile, RuleStates, Shared, SlotHeader, StoredMode, TableShape, WAYS,
};

use super::admitter::Admitter;
use super::maps::{self, Maps};
use super::migration::Migration;
use super::program::{Options, Programs};
use super::state::{State, Trial};
use super::stored::{Runtime, StoredPolicy, is_our_layout};
use crate::kernel::sys::clock;
use crate::policy::prefix::Prefixes;
use crate::region::Region;
use crate::report::{FleetReport, Report, Snapshot, seconds};
use crate::table::{Cpus, Table, Tracked};

pub struct Store {
    pub(crate) maps: Maps,
    head: Region<Head>,
    fleet: Region<Fleet>,
    pub(super) slots: Region<Shared<PolicySlot>>,
    pub table: Table,
    pub state: Rc<State>,
    /// The table of another size that frames use until this one's programs are on their hooks.
    predecessor: Option<Table>,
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
        let slots = maps.region::<Shared<PolicySlot>>(maps::SLOTS)?;
        let state = State::with_headers(&head[0], |slot| slots.read(slot))?.into();
        let fleet = maps.region(maps::FLEET)?;
        Ok(Self { state, slots, table, head, fleet, maps, predecessor: None })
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
        head[0].active.set(ActiveSlot::settled(0).0);
        let store = Self::open(maps)?;
        let mut random = [0; 4];
        getrandom::fill(bytemuck::cast_slice_mut(&mut random))?;
        let sets = (options.capacity / WAYS).into();
        let table = TableShape { sets, secret: secret.unwrap_or(random) };
        store.slots.write(0, bytemuck::bytes_of(&SlotHeader { table, ..SlotHeader::zeroed() }));
        Ok((programs, store))
    }

    /// New maps with a table of another size, and with this one's policy and counters. Its sources
    /// follow with [`Self::inherit_sources`] and [`Self::inherit_bans`].
    pub(crate) fn resized(self, options: Options) -> Result<(Programs, Self)> {
        const KEPT: [&str; 10] = [
            maps::FLEET,
            maps::PROFILES,
            maps::COOKIES,
            maps::CPUS,
            maps::FLOWS,
            maps::RULES,
            maps::STATES,
            maps::LOGS,
            maps::NOTICES,
            maps::SAMPLES,
        ];
        let kept = |name: &str| self.maps.get(name).ok().filter(|_| KEPT.contains(&name));
        let current = &self.state.current;
        let (programs, mut store) =
            Self::create_with(options, kept, Some(current.header.table.secret))?;
        let mut slot: Box<PolicySlot> = Box::new(self.slots.read(current.slot));
        slot.header.table = store.header(0).table;
        store.slots.write(0, bytemuck::bytes_of(&*slot));
        let mut arrays = maps::MapOfMaps::new(&store.maps, maps::BLOCKS)?;
        for (document, open) in current.documents.iter().zip(&current.arrays) {
            open.as_ref().map_or(Ok(()), |open| arrays.fill(document.array, &open.map))?;
        }
        store.head().documents[0].set(current.documents);
        // Both programs use the same tick caches for a moment, and must never find the other's valid.
        store.head().commits.add(self.head().commits.get() + (1 << 40));
        store.reread()?;
        store.predecessor = Some(self.table);
        Ok((programs, store))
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
        let shape = self.state.current.header.table;
        Admitter { table: &self.table, shape, rules, now: clock::now() }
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

    /// More programs on these same maps.
    pub(crate) fn programs(&self, has_ethernet_header: bool) -> Result<Programs> {
        let options =
            Options { capacity: self.table.capacity(), has_ethernet_header, test_tick_ns: 0 };
        Ok(Programs::new(options, |name| self.maps.get(name).ok())?.0)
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
        let chunks = self.rule_states(&self.state.current.runtime)?;
        chunks.iter().flat_map(|chunk| chunk.as_flattened()).for_each(|it| it.lease.reset());
        Ok(())
    }

    pub fn reread(&mut self) -> Result<()> {
        let has_lapsed =
            self.state.trial.as_ref().is_some_and(|trial| trial.deadline <= clock::now());
        if has_lapsed || self.state.commits != self.head().commits.get() {
            self.state = State::with_headers(self.head(), |slot| self.header(slot))?.into();
        }
        Ok(())
    }

    fn header(&self, slot: usize) -> SlotHeader {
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
            let header =
                SlotHeader { mode: StoredMode::new(Some(mode)), ..self.header(stored.slot) };
            self.slots.write(stored.slot, bytemuck::bytes_of(&header));
        }
        self.empty_tick_caches();
    }

    /// Makes every CPU read the maps afresh for its next frame.
    pub(crate) fn empty_tick_caches(&self) {
        self.head().commits.add(1);
    }

    /// Those of the policies that frames may meet from now on.
    pub(crate) fn features(&self) -> Features {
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

    pub(crate) fn rule_states(&self, runtime: &Runtime) -> Result<Vec<Region<RuleStates>>> {
        let later = runtime.chunks.iter().map(|&id| maps::region(&MapData::from_id(id)?));
        [self.maps.region(maps::STATES)].into_iter().chain(later).collect()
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
        let states = states.iter().skip(1).map(|chunk| size_of_val(&**chunk));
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
    states: Vec<Region<RuleStates>>,
    profiles: Region<Profile>,
    cpus: Cpus,
}
