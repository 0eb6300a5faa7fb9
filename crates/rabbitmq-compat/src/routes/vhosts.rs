//! `/api/vhosts` and `/api/vhost-limits`

use axum::http::StatusCode;
use axum::response::Response;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_admin::Step;
use wardmq_admin::table::Object;
use wardmq_http_api::{Call, Json, Path, Routes};
use wardmq_user_store::Namespace;

use super::node::node_name;
use super::stats::MessageStats;
use super::users::{LimitPath, RabbitLimit};
use crate::body::Body;
use crate::definitions::VhostEntry;
use crate::failure::{Failure, Result, put_status};
use crate::limits::{Limited, limits_to_json};
use crate::listing::Listing;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(rabbit_vhosts))
        .routes(routes!(rabbit_vhost, rabbit_put_vhost, rabbit_delete_vhost))
        .routes(routes!(rabbit_vhost_limits))
        .routes(routes!(rabbit_limits_of_vhost))
        .routes(routes!(rabbit_put_vhost_limit, rabbit_delete_vhost_limit))
}

/// The numbers of messages are left out unless the caller may see every queue.
#[derive(Serialize, ToSchema)]
struct RabbitVhost {
    name: String,
    description: String,
    tags: Vec<String>,
    default_queue_type: &'static str,
    /// The three fields before it, again.
    metadata: Value,
    /// Always false.
    tracing: bool,
    /// Always false.
    protected_from_deletion: bool,
    /// `running`, under the name of the node.
    cluster_state: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    messages: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    messages_ready: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    messages_unacknowledged: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_stats: Option<MessageStats>,
}

impl RabbitVhost {
    fn of(call: &Call, namespace: &Namespace) -> Self {
        let Namespace { description, tags, .. } = namespace.clone();
        let totals = call.admin.namespace_totals(&call.who, namespace.name());
        let default_queue_type = namespace.settings.queue_type.word();
        Self {
            name: namespace.name().into(),
            metadata: json!({"description": description, "tags": tags, "default_queue_type": default_queue_type}),
            description,
            tags,
            default_queue_type,
            tracing: false,
            protected_from_deletion: false,
            cluster_state: json!({node_name(): "running"}),
            messages: totals.map(|totals| totals.ready + totals.unacked + totals.delayed),
            messages_ready: totals.map(|totals| totals.ready),
            messages_unacknowledged: totals.map(|totals| totals.unacked),
            message_stats: totals.map(|totals| MessageStats::of(&totals.traffic)),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct RabbitVhostLimits {
    vhost: String,
    value: Object,
}

/// List virtual hosts
#[utoipa::path(get, path = "/api/vhosts", params(Listing), responses((status = OK, body = Vec<RabbitVhost>)))]
async fn rabbit_vhosts(call: Call, listing: Listing) -> Result<Response> {
    let namespaces = call.admin.usable_namespaces(&call.who);
    listing.respond(namespaces, |found| ("", found.name()), |found| Some(RabbitVhost::of(&call, found)))
}

/// Show a virtual host
#[utoipa::path(get, path = "/api/vhosts/{vhost}", responses((status = OK, body = RabbitVhost)))]
async fn rabbit_vhost(call: Call, Path(vhost): Path<String>, listing: Listing) -> Result<Response> {
    Ok(listing.respond_one(RabbitVhost::of(&call, &call.admin.usable_namespace(&call.who, &vhost)?)))
}

/// Add a virtual host, or change its description, tags and default queue type
#[utoipa::path(
    put, path = "/api/vhosts/{vhost}", request_body = VhostEntry, responses((status = CREATED), (status = NO_CONTENT))
)]
async fn rabbit_put_vhost(call: Call, Path(vhost): Path<String>, Body(entry): Body<VhostEntry>) -> Result<StatusCode> {
    if let Some((setting, reason)) = entry.unsupported().next() {
        return Err(Failure::invalid(format_args!("{setting} cannot be turned on: {reason}")));
    }
    // The first step checks the caller's right, even if there is nothing to set.
    let is_new = call.commit(|change| {
        let is_new = change.put_namespace(&vhost, None, None)?;
        entry.describe(change, &vhost)?;
        entry.put(change, &vhost).map(|_| is_new)
    });
    Ok(put_status(is_new.await?))
}

/// Delete a virtual host with all that is in it
#[utoipa::path(delete, path = "/api/vhosts/{vhost}", responses((status = NO_CONTENT)))]
async fn rabbit_delete_vhost(call: Call, Path(name): Path<String>) -> Result<StatusCode> {
    call.commit(|change| change.run(Step::DeleteNamespace { name })).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn limits_of(namespaces: &[Namespace]) -> Json<Vec<RabbitVhostLimits>> {
    let view = |found: &Namespace| RabbitVhostLimits {
        vhost: found.name().into(),
        value: limits_to_json(found.settings.limits),
    };
    Json(namespaces.iter().map(view).filter(|limits| !limits.value.is_empty()).collect())
}

/// List virtual hosts' limits
#[utoipa::path(get, path = "/api/vhost-limits", responses((status = OK, body = Vec<RabbitVhostLimits>)))]
async fn rabbit_vhost_limits(Call { admin, who }: Call) -> Json<Vec<RabbitVhostLimits>> {
    limits_of(&admin.usable_namespaces(&who))
}

/// Show a virtual host's limits
#[utoipa::path(get, path = "/api/vhost-limits/{vhost}", responses((status = OK, body = Vec<RabbitVhostLimits>)))]
async fn rabbit_limits_of_vhost(call: Call, Path(vhost): Path<String>) -> Result<Json<Vec<RabbitVhostLimits>>> {
    Ok(limits_of(&[call.admin.usable_namespace(&call.who, &vhost)?]))
}

/// Set a virtual host's max-connections or max-queues
#[utoipa::path(
    put, path = "/api/vhost-limits/{vhost}/{limit}", request_body = RabbitLimit, responses((status = NO_CONTENT))
)]
async fn rabbit_put_vhost_limit(call: Call, at: LimitPath, Body(body): Body<RabbitLimit>) -> Result<StatusCode> {
    set_vhost_limit(&call, at, &body.value).await
}

/// Lift a virtual host's limit
#[utoipa::path(delete, path = "/api/vhost-limits/{vhost}/{limit}", responses((status = NO_CONTENT)))]
async fn rabbit_delete_vhost_limit(call: Call, at: LimitPath) -> Result<StatusCode> {
    set_vhost_limit(&call, at, &(-1).into()).await
}

async fn set_vhost_limit(call: &Call, Path((name, limit)): LimitPath, value: &Value) -> Result<StatusCode> {
    let mut change = call.change().await?;
    let mut settings = change.directory().namespace(&name).map(|found| found.settings).unwrap_or_default();
    Limited::Vhost.set_known(&mut settings.limits, &limit, value)?;
    change.run(Step::SetNamespace { name, settings })?;
    change.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
