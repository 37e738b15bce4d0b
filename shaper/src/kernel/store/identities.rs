//! Gives the rules and the groups of a new policy their places among the counters.

use std::sync::Arc;

use anyhow::Result;
use shaper_common::abi::{Chunk, Counters, RuleId, RuleState};

use super::maps::{self, BPF_F_MMAPABLE, MapOfMaps};
use super::meters::Meters;
use super::stored::{Runtime, StoredPolicy};
use crate::compile::ids::RuleIds;
use crate::policy::Rules;
use crate::report::{States, carry_groups, counters_of, states_of};

impl Meters<'_> {
    /// Gives the rules their ids and room for their shared state, and starts the new ones from zero.
    pub(super) fn identify(
        &self,
        rules: &Rules,
        runtime: &mut Runtime,
        suspended: &StoredPolicy,
    ) -> Result<()> {
        let known = [&runtime.ids, &suspended.runtime.ids].map(RuleIds::in_use);
        let is_new = |id: usize| known.iter().all(|ids| ids.get(id) != Some(&true));
        runtime.ids = runtime.ids.succeed(rules, Some(&suspended.runtime.ids));
        while runtime.chunks.len() < States::chunks_for(runtime.ids.used as usize) {
            let chunk =
                maps::create_array("shaper_chunk", (size_of::<Chunk>(), 1), BPF_F_MMAPABLE)?;
            MapOfMaps::new(self.maps, maps::CHUNKS)?.fill(runtime.chunks.len() as u32, &chunk)?;
            runtime.chunks.push(chunk.info()?.id());
        }
        let (states, cpus) = (self.rule_states(runtime)?, self.cpus()?);
        let identities = Arc::make_mut(&mut runtime.ids.rules).values_mut();
        for identity in identities.filter(|identity| is_new(identity.id().0 as usize)) {
            let counted = counters_of(identity.id(), &states, &cpus);
            identity.baseline = (counted != <[Counters; 2]>::default()).then(|| counted.into());
            states_of(&states, identity.id()).into_iter().flatten().for_each(RuleState::reset);
        }
        Ok(())
    }

    /// Has each group count on from where it is, whichever rules come or go.
    pub(super) fn carry_groups(
        &self,
        base: &StoredPolicy,
        rules: &Rules,
        runtime: &mut Runtime,
    ) -> Result<()> {
        if !runtime.ids.groups.is_empty() {
            let (states, cpus) = (self.rule_states(runtime)?, self.cpus()?);
            let by_id = Vec::from_iter(
                (0..runtime.ids.used).map(|id| counters_of(RuleId(id), &states, &cpus)),
            );
            carry_groups((&base.rules, &base.runtime.ids), (rules, &mut runtime.ids), &by_id);
        }
        Ok(())
    }
}
