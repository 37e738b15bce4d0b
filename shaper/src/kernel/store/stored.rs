//! The documents that a policy is stored as, and how to read them back from the maps.
//!
//! Every release must read these as every earlier one wrote them. `tests/fixtures` keeps a sample.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shaper_common::policy::{Head, LAYOUT_VERSION, Place, Shelf};
use shaper_common::select::Node;

use super::maps;
use crate::compile::ids::RuleIds;
use crate::policy::lists::{Lists, Timed};
use crate::policy::{Key, Policy, Rule, Rules};
use crate::region::Region;

const FORMAT: u32 = 1;

pub(crate) fn is_our_layout(head: &Head) -> bool {
    head.layout_version.get() == LAYOUT_VERSION
}

/// The documents of a [`Shelf`].
pub(crate) mod part {
    pub const RULES: usize = 0;
    pub const LISTS: usize = 1;
    pub const TIMED: usize = 2;
}

#[derive(Serialize, Deserialize)]
struct RulesDocument<R> {
    format: u32,
    /// Each rule's fields, as they would be typed after their flags.
    rules: BTreeMap<String, BTreeMap<String, Vec<String>>>,
    runtime: R,
}

/// What goes with the rules, and means something only under the map layout that wrote it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Runtime {
    pub ids: RuleIds,
    /// The ids of the maps of rule states.
    pub chunks: Vec<u32>,
    /// What earlier queues of this attachment had dropped.
    pub queue_drops: u64,
    /// To be put back, if this policy comes into force because a trial ran out.
    pub lifted_bans: Vec<LiftedBan>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LiftedBan {
    pub slot: u32,
    pub id: u64,
    pub until_ns: u64,
}

pub(crate) fn write_rules(rules: &Rules, runtime: &Runtime) -> Result<Vec<u8>> {
    let fields =
        |rule: &Rule| rule.fields().map(|(key, texts)| (key.name().to_owned(), texts)).collect();
    let rules = rules.iter().map(|(name, rule)| (name.clone(), fields(rule))).collect();
    Ok(serde_json::to_vec(&RulesDocument { format: FORMAT, rules, runtime })?)
}

/// Rules are not checked again: what an earlier release took, every later one must.
pub fn read_rules<R: DeserializeOwned>(document: &[u8]) -> Result<(Rules, R)> {
    let document: RulesDocument<R> = serde_json::from_slice(document)?;
    ensure!(
        document.format <= FORMAT,
        "it is in format {}, from a later release: run that release",
        document.format
    );
    let mut rules = Rules::default();
    for (name, fields) in document.rules {
        let mut rule = Rule::default();
        for (key, texts) in fields {
            rule.set(
                Key::named(&key).with_context(|| {
                    format!("it uses {key}, from a later release: run that release")
                })?,
                &texts,
            )?;
        }
        rules.insert(name, rule)?;
    }
    Ok((rules, document.runtime))
}

/// A blob, kept alive by our handle even if a commit replaces it.
pub(crate) struct OpenBlob {
    pub map: MapData,
    pub nodes: Region<Node>,
}

/// One whole policy as it is stored. The lists, which may be long, are read only when asked for.
pub struct StoredPolicy {
    pub rules: Rules,
    pub runtime: Runtime,
    pub(crate) bank: usize,
    pub(crate) shelf: Shelf,
    pub(crate) blobs: [Option<OpenBlob>; 3],
}

impl StoredPolicy {
    /// Reads a bank's documents. Under another layout than ours the runtime is left empty.
    pub(crate) fn open(head: &Head, bank: usize) -> Result<Self> {
        let shelf = head.shelves[bank].get();
        let open = |place: &Place| {
            let map = (place.map_id != 0).then(|| MapData::from_id(place.map_id)).transpose()?;
            map.map(|map| anyhow::Ok(OpenBlob { nodes: maps::region(&map)?, map })).transpose()
        };
        let blobs = [open(&shelf[0])?, open(&shelf[1])?, open(&shelf[2])?];
        let mut stored =
            Self { rules: Rules::default(), runtime: Runtime::default(), bank, shelf, blobs };
        if let Some(document) = stored.document(part::RULES) {
            (stored.rules, stored.runtime) = match is_our_layout(head) {
                true => read_rules(document),
                false => read_rules(document)
                    .map(|(rules, serde::de::IgnoredAny)| (rules, Runtime::default())),
            }
            .map_err(|error| anyhow::anyhow!("cannot read the stored policy: {error:#}"))?;
        }
        Ok(stored)
    }

    pub fn document(&self, part: usize) -> Option<&[u8]> {
        let Place { offset, length, .. } = self.shelf[part];
        bytemuck::cast_slice(&self.blobs[part].as_ref()?.nodes)
            .get(offset as usize..(offset + length) as usize)
    }

    fn read<T: DeserializeOwned + Default>(&self, part: usize) -> Result<T> {
        self.document(part).map_or_else(
            || Ok(T::default()),
            |document| serde_json::from_slice(document).context("cannot read the stored lists"),
        )
    }

    pub fn lists(&self) -> Result<Lists> {
        self.read(part::LISTS)
    }

    pub fn timed(&self) -> Result<Timed> {
        self.read(part::TIMED)
    }

    /// The part that a policy file gives, from this policy's `lists`.
    pub fn policy(&self, lists: &Lists) -> Policy {
        Policy {
            rules: self.rules.clone(),
            allow: lists.policy.allow.clone(),
            deny: lists.policy.deny.clone(),
        }
    }
}
