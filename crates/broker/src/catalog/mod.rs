//! The topology as it is stored in the message store's catalog.
//!
//! | key | value |
//! |---|---|
//! | `format` | the version of these entries and of the message envelope, in decimal |
//! | `clock` | the JSON of the last reading of the broker's clock beside the system's |
//! | `queue/ID`, `exchange/ID`, `binding/ID`, `policy/ID` | the JSON of the structs below; arguments are an AMQP table in hex |
//! | `remembered/ID` | the JSON of the owner and grants of a shared resource that is gone, or that a restart will end |
//! | `parked/ID` | the id of the log that holds queue ID's waiting dead letters |
//! | `intent/NAME` | an administrative change that spans two stores and is not finished |
//!
//! An ID is 16 hexadecimal digits, so entries load in the order in which they were made. An unknown key or field is
//! an error, since it might restrict something.

mod load;
mod mend;
mod upgrade;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wardmq_access::{Acl, Resource, SubjectId};
use wardmq_message_store::Log;

pub(crate) use self::load::load;
pub use self::mend::mend_topology;
use crate::binding::Binding;
use crate::clock::Reading;
use crate::policy::{ApplyTo, Policy};
use crate::resource::Node;
use crate::route::Authors;
use crate::topology::{Remembered, Spec};

const FORMAT_KEY: &str = "format";
const FORMAT: &str = "2";
const CLOCK_KEY: &str = "clock";

pub(crate) struct Entry {
    pub(crate) key: Vec<u8>,
    pub(crate) value: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredQueue {
    namespace: String,
    name: String,
    auto_delete: bool,
    arguments: String,
    acl: Acl,
    creator: Option<SubjectId>,
    dead_letter_authors: Option<Authors>,
    /// The policy that governs it, so that a suspended one keeps its place over a restart.
    policy: Option<Arc<str>>,
    /// One for each priority, lowest first.
    logs: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredExchange {
    namespace: String,
    name: String,
    #[serde(rename = "type")]
    kind: String,
    auto_delete: bool,
    internal: bool,
    arguments: String,
    acl: Acl,
    alternate_authors: Option<Authors>,
    policy: Option<Arc<str>>,
    delay_log: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredBinding {
    namespace: String,
    source: String,
    destination: StoredDestination,
    key: String,
    arguments: String,
    authors: Authors,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredDestination {
    Queue(String),
    Exchange(String),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredPolicy {
    namespace: String,
    name: String,
    pattern: String,
    apply_to: ApplyTo,
    priority: i64,
    definition: String,
    authors: Authors,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredRemembered {
    namespace: String,
    name: String,
    /// `None` for a queue.
    exchange: Option<RememberedExchange>,
    durable: bool,
    auto_delete: bool,
    arguments: String,
    acl: Acl,
    creator: Option<SubjectId>,
    authors: Option<Authors>,
    gone_at: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RememberedExchange {
    #[serde(rename = "type")]
    kind: String,
    internal: bool,
}

fn key(kind: &str, id: u64) -> Vec<u8> {
    format!("{kind}/{id:016x}").into_bytes()
}

fn entry(key: Vec<u8>, value: &impl Serialize) -> Entry {
    Entry { key, value: serde_json::to_vec(value).expect("stored topology has only strings as keys") }
}

pub(crate) fn node_key(node: &Node) -> Vec<u8> {
    key(if matches!(node, Node::Queue(_)) { "queue" } else { "exchange" }, node.id())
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
pub(crate) fn node_entry(node: &Node) -> Option<Entry> {
    if !node.is_stored() {
        return Remembered::of(node).map(|kept| remembered_entry(node.namespace(), &kept));
    }
    let acl = Acl::clone(&node.acl_cell().load());
    let authors =
        node.named_route().load_full().filter(|route| route.policy.is_none()).map(|route| route.authors.clone());
    Some(match node {
        Node::Queue(queue) => {
            let stored = StoredQueue {
                namespace: queue.namespace.name.to_string(),
                name: queue.name.to_string(),
                auto_delete: queue.spec.auto_delete,
                arguments: hex::encode(queue.spec.arguments.as_bytes()),
                acl,
                creator: queue.creator.clone(),
                dead_letter_authors: authors,
                policy: node.policy(),
                logs: queue.lanes.iter().map(Log::id).collect(),
            };
            entry(node_key(node), &stored)
        }
        Node::Exchange(exchange) => {
            let stored = StoredExchange {
                namespace: exchange.namespace.name.to_string(),
                name: exchange.name.to_string(),
                kind: exchange.spec.kind.clone(),
                auto_delete: exchange.spec.auto_delete,
                internal: exchange.spec.internal,
                arguments: hex::encode(exchange.spec.arguments.as_bytes()),
                acl,
                alternate_authors: authors,
                policy: node.policy(),
                delay_log: exchange.delay.as_ref().map(|delay| delay.log.id()),
            };
            entry(node_key(node), &stored)
        }
    })
}

/// `None` for what does not outlive a restart.
pub(crate) fn binding_entry(binding: &Binding) -> Option<Entry> {
    if !binding.is_stored() {
        return None;
    }
    let stored = StoredBinding {
        namespace: binding.source.namespace.name.to_string(),
        source: binding.source.name.to_string(),
        destination: match &binding.destination {
            Node::Queue(queue) => StoredDestination::Queue(queue.name.to_string()),
            Node::Exchange(exchange) => StoredDestination::Exchange(exchange.name.to_string()),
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

pub(crate) fn policy_entry(policy: &Policy) -> Entry {
    let stored = StoredPolicy {
        namespace: policy.namespace.to_string(),
        name: policy.spec.name.clone(),
        pattern: policy.spec.pattern.clone(),
        apply_to: policy.spec.apply_to,
        priority: policy.spec.priority,
        definition: hex::encode(policy.spec.definition.as_bytes()),
        authors: policy.authors(),
    };
    entry(policy_key(policy.id), &stored)
}
