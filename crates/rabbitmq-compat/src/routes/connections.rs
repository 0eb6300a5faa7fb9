//! `/api/connections`. Rights on a connection go by the name of its user.

use std::time::UNIX_EPOCH;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_access::{Action, Kind};
use wardmq_admin::table::Object;
use wardmq_admin::{Connection, ConnectionDetails, table};
use wardmq_http_api::{Call, Path, Query, Routes};

use super::all_vhosts::{Within, for_one_or_all};
use super::node::node_name;
use crate::failure::{Failure, Result};
use crate::listing::Listing;

pub(super) fn routes() -> Routes {
    for_one_or_all(routes!(list_connections))
        .routes(routes!(show_connection, close_connection))
        .routes(routes!(list_user_connections, close_user_connections))
}

#[derive(Serialize, ToSchema)]
struct ConnectionView {
    /// The client's address and a number, such as `10.0.0.7:41822 -> 93`. The number alone works in a path too.
    name: String,
    vhost: String,
    user: String,
    /// The public id of the password or token that it logged in with.
    credential: String,
    /// Whether that is a password which has been replaced, and works only until the rotation ends.
    old_password: bool,
    /// The proxy that it came through.
    #[serde(skip_serializing_if = "Option::is_none")]
    via: Option<String>,
    /// `running`, `blocked`, or `unknown` if it did not answer in time.
    state: &'static str,
    /// Always `network`.
    #[serde(rename = "type")]
    kind: &'static str,
    protocol: &'static str,
    node: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer_host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer_port: Option<u16>,
    ssl: bool,
    auth_mechanism: String,
    channels: usize,
    channel_max: u16,
    frame_max: u32,
    /// The heartbeat interval in seconds.
    timeout: u16,
    /// What the client says of itself, unchecked.
    client_properties: Object,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_provided_name: Option<String>,
    /// Milliseconds since 1970.
    connected_at: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    recv_oct: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    send_oct: Option<u64>,
}

/// A connection with what it has said of itself.
pub(super) struct DetailedConnection {
    pub(super) name: String,
    pub(super) connection: Connection,
    pub(super) details: Option<ConnectionDetails>,
}

impl DetailedConnection {
    /// Asks them all at once.
    pub(super) async fn ask(connections: Vec<Connection>) -> Vec<Self> {
        let answers: Vec<_> = connections.iter().map(Connection::details).collect();
        let mut described = Vec::with_capacity(connections.len());
        for (connection, answer) in connections.into_iter().zip(answers) {
            described.push(Self { name: connection.name(), connection, details: answer.await });
        }
        described
    }

    pub(super) fn state(&self) -> &'static str {
        self.details.as_ref().map_or("unknown", |details| if details.blocked { "blocked" } else { "running" })
    }

    fn view(&self, call: &Call) -> ConnectionView {
        let (actor, handshake) = (self.connection.actor(), self.connection.handshake());
        let given_name = handshake.client_properties.get("connection_name").and_then(|name| name.as_bytes());
        ConnectionView {
            name: self.name.clone(),
            vhost: self.connection.namespace().to_owned(),
            user: actor.name().to_owned(),
            credential: actor.credential().to_owned(),
            old_password: call.admin.uses_old_password(&self.connection),
            via: actor.via().map(|proxy| proxy.name().to_owned()),
            state: self.state(),
            kind: "network",
            protocol: "AMQP 0-9-1",
            node: node_name(),
            peer_host: handshake.peer.ip().map(|ip| ip.to_string()),
            peer_port: handshake.peer.address().map(|address| address.port()),
            ssl: handshake.peer.is_tls(),
            auth_mechanism: handshake.mechanism.clone(),
            channels: self.connection.channel_count(),
            channel_max: handshake.tuning.channel_max,
            frame_max: handshake.tuning.frame_max,
            timeout: handshake.tuning.heartbeat,
            client_properties: table::to_json(handshake.client_properties.view()),
            user_provided_name: given_name.map(table::text),
            connected_at: handshake.connected_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
            recv_oct: self.details.as_ref().map(|details| details.bytes_in),
            send_oct: self.details.as_ref().map(|details| details.bytes_out),
        }
    }
}

pub(super) fn find(call: &Call, kind: Kind, action: Action, name: &str) -> Result<Connection> {
    let found = call.visibility().connection(kind, action, name);
    found.ok_or_else(|| Failure::not_found(format_args!("there is no connection '{name}' that you may see")))
}

/// What a client that is closed is told.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Reason {
    /// What the client is told. The header `X-Reason` does the same.
    reason: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Reason {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Query(Self { reason }) = Query::from_request_parts(parts, state).await?;
        let in_header = parts.headers.get("x-reason").map(|text| String::from_utf8_lossy(text.as_bytes()).into());
        Ok(Self { reason: reason.or(in_header) })
    }
}

impl Reason {
    pub(super) fn text(&self) -> &str {
        self.reason.as_deref().unwrap_or("closed by an operator")
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Search {
    /// Words that must all be in its name, user, credential, namespace or client's name, in any letter case.
    search: Option<String>,
}

impl Search {
    fn finds(&self, connection: &Connection) -> bool {
        let Some(words) = &self.search else { return true };
        let (actor, properties) = (connection.actor(), &connection.handshake().client_properties);
        let [client, product] = ["connection_name", "product"]
            .map(|key| properties.get(key).and_then(|value| value.as_bytes()).map(table::text).unwrap_or_default());
        let all = [&connection.name(), actor.name(), actor.credential(), connection.namespace(), &client, &product];
        let all = all.join(" ").to_lowercase();
        words.to_lowercase().split_whitespace().all(|word| all.contains(word))
    }
}

async fn respond(call: &Call, listing: &Listing, connections: Vec<Connection>) -> Result<Response> {
    let described = DetailedConnection::ask(connections).await;
    listing.respond(described, |found| (found.connection.namespace(), &found.name), |found| Some(found.view(call)))
}

/// List the connections of a namespace
#[utoipa::path(
    get, path = "/api/vhosts/{vhost}/connections", params(Listing, Search), responses((status = OK, body = Vec<ConnectionView>))
)]
async fn list_connections(
    call: Call,
    Path(within): Path<Within>,
    Query(search): Query<Search>,
    listing: Listing,
) -> Result<Response> {
    let mut connections = call.visibility().connections(Kind::Connections, within.vhost.as_deref())?;
    connections.retain(|connection| search.finds(connection));
    respond(&call, &listing, connections).await
}

/// List the connections of a user
#[utoipa::path(
    get, path = "/api/connections/username/{user}", params(Listing),
    responses((status = OK, body = Vec<ConnectionView>))
)]
async fn list_user_connections(call: Call, Path(user): Path<String>, listing: Listing) -> Result<Response> {
    let mut connections = call.visibility().connections(Kind::Connections, None)?;
    connections.retain(|connection| connection.actor().name() == user);
    respond(&call, &listing, connections).await
}

/// Show a connection
#[utoipa::path(get, path = "/api/connections/{name}", responses((status = OK, body = ConnectionView)))]
async fn show_connection(call: Call, Path(name): Path<String>, listing: Listing) -> Result<Response> {
    let connection = find(&call, Kind::Connections, Action::Get, &name)?;
    Ok(listing.respond_one(DetailedConnection::ask(vec![connection]).await[0].view(&call)))
}

/// Close a connection with 320
#[utoipa::path(delete, path = "/api/connections/{name}", params(Reason), responses((status = NO_CONTENT)))]
async fn close_connection(call: Call, Path(name): Path<String>, reason: Reason) -> Result<StatusCode> {
    let connection = find(&call, Kind::Connections, Action::Close, &name)?;
    call.admin.close_connections(&call.who, &[connection], reason.text()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Close a user's connections, in the namespaces where the caller may see or close them
#[utoipa::path(delete, path = "/api/connections/username/{user}", params(Reason), responses((status = NO_CONTENT)))]
async fn close_user_connections(call: Call, Path(user): Path<String>, reason: Reason) -> Result<StatusCode> {
    call.admin.close_connections_of(&call.who, &user, reason.text()).await?;
    Ok(StatusCode::NO_CONTENT)
}
