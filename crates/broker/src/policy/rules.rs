//! What a policy's definition sets, and which rights that takes.

use std::sync::Arc;

use wardmq_access::{Action, Kind, Target};
use wardmq_protocol::{Refusal, Table};

use crate::arguments::Arguments;
use crate::queue::{QueueConfig, QueueSpec};
use crate::refuse;

const ALTERNATE: &str = "alternate-exchange";
const DEAD_LETTER_KEY: &str = "dead-letter-routing-key";

/// Each is the queue argument without its `x-`. Whatever can discard messages takes `purge`, and whatever sends them
/// elsewhere takes `consume`.
const QUEUE_KEYS: [(&str, Action); 9] = [
    ("message-ttl", Action::Purge),
    ("max-length", Action::Purge),
    ("max-length-bytes", Action::Purge),
    ("overflow", Action::Purge),
    ("delivery-limit", Action::Purge),
    ("expires", Action::Delete),
    ("consumer-timeout", Action::Consume),
    ("dead-letter-exchange", Action::Consume),
    (DEAD_LETTER_KEY, Action::Consume),
];

/// RabbitMQ's keys for replication and memory use, which mean nothing here and are kept for exports.
const IGNORED_KEYS: [&str; 14] = [
    "dead-letter-strategy",
    "ha-mode",
    "ha-params",
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "ha-sync-batch-size",
    "ha-sync-mode",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-leader-locator",
    "queue-master-locator",
    "queue-mode",
    "queue-version",
    "target-group-size",
];

/// The ignored keys that RabbitMQ has for one type of queue only.
const CLASSIC_KEYS: [&str; 3] = ["ha-mode", "queue-master-locator", "queue-mode"];
const QUORUM_KEYS: [&str; 2] = ["dead-letter-strategy", "target-group-size"];

impl super::PolicySpec {
    /// Whether a definition may hold `key`.
    pub fn is_key(key: &str) -> bool {
        key == ALTERNATE || IGNORED_KEYS.contains(&key) || QUEUE_KEYS.iter().any(|(known, _)| *known == key)
    }

    /// Whether it leaves a queue of this type to the next policy, although it matches. In RabbitMQ a policy such as
    /// `ha-mode=all` on `.*` does not keep another from the quorum queues.
    pub fn passes_over(&self, quorum: bool) -> bool {
        let has = |key: &str| self.definition.get(key).is_some();
        let of_other_type: &[&str] = if quorum { &CLASSIC_KEYS } else { &QUORUM_KEYS };
        of_other_type.iter().any(|key| has(key)) && !QUEUE_KEYS.iter().any(|(key, _)| has(key))
    }
}

pub(super) struct Rules {
    /// The definition's queue keys, as arguments.
    arguments: Table,
    pub(super) queue: QueueConfig,
    pub(super) queue_needs: Vec<Action>,
    pub(super) alternate: Option<Arc<str>>,
}

impl Rules {
    pub(super) fn parse(definition: &Table, namespace: &str, pattern: &str) -> Result<Self, Refusal> {
        let (mut arguments, mut queue_needs) = (Table::default(), Vec::new());
        for (key, value) in definition.view().iter() {
            let key = String::from_utf8_lossy(key);
            if let Some((_, action)) = QUEUE_KEYS.iter().find(|(known, _)| *known == key) {
                arguments.push(format!("x-{key}"), value);
                queue_needs.extend(Some(*action).filter(|action| !queue_needs.contains(action)));
            } else if !super::PolicySpec::is_key(&key) {
                let known: Vec<&str> = QUEUE_KEYS.iter().map(|(known, _)| *known).collect();
                let known = known.join(", ");
                return Err(refuse::precondition(format_args!(
                    "'{key}' is no policy key; they are {known}, {ALTERNATE}"
                )));
            }
        }
        if definition.view().iter().next().is_none() {
            return Err(refuse::precondition("a policy's definition must not be empty"));
        }
        let spec = QueueSpec { arguments, ..QueueSpec::default() };
        let queue = spec.config(&Target::new(Kind::Queues, namespace, pattern))?;
        let exchanges = Target::new(Kind::Exchanges, namespace, pattern);
        let alternate = Arguments { table: definition, of: &exchanges }.name(ALTERNATE)?.map(Arc::from);
        Ok(Self { arguments: spec.arguments, queue, queue_needs, alternate })
    }

    /// As in RabbitMQ: of two limits the lower counts, and otherwise the queue's own argument.
    pub(super) fn merged_with(&self, declared: &QueueConfig, own: &Table) -> QueueConfig {
        let lower = |own: Option<u64>, policy: Option<u64>| own.into_iter().chain(policy).min();
        let only_here = |key| own.get(key).is_none() && self.arguments.get(key).is_some();
        let policy = &self.queue;
        QueueConfig {
            message_ttl: lower(declared.message_ttl, policy.message_ttl),
            expires: lower(declared.expires, policy.expires),
            max_length: lower(declared.max_length, policy.max_length),
            max_bytes: lower(declared.max_bytes, policy.max_bytes),
            consumer_timeout: lower(declared.consumer_timeout, policy.consumer_timeout),
            overflow: if only_here("x-overflow") { policy.overflow } else { declared.overflow },
            delivery_limit: match only_here("x-delivery-limit") {
                true => policy.delivery_limit,
                false => lower(declared.delivery_limit, policy.delivery_limit),
            },
            ..declared.clone()
        }
    }
}
