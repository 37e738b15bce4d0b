//! The thread in `serve` that takes each interface through its rounds.

use std::collections::BTreeMap;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;
use tokio::time::MissedTickBehavior;

use super::address::Address;
use super::exchange::{ROUND, Server};
use super::member::{KEPT_AFTER_STOP, Member, Unanswered};
use crate::kernel::Target;

pub struct Service {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Service {
    /// `interfaces` gives the names of those that are to be members now.
    pub fn start(
        address: Address,
        interfaces: impl Fn() -> Result<Vec<String>> + Send + 'static,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, mut stopped) = oneshot::channel();
        let run = async move || {
            let mut rounds = Rounds::new(address);
            let mut clock = tokio::time::interval(ROUND);
            clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    biased;
                    _ = &mut stopped => break,
                    _ = clock.tick() => rounds.run(None).await,
                }
                let joined = interfaces().and_then(|names| rounds.follow(&names));
                rounds.tell("joining", joined.err().map(|error| format!("{error:#}")));
            }
            rounds.run(Some(KEPT_AFTER_STOP)).await;
            rounds.members.values().for_each(Member::note_stop);
        };
        let thread = std::thread::spawn(move || {
            runtime.block_on(run());
            // A name that is still being looked up must not hold the exit up.
            runtime.shutdown_background();
        });
        Ok(Self { stop, thread })
    }

    /// Tells the store, if that answers. The members go on with equal shares.
    pub fn stop(self) {
        let _ = self.stop.send(());
        let _ = self.thread.join();
    }
}

struct Rounds {
    server: Server,
    members: BTreeMap<String, Member>,
    /// Those whose program is gone, and which have yet to give up their seats.
    departed: Vec<Member>,
    /// What was last said to be wrong with each job, so that it is said once.
    troubles: BTreeMap<&'static str, String>,
    is_connected: bool,
}

impl Rounds {
    fn new(address: Address) -> Self {
        Self {
            server: Server::new(address),
            members: BTreeMap::new(),
            departed: Vec::new(),
            troubles: BTreeMap::new(),
            is_connected: false,
        }
    }

    fn tell(&mut self, job: &'static str, trouble: Option<String>) {
        match trouble {
            Some(text) if self.troubles.get(job) != Some(&text) => {
                log::warn!("{text}");
                self.troubles.insert(job, text);
            }
            Some(_) => {}
            None => drop(self.troubles.remove(job)),
        }
    }

    /// Follows the interfaces as they are attached, upgraded and detached.
    fn follow(&mut self, names: &[String]) -> Result<()> {
        let gone = self.members.extract_if(.., |name, _| !names.contains(name));
        self.departed.extend(gone.map(|(_, member)| member));
        let mut follow = |name: &String| {
            let held = Target::find(name)?.map(|target| target.held()).transpose()?.flatten();
            let (link, known) = (held.map(|it| it.link), self.members.remove(name));
            let member = match (known, link) {
                (Some(known), Some(link)) if known.is_current(&link) => Some(known),
                (known, Some(link)) => {
                    // Its successor needs its lock, and takes its seat.
                    drop(known);
                    Member::join(&link)?
                }
                (known, _) => {
                    self.departed.extend(known);
                    None
                }
            };
            self.members.extend(member.map(|member| (name.clone(), member)));
            Ok(())
        };
        names.iter().map(&mut follow).fold(Ok(()), Result::and)
    }

    async fn run(&mut self, kept: Option<Duration>) {
        for mut member in std::mem::take(&mut self.departed) {
            // If this is not heard, the seat lapses as that of a dead member does.
            let _ = member.round(&mut self.server, Some(Duration::ZERO)).await;
        }
        let (mut unanswered, mut unreadable) = (None, None);
        for member in self.members.values_mut() {
            // One wait is enough to know.
            if unanswered.is_none() {
                match member.round(&mut self.server, kept).await {
                    Ok(outcome) => unanswered = outcome.err(),
                    Err(error) => {
                        member.note_failure();
                        unreadable = Some(format!("cannot report to the fleet: {error:#}"));
                    }
                }
            }
            if unanswered.is_some() {
                member.note_failure();
            }
        }
        let address = &self.server.address;
        let is_connected = unanswered.is_none() && unreadable.is_none() && !self.members.is_empty();
        if is_connected && !self.is_connected {
            log::info!("in the fleet {} at {address}", address.name);
        }
        self.is_connected = is_connected;
        let trouble = unanswered.map(|Unanswered(error)| {
            format!(
                "cannot use the fleet's store at {address} ({error}); until it answers, each total is an equal share among the members last seen, if any"
            )
        });
        self.tell("store", trouble);
        self.tell("maps", unreadable);
    }
}
