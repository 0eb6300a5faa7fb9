//! `/api/channels`. Rights on a channel go by the name of its user.

use axum::http::StatusCode;
use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_access::{Action, Kind};
use wardmq_admin::{Connection, channel_name};
use wardmq_http_api::{Call, Path, Routes};

use super::all_vhosts::{Within, for_one_or_all};
use super::connections::{DetailedConnection, Reason, find};
use super::node::node_name;
use crate::failure::{Failure, Result};
use crate::listing::Listing;

pub(super) fn routes() -> Routes {
    for_one_or_all(routes!(list_channels))
        .routes(routes!(list_connection_channels))
        .routes(routes!(show_channel, close_channel))
}

#[derive(Serialize, ToSchema)]
struct ChannelView {
    /// The connection's name and the channel's number, such as `10.0.0.7:41822 -> 93 (1)`. `93.1` works in a path too.
    name: String,
    number: u16,
    vhost: String,
    user: String,
    /// `running`, or `blocked` with its connection.
    state: &'static str,
    node: &'static str,
    connection_details: ConnectionSummary,
    confirm: bool,
    transactional: bool,
    prefetch_count: u16,
    global_prefetch_count: u16,
    consumer_count: usize,
    messages_unacknowledged: u64,
    messages_unconfirmed: u64,
    messages_uncommitted: u64,
}

#[derive(Serialize, ToSchema)]
struct ConnectionSummary {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer_host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer_port: Option<u16>,
}

fn channels_of(found: &DetailedConnection) -> impl Iterator<Item = ChannelView> {
    let (connection, peer) = (&found.connection, &found.connection.handshake().peer);
    found.details.iter().flat_map(|details| &details.channels).map(move |channel| ChannelView {
        name: channel_name(&found.name, channel.number),
        number: channel.number,
        vhost: connection.namespace().to_owned(),
        user: connection.actor().name().to_owned(),
        state: found.state(),
        node: node_name(),
        connection_details: ConnectionSummary {
            name: found.name.clone(),
            peer_host: peer.ip().map(|ip| ip.to_string()),
            peer_port: peer.address().map(|address| address.port()),
        },
        confirm: channel.confirm,
        transactional: channel.transactional,
        prefetch_count: channel.prefetch,
        global_prefetch_count: channel.global_prefetch,
        consumer_count: channel.consumers,
        messages_unacknowledged: channel.unacked,
        messages_unconfirmed: channel.unconfirmed,
        messages_uncommitted: channel.uncommitted,
    })
}

async fn find_channel(call: &Call, action: Action, name: &str) -> Result<(Connection, ChannelView)> {
    let missing = || Failure::not_found(format_args!("there is no channel '{name}' that you may see"));
    let parts = name.strip_suffix(')').map_or_else(|| name.rsplit_once('.'), |name| name.rsplit_once(" ("));
    let (connection, number) = parts.ok_or_else(missing)?;
    let connection = find(call, Kind::Channels, action, connection).map_err(|_| missing())?;
    let described = DetailedConnection::ask(vec![connection.clone()]).await;
    let channel = described.iter().flat_map(channels_of).find(|channel| number.parse() == Ok(channel.number));
    Ok((connection, channel.ok_or_else(missing)?))
}

async fn respond(listing: &Listing, connections: Vec<Connection>) -> Result<Response> {
    let channels: Vec<_> = DetailedConnection::ask(connections).await.iter().flat_map(channels_of).collect();
    listing.respond(&channels, |channel| (&channel.vhost, &channel.name), |channel| Some(*channel))
}

/// List the channels of a namespace
#[utoipa::path(
    get, path = "/api/vhosts/{vhost}/channels", params(Listing), responses((status = OK, body = Vec<ChannelView>))
)]
async fn list_channels(call: Call, Path(within): Path<Within>, listing: Listing) -> Result<Response> {
    respond(&listing, call.visibility().connections(Kind::Channels, within.vhost.as_deref())?).await
}

/// List the channels of a connection
#[utoipa::path(
    get, path = "/api/connections/{name}/channels", params(Listing), responses((status = OK, body = Vec<ChannelView>))
)]
async fn list_connection_channels(call: Call, Path(name): Path<String>, listing: Listing) -> Result<Response> {
    respond(&listing, vec![find(&call, Kind::Channels, Action::Get, &name)?]).await
}

/// Show a channel
#[utoipa::path(get, path = "/api/channels/{name}", responses((status = OK, body = ChannelView)))]
async fn show_channel(call: Call, Path(name): Path<String>, listing: Listing) -> Result<Response> {
    Ok(listing.respond_one(find_channel(&call, Action::Get, &name).await?.1))
}

/// Close a channel with 406, which returns its unacknowledged messages
#[utoipa::path(delete, path = "/api/channels/{name}", params(Reason), responses((status = NO_CONTENT)))]
async fn close_channel(call: Call, Path(name): Path<String>, reason: Reason) -> Result<StatusCode> {
    let (connection, channel) = find_channel(&call, Action::Close, &name).await?;
    call.admin.close_channel(&call.who, &connection, channel.number, reason.text()).await?;
    Ok(StatusCode::NO_CONTENT)
}
