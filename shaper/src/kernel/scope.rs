//! The interfaces that an `attach` is about, with their locks.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::hooks::members::Members;
use super::hooks::on_link::LinkHooks;
use super::store::maps;
use super::store::roster::Roster;
use super::store::state::State;
use super::sys::link::Link;
use super::sys::lock::{ChangeLock, Lock};
use super::target::{Target, links_of};
use crate::error::shell_word;
use crate::policy::Interfaces;

pub(super) struct Scope {
    /// None for one interface by itself.
    pub set: Option<Interfaces>,
    /// Those that already have the attachment's program come first.
    pub links: Vec<Link>,
    pub held: usize,
    /// Members that the set no longer names.
    pub leaving: Vec<Link>,
    pub locks: Vec<ChangeLock>,
}

/// Waits for the right to change an interface's attachment, and says what is on its hooks then.
pub(super) fn lock(link: &Link) -> Result<(ChangeLock, LinkHooks)> {
    loop {
        let (own, hooks) = (Lock::for_changes(link)?, LinkHooks::on(link)?);
        if !hooks.is_member()? {
            return Ok((own, hooks));
        }
        drop(own);
        let (shared, hooks) = (Lock::for_sets()?, LinkHooks::on(link)?);
        if hooks.is_member()? {
            return Ok((shared, hooks));
        }
    }
}

/// The set that an interface's attachment is to, whatever release made it.
fn set_of(hooks: &LinkHooks) -> Result<Option<Interfaces>> {
    let Some(maps) = hooks.maps()?.filter(|it| it.get(maps::MEMBERS).is_ok()) else {
        return Ok(None);
    };
    Ok(State::read(&maps.region(maps::HEAD)?[0])?.current.notes.interfaces.clone())
}

impl Scope {
    /// If it `may_lack` some, those of a set that are not there are left for later.
    pub fn of(word: &str, may_lack: bool) -> Result<Self> {
        let (set, lock) = match Target::named(word)? {
            Target::One(link) => {
                let (lock, hooks) = lock(&link)?;
                if !hooks.is_member()? {
                    let held = usize::from(hooks.program_id().is_some());
                    return Ok(Self {
                        set: None,
                        links: vec![link],
                        held,
                        leaving: Vec::new(),
                        locks: vec![lock],
                    });
                }
                // A command that was killed as it made the set has left it no name.
                (set_of(&hooks)?.map_or_else(|| Interfaces::parse(&[word]), Ok)?, lock)
            }
            Target::Set(set) => {
                if !may_lack {
                    Target::Set(set.clone()).all_links()?;
                }
                (set, Lock::for_sets()?)
            }
        };
        Self::of_set(set, lock)
    }

    fn of_set(set: Interfaces, lock: ChangeLock) -> Result<Self> {
        let (mut locks, links) = (vec![lock], links_of(&set)?);
        for link in &links {
            locks.push(Lock::for_changes(link)?);
        }
        let (held, free): (Vec<_>, Vec<_>) =
            Members::on(&links)?.all.into_iter().partition(|it| it.program_id().is_some());
        let mut leaving = Vec::new();
        if let Some(first) = held.first() {
            let enrolled = enrolled_with(first)?;
            if let Some(other) = held[1..].iter().find(|it| !enrolled.contains(&it.link.index)) {
                bail!(
                    "{} and {} are attached apart, and only one can keep its policy: run `shaper detach {}` first",
                    first.link,
                    other.link,
                    shell_word(&other.link.name)
                );
            }
            for index in
                enrolled.into_iter().filter(|&it| links.iter().all(|link| link.index != it))
            {
                let hooks = LinkHooks::if_there(&Link { index, ..Link::default() })?;
                if let Some(hooks) = hooks
                    && enrolled_with(&hooks)?.contains(&first.link.index)
                {
                    leaving.push(hooks.link);
                }
            }
        }
        let links = Vec::from_iter(held.iter().chain(&free).map(|it| it.link.clone()));
        if links.is_empty() {
            bail!("no interface of {set} is there");
        }
        Ok(Self { set: Some(set), links, held: held.len(), leaving, locks })
    }
}

fn enrolled_with(hooks: &LinkHooks) -> Result<BTreeSet<u32>> {
    let maps = hooks.maps()?.filter(|it| it.get(maps::MEMBERS).is_ok());
    Ok(maps.map(|it| Roster::read(&it)).transpose()?.iter().flat_map(Roster::indexes).collect())
}
