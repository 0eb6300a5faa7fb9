//! The broker as a whole: `/api/overview`, its name and its version. It is a cluster of one.

use std::net::SocketAddr;

use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_access::Kind;
use wardmq_admin::{CLUSTER_NAME, Connection, Visibility};
use wardmq_http_api::{Call, Json, Routes};
pub(super) use wardmq_http_api::{RABBITMQ_VERSION, node_name};

use super::exchanges::VisibleExchange;
use super::stats::MessageStats;
use crate::body::Body;
use crate::failure::Result;
use crate::listing::Listing;
use crate::unsupported::PLUGIN_TYPES;

/// RabbitMQ's word for rates of queues and of the whole, without those between each channel and queue.
pub(super) const RATES_MODE: &str = "basic";

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_overview))
        .routes(routes!(show_version))
        .routes(routes!(show_cluster_name, set_cluster_name))
}

#[derive(Serialize, ToSchema)]
struct Overview {
    product_name: &'static str,
    product_version: &'static str,
    /// The release of RabbitMQ whose API this follows.
    rabbitmq_version: &'static str,
    /// The same as `rabbitmq_version`.
    management_version: &'static str,
    cluster_name: String,
    node: &'static str,
    /// False when a command has opened the data folder by itself.
    serving: bool,
    /// `memory` or `disk`, while publishers are held back for it.
    alarms: Vec<&'static str>,
    /// Empty without `metrics:get`.
    listeners: Vec<ListenerView>,
    /// The HTTP listeners again. Empty without `metrics:get`.
    contexts: Vec<ContextView>,
    exchange_types: Vec<ExchangeType>,
    /// Always `basic`.
    rates_mode: &'static str,
    /// Always false.
    disable_stats: bool,
    object_totals: ObjectTotals,
    queue_totals: QueueTotals,
    message_stats: MessageStats,
}

#[derive(Serialize, ToSchema)]
struct ListenerView {
    node: &'static str,
    /// `amqp`, `amqp/ssl`, `http` or `https`.
    protocol: &'static str,
    ip_address: String,
    port: u16,
}

#[derive(Serialize, ToSchema)]
struct ContextView {
    node: &'static str,
    description: &'static str,
    path: &'static str,
    ip: String,
    /// A string, as in RabbitMQ.
    port: String,
    ssl: bool,
}

#[derive(Serialize, ToSchema)]
struct ExchangeType {
    name: &'static str,
    enabled: bool,
}

#[derive(Default, Serialize, ToSchema)]
struct ObjectTotals {
    queues: usize,
    exchanges: usize,
    connections: usize,
    channels: usize,
    consumers: usize,
}

#[derive(Default, Serialize, ToSchema)]
struct QueueTotals {
    messages: u64,
    messages_ready: u64,
    messages_unacknowledged: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct ClusterName {
    name: String,
}

/// Show the release of RabbitMQ whose API this follows
#[utoipa::path(get, path = "/api/version", responses((status = OK, body = String, content_type = "application/json")))]
async fn show_version() -> Json<&'static str> {
    Json(RABBITMQ_VERSION)
}

/// Show totals over all that the caller may see
#[utoipa::path(get, path = "/api/overview", responses((status = OK, body = Overview)))]
async fn show_overview(Call { admin, who }: Call, listing: Listing) -> Result<Response> {
    let visibility = Visibility::of(&admin, &who);
    let traffic = visibility.traffic();
    let sees_metrics = traffic.is_some();
    let mut objects = ObjectTotals {
        exchanges: VisibleExchange::all(visibility, None)?.count(),
        connections: visibility.connections(Kind::Connections, None)?.len(),
        channels: visibility.connections(Kind::Channels, None)?.iter().map(Connection::channel_count).sum(),
        ..ObjectTotals::default()
    };
    let (mut messages, mut stats) = (QueueTotals::default(), MessageStats::default());
    for queue in visibility.resources(Kind::Queues, None)?.filter_map(|seen| visibility.queue_info(&seen)) {
        objects.queues += 1;
        objects.consumers += queue.consumers;
        messages.messages += queue.messages();
        messages.messages_ready += queue.ready;
        messages.messages_unacknowledged += queue.unacked;
        stats.add(&queue.traffic);
    }
    if let Some(traffic) = traffic {
        // These counts include deleted queues, so they never fall.
        stats = MessageStats::default();
        traffic.iter().for_each(|each| stats.add(each));
    }
    let listener = |&(protocol, address): &(&'static str, SocketAddr)| ListenerView {
        node: node_name(),
        protocol,
        ip_address: address.ip().to_string(),
        port: address.port(),
    };
    let context = |&(protocol, address): &(&'static str, SocketAddr)| {
        protocol.starts_with("http").then(|| ContextView {
            node: node_name(),
            description: "WardMQ's HTTP API",
            path: "/",
            ip: address.ip().to_string(),
            port: address.port().to_string(),
            ssl: protocol == "https",
        })
    };
    let listeners = if sees_metrics { admin.listeners() } else { &[] };
    let exchange_types = ["direct", "fanout", "headers", "topic"].into_iter().chain(PLUGIN_TYPES);
    Ok(listing.respond_one(Overview {
        product_name: "WardMQ",
        product_version: env!("CARGO_PKG_VERSION"),
        rabbitmq_version: RABBITMQ_VERSION,
        management_version: RABBITMQ_VERSION,
        cluster_name: admin.cluster_name(),
        node: node_name(),
        serving: !admin.listeners().is_empty(),
        alarms: admin.alarms(),
        listeners: listeners.iter().map(listener).collect(),
        contexts: listeners.iter().filter_map(context).collect(),
        exchange_types: exchange_types.map(|name| ExchangeType { name, enabled: true }).collect(),
        rates_mode: RATES_MODE,
        disable_stats: false,
        object_totals: objects,
        queue_totals: messages,
        message_stats: stats,
    }))
}

/// Show the name by which other brokers know this one
#[utoipa::path(get, path = "/api/cluster-name", responses((status = OK, body = ClusterName)))]
async fn show_cluster_name(call: Call) -> Json<ClusterName> {
    Json(ClusterName { name: call.admin.cluster_name() })
}

/// Change that name, which federation uses to find loops and to name its queues
#[utoipa::path(put, path = "/api/cluster-name", request_body = ClusterName, responses((status = NO_CONTENT)))]
async fn set_cluster_name(Call { admin, who }: Call, Body(cluster): Body<ClusterName>) -> Result<StatusCode> {
    admin.set_global_parameter(&who, CLUSTER_NAME, Some(&cluster.name.into())).await?;
    Ok(StatusCode::NO_CONTENT)
}
