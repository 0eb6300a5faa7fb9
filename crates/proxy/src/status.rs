//! Health and metrics over HTTP. They need no login, and name no client.

use std::convert::Infallible;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::task::JoinSet;
use tokio::time::timeout;
use wardmq_transport::Listener;

use crate::Proxy;
use crate::monitor::Health;

/// Further clients wait in the backlog.
const MAX_CONNECTIONS: usize = 64;
/// A connection serves one request, and is dropped after this long.
const LIFETIME: Duration = Duration::from_secs(5);
/// A longer request head is answered with 431.
const MAX_HEAD_BYTES: usize = 16 << 10;

impl Proxy {
    /// Serves `/health/live`, `/health/ready` and `/metrics` on `listener`, until the future is dropped.
    pub async fn serve_status(self, listener: Listener) {
        let mut connections = JoinSet::new();
        loop {
            while connections.len() >= MAX_CONNECTIONS.min(listener.max_clients()).max(1) {
                connections.join_next().await;
            }
            let (incoming, proxy) = (listener.accept().await, self.clone());
            connections.spawn(timeout(LIFETIME, async move {
                let Ok((stream, _)) = incoming.establish().await else { return };
                let service = service_fn(|request: Request<Incoming>| {
                    std::future::ready(Ok::<_, Infallible>(proxy.answer(&request)))
                });
                let mut http = http1::Builder::new();
                _ = http
                    .keep_alive(false)
                    .max_buf_size(MAX_HEAD_BYTES)
                    .serve_connection(TokioIo::new(stream), service)
                    .await;
            }));
        }
    }

    fn answer(&self, request: &Request<Incoming>) -> Response<String> {
        let unready = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n"));
        let (status, text) = match (request.uri().path(), self.0.monitor.health()) {
            _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
                (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
            }
            ("/metrics", _) => (
                StatusCode::OK,
                self.0.metrics.render(self.0.admission.connections(), &self.0.monitor, self.0.logins.get()),
            ),
            ("/health/live", _) | ("/health/ready", Health::Ready) => (StatusCode::OK, "ok\n".into()),
            ("/health/ready", Health::Starting) => unready("starting"),
            ("/health/ready", Health::Unreachable) => unready("the broker cannot be reached"),
            ("/health/ready", Health::Refused) => unready("the broker refuses the proxy's credential"),
            _ => (StatusCode::NOT_FOUND, "a proxy serves /health/live, /health/ready and /metrics\n".into()),
        };
        let mut response = Response::new(text);
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus_text::CONTENT_TYPE));
        response
    }
}
