//! `/api/health/checks` and its older forms. Any login may ask.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_admin::{Admin, Finding};
use wardmq_http_api::{Call, Json, Path, Routes};

use crate::failure::{Failure, Result};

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
        let alarms = admin.alarms();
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
    get, path = "/api/health/checks/{check}",
    responses((status = OK, body = Health), (status = SERVICE_UNAVAILABLE, body = Health))
)]
async fn check_health(Call { admin, .. }: Call, Path(check): Path<String>) -> Result<Health> {
    match check.as_str() {
        "alarms" | "local-alarms" => Ok(Health::of_alarms(&admin)),
        "virtual-hosts" => Ok(Health::of_finding(admin.namespaces_run().await)),
        "is-in-service" => Ok(Health::of_finding(admin.is_in_service().await)),
        "ready-to-serve-clients" => Ok(Health::of_finding(admin.is_ready_for_clients().await)),
        "node-is-quorum-critical" => {
            Ok(Health::of(!admin.has_quorum_queue()?, "this node holds the only copy of a quorum queue"))
        }
        _ => Err(Failure::not_found(format_args!("there is no check '{check}'"))),
    }
}

/// Check that a listener has this port
#[utoipa::path(
    get, path = "/api/health/checks/port-listener/{port}", params(("port" = u16, Path)),
    responses((status = OK, body = Health), (status = SERVICE_UNAVAILABLE, body = Health))
)]
async fn check_port(Call { admin, .. }: Call, Path(port): Path<u16>) -> Health {
    Health::of(admin.listeners().iter().any(|(_, address)| address.port() == port), "no listener has that port")
}

/// Check that there is a listener for each of `amqp`, `amqp/ssl`, `http` or `https`, separated by commas
#[utoipa::path(
    get, path = "/api/health/checks/protocol-listener/{protocols}",
    responses((status = OK, body = Health), (status = SERVICE_UNAVAILABLE, body = Health))
)]
async fn check_protocol(Call { admin, .. }: Call, Path(protocols): Path<String>) -> Health {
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
    get, path = "/api/healthchecks/node",
    responses((status = OK, body = Health), (status = SERVICE_UNAVAILABLE, body = Health))
)]
async fn check_node(Call { admin, .. }: Call) -> Health {
    Health::of_alarms(&admin)
}

/// Send a message through a temporary queue in a namespace that the caller can open
#[utoipa::path(
    get, path = "/api/aliveness-test/{vhost}",
    responses((status = OK, body = Health), (status = SERVICE_UNAVAILABLE, body = Health))
)]
async fn check_aliveness(Call { admin, who }: Call, Path(vhost): Path<String>) -> Result<Health> {
    Ok(Health::of_finding(admin.test_aliveness(&who, &vhost).await?))
}
