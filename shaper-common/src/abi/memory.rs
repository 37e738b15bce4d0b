//! The storage and the clock that the core works on: the kernel's, or a replay's.

use super::block::Block;
use super::cookies::Cookies;
use super::counters::{RuleState, RuleStates};
use super::cpu::Tick;
use super::fleet::Fleet;
use super::head::Head;
use super::profile::Profile;
use super::queue::Flow;
use super::rule::{Rule, RuleId};
use super::slot::PolicySlot;
use super::source::{Detail, Entry, Tags};
use super::time::Nanos;

pub trait Memory<'m>: Copy {
    fn head(self) -> Option<&'m Head>;
    fn slot(self, number: u32) -> Option<&'m PolicySlot>;
    fn block(self, array: u32, index: u32) -> Option<&'m Block>;
    fn rule_states(self, rule: RuleId) -> Option<&'m RuleStates>;

    fn tags(self, set: u32) -> Option<&'m Tags>;
    fn entry(self, index: u32) -> Option<&'m Entry>;
    fn detail(self, index: u32) -> Option<&'m Detail>;
    fn flow(self, index: u32) -> Option<&'m Flow>;
    fn profile(self, rule: RuleId) -> Option<&'m Profile>;
    /// None where there are no sockets to answer for.
    fn cookies(self) -> Option<&'m Cookies> {
        None
    }
    /// None where there is no fleet to be a member of.
    fn fleet(self) -> Option<&'m Fleet> {
        None
    }

    /// A number that is cheap to read, and rises at least every few milliseconds.
    fn tick(self) -> u64;
    fn now(self) -> Nanos;

    /// A rule as it is in the tick's direction.
    #[inline(always)]
    fn rule(self, tick: &Tick, id: RuleId) -> Option<&'m Rule> {
        self.block(tick.rules, tick.first_rule.wrapping_add(id.0)).map(bytemuck::must_cast_ref)
    }

    #[inline(always)]
    fn rule_state(self, tick: &Tick, id: RuleId) -> Option<&'m RuleState> {
        Some(tick.direction.get().of(self.rule_states(id)?))
    }
}
