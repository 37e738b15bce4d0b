//! What commands have changed, as it lies over the files that the service follows, and the changes that
//! undo themselves. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::item::{Fields, Item};
use super::lists::{Action, ByAction};
use super::prefix::{Prefixes, order};
use super::rules::{Policy, Rules};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overlay {
    /// What the files have of each item that a command has changed; null if they lack it.
    beneath: BTreeMap<Item, Option<Fields>>,
    /// The digest of the files' list, where `apply` has put another in its place.
    beneath_lists: ByAction<Option<String>>,
    /// The oldest first.
    lapses: Vec<Lapse>,
}

/// A change that was made with `--for`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Lapse {
    item: Item,
    /// In nanoseconds: on the monotonic clock in the kernel, and of Unix time on disk.
    until: u64,
    /// Null if the change made the item, which then goes whole.
    before: Option<Fields>,
    /// Those that are to go back.
    keys: BTreeSet<String>,
}

fn digest(list: &Prefixes) -> String {
    let mut digest = Sha256::new();
    for (is_ipv6, number, length) in list.iter().map(order) {
        digest.update([u8::from(is_ipv6), length]);
        digest.update(number.to_be_bytes());
    }
    hex::encode(digest.finalize())
}

impl Overlay {
    /// The items that differ from the files, or will once a change has lapsed.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.beneath.keys()
    }

    /// What the files have of an item, if a command has changed it.
    pub fn beneath(&self, item: &Item) -> Option<Option<&Fields>> {
        self.beneath.get(item).map(Option::as_ref)
    }

    pub fn covers_list(&self, action: Action) -> bool {
        self.beneath_lists[action].is_some()
    }

    /// When each of an item's changes lapses, and its keys; none where the whole item goes.
    pub fn lapses_of(&self, item: &Item) -> impl Iterator<Item = (u64, Option<&BTreeSet<String>>)> {
        let own = self.lapses.iter().filter(move |lapse| lapse.item == *item);
        own.map(|lapse| (lapse.until, lapse.before.as_ref().map(|_| &lapse.keys)))
    }

    pub fn deadlines(&self) -> impl Iterator<Item = (&Item, u64)> {
        self.lapses.iter().map(|lapse| (&lapse.item, lapse.until))
    }

    pub fn convert_times(&mut self, convert: impl Fn(u64) -> u64) {
        self.lapses.iter_mut().for_each(|lapse| lapse.until = convert(lapse.until));
    }

    /// Records that a command has changed an item, which the files still have as it was `before`.
    pub fn cover(&mut self, item: &Item, before: Option<Fields>) {
        self.beneath.entry(item.clone()).or_insert(before);
    }

    /// The same for one that has no lapse, with no need to [`Self::tidy`].
    pub fn cover_one(&mut self, item: &Item, before: Fields, after: &Fields) {
        self.cover(item, Some(before));
        self.beneath.retain(|other, beneath| other != item || beneath.as_ref() != Some(after));
    }

    /// The same for one of the policy's own lists.
    pub fn cover_list(&mut self, action: Action, before: &Prefixes, after: &Prefixes) {
        let beneath = self.beneath_lists[action].take().unwrap_or_else(|| digest(before));
        self.beneath_lists[action] = Some(beneath).filter(|it| *it != digest(after));
    }

    /// Forgets the items that are as the files have them again.
    pub fn tidy(&mut self, rules: &Rules) {
        self.beneath.retain(|item, beneath| {
            *beneath != rules.written(item) || self.lapses.iter().any(|it| it.item == *item)
        });
    }

    /// Makes what an item has now last, but for the keys that `lapses` picks. One that a change made
    /// stays only once all of that change has been typed again.
    pub fn settle(&mut self, item: &Item, lapses: impl Fn(&str) -> bool) {
        for lapse in self.lapses.iter_mut().filter(|lapse| lapse.item == *item) {
            lapse.keys.retain(|key| lapses(key));
        }
        self.lapses.retain(|lapse| !lapse.keys.is_empty());
    }

    /// For an item that has been replaced or removed.
    pub fn forget_lapses(&mut self, item: &Item) {
        self.lapses.retain(|lapse| lapse.item != *item);
    }

    /// Has a change to these `keys`, and to any that differ, undone at `until`.
    pub fn add_lapse(
        &mut self,
        item: &Item,
        [before, after]: [Option<Fields>; 2],
        mut keys: BTreeSet<String>,
        until: u64,
    ) {
        let [old, new] = [&before, &after].map(|it| it.clone().unwrap_or_default());
        keys.extend(
            old.keys().chain(new.keys()).filter(|it| old.get(*it) != new.get(*it)).cloned(),
        );
        // Typed again, a command that made the item gives it longer to live.
        match self.lapses.iter_mut().find(|it| it.item == *item && it.before.is_none()) {
            Some(making) if making.keys.is_subset(&keys) => making.until = until,
            _ => self.lapses.push(Lapse { item: item.clone(), until, before, keys }),
        }
    }

    /// Undoes the changes whose time has come. It leaves the caller to [`Self::tidy`].
    pub fn expire(&mut self, rules: &mut Rules, now: u64) {
        while let Some(place) = self.lapses.iter().position(|lapse| lapse.until <= now) {
            let Lapse { item, before, mut keys, .. } = self.lapses.remove(place);
            let Some(before) = before else {
                self.forget_lapses(&item);
                warn_if_stuck(&item, rules.replace([(&item, None)]));
                continue;
            };
            // A key that a later change has covered goes back with that one.
            for later in self.lapses[place..].iter_mut().filter(|it| it.item == item) {
                for key in keys.extract_if(.., |key| later.keys.contains(key)) {
                    later.before.iter_mut().for_each(|it| copy_field(&key, &before, it));
                }
            }
            let mut fields = rules.written(&item).unwrap_or_default();
            keys.iter().for_each(|key| copy_field(key, &before, &mut fields));
            let undone = rules.restore(&item, &fields);
            warn_if_stuck(&item, undone.or_else(|_| rules.replace([(&item, Some(before))])));
        }
    }

    /// The files' rules with what was `typed` over them. Where they have changed an item, they win. A new
    /// edition of a list that a rule names changes only that list.
    pub fn lay(
        &mut self,
        files: &Policy,
        typed: impl Fn(&Item) -> Option<Fields>,
    ) -> Result<Rules> {
        let mut laid = Vec::new();
        self.beneath.retain(|item, beneath| {
            let (written, mut own) = (files.rules.written(item), typed(item));
            let keys = files.listed_keys.iter().filter(|it| it.0 == *item).map(|it| it.1.name());
            for (key, new) in keys.filter_map(|key| Some((key, written.as_ref()?))) {
                if beneath.as_ref().is_some_and(|old| old.get(key) != new.get(key)) {
                    let lapses = self.lapses.iter_mut().filter(|it| it.item == *item);
                    let copies = lapses.map(|it| &mut it.before).chain([&mut *beneath, &mut own]);
                    copies.flatten().for_each(|fields| copy_field(key, new, fields));
                }
            }
            let stays = *beneath == written;
            laid.extend(stays.then(|| (item.clone(), own)));
            stays
        });
        self.lapses.retain(|lapse| self.beneath.contains_key(&lapse.item));
        let mut rules = files.rules.clone();
        rules.replace(laid.iter_mut().map(|(item, own)| (&*item, own.take()))).context(
            "the files do not go with what commands have changed, which `shaper show` marks",
        )?;
        Ok(rules)
    }

    /// Whether the list that `apply` has brought stays over this one of the files.
    pub fn lay_list(&mut self, action: Action, files: &Prefixes) -> bool {
        self.beneath_lists[action].take_if(|beneath| *beneath != digest(files));
        self.covers_list(action)
    }
}

fn copy_field(key: &str, from: &Fields, to: &mut Fields) {
    to.remove(key);
    to.extend(from.get(key).map(|texts| (key.to_owned(), texts.clone())));
}

fn warn_if_stuck(item: &Item, undone: Result<()>) {
    if let Err(error) = undone {
        log::warn!("{item} stays as it is, though its time is over: {error:#}");
    }
}
