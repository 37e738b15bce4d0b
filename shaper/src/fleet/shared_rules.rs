//! The rules of a policy that hold across the fleet.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use ipnet::IpNet;
use sha2::{Digest, Sha256};
use shaper_common::abi::{Block, Owner, Size};

use crate::compile::ids::Identity;
use crate::kernel::{Part, StoredPolicy};
use crate::policy::{Rates, Rule};
use crate::table::Tracked;

/// By a rule's name, the digest of its fields.
pub type Digests = BTreeMap<String, u64>;

/// A rule's name and a source under it, which mean the same to every member.
pub type Source = (Rc<str>, IpNet);

pub struct SharedRule {
    pub name: Rc<str>,
    pub rule: Rule,
    pub identity: Identity,
}

pub struct SharedRules {
    /// [`StoredPolicy::rules_edition`].
    pub edition: u32,
    /// In the order of their names.
    pub rules: Vec<SharedRule>,
    by_owner: HashMap<Owner, usize>,
    pub digests: Digests,
    pub digest: u64,
    /// What admitting a banned source needs; none if no rule bans.
    pub compiled: Vec<Block>,
}

/// Few enough bits for the numbers of Lua.
pub fn digest(text: impl AsRef<[u8]>) -> u64 {
    Sha256::digest(text)[..6].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// How long the slower of these rates takes over so many packets and bytes.
pub fn nanoseconds_for(rates: &Rates, size: Size) -> f64 {
    rates
        .iter()
        .map(|rate| rate.nanoseconds_for(size[rate.unit as usize] as f64))
        .fold(0.0, f64::max)
}

impl SharedRules {
    pub fn of(policy: &StoredPolicy) -> Self {
        let shared_rule = |(name, rule): (&str, &Rule)| SharedRule {
            name: name.into(),
            rule: rule.clone(),
            identity: policy.runtime.ids.rules[name].clone(),
        };
        let rules: Vec<_> = policy.rules.of_fleet().map(shared_rule).collect();
        let owners = rules
            .iter()
            .zip(0..)
            .flat_map(|(it, at)| it.identity.owners().map(|owner| (owner, at)));
        let digests: Digests = rules.iter().map(|it| (it.name.to_string(), it.digest())).collect();
        let has_bans = rules.iter().any(|it| it.rule.ban_for.is_some());
        Self {
            edition: policy.edition(Part::Rules),
            by_owner: owners.collect(),
            digest: digest(serde_json::json!(digests).to_string()),
            digests,
            compiled: if has_bans { policy.compiled_rules() } else { Vec::new() },
            rules,
        }
    }

    pub fn named(&self, name: &str) -> Option<&SharedRule> {
        self.rules.get(self.rules.binary_search_by(|it| (*it.name).cmp(name)).ok()?)
    }

    /// The place among the rules of the rule that a source is under.
    pub fn place_of(&self, tracked: &Tracked) -> Option<usize> {
        self.by_owner.get(&tracked.source_owner()).copied()
    }

    /// The rules that only one of two policies has, or that they have differently.
    pub fn differences<'a>(&'a self, theirs: &'a Digests) -> BTreeSet<&'a str> {
        let names = self.digests.keys().chain(theirs.keys());
        names
            .filter(|name| self.digests.get(*name) != theirs.get(*name))
            .map(|name| &**name)
            .collect()
    }
}

impl SharedRule {
    fn digest(&self) -> u64 {
        let fields = self.rule.fields().map(|(key, texts)| format!("{key}={}\n", texts.join(",")));
        digest(fields.collect::<String>())
    }

    /// A shared rule has one source, whichever family it has seen.
    pub fn source(&self, tracked: &Tracked) -> Source {
        let length = self.identity.prefix_length(tracked.is_ipv6());
        (
            self.name.clone(),
            if self.rule.shared { IpNet::default() } else { tracked.prefix(length) },
        )
    }
}
