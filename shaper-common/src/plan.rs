//! What stays the same for a CPU from one kernel tick to the next, worked out once.
//!
//! Time stands still within a tick, and a flood keeps to one rule. So the floor of that rule's
//! bucket, the status of a source that is up to date and all else that its frames need can lie at
//! fixed places beside the frame, where each is one load away.

use bytemuck::{Pod, Zeroable};

use crate::cpu::Cpu;
use crate::memory::Memory;
use crate::policy::Switch;
use crate::rule::{kind, layer};
use crate::select;
use crate::table::{Grouping, Shape, Status};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Plan {
    /// One more than [`crate::policy::Head::commits`] when it was made; zero if it is out of date.
    version: u64,
    pub(crate) bank: u32,
    pub(crate) mode: u32,
    pub(crate) features: u32,
    /// The rule that the rest is about: that of the tick's first frame.
    pub(crate) rule: u32,
    pub(crate) kind: u32,
    /// The lane of a quick rule's bucket.
    pub(crate) lane: u32,
    pub(crate) table: Shape,
    pub(crate) grouping: Grouping,
    pub(crate) current: Status,
    pub(crate) bucket: crate::algorithm::Gauge,
    /// The bytes of an untracked frame that the total has refused. It will refuse any as large
    /// until the tick is over.
    pub(crate) refused_bytes: u64,
}

impl Plan {
    pub(crate) const NO_RULE: u32 = u32::MAX;

    /// To be called whenever the time of a CPU is set.
    #[inline(always)]
    pub(crate) fn expire(&mut self) {
        self.version = 0;
    }
}

/// Makes sure that the CPU's plan is for the policy in force.
#[inline(always)]
pub(crate) fn check<'m>(memory: impl Memory<'m>, cpu: &mut Cpu) -> Option<()> {
    let head = memory.head()?;
    let version = head.commits.get() + 1;
    if cpu.plan.version != version {
        core::hint::cold_path();
        let number = Switch(head.switch.get()).bank_at(cpu.now) as u32;
        let (bank, plan) = (memory.bank(number)?, &mut cpu.plan);
        (plan.version, plan.bank, plan.rule) = (version, number, Plan::NO_RULE);
        (plan.mode, plan.features) = (bank.mode, bank.features);
    }
    Some(())
}

/// Makes the frame's rule the plan's.
#[inline(always)]
pub fn plan_rule<'m>(memory: impl Memory<'m>, cpu: &mut Cpu) -> u32 {
    let Some(bank) = memory.bank(cpu.plan.bank) else { return 0 };
    let Some(rule) = select::rule(memory, bank, cpu.frame.rule) else { return 0 };
    let plan = &mut cpu.plan;
    (plan.rule, plan.kind, plan.refused_bytes) = (cpu.frame.rule, rule.kind.into(), u64::MAX);
    (plan.table, plan.grouping) = (bank.table, rule.grouping);
    if rule.kind == kind::QUICK {
        plan.lane = u32::from(rule.plain_lane % 2);
        plan.current = Status::current(rule, cpu.now.stamp());
        plan.bucket = rule.limits[layer::SOURCE][plan.lane as usize].gauge(rule.epoch, cpu.now);
    }
    0
}
