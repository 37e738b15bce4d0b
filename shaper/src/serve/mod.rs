//! `shaper serve`: metrics over HTTP, a thread that keeps interfaces attached to a policy file, and
//! one that makes them members of a fleet.

mod http;
mod metrics;
mod reconciler;
mod site;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, mpsc};

use anyhow::{Context, Result};
pub use reconciler::Reconciler;
pub use site::attached_interfaces;
use site::{Reloads, Site};
use tokio::signal::unix::{SignalKind, signal};

use crate::fleet::{Address, Service};

/// Runs until it is told to stop. The limits stay on.
pub fn run(
    interfaces: Vec<String>,
    reconciler: Option<Reconciler>,
    address: SocketAddr,
    metrics_rules: usize,
    fleet: Option<Address>,
) -> Result<()> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
    let site = Arc::new(Site {
        interfaces,
        metrics_rules,
        has_fleet: fleet.is_some(),
        reloads: Mutex::new(reconciler.is_some().then(Reloads::default)),
    });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut hangup, mut interrupt, mut terminate) = (
            signal(SignalKind::hangup())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        let (reload, reloads) = mpsc::channel();
        if let Some(mut reconciler) = reconciler {
            // Before the first answer, so that a healthy server is one whose limits are on.
            reconciler.tend(&site);
            let site = site.clone();
            std::thread::spawn(move || reconciler.follow(&site, &reloads));
        }
        log::info!("serving http://{}/metrics", listener.local_addr()?);
        let members = site.clone();
        let fleet = fleet.map(|it| Service::start(it, move || members.interfaces())).transpose()?;
        let mut server = std::pin::pin!(http::serve(listener, site));
        let result = loop {
            tokio::select! {
                result = &mut server => break result,
                _ = hangup.recv() => drop(reload.send(())),
                _ = interrupt.recv() => break Ok(()),
                _ = terminate.recv() => break Ok(()),
            }
        };
        fleet.into_iter().for_each(Service::stop);
        result
    })
}
