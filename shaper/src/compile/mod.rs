//! Turns a policy into what the decision core reads. It serves the kernel and `replay` alike.

mod blocks;
pub mod ids;
pub mod lists;
mod ranges;
pub mod rule;
mod selector;
mod warnings;

use anyhow::Result;
pub use blocks::Blob;
use bytemuck::{Zeroable, must_cast};
use ids::RuleIds;
use rule::{Clocks, Draft};
use shaper_common::policy::{Bank, INLINE_RULES, feature};
use shaper_common::rule::{Rule, id};
use shaper_common::select::{Index, Node};
use shaper_common::time::Nanos;

use crate::policy::Rules;

/// Compiled rules that have yet to be given their moment of taking effect.
pub struct Compiled {
    /// The selector, behind room for the rules that a bank cannot hold.
    pub blob: Blob,
    pub index: Index,
    /// Bits of [`feature`].
    pub features: u32,
    pub drafts: Vec<(u32, Draft)>,
    pub warnings: Vec<String>,
}

/// Compiles rules whose ids `ids` holds.
pub fn compile(rules: &Rules, ids: &RuleIds, clocks: Clocks) -> Result<Compiled> {
    let mut drafts: Vec<_> =
        [id::ALLOW, id::DENY, id::LINK].map(|id| (id, rule::built_in(id))).into();
    let mut features = 0;
    for (name, rule) in rules.iter() {
        let identity = &ids.rules[name];
        let draft = rule::draft(rule, identity.owner, clocks);
        features |= if draft.is_queued() { feature::QUEUE } else { 0 };
        features |= if rule.needs_ports() || rule.protocol.is_some() { feature::PORTS } else { 0 };
        drafts.push((identity.id, draft));
    }
    let count = drafts.iter().map(|(id, _)| *id as usize + 1).max().unwrap_or(0);
    // One node at least, since zero means none wherever a node is named.
    let mut blob = Blob::zeroed(count.saturating_sub(INLINE_RULES).max(1));
    let (index, warnings) = selector::compile(rules, ids, &mut blob)?;
    Ok(Compiled { blob, index, features, drafts, warnings })
}

/// Writes the rules to a bank and to its selector's blob, to take over from `previous` at `epoch`.
pub fn write_rules<'a>(
    drafts: &[(u32, Draft)],
    bank: &mut Bank,
    blob: &mut [Node],
    epoch: Nanos,
    previous: impl Fn(u32) -> Option<&'a Rule>,
) {
    for (id, draft) in drafts {
        let rule = draft.take_over(previous(*id), epoch);
        match bank.rules.get_mut(*id as usize) {
            Some(place) => *place = rule,
            None => blob[*id as usize - INLINE_RULES] = must_cast(rule),
        }
    }
}

/// Sets the features of a bank whose rules have `features`, and whose lists are in place.
pub fn set_features(bank: &mut Bank, features: u32, rule_count: usize) {
    let has_lists =
        bank.lists.roots != Index::zeroed().roots || bank.timed.roots != Index::zeroed().roots;
    bank.features = features & !feature::SELECTS
        | if has_lists || rule_count > 1 { feature::SELECTS } else { 0 };
}

/// Checks what only compiling finds, and returns the warnings.
pub fn check(rules: &Rules) -> Result<Vec<String>> {
    Ok(selector::compile(rules, &RuleIds::default().succeed(rules, None), &mut Blob::zeroed(1))?.1)
}
