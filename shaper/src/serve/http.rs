//! The HTTP server. No client can hold it up: each has a deadline, and the oldest makes way.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::metrics;
use super::site::Site;
use crate::kernel::Attachment;

const MOST_CONNECTIONS: usize = 256;
const CONNECTION_TIME: Duration = Duration::from_secs(10);

/// Readings of the maps that may run at once.
static READERS: Semaphore = Semaphore::const_new(2);

pub(super) async fn serve(listener: std::net::TcpListener, site: Arc<Site>) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely, which the deadlines will mend.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MOST_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        let site = site.clone();
        let service = service_fn(move |request| respond(request, site.clone()));
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(tokio::time::timeout(CONNECTION_TIME, connection)));
    }
}

async fn respond(
    request: Request<Incoming>,
    site: Arc<Site>,
) -> Result<Response<String>, Infallible> {
    let (status, body) = match request.uri().path() {
        "/metrics" => read(move || metrics::render(&site)).await,
        "/healthz" | "/health" => read(move || health(&site)).await,
        _ => (StatusCode::NOT_FOUND, "shaper serves /metrics and /healthz\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    Ok(response)
}

async fn read(job: impl FnOnce() -> Result<String> + Send + 'static) -> (StatusCode, String) {
    let permit = READERS.acquire().await;
    let result = tokio::task::spawn_blocking(move || (job(), permit).0).await;
    match result.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(body) => (StatusCode::OK, body),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n")),
    }
}

/// Healthy is when every interface that was named is attached.
fn health(site: &Site) -> Result<String> {
    let mut named = site.interfaces.iter().filter(|name| !site.is_idle_pattern(name));
    named.try_for_each(|name| Attachment::open_deciding(name).map(drop))?;
    Ok("ok\n".into())
}
