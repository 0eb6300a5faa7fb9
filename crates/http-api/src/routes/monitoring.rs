//! `/metrics` and `/health/`

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use utoipa_axum::routes;
use wardmq_admin::Admin;

use crate::call::Call;
use crate::error::{Error, Result};
use crate::extract::{Json, Routes};
use crate::metrics;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(show_metrics))
}

/// The routes that need no login, since probes carry none. They tell nothing but their status.
pub(crate) fn probes() -> Routes {
    Routes::new().routes(routes!(show_liveness)).routes(routes!(show_readiness))
}

/// Show metrics in the Prometheus text format
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String, content_type = "text/plain")))]
async fn show_metrics(Call { admin, who }: Call) -> Result<impl IntoResponse> {
    let gathered = tokio::task::spawn_blocking(move || admin.metrics(&who).map(metrics::page)).await;
    let text = gathered.map_err(|failure| Error::internal("cannot gather the metrics", failure))??;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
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
