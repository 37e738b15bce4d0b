//! Streams the frames of a pcap or pcapng file.

use std::collections::BTreeSet;
use std::io::{Cursor, ErrorKind, Read};
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use flate2::read::MultiGzDecoder;
use pcap_file::DataLink;
use pcap_file::pcap::{PcapReadError, PcapReader, PcapTsResolution};
use pcap_file::pcapng::Block;
use shaper_common::packet::{Bytes, EtherType, Framing};

use super::pcapng::{self, Blocks};

const GZIP: [u8; 2] = [0x1f, 0x8b];
const PCAPNG: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

/// No real frame is longer, so a record that claims to be is damage, and not a file cut short.
const BUFFER: usize = 4 << 20;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Unix time, which a pcapng file may leave out.
    pub time: Option<Duration>,
    pub framing: Framing,
    /// Its length on the wire.
    pub length: u32,
    pub data: &'a [u8],
}

/// Calls `each` for every frame. A file that ends in mid-frame is read up to there, with a warning.
pub fn read_capture(input: impl Read, mut each: impl FnMut(Record) -> Result<()>) -> Result<()> {
    let (mut magic, mut input) = peek(Box::new(input))?;
    if magic.starts_with(&GZIP) {
        (magic, input) = peek(Box::new(MultiGzDecoder::new(input)))?;
    }
    let (mut frames, mut unknown) = (0u64, BTreeSet::new());
    let mut take = |link: DataLink, time, length, data: &[u8]| {
        frames += 1;
        let framing = framing(link, data).unwrap_or_else(|| {
            if unknown.insert(u32::from(link)) {
                log::warn!(
                    "frames of link type {} ({link:?}) cannot be read, and count under link",
                    u32::from(link)
                );
            }
            Framing::Known { ether_type: EtherType::OTHER, length: 0 }
        });
        each(Record { time, framing, length, data })
    };
    let ending =
        if magic == PCAPNG { read_pcapng(input, &mut take)? } else { read_pcap(input, &mut take)? };
    match ending {
        Ending::Whole => {}
        Ending::Cut => log::warn!(
            "the capture is cut off (truncated) in frame {}; the results are those of the frames before it",
            frames + 1
        ),
        Ending::Damaged(error) => bail!(
            "the capture is damaged after frame {frames}: {error:#}; `editcap` can save the part before"
        ),
    }
    Ok(())
}

enum Ending {
    Whole,
    Cut,
    Damaged(Error),
}

type Input<'a> = Box<dyn Read + 'a>;
type Take<'a> = dyn FnMut(DataLink, Option<Duration>, u32, &[u8]) -> Result<()> + 'a;

fn peek(mut input: Input) -> Result<(Vec<u8>, Input)> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    Ok((magic.clone(), Box::new(Cursor::new(magic).chain(input))))
}

fn not_a_capture<E>(_: E) -> Error {
    anyhow!("this is not a pcap or pcapng file, plain or gzipped: make one with `tcpdump -w FILE`")
}

/// The reader reports a full buffer as it does the end of the file.
fn ending_at(mut rest: Input) -> Ending {
    match rest.read(&mut [0]) {
        Ok(1) => Ending::Damaged(anyhow!("a record claims to be over 4 MiB long")),
        _ => Ending::Cut,
    }
}

fn read_pcap(input: Input, take: &mut Take) -> Result<Ending> {
    let mut reader = PcapReader::with_capacity(input, BUFFER).map_err(not_a_capture)?;
    let header = reader.header();
    // The upper half of the link type may give the length of a checksum.
    let link = DataLink::from(u32::from(header.datalink) & 0xffff);
    let unit_ns = if header.ts_resolution == PcapTsResolution::MicroSecond { 1000 } else { 1 };
    while let Some(packet) = reader.next_raw_packet() {
        match packet {
            Ok(packet) => {
                let time = Duration::from_secs(packet.ts_sec.into())
                    + Duration::from_nanos(u64::from(packet.ts_frac) * unit_ns);
                take(link, Some(time), packet.orig_len, &packet.data)?;
            }
            Err(PcapReadError::Io(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                return Ok(ending_at(reader.into_inner()));
            }
            Err(error) => return Ok(Ending::Damaged(error.into())),
        }
    }
    Ok(Ending::Whole)
}

fn read_pcapng(input: Input, take: &mut Take) -> Result<Ending> {
    let mut blocks = Blocks::new(input, BUFFER);
    blocks.next().map_err(not_a_capture)?;
    loop {
        let (block, state) = match blocks.next() {
            Ok(Some(block)) => block,
            Ok(None) => return Ok(Ending::Whole),
            Err(error) if pcapng::is_cut(&error) => return Ok(Ending::Cut),
            Err(error) => return Ok(Ending::Damaged(error)),
        };
        let (interface, time, length, data) = match &block {
            Block::EnhancedPacket(packet) => {
                (packet.interface_id, Some(packet.timestamp), packet.original_len, &packet.data)
            }
            Block::Packet(packet) => (
                packet.interface_id.into(),
                Some(packet.timestamp),
                packet.original_len,
                &packet.data,
            ),
            Block::SimplePacket(packet) => (0, None, packet.original_len, &packet.data),
            _ => continue,
        };
        let Some(interface) = state.interfaces().get(interface as usize) else {
            return Ok(Ending::Damaged(anyhow!(
                "a frame names the interface {interface}, which the file does not describe"
            )));
        };
        take(interface.linktype, time, length, data)?;
    }
}

/// How a frame of this link type starts, if we know the type.
fn framing(link: DataLink, data: &[u8]) -> Option<Framing> {
    let named_at = |offset| data.read(offset).unwrap_or(EtherType::OTHER);
    let by_version = |offset: usize| match data.get(offset).map(|byte| byte >> 4) {
        Some(4) => EtherType::IPV4,
        Some(6) => EtherType::IPV6,
        _ => EtherType::OTHER,
    };
    let (ether_type, length) = match link {
        DataLink::ETHERNET => return Some(Framing::Ethernet),
        DataLink::LINUX_SLL => (named_at(14), 16),
        DataLink::LINUX_SLL2 => (named_at(0), 20),
        // 12 and 14 are raw IP as some systems' libpcap numbers it.
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 | DataLink::Unknown(12 | 14) => {
            (by_version(0), 0)
        }
        // The address family's number and byte order depend on the machine that captured.
        DataLink::NULL | DataLink::LOOP => (by_version(4), 4),
        _ => return None,
    };
    Some(Framing::Known { ether_type, length })
}
