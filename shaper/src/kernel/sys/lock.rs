//! Takes changes to an interface one at a time. The kernel frees the lock of a killed command.

use std::cell::RefCell;
use std::fmt::Display;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::link::Link;
use super::process;
use crate::console::{self, Hold};

const FOLDER: &str = "/run/shaper";

/// How long one holder may keep a command waiting before that says so.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Lock {
    path: PathBuf,
    file: File,
}

/// The right to change an interface. Its holder's messages come out once it is free again.
pub struct ChangeLock {
    _lock: Rc<Lock>,
    _messages: Hold,
}

thread_local! {
    /// A change to one set may have to move another's programs aside.
    static OF_SETS: RefCell<Weak<Lock>> = const { RefCell::new(Weak::new()) };
}

fn path_of(key: &str, job: &str) -> Result<PathBuf> {
    Ok(format!("{FOLDER}/{}-{key}-{job}.lock", Link::namespace()?).into())
}

fn try_lock(file: &File) -> std::io::Result<bool> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(false),
        result => result.map(|()| true).map_err(Into::into),
    }
}

impl Lock {
    /// Waits for the right to change the interface.
    pub fn for_changes(link: &Link) -> Result<ChangeLock> {
        let lock = Self::wait_for(&link.index.to_string(), link)?;
        Ok(ChangeLock { _lock: lock.into(), _messages: console::hold() })
    }

    /// The same for every attachment that has several interfaces, since those come and go.
    pub fn for_sets() -> Result<ChangeLock> {
        let held = OF_SETS.with_borrow(Weak::upgrade);
        let lock =
            held.map_or_else(|| Self::wait_for("sets", &"a set of interfaces").map(Rc::new), Ok)?;
        OF_SETS.set(Rc::downgrade(&lock));
        Ok(ChangeLock { _lock: lock, _messages: console::hold() })
    }

    fn wait_for(key: &str, link: &dyn Display) -> Result<Self> {
        let wait = |file: &File| {
            let start = Instant::now();
            while start.elapsed() < PATIENCE {
                if try_lock(file)? {
                    return Ok(true);
                }
                std::thread::sleep(Duration::from_millis(2));
            }
            let holder = process::holder_of(file).unwrap_or_else(|| "another command".into());
            log::info!("waiting for {holder}, which is changing {link}");
            file.lock().map(|()| true)
        };
        Self::take(key, "change", wait)?.context("the lock was refused")
    }

    /// The right to some other `job` on the attachment with this key, unless another command has it.
    pub fn try_for(key: &str, job: &str) -> Result<Option<Self>> {
        Self::take(key, job, try_lock)
    }

    /// Leaves a text for [`Self::notice`].
    pub fn post(&self, text: &str) -> Result<()> {
        self.file.write_all_at(text.as_bytes(), 0)?;
        Ok(self.file.set_len(text.len() as u64)?)
    }

    /// What the holder of such a lock has posted; none if nobody holds it.
    pub fn notice(key: &str, job: &str) -> Result<Option<String>> {
        let Ok(file) = File::open(path_of(key, job)?) else { return Ok(None) };
        let is_held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        Ok(is_held.then(|| std::io::read_to_string(&file)).transpose()?)
    }

    fn take(
        key: &str,
        job: &str,
        lock: impl Fn(&File) -> std::io::Result<bool>,
    ) -> Result<Option<Self>> {
        let path = path_of(key, job)?;
        let failed = || format!("cannot lock {}: {FOLDER} must be writable", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(FOLDER).with_context(failed)?;
        loop {
            let file = File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(&path)
                .with_context(failed)?;
            if !lock(&file).with_context(failed)? {
                return Ok(None);
            }
            // The holder before us removed its file; a lock on that one would keep nobody out.
            if file.metadata()?.nlink() > 0 {
                return Ok(Some(Self { path, file }));
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
