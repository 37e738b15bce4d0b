//! Takes changes to an interface one at a time. The kernel frees the lock of a killed command.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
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
    _file: File,
}

/// The right to change an interface. Its holder's messages come out once it is free again.
pub struct ChangeLock {
    _lock: Lock,
    _messages: Hold,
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
        let lock = Self::take(link, "change", wait)?.context("the lock was refused")?;
        Ok(ChangeLock { _lock: lock, _messages: console::hold() })
    }

    /// The right to some other `job` on the interface, unless another command has it.
    pub fn try_for(link: &Link, job: &str) -> Result<Option<Self>> {
        Self::take(link, job, try_lock)
    }

    fn take(
        link: &Link,
        job: &str,
        lock: impl Fn(&File) -> std::io::Result<bool>,
    ) -> Result<Option<Self>> {
        let namespace = link.namespace()?;
        let path = PathBuf::from(format!("{FOLDER}/{namespace}-{}-{job}.lock", link.index));
        let failed = || format!("cannot lock {}: {FOLDER} must be writable", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(FOLDER).with_context(failed)?;
        loop {
            let file = File::create(&path).with_context(failed)?;
            if !lock(&file).with_context(failed)? {
                return Ok(None);
            }
            // The holder before us removed its file; a lock on that one would keep nobody out.
            if file.metadata()?.nlink() > 0 {
                return Ok(Some(Self { path, _file: file }));
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
