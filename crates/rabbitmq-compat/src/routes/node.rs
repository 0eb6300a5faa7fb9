//! The broker as a whole: `/api/overview` and `/api/nodes`. It is a cluster of one.

use std::net::SocketAddr;
use std::sync::LazyLock;

use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_access::{Actor, Kind};
use wardmq_admin::{Admin, Connection, Visibility};
use wardmq_http_api::{Call, Json, Path, Routes};

use super::exchanges::VisibleExchange;
use super::stats::MessageStats;
use crate::failure::{Failure, Result};
use crate::listing::Listing;

/// The release whose API these routes follow. Tools choose their requests by it.
const RABBITMQ_VERSION: &str = "4.2.0";

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_overview))
        .routes(routes!(list_nodes))
        .routes(routes!(show_node))
        .routes(routes!(show_cluster_name))
}

pub(super) fn node_name() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| format!("wardmq@{}", rustix::system::uname().nodename().to_string_lossy()));
    &NAME
}

#[derive(Serialize, ToSchema)]
struct Overview {
    product_name: &'static str,
    product_version: &'static str,
    /// The release of RabbitMQ whose API this follows.
    rabbitmq_version: &'static str,
    /// The same as `rabbitmq_version`.
    management_version: &'static str,
    cluster_name: &'static str,
    node: &'static str,
    /// False when a command has opened the data folder by itself.
    serving: bool,
    /// `memory` or `disk`, while publishers are held back for it.
    alarms: Vec<&'static str>,
    /// Empty without `metrics:get`.
    listeners: Vec<ListenerView>,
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

#[derive(Serialize, ToSchema)]
struct NodeView {
    name: &'static str,
    /// Always `disc`.
    #[serde(rename = "type")]
    kind: &'static str,
    running: bool,
    /// In milliseconds.
    uptime: u64,
    os_pid: String,
    processors: usize,
    /// Resident memory in bytes.
    mem_used: Option<u64>,
    mem_limit: Option<u64>,
    mem_alarm: bool,
    disk_free_alarm: bool,
    /// Always empty.
    partitions: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct ClusterName {
    name: &'static str,
}

fn node(admin: &Admin, who: &Actor) -> Result<NodeView> {
    let alarms = admin.memory_and_disk(who)?;
    Ok(NodeView {
        name: node_name(),
        kind: "disc",
        running: !admin.listeners().is_empty(),
        uptime: admin.uptime().as_millis() as u64,
        os_pid: std::process::id().to_string(),
        processors: std::thread::available_parallelism().map_or(1, usize::from),
        mem_used: alarms.resident,
        mem_limit: alarms.watermark,
        mem_alarm: alarms.memory,
        disk_free_alarm: alarms.disk,
        partitions: Vec::new(),
    })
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
    Ok(listing.respond_one(Overview {
        product_name: "WardMQ",
        product_version: env!("CARGO_PKG_VERSION"),
        rabbitmq_version: RABBITMQ_VERSION,
        management_version: RABBITMQ_VERSION,
        cluster_name: node_name(),
        node: node_name(),
        serving: !admin.listeners().is_empty(),
        alarms: admin.alarms(),
        listeners: admin.listeners().iter().filter(|_| sees_metrics).map(listener).collect(),
        object_totals: objects,
        queue_totals: messages,
        message_stats: stats,
    }))
}

/// List the one node
#[utoipa::path(get, path = "/api/nodes", responses((status = OK, body = Vec<NodeView>)))]
async fn list_nodes(Call { admin, who }: Call, listing: Listing) -> Result<Response> {
    listing.respond(vec![&node(&admin, &who)?], |node| ("", node.name), |node| Some(*node))
}

/// Show the node's memory, alarms and uptime
#[utoipa::path(get, path = "/api/nodes/{name}", responses((status = OK, body = NodeView)))]
async fn show_node(Call { admin, who }: Call, Path(name): Path<String>, listing: Listing) -> Result<Response> {
    let node = node(&admin, &who)?;
    if name != node.name {
        return Err(Failure::not_found(format_args!("the only node is '{}'", node.name)));
    }
    Ok(listing.respond_one(node))
}

/// Show the node's name as that of a cluster
#[utoipa::path(get, path = "/api/cluster-name", responses((status = OK, body = ClusterName)))]
async fn show_cluster_name() -> Json<ClusterName> {
    Json(ClusterName { name: node_name() })
}
