//! The storage and the clock that the core works on: the kernel's, or a replay's.

use super::block::Block;
use super::counters::RuleState;
use super::head::Head;
use super::rule::{Rule, RuleId};
use super::slot::PolicySlot;
use super::source::{Detail, Entry, Tags};
use super::time::Nanos;

pub trait Memory<'m>: Copy {
    fn head(self) -> Option<&'m Head>;
    fn slot(self, number: u32) -> Option<&'m PolicySlot>;
    fn block(self, array: u32, index: u32) -> Option<&'m Block>;
    fn rule_state(self, rule: RuleId) -> Option<&'m RuleState>;

    fn tags(self, set: u32) -> Option<&'m Tags>;
    fn entry(self, index: u32) -> Option<&'m Entry>;
    fn detail(self, index: u32) -> Option<&'m Detail>;

    /// A number that is cheap to read, and rises at least every few milliseconds.
    fn tick(self) -> u64;
    fn now(self) -> Nanos;

    #[inline(always)]
    fn rule(self, array: u32, id: RuleId) -> Option<&'m Rule> {
        self.block(array, id.0).map(bytemuck::must_cast_ref)
    }
}
