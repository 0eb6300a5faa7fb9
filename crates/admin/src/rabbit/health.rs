//! `/api/health/checks` and its older forms. Any login may ask.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::timeout;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_access::{Actor, Kind};
use wardmq_broker::{Client, DeleteIf, Outcome, QueueOptions, QueueType, Repeat};
use wardmq_message_store::Pressure;
use wardmq_protocol::{Properties, PropertyFields, Publish, Refusal, Value};

use super::acting::{Acting, synced};
use super::node::alarms;
use super::sight::Sight;
use super::{Failure, Result, Routes};
use crate::Admin;
use crate::http::{Caller, Json, Path};

/// A message store that has not synced after this long counts as stuck.
const PATIENCE: Duration = Duration::from_secs(5);

/// The error says what is wrong.
type Finding = Result<(), String>;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(check_health))
        .routes(routes!(check_port))
        .routes(routes!(check_protocol))
        .routes(routes!(check_node))
        .routes(routes!(check_aliveness))
}

#[derive(Serialize, ToSchema)]
struct Health {
    /// `ok`, or `failed` with status 503.
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl Health {
    fn of(is_well: bool, otherwise: impl ToString) -> Self {
        Self { status: if is_well { "ok" } else { "failed" }, reason: (!is_well).then(|| otherwise.to_string()) }
    }

    fn of_finding(finding: Finding) -> Self {
        Self::of(finding.is_ok(), finding.err().unwrap_or_default())
    }

    fn of_alarms(admin: &Admin) -> Self {
        let alarms = alarms(admin);
        Self::of(alarms.is_empty(), format_args!("publishers are held back for {}", alarms.join(" and ")))
    }
}

impl IntoResponse for Health {
    fn into_response(self) -> Response {
        (if self.reason.is_none() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(self))
            .into_response()
    }
}

/// Check `alarms`, `local-alarms`, `virtual-hosts`, `is-in-service`, `ready-to-serve-clients` or `node-is-quorum-critical`
#[utoipa::path(
    get, path = "/api/health/checks/{check}", tag = "rabbitmq", params(("check" = String, Path)),
    responses((status = OK, body = Health), (status = SERVICE_UNAVAILABLE, body = Health))
)]
async fn check_health(State(admin): State<Admin>, Path(check): Path<String>) -> Result<Health> {
    match check.as_str() {
        "alarms" | "local-alarms" => Ok(Health::of_alarms(&admin)),
        "virtual-hosts" => Ok(Health::of_finding(namespaces_run(&admin).await)),
        "is-in-service" => Ok(Health::of_finding(is_in_service(&admin).await)),
        "ready-to-serve-clients" => Ok(Health::of_finding(is_ready_for_clients(&admin).await)),
        "node-is-quorum-critical" => {
            Ok(Health::of(!has_quorum_queue(&admin)?, "this node holds the only copy of a quorum queue"))
        }
        _ => Err(Failure::not_found(format_args!("there is no check '{check}'"))),
    }
}

/// A full disk does not count: consumers must reach the broker to make room.
async fn is_in_service(admin: &Admin) -> Finding {
    admin.require_ready().map_err(|error| error.to_string())?;
    let is_full = || admin.message_store().is_ok_and(|store| store.pressure() == Some(Pressure::Disk));
    if is_full() {
        return Ok(());
    }
    match timeout(PATIENCE, synced(admin)).await {
        Ok(synced) => synced.map_err(|error| error.to_string()),
        Err(_) if is_full() => Ok(()),
        Err(_) => Err(format!("the message store has not synced for {} seconds", PATIENCE.as_secs())),
    }
}

async fn is_ready_for_clients(admin: &Admin) -> Finding {
    if !admin.listeners().iter().any(|(protocol, _)| protocol.starts_with("amqp")) {
        return Err("no AMQP listener is open".into());
    }
    is_in_service(admin).await
}

/// The reason names none, since the caller may not know of them.
async fn namespaces_run(admin: &Admin) -> Finding {
    is_in_service(admin).await?;
    let exists = |name: &str| admin.access().policy().namespaces().any(|(known, _)| known == name);
    let is_down = |name: &str| admin.broker().client(&Actor::root(), name).is_err() && exists(name);
    match admin.access().policy().namespaces().filter(|(name, _)| is_down(name)).count() {
        0 => Ok(()),
        down => Err(format!("{down} of the namespaces cannot be opened")),
    }
}

fn has_quorum_queue(admin: &Admin) -> Result<bool> {
    let queues = Sight::of(admin, &Actor::root()).resources(Kind::Queues, None)?;
    Ok(queues
        .iter()
        .any(|queue| admin.broker().queue_info(queue).is_some_and(|queue| queue.queue_type == QueueType::Quorum)))
}

/// Check that a listener has this port
#[utoipa::path(
    get, path = "/api/health/checks/port-listener/{port}", tag = "rabbitmq", params(("port" = u16, Path)),
    responses((status = OK, body = Health), (status = SERVICE_UNAVAILABLE, body = Health))
)]
async fn check_port(State(admin): State<Admin>, Path(port): Path<u16>) -> Health {
    Health::of(admin.listeners().iter().any(|(_, address)| address.port() == port), "no listener has that port")
}

/// Check that there is a listener for each of `amqp`, `amqp/ssl`, `http` or `https`, separated by commas
#[utoipa::path(
    get, path = "/api/health/checks/protocol-listener/{protocols}", tag = "rabbitmq", params(("protocols" = String, Path)),
    responses((status = OK, body = Health), (status = SERVICE_UNAVAILABLE, body = Health))
)]
async fn check_protocol(State(admin): State<Admin>, Path(protocols): Path<String>) -> Health {
    let is_served = |wanted: &str| {
        let wanted = match wanted {
            "amqp091" | "amqp0.9.1" | "amqp0-9-1" => "amqp",
            "amqps" => "amqp/ssl",
            other => other,
        };
        admin.listeners().iter().any(|(protocol, _)| *protocol == wanted)
    };
    Health::of(protocols.to_lowercase().split(',').all(is_served), "no listener has that protocol")
}

/// Check for alarms, by the route of older releases
#[utoipa::path(
    get, path = "/api/healthchecks/node", tag = "rabbitmq",
    responses((status = OK, body = Health), (status = SERVICE_UNAVAILABLE, body = Health))
)]
async fn check_node(State(admin): State<Admin>) -> Health {
    Health::of_alarms(&admin)
}

/// Send a message through a temporary queue in a namespace that the caller can open
#[utoipa::path(
    get, path = "/api/aliveness-test/{vhost}", tag = "rabbitmq", params(("vhost" = String, Path)),
    responses((status = OK, body = Health), (status = SERVICE_UNAVAILABLE, body = Health))
)]
async fn check_aliveness(State(admin): State<Admin>, Caller(who): Caller, Path(vhost): Path<String>) -> Result<Health> {
    Acting::begin(&admin, &who, &vhost)?.finish().await?;
    Ok(Health::of_finding(is_alive(&admin, &vhost).await))
}

/// It acts as root, so that a monitor needs no right to declare. The caller chooses nothing but the namespace.
async fn is_alive(admin: &Admin, vhost: &str) -> Finding {
    /// So that tests never take more than one of a namespace's queues.
    static TURN: Mutex<()> = Mutex::const_new(());
    is_in_service(admin).await?;
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| error.to_string())?;
    let name = format!("aliveness-test.{}", hex::encode(random));
    let test = async {
        let _turn = TURN.lock().await;
        TestQueue::declare(admin.broker().client(&Actor::root(), vhost)?, name)?.carries_a_message().await
    };
    match timeout(PATIENCE, test).await {
        Ok(Ok(true)) => Ok(()),
        Ok(Ok(false)) => Err("the test message did not arrive".into()),
        Ok(Err(refusal)) => Err(refusal.text().to_owned()),
        Err(_) => Err(format!("the test message was held back for {} seconds", PATIENCE.as_secs())),
    }
}

/// Deleted when it is dropped, so also when the caller hangs up.
struct TestQueue {
    client: Client,
    name: String,
}

impl TestQueue {
    fn declare(mut client: Client, name: String) -> Result<Self, Refusal> {
        let mut options = QueueOptions::default();
        // Or a policy could send the message on to a queue that the caller may not publish to.
        options.arguments.push("x-dead-letter-exchange", Value::Str(b""));
        options.arguments.push("x-dead-letter-routing-key", Value::Str(name.as_bytes()));
        client.declare_queue(Some(&name), &options, Repeat::AsAuthor)?;
        Ok(Self { client, name })
    }

    async fn carries_a_message(mut self) -> Result<bool, Refusal> {
        let (name, mut encoded) = (self.name.as_bytes(), Vec::new());
        PropertyFields::default().encode(&mut encoded);
        let properties = Properties::parse(&encoded)?;
        let publish =
            Publish { exchange: b"", routing_key: name, mandatory: false, immediate: false, properties, body: name };
        self.client.publish(&publish).await?;
        Ok(self
            .client
            .fetch(&self.client.queue(&self.name)?, 1, Outcome::Acked)?
            .iter()
            .any(|message| message.body == name))
    }
}

impl Drop for TestQueue {
    fn drop(&mut self) {
        // It is refused only if its namespace is gone, and the queue with it.
        _ = self.client.delete_queue(&self.name, DeleteIf::default());
    }
}
