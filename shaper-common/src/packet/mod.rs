//! Finds a frame's source, protocol, ports and traits, and makes the answer to a SYN.

mod bytes;
mod discovery;
mod handshake;
mod numbers;
mod parse;
mod traits;

pub use bytes::Bytes;
pub use numbers::{EtherType, IpProtocol, TcpFlags};
pub use parse::{ETHERNET_LENGTH, Family, Framing, Kind, Parser, Walk};
pub use traits::Extent;

/// Of a frame that fills an Ethernet's usual MTU.
pub const FULL_FRAME_LENGTH: u32 = 1514;
