//! Compiles the tree of groups, for one direction.

use std::collections::HashMap;

use bytemuck::Zeroable;
use shaper_common::abi::{
    Claim, Direction, GROUP_TIME_SHIFT, Group, GroupId, GroupLimit, Ratio, Unit,
};
use shaper_common::packet::FULL_FRAME_LENGTH;

use super::ids::RuleIds;
use crate::policy::{Kind, Rate, Rule, Rules, ancestors};

/// With the credit, a burst is then under a hundredth of what passes in five seconds.
const DEPTH_NS: f64 = 44e6;
/// All the credit that is taken from a total comes to no more.
const CREDIT_NS: f64 = 2e6;
const QUEUE_NS: f64 = 16e6;
const LEAST_FRAMES: f64 = 4.0;
/// By [`Unit`]. Less would not spare a single write, and more would outlast a change of rate for too long.
const BATCHES: [(f64, f64); 2] = [(2.0, 4096.0), (256.0, 262_144.0)];

/// None where no total lies above it.
pub fn parent_of(child: &Rule, ids: &RuleIds, direction: Direction) -> GroupId {
    let parent = child.parent.as_ref().filter(|_| direction.pick(child.grouping).is_some());
    parent.map_or(GroupId::NONE, |name| ids.groups[name].id())
}

pub fn claim_of(child: &Rule, direction: Direction) -> Claim {
    let minimum = child.min_rate(direction).map_or(Ratio::zeroed(), |rate| {
        let (numerator, denominator) = rate.per_nanosecond();
        Ratio::new(
            numerator * if rate.unit == Unit::Bytes { 1 } else { Claim::PACKET.into() },
            denominator,
        )
    });
    Claim { minimum, is_in_bytes: (direction.pick(child.grouping) == Some(Unit::Bytes)).into() }
}

fn limit(rate: Rate) -> GroupLimit {
    let time = |nanoseconds: f64| (nanoseconds * f64::from(1 << GROUP_TIME_SHIFT)).ceil() as u64;
    let least = rate.nanoseconds_for(
        LEAST_FRAMES * if rate.unit == Unit::Bytes { FULL_FRAME_LENGTH.into() } else { 1.0 },
    );
    GroupLimit {
        price: time(rate.nanoseconds_for(1.0)),
        depth: time(DEPTH_NS.max(least)),
        queue: time(QUEUE_NS.max(least)),
    }
}

/// By their ids.
pub fn compile(rules: &Rules, ids: &RuleIds, direction: Direction) -> Vec<Group> {
    let groups = rules.of(Kind::Group);
    let with_own = |name, group| [(name, group)].into_iter().chain(ancestors(groups, group));
    let mut holders = HashMap::<&str, f64>::new();
    let parents = std::collections::BTreeSet::from_iter(
        rules.values().filter_map(|rule| rule.parent.as_deref()),
    );
    for name in parents {
        with_own(name, &*groups[name])
            .for_each(|(above, _)| *holders.entry(above).or_default() += 1.0);
    }
    let count = ids.groups.values().map(|it| usize::from(it.id().0) + 1).max().unwrap_or(0);
    let mut compiled = vec![Group::zeroed(); count];
    for (name, group) in groups.iter() {
        let batch = Unit::BOTH.map(|unit| {
            let part = |(above, it): (&str, &Rule)| {
                Some(
                    CREDIT_NS
                        / it.total_rate(direction).get(unit)?.nanoseconds_for(*holders.get(above)?),
                )
            };
            with_own(name, group).filter_map(part).fold(BATCHES[unit as usize].1, f64::min)
        });
        let is_worthwhile = batch.iter().zip(BATCHES).all(|(batch, (least, _))| *batch >= least);
        compiled[usize::from(ids.groups[name].id().0)] = Group {
            limits: Unit::BOTH.map(|unit| {
                group.total_rate(direction).get(unit).map_or(GroupLimit::zeroed(), limit)
            }),
            claim: claim_of(group, direction),
            batch: batch.map(|amount| if is_worthwhile { amount as u32 } else { 0 }),
            parent: parent_of(group, ids, direction),
            ..Group::zeroed()
        };
    }
    compiled
}
