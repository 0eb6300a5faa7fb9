//! What an import carries over although it works differently here.

use std::collections::BTreeSet;

use wardmq_admin::{PolicyEntry, PolicySpec, QueueType, Topology, table};

use crate::report::Report;

/// How the policy keys and queue arguments begin, after any `x-`, with which RabbitMQ places, copies and stores queues.
const WITHOUT_EFFECT: [&str; 11] = [
    "ha-",
    "initial-cluster-size",
    "max-in-memory-",
    "queue-leader-locator",
    "queue-master-locator",
    "queue-mode",
    "quorum-initial-group-size",
    "quorum-target-group-size",
    "stream-filter-size-bytes",
    "stream-max-segment-size-bytes",
    "target-group-size",
];

/// RabbitMQ keeps a policy from a type of queue if it has one of these keys.
const UNFIT_KEYS: [(QueueType, &[&str]); 3] = [
    (
        QueueType::Classic,
        &[
            "dead-letter-strategy",
            "delivery-limit",
            "initial-cluster-size",
            "max-age",
            "max-in-memory-bytes",
            "max-in-memory-length",
            "stream-max-segment-size-bytes",
            "target-group-size",
        ],
    ),
    (
        QueueType::Quorum,
        &[
            "ha-mode",
            "initial-cluster-size",
            "max-age",
            "queue-master-locator",
            "queue-mode",
            "stream-max-segment-size-bytes",
        ],
    ),
    (
        QueueType::Stream,
        &[
            "dead-letter-exchange",
            "dead-letter-routing-key",
            "dead-letter-strategy",
            "delivery-limit",
            "expires",
            "ha-mode",
            "max-in-memory-bytes",
            "max-in-memory-length",
            "max-length",
            "message-ttl",
            "overflow",
            "queue-master-locator",
            "queue-mode",
            "target-group-size",
        ],
    ),
];

pub(crate) fn note_differences(topology: &Topology, namespace: &str, report: &mut Report) {
    let keys = topology.queues.iter().flat_map(|queue| queue.arguments.keys());
    let keys = keys.chain(topology.policies.iter().flat_map(|policy| policy.definition.keys()));
    let has_no_effect = |key: &&String| WITHOUT_EFFECT.iter().any(|it| key.trim_start_matches("x-").starts_with(it));
    for key in keys.filter(has_no_effect).collect::<BTreeSet<_>>() {
        report.note(format_args!("The setting {key:?} in {namespace:?} is kept, and has no effect here."));
    }
    for exchange in topology.exchanges.iter().filter(|exchange| exchange.kind == "x-consistent-hash") {
        let label = exchange.label();
        report.note(format_args!("The {label} in {namespace:?} hashes differently, so a key may go to another queue."));
    }
    for policy in &topology.policies {
        for (queue_type, key) in wider_reach(policy) {
            report.note(format_args!(
                "The {} in {namespace:?} applies to {queue_type} queues here. RabbitMQ keeps it from them because of \
                 its key {key}. To do the same, narrow its apply-to.",
                policy.label()
            ));
        }
    }
}

/// The types of queue that the policy governs only here, each with the key that RabbitMQ objects to.
fn wider_reach(policy: &PolicyEntry) -> impl Iterator<Item = (QueueType, &'static str)> {
    let mut spec = PolicySpec::default();
    spec.definition = table::from_json(&policy.definition).unwrap_or_default();
    let apply_to = policy.apply_to.as_deref().unwrap_or("all").to_lowercase();
    UNFIT_KEYS.into_iter().filter_map(move |(queue_type, keys)| {
        let is_meant = ["all", "queues"].contains(&apply_to.as_str()) || apply_to.starts_with(queue_type.word());
        let unfit = keys.iter().find(|key| policy.definition.contains_key(**key))?;
        (is_meant && !spec.passes_over(queue_type)).then_some((queue_type, *unfit))
    })
}
