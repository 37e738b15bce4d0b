//! Finds a frame's source, protocol and ports.

mod bytes;
mod discovery;
mod numbers;
mod parse;

pub use bytes::Bytes;
pub use numbers::{EtherType, IpProtocol};
pub use parse::{Depth, ETHERNET_LENGTH, Family, Framing, Kind, Parser};
