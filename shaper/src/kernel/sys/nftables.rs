//! The nftables chains on a device's ingress hook.

use std::convert::Infallible;
use std::path::Path;

use anyhow::Result;
use netlink_packet_core::{
    NetlinkDeserializable, NetlinkHeader, NetlinkSerializable, NlasIterator,
};
use netlink_sys::protocols::NETLINK_NETFILTER;

use super::link::Link;
use super::netlink::{self, Refusal};

const GET_CHAIN: u16 = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETCHAIN) as u16;
const NFTA_CHAIN_TABLE: u16 = 1;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_HOOK_HOOKNUM: u16 = 1;
const NFTA_HOOK_DEV: u16 = 3;
const NFTA_HOOK_DEVS: u16 = 4;
const NFTA_DEVICE_PREFIX: u16 = 2;

/// Each family that has an ingress hook, its name, and its number for that hook.
const FAMILIES: [(i32, &str, u32); 2] =
    [(libc::NFPROTO_NETDEV, "netdev", 0), (libc::NFPROTO_INET, "inet", 5)];

/// A family in four bytes, and then attributes.
struct Message(Vec<u8>);

impl NetlinkSerializable for Message {
    fn message_type(&self) -> u16 {
        GET_CHAIN
    }

    fn buffer_len(&self) -> usize {
        self.0.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.0);
    }
}

impl NetlinkDeserializable for Message {
    type Error = Infallible;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Self, Infallible> {
        Ok(Self(payload.to_vec()))
    }
}

/// Each chain as `nft list chain` takes it: its family, its table and its name.
pub fn ingress_chains(link: &Link) -> Result<Vec<String>> {
    if is_unloaded() {
        return Ok(Vec::new());
    }
    let is_unsupported = |error: &anyhow::Error| {
        [libc::EINVAL, libc::EOPNOTSUPP].into_iter().any(|errno| Refusal::is(error, errno))
            || error.downcast_ref::<std::io::Error>().and_then(std::io::Error::raw_os_error)
                == Some(libc::EPROTONOSUPPORT)
    };
    match netlink::dump_from(NETLINK_NETFILTER, || Message(vec![0; 4])) {
        Err(error) if is_unsupported(&error) => Ok(Vec::new()),
        chains => Ok(chains?.iter().filter_map(|chain| title_if_on(link, &chain.0)).collect()),
    }
}

/// Asking would load the module, and without it there is no chain.
fn is_unloaded() -> bool {
    let is_module = || {
        let system = nix::sys::utsname::uname().ok()?;
        let list = Path::new("/lib/modules").join(system.release()).join("modules.dep");
        Some(std::fs::read_to_string(list).ok()?.contains("/nf_tables.ko"))
    };
    !Path::new("/sys/module/nf_tables").exists() && is_module() == Some(true)
}

fn title_if_on(link: &Link, chain: &[u8]) -> Option<String> {
    let (header, chain) = chain.split_first_chunk::<4>()?;
    let (_, family, ingress) =
        FAMILIES.iter().find(|(family, ..)| *family == i32::from(header[0]))?;
    let hook = attribute(chain, NFTA_CHAIN_HOOK)?;
    let listed = attribute(&hook, NFTA_HOOK_DEVS).unwrap_or_default();
    let only = attribute(&hook, NFTA_HOOK_DEV).map(|name| (NFTA_HOOK_DEV, name));
    let is_on_link = attributes(&listed).chain(only).any(|(kind, name)| match kind {
        NFTA_DEVICE_PREFIX => link.name.starts_with(&text(&name)),
        _ => link.name == text(&name),
    });
    let name = |kind| Some(text(&attribute(chain, kind)?).escape_debug().to_string());
    let title = format!("{family} {} {}", name(NFTA_CHAIN_TABLE)?, name(NFTA_CHAIN_NAME)?);
    (is_on_link && attribute(&hook, NFTA_HOOK_HOOKNUM)? == ingress.to_be_bytes()).then_some(title)
}

fn attributes(bytes: &[u8]) -> impl Iterator<Item = (u16, Vec<u8>)> {
    NlasIterator::new(bytes).map_while(Result::ok).map(|nla| (nla.kind(), nla.value().to_vec()))
}

fn attribute(bytes: &[u8], wanted: u16) -> Option<Vec<u8>> {
    attributes(bytes).find(|(kind, _)| *kind == wanted).map(|(_, value)| value)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}
