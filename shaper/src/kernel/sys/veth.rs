//! Makes a pair of virtual devices, each of which receives what the other sends.

use anyhow::{Context, Result};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::link::{
    AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoData, InfoKind, InfoVeth, LinkAttribute,
    LinkFlags, LinkInfo,
};

use super::link::{Link, message};
use super::netlink::{self, Refusal};

const LARGEST_MTU: u32 = 65_535;

/// Each end is an index and a name. Both start down, and carry frames of any length.
pub fn create(ends: [(u32, &str); 2], queues: u32) -> Result<()> {
    let [mut first, peer] = ends.map(|(index, name)| {
        let attributes = vec![
            LinkAttribute::IfName(name.to_owned()),
            LinkAttribute::Mtu(LARGEST_MTU),
            LinkAttribute::NumRxQueues(queues),
            LinkAttribute::NumTxQueues(queues),
        ];
        message(index, attributes)
    });
    first.attributes.push(LinkAttribute::LinkInfo(vec![
        LinkInfo::Kind(InfoKind::Veth),
        LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer))),
    ]));
    netlink::request(Message::NewLink(first), NLM_F_CREATE | NLM_F_EXCL).map(drop)
}

/// Brings an end up with no address, so that it sends nothing of its own.
pub fn bring_up_silent(end: &Link) -> Result<()> {
    let ipv6 = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
    let request = message(end.index, vec![LinkAttribute::AfSpecUnspec(vec![ipv6])]);
    match netlink::request(Message::SetLink(request), 0) {
        Err(error) if Refusal::is(&error, libc::EAFNOSUPPORT) => {}
        result => drop(result.with_context(|| format!("cannot keep IPv6 off {end}"))?),
    }
    let mut request = message(end.index, Vec::new());
    request.header.flags = LinkFlags::Up | LinkFlags::Noarp;
    request.header.change_mask = request.header.flags | LinkFlags::Multicast;
    netlink::request(Message::SetLink(request), 0).map(drop)
}
