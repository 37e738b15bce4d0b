//! Reads which policies are live.

use std::rc::Rc;

use anyhow::Result;
use bytemuck::Zeroable;
use shaper_common::abi::{ActiveSlot, Head, Nanos, Slot};

use super::stored::StoredPolicy;
use crate::kernel::sys::clock;

/// The policy in force and, during a trial, the one that comes back.
pub struct State {
    pub current: Rc<StoredPolicy>,
    pub trial: Option<Trial>,
    /// [`Head::commits`] when it was read.
    pub(super) commits: u64,
}

pub struct Trial {
    pub deadline: Nanos,
    pub fallback: Rc<StoredPolicy>,
}

impl State {
    /// The documents alone, under any layout.
    pub(crate) fn read(head: &Head) -> Result<Self> {
        Self::with_headers(head, |_| Slot::zeroed())
    }

    /// The policy in force, where there is no trial, with its rules left unread. The caller holds the lock.
    pub(super) fn unread(head: &Head, header: impl Fn(usize) -> Slot) -> Result<Self> {
        let slot = ActiveSlot(head.active.get()).at(Nanos(0));
        let current = StoredPolicy::unread(head, slot, header(slot))?.into();
        Ok(Self { current, trial: None, commits: head.commits.get() })
    }

    /// Takes no lock, and tries again if a commit overtakes it.
    pub(super) fn with_headers(head: &Head, header: impl Fn(usize) -> Slot) -> Result<Self> {
        let open = |slot| StoredPolicy::open(head, slot, header(slot)).map(Rc::new);
        loop {
            let commits = head.commits.get();
            let (active, now) = (ActiveSlot(head.active.get()), clock::now());
            let state = open(active.at(now)).and_then(|current| {
                let deadline = active.deadline().filter(|&deadline| now < deadline);
                let trial = deadline.map(|deadline| {
                    anyhow::Ok(Trial { deadline, fallback: open(active.at(deadline))? })
                });
                Ok(Self { current, trial: trial.transpose()?, commits })
            });
            if head.commits.get() == commits {
                return state;
            }
        }
    }

    /// The policy that stays if no trial is confirmed.
    pub fn settled(&self) -> &Rc<StoredPolicy> {
        self.trial.as_ref().map_or(&self.current, |trial| &trial.fallback)
    }

    /// The policies that frames may meet from now on.
    pub(crate) fn live(&self) -> impl Iterator<Item = &StoredPolicy> {
        [&*self.current].into_iter().chain(self.trial.as_ref().map(|trial| &*trial.fallback))
    }
}
