//! What a definitions file can declare that has no counterpart here.

use std::collections::HashSet;

use wardmq_admin::{BUILT_IN_EXCHANGES, PolicySpec, RESERVED_PREFIX, Topology};

use crate::report::Report;

const PLUGIN_TYPES: [&str; 2] = ["x-consistent-hash", "x-delayed-message"];
/// It changes nothing here, and RabbitMQ takes it for any type of queue.
const NEUTRAL_POLICY_KEY: &str = "queue-version";
const QUEUE_TYPE: &str = "x-queue-type";

/// Leaves out, and reports, what is right for RabbitMQ and has no counterpart here.
pub(crate) fn drop_unsupported(topology: &mut Topology, namespace: &str, report: &mut Report) {
    let mut omit = |what: String, reason: &str| report.omit(format_args!("{what} in {namespace:?}"), reason);
    let mut dropped = HashSet::new();
    topology.exchanges.retain(|exchange| !BUILT_IN_EXCHANGES.contains(&exchange.name.as_str()));
    topology.exchanges.retain(|exchange| {
        let reason = if exchange.name.starts_with(RESERVED_PREFIX) {
            "names that begin with amq. are reserved".into()
        } else if exchange.kind.starts_with("x-") && !PLUGIN_TYPES.contains(&exchange.kind.as_str()) {
            format!("WardMQ has no exchange type {}", exchange.kind)
        } else {
            return true;
        };
        omit(exchange.label(), &reason);
        dropped.insert(("exchange", exchange.name.clone()));
        false
    });
    topology.queues.retain_mut(|queue| {
        // RabbitMQ 3.13 exports this for a queue that was declared without a type.
        queue.arguments.retain(|key, value| key != QUEUE_TYPE || value != "undefined");
        if !queue.name.starts_with(RESERVED_PREFIX) {
            return true;
        }
        omit(queue.label(), "its name was made up by the server, for one client");
        dropped.insert(("queue", queue.name.clone()));
        false
    });
    // Old exports list each queue's binding to the default exchange.
    topology.bindings.retain(|binding| !binding.source.is_empty());
    topology.bindings.retain(|binding| {
        let is_dropped =
            |kind, name: &String| name.starts_with("amq.rabbitmq.") || dropped.contains(&(kind, name.clone()));
        let kind = if binding.destination_type == "queue" { "queue" } else { "exchange" };
        let lacks_an_end = is_dropped("exchange", &binding.source) || is_dropped(kind, &binding.destination);
        if lacks_an_end {
            omit(binding.label(), "one of its ends is not carried over");
        }
        !lacks_an_end
    });
    for policy in &mut topology.policies {
        let (label, was_empty) = (policy.label(), policy.definition.is_empty());
        policy.definition.retain(|key, _| {
            if !PolicySpec::is_key(key) {
                omit(format!("{key:?} of {label}"), "WardMQ has no such policy key");
            }
            PolicySpec::is_key(key)
        });
        // Without the policy, one of lower priority would take its place.
        if !was_empty && policy.definition.is_empty() {
            policy.definition.insert(NEUTRAL_POLICY_KEY.into(), 2.into());
        }
    }
}
