//! One file that the service follows, and telling when a new version of it is whole.
//!
//! Looking at it again and again sees an edit in place, an editor's rename and Kubernetes' swap of a
//! symbolic link alike, on any file system.

use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::error::{invalid, require};
use crate::kernel::lease::has_writer;
use crate::policy::{decode, name_of, read_bytes};

/// A script may close a file between its parts, so one that is written in place must rest for so long.
pub const REST: Duration = Duration::from_millis(800);
/// How often a file that never rests is read for the lines that it has gained.
const GROWTH_EVERY: Duration = Duration::from_secs(1);
/// After so long a wait the file is a trouble, and after twice that it is taken as far as it has come.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
struct Signature {
    inode: u64,
    length: u64,
    changed: (i64, i64),
    /// Whether the last change was not to its contents, as a rename is not.
    is_moved: bool,
}

impl Signature {
    fn of(file: &Metadata) -> Self {
        let changed = (file.ctime(), file.ctime_nsec());
        let is_moved = changed != (file.mtime(), file.mtime_nsec());
        Self { inode: file.ino(), length: file.len(), changed, is_moved }
    }
}

pub struct Followed {
    path: PathBuf,
    is_policy: bool,
    /// The newest version that is whole, or why it cannot be read.
    pub text: Result<Arc<str>, String>,
    /// That of the version; the inner none is that of a missing file.
    taken: Option<Option<Signature>>,
    /// The latest, and since when the file has had it.
    seen: (Option<Signature>, Instant),
    /// Since when a version has been waited for, and when the file was last read for it.
    waiting: Option<(Instant, Instant)>,
}

impl Followed {
    /// With no `last_good` version to wait with, it takes what there is.
    pub fn new(path: &Path, is_policy: bool, last_good: Option<Arc<str>>) -> Self {
        let (file, now) = (path.metadata().ok(), Instant::now());
        let age = file.as_ref().map_or(Some(REST), |it| it.modified().ok()?.elapsed().ok());
        let seen = (file.as_ref().map(Signature::of), now - age.unwrap_or(REST).min(REST));
        let (is_first, text) = (last_good.is_none(), Ok(last_good.unwrap_or_default()));
        let mut followed =
            Self { path: path.to_owned(), is_policy, text, taken: None, seen, waiting: None };
        followed.look(is_first);
        followed
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    pub fn trouble(&self) -> Option<String> {
        let is_stuck = self.waiting.is_some_and(|(since, _)| since.elapsed() > PATIENCE);
        is_stuck.then(|| {
            format!(
                "{} is still being written: write it under another name, and rename it",
                name_of(&self.path)
            )
        })
    }

    /// Says whether there is a new version.
    pub fn look(&mut self, is_forced: bool) -> bool {
        let (signature, now) =
            (self.path.metadata().ok().as_ref().map(Signature::of), Instant::now());
        if signature != self.seen.0 {
            self.seen = (signature, now);
        }
        if self.taken == Some(signature) && !is_forced {
            self.waiting = None;
            return false;
        }
        let (since, tried) = *self.waiting.get_or_insert((now, now));
        let (has_rested, is_due) =
            (is_forced || self.has_rested(), is_forced || tried.elapsed() >= GROWTH_EVERY);
        if !has_rested && !is_due {
            return false;
        }
        let is_overdue = since.elapsed() > 2 * PATIENCE;
        let text = match self.read(has_rested, is_due, (is_forced, is_overdue)) {
            Ok(None) => {
                self.waiting = Some((since, if is_due { now } else { tried }));
                return false;
            }
            Ok(Some(text)) => Ok(text.into()),
            Err(error) => {
                self.taken = Some(signature);
                Err(format!("{error:#}"))
            }
        };
        self.waiting = None;
        std::mem::replace(&mut self.text, text) != self.text
    }

    fn has_rested(&self) -> bool {
        let is_whole = self.seen.0.zip(self.taken.flatten()).is_some_and(|(new, old)| {
            // An editor saves a policy in one go, and a script that has begun one has left it shorter.
            (new.inode != old.inode && new.is_moved) || (self.is_policy && new.length >= old.length)
        });
        is_whole || self.seen.1.elapsed() >= REST
    }

    fn read(
        &mut self,
        has_rested: bool,
        is_due: bool,
        (is_forced, is_overdue): (bool, bool),
    ) -> Result<Option<String>> {
        let name = name_of(&self.path);
        // Opening a FIFO would otherwise wait for its writer.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path);
        let file = file.map_err(|error| invalid!("cannot read {name}: {error}"))?;
        require!(
            file.metadata()?.is_file(),
            "{name} is not a plain file, and so cannot be followed: save it as one"
        );
        let is_open = has_writer(&file);
        if is_open && !is_due {
            return Ok(None);
        }
        let bytes = read_bytes(&file, &name)?;
        let is_unchanged = Some(Signature::of(&file.metadata()?)) == self.seen.0;
        if has_rested && is_unchanged && !is_open {
            self.taken = Some(self.seen.0);
            return decode(bytes, &name).map(Some);
        }
        let Ok(mut text) = decode(bytes, &name) else { return Ok(None) };
        text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
        let has_grown =
            self.text.as_ref().is_ok_and(|old| !old.is_empty() && text.starts_with(&**old));
        Ok((is_forced || (!self.is_policy && (has_grown || (is_overdue && !is_open))))
            .then_some(text))
    }
}
