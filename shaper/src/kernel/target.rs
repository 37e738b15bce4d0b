//! What a word on the command line names: one interface, or a set of them.

use anyhow::{Result, bail, ensure};
use shaper_common::abi::MAX_INTERFACES;

use super::hooks::on_link::LinkHooks;
use super::hooks::queue;
use super::sys::link::Link;
use crate::error::require;
use crate::policy::Interfaces;

pub enum Target {
    One(Link),
    Set(Interfaces),
}

impl Target {
    /// None for a plain name that no interface has. An interface with just this name comes first.
    pub fn find(word: &str) -> Result<Option<Self>> {
        Ok(match Link::find(word)? {
            Some(link) => Some(Self::One(link)),
            None if word.contains([',', '*']) => Some(Self::Set(Interfaces::parse(&[word])?)),
            None => None,
        })
    }

    pub fn named(word: &str) -> Result<Self> {
        Self::find(word)?.map_or_else(|| Link::named(word).map(Self::One), Ok)
    }

    /// Those that exist, by their indexes.
    pub fn links(&self) -> Result<Vec<Link>> {
        match self {
            Self::One(link) => Ok(vec![link.clone()]),
            Self::Set(set) => links_of(set),
        }
    }

    /// The same, and it fails unless each name has its interface, and there is one at least.
    pub fn all_links(&self) -> Result<Vec<Link>> {
        let links = self.links()?;
        if let Self::Set(set) = self {
            set.names().try_for_each(|name| Link::named(name).map(drop))?;
            ensure!(
                !links.is_empty(),
                "no interface matches {set} in this network namespace; `shaper serve` waits for those that come later"
            );
        }
        Ok(links)
    }

    /// The first of its interfaces that has a program of shaper's.
    pub fn held(&self) -> Result<Option<LinkHooks>> {
        for link in self.links()? {
            if let Some(hooks) = LinkHooks::if_there(&link)?.filter(|it| it.program_id().is_some())
            {
                return Ok(Some(hooks));
            }
        }
        Ok(None)
    }
}

/// A frame that passed two of them would be charged twice. So a pattern leaves out what lies on top of
/// another of its interfaces, as `eth0.7` does on `eth0`.
pub(super) fn links_of(set: &Interfaces) -> Result<Vec<Link>> {
    let mut named = Vec::new();
    for name in set.names() {
        named.extend(Link::find(name)?);
    }
    let mut links = if set.has_pattern() { Link::all()? } else { Vec::new() };
    links.retain(|it| set.admit(&it.name) && it.name != "lo" && !queue::is_part_of_one(it));
    links.extend(named.iter().cloned());
    links.sort_by_key(|link| link.index);
    links.dedup_by_key(|link| link.index);
    let mut outermost = Vec::new();
    for link in &links {
        match links.iter().find(|lower| link.is_on(lower)) {
            None => outermost.push(link.clone()),
            Some(lower) if named.iter().any(|it| it.index == link.index) => bail!(
                "{link} lies on top of {lower}, so its frames would be charged twice: name only {lower}"
            ),
            Some(_) => {}
        }
    }
    require!(
        outermost.len() <= MAX_INTERFACES,
        "{set} is {} interfaces, and one attachment may have {MAX_INTERFACES}: split it by narrower patterns",
        outermost.len()
    );
    Ok(outermost)
}
