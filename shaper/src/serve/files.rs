//! Follows a policy file and those that it names, and makes a policy of the newest that go together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::followed::{Followed, REST};
use crate::console::{self, Said};
use crate::error::invalid;
use crate::policy::{Policy, file, name_of, shrinkage};
use crate::{compile, kernel};

/// By path.
pub type Texts = BTreeMap<String, Arc<str>>;

/// A policy, and the texts that it was read from.
pub struct Edition {
    pub policy: Policy,
    pub texts: Arc<Texts>,
    /// They have been logged.
    pub warnings: Vec<String>,
}

/// What has come of a change to the files.
pub struct Reload {
    pub edition: Option<Arc<Edition>>,
    /// Why some file is not in force as it is now.
    pub troubles: Vec<String>,
}

pub struct Files {
    path: PathBuf,
    followed: BTreeMap<PathBuf, Followed>,
    /// The last that was good.
    pub edition: Option<Arc<Edition>>,
    refusals: Vec<String>,
    troubles: Vec<String>,
    said: Said,
}

fn key(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl Files {
    /// `stored` has the last good version of each file, from an earlier run.
    pub fn new(path: PathBuf, stored: Option<Arc<Texts>>) -> Self {
        let read = |texts: Arc<Texts>| {
            let text_of = |file: &Path| texts.get(&key(file)).cloned().context("a file is missing");
            let policy = file::load_with(&path, text_of);
            let policy =
                policy.inspect_err(|error| log::warn!("cannot use the stored policy: {error:#}"));
            Some(Arc::new(Edition { policy: policy.ok()?.0, texts, warnings: Vec::new() }))
        };
        let (followed, refusals, troubles, said) = Default::default();
        let stored = stored.filter(|texts| texts.contains_key(&key(&path)));
        Self { edition: stored.and_then(read), path, followed, refusals, troubles, said }
    }

    /// Gives nothing while nothing has changed. If it `is_forced`, it takes each file as it is.
    pub fn look(&mut self, is_forced: bool) -> Option<Reload> {
        let mut has_news = is_forced || self.followed.is_empty();
        for followed in self.followed.values_mut() {
            has_news |= followed.look(is_forced);
        }
        let edition = has_news.then(|| self.compose()).flatten();
        let stuck = self.followed.values().filter_map(Followed::trouble);
        let troubles = Vec::from_iter(self.refusals.iter().cloned().chain(stuck));
        let is_same = edition.is_none() && troubles == self.troubles;
        self.troubles.clone_from(&troubles);
        (!is_same).then_some(Reload { edition, troubles })
    }

    /// Gives the troubles. A file that was saved just before the start is given its time to rest.
    pub fn look_first(&mut self) -> Vec<String> {
        self.look(false);
        if self.followed.values().any(Followed::is_waiting) {
            std::thread::sleep(REST);
            self.look(false);
        }
        self.troubles.clone()
    }

    fn last_good(&self, path: &Path) -> Option<Arc<str>> {
        self.edition.as_ref()?.texts.get(&key(path)).cloned()
    }

    /// A file that spoils the policy stays at its last good version, and holds up no other.
    fn compose(&mut self) -> Option<Arc<Edition>> {
        let (mut kept_back, mut named) = (BTreeSet::new(), BTreeSet::new());
        self.refusals.clear();
        let edition = loop {
            let (result, messages) = console::gather(|| self.attempt(&kept_back, &mut named));
            let error = match result {
                Ok(edition) => {
                    self.said.renew(messages);
                    break Some(Arc::new(edition));
                }
                Err(error) => format!("{error:#}"),
            };
            let culprit = self.culprit(&error, &kept_back, &mut named);
            self.refusals.push(error);
            match culprit {
                Some(path) => kept_back.insert(path),
                None => break None,
            };
        };
        self.refusals.dedup();
        self.followed.retain(|path, _| named.contains(path));
        self.edition = edition.clone().or(self.edition.take());
        edition
    }

    /// Of the files that have a last good version to go back to, the one to blame.
    fn culprit(
        &mut self,
        error: &str,
        kept_back: &BTreeSet<PathBuf>,
        named: &mut BTreeSet<PathBuf>,
    ) -> Option<PathBuf> {
        let is_new = |(path, followed): &(&PathBuf, &Followed)| {
            !kept_back.contains(*path)
                && self.last_good(path).is_some_and(|good| followed.text.as_ref() != Ok(&good))
        };
        let new = Vec::from_iter(self.followed.iter().filter(is_new).map(|(path, _)| path.clone()));
        let is_named = |path: &&PathBuf| **path != self.path && error.contains(&name_of(path));
        if let Some(path) = new.iter().find(is_named).or(new.first().filter(|_| new.len() == 1)) {
            return Some(path.clone());
        }
        let mends = |path: &&PathBuf| {
            let kept_back = kept_back.iter().chain([*path]).cloned().collect();
            console::gather(|| self.attempt(&kept_back, named)).0.is_ok()
        };
        let found = new.iter().find(mends);
        found.or(new.iter().find(|path| **path == self.path)).or(new.first()).cloned()
    }

    fn attempt(
        &mut self,
        kept_back: &BTreeSet<PathBuf>,
        named: &mut BTreeSet<PathBuf>,
    ) -> Result<Edition> {
        let (own, mut texts) = (self.path.clone(), Texts::new());
        let (policy, notes) = file::load_with(&own, |path| {
            named.insert(path.to_owned());
            let good = self.last_good(path);
            let new = || Followed::new(path, path == own, good.clone());
            let text = self.followed.entry(path.to_owned()).or_insert_with(new).text.clone();
            let text = good.filter(|_| kept_back.contains(path)).map_or(text, Ok);
            let text = text.map_err(|error| invalid!("{error}"))?;
            texts.insert(key(path), text.clone());
            Ok(text)
        })?;
        if let Some(last) = &self.edition {
            shrinkage::check(&policy.editions, &shrinkage::lengths(&last.policy.editions))?;
        }
        let warnings =
            kernel::check_waits(&policy.rules).and_then(|()| compile::check(&policy.rules));
        notes.say();
        let warnings = warnings.with_context(|| name_of(&own))?;
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(Edition { policy, texts: texts.into(), warnings })
    }
}
