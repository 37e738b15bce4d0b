//! Tells the ICMPv6 that keeps a link working from what only claims to.
//!
//! The conditions are those under which a host takes such a message at all (RFC 4861, 6980 and
//! 3810), and a length that no real one exceeds where a router could pass it on.

use super::bytes::Bytes;
use super::numbers::IpProtocol;

const ROUTER_SOLICITATION: u8 = 133;
const ROUTER_ADVERTISEMENT: u8 = 134;
const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;
const REDIRECT: u8 = 137;

/// The message with its target, and with options for an InfiniBand address, a nonce and a time.
const NEIGHBOUR_LENGTHS: core::ops::RangeInclusive<u16> = 24..=96;

/// An address's first and second half, as they lie in a frame.
type Halves = [u64; 2];

#[inline(always)]
fn is_link_local([start, _]: Halves) -> bool {
    u64::from_be(start) >> 54 == 0xfe80 >> 6
}

#[inline(always)]
fn is_multicast([start, _]: Halves) -> bool {
    u64::from_be(start) >> 56 == 0xff
}

#[inline(always)]
fn stays_on_link(address: Halves) -> bool {
    is_link_local(address) || u64::from_be(address[0]) >> 48 == 0xff02
}

/// Whether the IPv6 packet at `start` is neighbour discovery or MLD.
#[inline(never)]
pub(super) fn is_discovery<B: Bytes>(bytes: &B, start: usize) -> bool {
    recognise(bytes, start).unwrap_or(false)
}

#[inline(always)]
fn recognise<B: Bytes>(bytes: &B, start: usize) -> Option<bool> {
    let [high, low, next, hop_limit]: [u8; 4] = bytes.read(start + 4)?;
    let length = u16::from_be_bytes([high, low]);
    let (source, destination) = (|| bytes.read(start + 8), || bytes.read(start + 24));
    let message = start + 40;
    if (IpProtocol(next), hop_limit) == (IpProtocol::HOP_BY_HOP, 1) {
        let [next, words]: [u8; 2] = bytes.read(message)?;
        let kind: u8 = bytes.read(message + 8 * (usize::from(words) + 1))?;
        let source: Halves = source()?;
        return Some(
            IpProtocol(next) == IpProtocol::ICMPV6
                && matches!(kind, 130..=132 | 143)
                && (is_link_local(source) || source[0] | source[1] == 0)
                && destination().is_some_and(|to| is_multicast(to) || is_link_local(to)),
        );
    }
    let [kind, code]: [u8; 2] = bytes.read(message)?;
    if (IpProtocol(next), hop_limit, code) != (IpProtocol::ICMPV6, 255, 0) {
        return Some(false);
    }
    let to: Halves = destination()?;
    Some(match kind {
        // No router forwards what has a link-local source.
        ROUTER_ADVERTISEMENT | REDIRECT => is_link_local(source()?),
        _ if length > *NEIGHBOUR_LENGTHS.end() => false,
        ROUTER_SOLICITATION => stays_on_link(to),
        _ if length < *NEIGHBOUR_LENGTHS.start() => false,
        NEIGHBOUR_SOLICITATION if stays_on_link(to) => true,
        // A probe of a known neighbour goes to the address that it asks about.
        NEIGHBOUR_SOLICITATION => {
            let target: Halves = bytes.read(message + 8)?;
            (target[0] ^ to[0]) | (target[1] ^ to[1]) == 0
        }
        NEIGHBOUR_ADVERTISEMENT => stays_on_link(to) || !is_multicast(to),
        _ => false,
    })
}
