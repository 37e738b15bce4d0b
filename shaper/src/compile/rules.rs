//! Compiles a policy's rules, all together.

use anyhow::Result;
use shaper_common::abi::{Features, FieldTables, RuleId, SlotHeader, Trees};

use super::blocks::BlockArray;
use super::built_in::built_in;
use super::candidate::ranked;
use super::ids::RuleIds;
use super::rule::{Clocks, Draft};
use super::{classes, fields};
use crate::policy::Rules;

/// Compiled rules that have yet to be given their moment of taking effect.
pub struct Compiled {
    /// It starts with room for every rule, by id.
    pub blocks: BlockArray,
    pub trees: Trees,
    pub fields: Box<FieldTables>,
    pub drafts: Vec<(RuleId, Draft)>,
    pub warnings: Vec<String>,
}

/// Compiles rules that `ids` knows.
pub fn compile(rules: &Rules, ids: &RuleIds, clocks: Clocks) -> Result<Compiled> {
    let built_in = built_in(rules);
    let all = built_in.iter().map(|(name, _, rule)| (*name, rule));
    let drafts: Vec<_> = all
        .chain(rules.iter().map(|(name, rule)| (&**name, rule)))
        .map(|(name, rule)| (ids.rules[name].id(), Draft::new(rule, &ids.rules[name], clocks)))
        .collect();
    let count = drafts.iter().map(|(id, _)| id.0 as usize + 1).max().unwrap_or(0);
    let mut blocks = BlockArray::zeroed(count);
    let ranked = ranked(rules, |name| ids.rules[name].id());
    let fields = fields::compile(&ranked);
    let (trees, warnings) = classes::compile(&ranked, fields.is_some(), &mut blocks)?;
    let fields = fields.unwrap_or_else(bytemuck::zeroed_box);
    Ok(Compiled { blocks, trees, fields, drafts, warnings })
}

/// The features of a slot with these rules, whose lists are in place.
pub fn features_of(header: &SlotHeader, rules: &Rules) -> Features {
    let has_lists = header.lists.roots != [0; 2] || header.timed.roots != [0; 2];
    let mut features = Features::empty();
    features.set(Features::CLASSIFY, has_lists || rules.len() > 1);
    features.set(Features::SOURCE_PORTS, rules.values().any(|rule| !rule.source_port.is_any()));
    features.set(Features::QUEUE, rules.values().any(|rule| rule.is_queued()));
    features
}

/// Checks what only compiling finds, and returns the warnings.
pub fn check(rules: &Rules) -> Result<Vec<String>> {
    let ranked = ranked(rules, |_| RuleId::DEFAULT);
    Ok(classes::compile(&ranked, true, &mut BlockArray::zeroed(1))?.1)
}
