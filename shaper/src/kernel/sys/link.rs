//! Network devices, and their XDP hook.

use std::fmt;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::{Context, Result, anyhow};
use netlink_packet_core::{DefaultNla, NLM_F_CREATE};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo, LinkLayerType, LinkMessage, LinkXdp,
};

use super::link_message::GetLink;
use super::netlink::{self, Refusal};
use super::traits::Traits;
use crate::error::quoted;
use shaper_common::abi::Mode;

const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
const XDP_FLAGS_REPLACE: u32 = 1 << 4;

/// A device as it was when it was read.
#[derive(Clone, Debug, Default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// `veth`, `bond` and so on; none for hardware.
    pub kind: Option<String>,
    pub has_ethernet_header: bool,
    pub traits: Traits,
    pub is_up: bool,
    pub mtu: u32,
    /// Receive and transmit.
    pub queues: [u32; 2],
    /// The bond or bridge that it is part of.
    pub controller: Option<u32>,
    /// The device that it is built on, as a VLAN is, if that is in this namespace.
    pub parent: Option<u32>,
    /// The id of the program on its XDP hook.
    pub xdp: Option<(Mode, u32)>,
}

/// The name, safe to print: Linux allows escapes in one.
impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.name.escape_debug().fmt(f)
    }
}

impl From<LinkMessage> for Link {
    fn from(message: LinkMessage) -> Self {
        let mut link = Self {
            index: message.header.index,
            has_ethernet_header: matches!(
                message.header.link_layer_type,
                LinkLayerType::Ether | LinkLayerType::Loopback
            ),
            traits: Traits::of(&message.header, &[]),
            is_up: message.header.flags.contains(LinkFlags::Up),
            ..Self::default()
        };
        let mut has_parent_elsewhere = false;
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::NumRxQueues(count) => link.queues[0] = count,
                LinkAttribute::NumTxQueues(count) => link.queues[1] = count,
                LinkAttribute::Controller(index) => link.controller = Some(index),
                LinkAttribute::Link(index) => link.parent = link.parent.or(Some(index)),
                LinkAttribute::LinkNetNsId(_) => has_parent_elsewhere = true,
                LinkAttribute::LinkInfo(info) => {
                    link.traits = Traits::of(&message.header, &info);
                    link.parent = info.iter().find_map(vxlan_parent).or(link.parent);
                    link.kind = info.iter().find_map(|info| {
                        if let LinkInfo::Kind(kind) = info { Some(kind.to_string()) } else { None }
                    });
                }
                LinkAttribute::Xdp(xdp) => {
                    link.xdp = xdp.iter().find_map(|xdp| match *xdp {
                        LinkXdp::DrvProgId(id) => Some((Mode::Native, id)),
                        LinkXdp::SkbProgId(id) => Some((Mode::Generic, id)),
                        _ => None,
                    });
                }
                _ => {}
            }
        }
        // These name their peer, which they are not built on.
        if has_parent_elsewhere || matches!(link.kind.as_deref(), Some("veth" | "netkit")) {
            link.parent = None;
        }
        link
    }
}

fn vxlan_parent(info: &LinkInfo) -> Option<u32> {
    let LinkInfo::Data(InfoData::Vxlan(data)) = info else { return None };
    data.iter().find_map(|data| if let InfoVxlan::Link(index) = data { Some(*index) } else { None })
}

pub(super) fn message(index: u32, attributes: Vec<LinkAttribute>) -> LinkMessage {
    let mut message = LinkMessage::default();
    (message.header.index, message.attributes) = (index, attributes);
    message
}

fn links(answers: Vec<GetLink>) -> impl Iterator<Item = Link> {
    answers.into_iter().map(|answer| answer.0.into())
}

fn get(message: LinkMessage) -> Result<Option<Link>> {
    match netlink::request(GetLink(message), 0) {
        Err(error) if Refusal::is(&error, libc::ENODEV) => Ok(None),
        answers => Ok(links(answers?).next()),
    }
}

impl Link {
    /// The number of this thread's network namespace.
    pub fn namespace() -> Result<u64> {
        Ok(nix::sys::stat::stat("/proc/thread-self/ns/net")?.st_ino)
    }

    pub fn all() -> Result<Vec<Self>> {
        Ok(links(netlink::dump(GetLink(LinkMessage::default()))?).collect())
    }

    /// The device with exactly this name or alternative name. `if_nametoindex` would take
    /// `eth0:1` for `eth0`, and no alternative name of over 15 bytes.
    pub fn find(name: &str) -> Result<Option<Self>> {
        const IFLA_ALT_IFNAME: u16 = 53;
        const ALTIFNAMSIZ: usize = 128;
        if name.is_empty() || name.len() >= ALTIFNAMSIZ {
            return Ok(None);
        }
        let name = DefaultNla::new(IFLA_ALT_IFNAME, [name.as_bytes(), &[0]].concat());
        get(message(0, vec![LinkAttribute::Other(name)]))
    }

    /// Whether it gets its frames from other devices or from a tunnel, and not from a driver or a peer.
    pub fn is_stacked(&self) -> bool {
        self.kind.as_deref().is_some_and(|kind| !["veth", "tun"].contains(&kind))
    }

    /// Whether it lies directly on top of `lower`.
    pub fn is_on(&self, lower: &Self) -> bool {
        lower.controller == Some(self.index) || self.parent == Some(lower.index)
    }

    /// The ports of a bridge, or the members of a bond.
    pub fn members(&self) -> Result<Vec<Self>> {
        Ok(Self::all()?.into_iter().filter(|it| it.controller == Some(self.index)).collect())
    }

    /// Whether frames for the device with this index can come in through this one.
    pub fn carries(&self, index: u32) -> Result<bool> {
        let follow = |mut next: Option<u32>, step: fn(&Self) -> Option<u32>| {
            let mut chain = Vec::new();
            while let Some(index) = next.filter(|index| *index != 0 && !chain.contains(index)) {
                chain.push(index);
                next = Self::with_index(index)?.as_ref().and_then(step);
            }
            anyhow::Ok(chain)
        };
        let above = follow(Some(self.index), |link| link.controller)?;
        Ok(follow(Some(index), |link| link.parent)?.iter().any(|below| above.contains(below)))
    }

    pub fn with_index(index: u32) -> Result<Option<Self>> {
        get(message(index, Vec::new()))
    }

    pub fn named(name: &str) -> Result<Self> {
        const MOST_LISTED: usize = 12;
        if let Some(link) = Self::find(name)? {
            return Ok(link);
        }
        let names: Vec<_> = Self::all()?.iter().take(MOST_LISTED).map(Self::to_string).collect();
        Err(anyhow!(
            "no such interface {} in this network namespace, which has {}",
            quoted(name),
            names.join(", ")
        ))
    }

    pub fn reread(&self) -> Result<Self> {
        Self::with_index(self.index)?.with_context(|| format!("the interface {self} is gone"))
    }

    /// What came of a job on it; none if that failed and the device has gone.
    pub fn unless_gone<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(_) if Self::with_index(self.index)?.is_none() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Linux 6.1 renames only a device that is down.
    pub fn rename(&self, name: &str) -> Result<()> {
        let request = message(self.index, vec![LinkAttribute::IfName(name.to_owned())]);
        netlink::request(Message::SetLink(request), 0).map(drop)
    }

    pub fn delete(&self) -> Result<()> {
        netlink::request(Message::DelLink(message(self.index, Vec::new())), 0).map(drop)
    }

    pub fn bring_up(&self) -> Result<()> {
        let mut message = message(self.index, Vec::new());
        (message.header.flags, message.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        netlink::request(Message::SetLink(message), 0).map(drop)
    }

    pub fn add_address(&self, address: IpAddr, prefix_length: u8) -> Result<()> {
        let mut message = AddressMessage::default();
        message.header.family =
            if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        (message.header.index, message.header.prefix_len) = (self.index, prefix_length);
        message.attributes.push(AddressAttribute::Local(address));
        netlink::request(Message::NewAddress(message), NLM_F_CREATE).map(drop)
    }

    /// The argument of an ioctl about the device with this name.
    pub fn ioctl_request(name: &str, ifr_ifru: libc::__c_anonymous_ifr_ifru) -> libc::ifreq {
        let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru };
        request
            .ifr_name
            .iter_mut()
            .zip(name.bytes())
            .for_each(|(to, byte)| *to = byte as libc::c_char);
        request
    }

    /// Puts `new` on the XDP hook in one step, if and only if that holds `expected`.
    pub fn swap_xdp(
        &self,
        mode: Mode,
        expected: Option<BorrowedFd>,
        new: Option<BorrowedFd>,
    ) -> Result<()> {
        let number = |fd: Option<BorrowedFd>| fd.map_or(-1, |fd| fd.as_raw_fd());
        let mode = if mode == Mode::Native { XDP_FLAGS_DRV_MODE } else { XDP_FLAGS_SKB_MODE };
        let xdp = vec![
            LinkXdp::Fd(number(new)),
            LinkXdp::Flags(mode | XDP_FLAGS_REPLACE),
            LinkXdp::ExpectedFd(number(expected) as u32),
        ];
        netlink::request(Message::SetLink(message(self.index, vec![LinkAttribute::Xdp(xdp)])), 0)
            .map(drop)
    }
}
