//! The API on a member of a cluster. What concerns this node is answered here, and all else by the leader's engine.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use wardmq_access::Actor;
use wardmq_admin::Process;
use wardmq_cluster::{Caller, Cluster, Door, WAIT_FOR_A_LEADER, Way};
use wardmq_sasl::Peer;
use wardmq_transport::Listener;

use crate::connection::serve_router;
use crate::control::ControlSocket;
use crate::error::{Error, Problem, Result};
use crate::extract::{Json, Query};
use crate::metrics::{self, CLUSTER_NAME_HEADER, Endpoint, Parameters};
use crate::router::{MAX_BODY_BYTES, harden};
use crate::routes::process::{LogLevel, NewBackup, download};

/// A probe is answered before whoever sent it gives up.
const PROBE_PATIENCE: Duration = Duration::from_millis(700);
const PIPE_BYTES: usize = 64 << 10;

/// One listener's way into the cluster.
#[derive(Clone, Debug)]
pub struct Gateway {
    /// This node.
    pub cluster: Cluster,
    /// What the leader is told about the listener.
    pub door: Door,
    /// This node's, for its metrics.
    pub memory_watermark: Option<u64>,
}

impl Gateway {
    /// Serves `listener` until the future is dropped.
    pub async fn serve(self, listener: Listener) {
        serve_router(listener, self.router(Router::new())).await;
    }

    /// Serves the control socket until the future is dropped. Its status, backups and log need no leader.
    pub async fn serve_control(self, socket: ControlSocket, process: Process) {
        let own = Router::new()
            .route("/api/ward/backups", post(make_backup))
            .route("/api/ward/backups/archive", post(send_archive))
            .route("/api/ward/log-level", get(show_log_level).put(set_log_level))
            .with_state(Arc::new(process))
            .route("/api/ward/cluster", get(async |State(it): State<Self>| Json(it.cluster.status().await)));
        socket.serve_router(self.router(own)).await;
    }

    fn router(self, own: Router<Self>) -> Router {
        let metrics =
            |endpoint| get(move |State(it), Query(given), request: Request| show_metrics(it, endpoint, given, request));
        own.route("/health/live", get(async || Json(json!({ "status": "ok" }))))
            .route("/health/ready", get(show_readiness))
            .route("/metrics", metrics(Endpoint::Aggregated))
            .route("/metrics/per-object", metrics(Endpoint::PerObject))
            .route("/metrics/detailed", metrics(Endpoint::Detailed))
            .route("/api/health/checks/node-is-quorum-critical", get(check_quorum))
            .fallback(forward)
            .method_not_allowed_fallback(forward)
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(middleware::map_response(harden))
            .with_state(self)
    }

    async fn find_way(&self, request: &axum::http::Extensions, patience: Duration) -> Result<Way> {
        let caller = Caller::new(self.door.clone(), &request.get::<Peer>().cloned().unwrap_or_default());
        self.cluster.find_way(&caller, patience).await.ok_or_else(|| {
            let why = match self.cluster.is_member() {
                true => "the cluster has no leader that this node can reach",
                false => "this node is in no cluster yet, so it has no leader; use a present member",
            };
            Error::new(Problem::Unavailable, why).hint("`wardmq cluster status` on that node shows why")
        })
    }
}

async fn forward(State(gateway): State<Gateway>, request: Request) -> Result<Response> {
    let extensions = request.extensions().clone();
    send(gateway.find_way(&extensions, WAIT_FOR_A_LEADER).await?, request).await
}

/// Only the leader knows whether the client has logged in, so here its place is never safe from newcomers.
async fn send(way: Way, mut request: Request) -> Result<Response> {
    let lost = match *request.method() {
        Method::GET | Method::HEAD => "the leader changed before it answered; try again",
        _ => "the leader changed before it answered; check whether the change was made before you repeat it",
    };
    // These concern the client's own connection, which outlives this one.
    let without_hops =
        |headers: &mut HeaderMap| _ = [header::CONNECTION, header::EXPECT].map(|name| headers.remove(name));
    without_hops(request.headers_mut());
    let (near, far) = tokio::io::duplex(PIPE_BYTES);
    tokio::spawn(way.carry(far));
    let exchange = async {
        let (mut sender, connection) = http1::handshake(TokioIo::new(near)).await?;
        tokio::spawn(connection);
        sender.send_request(request).await
    };
    let mut response = exchange.await.map_err(|_| Error::new(Problem::Unavailable, lost))?;
    without_hops(response.headers_mut());
    Ok(response.map(Body::new))
}

/// Asks the leader for `target` with the caller's credentials.
async fn ask(way: Way, request: Request, target: Uri) -> Result<Response> {
    let (mut head, _) = request.into_parts();
    head.uri = target;
    _ = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].map(|name| head.headers.remove(name));
    send(way, Request::from_parts(head, Body::empty())).await
}

async fn show_readiness(State(gateway): State<Gateway>, request: Request) -> Result<Response> {
    if let Some(why) = gateway.cluster.unreadiness() {
        return Err(Error::new(Problem::Unavailable, why));
    }
    let extensions = request.extensions().clone();
    send(gateway.find_way(&extensions, PROBE_PATIENCE).await?, request).await
}

/// Only the leader shows the broker's figures, so that a sum over all members counts each once. A team
/// cannot tell which member leads, and gets its own figures from any.
async fn show_metrics(gateway: Gateway, endpoint: Endpoint, given: Parameters, request: Request) -> Result<Response> {
    let extensions = request.extensions().clone();
    let cluster_name = match (gateway.find_way(&extensions, PROBE_PATIENCE).await, &gateway.door) {
        (Ok(way), _) if way.is_local() => return send(way, request).await,
        (Err(_), Door::Control) => None,
        (way, _) => {
            let query = request.uri().query().unwrap_or_default();
            let target = format!("/api/ward/team-metrics?page={}&{query}", endpoint.word());
            let answer = ask(way?, request, target.parse().map_err(Error::invalid)?).await?;
            if answer.status() != StatusCode::NO_CONTENT {
                return Ok(answer);
            }
            answer.headers().get(CLUSTER_NAME_HEADER).and_then(|name| String::from_utf8(hex::decode(name).ok()?).ok())
        }
    };
    let (asked, figures) = (metrics::Request::parse(endpoint, given)?, gateway.cluster.figures());
    Ok(metrics::follower_page(asked, cluster_name.unwrap_or_default(), &figures, gateway.memory_watermark))
}

async fn check_quorum(State(gateway): State<Gateway>, request: Request) -> Result<Response> {
    let extensions = request.extensions().clone();
    let way = gateway.find_way(&extensions, WAIT_FOR_A_LEADER).await?;
    let login = ask(way, request, Uri::from_static("/api/ward/whoami")).await?;
    if !login.status().is_success() {
        return Ok(login);
    }
    let (status, answer) = match gateway.cluster.status().await.quorum_critical {
        true => {
            let reason = "without this node the cluster would have no majority";
            (StatusCode::SERVICE_UNAVAILABLE, json!({ "status": "failed", "reason": reason }))
        }
        false => (StatusCode::OK, json!({ "status": "ok" })),
    };
    Ok((status, Json(answer)).into_response())
}

async fn make_backup(State(process): State<Arc<Process>>, Json(new): Json<NewBackup>) -> Result<Json<Value>> {
    Ok(Json(process.back_up(&Actor::root(), new.checked()?, || ()).await?))
}

async fn send_archive(State(process): State<Arc<Process>>) -> Result<Response> {
    Ok(download(process.archive(&Actor::root(), wardmq_access::Rule::Root, || (), || true).await?))
}

async fn show_log_level(State(process): State<Arc<Process>>) -> Result<Json<LogLevel>> {
    Ok(Json(LogLevel { level: process.log_levels()? }))
}

async fn set_log_level(State(process): State<Arc<Process>>, Json(new): Json<LogLevel>) -> Result<Json<LogLevel>> {
    Ok(Json(LogLevel { level: process.set_log_levels(&Actor::root(), wardmq_access::Rule::Root, &new.level).await? }))
}
