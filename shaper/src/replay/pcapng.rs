//! Splits a pcapng file into the blocks that a replay needs, without the options that it does not.
//!
//! Comments and names should be UTF-8, and pcap-file refuses a block in which one is not. Capture
//! tools write them in the machine's own encoding, so they are cut off before it sees them.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use pcap_file::Endianness;
use pcap_file::pcapng::blocks::block_common::RawBlock;
use pcap_file::pcapng::{Block, PcapNgState};

const SECTION: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const OLD_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const PACKET: u32 = 6;

/// The options `if_tsresol` and `if_tsoffset`.
const TIME_OPTIONS: [u16; 2] = [9, 14];

/// A block's type, its length, and its length again.
const FRAME: usize = 12;

pub struct Blocks<R> {
    input: BufReader<R>,
    longest: usize,
    bytes: Vec<u8>,
    state: PcapNgState,
}

impl<R: Read> Blocks<R> {
    pub fn new(input: R, longest: usize) -> Self {
        let input = BufReader::with_capacity(1 << 16, input);
        Self { input, longest, bytes: Vec::new(), state: PcapNgState::default() }
    }

    /// A file that ends within a block gives an error that [`is_cut`].
    pub fn next(&mut self) -> Result<Option<(Block<'_>, &PcapNgState)>> {
        let (type_, order) = loop {
            if self.input.fill_buf()?.is_empty() {
                return Ok(None);
            }
            let (type_, order) = self.read_block()?;
            if [SECTION, INTERFACE, OLD_PACKET, SIMPLE_PACKET, PACKET].contains(&type_) {
                break (type_, order);
            }
        };
        let body = &self.bytes[8..self.bytes.len() - 4];
        let too_short = "a block is shorter than what it holds";
        let before_options = match type_ {
            SECTION => 16,
            INTERFACE => 8,
            SIMPLE_PACKET => body.len(),
            _ => {
                let captured = word(body.get(12..16).context(too_short)?, order);
                20 + (captured as usize).next_multiple_of(4)
            }
        };
        let (fixed, options) = body.split_at_checked(before_options).context(too_short)?;
        let body: Cow<[u8]> = match type_ {
            INTERFACE => [fixed, &time_options(options, order)].concat().into(),
            _ => fixed.into(),
        };
        let length = (body.len() + FRAME) as u32;
        let block = RawBlock { type_, initial_len: length, body, trailer_len: length }
            .try_into_block(&self.state)?;
        self.state.update_from_block(&block);
        Ok(Some((block, &self.state)))
    }

    fn read_block(&mut self) -> Result<(u32, Endianness)> {
        self.bytes.resize(FRAME, 0);
        self.input.read_exact(&mut self.bytes)?;
        let type_ = word(&self.bytes, self.state.endianness());
        let order = match (type_, self.bytes[8]) {
            (SECTION, 0x1a) => Endianness::Big,
            (SECTION, _) => Endianness::Little,
            _ => self.state.endianness(),
        };
        let length = word(&self.bytes[4..], order) as usize;
        ensure!(length >= FRAME && length.is_multiple_of(4), "a block claims {length} bytes");
        self.bytes.resize(length.min(self.longest), 0);
        self.input.read_exact(&mut self.bytes[FRAME..])?;
        ensure!(length <= self.longest, "a record claims to be over 4 MiB long");
        ensure!(
            word(&self.bytes[length - 4..], order) as usize == length,
            "a block's two lengths differ"
        );
        Ok((type_, order))
    }
}

pub fn is_cut(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::UnexpectedEof)
}

fn word(bytes: &[u8], order: Endianness) -> u32 {
    let bytes = [bytes[0], bytes[1], bytes[2], bytes[3]];
    if order == Endianness::Big { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
}

fn time_options(mut options: &[u8], order: Endianness) -> Vec<u8> {
    let mut kept = Vec::new();
    while options.len() >= 4 {
        let halves = [(word(options, order) >> 16) as u16, word(options, order) as u16];
        let [code, length] = if order == Endianness::Big { halves } else { [halves[1], halves[0]] };
        let size = 4 + usize::from(length).next_multiple_of(4);
        let (option, rest) = options.split_at(size.min(options.len()));
        if TIME_OPTIONS.contains(&code) {
            kept.extend(option);
        }
        options = rest;
    }
    // The end of the options.
    kept.extend([0; 4]);
    kept
}
