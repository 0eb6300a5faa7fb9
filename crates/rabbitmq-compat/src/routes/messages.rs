//! Publishing one message, and taking or peeking at a few.

use std::time::UNIX_EPOCH;

use axum::extract::DefaultBodyLimit;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_admin::table::Object;
use wardmq_admin::{Message, Outcome, StreamOffset, table};
use wardmq_http_api::{Call, Json, Routes};
use wardmq_protocol::{Properties, PropertyFields, Publish};

use crate::body::Body;
use crate::failure::{Failure, Result};
use crate::paths::{Place, exchange_name};

/// A larger request to publish is answered with 413.
const MAX_PUBLISH_BYTES: usize = 4 << 20;
/// A request for more messages gets this many.
pub(super) const MAX_GET_COUNT: usize = 1000;

pub(super) fn routes() -> Routes {
    let publishing = Routes::new().routes(routes!(publish_message)).layer(DefaultBodyLimit::max(MAX_PUBLISH_BYTES));
    publishing.routes(routes!(get_messages))
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum PayloadEncoding {
    /// `auto`, when getting messages: text if it is UTF-8, and else base64.
    #[default]
    #[serde(alias = "auto")]
    String,
    Base64,
}

#[derive(Deserialize, ToSchema)]
struct Publication {
    routing_key: String,
    payload: String,
    #[serde(default)]
    payload_encoding: PayloadEncoding,
    /// AMQP's basic properties, such as `delivery_mode` and `headers`.
    #[serde(default, deserialize_with = "table::object")]
    properties: Object,
}

#[derive(Serialize, ToSchema)]
struct Routed {
    /// Whether it reached a queue.
    routed: bool,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
    /// They go back as they were, without counting as delivered.
    Peek,
}

#[derive(Deserialize, ToSchema)]
struct Fetch {
    /// At most 1,000 are returned.
    #[serde(deserialize_with = "crate::body::number")]
    count: usize,
    ackmode: AckMode,
    #[serde(default)]
    encoding: PayloadEncoding,
    /// The most bytes of each body to return.
    #[serde(default, deserialize_with = "crate::body::number")]
    truncate: Option<usize>,
    /// Where to begin in a stream, with `peek`: `first`, `last`, an offset, an age such as `1h`, or a time in UTC such as
    /// `2026-05-01T12:00:00Z`.
    #[schema(value_type = Option<String>)]
    offset: Option<Value>,
}

impl Fetch {
    fn start(&self) -> Result<Option<StreamOffset>> {
        let Some(offset) = &self.offset else { return Ok(None) };
        if !matches!(self.ackmode, AckMode::Peek) {
            return Err(Failure::invalid("an offset needs the ackmode peek"));
        }
        let text = offset.as_str().map_or_else(|| offset.to_string(), str::to_owned);
        parse_offset(&text).map(Some).map_err(Failure::invalid)
    }
}

pub(super) fn parse_offset(text: &str) -> Result<StreamOffset, String> {
    let time = humantime::parse_rfc3339_weak(text).ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let start = time.map_or_else(|| text.parse(), |time| Ok(StreamOffset::Since(time.as_secs())));
    start.map_err(|why| format!("offset: {why}"))
}

/// How a body is shown.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) truncate: Option<usize>,
    /// Whether UTF-8 is shown as text.
    pub(super) as_text: bool,
    /// Whether a text is cut between characters. RabbitMQ cuts anywhere, and then shows base64.
    pub(super) whole_characters: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct MessageView {
    exchange: String,
    routing_key: String,
    redelivered: bool,
    /// How many were ready behind it.
    message_count: u64,
    properties: Object,
    payload: String,
    payload_encoding: PayloadEncoding,
    /// The size of the whole body.
    payload_bytes: usize,
}

impl MessageView {
    pub(super) fn of(message: &Message, shape: Shape) -> Self {
        let mut body = &message.body[..message.body.len().min(shape.truncate.unwrap_or(usize::MAX))];
        if let Err(cut) = str::from_utf8(body)
            && shape.as_text
            && shape.whole_characters
            && str::from_utf8(&message.body).is_ok()
        {
            body = &body[..cut.valid_up_to()];
        }
        let (payload, payload_encoding) = match str::from_utf8(body) {
            Ok(text) if shape.as_text => (text.to_owned(), PayloadEncoding::String),
            _ => (STANDARD.encode(body), PayloadEncoding::Base64),
        };
        let properties = Properties::parse(&message.properties).map(|properties| describe(&properties.fields()));
        Self {
            exchange: table::text(&message.exchange),
            routing_key: table::text(&message.routing_key),
            redelivered: message.redelivered,
            message_count: message.remaining,
            properties: properties.unwrap_or_default(),
            payload,
            payload_encoding,
            payload_bytes: message.body.len(),
        }
    }
}

fn describe(fields: &PropertyFields) -> Object {
    let text = |bytes: Option<&[u8]>| bytes.map(table::text);
    let all = [
        ("content_type", text(fields.content_type).into()),
        ("content_encoding", text(fields.content_encoding).into()),
        ("headers", fields.headers.map(table::to_json).into()),
        ("delivery_mode", json!(fields.delivery_mode)),
        ("priority", fields.priority.into()),
        ("correlation_id", text(fields.correlation_id).into()),
        ("reply_to", text(fields.reply_to).into()),
        ("expiration", text(fields.expiration).into()),
        ("message_id", text(fields.message_id).into()),
        ("timestamp", fields.timestamp.into()),
        ("type", text(fields.kind).into()),
        ("user_id", text(fields.user_id).into()),
        ("app_id", text(fields.app_id).into()),
        ("cluster_id", text(fields.cluster_id).into()),
    ];
    all.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.to_owned(), value)).collect()
}

fn encode(properties: &Object) -> Result<Vec<u8>> {
    let given = |name: &str| properties.get(name).filter(|value| !value.is_null());
    let wrong = |name: &str, wanted: &str| Failure::invalid(format_args!("the property {name} must be {wanted}"));
    let text = |name: &str| {
        let short = given(name).map(|value| value.as_str().filter(|text| text.len() <= u8::MAX.into()));
        short
            .map(|text| text.map(str::as_bytes).ok_or_else(|| wrong(name, "a string of at most 255 bytes")))
            .transpose()
    };
    let number = |name: &str| {
        given(name).map(|value| value.as_u64().ok_or_else(|| wrong(name, "a whole number, 0 or more"))).transpose()
    };
    let octet = |name: &str| number(name)?.map(|n| u8::try_from(n).map_err(|_| wrong(name, "under 256"))).transpose();
    let headers = given("headers").map(|value| table::object(value).map_err(|_| wrong("headers", "an object")));
    let headers = headers.transpose()?.as_ref().map(table::from_json).transpose()?;
    let mut encoded = Vec::new();
    PropertyFields {
        content_type: text("content_type")?,
        content_encoding: text("content_encoding")?,
        headers: headers.as_ref().map(|table| table.view()),
        delivery_mode: octet("delivery_mode")?,
        priority: octet("priority")?,
        correlation_id: text("correlation_id")?,
        reply_to: text("reply_to")?,
        expiration: text("expiration")?,
        message_id: text("message_id")?,
        timestamp: number("timestamp")?,
        kind: text("type")?,
        user_id: text("user_id")?,
        app_id: text("app_id")?,
        cluster_id: text("cluster_id")?,
    }
    .encode(&mut encoded);
    Ok(encoded)
}

/// Publish a message; the answer is its confirm
#[utoipa::path(
    post, path = "/api/exchanges/{vhost}/{name}/publish", request_body = Publication,
    responses((status = OK, body = Routed))
)]
async fn publish_message(call: Call, at: Place, Body(message): Body<Publication>) -> Result<Json<Routed>> {
    let body = match message.payload_encoding {
        PayloadEncoding::String => message.payload.into_bytes(),
        PayloadEncoding::Base64 => {
            STANDARD.decode(message.payload).map_err(|_| Failure::invalid("the payload is not base64"))?
        }
    };
    let properties = encode(&message.properties)?;
    let publish = Publish {
        exchange: exchange_name(&at.name).as_bytes(),
        routing_key: message.routing_key.as_bytes(),
        mandatory: false,
        immediate: false,
        properties: Properties::parse(&properties)?,
        body: &body,
    };
    Ok(Json(Routed { routed: call.admin.publish(&call.who, &at.vhost, &publish).await? }))
}

/// Take messages from a queue, or peek at them
#[utoipa::path(
    post, path = "/api/queues/{vhost}/{name}/get", request_body = Fetch,
    responses((status = OK, body = Vec<MessageView>))
)]
async fn get_messages(call: Call, at: Place, Body(fetch): Body<Fetch>) -> Result<Json<Vec<MessageView>>> {
    if fetch.count == 0 {
        return Err(Failure::invalid("count must be 1 or more"));
    }
    let outcome = match fetch.ackmode {
        AckMode::AckRequeueTrue => (Outcome::Requeued, "ack_requeue_true"),
        AckMode::RejectRequeueTrue => (Outcome::Failed, "reject_requeue_true"),
        AckMode::AckRequeueFalse => (Outcome::Acked, "ack_requeue_false"),
        AckMode::RejectRequeueFalse => (Outcome::Rejected, "reject_requeue_false"),
        AckMode::Peek => (Outcome::Peeked, "peek"),
    };
    let wanted = (fetch.count.min(MAX_GET_COUNT), fetch.start()?);
    let messages = call.admin.fetch(&call.who, &at.vhost, &at.name, wanted, outcome).await?;
    let (as_text, whole_characters) = (fetch.encoding == PayloadEncoding::String, outcome.0 == Outcome::Peeked);
    let shape = Shape { truncate: fetch.truncate, as_text, whole_characters };
    Ok(Json(messages.into_iter().map(|message| MessageView::of(&message, shape)).collect()))
}
