//! Reads the program's events and samples, under a lease that lapses if the reader dies.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::{Context, Result};
use aya::maps::{Map, MapData, RingBuf};
use aya_log::EbpfLogger;
use nix::poll::{PollFd, PollFlags, poll};
use shaper_common::policy::Head;
use shaper_common::shared::Shared;
use shaper_common::time::Nanos;
use shaper_common::verdict::Sample;

use super::attachment::Attachment;
use super::attachment::NotAttached;
use super::store::maps;
use super::sys::clock;
use super::sys::lock::Lock;
use crate::policy::prefix::from_words;

const LEASE_NS: u64 = 2_000_000_000;
const WAIT_MS: u8 = 200;

/// One of the program's two streams.
pub trait Stream: Sized + AsFd {
    type Item;
    /// The command that reads it.
    const COMMAND: &str;
    fn open(attachment: &Attachment) -> Result<Self>;
    fn lease(head: &Head) -> &Shared<Nanos>;
    fn drain(&mut self) -> Vec<Self::Item>;
}

pub struct Listener<S: Stream> {
    pub attachment: Attachment,
    stream: S,
    _lock: Lock,
}

impl<S: Stream> Listener<S> {
    pub fn start(attachment: Attachment) -> Result<Self> {
        // Readers would share one position, and each miss what the other got.
        let busy = || {
            format!("another `shaper {}` is reading {}: stop it first", S::COMMAND, attachment.link)
        };
        let lock = Lock::try_for(&attachment.link, S::COMMAND)?.with_context(busy)?;
        let mut stream = S::open(&attachment)?;
        stream.drain();
        S::lease(attachment.store.head()).set(clock::now().plus(LEASE_NS));
        Ok(Self { attachment, stream, _lock: lock })
    }

    /// Waits a moment, and returns what has come. It follows the interface through upgrades.
    pub fn poll(&mut self) -> Result<Vec<S::Item>> {
        S::lease(self.attachment.store.head()).set(clock::now().plus(LEASE_NS));
        // A signal only cuts the wait short.
        let _ = poll(&mut [PollFd::new(self.stream.as_fd(), PollFlags::POLLIN)], WAIT_MS);
        std::thread::sleep(std::time::Duration::from_millis(20));
        let items = self.stream.drain();
        let link = &self.attachment.link;
        let latest = Attachment::find(link)?.ok_or_else(|| NotAttached(link.clone()))?;
        if latest.program_id != self.attachment.program_id {
            self.stream = S::open(&latest)?;
        }
        self.attachment = latest;
        Ok(items)
    }

    pub fn rule_name(&self, id: u32) -> &str {
        let mut rules = self.attachment.current().runtime.ids.rules.iter();
        rules.find(|(_, identity)| identity.id == id).map_or("(removed)", |(name, _)| name)
    }
}

impl<S: Stream> Drop for Listener<S> {
    fn drop(&mut self) {
        S::lease(self.attachment.store.head()).set(Nanos(0));
    }
}

pub struct Event {
    /// One of [`shaper_common::verdict::event`].
    pub kind: u32,
    pub rule: u32,
    pub address: IpAddr,
}

/// Turns aya-log's lines back into events.
struct Parser(Sender<Event>);

impl log::Log for Parser {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let numbers: Vec<u64> =
            record.args().to_string().split(' ').filter_map(|word| word.parse().ok()).collect();
        if let [kind, rule, is_ipv6, upper, lower] = numbers[..] {
            let words = [upper >> 32, upper, lower >> 32, lower].map(|word| word as u32);
            let _ = self.0.send(Event {
                kind: kind as u32,
                rule: rule as u32,
                address: from_words(words, is_ipv6 != 0),
            });
        }
    }

    fn flush(&self) {}
}

pub struct Events(EbpfLogger<Parser>, Receiver<Event>);

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Stream for Events {
    type Item = Event;
    const COMMAND: &str = "log";

    fn open(attachment: &Attachment) -> Result<Self> {
        let (sender, receiver) = channel();
        Ok(Self(
            EbpfLogger::init_from_id_with_logger(attachment.program_id, Parser(sender))?,
            receiver,
        ))
    }

    fn lease(head: &Head) -> &Shared<Nanos> {
        &head.log_lease
    }

    fn drain(&mut self) -> Vec<Event> {
        self.0.flush();
        self.1.try_iter().collect()
    }
}

pub struct Samples(RingBuf<MapData>);

impl AsFd for Samples {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Stream for Samples {
    type Item = Sample;
    const COMMAND: &str = "capture";

    fn open(attachment: &Attachment) -> Result<Self> {
        Ok(Self(Map::RingBuf(attachment.store.maps.duplicate(maps::SAMPLES)?).try_into()?))
    }

    fn lease(head: &Head) -> &Shared<Nanos> {
        &head.capture_lease
    }

    fn drain(&mut self) -> Vec<Sample> {
        std::iter::from_fn(|| self.0.next().map(|item| bytemuck::pod_read_unaligned(&item)))
            .collect()
    }
}
