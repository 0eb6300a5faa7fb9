//! Accepting HTTP connections, each bounded in number, size and time.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tower::ServiceExt;
use wardmq_sasl::{Authenticator, Peer};
use wardmq_transport::Listener;

use super::Entrance;
use crate::Admin;
use crate::console::Sessions;

/// For each listener. Further clients wait in its backlog.
const MAX_CONNECTIONS: usize = 512;
/// A client that takes longer over a request's head, or idles this long between requests, is dropped.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// A longer request head is answered with 431. This leaves room for a large JWT.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// An older connection is closed after its current request.
const LIFETIME: Duration = Duration::from_secs(300);
/// How long that request may still take, so that a client that stops reading cannot keep its slot.
const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// Serves the API on `listener` to those whom `authenticator` lets in, until the future is dropped.
pub async fn serve_http(listener: Listener, authenticator: Authenticator, admin: Admin) {
    let sessions = Sessions::new(admin.access().clone());
    let router = super::router(admin, Entrance::Login(authenticator, sessions));
    let mut connections = Connections::new(MAX_CONNECTIONS);
    loop {
        let slot = connections.free_slot().await;
        let incoming = listener.accept().await;
        let router = router.clone();
        connections.spawn(async move {
            match incoming.establish().await {
                Ok((stream, peer)) => serve_connection(stream, router, peer, Some(slot)).await,
                Err(error) => tracing::info!(%error, "an HTTP client failed before its first request"),
            }
        });
    }
}

/// The connections of one listener. They end when this is dropped.
pub(crate) struct Connections {
    tasks: JoinSet<()>,
    slots: Arc<Semaphore>,
}

/// One connection's share of its listener's limit.
#[derive(Clone)]
pub(crate) struct Slot {
    _permit: Arc<OwnedSemaphorePermit>,
}

impl Connections {
    pub(crate) fn new(limit: usize) -> Self {
        Self { tasks: JoinSet::new(), slots: Arc::new(Semaphore::new(limit)) }
    }

    pub(crate) async fn free_slot(&self) -> Slot {
        let permit = Arc::clone(&self.slots).acquire_owned().await.expect("the semaphore is never closed");
        Slot { _permit: Arc::new(permit) }
    }

    pub(crate) fn spawn(&mut self, connection: impl Future<Output = ()> + Send + 'static) {
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(connection);
    }
}

pub(crate) async fn serve_connection<S>(stream: S, router: Router, peer: Peer, slot: Option<Slot>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    // A backup over the control socket takes as long as it takes.
    let is_local = peer.address().is_none();
    let service = service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        if let Some(slot) = &slot {
            request.extensions_mut().insert(slot.clone());
        }
        router.clone().oneshot(request)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_header_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service)
    );
    let mut ended = timeout(LIFETIME, connection.as_mut()).await;
    if ended.is_err() {
        connection.as_mut().graceful_shutdown();
        ended = if is_local { Ok(connection.await) } else { timeout(LAST_REQUEST_TIMEOUT, connection).await };
    }
    if let Ok(Err(error)) = ended {
        tracing::debug!(%error, "an HTTP connection ended early");
    }
}
