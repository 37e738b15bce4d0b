use std::borrow::Cow;
use std::fs::{self, File, Permissions};
use std::io::{Write, stdout};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use nix::unistd::geteuid;
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use shaper_common::abi::{SAMPLE_BYTES, Sample, Verdict};

use super::flags::Interface;
use crate::console::Interrupt;
use crate::kernel::listen::{Listener, Samples};
use crate::kernel::{Attachment, clock};
use crate::policy::{counted, is_plain, name_of};

/// Sample dropped frames to a pcapng file, each with its rule and reason as a comment
#[derive(Args)]
pub struct Capture {
    #[command(flatten)]
    interface: Interface,
    /// The file to write; - for standard output
    #[arg(short, long, value_name = "FILE")]
    write: PathBuf,
    /// Stop after this many frames
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
}

impl Capture {
    pub fn run(self) -> Result<()> {
        let interrupt = Interrupt::catch()?;
        let mut listener = Listener::<Samples>::start(Attachment::open(&self.interface.name)?)?;
        let name = if self.write == *"-" { "standard output".into() } else { name_of(&self.write) };
        let mut output = Output {
            file: self.open().with_context(|| format!("cannot create {name}"))?,
            length: 0,
        };

        let link = &listener.attachment.link;
        let members = listener.attachment.members()?.links();
        ensure!(
            members.iter().all(|it| it.has_ethernet_header == link.has_ethernet_header),
            "only some interfaces of {} have an Ethernet header, and one capture cannot tell their frames apart: use tcpdump",
            listener.attachment
        );
        let linktype = if link.has_ethernet_header { DataLink::ETHERNET } else { DataLink::RAW };
        let options = vec![InterfaceDescriptionOption::IfName(listener.attachment.name().into())];
        let mut blocks = PcapNgWriter::new(Vec::new())?;
        blocks.write_pcapng_block(InterfaceDescriptionBlock {
            linktype,
            snaplen: SAMPLE_BYTES as u32,
            options,
        })?;
        output.append(blocks.get_mut()).with_context(|| format!("cannot write to {name}"))?;
        log::info!("sampling the frames dropped on {}; Ctrl-C stops", listener.attachment);

        let (most, mut written) = (self.count.unwrap_or(u64::MAX) as usize, 0);
        while written < most
            && let Some(samples) = listener.poll(interrupt.has_come())?
        {
            for sample in samples.iter().take(most - written) {
                blocks.write_pcapng_block(block(sample, listener.rule_name(sample.rule)))?;
                output.append(blocks.get_mut()).with_context(|| {
                    format!("cannot write more than {written} frames to {name}")
                })?;
                written += 1;
            }
        }
        log::info!("wrote {} to {name}", counted(written, "frame", "frames"));
        Ok(())
    }

    /// Frames hold other people's data, so only the owner may read the file.
    fn open(&self) -> std::io::Result<File> {
        if self.write == *"-" {
            return Ok(stdout().as_fd().try_clone_to_owned()?.into());
        }
        // Whoever has the old file open, or another link to it, must not see the new frames.
        if self.write.symlink_metadata().is_ok_and(|old| old.is_file()) {
            let _ = fs::remove_file(&self.write);
        }
        let mut options = File::options();
        let file =
            options.write(true).create(true).truncate(false).mode(0o600).open(&self.write)?;
        // It may be an old one still, behind a symbolic link or a mount. A pipe or a device is let be.
        let (found, owner) = (file.metadata()?, geteuid().as_raw());
        if found.is_file() && (found.uid() != owner || found.mode() & 0o077 != 0) {
            fchown(&file, Some(owner), None)?;
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
        if found.is_file() {
            file.set_len(0)?;
        }
        Ok(file)
    }
}

fn block<'a>(sample: &'a Sample, rule: &str) -> EnhancedPacketBlock<'a> {
    let reason =
        Verdict::REASONS.get(sample.reason as usize).map_or("unknown", |reason| reason.name());
    let direction = if sample.is_outgoing == 0 { "" } else { " direction=out" };
    let rule = if is_plain(rule) { rule.to_owned() } else { format!("{rule:?}") };
    EnhancedPacketBlock {
        interface_id: 0,
        timestamp: Duration::from_nanos(sample.time.0 + clock::clocks().unix_offset_ns),
        original_len: sample.length,
        data: Cow::Borrowed(&sample.data[..SAMPLE_BYTES.min(sample.captured as usize)]),
        options: vec![EnhancedPacketOption::Common(CommonOption::Comment(
            format!("rule={rule} reason={reason}{direction}").into(),
        ))],
    }
}

/// A file that ends with a whole block, even if the disk fills up.
struct Output {
    file: File,
    length: u64,
}

impl Output {
    fn append(&mut self, blocks: &mut Vec<u8>) -> std::io::Result<()> {
        self.file.write_all(blocks).inspect_err(|_| drop(self.file.set_len(self.length)))?;
        self.length += blocks.len() as u64;
        blocks.clear();
        Ok(())
    }
}
