//! `/api/queues`

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_access::{Actor, Kind};
use wardmq_broker::{Declaration, DeleteIf, QueueOptions, QueueType};
use wardmq_message_store::{Pressure, Store};

use super::acting::Acting;
use super::consumers::{ConsumerView, consumers_of};
use super::node::node_name;
use super::sight::{Seen, Sight, key_of, missing};
use super::stats::MessageStats;
use super::table::{self, Object};
use super::{Body, Listing, Result, Routes, flag, put_status};
use crate::Admin;
use crate::http::{Caller, Path, Query};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_all_queues))
        .routes(routes!(list_queues))
        .routes(routes!(show_queue, declare_queue, delete_queue))
        .routes(routes!(purge_queue))
}

#[derive(Serialize, ToSchema)]
struct QueueView {
    name: String,
    vhost: String,
    /// `classic` or `quorum`, as declared.
    #[serde(rename = "type")]
    kind: &'static str,
    /// `running`, `flow` while its publishers are held back, or `down` once the message store has failed.
    state: &'static str,
    node: &'static str,
    durable: bool,
    auto_delete: bool,
    exclusive: bool,
    #[schema(value_type = Object)]
    arguments: Object,
    /// `user:NAME` or `group:NAME`.
    owner: Option<String>,
    /// The policy in force on it.
    policy: Option<String>,
    consumers: usize,
    /// Ready and unacknowledged.
    messages: u64,
    messages_ready: u64,
    messages_unacknowledged: u64,
    message_bytes_ready: u64,
    /// Dead letters that wait for a suspended route.
    dead_letters_waiting: u64,
    message_stats: MessageStats,
}

#[derive(Serialize, ToSchema)]
struct QueueDetails {
    #[serde(flatten)]
    queue: QueueView,
    #[schema(value_type = Object)]
    effective_policy_definition: Object,
    consumer_details: Vec<ConsumerView>,
}

impl QueueView {
    fn of(admin: &Admin, who: &Actor, seen: &Seen, state: &'static str) -> Option<Self> {
        let (queue, (vhost, name)) = (admin.broker().queue_info(seen)?, key_of(seen));
        Some(Self {
            name: name.to_owned(),
            vhost: vhost.to_owned(),
            kind: if queue.queue_type == QueueType::Quorum { "quorum" } else { "classic" },
            state,
            node: node_name(),
            durable: queue.durable,
            auto_delete: queue.auto_delete,
            exclusive: queue.exclusive,
            arguments: table::to_json(queue.arguments.view()),
            owner: Sight::of(admin, who).owner(seen),
            policy: queue.policy,
            consumers: queue.consumers,
            messages: queue.ready + queue.unacked,
            messages_ready: queue.ready,
            messages_unacknowledged: queue.unacked,
            message_bytes_ready: queue.ready_bytes,
            dead_letters_waiting: queue.dead_letters_waiting,
            message_stats: MessageStats::of(&queue.traffic),
        })
    }

    /// The fields by which thousands of queues are commonly sorted.
    fn figure(&self, field: &str) -> Option<f64> {
        Some(match field {
            "messages" => self.messages as f64,
            "messages_ready" => self.messages_ready as f64,
            "messages_unacknowledged" => self.messages_unacknowledged as f64,
            "message_bytes_ready" => self.message_bytes_ready as f64,
            "consumers" => self.consumers as f64,
            "message_stats.publish_details.rate" => self.message_stats.publish_details.rate,
            "message_stats.deliver_get_details.rate" => self.message_stats.deliver_get_details.rate,
            "message_stats.ack_details.rate" => self.message_stats.ack_details.rate,
            _ => return None,
        })
    }
}

#[derive(Deserialize, ToSchema)]
struct QueueDeclaration {
    #[serde(default, deserialize_with = "flag")]
    durable: bool,
    #[serde(default, deserialize_with = "flag")]
    auto_delete: bool,
    #[serde(default, deserialize_with = "table::object")]
    #[schema(value_type = Object)]
    arguments: Object,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, rename_all = "kebab-case")]
#[into_params(parameter_in = Query)]
struct Conditions {
    /// Refuse if it has consumers.
    #[serde(deserialize_with = "flag")]
    if_unused: bool,
    /// Refuse if it has messages.
    #[serde(deserialize_with = "flag")]
    if_empty: bool,
}

/// All queues share one store and one pair of watermarks.
fn state_of_queues(admin: &Admin) -> &'static str {
    match admin.message_store().ok().and_then(Store::pressure) {
        Some(Pressure::Failed) => "down",
        None if !admin.broker().alarms().memory => "running",
        _ => "flow",
    }
}

fn list(admin: &Admin, who: &Actor, vhost: Option<&str>, listing: &Listing) -> Result<Response> {
    let queues = Sight::of(admin, who).resources(Kind::Queues, vhost)?;
    let state = state_of_queues(admin);
    listing.respond_with_figures(queues, key_of, |seen| QueueView::of(admin, who, seen, state), QueueView::figure)
}

/// List the queues of every namespace
#[utoipa::path(get, path = "/api/queues", tag = "rabbitmq", params(Listing), responses((status = OK, body = Vec<QueueView>)))]
async fn list_all_queues(State(admin): State<Admin>, Caller(who): Caller, listing: Listing) -> Result<Response> {
    list(&admin, &who, None, &listing)
}

/// List the queues of a namespace
#[utoipa::path(
    get, path = "/api/queues/{vhost}", tag = "rabbitmq", params(("vhost" = String, Path), Listing),
    responses((status = OK, body = Vec<QueueView>))
)]
async fn list_queues(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(vhost): Path<String>,
    listing: Listing,
) -> Result<Response> {
    list(&admin, &who, Some(&vhost), &listing)
}

/// Show a queue with its consumers
#[utoipa::path(
    get, path = "/api/queues/{vhost}/{name}", tag = "rabbitmq", params(("vhost" = String, Path), ("name" = String, Path)),
    responses((status = OK, body = QueueDetails))
)]
async fn show_queue(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, name)): Path<(String, String)>,
    listing: Listing,
) -> Result<Response> {
    let seen = Sight::of(&admin, &who).resource(Kind::Queues, &vhost, &name)?;
    let queue = QueueView::of(&admin, &who, &seen, state_of_queues(&admin))
        .ok_or_else(|| missing(Kind::Queues, &vhost, &name))?;
    let policy = queue
        .policy
        .as_ref()
        .and_then(|name| admin.broker().policies(&vhost).into_iter().find(|policy| policy.spec.name == *name));
    let effective_policy_definition =
        policy.map(|policy| table::to_json(policy.spec.definition.view())).unwrap_or_default();
    let consumer_details = consumers_of(&admin, &who, &seen);
    Ok(listing.respond_one(QueueDetails { queue, effective_policy_definition, consumer_details }))
}

/// Declare a queue
#[utoipa::path(
    put, path = "/api/queues/{vhost}/{name}", tag = "rabbitmq", params(("vhost" = String, Path), ("name" = String, Path)),
    request_body = QueueDeclaration, responses((status = CREATED), (status = NO_CONTENT))
)]
async fn declare_queue(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, name)): Path<(String, String)>,
    Body(queue): Body<QueueDeclaration>,
) -> Result<StatusCode> {
    let arguments = table::from_json(&queue.arguments)?;
    let options = QueueOptions { durable: queue.durable, auto_delete: queue.auto_delete, exclusive: false, arguments };
    let mut acting = Acting::begin(&admin, &who, &vhost)?;
    let created = acting.declare(&Declaration::Queue(name.clone(), options))?;
    if created {
        let details = json!({"durable": queue.durable, "auto_delete": queue.auto_delete, "arguments": queue.arguments});
        acting.note("queue.create", Kind::Queues, &name, details);
    }
    acting.finish().await?;
    Ok(put_status(created))
}

/// Delete a queue with its messages
#[utoipa::path(
    delete, path = "/api/queues/{vhost}/{name}", tag = "rabbitmq",
    params(("vhost" = String, Path), ("name" = String, Path), Conditions), responses((status = NO_CONTENT))
)]
async fn delete_queue(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, name)): Path<(String, String)>,
    Query(only): Query<Conditions>,
) -> Result<StatusCode> {
    let mut acting = Acting::begin(&admin, &who, &vhost)?;
    let removed = acting.client.delete_queue(&name, DeleteIf { unused: only.if_unused, empty: only.if_empty })?;
    if !removed.was_there {
        return Err(missing(Kind::Queues, &vhost, &name));
    }
    acting.note("queue.delete", Kind::Queues, &name, json!({"messages": removed.messages}));
    acting.finish().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a queue's ready messages
#[utoipa::path(
    delete, path = "/api/queues/{vhost}/{name}/contents", tag = "rabbitmq",
    params(("vhost" = String, Path), ("name" = String, Path)), responses((status = NO_CONTENT))
)]
async fn purge_queue(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    let mut acting = Acting::begin(&admin, &who, &vhost)?;
    let messages = acting.client.purge(&acting.client.queue(&name)?)?.messages;
    if messages > 0 {
        acting.note("queue.purge", Kind::Queues, &name, json!({"messages": messages}));
    }
    acting.finish().await?;
    Ok(StatusCode::NO_CONTENT)
}
