//! What a definitions file can declare that has no counterpart here.

use std::collections::HashSet;

use serde_json::Value;
use wardmq_admin::{BUILT_IN_EXCHANGES, PolicySpec, RESERVED_PREFIX, Topology};

use crate::queue_type::QUEUE_TYPE;
use crate::report::Report;

pub(crate) const PLUGIN_TYPES: [&str; 3] = ["x-consistent-hash", "x-delayed-message", "x-federation-upstream"];
const LINKS_OWN: &str = "x-internal-purpose";
const MADE_BY_A_LINK: &str = "another broker's federation link made it, and does so here once it connects here";
/// It changes nothing here, and RabbitMQ takes it for any type of queue.
const NEUTRAL_POLICY_KEY: &str = "queue-version";

/// Leaves out, and reports, what is right for RabbitMQ and has no counterpart here.
pub(crate) fn drop_unsupported(topology: &mut Topology, namespace: &str, report: &mut Report) {
    let mut omit = |what: String, reason: &str| report.omit(format_args!("{what} in {namespace:?}"), reason);
    let mut dropped = HashSet::new();
    topology.exchanges.retain(|exchange| !BUILT_IN_EXCHANGES.contains(&exchange.name.as_str()));
    topology.exchanges.retain(|exchange| {
        let routes_as = exchange.arguments.get("x-delayed-type").filter(|_| exchange.kind == "x-delayed-message");
        let kind = routes_as.and_then(Value::as_str).unwrap_or(&exchange.kind);
        let reason = if exchange.name.starts_with(RESERVED_PREFIX) {
            "names that begin with amq. are reserved".into()
        } else if exchange.arguments.contains_key(LINKS_OWN) {
            MADE_BY_A_LINK.into()
        } else if kind.starts_with("x-") && !PLUGIN_TYPES.contains(&kind) {
            format!("WardMQ has no exchange type {kind}")
        } else {
            return true;
        };
        omit(exchange.label(), &reason);
        dropped.insert(("exchange", exchange.name.clone()));
        false
    });
    topology.queues.retain(|queue| {
        let kind = queue.arguments.get(QUEUE_TYPE).and_then(Value::as_str).unwrap_or_default();
        let reason = if queue.name.starts_with(RESERVED_PREFIX) {
            "its name was made up by the server, for one client".into()
        } else if queue.arguments.contains_key(LINKS_OWN) {
            MADE_BY_A_LINK.into()
        } else if kind.starts_with("rabbit_") {
            format!("WardMQ has no queue type {kind}")
        } else {
            return true;
        };
        omit(queue.label(), &reason);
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
    for policy in topology.policies.iter_mut().chain(&mut topology.operator_policies) {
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
