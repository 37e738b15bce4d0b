//! The service's state, as it lies on disk.
//!
//! Every release must read this as every earlier one wrote it: `tests/fixtures/state-1` has a sample. Each
//! file makes sense beside any version of the others. Times are nanoseconds of Unix time.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shaper_common::abi::{Counter, Counters, Fate, Unit, Verdict};

use super::usage::Usage;
use crate::policy::lists::{ByAction, Timed};
use crate::policy::prefix::Prefixes;
use crate::policy::{Fields, Item, Overlay};
use crate::serve::files::Texts;

pub const FORMAT: u32 = 1;

/// What one file holds.
pub trait Part: Serialize + DeserializeOwned + Default + Send + Sync + 'static {
    const FILE: &str;
}

#[derive(Default, Serialize, Deserialize)]
pub struct Saved<T> {
    pub format: u32,
    pub saved_at: u64,
    pub state: Arc<T>,
}

impl<T> Clone for Saved<T> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), ..*self }
    }
}

/// The service that has the folder.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    /// As they were typed.
    pub interfaces: String,
    /// Its policy file.
    pub config: String,
    /// The inode of its network namespace.
    pub namespace: u64,
}

impl Part for Owner {
    const FILE: &str = "0-owner.json";
}

/// The last good version of the policy file, and of those that it names.
impl Part for Texts {
    const FILE: &str = "1-files.json";
}

/// What commands have done.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Typed {
    pub overlay: Overlay,
    /// For each item of the overlay; null for one that was removed.
    pub items: BTreeMap<Item, Option<Fields>>,
    /// The policy's own lists, where `apply` has replaced those of the files.
    pub lists: ByAction<Option<Prefixes>>,
    pub entries: ByAction<BTreeMap<String, Prefixes>>,
    pub timed: Timed,
}

impl Part for Typed {
    const FILE: &str = "2-typed.json";
}

#[derive(Serialize, Deserialize)]
pub struct Ban {
    pub rule: String,
    pub source: IpNet,
    pub until: u64,
}

impl Part for Vec<Ban> {
    const FILE: &str = "3-bans.json";
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counted {
    /// By rule, but for those that have counted nothing.
    pub rules: BTreeMap<String, Counts>,
    /// It holds all that those have passed.
    pub usage: Usage,
}

impl Part for Counted {
    const FILE: &str = "4-counted.json";
}

/// Those of incoming and of outgoing frames. They are stored by name, since their places may change.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "[BTreeMap<String, u64>; 2]", from = "[BTreeMap<String, u64>; 2]")]
pub struct Counts(pub [Counters; 2]);

fn counters() -> impl Iterator<Item = (&'static str, Counter)> {
    let others = [
        ("passed_packets", Counter::of(Fate::Passed, Unit::Packets)),
        ("passed_bytes", Counter::of(Fate::Passed, Unit::Bytes)),
        ("delayed_packets", Counter::of(Fate::Delayed, Unit::Packets)),
        ("delayed_bytes", Counter::of(Fate::Delayed, Unit::Bytes)),
        ("would_drop_packets", Counter::of(Fate::WouldDrop, Unit::Packets)),
        ("would_drop_bytes", Counter::of(Fate::WouldDrop, Unit::Bytes)),
        ("dropped_bytes", Counter::of(Fate::Dropped, Unit::Bytes)),
        ("truncated", Counter::TRUNCATED),
        ("cookies_sent", Counter::COOKIES_SENT),
        ("cookies_accepted", Counter::COOKIES_ACCEPTED),
    ];
    others
        .into_iter()
        .chain(Verdict::REASONS.map(|reason| (reason.name(), Counter::dropped_for(reason))))
}

impl From<Counts> for [BTreeMap<String, u64>; 2] {
    fn from(Counts(both): Counts) -> Self {
        both.map(|own| {
            counters()
                .filter(|it| own[it.1.0] != 0)
                .map(|(name, it)| (name.into(), own[it.0]))
                .collect()
        })
    }
}

impl From<[BTreeMap<String, u64>; 2]> for Counts {
    fn from(both: [BTreeMap<String, u64>; 2]) -> Self {
        Self(both.map(|named| {
            let mut own = Counters::default();
            counters()
                .for_each(|(name, counter)| own[counter.0] = named.get(name).copied().unwrap_or(0));
            own
        }))
    }
}
