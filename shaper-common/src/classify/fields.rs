//! The rules that name no address. No branch here depends on the traffic.

use crate::abi::bits::opaque;
use crate::abi::{Features, FieldTables, Packet, PacketFlags, PortTable, RuleId, RuleSet};

#[inline(always)]
pub fn by_fields(tables: &FieldTables, features: Features, packet: &Packet) -> RuleId {
    let flags = usize::from(packet.flags.bits()) % PacketFlags::COMBINATIONS;
    let mut rules = tables.by_protocol[flags][usize::from(packet.protocol)]
        & by_port(&tables.by_port, packet.port);
    if features.contains(Features::SOURCE_PORTS) {
        rules &= by_port(&tables.by_source_port, packet.source_port);
    }
    tables.rules[FieldTables::place_of_best(rules)]
}

#[inline(always)]
fn by_port(table: &PortTable, port: u16) -> RuleSet {
    // Linux 6.1 loses a number's bounds when its bytes are swapped.
    let port = opaque(port.into()) as usize % table.classes.len();
    table.by_class[usize::from(table.classes[port])]
}
