//! The rules that name an interface. Only those with `drop` come before them.

use crate::abi::bits::{opaque, rolled};
use crate::abi::{
    FieldTables, INTERFACE_PLACES, INTERFACE_PROBES, InterfaceRoots, InterfaceRules, Memory,
    RuleId, Tick, Trees, place_of_interface,
};

impl FieldTables {
    #[inline(always)]
    fn interface_at(&self, index: u32, probe: u32) -> InterfaceRules {
        let place = opaque(place_of_interface(index, probe).into());
        self.interfaces[place as usize % INTERFACE_PLACES as usize]
    }

    /// The rule that takes all of an interface's frames, or `default` if none names it. It gives nothing
    /// where that takes a search.
    #[inline(always)]
    pub fn sole_rule_of(&self, interface: u32) -> Option<RuleId> {
        let InterfaceRules { index, link } = self.interface_at(interface, 0);
        ((index == 0 || index == interface) && link & Trees::FORK == 0).then_some(RuleId(link))
    }
}

/// The links to the trees of an interface's rules: the upper half for those with `drop`, and the lower for
/// the others. Zero leads to `default`.
#[inline(always)]
pub fn interface_roots<'m>(
    memory: impl Memory<'m>,
    tick: &Tick,
    interface: u32,
    (is_enforcing, is_ipv6): (u32, u32),
) -> u64 {
    let (tables, mut link) = (memory.fields(tick.slot), 0);
    for probe in rolled(INTERFACE_PROBES) {
        let entry = tables.interface_at(interface, probe);
        if entry.index == 0 || entry.index == interface {
            link = entry.link;
            break;
        }
    }
    if link & Trees::FORK == 0 {
        return link.into();
    }
    let Some(block) = memory.block(tick.array, link & !Trees::FORK) else { return 0 };
    let (InterfaceRoots { drops, limits }, [set, family]) =
        (block.start(), [is_enforcing, is_ipv6].map(|it| opaque(it.into()) as usize % 2));
    u64::from(drops[set][family]) << 32 | u64::from(limits[set][family])
}
