//! The stages of a decision that most frames skip.
//!
//! The verifier walks an ordinary function again for every path that calls it, and these would take
//! it past its limit. It checks a global function once. A generic function cannot be global, so the
//! core calls each stage through this trait, and the eBPF crate puts a global function in between.

use crate::cpu::Cpu;
use crate::decide::Hook;
use crate::memory::Memory;
use crate::policy::Bank;
use crate::rule::Rule;
use crate::table::{Grouping, Shape};
use crate::verdict::Verdict;

/// Each method's default is the function of the same name in [`direct`].
pub trait Stages<'m>: Memory<'m> {
    fn select(self, cpu: &mut Cpu) -> u32 {
        direct::select(self, cpu)
    }

    fn plan_rule(self, cpu: &mut Cpu) -> u32 {
        direct::plan_rule(self, cpu)
    }

    fn seat_source(self, cpu: &mut Cpu, bank: &Bank, rule: &Rule) -> u32 {
        direct::seat_source(self, cpu, bank, rule)
    }

    fn admit(self, cpu: &mut Cpu, shape: &Shape, grouping: &Grouping, hash: u64) -> u32 {
        direct::admit(self, cpu, shape, grouping, hash)
    }

    fn greet(self, cpu: &mut Cpu, rule: &Rule, slot: u32) -> u32 {
        direct::greet(self, cpu, rule, slot)
    }

    fn judge(self, cpu: &mut Cpu, slot: u32, hook: Hook) -> Verdict {
        direct::judge(self, cpu, slot, hook)
    }

    fn advance_windows(self, cpu: &mut Cpu, rule: &Rule, slot: u32) -> u32 {
        direct::advance_windows(self, cpu, rule, slot)
    }

    fn seat_subnet(self, cpu: &mut Cpu, bank: &Bank, rule: &Rule) -> u32 {
        direct::seat_subnet(self, cpu, bank, rule)
    }

    fn take_subnet(self, cpu: &mut Cpu, rule: &Rule, slot: u32) -> Verdict {
        direct::take_subnet(self, cpu, rule, slot)
    }

    fn take_total(self, cpu: &mut Cpu, rule: &Rule, slot: u32) -> Verdict {
        direct::take_total(self, cpu, rule, slot)
    }

    fn strike(self, cpu: &mut Cpu, rule: &Rule, slot: u32) -> u32 {
        direct::strike(self, cpu, rule, slot)
    }
}

/// The stages themselves. A global function must return a number, so those with no result give zero.
pub mod direct {
    pub use crate::ban::strike;
    pub use crate::decide::{judge, seat_source};
    pub use crate::layers::{advance_windows, seat_subnet, take_subnet, take_total};
    pub use crate::plan::plan_rule;
    pub use crate::select::select;
    pub use crate::table::{admit, greet};
}
