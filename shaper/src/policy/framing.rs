//! `framing`: what a line counts of each frame.

use anyhow::Result;
use clap::ValueEnum;
use shaper_common::abi::LineFraming;

use crate::error::{invalid, quoted, suggestion};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Framing {
    /// The frame as the interface has it.
    #[default]
    Link,
    Ip,
    Ethernet,
    Docsis,
    Pppoe,
}

impl Framing {
    const NAMES: [&str; 5] = ["link", "ip", "ethernet", "docsis", "pppoe"];

    pub const fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        Self::from_str(text, true).map_err(|_| {
            invalid!("unknown framing {}: {}", quoted(text), suggestion(text, &Self::NAMES))
        })
    }

    /// None where it does not start from the IP packet.
    pub fn on_the_line(self) -> Option<LineFraming> {
        // A header and a checksum, and the least that they may enclose.
        const FRAME: LineFraming = LineFraming { overhead: 18, least: 64 };
        const PREAMBLE_AND_GAP: u32 = 20;
        const PPPOE: u32 = 8;
        let on_wire = LineFraming {
            overhead: FRAME.overhead + PREAMBLE_AND_GAP,
            least: FRAME.least + PREAMBLE_AND_GAP,
        };
        Some(match self {
            Self::Link => return None,
            Self::Ip => LineFraming { overhead: 0, least: 1 },
            Self::Ethernet => on_wire,
            Self::Docsis => FRAME,
            Self::Pppoe => LineFraming { overhead: on_wire.overhead + PPPOE, ..on_wire },
        })
    }
}
