//! Compiles a policy's rules, all together.

use anyhow::Result;
use bytemuck::Zeroable;
use shaper_common::abi::{
    Clocks, Direction, Features, FieldTables, Nanos, Rule, RuleId, RuleTrees, Sections, Slot, Trees,
};

use super::blocks::BlockArray;
use super::built_in::built_in;
use super::candidate::{Candidate, ranked};
use super::directory::Subscribers;
use super::features::{features_for, features_of_rule};
use super::ids::RuleIds;
use super::interfaces::{self, Interface};
use super::plans::{Pending, Plans, Previous};
use super::ranges::covered;
use super::terms::Terms;
use super::{classes, fields, groups, warnings};
use crate::policy::{self, DEFAULT, Key, Rules};

pub struct Compiled {
    /// It ends with the rules and then the plans, both by direction.
    pub blocks: BlockArray,
    all: RuleTrees,
    enforcing: RuleTrees,
    excepted: Trees,
    sections: [Sections; 2],
    /// None where `default` is the only rule, or the trees have all.
    pub fields: Option<Box<FieldTables>>,
    pub pending: Vec<Pending>,
    pub features: Features,
    pub warnings: Vec<String>,
}

impl Compiled {
    /// Points a slot to these rules, in the block array with this number.
    pub fn enter(&self, slot: &mut Slot, array: u32) {
        (slot.all, slot.enforcing, slot.sections) = (self.all, self.enforcing, self.sections);
        slot.excepted = self.excepted;
        move_rules(slot, array);
    }
}

/// Says which block array has a slot's rules.
pub fn move_rules(Slot { all, enforcing, excepted, .. }: &mut Slot, array: u32) {
    excepted.array = array;
    for RuleTrees { drops, limits } in [all, enforcing] {
        (drops.array, limits.array) = (array, array);
    }
}

/// Compiles rules that `ids` knows. Each carries on from what `previous` gives for its id.
pub fn compile(
    rules: &Rules,
    ids: &RuleIds,
    (clocks, now): (Clocks, Nanos),
    interfaces: &[Interface],
    previous: impl Fn(Direction, RuleId) -> Option<Previous>,
) -> Result<Compiled> {
    let (mut blocks, mut features) = (BlockArray::with_no_block_zero(), features_for(rules));
    let (mut ranked, by_interface): (Vec<_>, Vec<_>) = ranked(rules, |name| ids.rules[name].id())
        .into_iter()
        .partition(|it| it.rule.interface.is_empty());
    let mut fields = fields::compile(&ranked, &mut blocks);
    let (all, subscribers, warnings) = grow_trees(&ranked, fields.is_some(), &mut blocks)?;
    let mut enforcing = all;
    if features.contains(Features::SHADOWS) {
        ranked.retain(|it| !it.rule.monitor || it.name == DEFAULT);
        enforcing = grow_trees(&ranked, fields.is_some(), &mut blocks)?.0;
    }
    if !by_interface.is_empty() {
        let tables = fields.get_or_insert_with(bytemuck::zeroed_box);
        interfaces::compile(&by_interface, interfaces, tables, &mut blocks)?;
        if tables.interfaces.iter().any(|it| it.link & Trees::FORK != 0) {
            features |= Features::ADDRESSES;
        }
    }
    let excepting = rules.values().filter(|_| all.limits.is_empty());
    let excepted = blocks.push_spans(&covered(excepting.flat_map(|it| it.except.iter())));

    let count = ids
        .rules
        .values()
        .map(|identity| identity.id().0 + 1)
        .fold(RuleId::FIRST_NAMED.0, u32::max);
    let mut is_listed = vec![false; count as usize];
    subscribers.iter().flat_map(Subscribers::ids).for_each(|id| is_listed[id.0 as usize] = true);
    let built_in = built_in(rules);
    let named = rules.iter().map(|(name, rule)| (&ids.rules[name], None, &**rule));
    let built_in = built_in.iter().map(|(name, id, rule)| (&ids.rules[*name], Some(*id), rule));
    let mut written: Vec<_> =
        named.chain(built_in).map(|(it, id, rule)| (it, id.unwrap_or(it.id()), rule)).collect();
    // Subscribers' plans get the lowest numbers, and so a line of the cache each.
    written.sort_by_key(|&(_, id, _)| !is_listed[id.0 as usize]);

    let directions = &Direction::BOTH[..1 + usize::from(ids.has_outgoing)];
    let in_direction = |&way: &Direction| {
        let (mut plans, mut compiled) =
            (Plans::new(way, now), vec![Rule::zeroed(); count as usize]);
        for &(identity, id, rule) in &written {
            let (draft, place) = (Terms::new(rule, id, way, clocks), id.0 as usize);
            compiled[place] =
                plans.add((id, identity.owners()), draft, previous(way, id), is_listed[place]);
            compiled[place].parent = groups::parent_of(rule, ids, way);
        }
        (compiled, plans)
    };
    let by_direction: Vec<_> = directions.iter().map(in_direction).collect();
    let mut sections = [Sections::zeroed(); 2];
    for (section, (rules, _)) in sections.iter_mut().zip(&by_direction) {
        section.directories = subscribers.each_ref().map(|family| family.push(&mut blocks, rules));
    }
    for (section, &way) in
        sections.iter_mut().zip(directions).filter(|_| features.contains(Features::GROUPS))
    {
        section.groups = blocks.push_all(&groups::compile(rules, ids, way));
    }
    for (section, (rules, _)) in sections.iter_mut().zip(&by_direction) {
        (section.rules, section.rule_count) = (blocks.push_all(rules), count);
    }
    for (section, (_, plans)) in sections.iter_mut().zip(&by_direction) {
        (section.plans, section.plan_count) =
            (blocks.push_all(&plans.blocks()), plans.all.len() as u32);
    }
    let pending = by_direction.into_iter().flat_map(|(_, plans)| plans.pending).collect();
    let fields = fields.filter(|_| features.contains(Features::RULES));
    Ok(Compiled { blocks, all, enforcing, excepted, sections, fields, pending, features, warnings })
}

/// The trees, those of their prefixes that can go in a directory, and the warnings.
pub(super) fn grow_trees(
    ranked: &[Candidate],
    has_tables: bool,
    blocks: &mut BlockArray,
) -> Result<(RuleTrees, [Subscribers; 2], Vec<String>)> {
    let (drops, others) = ranked.split_at(ranked.partition_point(|it| it.rule.is_drop));
    let (limits, subscribers, mut warnings) = classes::compile(others, has_tables, blocks)?;
    let drops = if drops.is_empty() {
        Trees::zeroed()
    } else {
        classes::compile(drops, has_tables, blocks)?.0
    };
    warnings.inspect_each(ranked);
    Ok((RuleTrees { drops, limits }, subscribers, warnings.finish()))
}

/// Whether [`compile`] would give the same for both rules, but for their plans.
pub fn differ_only_in_limits(old: &policy::Rule, new: &policy::Rule) -> bool {
    let mut matches = Key::ALL.iter().filter(|key| key.matches());
    let sources = |rule: &policy::Rule| (rule.shared, rule.per, rule.prefix_lengths());
    warnings::are_alike(old, new)
        && features_of_rule(old) == features_of_rule(new)
        && sources(old) == sources(new)
        && matches.all(|&key| old.get(key) == new.get(key))
}

/// Checks what only compiling finds, and returns the warnings.
pub fn check(rules: &Rules) -> Result<Vec<String>> {
    rules.check_fleet()?;
    let mut ranked = ranked(rules, |_| RuleId::DEFAULT);
    ranked.retain(|it| it.rule.interface.is_empty());
    Ok(grow_trees(&ranked, true, &mut BlockArray::with_no_block_zero())?.2)
}
