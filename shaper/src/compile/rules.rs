//! Compiles a policy's rules, all together.

use anyhow::Result;
use shaper_common::abi::{Direction, Features, FieldTables, RuleId, SlotHeader, Trees};

use super::blocks::BlockArray;
use super::built_in::built_in;
use super::candidate::{Candidate, ranked};
use super::ids::RuleIds;
use super::rule::{Clocks, Draft};
use super::{classes, fields, warnings};
use crate::policy::{Key, Rules};

/// What finds a frame's rule. The rules themselves come from [`drafts`].
pub struct Compiled {
    /// It starts with room for every rule, by direction and id.
    pub blocks: BlockArray,
    /// For [`SlotHeader::out_rules`].
    pub out_rules: u32,
    pub trees: Trees,
    /// For [`SlotHeader::drop_roots`].
    pub drop_roots: [u32; 2],
    pub fields: Box<FieldTables>,

    pub warnings: Vec<String>,
}

/// Compiles rules that `ids` knows.
pub fn compile(rules: &Rules, ids: &RuleIds) -> Result<Compiled> {
    let count = ids.rules.values().map(|identity| identity.id().0 + 1).max().unwrap_or(0);
    let mut blocks = BlockArray::behind(count as usize * directions(ids).len());
    let ranked = ranked(rules, |name| ids.rules[name].id());
    let fields = fields::compile(&ranked);
    let (trees, drop_roots, warnings) = grow_trees(&ranked, fields.is_some(), &mut blocks)?;
    let fields = fields.unwrap_or_else(bytemuck::zeroed_box);
    let out_rules = if ids.has_outgoing { count } else { 0 };
    Ok(Compiled { blocks, out_rules, trees, drop_roots, fields, warnings })
}

/// The trees of the rules that limit, the roots for those that drop, and the warnings.
fn grow_trees(
    ranked: &[Candidate],
    has_tables: bool,
    blocks: &mut BlockArray,
) -> Result<(Trees, [u32; 2], Vec<String>)> {
    let (drops, others) = ranked.split_at(ranked.partition_point(|it| it.rule.is_drop));
    let (mut trees, mut warnings) = classes::compile(others, has_tables, blocks)?;
    let mut drop_roots = [0; 2];
    if !drops.is_empty() {
        let (of_drops, _) = classes::compile(drops, has_tables, blocks)?;
        blocks.join_filters(&mut trees, &of_drops);
        drop_roots = of_drops.roots;
    }
    warnings.inspect_each(ranked);
    Ok((trees, drop_roots, warnings.finish()))
}

/// The rules that differ, if they differ only in limits, so that [`compile`] would give the same.
pub fn retuned(old: &Rules, new: &Rules) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for ((name, old), (new_name, new)) in old.iter().zip(new.iter()).filter(|(old, new)| old != new)
    {
        let mut matches = Key::ALL.iter().filter(|key| key.matches());
        let is_alike = name == new_name
            && warnings::are_alike(old, new)
            && matches.all(|&key| old.get(key) == new.get(key));
        names.push(is_alike.then(|| name.clone())?);
    }
    (old.len() == new.len()).then_some(names)
}

fn directions(ids: &RuleIds) -> &'static [Direction] {
    &Direction::BOTH[..1 + usize::from(ids.has_outgoing)]
}

/// Hands the limits of the built-in rules and of all others, or `only` some, to `take`, for each
/// direction in use.
pub fn drafts(
    rules: &Rules,
    only: Option<&[String]>,
    ids: &RuleIds,
    clocks: Clocks,
    mut take: impl FnMut(Direction, RuleId, Draft),
) {
    let built_in = built_in(rules);
    let all = built_in.iter().map(|(name, _, rule)| (*name, rule));
    let named =
        rules.iter().filter(|(name, _)| only.is_none_or(|it| it.binary_search(name).is_ok()));
    for (name, rule) in all.chain(named.map(|(name, rule)| (&**name, &**rule))) {
        let identity = &ids.rules[name];
        for &way in directions(ids) {
            take(way, identity.id(), Draft::new(rule, identity, way, clocks));
        }
    }
}

/// The features that these rules need, whatever the lists.
pub fn features_for(rules: &Rules) -> Features {
    let mut features = if rules.len() > 1 { Features::CLASSIFY } else { Features::empty() };
    for rule in rules.values() {
        let uses = [
            (!rule.source_port.is_any(), Features::SOURCE_PORTS),
            (rule.is_queued(Direction::In), Features::QUEUE),
            (rule.details.count() > 0, Features::DETAILS),
            (rule.is_drop, Features::DROPS),
            (!rule.total_rate.is_empty(), Features::TOTALS),
            // These two need the ports.
            (rule.syn_cookies, Features::COOKIES | Features::CLASSIFY),
            (rule.pass_replies, Features::CLASSIFY),
            (rule.has_limit(Direction::Out), Features::OUT),
            (rule.is_queued(Direction::Out), Features::OUT_QUEUE),
        ];
        features.extend(uses.into_iter().filter(|(used, _)| *used).map(|(_, feature)| feature));
    }
    features
}

/// The features of a slot with these rules, whose lists are in place.
pub fn features_of(header: &SlotHeader, rules: &Rules) -> Features {
    let has_lists = header.lists.roots != [0; 2] || header.timed.roots != [0; 2];
    features_for(rules) | if has_lists { Features::CLASSIFY } else { Features::empty() }
}

/// Checks what only compiling finds, and returns the warnings.
pub fn check(rules: &Rules) -> Result<Vec<String>> {
    rules.check_fleet()?;
    let ranked = ranked(rules, |_| RuleId::DEFAULT);
    Ok(grow_trees(&ranked, true, &mut BlockArray::behind(1))?.2)
}
