//! How commands find the service of an attachment: it holds a lock, and posts a notice there.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::kernel::{Attachment, Lock};

/// The jobs of one with `--config`, and of one without.
const FOLLOWING: &str = "files";
const WATCHING: &str = "watch";

/// What a service with `--config` tells.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// The folder with the attachment's state.
    pub state: PathBuf,
    /// Why its files are not in force as they are.
    pub troubles: Vec<String>,
}

pub struct Post {
    lock: Lock,
    pub key: String,
    posted: Notice,
}

impl Post {
    /// None if another service has it.
    pub fn take(key: String, follows_files: bool) -> Result<Option<Self>> {
        let lock = Lock::try_for(&key, if follows_files { FOLLOWING } else { WATCHING })?;
        Ok(lock.map(|lock| Self { lock, key, posted: Notice::default() }))
    }

    pub fn update(&mut self, notice: Notice) -> Result<()> {
        if notice != self.posted {
            self.lock.post(&serde_json::to_string(&notice)?)?;
            self.posted = notice;
        }
        Ok(())
    }
}

/// None unless a service follows files for the attachment.
pub fn notice_of(attachment: &Attachment) -> Result<Option<Notice>> {
    // It may be read just as it is being written.
    Ok(Lock::notice(&attachment.key(), FOLLOWING)?
        .map(|text| serde_json::from_str(&text).unwrap_or_default()))
}

pub fn is_served(attachment: &Attachment) -> Result<bool> {
    Ok(notice_of(attachment)?.is_some() || Lock::notice(&attachment.key(), WATCHING)?.is_some())
}
