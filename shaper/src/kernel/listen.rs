//! Reads the program's events and samples, under a lease that lapses if the reader dies.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::maps::{Map, MapData, RingBuf};
use aya_log::EbpfLogger;
use nix::poll::{PollFd, PollFlags, poll};
use shaper_common::abi::{Head, Nanos, Notice, RuleId, Sample, Shared};

use super::attachment::Attachment;
use super::store::maps;
use super::sys::clock;
use super::sys::lock::Lock;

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
    has_ended: bool,
    _lock: Lock,
}

impl<S: Stream> Listener<S> {
    pub fn start(attachment: Attachment) -> Result<Self> {
        // Readers would share one position, and each miss what the other got.
        let busy =
            || format!("another `shaper {}` is reading {}: stop it first", S::COMMAND, attachment);
        let lock = Lock::try_for(&attachment.key(), S::COMMAND)?.with_context(busy)?;
        let mut stream = S::open(&attachment)?;
        stream.drain();
        S::lease(attachment.store.head()).set(clock::now().plus(LEASE_NS));
        // Or a CPU that has had a frame in this tick would not know of the lease until the next.
        attachment.store.empty_tick_caches();
        Ok(Self { attachment, stream, has_ended: false, _lock: lock })
    }

    /// Waits a moment, and returns what has come. It follows the interface through upgrades.
    /// Once it `must_end`, it returns what is left, and after that `None`.
    pub fn poll(&mut self, must_end: bool) -> Result<Option<Vec<S::Item>>> {
        if must_end {
            let had_ended = std::mem::replace(&mut self.has_ended, true);
            return Ok((!had_ended).then(|| self.stream.drain()));
        }
        S::lease(self.attachment.store.head()).set(clock::now().plus(LEASE_NS));
        // A signal only cuts the wait short.
        let _ = poll(&mut [PollFd::new(self.stream.as_fd(), PollFlags::POLLIN)], WAIT_MS);
        std::thread::sleep(std::time::Duration::from_millis(20));
        let items = self.stream.drain();
        let latest = self.attachment.reopen()?;
        if latest.program_id != self.attachment.program_id {
            self.stream = S::open(&latest)?;
        }
        self.attachment = latest;
        Ok(Some(items))
    }

    pub fn rule_name(&self, id: RuleId) -> &str {
        let mut rules = self.attachment.current().runtime.ids.rules.iter();
        rules.find(|(_, identity)| identity.id() == id).map_or("(removed)", |(name, _)| name)
    }
}

impl<S: Stream> Drop for Listener<S> {
    fn drop(&mut self) {
        S::lease(self.attachment.store.head()).set(Nanos(0));
    }
}

/// The program's notices, and its warnings, which go straight to the console.
pub struct Notices(RingBuf<MapData>, EbpfLogger<&'static dyn log::Log>);

impl AsFd for Notices {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Stream for Notices {
    type Item = Notice;
    const COMMAND: &str = "log";

    fn open(attachment: &Attachment) -> Result<Self> {
        Ok(Self(ring(attachment, maps::NOTICES)?, EbpfLogger::init_from_id(attachment.program_id)?))
    }

    fn lease(head: &Head) -> &Shared<Nanos> {
        &head.log_lease
    }

    fn drain(&mut self) -> Vec<Notice> {
        self.1.flush();
        drain(&mut self.0)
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
        ring(attachment, maps::SAMPLES).map(Self)
    }

    fn lease(head: &Head) -> &Shared<Nanos> {
        &head.capture_lease
    }

    fn drain(&mut self) -> Vec<Sample> {
        drain(&mut self.0)
    }
}

fn ring(attachment: &Attachment, name: &str) -> Result<RingBuf<MapData>> {
    Ok(Map::RingBuf(attachment.store.maps.duplicate(name)?).try_into()?)
}

fn drain<T: bytemuck::Pod>(ring: &mut RingBuf<MapData>) -> Vec<T> {
    std::iter::from_fn(|| ring.next().map(|item| bytemuck::pod_read_unaligned(&item))).collect()
}
