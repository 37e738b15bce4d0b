//! Looks after one attachment, turn by turn.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::follower::Follower;
use super::herald::Herald;
use super::pacer::Chore;
use super::post::{Notice, Post};
use super::watcher::Watcher;
use crate::console::{self, Said};
use crate::events::What;
use crate::kernel::{Attachment, Target};

const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Keeper {
    pub word: String,
    watcher: Option<Watcher>,
    /// With `--config`.
    pub follower: Option<Follower>,
    post: Option<Post>,
    checking: Chore,
    /// When and why it last failed, unless it has done well since.
    pub failure: Option<(Instant, anyhow::Error)>,
    /// How often that was for a new reason.
    pub failures: u64,
    said: Said,
}

impl Keeper {
    pub fn new(word: String, follower: Option<Follower>) -> Self {
        let (checking, said) = (Chore::every(Duration::from_millis(250)), Said::default());
        Self {
            word,
            watcher: None,
            follower,
            post: None,
            checking,
            failure: None,
            failures: 0,
            said,
        }
    }

    /// With `has_news`, of interfaces or of files, it checks everything at once.
    pub fn tend(&mut self, herald: &mut Herald, has_news: bool, troubles: &[String]) {
        let is_waiting = self.failure.as_ref().is_some_and(|(at, _)| at.elapsed() < RETRY_AFTER);
        let (start, is_due) = (Instant::now(), has_news || self.checking.is_due());
        let watched = self.watch(herald, false);
        if !is_due {
            return;
        }
        let may_change = has_news || !is_waiting;
        let (checked, messages) = console::gather(|| self.check_patiently(herald, may_change));
        self.said.add(messages);
        match checked.and(watched) {
            Ok(()) if may_change => self.failure = None,
            Ok(()) => {}
            Err(error) => self.fail(herald, error),
        }
        if let (Some(post), Some(follower)) = (&mut self.post, &self.follower) {
            let failure = self.failure.iter().map(|(_, error)| format!("{error:#}"));
            let troubles = troubles.iter().cloned().chain(failure).collect();
            let _ = post.update(Notice { state: follower.memory.path().to_owned(), troubles });
        }
        self.checking.done(start);
    }

    fn fail(&mut self, herald: &mut Herald, error: anyhow::Error) {
        let text = format!("{error:#}");
        if self.failure.as_ref().is_none_or(|(_, known)| format!("{known:#}") != text) {
            log::error!("{text}; trying again every {} s", RETRY_AFTER.as_secs());
            self.failures += 1;
            herald.tell(
                &self.word,
                self.follower.as_ref().map(|_| What::ReloadFailed { error: text }),
                "",
            );
        }
        self.failure = Some((Instant::now(), error));
    }

    /// Takes in what has happened. The maps outlive their interface, with every change up to the last moment.
    pub fn watch(&mut self, herald: &mut Herald, is_last: bool) -> Result<()> {
        let Some(watcher) = &mut self.watcher else { return Ok(()) };
        let has_counted = watcher.look(herald, is_last)?;
        self.follower.as_mut().map_or(Ok(()), |it| it.memory.take_in(watcher, has_counted, is_last))
    }

    /// An interface that is deleted in the middle of a check fails that check, and not the next.
    fn check_patiently(&mut self, herald: &mut Herald, may_change: bool) -> Result<()> {
        const DELETION_TAKES: Duration = Duration::from_millis(50);
        for _ in 0..if self.failure.is_none() { 2 } else { 0 } {
            if self.check(herald, may_change).is_ok() {
                return Ok(());
            }
            std::thread::sleep(DELETION_TAKES);
        }
        self.check(herald, may_change)
    }

    fn check(&mut self, herald: &mut Herald, may_change: bool) -> Result<()> {
        self.find(herald)?;
        if !may_change {
            return Ok(());
        }
        self.take_post()?;
        let followed =
            self.follower.as_mut().map(|it| it.tend(&self.word, &mut self.watcher, herald));
        self.take_post()?;
        let ended = self.watcher.as_mut().map(|watcher| watcher.end_lapses(herald));
        let held = self.watcher.as_mut().zip(self.follower.as_mut()).and_then(|(watcher, it)| {
            let names = it.memory.over_quota(&watcher.attachment.store.state.current)?;
            Some(watcher.hold_to_quotas(herald, names))
        });
        followed.into_iter().chain(ended).chain(held).collect()
    }

    /// Follows the attachment through changes of its program, and notices when it is gone.
    fn find(&mut self, herald: &mut Herald) -> Result<()> {
        let held = Target::find(&self.word)?.map(|target| target.held()).transpose()?.flatten();
        let is_same = held.as_ref().zip(self.watcher.as_ref()).is_some_and(
            |(held, Watcher { attachment, .. })| {
                held.program_id() == Some(attachment.program_id)
                    && held.link.name == attachment.link.name
            },
        );
        if is_same {
            return Ok(());
        }
        // One of another release cannot be opened, and is about to be taken over.
        let found = held.and_then(|held| Attachment::find(&held.link).ok()?);
        match (found, &mut self.watcher) {
            (Some(found), Some(watcher)) if found.has_counters_of(&watcher.attachment)? => {
                watcher.attachment = found
            }
            (found, _) => {
                let _ = self.watch(herald, true);
                self.watcher = found.map(Watcher::new).transpose()?;
            }
        }
        Ok(())
    }

    fn take_post(&mut self) -> Result<()> {
        let key = self.watcher.as_ref().map(|watcher| watcher.attachment.key());
        if key.as_ref() != self.post.as_ref().map(|post| &post.key) {
            let follows_files = self.follower.is_some();
            // A command that is asking for the service holds the lock for a moment.
            let take = |key: &String| {
                (0..3).find_map(|_| Post::take(key.clone(), follows_files).transpose())
            };
            self.post = key.as_ref().and_then(take).transpose()?;
            ensure!(
                self.post.is_some() || key.is_none() || !follows_files,
                "another `shaper serve --config` has {}: stop it",
                self.word.escape_debug()
            );
        }
        Ok(())
    }
}
