//! Turns a copy of a packet's headers into those of its answer: a SYN-ACK, or a DNS answer that says "truncated".

use bytemuck::{Pod, Zeroable};

use super::headers::{IPV4_FRAGMENT, IPV4_LENGTH, IPV4_WITHOUT_OPTIONS, IPV6_LENGTH, TCP_LENGTH};
use super::numbers::{IpProtocol, TcpFlags};
use crate::abi::bits::{opaque, rolled};

const HOP_LIMIT: u8 = 64;
const WINDOW: u16 = 64_240;
const SEGMENT_SIZE_OPTION: [u8; 2] = [2, 4];
/// The places of some words in the TCP header…
const SEQUENCE: usize = 2;
const LENGTH_AND_FLAGS: usize = 6;
const TCP_CHECKSUM: usize = 8;
/// …in the UDP header, and in the DNS header behind that.
const UDP_LENGTH: usize = 2;
const UDP_CHECKSUM: usize = 3;
const DNS_FLAGS: usize = 5;
const QUESTIONS: usize = 6;
const ADDITIONALS: usize = 9;
/// In bytes.
const NAME_START: usize = 20;
const LONGEST_NAME: usize = 255;
const TYPE_AND_CLASS: usize = 4;
const WORDS: usize = 256;

#[inline(always)]
const fn word(bytes: [u8; 2]) -> u16 {
    u16::from_ne_bytes(bytes)
}

#[inline(always)]
const fn fold(sum: u32) -> u16 {
    let sum = (sum & 0xffff) + (sum >> 16);
    ((sum & 0xffff) + (sum >> 16)) as u16
}

/// The Internet checksum's sum, which is the same in either order of bytes.
#[inline(always)]
fn sum(start: u16, words: &[u16]) -> u16 {
    fold(words.iter().fold(start.into(), |sum, &word| sum + u32::from(word)))
}

/// A packet's IP header and the start of what follows, as they lie in a frame, and then those of the answer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Reply {
    pub ip: [u16; 20],
    pub transport: [u16; WORDS],
    /// Where the IP header starts.
    pub start: u16,
    /// The bytes of `transport` that count.
    pub length: u16,
    pub protocol: u32,
}

impl Reply {
    /// From the UDP header to the end of a question.
    pub const SHORTEST_QUERY: usize = NAME_START + 1 + TYPE_AND_CLASS;
    pub const LONGEST_QUESTION: usize = NAME_START + LONGEST_NAME + TYPE_AND_CLASS;

    #[inline(always)]
    pub fn is_ipv6(&self) -> bool {
        self.ip[0].to_ne_bytes()[0] >> 4 == 6
    }

    #[inline(always)]
    pub fn is_tcp(&self) -> bool {
        self.protocol == IpProtocol::TCP.0.into()
    }

    #[inline(always)]
    pub fn ip_length(&self) -> u32 {
        (if self.is_ipv6() { IPV6_LENGTH } else { IPV4_LENGTH }) as u32
    }

    /// Whether its protocol follows the IP header directly, in a whole packet from one host to another.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        const FIRST_MULTICAST: u8 = 224;

        let byte = |place: usize| self.ip[place / 2].to_ne_bytes()[place % 2];
        if self.is_ipv6() {
            return byte(6) == self.protocol as u8 && byte(8).max(byte(24)) != u8::MAX;
        }
        byte(0) == IPV4_WITHOUT_OPTIONS
            && self.ip[3] & IPV4_FRAGMENT == 0
            && byte(9) == self.protocol as u8
            && byte(12).max(byte(16)) < FIRST_MULTICAST
    }

    /// The length that the TCP header gives itself, and the flags that say what the segment is for.
    #[inline(always)]
    pub fn length_and_purpose(&self) -> (u16, TcpFlags) {
        let [words, flags] = self.transport[LENGTH_AND_FLAGS].to_ne_bytes();
        let purposes = TcpFlags::SYN | TcpFlags::ACK | TcpFlags::RST | TcpFlags::FIN;
        (u16::from(words >> 4) * 4, TcpFlags::from_bits_retain(flags) & purposes)
    }

    #[inline(always)]
    pub fn sequence(&self) -> u32 {
        u32::from_be(bytemuck::must_cast([self.transport[SEQUENCE], self.transport[SEQUENCE + 1]]))
    }

    /// Addresses it to its sender, with the length that it now has.
    #[inline(always)]
    fn turn_around(&mut self) {
        let (protocol, length) = (self.protocol as u8, self.length);
        if self.is_ipv6() {
            (self.ip[0], self.ip[1]) = (word([0x60, 0]), 0);
            (self.ip[2], self.ip[3]) = (length.to_be(), word([protocol, HOP_LIMIT]));
            (4..12).for_each(|place| self.ip.swap(place, place + 8));
        } else {
            const DO_NOT_FRAGMENT: u16 = word([0x40, 0]);
            (self.ip[0], self.ip[1]) = (word([0x45, 0]), (IPV4_LENGTH as u16 + length).to_be());
            (self.ip[2], self.ip[3]) = (0, DO_NOT_FRAGMENT);
            (self.ip[4], self.ip[5]) = (word([HOP_LIMIT, protocol]), 0);
            (6..8).for_each(|place| self.ip.swap(place, place + 2));
            self.ip[5] = !sum(0, &self.ip[..10]);
        }
        self.transport.swap(0, 1);
    }

    /// Makes a SYN the SYN-ACK with these numbers. It has an option only if the SYN had, and so is never the longer.
    #[inline(always)]
    pub fn acknowledge(&mut self, [sequence, acknowledged]: [u32; 2], segment_size: u16) {
        let has_option = self.length > TCP_LENGTH as u16 && segment_size != 0;
        self.length = TCP_LENGTH as u16 + 4 * u16::from(has_option);
        self.turn_around();
        let (halves, tcp) =
            (|number: u32| bytemuck::must_cast::<_, [u16; 2]>(number.to_be()), &mut self.transport);
        ([tcp[2], tcp[3]], [tcp[4], tcp[5]]) = (halves(sequence), halves(acknowledged));
        tcp[LENGTH_AND_FLAGS] =
            word([(self.length as u8 / 4) << 4, (TcpFlags::SYN | TcpFlags::ACK).bits()]);
        (tcp[7], tcp[TCP_CHECKSUM], tcp[9]) = (WINDOW.to_be(), 0, 0);
        (tcp[10], tcp[11]) =
            if has_option { (word(SEGMENT_SIZE_OPTION), segment_size.to_be()) } else { (0, 0) };
        self.transport[TCP_CHECKSUM] = !sum(self.pseudo_header_sum(), &self.transport[..12]);
    }

    /// Cuts a datagram off behind its question, if it is a well-formed DNS query. It has `whole` bytes, of
    /// which `length` are here.
    #[inline(always)]
    pub fn cut_to_question(&mut self, whole: u16) -> bool {
        /// A response, an opcode other than a query's, or "truncated".
        const NO_QUERY: u16 = word([0xfa, 0]);
        /// EDNS, and a signature.
        const MOST_ADDITIONALS: u16 = 2;
        const LONGEST_LABEL: u8 = 63;

        let udp = &self.transport;
        let has_one_question =
            udp[QUESTIONS] == 1u16.to_be() && udp[QUESTIONS + 1] | udp[QUESTIONS + 2] == 0;
        if udp[0] == 0
            || udp[UDP_LENGTH] != whole.to_be()
            || udp[DNS_FLAGS] & NO_QUERY != 0
            || !has_one_question
            || u16::from_be(udp[ADDITIONALS]) > MOST_ADDITIONALS
        {
            return false;
        }
        let (available, bytes): (_, &[u8; 2 * WORDS]) =
            (self.length, bytemuck::must_cast_ref(&self.transport));
        // Kept in memory, where the verifier does not follow it.
        let end: &mut u16 = crate::abi::bits::opaque_mut(&mut self.length);
        *end = NAME_START as u16;
        for _ in rolled(LONGEST_NAME.div_ceil(2) as u32) {
            let label = bytes[opaque((*end).into()) as usize % bytes.len()];
            *end = end.wrapping_add(1 + u16::from(label));
            if label == 0 {
                *end = end.wrapping_add(TYPE_AND_CLASS as u16);
                return *end <= available;
            } else if label > LONGEST_LABEL || *end >= available {
                break;
            }
        }
        false
    }

    /// Makes a question the answer that has no records, and says that it is truncated.
    #[inline(always)]
    pub fn truncate(&mut self) {
        const RECURSION_DESIRED: u16 = word([0x01, 0]);
        const TRUNCATED_RESPONSE: u16 = word([0x82, 0]);

        self.turn_around();
        let (length, udp) = (self.length, &mut self.transport);
        (udp[UDP_LENGTH], udp[UDP_CHECKSUM], udp[ADDITIONALS]) = (length.to_be(), 0, 0);
        udp[DNS_FLAGS] = udp[DNS_FLAGS] & RECURSION_DESIRED | TRUNCATED_RESPONSE;
        let bytes: &mut [u8; 2 * WORDS] = bytemuck::must_cast_mut(udp);
        bytes[opaque(length.into()) as usize % (2 * WORDS)] = 0;
        let mut total = u32::from(self.pseudo_header_sum());
        for place in rolled(Self::LONGEST_QUESTION.div_ceil(2) as u32) {
            if 2 * place >= length.into() {
                break;
            }
            total += u32::from(self.transport[place as usize % WORDS]);
        }
        // Zero would mean that it has none.
        self.transport[UDP_CHECKSUM] =
            if fold(total) == u16::MAX { u16::MAX } else { !fold(total) };
    }

    /// What the checksum's place must hold for a device that is to finish it.
    #[inline(always)]
    pub fn pseudo_header_sum(&self) -> u16 {
        let start = self.length.wrapping_add(self.protocol as u16).to_be();
        if self.is_ipv6() { sum(start, &self.ip[4..]) } else { sum(start, &self.ip[6..10]) }
    }

    /// The checksum's place, in words.
    #[inline(always)]
    pub fn checksum_place(&self) -> usize {
        if self.is_tcp() { TCP_CHECKSUM } else { UDP_CHECKSUM }
    }
}
