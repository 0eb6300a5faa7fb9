//! `/api/consumers`. Whoever may inspect a queue sees its consumers.

use axum::extract::State;
use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_access::{Actor, Kind};
use wardmq_admin::table::Object;
use wardmq_admin::{Admin, Connection, ConsumerInfo, Visibility, Visible, Wait, channel_name, key_of};
use wardmq_http_api::{Caller, Path, Routes};

use super::node::node_name;
use crate::failure::Result;
use crate::listing::Listing;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_all_consumers)).routes(routes!(list_consumers))
}

#[derive(Serialize, ToSchema)]
pub(super) struct ConsumerView {
    consumer_tag: String,
    queue: QueueName,
    /// Empty without `channels:get` on its user.
    channel_details: ChannelDetails,
    ack_required: bool,
    exclusive: bool,
    prefetch_count: u16,
    /// False while another is the single active consumer.
    active: bool,
    /// `up` or `waiting`.
    activity_status: &'static str,
    /// `x-priority`, unless that is 0.
    #[schema(value_type = Object)]
    arguments: Object,
    messages_unacknowledged: u64,
    /// `messages`: it has room. `acks`: its prefetch is full. `socket`: it reads too slowly. `turn`: it is not the
    /// single active consumer.
    waiting_for: &'static str,
}

#[derive(Serialize, ToSchema)]
struct QueueName {
    name: String,
    vhost: String,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum ChannelDetails {
    Shown {
        name: String,
        number: u16,
        user: String,
        node: &'static str,
        connection_name: String,
        peer_host: Option<String>,
        peer_port: Option<u16>,
    },
    Hidden {},
}

impl ChannelDetails {
    fn of(consumer: &ConsumerInfo, connection: Option<Connection>) -> Self {
        let Some(connection) = connection else {
            return Self::Hidden {};
        };
        let peer = &connection.handshake().peer;
        Self::Shown {
            name: channel_name(&connection.name(), consumer.channel),
            number: consumer.channel,
            user: connection.actor().name().to_owned(),
            node: node_name(),
            connection_name: connection.name(),
            peer_host: peer.ip().map(|ip| ip.to_string()),
            peer_port: peer.address().map(|address| address.port()),
        }
    }
}

pub(super) fn consumers_of(admin: &Admin, who: &Actor, queue: &Visible) -> Vec<ConsumerView> {
    let (vhost, name) = key_of(queue);
    let view = |(consumer, connection): (ConsumerInfo, _)| ConsumerView {
        queue: QueueName { name: name.to_owned(), vhost: vhost.to_owned() },
        channel_details: ChannelDetails::of(&consumer, connection),
        ack_required: !consumer.no_ack,
        exclusive: consumer.exclusive,
        prefetch_count: consumer.prefetch,
        active: consumer.wait != Wait::Standby,
        activity_status: if consumer.wait == Wait::Standby { "waiting" } else { "up" },
        arguments: (consumer.priority != 0)
            .then(|| ("x-priority".to_owned(), consumer.priority.into()))
            .into_iter()
            .collect(),
        messages_unacknowledged: consumer.unacked,
        waiting_for: match consumer.wait {
            Wait::PrefetchFull => "acks",
            Wait::SocketFull => "socket",
            Wait::Standby => "turn",
            _ => "messages",
        },
        consumer_tag: consumer.tag,
    };
    Visibility::of(admin, who).consumers(queue).map(view).collect()
}

fn list(admin: &Admin, who: &Actor, vhost: Option<&str>, listing: &Listing) -> Result<Response> {
    let queues = Visibility::of(admin, who).resources(Kind::Queues, vhost)?;
    let consumers: Vec<_> = queues.iter().flat_map(|queue| consumers_of(admin, who, queue)).collect();
    listing.respond(consumers.iter().collect(), |found| (&found.queue.vhost, &found.queue.name), |found| Some(*found))
}

/// List the consumers of every namespace; `name` filters by queue
#[utoipa::path(get, path = "/api/consumers", tag = "rabbitmq", params(Listing), responses((status = OK, body = Vec<ConsumerView>)))]
async fn list_all_consumers(State(admin): State<Admin>, Caller(who): Caller, listing: Listing) -> Result<Response> {
    list(&admin, &who, None, &listing)
}

/// List the consumers of a namespace; `name` filters by queue
#[utoipa::path(
    get, path = "/api/consumers/{vhost}", tag = "rabbitmq", params(("vhost" = String, Path), Listing),
    responses((status = OK, body = Vec<ConsumerView>))
)]
async fn list_consumers(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(vhost): Path<String>,
    listing: Listing,
) -> Result<Response> {
    list(&admin, &who, Some(&vhost), &listing)
}
