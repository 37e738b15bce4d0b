//! One attachment's folder of state. A thread writes it, so that a slow or full disk holds nothing up.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, BufWriter, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::format::{FORMAT, Part, Saved};
use crate::policy::name_of;

const RETRY_AFTER: Duration = Duration::from_secs(1);

type Job = (&'static str, Box<dyn Fn(&mut BufWriter<File>) -> io::Result<()> + Send>);

pub struct Folder {
    pub path: PathBuf,
    /// Whether all that was handed over could be written.
    pub is_saved: Arc<AtomicBool>,
    writer: Option<(Sender<Job>, JoinHandle<()>)>,
}

/// Reads a part; none if it was never written.
pub fn read<T: Part>(folder: &Path) -> Result<Option<Saved<T>>> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let bytes = match fs::read(folder.join(T::FILE)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        bytes => bytes?,
    };
    let Version { format } = serde_json::from_slice(&bytes)?;
    ensure!(format <= FORMAT, "it is in format {format}, from a later release");
    Ok(Some(serde_json::from_slice(&bytes)?))
}

/// Opens a folder, unless another service has it.
fn claim(path: &Path) -> io::Result<Option<File>> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let folder = File::open(path)?;
    match folder.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => Ok(locked.map(|()| Some(folder))?),
    }
}

impl Folder {
    /// If it is not there yet, it takes over the first of the `former` ones that no service has.
    pub fn open(path: PathBuf, former: impl FnOnce() -> Vec<PathBuf>) -> Result<Self> {
        let is_taken_over = |old: &PathBuf| {
            old.exists()
                && claim(old).is_ok_and(|it| it.is_some() && fs::rename(old, &path).is_ok())
        };
        if !path.exists()
            && let Some(old) = former().into_iter().find(is_taken_over)
        {
            log::info!("going on with the state from {}", name_of(&old));
        }
        let claimed = match claim(&path) {
            Ok(None) => bail!(
                "another `shaper serve` keeps its state in {}: stop it, or give this one another --state",
                name_of(&path)
            ),
            claimed => claimed.ok().flatten(),
        };
        let (is_saved, (jobs, queue)) = (Arc::new(AtomicBool::new(true)), mpsc::channel());
        let writer = Writer { path: path.clone(), claimed, is_saved: is_saved.clone() };
        Ok(Self {
            path,
            is_saved,
            writer: Some((jobs, std::thread::spawn(move || writer.run(&queue)))),
        })
    }

    /// A file that cannot be read is set aside, and counts as never written.
    pub fn load<T: Part>(&self) -> Saved<T> {
        let set_aside = |error: anyhow::Error| {
            let file = self.path.join(T::FILE);
            let aside = file.with_extension("unread");
            let _ = fs::rename(&file, &aside);
            log::error!(
                "cannot read {} ({error:#}): going on without it, and keeping it as {}",
                name_of(&file),
                name_of(&aside)
            );
            None
        };
        read(&self.path).unwrap_or_else(set_aside).unwrap_or_default()
    }

    pub fn save<T: Part>(&self, saved: &Saved<T>) {
        let saved = saved.clone();
        let job: Job = (T::FILE, Box::new(move |file| Ok(serde_json::to_writer(file, &saved)?)));
        if let Some((jobs, _)) = &self.writer {
            let _ = jobs.send(job);
        }
    }
}

/// Waits for what is left to be written.
impl Drop for Folder {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.writer.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

struct Writer {
    path: PathBuf,
    claimed: Option<File>,
    is_saved: Arc<AtomicBool>,
}

impl Writer {
    /// Only the newest version of each file is written, in the order of their names.
    fn run(mut self, jobs: &Receiver<Job>) {
        let mut unwritten = BTreeMap::new();
        loop {
            let next = jobs.recv_timeout(RETRY_AFTER);
            let is_last = matches!(next, Err(RecvTimeoutError::Disconnected));
            unwritten.extend(next.into_iter().chain(jobs.try_iter()));
            let mut failure = None;
            unwritten.retain(|name, write| {
                self.replace(name, &*write).map_err(|it| failure = Some(it)).is_err()
            });
            match (self.is_saved.swap(failure.is_none(), Ordering::Relaxed), failure) {
                (true, Some(error)) => log::error!(
                    "cannot save the state in {} ({error}): the limits hold, but a reboot would lose the latest changes",
                    name_of(&self.path)
                ),
                (false, None) => log::info!("the state in {} is saved again", name_of(&self.path)),
                _ => {}
            }
            if is_last {
                return;
            }
        }
    }

    /// A power cut leaves the old file or the new one.
    fn replace(
        &mut self,
        name: &str,
        write: impl Fn(&mut BufWriter<File>) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.claimed.is_none() || !self.path.exists() {
            self.claimed = claim(&self.path)?;
        }
        let folder =
            self.claimed.as_ref().ok_or_else(|| io::Error::other("another service has it"))?;
        let (path, draft) = (self.path.join(name), self.path.join("draft"));
        let _ = fs::remove_file(&draft);
        let mut file =
            BufWriter::new(File::options().write(true).create_new(true).mode(0o600).open(&draft)?);
        let written = write(&mut file).and_then(|()| file.into_inner()?.sync_all());
        written
            .and_then(|()| fs::rename(&draft, path))
            .inspect_err(|_| drop(fs::remove_file(&draft)))?;
        folder.sync_all()
    }
}
