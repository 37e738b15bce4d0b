//! What SYN cookies need to remember. The cookies themselves are the kernel's.

use bytemuck::{Pod, Zeroable};

use super::counters::Latest;
use super::shared::Word;

pub const COOKIE_SERVICES: usize = 1024;

/// One for the whole interface.
#[derive(Zeroable)]
#[repr(C)]
pub struct Cookies {
    pub sent: Latest,
    /// The nanosecond up to which the allowance for SYNs that get no cookie is spent.
    pub spent_until: Word,
    /// By a hash of an address and a port, the rule that last answered there: its IPv4 owner, and its id.
    pub rules: [Word; COOKIE_SERVICES],
}

/// A copy of a segment's IP and TCP headers, as they lie in a frame, and then those of the answer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Handshake {
    pub ip: [u16; 20],
    pub tcp: [u16; 30],
    /// Where the IP header starts.
    pub start: u32,
    /// In bytes, as the TCP header says.
    pub tcp_length: u32,
    /// Set while it holds an answer that the hook has yet to send.
    pub is_answer: u32,
    /// Room for a `bpf_fib_lookup`.
    pub route: [u32; 16],
}
