//! `/metrics` and `/health/`

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use utoipa::IntoParams;
use utoipa_axum::routes;
use wardmq_admin::Admin;

use crate::call::Call;
use crate::error::{Error, Result};
use crate::extract::{Json, Query, Routes};
use crate::metrics::{self, CLUSTER_NAME_HEADER, Endpoint, Parameters, Request};
use crate::request_limits::RequestLimits;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_metrics))
        .routes(routes!(show_per_object_metrics))
        .routes(routes!(show_detailed_metrics))
        .routes(routes!(show_team_metrics))
}

/// The routes that need no login, since probes carry none. They tell nothing but their status.
pub(crate) fn probes() -> Routes {
    Routes::new().routes(routes!(show_liveness)).routes(routes!(show_readiness))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what `Request::parse` reads")]
struct Filters {
    /// Only the queues, exchanges and links of these namespaces. `vhost` means the same.
    namespace: Option<Vec<String>>,
    /// Only the queues and exchanges of these owners, such as `group:payments`.
    owner: Option<Vec<String>>,
    /// Only the queues whose names this regular expression matches.
    queue: Option<String>,
    /// Only the metrics whose names this regular expression matches.
    metric: Option<String>,
}

type Limits = Extension<Arc<RequestLimits>>;

/// With `teams_only`, a caller who may see the whole broker's figures gets none.
async fn scrape(Call { admin, who }: Call, limits: Limits, request: Request, teams_only: bool) -> Result<Response> {
    let gather = move || {
        let monitor = admin.monitor(&who)?;
        if teams_only && !monitor.is_for_teams() {
            let name = [(CLUSTER_NAME_HEADER, hex::encode(admin.cluster_name()))];
            return Ok((StatusCode::NO_CONTENT, name).into_response());
        }
        metrics::page(&admin, &monitor, request, limits.take_scrape(who.name())?)
    };
    tokio::task::spawn_blocking(gather)
        .await
        .map_err(|failure| Error::internal("cannot gather the metrics", failure))?
}

/// Show metrics in the Prometheus text format
#[utoipa::path(
    get, path = "/metrics", params(Filters), responses((status = OK, body = String, content_type = "text/plain"))
)]
async fn show_metrics(call: Call, limits: Limits, Query(given): Query<Parameters>) -> Result<Response> {
    scrape(call, limits, Request::parse(Endpoint::Aggregated, given)?, false).await
}

/// Show RabbitMQ's metrics, with series for each queue and exchange
#[utoipa::path(
    get, path = "/metrics/per-object", params(Filters),
    responses((status = OK, body = String, content_type = "text/plain"))
)]
async fn show_per_object_metrics(call: Call, limits: Limits, Query(given): Query<Parameters>) -> Result<Response> {
    scrape(call, limits, Request::parse(Endpoint::PerObject, given)?, false).await
}

/// Show chosen families of RabbitMQ's metrics
#[utoipa::path(
    get, path = "/metrics/detailed",
    params(("family" = Option<Vec<String>>, Query, description = "Such as `queue_coarse_metrics`."), Filters),
    responses((status = OK, body = String, content_type = "text/plain"))
)]
async fn show_detailed_metrics(call: Call, limits: Limits, Query(given): Query<Parameters>) -> Result<Response> {
    scrape(call, limits, Request::parse(Endpoint::Detailed, given)?, false).await
}

/// Show a team's metrics; a caller who may see the whole broker's gets 204
#[utoipa::path(
    get, path = "/api/ward/team-metrics",
    params(("page" = Option<String>, Query, description = "`aggregated`, `per-object` or `detailed`."), Filters),
    responses((status = OK, body = String, content_type = "text/plain"), (status = NO_CONTENT))
)]
async fn show_team_metrics(call: Call, limits: Limits, Query(mut given): Query<Parameters>) -> Result<Response> {
    let endpoint = match given.iter().position(|(name, _)| name == "page").map(|at| given.remove(at)) {
        None => Endpoint::Aggregated,
        Some((_, word)) => (Endpoint::ALL.into_iter().find(|endpoint| endpoint.word() == word))
            .ok_or_else(|| Error::invalid("`page` is `aggregated`, `per-object` or `detailed`"))?,
    };
    scrape(call, limits, Request::parse(endpoint, given)?, true).await
}

/// Show that the process answers
#[utoipa::path(get, path = "/health/live", security(()), responses((status = OK, body = Object)))]
async fn show_liveness() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

/// Show that the broker has recovered and can store messages
#[utoipa::path(get, path = "/health/ready", security(()), responses((status = OK, body = Object)))]
async fn show_readiness(State(admin): State<Admin>) -> Result<Json<Value>> {
    admin.require_ready().await?;
    Ok(Json(json!({ "status": "ok" })))
}
