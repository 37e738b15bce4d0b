//! How far a run through the stages may go.
//!
//! The compiler lays eBPF out in the order of its source, so the usual frame would have to jump over
//! each piece of rare work, and to save its registers for calls that it never makes. So XDP compiles
//! the same stages again for each family, with an exit wherever they have rare work. No limit is
//! charged and nothing is counted before the last of those exits, so a frame that takes one simply
//! starts again.

use crate::abi::{Cpu, Packet, RULES_COUNTED_PER_CPU, RuleId};
use crate::packet::Family;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    /// It gives up where there is rare work to do, and on a frame of another family.
    First(Family),
    Final,
}

impl Attempt {
    /// The frame's packet, wherever this attempt keeps it.
    #[inline(always)]
    pub(super) fn packet<'a>(self, own: &'a Packet, cpu: &'a Cpu) -> &'a Packet {
        if self == Self::Final { &cpu.frame.packet } else { own }
    }

    /// Tells the compiler that only the rules that are counted on each CPU get a first attempt.
    #[inline(always)]
    pub(super) fn bound(self, rule: RuleId) -> RuleId {
        if self == Self::Final { rule } else { RuleId(rule.0 % RULES_COUNTED_PER_CPU as u32) }
    }

    /// Goes before rare work, with a `?`.
    #[inline(always)]
    pub(super) fn rarely(self) -> Option<()> {
        core::hint::cold_path();
        (self == Self::Final).then_some(())
    }
}
