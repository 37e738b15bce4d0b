//! Runs the program of `--notify` for events. Nothing else waits for it.

use std::collections::VecDeque;
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{SIGKILL, killpg};
use nix::unistd::Pid;

use super::pacer::Pacer;
use crate::events::{Event, What};
use crate::policy::name_of;

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// Each run has the stage to itself for so long, which keeps a quick program's events in order.
const HEAD_START: Duration = Duration::from_millis(200);
const MOST_RUNNING: usize = 16;
const MOST_WAITING: usize = 1000;
/// So many bans are told at once, and then one a second.
const BANS_AT_ONCE: u32 = 10;

/// What has become of the events that were due to the program.
#[derive(Default)]
pub struct Tally {
    pub delivered: AtomicU64,
    pub failed: AtomicU64,
    pub skipped: AtomicU64,
}

pub struct Notifier {
    events: SyncSender<Vec<u8>>,
    tally: Arc<Tally>,
    bans: Pacer,
}

impl Notifier {
    pub fn start(program: PathBuf, tally: Arc<Tally>) -> Self {
        let (events, queue) = mpsc::sync_channel(MOST_WAITING);
        let runner =
            Runner { program, tally: tally.clone(), running: VecDeque::new(), complaint: None };
        std::thread::spawn(move || runner.run(&queue));
        Self { events, tally, bans: Pacer::new(BANS_AT_ONCE, Duration::from_secs(1)) }
    }

    /// A ban has `skipped`: how many before it were not told.
    pub fn tell(&mut self, event: &Event) {
        let skipped = match event.what {
            What::Limited { .. } | What::Changed { .. } => return,
            What::Banned { .. } => self.bans.admits().then(|| self.bans.take_skipped()),
            _ => Some(0),
        };
        let line = skipped.zip(serde_json::to_value(event).ok()).map(|(skipped, mut object)| {
            if skipped > 0 {
                object["skipped"] = skipped.into();
            }
            format!("{object}\n").into_bytes()
        });
        if line.is_none_or(|line| self.events.try_send(line).is_err()) {
            self.tally.skipped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

struct Runner {
    program: PathBuf,
    tally: Arc<Tally>,
    running: VecDeque<(Child, Instant)>,
    /// The latest, which is not repeated.
    complaint: Option<String>,
}

impl Runner {
    fn run(mut self, events: &Receiver<Vec<u8>>) {
        const STEP: Duration = Duration::from_millis(10);
        loop {
            self.reap();
            let is_young = |(_, start): &(_, Instant)| start.elapsed() < HEAD_START;
            if self.running.back().is_some_and(is_young) || self.running.len() == MOST_RUNNING {
                std::thread::sleep(STEP);
                continue;
            }
            match events.recv_timeout(HEAD_START) {
                Ok(line) => match self.spawn(&line) {
                    Ok(child) => self.running.push_back((child, Instant::now())),
                    Err(error) => self.note(Err(format!("cannot be run: {error:#}"))),
                },
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Its input is a file in memory, since writing to a pipe would wait for it to read.
    fn spawn(&self, line: &[u8]) -> Result<Child> {
        let mut input =
            std::fs::File::from(memfd_create("event", MFdFlags::MFD_CLOEXEC).context("no memory")?);
        input.write_all(line).and_then(|()| input.rewind())?;
        let mut command = Command::new(&self.program);
        // The store's URL may hold a password.
        command.env_remove("SHAPER_FLEET").stdin(input).stdout(Stdio::null());
        Ok(command.process_group(0).spawn()?)
    }

    fn reap(&mut self) {
        for (mut child, start) in std::mem::take(&mut self.running) {
            let is_late = start.elapsed() > TIME_LIMIT;
            match child.try_wait() {
                Ok(Some(status)) if status.success() => self.note(Ok(())),
                Ok(Some(_)) if is_late => {
                    self.note(Err(format!("was killed after {} s", TIME_LIMIT.as_secs())))
                }
                Ok(Some(status)) => self.note(Err(format!("has failed, with {status}"))),
                _ => {
                    if is_late {
                        let _ = killpg(Pid::from_raw(child.id() as i32), SIGKILL);
                    }
                    self.running.push_back((child, start));
                }
            }
        }
    }

    fn note(&mut self, outcome: Result<(), String>) {
        let count = if outcome.is_ok() { &self.tally.delivered } else { &self.tally.failed };
        count.fetch_add(1, Ordering::Relaxed);
        if let Some(complaint) =
            outcome.as_ref().err().filter(|&it| self.complaint.as_ref() != Some(it))
        {
            log::warn!("the --notify program {} {complaint}", name_of(&self.program));
        }
        self.complaint = outcome.err();
    }
}
