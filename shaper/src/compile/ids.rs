//! Gives each rule an id for its counters and an owner for its sources, for as long as it has its name.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use shaper_common::counters::Counters;
use shaper_common::rule::id;
use shaper_common::table::Grouping;

use crate::policy::{BUILT_IN, DEFAULT, Rules};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// A removed rule's id is used again.
    pub id: u32,
    /// A removed rule's owner is not, until eight million rules have been made.
    pub owner: u64,
    /// What earlier rules had counted under the id.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub baseline: Counters,
}

fn is_zero(counters: &Counters) -> bool {
    *counters == Counters::default()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleIds {
    pub rules: BTreeMap<String, Identity>,
    /// All ids that ever counted a frame are below this.
    pub ids_used: u32,
    next_owner: u64,
}

/// The owner of one of the rules that every policy has.
pub const fn built_in_owner(id: u32) -> u64 {
    id as u64 + 1
}

const FIRST_OWNER: u64 = built_in_owner(id::FIRST_NAMED);

impl Default for RuleIds {
    fn default() -> Self {
        let names = [DEFAULT].into_iter().chain(BUILT_IN);
        let identity =
            |id| Identity { id, owner: built_in_owner(id), baseline: Counters::default() };
        Self {
            rules: names
                .map(str::to_owned)
                .zip([id::DEFAULT, id::ALLOW, id::DENY, id::LINK].map(identity))
                .collect(),
            ids_used: id::FIRST_NAMED,
            next_owner: FIRST_OWNER,
        }
    }
}

impl RuleIds {
    /// The ids for `rules`, which follow this one's. `suspended` is the one that a trial would
    /// bring back, whose rules keep their identities too. New rules' baselines are left at zero.
    pub fn succeed(&self, rules: &Rules, suspended: Option<&Self>) -> Self {
        let tables = || [self].into_iter().chain(suspended);
        let taken: HashSet<_> =
            tables().flat_map(|ids| ids.rules.values()).map(|identity| identity.id).collect();
        let mut free = (id::FIRST_NAMED..).filter(|id| !taken.contains(id));
        let mut next =
            Self { rules: BTreeMap::new(), ids_used: self.ids_used, next_owner: self.next_owner };
        for name in rules.keys().map(String::as_str).chain(BUILT_IN) {
            let identity =
                tables().find_map(|ids| ids.rules.get(name)).cloned().unwrap_or_else(|| {
                    let owner = next.next_owner;
                    next.next_owner =
                        if owner + 1 == Grouping::SUBNET_OWNER { FIRST_OWNER } else { owner + 1 };
                    Identity {
                        id: free.next().unwrap_or_default(),
                        owner,
                        baseline: Counters::default(),
                    }
                });
            next.ids_used = next.ids_used.max(identity.id + 1);
            next.rules.insert(name.to_owned(), identity);
        }
        next
    }
}
