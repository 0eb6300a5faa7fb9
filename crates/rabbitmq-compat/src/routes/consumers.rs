//! `/api/consumers`. Whoever may inspect a queue sees its consumers.

use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_access::Kind;
use wardmq_admin::table::Object;
use wardmq_admin::{Connection, ConsumerInfo, Visible, Wait, channel_name, key_of};
use wardmq_http_api::{Call, Path, Routes};

use super::all_vhosts::{Within, for_one_or_all};
use super::node::node_name;
use crate::failure::Result;
use crate::listing::Listing;

pub(super) fn routes() -> Routes {
    for_one_or_all(routes!(list_consumers))
}

#[derive(Serialize, ToSchema)]
pub(super) struct ConsumerView {
    consumer_tag: String,
    queue: QueueName,
    /// Shown with `grant` on the queue, or with `channels:get` on that user.
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    /// Empty without `channels:get` on its user.
    channel_details: ChannelDetails,
    ack_required: bool,
    exclusive: bool,
    prefetch_count: u16,
    /// For how many milliseconds it may leave a message unacknowledged. 0 is no limit.
    consumer_timeout: u64,
    /// False while another is the single active consumer.
    active: bool,
    /// `up` or `waiting`.
    activity_status: &'static str,
    /// `x-priority`, unless that is 0.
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
        #[serde(skip_serializing_if = "Option::is_none")]
        peer_host: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        peer_port: Option<u16>,
    },
    Hidden {},
}

impl ChannelDetails {
    fn of(consumer: &ConsumerInfo, connection: Connection) -> Self {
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

pub(super) fn consumers_of(call: &Call, queue: &Visible) -> Vec<ConsumerView> {
    let (vhost, name) = key_of(queue);
    let view = |(consumer, connection): (ConsumerInfo, Option<Connection>)| ConsumerView {
        queue: QueueName { name: name.to_owned(), vhost: vhost.to_owned() },
        channel_details: connection.map_or(ChannelDetails::Hidden {}, |found| ChannelDetails::of(&consumer, found)),
        user: call.visibility().user_of(queue, &consumer),
        ack_required: !consumer.no_ack,
        exclusive: consumer.exclusive,
        prefetch_count: consumer.prefetch,
        consumer_timeout: consumer.ack_timeout.unwrap_or(0),
        active: consumer.wait != Wait::Standby,
        activity_status: if consumer.wait == Wait::Standby { "waiting" } else { "up" },
        arguments: Object::from_iter((consumer.priority != 0).then(|| ("x-priority".into(), consumer.priority.into()))),
        messages_unacknowledged: consumer.unacked,
        waiting_for: match consumer.wait {
            Wait::PrefetchFull => "acks",
            Wait::SocketFull => "socket",
            Wait::Standby => "turn",
            _ => "messages",
        },
        consumer_tag: consumer.tag,
    };
    call.visibility().consumers(queue).map(view).collect()
}

/// List the consumers of a namespace; `name` filters by queue
#[utoipa::path(
    get, path = "/api/consumers/{vhost}", params(Listing), responses((status = OK, body = Vec<ConsumerView>))
)]
async fn list_consumers(call: Call, Path(within): Path<Within>, listing: Listing) -> Result<Response> {
    let queues = call.visibility().resources(Kind::Queues, within.vhost.as_deref())?;
    let consumers: Vec<_> = queues.flat_map(|queue| consumers_of(&call, &queue)).collect();
    listing.respond(&consumers, |found| (&found.queue.vhost, &found.queue.name), |found| Some(*found))
}
