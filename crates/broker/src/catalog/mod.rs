//! The topology as it is stored in the message store's catalog.
//!
//! | key | value |
//! |---|---|
//! | `format` | the version of these entries and of the message envelope, in decimal |
//! | `clock` | the JSON of the last reading of the broker's clock beside the system's |
//! | `queue/ID`, `exchange/ID`, `binding/ID`, `policy/ID`, `parameter/ID` | the JSON of the structs below; arguments are an AMQP table in hex |
//! | `remembered/ID` | the JSON of the owner and grants of a shared resource that is gone, or that a restart will end |
//! | `parked/ID` | the id of the log that holds queue ID's waiting dead letters |
//! | `side/ID` | the JSON of the queue or exchange that log ID belongs to, and of what it holds for it |
//! | `place/ID/NAME` | the JSON of the place in stream ID of the reader whose user and tag NAME has in JSON |
//! | `global/NAME` | the JSON of a global parameter's value, as a string |
//! | `intent/NAME` | an administrative change that spans two stores and is not finished |
//!
//! An ID is 16 hexadecimal digits, so entries load in the order in which they were made. An unknown key or field is
//! an error, since it might restrict something.

mod mend;
mod sorted;
mod upgrade;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wardmq_access::{Acl, Resource, SubjectId};
use wardmq_message_store::Log;

pub use self::mend::mend_topology;
pub(crate) use self::sorted::{Entries, Sorted, sort};
use crate::binding::Binding;
use crate::clock::Reading;
use crate::controls::Authors;
use crate::parameter::{Parameter, ParameterSpec};
use crate::policy::{ApplyTo, ResourcePolicy};
use crate::resource::QueueOrExchange;
use crate::topology::{Remembered, Spec};

pub(crate) const FORMAT_KEY: &str = "format";
pub(crate) const FORMAT: &str = "2";
const CLOCK_KEY: &str = "clock";

pub(crate) struct Entry {
    pub(crate) key: Vec<u8>,
    pub(crate) value: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredQueue {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) auto_delete: bool,
    pub(crate) arguments: String,
    pub(crate) acl: Acl,
    pub(crate) creator: Option<SubjectId>,
    pub(crate) dead_letter_authors: Option<Authors>,
    /// The policy that governs it, so that a suspended one keeps its place over a restart.
    pub(crate) policy: Option<Arc<str>>,
    /// One for each priority that it was declared with, lowest first.
    pub(crate) logs: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredExchange {
    pub(crate) namespace: String,
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) auto_delete: bool,
    pub(crate) internal: bool,
    pub(crate) arguments: String,
    pub(crate) acl: Acl,
    pub(crate) alternate_authors: Option<Authors>,
    pub(crate) policy: Option<Arc<str>>,
    pub(crate) delay_log: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredBinding {
    pub(crate) namespace: String,
    pub(crate) source: String,
    pub(crate) destination: StoredDestination,
    pub(crate) key: String,
    pub(crate) arguments: String,
    pub(crate) authors: Authors,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum StoredDestination {
    Queue(String),
    Exchange(String),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredPolicy {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) pattern: String,
    pub(crate) apply_to: ApplyTo,
    pub(crate) priority: i64,
    pub(crate) definition: String,
    pub(crate) authors: Authors,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_operator: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredParameter {
    pub(crate) namespace: String,
    pub(crate) spec: ParameterSpec,
    pub(crate) authors: Authors,
    pub(crate) progress: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredRemembered {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// `None` for a queue.
    pub(crate) exchange: Option<RememberedExchange>,
    pub(crate) durable: bool,
    pub(crate) auto_delete: bool,
    pub(crate) arguments: String,
    pub(crate) acl: Acl,
    pub(crate) creator: Option<SubjectId>,
    pub(crate) authors: Option<Authors>,
    pub(crate) gone_at: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RememberedExchange {
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) internal: bool,
}

fn key(kind: &str, id: u64) -> Vec<u8> {
    format!("{kind}/{id:016x}").into_bytes()
}

fn entry(key: Vec<u8>, value: &impl Serialize) -> Entry {
    Entry { key, value: serde_json::to_vec(value).expect("stored topology has only strings as keys") }
}

pub(crate) fn resource_key(resource: &QueueOrExchange) -> Vec<u8> {
    key(if matches!(resource, QueueOrExchange::Queue(_)) { "queue" } else { "exchange" }, resource.id())
}

pub(crate) fn binding_key(id: u64) -> Vec<u8> {
    key("binding", id)
}

pub(crate) fn parked_key(queue_id: u64) -> Vec<u8> {
    key("parked", queue_id)
}

pub(crate) fn intent_key(name: &str) -> Vec<u8> {
    format!("intent/{name}").into_bytes()
}

pub(crate) fn clock_entry(reading: Reading) -> Entry {
    entry(CLOCK_KEY.into(), &reading)
}

pub(crate) fn parked_entry(queue_id: u64, log: &Log) -> Entry {
    entry(parked_key(queue_id), &log.id())
}

pub(crate) fn remembered_key(id: u64) -> Vec<u8> {
    key("remembered", id)
}

pub(crate) fn remembered_entry(namespace: &str, kept: &Remembered) -> Entry {
    let (exchange, durable, auto_delete, arguments) = match &kept.spec {
        Spec::Queue(spec) => (None, spec.durable, spec.auto_delete, &spec.arguments),
        Spec::Exchange(spec) => {
            let exchange = RememberedExchange { kind: spec.kind.clone(), internal: spec.internal };
            (Some(exchange), spec.durable, spec.auto_delete, &spec.arguments)
        }
    };
    let stored = StoredRemembered {
        namespace: namespace.into(),
        name: kept.name.to_string(),
        exchange,
        durable,
        auto_delete,
        arguments: hex::encode(arguments.as_bytes()),
        acl: Acl::clone(&kept.acl),
        authors: kept.authors.clone(),
        creator: kept.creator.clone(),
        gone_at: kept.gone_at,
    };
    entry(remembered_key(kept.id), &stored)
}

/// `None` for that of which nothing outlives a restart.
pub(crate) fn resource_entry(resource: &QueueOrExchange) -> Option<Entry> {
    if !resource.is_stored() {
        return Remembered::of(resource).map(|kept| remembered_entry(resource.namespace(), &kept));
    }
    let acl = Acl::clone(&resource.controls().acl.load());
    let authors = resource.declared_route().map(|route| route.authors.clone());
    Some(match resource {
        QueueOrExchange::Queue(queue) => {
            let stored = StoredQueue {
                namespace: queue.namespace.to_string(),
                name: queue.name.to_string(),
                auto_delete: queue.spec.auto_delete,
                arguments: hex::encode(queue.spec.arguments.as_bytes()),
                acl,
                creator: queue.creator.clone(),
                dead_letter_authors: authors,
                policy: resource.policy(),
                logs: queue.lanes.declared().iter().map(Log::id).collect(),
            };
            entry(resource_key(resource), &stored)
        }
        QueueOrExchange::Exchange(exchange) => {
            let stored = StoredExchange {
                namespace: exchange.namespace.to_string(),
                name: exchange.name.to_string(),
                kind: exchange.spec.kind.clone(),
                auto_delete: exchange.spec.auto_delete,
                internal: exchange.spec.internal,
                arguments: hex::encode(exchange.spec.arguments.as_bytes()),
                acl,
                alternate_authors: authors,
                policy: resource.policy(),
                delay_log: exchange.delay.as_ref().map(|delay| delay.log.id()),
            };
            entry(resource_key(resource), &stored)
        }
    })
}

/// `None` for what does not outlive a restart.
pub(crate) fn binding_entry(binding: &Binding) -> Option<Entry> {
    if !binding.is_stored() {
        return None;
    }
    let stored = StoredBinding {
        namespace: binding.source.namespace.to_string(),
        source: binding.source.name.to_string(),
        destination: match &binding.destination {
            QueueOrExchange::Queue(queue) => StoredDestination::Queue(queue.name.to_string()),
            QueueOrExchange::Exchange(exchange) => StoredDestination::Exchange(exchange.name.to_string()),
        },
        key: binding.name.key.to_string(),
        arguments: hex::encode(binding.name.arguments.as_bytes()),
        authors: binding.authors(),
    };
    Some(entry(binding_key(binding.id), &stored))
}

pub(crate) fn policy_key(id: u64) -> Vec<u8> {
    key("policy", id)
}

pub(crate) fn policy_entry(policy: &ResourcePolicy) -> Entry {
    let stored = StoredPolicy {
        namespace: policy.namespace.to_string(),
        name: policy.spec.name.clone(),
        pattern: policy.spec.pattern.clone(),
        apply_to: policy.spec.apply_to,
        priority: policy.spec.priority,
        definition: hex::encode(policy.spec.definition.as_bytes()),
        authors: policy.authors(),
        is_operator: policy.spec.is_operator,
    };
    entry(policy_key(policy.id), &stored)
}

pub(crate) fn parameter_key(id: u64) -> Vec<u8> {
    key("parameter", id)
}

pub(crate) fn parameter_entry(parameter: &Parameter) -> Entry {
    let stored = StoredParameter {
        namespace: parameter.namespace.to_string(),
        spec: ParameterSpec::clone(&parameter.spec),
        authors: parameter.authors(),
        progress: parameter.progress.lock().clone(),
    };
    entry(parameter_key(parameter.id), &stored)
}

pub(crate) fn global_entry(name: &str, value: &str) -> Entry {
    entry(format!("global/{name}").into_bytes(), &value)
}
