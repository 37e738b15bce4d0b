//! Gives each rule an id for its counters, for as long as it has its name, and owners for its
//! sources, for as long as it also groups them alike.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shaper_common::abi::{Counters, GroupId, Owner, RuleId};

use super::built_in::built_in;
use crate::policy::{DEFAULT, Kind, Per, Rule, Rules};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// A removed rule's id is used again.
    id: u32,
    /// For IPv4 and IPv6, an owner and the length of a source's prefix; none in a shared rule. An
    /// owner is not used again until four million have been made.
    owners: [(u32, Option<u8>); 2],
    #[serde(default, skip_serializing_if = "Per::is_source")]
    pub per: Per,
    /// What earlier rules had counted under the id, by direction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Box<[Counters; 2]>>,
}

impl Identity {
    pub fn id(&self) -> RuleId {
        RuleId(self.id)
    }

    pub fn owners(&self) -> [Owner; 2] {
        self.owners.map(|(owner, _)| Owner(owner))
    }

    pub fn prefix_length(&self, is_ipv6: bool) -> u8 {
        self.owners[usize::from(is_ipv6)].1.unwrap_or(0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupIdentity {
    id: u16,
    /// What it has counted, less what the rules that are now below it have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carried: Option<Box<[Counters; 2]>>,
}

impl GroupIdentity {
    pub fn id(&self) -> GroupId {
        GroupId(self.id)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RuleIds {
    pub groups: BTreeMap<String, GroupIdentity>,
    pub rules: Arc<BTreeMap<String, Identity>>,
    /// All ids that ever counted a frame are below this.
    pub used: u32,
    last_owner: u32,
    /// Whether outgoing frames were ever limited. From then on each rule is compiled for them too,
    /// so that their entries never meet a rule that has lost count of its revisions.
    pub has_outgoing: bool,
    /// What was counted before these maps were made, by direction, once the service has said.
    pub inherited: Option<[Counters; 2]>,
}

impl RuleIds {
    /// The ids for `rules`, which follow this one's. `suspended` is what a trial would bring back,
    /// whose rules keep their identities too. New rules get no baseline.
    pub fn succeed(&self, rules: &Rules, suspended: Option<&Self>) -> Self {
        let suspended = suspended.filter(|ids| !Arc::ptr_eq(&ids.rules, &self.rules));
        let earlier = || [self].into_iter().chain(suspended);
        let taken: Vec<_> = earlier().map(Self::in_use).collect();
        let is_taken = |id: u32| taken.iter().any(|ids| ids.get(id as usize) == Some(&true));
        let mut free = (RuleId::FIRST_NAMED.0..).filter(|&id| !is_taken(id));
        let (mut used, mut last_owner) = (self.used, self.last_owner);
        let mut identify = |name: &str, fixed: Option<RuleId>, rule: &Rule| {
            let found = [Some(self), suspended].map(|ids| ids?.rules.get(name));
            let known = || found.into_iter().flatten();
            let mut owner = |family: usize| {
                let length = (!rule.shared).then_some(rule.prefix_lengths()[family] as u8);
                let alike = known().filter(|old| old.per == rule.per);
                let same = alike.map(|old| old.owners[family]).find(|owner| owner.1 == length);
                same.unwrap_or_else(|| {
                    last_owner = last_owner % (Owner::OUT - 1) + 1;
                    (last_owner, length)
                })
            };
            let ipv4 = owner(0);
            let owners = [ipv4, if rule.shared { ipv4 } else { owner(1) }];
            let old = known().next();
            let id = fixed.or(old.map(Identity::id)).map(|id| id.0).or_else(|| free.next());
            let id = id.unwrap_or_default();
            used = used.max(id + 1);
            let baseline = old.and_then(|old| old.baseline.clone());
            (name.to_owned(), Identity { id, owners, per: rule.per, baseline })
        };
        let built_in = built_in(rules).into_iter().filter(|(_, id, _)| *id == id.reported());
        let built_in: Vec<_> =
            built_in.map(|(name, id, rule)| identify(name, Some(id), &rule)).collect();
        let named = rules
            .iter()
            .map(|(name, rule)| identify(name, (name == DEFAULT).then_some(RuleId::DEFAULT), rule));
        let has_outgoing = earlier().any(|ids| ids.has_outgoing) || rules.has_outgoing_limit();
        let taken =
            HashSet::<_>::from_iter(earlier().flat_map(|ids| ids.groups.values()).map(|it| it.id));
        let mut free = (1..).filter(|id| !taken.contains(id));
        let group = |name: &String| {
            let id =
                earlier().find_map(|ids| Some(ids.groups.get(name)?.id)).or_else(|| free.next());
            (name.clone(), GroupIdentity { id: id.unwrap_or_default(), carried: None })
        };
        Self {
            groups: rules.of(Kind::Group).keys().map(group).collect(),
            rules: Arc::new(named.chain(built_in).collect()),
            used,
            last_owner,
            has_outgoing,
            inherited: self.inherited,
        }
    }

    /// Has the rules count on from what they had under other maps, unless they already do.
    pub fn inherit(&mut self, counted: &BTreeMap<String, [Counters; 2]>) {
        if self.inherited.is_some() {
            return;
        }
        let sum = self.inherited.insert(Default::default());
        for (name, identity) in Arc::make_mut(&mut self.rules) {
            let Some(counted) = counted.get(name) else { continue };
            let baseline = identity.baseline.get_or_insert_default().as_flattened_mut();
            for ((base, sum), count) in
                baseline.iter_mut().zip(sum.as_flattened_mut()).zip(counted.as_flattened())
            {
                (*base, *sum) = (base.wrapping_sub(*count), sum.wrapping_add(*count));
            }
        }
    }

    /// A rule's own, from what was ever counted under its id.
    pub fn own_counters(
        &self,
        name: &str,
        by_id: impl FnOnce(RuleId) -> [Counters; 2],
    ) -> [Counters; 2] {
        let identity = &self.rules[name];
        let (counted, baseline) =
            (by_id(identity.id()), identity.baseline.as_deref().copied().unwrap_or_default());
        [0, 1].map(|way| std::array::from_fn(|it| counted[way][it].wrapping_sub(baseline[way][it])))
    }

    /// By id, whether a rule has it.
    pub fn in_use(&self) -> Vec<bool> {
        let mut in_use = vec![false; self.used as usize];
        self.rules.values().for_each(|identity| in_use[identity.id as usize] = true);
        in_use
    }

    /// The rule of each owner of sources that is in use.
    pub fn by_owner(&self) -> HashMap<Owner, (&str, &Identity)> {
        let rules = self.rules.iter();
        rules.flat_map(|(name, id)| id.owners().map(|owner| (owner, (&**name, id)))).collect()
    }
}
