//! `/api/connections`. Rights on a connection go by the name of its user.

use std::time::UNIX_EPOCH;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_access::{Action, Actor, Kind};
use wardmq_admin::table::Object;
use wardmq_admin::{Admin, Connection, ConnectionDetails, Visibility, table};
use wardmq_http_api::{Caller, Path, Query, Routes};

use super::node::node_name;
use crate::failure::{Failure, Result};
use crate::listing::Listing;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_all_connections))
        .routes(routes!(list_connections))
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
    /// The proxy that it came through.
    via: Option<String>,
    /// `running`, `blocked`, or `unknown` if it did not answer in time.
    state: &'static str,
    /// Always `network`.
    #[serde(rename = "type")]
    kind: &'static str,
    protocol: &'static str,
    node: &'static str,
    peer_host: Option<String>,
    peer_port: Option<u16>,
    ssl: bool,
    auth_mechanism: String,
    channels: usize,
    channel_max: u16,
    frame_max: u32,
    /// The heartbeat interval in seconds.
    timeout: u16,
    /// What the client says of itself, unchecked.
    #[schema(value_type = Object)]
    client_properties: Object,
    user_provided_name: Option<String>,
    /// Milliseconds since 1970.
    connected_at: u64,
    recv_oct: Option<u64>,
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

    fn view(&self) -> ConnectionView {
        let (actor, handshake) = (self.connection.actor(), self.connection.handshake());
        let given_name = handshake.client_properties.get("connection_name").and_then(|name| name.as_bytes());
        ConnectionView {
            name: self.name.clone(),
            vhost: self.connection.namespace().to_owned(),
            user: actor.name().to_owned(),
            credential: actor.credential().to_owned(),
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

pub(super) fn find(admin: &Admin, who: &Actor, kind: Kind, action: Action, name: &str) -> Result<Connection> {
    let found = Visibility::of(admin, who).connection(kind, action, name);
    found.ok_or_else(|| Failure::not_found(format_args!("there is no connection '{name}' that you may see")))
}

/// What a client that is closed is told.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Reason {
    /// What the client is told. The header `X-Reason` does the same.
    reason: Option<String>,
}

impl Reason {
    pub(super) fn or_from(self, headers: &HeaderMap) -> String {
        let in_header =
            || headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()).into_owned());
        self.reason.or_else(in_header).unwrap_or_else(|| "closed by an operator".into())
    }
}

async fn respond(listing: &Listing, connections: Vec<Connection>) -> Result<Response> {
    let described = DetailedConnection::ask(connections).await;
    listing.respond(described, |found| (found.connection.namespace(), &found.name), |found| Some(found.view()))
}

/// List the connections of every namespace
#[utoipa::path(get, path = "/api/connections", tag = "rabbitmq", params(Listing), responses((status = OK, body = Vec<ConnectionView>)))]
async fn list_all_connections(State(admin): State<Admin>, Caller(who): Caller, listing: Listing) -> Result<Response> {
    respond(&listing, Visibility::of(&admin, &who).connections(Kind::Connections, None)?).await
}

/// List the connections of a namespace
#[utoipa::path(
    get, path = "/api/vhosts/{vhost}/connections", tag = "rabbitmq", params(("vhost" = String, Path), Listing),
    responses((status = OK, body = Vec<ConnectionView>))
)]
async fn list_connections(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(vhost): Path<String>,
    listing: Listing,
) -> Result<Response> {
    respond(&listing, Visibility::of(&admin, &who).connections(Kind::Connections, Some(&vhost))?).await
}

/// List the connections of a user
#[utoipa::path(
    get, path = "/api/connections/username/{user}", tag = "rabbitmq", params(("user" = String, Path), Listing),
    responses((status = OK, body = Vec<ConnectionView>))
)]
async fn list_user_connections(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(user): Path<String>,
    listing: Listing,
) -> Result<Response> {
    let mut connections = Visibility::of(&admin, &who).connections(Kind::Connections, None)?;
    connections.retain(|connection| connection.actor().name() == user);
    respond(&listing, connections).await
}

/// Show a connection
#[utoipa::path(
    get, path = "/api/connections/{name}", tag = "rabbitmq", params(("name" = String, Path)),
    responses((status = OK, body = ConnectionView))
)]
async fn show_connection(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(name): Path<String>,
    listing: Listing,
) -> Result<Response> {
    let connection = find(&admin, &who, Kind::Connections, Action::Get, &name)?;
    Ok(listing.respond_one(
        DetailedConnection { name: connection.name(), details: connection.details().await, connection }.view(),
    ))
}

/// Close a connection with 320
#[utoipa::path(
    delete, path = "/api/connections/{name}", tag = "rabbitmq",
    params(("name" = String, Path), Reason), responses((status = NO_CONTENT))
)]
async fn close_connection(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(name): Path<String>,
    Query(reason): Query<Reason>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    let connection = find(&admin, &who, Kind::Connections, Action::Close, &name)?;
    admin.close_connections(&who, &[connection], &reason.or_from(&headers)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Close a user's connections, in the namespaces where the caller may see or close them
#[utoipa::path(
    delete, path = "/api/connections/username/{user}", tag = "rabbitmq",
    params(("user" = String, Path), Reason), responses((status = NO_CONTENT))
)]
async fn close_user_connections(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(user): Path<String>,
    Query(reason): Query<Reason>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    admin.close_connections_of(&who, &user, &reason.or_from(&headers)).await?;
    Ok(StatusCode::NO_CONTENT)
}
