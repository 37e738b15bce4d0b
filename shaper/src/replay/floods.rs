//! Follows the floods of a capture, as `shaper log` would have.

use shaper_common::abi::{Events, Nanos};

use crate::report::Snapshot;
use crate::report::flood::FloodReport;
use crate::report::watch::{News, Watch};

const APART_NS: u64 = 250_000_000;
/// A look reads every rule, and must not take longer than the frames since the last one did.
const RULES_A_FRAME: usize = 100;
/// Past so many floods, or so many times that a total was reached at all, no more are followed.
const MOST_FLOODS: usize = 100;
const MOST_BEGUN: u64 = 1000;

#[derive(Clone)]
pub(super) struct Floods {
    watch: Watch,
    over: Vec<FloodReport>,
    /// None until a total is reached. If it is again within ten seconds, no event says so.
    next_look: Option<Nanos>,
    frames_to_skip: usize,
}

impl Default for Floods {
    fn default() -> Self {
        Self { watch: Watch::sparing(), over: Vec::new(), next_look: None, frames_to_skip: 0 }
    }
}

impl Floods {
    /// Whether to [`Self::look`] after a frame with these events.
    pub fn is_due(&mut self, events: Events, now: Nanos) -> bool {
        self.frames_to_skip = self.frames_to_skip.saturating_sub(1);
        self.next_look.map_or(events.contains(Events::TOTAL_REACHED), |due| {
            now >= due && self.frames_to_skip == 0
        })
    }

    pub fn look(&mut self, snapshot: &Snapshot) {
        for news in self.watch.update(snapshot) {
            if let News::Ended(account) = news {
                self.over.push(account);
            }
        }
        let has_enough = self.over.len() >= MOST_FLOODS || self.watch.begun >= MOST_BEGUN;
        self.next_look = Some(if has_enough { Nanos::NEVER } else { snapshot.now.plus(APART_NS) });
        self.frames_to_skip = snapshot.rules.len() / RULES_A_FRAME;
    }

    /// Every flood so far, in the order of their ends.
    pub fn all(&self, snapshot: &Snapshot) -> Vec<FloodReport> {
        let mut floods = self.clone();
        if self.next_look != Some(Nanos::NEVER) {
            floods.look(snapshot);
        }
        floods.over.extend(floods.watch.so_far());
        floods.over
    }
}
