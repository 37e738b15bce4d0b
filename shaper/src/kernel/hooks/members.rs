//! The interfaces of one attachment, and keeping the programs on their hooks in step with its policy.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::os::fd::AsFd;
use std::panic::resume_unwind;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use shaper_common::abi::{Direction, Features, Mode};

use super::needs::{Needs, add_filters};
use super::on_link::LinkHooks;
use super::{queue, tc};
use crate::kernel::store::maps::{self, Maps};
use crate::kernel::store::open::Store;
use crate::kernel::store::program::{self, Programs};
use crate::kernel::store::roster::Roster;
use crate::kernel::sys::bpf::Program;
use crate::kernel::sys::link::Link;

pub(crate) type Verifying = JoinHandle<Programs>;

/// As they were when they were read. The maps of the first count, if a command was killed between two.
pub struct Members {
    pub all: Vec<LinkHooks>,
    /// By a program's id, its features, unless it runs on other maps than the store.
    programs: RefCell<HashMap<u32, Option<Features>>>,
}

impl Members {
    /// `link` is one of them.
    pub fn of(link: &Link, store: &Store) -> Result<Self> {
        if !store.is_set() {
            return Ok(Self::new(vec![LinkHooks::on(link)?]));
        }
        let (own, mut are_ours, mut all) =
            (store.maps.id(maps::MEMBERS)?, HashMap::new(), Vec::new());
        for index in Roster::read(&store.maps)?.indexes() {
            let link = Link { index, ..Link::default() };
            let Some(hooks) = LinkHooks::if_there(&link)? else { continue };
            let Some(id) = hooks.program_id() else { continue };
            if let Entry::Vacant(new) = are_ours.entry(id) {
                new.insert(hooks.maps()?.and_then(|it| it.id(maps::MEMBERS).ok()) == Some(own));
            }
            all.extend(are_ours[&id].then_some(hooks));
        }
        Ok(Self::new(all))
    }

    /// These interfaces, whatever they have.
    pub fn on(links: &[Link]) -> Result<Self> {
        let all = links.iter().filter_map(|link| LinkHooks::if_there(link).transpose());
        all.collect::<Result<_>>().map(Self::new)
    }

    fn new(all: Vec<LinkHooks>) -> Self {
        Self { all, programs: RefCell::default() }
    }

    pub fn links(&self) -> Vec<Link> {
        self.all.iter().map(|hooks| hooks.link.clone()).collect()
    }

    fn leader(&self) -> Option<&LinkHooks> {
        self.all.iter().find(|hooks| hooks.program_id().is_some())
    }

    pub fn program_id(&self) -> Option<u32> {
        self.leader()?.program_id()
    }

    pub(crate) fn maps(&self) -> Result<Option<Maps>> {
        self.leader().map_or(Ok(None), LinkHooks::maps)
    }

    /// Does a job on each, the first last. One that goes meanwhile is no failure for the others.
    pub(crate) fn each(&self, mut job: impl FnMut(&LinkHooks) -> Result<()>) -> Result<()> {
        match &self.all[..] {
            [only] => job(only),
            all => all.iter().rev().try_for_each(|it| it.link.unless_gone(job(it)).map(drop)),
        }
    }

    pub(crate) fn remove_all_but(&self, keep: Needs) -> Result<()> {
        self.each(|hooks| hooks.remove_all_but(keep))
    }

    pub fn have_hooks(&self, mode: Mode) -> bool {
        self.all.iter().all(|hooks| hooks.has_hook(mode))
    }

    /// Whether all have the filters and the queue that `features` need, on the maps of `store`.
    pub(crate) fn have_filters(&self, store: &Store, features: Features) -> Result<bool> {
        let mut are_whole = true;
        self.each(|it| self.is_whole(it, store, features).map(|is_whole| are_whole &= is_whole))?;
        Ok(are_whole)
    }

    fn is_whole(&self, hooks: &LinkHooks, store: &Store, features: Features) -> Result<bool> {
        let needs = Needs::on(&hooks.link, features)?;
        for way in Direction::BOTH.into_iter().filter(|way| way.pick(needs.deciders)) {
            let diverts = |filter: &tc::Filter| filter.is_diverter() && filter.direction == way;
            let program = hooks.decider(way).and_then(|filter| filter.program);
            if !self.serves(program, store, (features, way))?
                || (way.pick(needs.queues) && !hooks.filters.iter().any(diverts))
            {
                return Ok(false);
            }
        }
        Ok((!needs.has_queue() || queue::is_whole(&hooks.link)?)
            && !self.is_behind(hooks, store, features)?)
    }

    /// Whether a command that was killed has left this member with another program than the first.
    fn is_behind(&self, hooks: &LinkHooks, store: &Store, features: Features) -> Result<bool> {
        Ok(self.all.len() > 1
            && !self.serves(hooks.program_id(), store, (features, Direction::In))?)
    }

    /// Whether a program runs on the maps of `store`, and has the code for these features in this direction.
    fn serves(
        &self,
        id: Option<u32>,
        store: &Store,
        (features, way): (Features, Direction),
    ) -> Result<bool> {
        let Some(id) = id else { return Ok(false) };
        let mut known = self.programs.borrow_mut();
        if let Entry::Vacant(new) = known.entry(id) {
            let maps = Maps::of_program(&program::with_id(id)?)?;
            let is_ours = maps.are_among(&store.maps)?;
            new.insert(maps.constants().ok().filter(|_| is_ours).map(|it| it.features));
        }
        let wanted = features & (Features::CODE | way.pick([Features::empty(), Features::OUT]));
        Ok(known[&id].is_some_and(|has| has.contains(wanted)))
    }

    /// The programs that `features` need and that are not in place, by name.
    fn lack(&self, store: &Store, features: Features) -> Result<Option<Vec<&'static str>>> {
        let is_too_small = !program::covers(&store.constants, features);
        let lacks_any = is_too_small || !self.have_filters(store, features)?;
        Ok(lacks_any.then(|| self.program_names(features, is_too_small)))
    }

    fn program_names(&self, features: Features, with_ingress: bool) -> Vec<&'static str> {
        let ingress = self.leader().filter(|_| with_ingress).into_iter().flat_map(|it| {
            let in_tc = it.decider(Direction::In).map(|_| program::DECIDER);
            in_tc.into_iter().chain(it.xdp.as_ref().map(|_| program::XDP))
        });
        Needs::for_features(features).programs().chain(ingress).collect()
    }

    /// Sees that the programs on the hooks have what `features` need, which must cover the live policies.
    /// Each hook changes over in one step, and all work on the same table and counters meanwhile.
    pub(crate) fn provide(
        &self,
        store: &mut Store,
        features: Features,
        verifying: Option<Verifying>,
    ) -> Result<()> {
        if self.lack(store, features)?.is_none() {
            return Ok(());
        }
        let ready = verifying.map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)));
        let suits = |it: &Programs| {
            program::covers(&it.constants, features)
                && it.constants.features.contains(features & Features::OUT)
        };
        let mut programs =
            ready.filter(suits).map_or_else(|| store.loaded().programs_with(features), Ok)?;
        self.put(store, &mut programs, features)
    }

    /// Replaces the programs by smaller ones, if those will do for the live policies.
    pub(crate) fn shrink(&self, store: &mut Store) -> Result<()> {
        let features = store.features();
        if store.loaded().is_loaded_for(features) {
            return Ok(());
        }
        let mut programs = store.loaded().programs_for(features)?;
        self.put(store, &mut programs, features)
    }

    /// The program whose maps count comes last. Until then, a command that is killed has left it whole,
    /// and the next one replaces any program that has other maps.
    fn put(&self, store: &mut Store, programs: &mut Programs, features: Features) -> Result<()> {
        let is_other = !program::are_alike(&programs.constants, &store.constants);
        let names = self.program_names(features, is_other);
        programs.verify_ahead(&names);
        names.iter().try_for_each(|name| programs.fd(name).map(drop))?;
        store.adopt(programs)?;
        self.each(|hooks| {
            if !is_other && self.is_whole(hooks, store, features)? {
                return Ok(());
            }
            let link = &hooks.link;
            add_filters(link, programs, features)?;
            if !is_other && !self.is_behind(hooks, store, features)? {
                return Ok(());
            }
            let programs = programs.for_link(link)?;
            if hooks.decider(Direction::In).is_some() {
                tc::put_decider(link, Direction::In, programs.fd(program::DECIDER)?)?;
            }
            let Some((mode, old)) = &hooks.xdp else { return Ok(()) };
            link.swap_xdp(*mode, Some(old.fd()?.as_fd()), Some(programs.fd(program::XDP)?))
        })?;
        // No frame may meet a new policy in the old program.
        store.wait_for_frames()
    }

    /// Hands the programs that it would need to the verifier, which takes some tenths of a second.
    pub(crate) fn verify_ahead(
        &self,
        store: &Store,
        features: Features,
    ) -> Result<Option<Verifying>> {
        let Some(names) = self.lack(store, features)? else { return Ok(None) };
        let mut programs = store.loaded().programs_with(features)?;
        let verify = move || {
            programs.verify_ahead(&names);
            programs
        };
        Ok(Some(thread::Builder::new().spawn(verify)?))
    }

    /// Programs for one more member: those that already run, so that it need not wait for the verifier.
    pub(crate) fn running_programs(&self, store: &Store) -> Result<Programs> {
        let (features, mut programs) =
            (store.features(), store.loaded().programs_with(store.features())?);
        let is_bare = programs.constants.is_bare_ip != 0;
        let Some(like) = self.all.iter().find(|it| it.link.has_ethernet_header != is_bare) else {
            return Ok(programs);
        };
        let [incoming, outgoing] =
            Direction::BOTH.map(|way| like.decider(way).and_then(|it| it.program));
        for (name, id, way) in [
            (program::XDP, like.xdp.as_ref().map(|(_, it)| it.id()), Direction::In),
            (program::DECIDERS[0], incoming, Direction::In),
            (program::DECIDERS[1], outgoing, Direction::Out),
        ] {
            if let (Some(id), true) = (id, self.serves(id, store, (features, way))?) {
                programs.borrow(name, Program::with_id(id)?);
            }
        }
        Ok(programs)
    }
}
