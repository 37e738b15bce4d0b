//! `shaper serve`: metrics over HTTP, the threads that look after attachments, and one that makes them
//! members of a fleet.
//!
//! | Module | Job |
//! | --- | --- |
//! | `followed`, `files` | When a file is whole; a policy from the newest that go together |
//! | `watcher`, `herald`, `notify` | What happens on an attachment, and telling of it |
//! | `state` | What must outlast a reboot |
//! | `follower` | Keeping interfaces attached to the files |
//! | `keeper`, `crew` | One attachment's turn; the turns of all |
//! | [`post`] | How commands find the service |
//! | `http`, `metrics` | Prometheus |

mod crew;
mod files;
mod followed;
mod follower;
mod herald;
mod http;
mod keeper;
mod metrics;
mod notify;
mod pacer;
pub mod post;
mod site;
mod state;
mod watcher;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
pub use crew::Config;
use crew::Crew;
pub use follower::Settings;
pub use site::attached_interfaces;
use site::{Reloads, Site};
pub use state::{Usage, period_of, usage_of};
use tokio::signal::unix::{SignalKind, signal};

use crate::fleet::{Address, Service};

pub struct Options {
    pub interfaces: Vec<String>,
    pub config: Option<Config>,
    pub notify: Option<PathBuf>,
    pub listen: SocketAddr,
    pub metrics_rules: usize,
    pub fleet: Option<Address>,
}

/// Runs until it is told to stop. The limits stay on.
pub fn run(
    Options { interfaces, config, notify, listen, metrics_rules, fleet }: Options,
) -> Result<()> {
    let listener = TcpListener::bind(listen)
        .with_context(|| format!("cannot listen on {listen}; choose another with --listen"))?;
    let reloads = Mutex::new(config.is_some().then(Reloads::default));
    let site = Arc::new(Site { interfaces, metrics_rules, reloads, notifications: Arc::default() });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut hangup, mut interrupt, mut terminate) = (
            signal(SignalKind::hangup())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        let crew = Crew::start(site.clone(), config, notify)?;
        log::info!("serving http://{}/metrics", listener.local_addr()?);
        let members = site.clone();
        let fleet = fleet.map(|it| Service::start(it, move || members.interfaces())).transpose()?;
        let mut server = std::pin::pin!(http::serve(listener, site));
        let result = loop {
            tokio::select! {
                result = &mut server => break result,
                _ = hangup.recv() => crew.reload(),
                _ = interrupt.recv() => break Ok(()),
                _ = terminate.recv() => break Ok(()),
            }
        };
        fleet.into_iter().for_each(Service::stop);
        crew.stop();
        result
    })
}
