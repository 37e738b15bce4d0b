//! The programs and the queue that a policy needs on an interface.

use anyhow::Result;
use shaper_common::abi::{Direction, Features, Mode};

use super::{queue, tc};
use crate::kernel::store::open::Store;
use crate::kernel::store::program::{self, Programs};
use crate::kernel::sys::link::Link;

/// What a policy needs on its interface.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    pub(super) xdp: bool,
    /// By [`Direction`].
    pub(super) deciders: [bool; 2],
    pub(super) queues: [bool; 2],
}

impl Needs {
    pub fn of(store: &Store) -> Self {
        let Some(mode) = store.state.live().find_map(|stored| store.mode_of(stored)) else {
            return Self::default();
        };
        let mut needs = Self::for_features(store.features());
        needs.xdp = mode != Mode::Tc;
        needs.deciders[Direction::In as usize] |= mode == Mode::Tc;
        needs
    }

    /// What it needs in any mode.
    pub fn for_features(features: Features) -> Self {
        let has = |pair: [Features; 2]| pair.map(|feature| features.intersects(feature));
        Self {
            xdp: false,
            deciders: has([Features::QUEUE, Features::EGRESS]),
            queues: has([Features::QUEUE, Features::OUT_QUEUE]),
        }
    }

    /// The same on one interface. `pass-replies` does without an egress hook that is not to be had: its
    /// frames are then found as those of an idle connection are.
    pub(super) fn on(link: &Link, features: Features) -> Result<Self> {
        let is_optional = features & Features::EGRESS == Features::REPLIES;
        let mut needs = Self::for_features(features);
        needs.deciders[Direction::Out as usize] &= !(is_optional && tc::is_egress_barred(link)?);
        Ok(needs)
    }

    pub(super) fn has_queue(self) -> bool {
        self.queues.contains(&true)
    }

    /// The tc programs among them.
    pub fn programs(self) -> impl Iterator<Item = &'static str> {
        let deciders = program::DECIDERS.into_iter().zip(self.deciders);
        let diverters = program::DIVERTERS.into_iter().zip(self.queues);
        let all = deciders.chain(diverters).chain([(program::STAMPER, self.has_queue())]);
        all.filter_map(|(name, is_needed)| is_needed.then_some(name))
    }
}

/// Builds a queue from its far end, so that no frame is ever sent to something unfinished.
pub(crate) fn add_filters(link: &Link, programs: &mut Programs, features: Features) -> Result<()> {
    let needs = Needs::on(link, features)?;
    let programs = programs.for_link(link)?;
    needs.programs().try_for_each(|name| programs.fd(name).map(drop))?;
    let queue = match needs.has_queue() {
        true => Some(queue::provide(link, programs.fd(program::STAMPER)?)?),
        false => None,
    };
    for way in Direction::BOTH.into_iter().filter(|way| way.pick(needs.deciders)) {
        tc::put_decider(link, way, programs.fd(way.pick(program::DECIDERS))?)?;
        if let Some(queue) = queue.as_ref().filter(|_| way.pick(needs.queues)) {
            tc::put_diverter(link, way, programs.fd(way.pick(program::DIVERTERS))?, queue)?;
        }
    }
    Ok(())
}
