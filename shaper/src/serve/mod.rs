//! `shaper serve`: metrics over HTTP, and a thread that keeps interfaces attached to a policy file.

mod http;
mod keeper;
mod metrics;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use anyhow::{Context, Result};
pub use keeper::Keeper;
use tokio::signal::unix::{SignalKind, signal};

use crate::kernel::Presence;
use crate::kernel::link::Link;

/// How the following of a policy file is going.
#[derive(Clone, Copy, Default)]
struct Reloads {
    /// Whether the file, as it is now, is in force on every interface that exists.
    is_current: bool,
    failures: u64,
    /// Unix time.
    last_success_seconds: u64,
}

/// What the server and the keeper share.
struct Site {
    /// None stands for all that are attached.
    interfaces: Vec<String>,
    reloads: Mutex<Option<Reloads>>,
}

impl Site {
    fn reloads(&self) -> std::sync::MutexGuard<'_, Option<Reloads>> {
        self.reloads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn interfaces(&self) -> Result<Vec<String>> {
        if self.interfaces.is_empty() { attached_interfaces() } else { Ok(self.interfaces.clone()) }
    }
}

pub fn attached_interfaces() -> Result<Vec<String>> {
    let is_attached =
        |link: &Link| Presence::on(link).is_ok_and(|presence| presence.program_id().is_some());
    Ok(Link::all()?.into_iter().filter(is_attached).map(|link| link.name).collect())
}

/// Runs until it is told to stop. The limits stay on.
pub fn run(interfaces: Vec<String>, keeper: Option<Keeper>, address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
    let site =
        Arc::new(Site { interfaces, reloads: Mutex::new(keeper.is_some().then(Reloads::default)) });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut hangup, mut interrupt, mut terminate) = (
            signal(SignalKind::hangup())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        let (reload, reloads) = mpsc::channel();
        if let Some(mut keeper) = keeper {
            // Before the first answer, so that a healthy server is one whose limits are on.
            keeper.tend(&site);
            let site = site.clone();
            std::thread::spawn(move || keeper.follow(&site, &reloads));
        }
        log::info!("serving http://{}/metrics", listener.local_addr()?);
        let mut server = std::pin::pin!(http::serve(listener, site));
        loop {
            tokio::select! {
                result = &mut server => return result,
                _ = hangup.recv() => drop(reload.send(())),
                _ = interrupt.recv() => return Ok(()),
                _ = terminate.recv() => return Ok(()),
            }
        }
    })
}
