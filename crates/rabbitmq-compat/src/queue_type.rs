//! The ways in which RabbitMQ's exports say which type a queue has.

use serde::{Deserialize, Deserializer};
use wardmq_admin::QueueEntry;

pub(crate) const QUEUE_TYPE: &str = "x-queue-type";

#[derive(Deserialize)]
struct TypedQueue {
    /// Only `rabbitmqctl` writes it.
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(flatten)]
    queue: QueueEntry,
}

/// RabbitMQ also calls a type by its module's name.
pub(crate) fn plain_name(kind: &str) -> &str {
    match kind {
        "rabbit_classic_queue" => "classic",
        "rabbit_quorum_queue" => "quorum",
        "rabbit_stream_queue" => "stream",
        other => other,
    }
}

/// For `deserialize_with`: queues whose `x-queue-type` is the type that they had, wherever the file tells it. Without
/// one a queue would take the default of its virtual host, which may have changed since it was declared.
pub(crate) fn typed_queues<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<QueueEntry>, D::Error> {
    let with_type = |TypedQueue { kind, mut queue }| {
        // RabbitMQ 3.13 exports this for a queue that was declared without a type.
        queue.arguments.retain(|key, value| key != QUEUE_TYPE || value != "undefined");
        if let Some(kind) = kind {
            queue.arguments.entry(QUEUE_TYPE).or_insert(plain_name(&kind).into());
        }
        queue
    };
    Ok(Vec::deserialize(deserializer)?.into_iter().map(with_type).collect())
}
