//! The tree of groups: what holds above each of them, and what is wrong with it.

use std::collections::HashMap;

use anyhow::Result;
use shaper_common::abi::{Direction, MAX_GROUP_DEPTH, Unit};

use super::item::{Item, Kind};
use super::key::Key;
use super::rate::{Rate, Rates};
use super::rule::Rule;
use super::rules::{Named, Rules};
use crate::error::{invalid, quoted, require, suggestion};

/// What holds for the children of a group, in one direction.
#[derive(Clone, Copy, Default)]
pub struct Ceiling {
    /// The least of its totals and of those above it.
    pub rates: Rates,
    /// What they share: the bits of the nearest total, or else its packets. None if there is no total.
    pub unit: Option<Unit>,
}

/// By a group's name, and then by direction.
pub struct Tree<'a>(HashMap<&'a str, [Ceiling; 2]>);

/// The groups above a rule or a group, the nearest first. It ends early where the tree is broken.
pub fn ancestors<'a>(
    groups: &'a Named,
    child: &Rule,
) -> impl Iterator<Item = (&'a str, &'a Rule)> + use<'a> {
    let parent = |child: &Rule| {
        groups.get_key_value(child.parent.as_ref()?).map(|(name, it)| (&**name, &**it))
    };
    std::iter::successors(parent(child), move |(_, group)| parent(group)).take(groups.len())
}

fn unknown_parent(groups: &Named, child: &Item, parent: &str) -> anyhow::Error {
    let mend = match groups.len() {
        0 => "add it, as [groups.NAME] or with `shaper set --group`".into(),
        _ => suggestion(parent, &Vec::from_iter(groups.keys().map(String::as_str))),
    };
    invalid!("{child} has the parent {}, and there is no such group: {mend}", quoted(parent))
}

impl<'a> Tree<'a> {
    pub fn of(groups: &'a Named) -> Result<Self> {
        let mut ceilings = HashMap::new();
        for (name, group) in groups.iter() {
            if let Some(parent) = group.parent.as_ref().filter(|it| !groups.contains_key(*it)) {
                return Err(unknown_parent(groups, &Item::new(Kind::Group, name), parent));
            }
            if let Some(place) = ancestors(groups, group).position(|(above, _)| above == name) {
                let circle = Vec::from_iter(
                    ancestors(groups, group).take(place + 1).map(|it| it.0).take(10),
                );
                return Err(invalid!(
                    "the group {name} is its own parent, in a circle through {}: give one of them another",
                    circle.join(", ")
                ));
            }
        }
        for (name, group) in groups.iter() {
            let chain = Vec::from_iter(
                [&**group].into_iter().chain(ancestors(groups, group).map(|it| it.1)),
            );
            require!(
                chain.len() <= MAX_GROUP_DEPTH as usize,
                "the group {name} lies {} deep, and groups may lie {MAX_GROUP_DEPTH} deep: leave a level out",
                chain.len()
            );
            let ceiling = |way| {
                let totals = chain.iter().map(|it| *it.total_rate(way));
                let unit = totals.clone().find_map(|it| it.iter().last()).map(|rate| rate.unit);
                Ceiling {
                    rates: totals.fold(Rates::default(), |least, it| least.lowered_to(it)),
                    unit,
                }
            };
            ceilings.insert(&**name, Direction::BOTH.map(ceiling));
        }
        Ok(Self(ceilings))
    }

    pub fn ceiling(&self, group: &str, direction: Direction) -> Ceiling {
        self.0.get(group).map_or_else(Ceiling::default, |both| direction.pick(*both))
    }

    /// What a child shares with its siblings, by direction.
    pub fn grouping(&self, groups: &Named, item: &Item, child: &Rule) -> Result<[Option<Unit>; 2]> {
        let Some(parent) = &child.parent else { return Ok([None; 2]) };
        let ceilings = self.0.get(&**parent).ok_or_else(|| unknown_parent(groups, item, parent))?;
        Ok(ceilings.map(|it| it.unit))
    }

    /// Refuses minimums that their parent cannot pay.
    pub fn check_minimums(&self, rules: &Rules) -> Result<()> {
        let per_second = |rate: Rate| 1e9 / rate.nanoseconds_for(1.0);
        for way in Direction::BOTH {
            let (key, mut sums) = (
                way.pick([Key::MinRate, Key::OutMinRate]),
                HashMap::<&str, (f64, Vec<&str>)>::new(),
            );
            for (name, child) in rules.iter().chain(rules.of(Kind::Group).iter()) {
                if let Some((parent, least)) = child.parent.as_ref().zip(child.min_rate(way)) {
                    let (sum, names) = sums.entry(parent).or_default();
                    *sum += per_second(least);
                    names.extend((names.len() < 3).then_some(&**name));
                }
            }
            let mut sums = Vec::from_iter(sums);
            sums.sort_by_key(|(parent, _)| *parent);
            for (parent, (sum, names)) in sums {
                let Ceiling { rates, unit } = self.ceiling(parent, way);
                let Some(most) = unit.and_then(|unit| rates.get(unit)) else { continue };
                require!(
                    sum <= per_second(most) * (1.0 + 1e-9),
                    "the group {parent} cannot pay the {key} of its children ({} among them), which come to {:.0}% of its {most}: lower those, or raise its total",
                    names.join(", "),
                    (100.0 * sum / per_second(most)).ceil()
                );
            }
        }
        Ok(())
    }
}
