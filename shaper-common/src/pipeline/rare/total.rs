//! The frames that a total refuses, and those that it has to weigh one by one.

use crate::abi::{
    Conditions, Cpu, Events, Memory, Scope, Share, Standing, Status, Suspicion, Unit,
};
use crate::limit::{self, Draw};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Weighing {
    Fits,
    Refused,
    /// The refusal may change what the rule's other frames meet, so [`note_refusal`] is due.
    RefusedAnew,
}

/// Says whether the total has room for a frame with the share that [`depth_share_of`] has given it.
#[inline(always)]
pub fn weigh<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, share: u32, status: u64) -> Weighing {
    let (id, share, status) = (cpu.frame.rule, Share(share), Status(status));
    let Some(total) = memory.rule_state(&cpu.tick, id).map(|state| &state.total) else {
        return Weighing::Refused;
    };
    let rule = cpu.rule(id);
    let draw = Draw { share, ..Draw::of(cpu.frame.size) };
    let may_use_opening = rule.conditions.contains(Conditions::CROWDED) && !status.is_established();
    if limit::fits(&rule.limits[Scope::Total as usize], total, &draw)
        || (may_use_opening && total.fits_opening(rule, draw.size, share))
    {
        return Weighing::Fits;
    }
    let is_all_weighed = rule.conditions.contains(Conditions::SIFTING) || status.is_established();
    if is_all_weighed && !rule.conditions.contains(Conditions::CALM) {
        total.note_refusal(status.is_established(), cpu.tick.now.stamp());
        return Weighing::Refused;
    }
    Weighing::RefusedAnew
}

/// The share of a frame whose standing has no one share. Where the rule is sifting, the caller has
/// read the frame's traits.
#[inline(always)]
pub fn depth_share_of<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, index: u32, status: u64) -> u32 {
    let (rule, status) = (cpu.rule(cpu.frame.rule), Status(status));
    let mut suspicion = Suspicion::NONE;
    if rule.conditions.contains(Conditions::SIFTING)
        && let Some(profile) = memory.profile(cpu.frame.rule)
    {
        suspicion = profile.suspicion(&cpu.traits);
    }
    if status.is_established()
        && let Some(detail) = memory.detail(index)
    {
        return detail.pace.depth_share(detail.usage.get(), suspicion).0;
    }
    rule.newcomer_share(status.rank() == Standing::Returning as usize, suspicion).0
}

/// For a frame that passes while established sources, of which its own is not one, overrun the total.
#[inline(always)]
pub fn charge_opening<'m>(memory: impl Memory<'m>, cpu: &mut Cpu) -> u32 {
    if let Some(state) = memory.rule_state(&cpu.tick, cpu.frame.rule) {
        state.total.charge_opening(cpu.rule(cpu.frame.rule), cpu.frame.size);
    }
    0
}

/// Records that the total has refused a frame with this share, of a source with this status.
#[inline(always)]
pub fn note_refusal<'m>(memory: impl Memory<'m>, cpu: &mut Cpu, share: u32, status: u64) -> u32 {
    let Some(total) = memory.rule_state(&cpu.tick, cpu.frame.rule).map(|state| &state.total) else {
        return 0;
    };
    let (share, status) = (Share(share), Status(status));
    let (size, now) = (cpu.frame.size, cpu.tick.now.stamp());
    if total.note_refusal(status.is_established(), now) {
        cpu.frame.events |= Events::TOTAL_REACHED;
    }
    let rule = cpu.rule_mut(cpu.frame.rule);
    total.assess(rule, now);
    // That a merged frame does not fit says nothing of a single one.
    if size[Unit::Packets as usize] == 1 {
        let packets = &rule.limits[Scope::Total as usize][Unit::Packets as usize];
        let lacks_bytes =
            packets.fits(total, Unit::Packets as usize, &Draw { share, ..Draw::of(size) });
        let above =
            if lacks_bytes { (size[Unit::Bytes as usize] as u32).wrapping_sub(1) } else { 0 };
        for standing in &mut rule.standings {
            if standing.share <= share {
                standing.refused_above = standing.refused_above.min(above);
            }
        }
    }
    0
}
