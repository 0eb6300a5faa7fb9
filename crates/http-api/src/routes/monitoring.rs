//! `/metrics` and `/health/`

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use utoipa_axum::routes;
use wardmq_admin::Admin;

use crate::call::Call;
use crate::error::{Error, Result};
use crate::extract::{Json, Routes};
use crate::metrics;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(show_metrics)).routes(routes!(show_team_metrics))
}

/// The routes that need no login, since probes carry none. They tell nothing but their status.
pub(crate) fn probes() -> Routes {
    Routes::new().routes(routes!(show_liveness)).routes(routes!(show_readiness))
}

/// Show metrics in the Prometheus text format
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String, content_type = "text/plain")))]
async fn show_metrics(Call { admin, who }: Call) -> Result<impl IntoResponse> {
    let gather = move || match admin.team_metrics(&who) {
        Some(owned) => Ok(metrics::team_page(owned)),
        None => admin.metrics(&who).map(metrics::page),
    };
    let gathered = tokio::task::spawn_blocking(gather).await;
    let text = gathered.map_err(|failure| Error::internal("cannot gather the metrics", failure))??;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
}

/// Show a team's metrics; a caller who may see the whole broker's gets 204
#[utoipa::path(
    get, path = "/api/ward/team-metrics",
    responses((status = OK, body = String, content_type = "text/plain"), (status = NO_CONTENT))
)]
async fn show_team_metrics(Call { admin, who }: Call) -> Result<Response> {
    let gather = move || match admin.team_metrics(&who).map(metrics::team_page) {
        Some(text) => Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response()),
        None => admin.memory_and_disk(&who).map(|_| StatusCode::NO_CONTENT.into_response()),
    };
    let gathered = tokio::task::spawn_blocking(gather).await;
    Ok(gathered.map_err(|failure| Error::internal("cannot gather the metrics", failure))??)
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
