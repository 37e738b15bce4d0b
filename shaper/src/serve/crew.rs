//! The thread that looks after every attachment, and the one that follows the files.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use super::files::{Files, Reload};
use super::follower::{Follower, Settings};
use super::herald::Herald;
use super::keeper::Keeper;
use super::notify::Notifier;
use super::pacer::Chore;
use super::site::{Reloads, Site, attached_interfaces};
use super::state::Memory;
use crate::error::{Invalid, invalid};
use crate::events::What;
use crate::kernel::LinkMonitor;

/// So often that no two commands fall between two looks.
const TURN: Duration = Duration::from_millis(20);
const FILES_EVERY: Duration = Duration::from_millis(50);

/// What `--config` brings.
pub struct Config {
    pub path: PathBuf,
    /// Where each attachment has a folder.
    pub state: PathBuf,
    pub settings: Settings,
}

enum Message {
    Reloaded(Reload),
    Stop,
}

pub struct Crew {
    messages: Sender<Message>,
    hangups: Sender<()>,
    thread: JoinHandle<()>,
}

impl Crew {
    /// It returns once the limits are on, so that a server that answers is one whose limits are.
    pub fn start(site: Arc<Site>, config: Option<Config>, notify: Option<PathBuf>) -> Result<Self> {
        let ((messages, inbox), (hangups, told)) = (mpsc::channel(), mpsc::channel());
        let ((ready, is_ready), reloads) = (mpsc::channel(), messages.clone());
        let thread = std::thread::spawn(move || match Rounds::start(site, config, notify) {
            Ok((rounds, files)) => {
                files.map(|files| std::thread::spawn(move || follow(files, &told, &reloads)));
                let _ = ready.send(Ok(()));
                rounds.run(&inbox);
            }
            Err(error) => drop(ready.send(Err(error))),
        });
        is_ready.recv()?.map(|()| Self { messages, hangups, thread })
    }

    pub fn reload(&self) {
        let _ = self.hangups.send(());
    }

    /// Returns once the state is saved.
    pub fn stop(self) {
        let _ = self.messages.send(Message::Stop);
        let _ = self.thread.join();
    }
}

/// A file on a server that hangs holds up only this.
fn follow(mut files: Files, hangups: &Receiver<()>, reloads: &Sender<Message>) {
    while let signal @ (Ok(()) | Err(RecvTimeoutError::Timeout)) = hangups.recv_timeout(FILES_EVERY)
    {
        let _ = files.look(signal.is_ok()).map(|reload| reloads.send(Message::Reloaded(reload)));
    }
}

struct Rounds {
    site: Arc<Site>,
    keepers: Vec<Keeper>,
    herald: Herald,
    links: LinkMonitor,
    /// Finding the attachments, where none was named.
    listing: Chore,
    troubles: Vec<String>,
    refusals: u64,
}

impl Rounds {
    fn start(
        site: Arc<Site>,
        config: Option<Config>,
        notify: Option<PathBuf>,
    ) -> Result<(Self, Option<Files>)> {
        let herald =
            Herald::new(notify.map(|program| Notifier::start(program, site.notifications.clone())));
        let (links, listing) = (LinkMonitor::start()?, Chore::every(Duration::from_millis(500)));
        let mut rounds = Self {
            site,
            keepers: Vec::new(),
            herald,
            links,
            listing,
            troubles: Vec::new(),
            refusals: 0,
        };
        let files = config.map(|config| rounds.start_following(config)).transpose()?;
        rounds.turn(true);
        for Keeper { follower, failure, .. } in &mut rounds.keepers {
            let is_first = follower.as_ref().is_some_and(|it| !it.has_policy());
            if let Some((_, error)) =
                failure.take_if(|(_, error)| is_first && error.is::<Invalid>())
            {
                return Err(error);
            }
        }
        Ok((rounds, files))
    }

    fn start_following(&mut self, Config { path, state, settings }: Config) -> Result<Files> {
        let words = self.site.interfaces.clone();
        let memories = words
            .iter()
            .map(|word| Memory::open(&state, word, &path))
            .collect::<Result<Vec<_>>>()?;
        let newest =
            memories.iter().filter_map(Memory::files).max_by_key(|(saved_at, _)| *saved_at);
        let mut files = Files::new(path, newest.map(|(_, texts)| texts));
        let (stored, troubles) = (files.edition.clone(), files.look_first());
        let wanted = files.edition.clone().ok_or_else(|| invalid!("{}", troubles.join("; ")))?;
        for (word, memory) in words.into_iter().zip(memories) {
            let follower = Follower::new(settings, memory, wanted.clone(), stored.clone());
            self.keepers.push(Keeper::new(word, Some(follower)));
        }
        self.note(Reload { edition: None, troubles });
        Ok(files)
    }

    fn run(mut self, inbox: &Receiver<Message>) {
        loop {
            match inbox.recv_timeout(TURN) {
                Ok(Message::Reloaded(reload)) => {
                    self.note(reload);
                    self.turn(true);
                }
                Err(RecvTimeoutError::Timeout) => self.turn(false),
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.keepers.iter_mut().for_each(|keeper| drop(keeper.watch(&mut self.herald, true)));
    }

    fn note(&mut self, Reload { edition, troubles }: Reload) {
        for error in troubles.iter().filter(|it| !self.troubles.contains(it)) {
            log::error!("{error}; the last good policy stays in force");
            self.refusals += 1;
            for keeper in &self.keepers {
                self.herald.tell(&keeper.word, [What::ReloadFailed { error: error.clone() }], "");
            }
        }
        if troubles.is_empty() && !self.troubles.is_empty() {
            log::info!("the policy's files are good again");
        }
        self.troubles = troubles;
        for follower in self.keepers.iter_mut().filter_map(|it| it.follower.as_mut()) {
            edition.iter().for_each(|edition| follower.wanted = edition.clone());
        }
    }

    fn turn(&mut self, is_reload: bool) {
        let has_news = self.links.has_news() || is_reload;
        if self.keepers.iter().all(|it| it.follower.is_none()) && self.listing.is_due() {
            self.list();
        }
        for keeper in &mut self.keepers {
            keeper.tend(&mut self.herald, has_news, &self.troubles);
        }
        let followers = || self.keepers.iter().filter_map(|it| it.follower.as_ref());
        if let Some(reloads) = self.site.reloads().as_mut() {
            let is_current =
                self.troubles.is_empty() && self.keepers.iter().all(|it| it.failure.is_none());
            let is_success = is_current && (is_reload || !reloads.is_current);
            let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            *reloads = Reloads {
                is_current: is_current && followers().all(|it| it.refusal().is_none()),
                failures: self.refusals + self.keepers.iter().map(|it| it.failures).sum::<u64>(),
                last_success_seconds: if is_success { now() } else { reloads.last_success_seconds },
                is_saved: followers().all(|it| it.memory.is_saved()),
            };
        }
    }

    /// Without `--config`: a keeper for each that was named, or else for each that is attached.
    fn list(&mut self) {
        let (start, named) = (Instant::now(), &self.site.interfaces);
        let Ok(mut words) =
            (if named.is_empty() { attached_interfaces() } else { Ok(named.clone()) })
        else {
            return;
        };
        self.keepers.retain(|keeper| words.contains(&keeper.word));
        words.retain(|word| self.keepers.iter().all(|keeper| keeper.word != *word));
        self.keepers.extend(words.into_iter().map(|word| Keeper::new(word, None)));
        self.listing.done(start);
    }
}
