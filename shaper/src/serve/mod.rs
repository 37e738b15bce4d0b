//! `shaper serve`: metrics over HTTP, and a thread that keeps interfaces attached to a policy file.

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

/// Runs until it is told to stop. The limits stay on.
pub fn run(
    interfaces: Vec<String>,
    reconciler: Option<Reconciler>,
    address: SocketAddr,
    metrics_rules: usize,
) -> Result<()> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
    let site = Arc::new(Site {
        interfaces,
        metrics_rules,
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
