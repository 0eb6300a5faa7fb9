//! `/api/nodes`: the memory, disk and descriptors of the node that answers. Erlang's figures have no counterpart.

use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_http_api::{Call, Json, Path, Routes, max_descriptors, open_descriptors};

use super::node::{RABBITMQ_VERSION, RATES_MODE, node_name};
use crate::failure::{Failure, Result};
use crate::listing::Listing;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_nodes)).routes(routes!(show_node)).routes(routes!(show_node_memory))
}

/// A figure that the system does not tell is left out.
#[derive(Serialize, ToSchema)]
struct NodeView {
    name: &'static str,
    /// Always `disc`.
    #[serde(rename = "type")]
    kind: &'static str,
    running: bool,
    /// Whether it is stopping.
    being_drained: bool,
    /// In milliseconds.
    uptime: u64,
    os_pid: String,
    processors: usize,
    /// Resident memory in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    mem_used: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mem_limit: Option<u64>,
    mem_alarm: bool,
    /// In bytes, on the disk of the data folder.
    disk_free: u64,
    disk_free_limit: u64,
    disk_free_alarm: bool,
    /// Open files and sockets.
    #[serde(skip_serializing_if = "Option::is_none")]
    fd_used: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fd_total: Option<u64>,
    /// The release of RabbitMQ whose API this follows.
    rabbitmq_version: &'static str,
    /// Always `basic`.
    rates_mode: &'static str,
    /// Always empty.
    enabled_plugins: Vec<String>,
    /// Always empty.
    partitions: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct NodeMemory {
    memory: MemoryParts,
}

/// In bytes. The parts are WardMQ's own, and do not add up to the total.
#[derive(Serialize, ToSchema)]
struct MemoryParts {
    /// The messages that the store keeps in memory.
    messages: u64,
    /// An estimate for queues, exchanges, bindings and consumers.
    topology: u64,
    /// What waits for clients to read it.
    deliveries: u64,
    /// Large messages that are half sent, and large open transactions.
    unfinished: u64,
    /// Always `rss`.
    strategy: &'static str,
    total: MemoryTotal,
}

#[derive(Serialize, ToSchema)]
struct MemoryTotal {
    /// Resident memory, if the system tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    rss: Option<u64>,
}

fn node(Call { admin, who }: &Call) -> Result<NodeView> {
    let (alarms, store) = (admin.memory_and_disk(who)?, admin.store_figures(who)?);
    Ok(NodeView {
        name: node_name(),
        kind: "disc",
        running: !admin.listeners().is_empty(),
        being_drained: admin.is_stopping(),
        uptime: admin.uptime().as_millis() as u64,
        os_pid: std::process::id().to_string(),
        processors: std::thread::available_parallelism().map_or(1, usize::from),
        mem_used: alarms.resident,
        mem_limit: alarms.watermark,
        mem_alarm: alarms.memory,
        disk_free: store.free_disk_bytes,
        disk_free_limit: store.min_free_disk_bytes,
        disk_free_alarm: alarms.disk,
        fd_used: open_descriptors(),
        fd_total: max_descriptors(),
        rabbitmq_version: RABBITMQ_VERSION,
        rates_mode: RATES_MODE,
        enabled_plugins: Vec::new(),
        partitions: Vec::new(),
    })
}

fn require_this_node(name: &str) -> Result<()> {
    if name == node_name() {
        Ok(())
    } else {
        Err(Failure::not_found(format_args!("the only node is '{}'", node_name())))
    }
}

/// List the one node
#[utoipa::path(get, path = "/api/nodes", responses((status = OK, body = Vec<NodeView>)))]
async fn list_nodes(call: Call, listing: Listing) -> Result<Response> {
    listing.respond([&node(&call)?], |node| ("", node.name), |node| Some(*node))
}

/// Show the node's memory, disk space, descriptors, alarms and uptime
#[utoipa::path(get, path = "/api/nodes/{name}", responses((status = OK, body = NodeView)))]
async fn show_node(call: Call, Path(name): Path<String>, listing: Listing) -> Result<Response> {
    let node = node(&call)?;
    require_this_node(&name)?;
    Ok(listing.respond_one(node))
}

/// Show what holds the node's memory
#[utoipa::path(get, path = "/api/nodes/{name}/memory", responses((status = OK, body = NodeMemory)))]
async fn show_node_memory(Call { admin, who }: Call, Path(name): Path<String>) -> Result<Json<NodeMemory>> {
    let (alarms, store) = (admin.memory_and_disk(&who)?, admin.store_figures(&who)?);
    require_this_node(&name)?;
    let memory = MemoryParts {
        messages: store.memory_bytes,
        topology: alarms.memory_use.topology,
        deliveries: alarms.memory_use.deliveries,
        unfinished: alarms.memory_use.unfinished,
        strategy: "rss",
        total: MemoryTotal { rss: alarms.resident },
    };
    Ok(Json(NodeMemory { memory }))
}
