//! Finds a frame's source, protocol, ports and fingerprint, and makes the answer to a SYN or a query.
//!
//! [`usual`] reads the headers that nearly all frames have, in place and with no loop. [`walk`] reads
//! any others.

mod bytes;
mod fingerprint;
mod framing;
mod headers;
mod link;
mod numbers;
mod reply;
pub mod usual;
mod walk;

pub use bytes::{Bytes, InPlace};
pub use fingerprint::Extent;
pub use headers::{ETHERNET_LENGTH, Family, Framing, Kind, TCP_LENGTH, VLAN_LENGTH};
pub use link::kind_of;
pub use numbers::{EtherType, IpProtocol, TcpFlags};
pub use reply::Reply;
pub use walk::walk;

/// Of a frame that fills an Ethernet's usual MTU.
pub const FULL_FRAME_LENGTH: u32 = 1514;
