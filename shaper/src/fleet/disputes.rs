//! Finds the rules that another member has otherwise, and says so.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use shaper_common::abi::Direction;

use super::exchange::Server;
use super::shared_rules::{Digests, SharedRules, digest};
use crate::error::quoted;
use crate::kernel::Attachment;
use crate::policy::counted;
use crate::report::states_of;

const MOST_NAMED: usize = 5;

#[derive(Default)]
pub struct Disputes {
    /// Other members' policies, by their digests.
    policies: HashMap<u64, Digests>,
    /// The rules that are marked in the maps. An earlier `serve` may have left any there.
    marked: Option<BTreeSet<String>>,
}

impl Disputes {
    /// Fetches the policies that are new. Gives the number that were not what their digest says.
    pub async fn fetch(&mut self, server: &mut Server, ours: u64, all: &[u64]) -> u64 {
        self.policies.retain(|known, _| all.contains(known));
        let mut spoilt = 0;
        for &wanted in all.iter().filter(|&&it| it != ours) {
            if !self.policies.contains_key(&wanted)
                && let Ok(Some(text)) = server.policy(wanted).await
            {
                match serde_json::from_slice(&text).ok().filter(|_| digest(&text) == wanted) {
                    Some(theirs) => drop(self.policies.insert(wanted, theirs)),
                    None => spoilt += u64::from(server.forget_policy(wanted).await.is_ok()),
                }
            }
        }
        spoilt
    }

    pub fn mark(&mut self, shared: &SharedRules, attachment: &Attachment) -> Result<()> {
        let differences = self.policies.values().flat_map(|theirs| shared.differences(theirs));
        let disputed: BTreeSet<_> = differences.map(str::to_owned).collect();
        if self.marked.as_ref() == Some(&disputed) {
            return Ok(());
        }
        let Attachment { store, link, .. } = attachment;
        store.fleet().disputed_rules.set(disputed.len() as u64);
        store.meters().inspect(|snapshot| {
            for (name, identity) in &*snapshot.ids.rules {
                let lease =
                    states_of(snapshot.states, identity.id()).map(|it| &Direction::In.of(it).lease);
                lease.inspect(|lease| lease.is_disputed.set(disputed.contains(name).into()));
            }
        })?;
        let names = Vec::from_iter(disputed.iter().take(MOST_NAMED).map(|name| quoted(name)));
        match disputed.len() {
            0 if self.marked.is_none() => {}
            0 => log::info!("the fleet's members have the same rules as {link} again"),
            count => log::warn!(
                "another member's policy differs from that of {link} in {} ({}): each keeps to its own limits, so give all the same file",
                counted(count, "rule", "rules"),
                names.join(", ")
            ),
        }
        self.marked = Some(disputed);
        Ok(())
    }
}
