//! The queues, exchanges, bindings and policies that an import makes in one namespace.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wardmq_access::{Kind, Resource};
use wardmq_broker::{ApplyTo, BindingSpec, Broker, Declaration, ExchangeOptions, PolicySpec, QueueOptions, RouteKind};

use super::Report;
use super::definitions::{BindingEntry, ExchangeEntry, PolicyEntry, QueueEntry};
use crate::error::{Error, Result};
use crate::rabbit::table;

/// Only the broker makes names that begin so.
pub(super) const RESERVED_PREFIX: &str = "amq.";
pub(super) const BUILT_IN_EXCHANGES: [&str; 6] =
    ["", "amq.direct", "amq.fanout", "amq.headers", "amq.match", "amq.topic"];
const PLUGIN_TYPES: [&str; 2] = ["x-consistent-hash", "x-delayed-message"];
/// It changes nothing here, and RabbitMQ takes it for any type of queue.
const NEUTRAL_POLICY_KEY: &str = "queue-version";
const QUEUE_TYPE: &str = "x-queue-type";

/// Its serde form is part of the stored format of an unfinished import.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Topology {
    pub(super) exchanges: Vec<ExchangeEntry>,
    pub(super) queues: Vec<QueueEntry>,
    pub(super) bindings: Vec<BindingEntry>,
    pub(super) policies: Vec<PolicyEntry>,
}

impl Topology {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn audit_details(&self) -> Value {
        json!(self)
    }

    /// Leaves out, and reports, what is right for RabbitMQ and has no counterpart here.
    pub(super) fn drop_unsupported(&mut self, namespace: &str, report: &mut Report) {
        let mut omit = |what: String, reason: &str| report.omit(format_args!("{what} in {namespace:?}"), reason);
        let mut dropped = HashSet::new();
        self.exchanges.retain(|exchange| !BUILT_IN_EXCHANGES.contains(&exchange.name.as_str()));
        self.exchanges.retain(|exchange| {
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
        self.queues.retain_mut(|queue| {
            // RabbitMQ 3.13 exports this for a queue that was declared without a type.
            queue.arguments.retain(|key, value| key != QUEUE_TYPE || value != "undefined");
            let reason = if queue.name.starts_with(RESERVED_PREFIX) {
                "its name was made up by the server, for one client"
            } else if queue.arguments.get(QUEUE_TYPE).is_some_and(|kind| kind == "stream") {
                "WardMQ has no streams"
            } else {
                return true;
            };
            omit(queue.label(), reason);
            dropped.insert(("queue", queue.name.clone()));
            false
        });
        // Old exports list each queue's binding to the default exchange.
        self.bindings.retain(|binding| !binding.source.is_empty());
        self.bindings.retain(|binding| {
            let is_dropped =
                |kind, name: &String| name.starts_with("amq.rabbitmq.") || dropped.contains(&(kind, name.clone()));
            let kind = if binding.destination_type == "queue" { "queue" } else { "exchange" };
            let lacks_an_end = is_dropped("exchange", &binding.source) || is_dropped(kind, &binding.destination);
            if lacks_an_end {
                omit(binding.label(), "one of its ends is not carried over");
            }
            !lacks_an_end
        });
        self.policies.retain_mut(|policy| {
            if policy.apply_to.as_ref().is_some_and(|to| to.eq_ignore_ascii_case("streams")) {
                omit(policy.label(), "WardMQ has no streams");
                return false;
            }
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
            true
        });
    }

    /// In an order in which they can be made, each with its name for errors.
    pub(super) fn declarations(&self) -> Result<(Vec<Declaration>, Vec<String>)> {
        let exchanges = self.exchanges.iter().map(|entry| (entry.declaration(), entry.label()));
        let queues = self.queues.iter().map(|entry| (entry.declaration(), entry.label()));
        let bindings = self.bindings.iter().map(|entry| (entry.declaration(), entry.label()));
        let policies = self.policies.iter().map(|entry| (entry.declaration(), entry.label()));
        let all = exchanges.chain(queues).chain(bindings).chain(policies);
        all.map(|(declaration, label)| Ok((declaration.map_err(|error| error.within(&label))?, label))).collect()
    }

    /// Fails on the first declaration that the broker would refuse, and counts the rest.
    /// If all is there already it empties itself, so that nothing is declared or recorded.
    pub(super) fn rehearse(
        &mut self,
        broker: &Broker,
        namespace: &str,
        max_queues: Option<u32>,
        report: &mut Report,
    ) -> Result<()> {
        let (declarations, labels) = self.declarations()?;
        if let Some((position, refusal)) = broker.check_declarations(namespace, &declarations).into_iter().next() {
            return Err(Error::invalid(Error::from(refusal)).within(&labels[position]));
        }
        let existing = broker.resources(namespace);
        let mut names: HashSet<_> = existing.iter().map(|resource| (resource.kind(), resource.name())).collect();
        self.exchanges.iter().for_each(|entry| report.count("exchanges", names.insert((Kind::Exchanges, &entry.name))));
        let queue_count =
            |names: &HashSet<(Kind, &str)>| names.iter().filter(|(kind, _)| *kind == Kind::Queues).count();
        let before = queue_count(&names);
        self.queues.iter().for_each(|entry| report.count("queues", names.insert((Kind::Queues, &entry.name))));
        let after = queue_count(&names);
        if let Some(limit) = max_queues.filter(|&limit| after > before && after > limit as usize) {
            return Err(Error::invalid(format_args!("it would have {after} queues, and its limit is {limit}")));
        }

        let routes = broker.routes(namespace).into_iter().filter(|route| route.kind == RouteKind::Binding);
        let mut bound: HashSet<_> = routes
            .map(|route| {
                let (source, target, arguments) =
                    (route.source.name(), &route.target, table::to_json(route.arguments.view()));
                json!([source, target.kind().singular(), target.name(), route.key, arguments]).to_string()
            })
            .collect();
        let bound_before = bound.len();
        for BindingEntry { source, destination_type, destination, routing_key, arguments, .. } in &self.bindings {
            report.count(
                "bindings",
                bound.insert(json!([source, destination_type, destination, routing_key, arguments]).to_string()),
            );
        }
        let policies = broker.policies(namespace);
        self.policies
            .iter()
            .for_each(|entry| report.count("policies", policies.iter().all(|old| old.spec.name != entry.name)));
        let changes_a_policy = declarations.iter().any(|declaration| {
            matches!(declaration, Declaration::Policy(new) if policies.iter().all(|old| old.spec != *new))
        });
        if names.len() == existing.len() && bound.len() == bound_before && !changes_a_policy {
            *self = Self::default();
        }
        Ok(())
    }
}

impl ExchangeEntry {
    fn label(&self) -> String {
        format!("exchange {:?}", self.name)
    }

    fn declaration(&self) -> Result<Declaration> {
        let mut options = ExchangeOptions::default();
        (options.kind, options.arguments) = (self.kind.clone(), table::from_json(&self.arguments)?);
        (options.durable, options.auto_delete, options.internal) = (self.durable, self.auto_delete, self.internal);
        Ok(Declaration::Exchange(self.name.clone(), options))
    }
}

impl QueueEntry {
    fn label(&self) -> String {
        format!("queue {:?}", self.name)
    }

    fn declaration(&self) -> Result<Declaration> {
        let mut options = QueueOptions::default();
        (options.durable, options.auto_delete) = (self.durable, self.auto_delete);
        options.arguments = table::from_json(&self.arguments)?;
        Ok(Declaration::Queue(self.name.clone(), options))
    }
}

impl BindingEntry {
    fn label(&self) -> String {
        format!("binding from {:?} to {:?}", self.source, self.destination)
    }

    fn declaration(&self) -> Result<Declaration> {
        let to_exchange = match self.destination_type.as_str() {
            "queue" => false,
            "exchange" => true,
            other => return Err(Error::invalid(format_args!("destination_type is queue or exchange, not {other:?}"))),
        };
        let [source, destination, key] = [&self.source, &self.destination, &self.routing_key].map(String::clone);
        Ok(Declaration::Binding(BindingSpec {
            source,
            to_exchange,
            destination,
            key,
            arguments: table::from_json(&self.arguments)?,
        }))
    }
}

impl PolicyEntry {
    fn label(&self) -> String {
        format!("policy {:?}", self.name)
    }

    fn declaration(&self) -> Result<Declaration> {
        let mut policy = PolicySpec::default();
        let apply_to = self.apply_to.as_ref().map(|word| serde_json::from_value(Value::from(word.to_lowercase())));
        policy.apply_to =
            apply_to.unwrap_or(Ok(ApplyTo::All)).map_err(|error| Error::invalid(error).within("apply-to"))?;
        (policy.name, policy.pattern, policy.priority) = (self.name.clone(), self.pattern.clone(), self.priority);
        policy.definition = table::from_json(&self.definition)?;
        Ok(Declaration::Policy(policy))
    }
}
