//! Keeps the tick cache true: it lapses with each kernel tick, and with each commit.

use super::attempt::Attempt;
use super::input::{Hook, Input};
use super::subprograms::Subprograms;
use crate::abi::{CachedRule, Conditions, Cpu, RuleId};

/// Gives the tick's key. A first attempt does not check it here: on a stale tick it may find the wrong
/// rule, but then finds that rule's key stale too.
#[inline(always)]
pub(super) fn check<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    hook: Hook,
    attempt: Attempt,
) -> u64 {
    const SHIFT: u32 = CachedRule::UNUSUAL.ilog2() + 1;
    let key =
        memory.tick().wrapping_add(memory.head().map_or(0, |head| head.commits.get())) << SHIFT;
    if attempt == Attempt::Final && key != cpu.tick.key {
        memory.begin_tick(cpu, key, hook.direction().stored().0);
    }
    key
}

/// Sees that the rule is cached, and says whether its frames are decided at this hook.
#[inline(always)]
pub(super) fn check_rule<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    (tick_key, rule): (u64, RuleId),
    input: &impl Input,
    attempt: Attempt,
) -> Option<bool> {
    let hook = input.hook();
    let key = tick_key | u64::from(rule.0);
    if attempt != Attempt::Final {
        return (cpu.rule(rule).key == key).then_some(true);
    }
    cpu.frame.rule = rule;
    if cpu.rule(rule).key & !CachedRule::UNUSUAL != key
        && memory.load_rule(cpu) != 0
        && hook != Hook::Egress
    {
        input.read_traits(cpu);
        memory.add_to_profile(cpu);
    }
    let here =
        if hook == Hook::Xdp { Conditions::DECIDED_IN_XDP } else { Conditions::DECIDED_IN_TC };
    Some(cpu.rule(rule).conditions.contains(here))
}
