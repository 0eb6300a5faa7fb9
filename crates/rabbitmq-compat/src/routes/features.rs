//! `/api/feature-flags` and `/api/deprecated-features`. Clients ask them what the broker can do; nothing here is optional.

use axum::http::StatusCode;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_http_api::{Json, Path, Routes};

use crate::failure::{Failure, Result};

/// Those of RabbitMQ's flags that stand for something that a client can use here.
const FLAGS: [(&str, &str); 7] = [
    ("detailed_queues_endpoint", "The route /api/queues/detailed"),
    ("implicit_default_bindings", "Every queue is bound to the default exchange by its name"),
    ("quorum_queue", "Queues with x-queue-type quorum"),
    ("stream_filtering", "Readers of a stream can filter its messages"),
    ("stream_queue", "Queues with x-queue-type stream"),
    ("user_limits", "Limits on a user's connections and channels"),
    ("virtual_host_metadata", "Descriptions and tags of virtual hosts"),
];

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_feature_flags))
        .routes(routes!(enable_feature_flag))
        .routes(routes!(list_deprecated_features))
        .routes(routes!(list_used_deprecated_features))
}

#[derive(Serialize, ToSchema)]
struct FeatureFlag {
    name: &'static str,
    desc: &'static str,
    /// Always empty.
    doc_url: &'static str,
    /// Always `enabled`.
    state: &'static str,
    /// Always `required`.
    stability: &'static str,
    provided_by: &'static str,
}

/// List the feature flags of RabbitMQ whose features WardMQ has
#[utoipa::path(get, path = "/api/feature-flags", responses((status = OK, body = Vec<FeatureFlag>)))]
async fn list_feature_flags() -> Json<Vec<FeatureFlag>> {
    let view = |(name, desc)| FeatureFlag {
        name,
        desc,
        doc_url: "",
        state: "enabled",
        stability: "required",
        provided_by: "wardmq",
    };
    Json(FLAGS.map(view).into())
}

/// Succeed if the flag is listed, and so is enabled already
#[utoipa::path(put, path = "/api/feature-flags/{flag}/enable", responses((status = NO_CONTENT)))]
async fn enable_feature_flag(Path(flag): Path<String>) -> Result<StatusCode> {
    match FLAGS.iter().any(|(name, _)| *name == flag) {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(Failure::invalid(format_args!("WardMQ has no feature flag {flag:?}"))),
    }
}

/// List the deprecated features, of which there are none
#[utoipa::path(get, path = "/api/deprecated-features", responses((status = OK, body = Vec<Value>)))]
async fn list_deprecated_features() -> Json<Vec<Value>> {
    Json(Vec::new())
}

/// List the deprecated features that are in use, of which there are none
#[utoipa::path(get, path = "/api/deprecated-features/used", responses((status = OK, body = Vec<Value>)))]
async fn list_used_deprecated_features() -> Json<Vec<Value>> {
    Json(Vec::new())
}
