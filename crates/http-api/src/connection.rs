//! Accepting HTTP connections, each bounded in number, size and time.

use std::time::Duration;

use axum::Router;
use futures_util::TryFutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tower::ServiceExt;
use wardmq_admin::Admin;
use wardmq_sasl::{Authenticator, Peer};
use wardmq_transport::{ConnectionSlots, Listener, Slot};

use crate::download::Progress;
use crate::login::Authentication;
use crate::router::router;
use crate::routes::ExtraRoutes;
use crate::sessions::Sessions;

/// For each listener. One more replaces a connection that has no logged-in request in progress, or else waits.
const MAX_CONNECTIONS: usize = 512;
/// How long such a connection is safe from newcomers that have a like number of their own.
const GRACE: Duration = Duration::from_secs(1);
/// A client that takes longer over a request's head, or idles this long between requests, is dropped.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// A longer request head is answered with 431. This leaves room for a large JWT.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// An older connection is closed after its current request.
const LIFETIME: Duration = Duration::from_secs(300);
/// How long that request may still take, so that a client that stops reading cannot keep its slot.
const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// Serves the API on `listener` to those whom `authenticator` lets in, until the future is dropped.
pub async fn serve_http(listener: Listener, authenticator: Authenticator, admin: Admin, extra: ExtraRoutes) {
    let sessions = Sessions::new(admin.admission());
    serve_router(listener, router(admin, extra, Authentication::Login(authenticator, sessions))).await;
}

/// Serves the API as root to the clients that `listener` is fed, which came to the control sockets of a cluster.
pub async fn serve_as_root(listener: Listener, admin: Admin, extra: ExtraRoutes) {
    serve_router(listener, router(admin, extra, Authentication::Root)).await;
}

pub(crate) async fn serve_router(listener: Listener, router: Router) {
    let mut slots = ConnectionSlots::new(MAX_CONNECTIONS.min(listener.max_clients()), GRACE);
    loop {
        let (incoming, router) = (listener.accept().await, router.clone());
        let address = incoming.remote_addr().ip();
        let serve = |slot: Slot| async move {
            match incoming.establish().await {
                Ok((stream, peer)) => {
                    slot.move_to(peer.ip().unwrap_or(address));
                    serve_connection(stream, router, peer, Some(slot)).await;
                }
                Err(error) => tracing::info!(%error, "an HTTP client failed before its first request"),
            }
        };
        slots.admit(address, serve).await;
    }
}

pub(crate) async fn serve_connection<S>(mut stream: S, router: Router, peer: Peer, slot: Option<Slot>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    // A backup over the control socket takes as long as it takes.
    let is_local = peer.address().is_none();
    let progress = Progress::default();
    let watcher = progress.clone();
    let service = service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        if let Some(slot) = &slot {
            request.extensions_mut().insert(slot.clone());
        }
        let (watcher, slot) = (watcher.clone(), slot.clone());
        router.clone().oneshot(request).map_ok(|response| watcher.watch(response, slot))
    });
    let mut connection = Box::pin(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_header_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(&mut stream), service),
    );
    let mut ended = timeout(LIFETIME, connection.as_mut()).await;
    if ended.is_err() {
        connection.as_mut().graceful_shutdown();
        ended = timeout(LAST_REQUEST_TIMEOUT, connection.as_mut()).await;
        while ended.is_err() && (is_local || progress.has_moved()) {
            ended = timeout(LAST_REQUEST_TIMEOUT, connection.as_mut()).await;
        }
    }
    if let Ok(Err(error)) = ended {
        tracing::debug!(%error, "an HTTP connection ended early");
    }
    drop(connection);
    if progress.has_begun() {
        // Dropping a link to another member discards what a slow reader there has not taken yet.
        let parting = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        _ = timeout(LAST_REQUEST_TIMEOUT, parting).await;
    }
}
