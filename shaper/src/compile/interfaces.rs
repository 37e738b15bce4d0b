//! Compiles the rules that name an interface, for the interfaces that there are now.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use shaper_common::abi::{
    FieldTables, INTERFACE_PROBES, InterfaceRoots, InterfaceRules, MAX_INTERFACES, RuleTrees,
    Trees, place_of_interface,
};
use shaper_common::classify::is_rule;

use super::blocks::BlockArray;
use super::candidate::Candidate;
use super::rules::grow_trees;
use crate::error::require;
use crate::policy::Rules;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    pub index: u32,
    pub name: String,
}

/// Those of `all` that some rule names.
pub fn named_by(rules: &Rules, all: impl Iterator<Item = Interface>) -> Vec<Interface> {
    let naming = Vec::from_iter(rules.values().filter(|rule| !rule.interface.is_empty()));
    all.filter(|it| naming.iter().any(|rule| rule.interface.admit(&it.name))).collect()
}

/// Interfaces that the same rules name share their trees.
pub fn compile(
    ranked: &[Candidate],
    interfaces: &[Interface],
    tables: &mut FieldTables,
    blocks: &mut BlockArray,
) -> Result<()> {
    require!(
        interfaces.len() <= MAX_INTERFACES,
        "the rules name {} interfaces, and at most {MAX_INTERFACES} may be named: narrow their patterns",
        interfaces.len()
    );
    let mut links = HashMap::new();
    for &Interface { index, ref name } in interfaces {
        let own = Vec::from_iter(ranked.iter().filter(|it| it.rule.interface.admit(name)).copied());
        let names = Vec::from_iter(own.iter().map(|it| it.name));
        let link = links.get(&names).copied().map_or_else(|| link_to(&own, blocks), Ok)?;
        links.insert(names, link);
        let mut places = (0..INTERFACE_PROBES).map(|it| place_of_interface(index, it) as usize);
        let place = places.find(|&place| tables.interfaces[place].index == 0);
        let place = place.with_context(|| format!("there is no place for the rules of {name}"))?;
        tables.interfaces[place] = InterfaceRules { index, link };
    }
    Ok(())
}

fn link_to(own: &[Candidate], blocks: &mut BlockArray) -> Result<u32> {
    let enforcing = Vec::from_iter(own.iter().filter(|it| !it.rule.monitor).copied());
    let all = grow_trees(own, false, blocks)?.0;
    let enforcing =
        if enforcing.len() == own.len() { all } else { grow_trees(&enforcing, false, blocks)?.0 };
    let both = |roots: fn(&RuleTrees) -> [u32; 2]| [roots(&all), roots(&enforcing)];
    let roots =
        InterfaceRoots { drops: both(|it| it.drops.roots), limits: both(|it| it.limits.roots) };
    let first = roots.limits[0][0];
    let is_sole = is_rule(first) && roots.limits == [[first; 2]; 2] && roots.drops == [[0; 2]; 2];
    Ok(if is_sole { first } else { Trees::FORK | blocks.push_all(&[roots]) })
}
