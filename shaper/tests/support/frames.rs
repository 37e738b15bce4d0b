//! Frames of every shape, built from the inside out, and captures of them.

use std::net::IpAddr;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const SYN: u8 = 0x02;
pub const ACK: u8 = 0x10;

/// Bytes, and the number by which the header around them names them.
#[derive(Clone)]
pub struct Layer {
    kind: u16,
    pub bytes: Vec<u8>,
}

pub fn other(kind: u16, bytes: &[u8]) -> Layer {
    Layer { kind, bytes: bytes.into() }
}

pub fn udp(source_port: u16, port: u16) -> Layer {
    other(UDP.into(), &[source_port.to_be_bytes(), port.to_be_bytes(), [0, 26], [0, 0]].concat())
        .padded(26)
}

pub fn tcp(source_port: u16, port: u16, flags: u8) -> Layer {
    other(
        TCP.into(),
        &[&source_port.to_be_bytes()[..], &port.to_be_bytes(), &[0; 8], &[0x50, flags]].concat(),
    )
    .padded(26)
}

/// UDP whose header gives the length of this payload.
pub fn datagram(source_port: u16, port: u16, payload: &[u8]) -> Layer {
    let length = 8 + payload.len();
    udp(source_port, port).padded(length).with(4, &(length as u16).to_be_bytes()).with(8, payload)
}

/// What Linux puts in a SYN, with a timestamp of zero.
pub const SYN_OPTIONS: [u8; 20] = [2, 4, 5, 0xb4, 4, 2, 8, 10, 0, 0, 0, 0, 0, 0, 0, 0, 1, 3, 3, 7];

/// TCP with Linux's first window, these options and this payload.
pub fn segment(ports: [u16; 2], flags: u8, options: &[u8], payload: &[u8]) -> Layer {
    let length = 20 + options.len();
    let header = tcp(ports[0], ports[1], flags).padded(length + payload.len());
    header
        .with(12, &[(length as u8 / 4) << 4, flags, 0xfa, 0xf0])
        .with(20, options)
        .with(length, payload)
}

pub fn icmpv6(kind: u8) -> Layer {
    other(58, &[kind]).padded(24)
}

/// A plain UDP frame to port 9.
pub fn plain(source: impl ToString) -> Vec<u8> {
    udp(1000, 9).from(source).ethernet()
}

impl Layer {
    fn behind(self, kind: u16, header: &[u8]) -> Self {
        Self { kind, bytes: [header, &self.bytes].concat() }
    }

    pub fn padded(mut self, length: usize) -> Self {
        self.bytes.resize(length, 0);
        self
    }

    /// Overwrites some of its bytes.
    pub fn with(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    pub fn from(self, source: impl ToString) -> Self {
        self.ip(source, 64, 0, 0)
    }

    /// IPv4 or IPv6. The words of options and the fragment's offset are for IPv4.
    pub fn ip(
        self,
        source: impl ToString,
        hop_limit: u8,
        option_words: u8,
        fragment_offset: u16,
    ) -> Self {
        let (protocol, length) = (self.kind as u8, self.bytes.len() as u16);
        match source.to_string().parse().unwrap() {
            IpAddr::V4(source) => {
                let options = vec![1; usize::from(option_words) * 4];
                let total = (length + 20 + options.len() as u16).to_be_bytes();
                let start = [
                    [0x45 + option_words, 0],
                    total,
                    [0, 0],
                    fragment_offset.to_be_bytes(),
                    [hop_limit, protocol],
                    [0, 0],
                ];
                self.behind(
                    0x0800,
                    &[start.as_flattened(), &source.octets(), &[192, 0, 2, 254], &options].concat(),
                )
            }
            IpAddr::V6(source) => {
                let start = [[0x60, 0], [0, 0], length.to_be_bytes(), [protocol, hop_limit]];
                self.behind(0x86dd, &[start.as_flattened(), &source.octets(), &[0xff; 16]].concat())
            }
        }
    }

    /// Gives an IP packet its destination.
    pub fn to(mut self, destination: impl ToString) -> Self {
        match destination.to_string().parse().unwrap() {
            IpAddr::V4(address) => self.bytes[16..20].copy_from_slice(&address.octets()),
            IpAddr::V6(address) => self.bytes[24..40].copy_from_slice(&address.octets()),
        }
        self
    }

    /// An IPv6 extension header of 16 bytes.
    pub fn extension(self, kind: u8) -> Self {
        let mut header = [0; 16];
        (header[0], header[1]) = (self.kind as u8, if kind == 51 { 2 } else { 1 });
        self.behind(kind.into(), &header)
    }

    pub fn ipv6_fragment(self, offset: u16) -> Self {
        let header = [[self.kind as u8, 0], (offset << 3 | 1).to_be_bytes(), [0, 0], [0, 1]];
        self.behind(44, header.as_flattened())
    }

    pub fn vlan(self, kind: u16) -> Self {
        let header = [[0, 5], self.kind.to_be_bytes()];
        self.behind(kind, header.as_flattened())
    }

    pub fn pppoe(self) -> Self {
        let header = [
            [0x11, 0],
            [0, 1],
            (self.bytes.len() as u16 + 2).to_be_bytes(),
            [0, if self.kind == 0x0800 { 0x21 } else { 0x57 }],
        ];
        self.behind(0x8864, header.as_flattened())
    }

    pub fn ethernet(self) -> Vec<u8> {
        [&[0xff; 6][..], &[2, 0, 0, 0, 0, 1], &self.kind.to_be_bytes(), &self.bytes].concat()
    }
}

/// A nanosecond pcap of Ethernet frames, each with its Unix time.
pub fn pcap(frames: impl IntoIterator<Item = (u64, Vec<u8>)>) -> Vec<u8> {
    let mut file: Vec<u8> = [0xa1b2_3c4d, 0x0004_0002, 0, 0, 1 << 18, 1]
        .into_iter()
        .flat_map(u32::to_le_bytes)
        .collect();
    for (time_ns, frame) in frames {
        let header = [
            time_ns / 1_000_000_000,
            time_ns % 1_000_000_000,
            frame.len() as u64,
            frame.len() as u64,
        ];
        file.extend(header.into_iter().flat_map(|field| (field as u32).to_le_bytes()).chain(frame));
    }
    file
}
