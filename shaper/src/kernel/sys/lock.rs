//! Takes changes to an interface one at a time. The kernel frees the lock of a killed command.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::link::Link;

const FOLDER: &str = "/run/shaper";

pub struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    /// Waits for the right to change the interface.
    pub fn for_changes(link: &Link) -> Result<Self> {
        Self::take(link, "change", |file| file.lock().map(|()| true))?
            .context("the lock was refused")
    }

    /// The right to some other `job` on the interface, unless another command has it.
    pub fn try_for(link: &Link, job: &str) -> Result<Option<Self>> {
        Self::take(link, job, |file| match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(false),
            result => result.map(|()| true).map_err(Into::into),
        })
    }

    fn take(
        link: &Link,
        job: &str,
        lock: impl Fn(&File) -> std::io::Result<bool>,
    ) -> Result<Option<Self>> {
        let namespace = fs::metadata("/proc/thread-self/ns/net")?.ino();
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
