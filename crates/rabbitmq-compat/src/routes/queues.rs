//! `/api/queues`

use std::cell::Cell;
use std::cmp::Ordering;

use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_access::Kind;
use wardmq_admin::table::{Object, flag};
use wardmq_admin::{
    Admin, Declaration, DeleteIf, FlowState, QueueOptions, QueueType, ReaderView, Visibility, Visible, key_of, table,
};
use wardmq_http_api::{Call, Path, Query, Routes};

use super::all_vhosts::{Within, for_one_or_all};
use super::consumers::{ConsumerView, consumers_of};
use super::exchanges::inspect;
use super::node::node_name;
use super::stats::MessageStats;
use crate::body::Body;
use crate::failure::{Result, put_status};
use crate::listing::{Listing, Rank};
use crate::paths::Place;

/// Each may take a read from the disk, so one listing shows `head_message_timestamp` for no more queues than this.
const MAX_HEADS_READ: usize = 1000;
const HEAD_TIMESTAMP: &str = "head_message_timestamp";

pub(super) fn routes() -> Routes {
    for_one_or_all(routes!(list_queues))
        .routes(routes!(list_detailed_queues))
        .routes(routes!(show_queue, declare_queue, delete_queue))
        .routes(routes!(purge_queue))
}

#[derive(Serialize, ToSchema)]
struct QueueView {
    name: String,
    vhost: String,
    /// `classic`, `quorum` or `stream`.
    #[serde(rename = "type")]
    kind: &'static str,
    /// `running`, `flow` while its publishers are held back, or `down` once the message store has failed.
    state: &'static str,
    node: &'static str,
    durable: bool,
    auto_delete: bool,
    exclusive: bool,
    arguments: Object,
    /// `user:NAME` or `group:NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
    /// The policy in force on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<String>,
    /// The operator policy that caps it.
    #[serde(skip_serializing_if = "Option::is_none")]
    operator_policy: Option<String>,
    consumers: usize,
    /// Ready, unacknowledged and delayed.
    messages: u64,
    messages_ready: u64,
    messages_unacknowledged: u64,
    /// The size of the bodies of `messages`.
    message_bytes: u64,
    message_bytes_ready: u64,
    message_bytes_unacknowledged: u64,
    /// The `timestamp` property of the oldest message, if it has one. A stream leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    head_message_timestamp: Option<u64>,
    /// How often a message may come back. A quorum queue without a limit says `unlimited`.
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery_limit: Option<Value>,
    /// Those that wait for a delayed retry.
    messages_delayed: u64,
    /// Dead letters that wait for their route or their target.
    dead_letters_waiting: u64,
    /// The duplicates that it has dropped since the broker started.
    messages_deduplicated: u64,
    /// Of a stream: the offset of its oldest message.
    #[serde(skip_serializing_if = "Option::is_none")]
    first_offset: Option<u64>,
    /// Of a stream: the offset that its next message will get.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<u64>,
    message_stats: MessageStats,
}

#[derive(Serialize, ToSchema)]
struct QueueDetails {
    #[serde(flatten)]
    queue: QueueView,
    /// As in RabbitMQ, it is `null` here where a listing leaves it out.
    policy: Option<String>,
    effective_policy_definition: Object,
    consumer_details: Vec<ConsumerView>,
    /// Of a stream: the readers whose places it remembers.
    named_readers: Vec<ReaderView>,
}

impl QueueView {
    fn of(visibility: Visibility, seen: &Visible, state: &'static str) -> Option<Self> {
        let (queue, (vhost, name)) = (visibility.queue_info(seen)?, key_of(seen));
        let unlimited = (queue.queue_type == QueueType::Quorum).then(|| "unlimited".into());
        Some(Self {
            name: name.to_owned(),
            vhost: vhost.to_owned(),
            kind: queue.queue_type.word(),
            state,
            node: node_name(),
            durable: queue.durable,
            auto_delete: queue.auto_delete,
            exclusive: queue.exclusive,
            arguments: table::to_json(queue.arguments.view()),
            owner: visibility.owner(seen),
            messages: queue.messages(),
            message_bytes: queue.bytes(),
            policy: queue.policy,
            operator_policy: queue.operator_policy,
            consumers: queue.consumers,
            messages_ready: queue.ready,
            messages_unacknowledged: queue.unacked,
            message_bytes_ready: queue.ready_bytes,
            message_bytes_unacknowledged: queue.unacked_bytes,
            head_message_timestamp: None,
            delivery_limit: queue.delivery_limit.map(Value::from).or(unlimited),
            messages_delayed: queue.delayed,
            dead_letters_waiting: queue.dead_letters_waiting,
            messages_deduplicated: queue.duplicates,
            first_offset: queue.offsets.as_ref().map(|offsets| offsets.start),
            next_offset: queue.offsets.map(|offsets| offsets.end),
            message_stats: MessageStats::of(&queue.traffic),
        })
    }

    /// Where a queue sorts by one of the view's fields, without building the view.
    fn rank(visibility: Visibility, seen: &Visible, field: &str) -> Option<Rank> {
        match field {
            "owner" => return Some(visibility.owner(seen).into()),
            HEAD_TIMESTAMP => return Some(visibility.head_timestamp(seen).map_or(Rank::Missing, Rank::from)),
            // The same for all.
            "state" | "node" => return Some(Rank::Missing),
            _ => {}
        }
        let queue = visibility.queue_info(seen)?;
        Some(match field {
            "type" => Rank::Text(queue.queue_type.word().into()),
            "durable" => queue.durable.into(),
            "auto_delete" => queue.auto_delete.into(),
            "exclusive" => queue.exclusive.into(),
            "policy" => queue.policy.into(),
            "consumers" => (queue.consumers as u64).into(),
            "messages" => queue.messages().into(),
            "messages_ready" => queue.ready.into(),
            "messages_unacknowledged" => queue.unacked.into(),
            "message_bytes" => queue.bytes().into(),
            "message_bytes_unacknowledged" => queue.unacked_bytes.into(),
            "delivery_limit" => queue.delivery_limit.map_or(Rank::Missing, Rank::from),
            "message_bytes_ready" => queue.ready_bytes.into(),
            "messages_delayed" => queue.delayed.into(),
            "messages_deduplicated" => queue.duplicates.into(),
            "dead_letters_waiting" => queue.dead_letters_waiting.into(),
            _ => match field.split_once('.')? {
                ("message_stats", within) => Rank::Number(MessageStats::of(&queue.traffic).figure(within)?),
                ("arguments", within) => Rank::of(&json!(table::to_json(queue.arguments.view())), within),
                _ => return None,
            },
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
    match admin.flow_state() {
        FlowState::Running => "running",
        FlowState::HeldBack => "flow",
        FlowState::Failed => "down",
    }
}

/// List the queues of a namespace
#[utoipa::path(get, path = "/api/queues/{vhost}", params(Listing), responses((status = OK, body = Vec<QueueView>)))]
async fn list_queues(call: Call, Path(within): Path<Within>, listing: Listing) -> Result<Response> {
    respond(&call, within.vhost.as_deref(), &listing)
}

/// List the queues of every namespace, as `/api/queues` does
///
/// For a caller who can use a namespace named `detailed`, this is the list of that namespace.
#[utoipa::path(get, path = "/api/queues/detailed", params(Listing), responses((status = OK, body = Vec<QueueView>)))]
async fn list_detailed_queues(call: Call, listing: Listing) -> Result<Response> {
    let namespace = Some("detailed").filter(|name| call.admin.usable_namespace(&call.who, name).is_ok());
    respond(&call, namespace, &listing)
}

fn respond(call: &Call, namespace: Option<&str>, listing: &Listing) -> Result<Response> {
    let (visibility, state) = (call.visibility(), state_of_queues(&call.admin));
    let reads_left = Cell::new(if listing.shows(HEAD_TIMESTAMP) { MAX_HEADS_READ } else { 0 });
    let view = |seen: &Visible| {
        let mut queue = QueueView::of(visibility, seen, state)?;
        if queue.messages > 0 && reads_left.get() > 0 {
            reads_left.update(|left| left - 1);
            queue.head_message_timestamp = visibility.head_timestamp(seen);
        }
        Some(queue)
    };
    listing.respond_ranked(
        visibility.resources(Kind::Queues, namespace)?,
        key_of,
        view,
        |seen, field| QueueView::rank(visibility, seen, field),
        |_, _| Ordering::Equal,
    )
}

/// Show a queue with its consumers
#[utoipa::path(get, path = "/api/queues/{vhost}/{name}", responses((status = OK, body = QueueDetails)))]
async fn show_queue(call: Call, at: Place, listing: Listing) -> Result<Response> {
    let seen = inspect(&call, Kind::Queues, &at)?;
    let mut queue = QueueView::of(call.visibility(), &seen, state_of_queues(&call.admin))
        .ok_or_else(|| at.missing(Kind::Queues))?;
    queue.head_message_timestamp = call.visibility().head_timestamp(&seen);
    let effective_policy_definition = call.visibility().policy_keys(&seen);
    let (consumer_details, named_readers) = (consumers_of(&call, &seen), call.visibility().readers(&seen));
    let policy = queue.policy.take();
    Ok(listing.respond_one(QueueDetails {
        queue,
        policy,
        effective_policy_definition,
        consumer_details,
        named_readers,
    }))
}

/// Declare a queue
#[utoipa::path(
    put, path = "/api/queues/{vhost}/{name}", request_body = QueueDeclaration,
    responses((status = CREATED), (status = NO_CONTENT))
)]
async fn declare_queue(call: Call, at: Place, Body(queue): Body<QueueDeclaration>) -> Result<StatusCode> {
    let arguments = table::from_json(&queue.arguments)?;
    let options = QueueOptions { durable: queue.durable, auto_delete: queue.auto_delete, exclusive: false, arguments };
    Ok(put_status(call.admin.declare(&call.who, &at.vhost, &Declaration::Queue(at.name, options)).await?))
}

/// Delete a queue with its messages
#[utoipa::path(delete, path = "/api/queues/{vhost}/{name}", params(Conditions), responses((status = NO_CONTENT)))]
async fn delete_queue(Call { admin, who }: Call, at: Place, Query(only): Query<Conditions>) -> Result<StatusCode> {
    let only = DeleteIf { unused: only.if_unused, empty: only.if_empty, lossless: false };
    at.delete_status(Kind::Queues, admin.delete_queue(&who, &at.vhost, &at.name, only).await?)
}

/// Remove a queue's ready messages
#[utoipa::path(delete, path = "/api/queues/{vhost}/{name}/contents", responses((status = NO_CONTENT)))]
async fn purge_queue(Call { admin, who }: Call, at: Place) -> Result<StatusCode> {
    admin.purge(&who, &at.vhost, &at.name).await?;
    Ok(StatusCode::NO_CONTENT)
}
