//! `/api/ward/messages`, which shows messages as `get` does.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_admin::{BrowseFrom, Error, default_namespace};
use wardmq_http_api::{Call, Json, Query, Result, Routes};

use super::messages::{MAX_GET_COUNT, MessageView, Shape, parse_offset};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(browse_messages))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Wanted {
    /// The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    queue: String,
    /// From 1 to 1,000. The default is 20.
    count: Option<usize>,
    /// A `position` or the `next` of an earlier answer.
    from: Option<String>,
    /// In a stream, without `from`: `first`, `last`, an offset, an age such as `1h`, or a time in UTC.
    offset: Option<String>,
    /// The most bytes of each body to return.
    truncate: Option<usize>,
    /// The dead letters that wait for their route, in place of the ready messages.
    #[serde(default)]
    dead_letters: bool,
}

#[derive(Serialize, ToSchema)]
struct MessagePage {
    messages: Vec<PlacedMessage>,
    /// The `from` of the following page, if there is one.
    next: Option<String>,
    /// How many messages there are in all.
    total: u64,
    stream: bool,
}

#[derive(Serialize, ToSchema)]
struct PlacedMessage {
    /// It holds until the broker restarts. In a stream it is `0.OFFSET`.
    position: String,
    #[serde(flatten)]
    message: MessageView,
}

/// Read a page of a queue's messages, without delivering them
#[utoipa::path(get, path = "/api/ward/messages", params(Wanted), responses((status = OK, body = MessagePage)))]
async fn browse_messages(Call { admin, who }: Call, Query(wanted): Query<Wanted>) -> Result<Json<MessagePage>> {
    let count = Some(wanted.count.unwrap_or(20)).filter(|count| (1..=MAX_GET_COUNT).contains(count));
    let count = count.ok_or_else(|| Error::invalid(format_args!("count is from 1 to {MAX_GET_COUNT}")))?;
    let from = match (&wanted.from, &wanted.offset) {
        (Some(from), _) => BrowseFrom::Position(from.parse().map_err(|why| Error::invalid(why).within("from"))?),
        (None, Some(offset)) => BrowseFrom::Offset(parse_offset(offset.trim()).map_err(Error::invalid)?),
        (None, None) => BrowseFrom::Front,
    };
    let page = admin.browse(&who, (&wanted.namespace, &wanted.queue), (from, count), wanted.dead_letters).await?;
    let shape = Shape { truncate: wanted.truncate, as_text: true, whole_characters: true };
    let messages = page.messages.into_iter().map(|(position, message)| PlacedMessage {
        position: position.to_string(),
        message: MessageView::of(&message, shape),
    });
    Ok(Json(MessagePage {
        messages: messages.collect(),
        next: page.next.map(|it| it.to_string()),
        total: page.total,
        stream: page.is_stream,
    }))
}
