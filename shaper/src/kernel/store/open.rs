//! An attachment's maps, opened: what is in force, and the way to its other parts.

use std::rc::Rc;

use anyhow::{Result, ensure};
use shaper_common::abi::{
    ActiveSlot, Block, Constants, Features, Fleet, Head, LAYOUT_VERSION, Mode, RuleId, Shared,
    Slot, StoredMode,
};

use super::admitter::Admitter;
use super::arrays::Arrays;
use super::loaded::Loaded;
use super::maps::{self, Maps};
use super::meters::Meters;
use super::migration::Migration;
use super::state::{State, Trial};
use super::stored::{StoredPolicy, is_our_layout};
use crate::kernel::sys::clock;
use crate::policy::prefix::Prefixes;
use crate::region::Region;
use crate::report::{FleetReport, Report, Snapshot, seconds, states_of};
use crate::table::Table;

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
        let cpus = self.meters().cpus()?;
        self.migrate(|migration| migration.copy_all(&migration.from.pending(&cpus)));
        Ok(())
    }

    /// Once frames no longer meet the old table, brings over the bans that it made meanwhile.
    pub(crate) fn inherit_bans(&mut self) {
        self.migrate(|migration| migration.copy_bans());
        self.predecessor = None;
    }

    pub fn meters(&self) -> Meters<'_> {
        Meters { maps: &self.maps, table: &self.table, current: &self.state.current }
    }

    pub(crate) fn loaded(&self) -> Loaded<'_> {
        Loaded { maps: &self.maps, constants: &self.constants }
    }

    pub(super) fn arrays(&self) -> Arrays<'_> {
        Arrays { maps: &self.maps, head: self.head() }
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
        let states = self.meters().rule_states(runtime)?;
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

    /// The counters, with up to `top` sources.
    pub fn report(&self, top: usize) -> Result<Report> {
        self.report_by(|snapshot| snapshot.report(top))
    }

    /// The counters, with the sources that lie within any of `prefixes`, or around one.
    pub fn report_within(&self, prefixes: &Prefixes) -> Result<Report> {
        let sources = self.meters().tracked_within(prefixes).into_iter();
        self.report_by(|snapshot| snapshot.report_on(sources, usize::MAX))
    }

    fn report_by(&self, make: impl FnOnce(&Snapshot) -> Report) -> Result<Report> {
        self.meters().inspect(|snapshot| {
            let left = |trial: &Trial| seconds(trial.deadline.0.saturating_sub(snapshot.now.0));
            let (mode, trial_ends_in) =
                (self.mode().map_or("off", Mode::name), self.state.trial.as_ref().map(left));
            Report { mode, trial_ends_in, fleet: self.fleet_report(), ..make(snapshot) }
        })
    }
}
