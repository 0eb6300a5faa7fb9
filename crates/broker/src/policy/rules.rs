//! What a policy's definition sets, and which rights that takes.

use std::sync::Arc;

use wardmq_access::{Action, Kind, Regex, Target};
use wardmq_protocol::{Refusal, Table};

use crate::arguments::{Arguments, only};
use crate::dedup::{self, Deduplication};
use crate::exchange::Exchange;
use crate::queue::{Queue, QueueConfig, QueueType};
use crate::refuse;

const ALTERNATE: &str = "alternate-exchange";
/// It needs no right of its own, since it only keeps what would be dropped.
pub(super) const STRATEGY: &str = "dead-letter-strategy";

/// The keys that choose a resource's upstreams: one by name, a set of them, or those that match a pattern.
pub const FEDERATION_KEYS: [&str; 3] =
    ["federation-upstream", "federation-upstream-set", "federation-upstream-pattern"];
const OPERATOR_KEYS: [&str; 6] =
    ["message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit", "overflow"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum For {
    Queues,
    Streams,
    Both,
}

/// Each is the queue argument without its `x-`. Whatever can discard messages takes `purge`, and whatever sends them
/// elsewhere or holds them back takes `consume`.
const QUEUE_KEYS: [(&str, Action, For); 20] = [
    ("message-ttl", Action::Purge, For::Queues),
    ("max-length", Action::Purge, For::Queues),
    ("max-length-bytes", Action::Purge, For::Both),
    ("overflow", Action::Purge, For::Queues),
    ("delivery-limit", Action::Purge, For::Queues),
    ("expires", Action::Delete, For::Queues),
    ("consumer-timeout", Action::Consume, For::Both),
    ("dead-letter-exchange", Action::Consume, For::Queues),
    ("dead-letter-routing-key", Action::Consume, For::Queues),
    ("delayed-retry-type", Action::Consume, For::Queues),
    ("delayed-retry-min", Action::Consume, For::Queues),
    ("delayed-retry-max", Action::Consume, For::Queues),
    ("delayed-retry-multiplier", Action::Consume, For::Queues),
    ("message-group-header", Action::Consume, For::Queues),
    ("message-deduplication", Action::Purge, For::Both),
    ("deduplication-header", Action::Purge, For::Both),
    ("cache-size", Action::Purge, For::Both),
    ("cache-ttl", Action::Purge, For::Both),
    ("max-age", Action::Purge, For::Streams),
    ("stream-max-segment-size-bytes", Action::Purge, For::Streams),
];

fn keys_for(queue_type: QueueType) -> impl Iterator<Item = &'static str> {
    let other = if queue_type == QueueType::Stream { For::Queues } else { For::Streams };
    QUEUE_KEYS.iter().filter(move |(_, _, target)| *target != other).map(|(key, ..)| *key)
}

/// RabbitMQ's keys for replication and memory use, which mean nothing here and are kept for exports.
const IGNORED_KEYS: [&str; 15] = [
    "ha-mode",
    "ha-params",
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "ha-sync-batch-size",
    "ha-sync-mode",
    "initial-cluster-size",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-leader-locator",
    "queue-master-locator",
    "queue-mode",
    "queue-version",
    "stream-filter-size-bytes",
    "target-group-size",
];

/// The keys that RabbitMQ has for one type of queue only.
const OF_ONE_TYPE: [(&str, QueueType); 8] = [
    ("ha-mode", QueueType::Classic),
    ("queue-master-locator", QueueType::Classic),
    ("queue-mode", QueueType::Classic),
    (STRATEGY, QueueType::Quorum),
    ("target-group-size", QueueType::Quorum),
    ("max-age", QueueType::Stream),
    ("stream-filter-size-bytes", QueueType::Stream),
    ("stream-max-segment-size-bytes", QueueType::Stream),
];

impl super::PolicySpec {
    /// Whether a definition may hold `key`.
    pub fn is_key(key: &str) -> bool {
        FEDERATION_KEYS.contains(&key)
            || [ALTERNATE, STRATEGY].contains(&key)
            || IGNORED_KEYS.contains(&key)
            || QUEUE_KEYS.iter().any(|it| it.0 == key)
    }

    /// Whether its keys fit together, and fit its kind.
    pub(super) fn check_keys(&self) -> Result<(), Refusal> {
        let keys = || self.definition.view().iter().map(|(key, value)| (String::from_utf8_lossy(key), value));
        let is_unfit = |key: &str| self.is_operator && !OPERATOR_KEYS.contains(&key) && !IGNORED_KEYS.contains(&key);
        if let Some((key, _)) = keys().find(|(key, _)| is_unfit(key)) {
            return Err(refuse::precondition(format_args!(
                "'{key}' is no key of an operator policy; they are {}",
                OPERATOR_KEYS.join(", ")
            )));
        }
        match &keys().filter(|(key, _)| FEDERATION_KEYS.contains(&&**key)).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            [(key, value)] => {
                let invalid =
                    |why: &dyn std::fmt::Display| refuse::precondition(format_args!("invalid '{key}': {why}"));
                let text = value.as_str().ok_or_else(|| invalid(&"expected a string"))?;
                let is_pattern = key == FEDERATION_KEYS[2];
                if is_pattern { Regex::new(text).map(drop).map_err(|why| invalid(&why)) } else { Ok(()) }
            }
            [(first, _), (second, _), ..] => {
                Err(refuse::precondition(format_args!("give '{first}' or '{second}', not both")))
            }
        }
    }

    /// The queue argument that `key` was probably meant to be, unless it is one.
    pub fn argument_like(key: &str) -> Option<String> {
        let others = [STRATEGY, "queue-type", "max-priority", "single-active-consumer"];
        let known = QUEUE_KEYS.iter().map(|it| it.0).chain(IGNORED_KEYS).chain(others);
        nearest(key, known, 0.93).map(|near| format!("x-{near}")).filter(|meant| meant != key)
    }

    /// Whether it leaves a queue of this type to the next policy, although it matches. In RabbitMQ a policy such as
    /// `ha-mode=all` on `.*` does not keep another from the quorum queues.
    pub fn passes_over(&self, queue_type: QueueType) -> bool {
        let has = |key: &str| self.definition.get(key).is_some();
        let (is_stream, has_none_for_it) = (queue_type == QueueType::Stream, !keys_for(queue_type).any(has));
        // A limit that was meant to refuse publishes, or to dead-letter, must not cut a stream's history.
        let is_for_queues = QUEUE_KEYS.iter().any(|&(key, _, target)| target == For::Queues && has(key));
        let is_for_others = is_stream || OF_ONE_TYPE.iter().any(|&(key, its)| its != queue_type && has(key));
        (is_stream && is_for_queues) || (is_for_others && has_none_for_it)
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
        let (mut table, mut queue_needs) = (Table::default(), Vec::new());
        for (key, value) in definition.view().iter() {
            let key = String::from_utf8_lossy(key);
            let action = QUEUE_KEYS.iter().find(|it| it.0 == key).map(|it| it.1);
            if action.is_some() || key == STRATEGY {
                table.push(format!("x-{key}"), value);
                queue_needs.extend(action.filter(|action| !queue_needs.contains(action)));
            } else if !super::PolicySpec::is_key(&key) {
                return Err(unknown_key(&key));
            }
        }
        let queues = Target::new(Kind::Queues, namespace, pattern);
        let arguments = Arguments { table: &table, of: &queues };
        // Of all types, a stream reads the most.
        let read = QueueConfig::read(&arguments, QueueType::Stream).and_then(|it| it.check(&arguments).map(|()| it));
        let queue = read.map_err(|refusal| in_terms_of_keys(&refusal, &queues))?;
        let exchanges = Target::new(Kind::Exchanges, namespace, pattern);
        let alternate = Arguments { table: definition, of: &exchanges }.name(ALTERNATE)?.map(Arc::from);
        Ok(Self { arguments: table, queue, queue_needs, alternate })
    }

    /// Whether it has a say in which messages an exchange drops.
    pub(super) fn bears_on_deduplication(&self) -> bool {
        dedup::ARGUMENTS.iter().any(|key| self.arguments.get(key).is_some())
    }

    /// A resource's own arguments, and then those of the policy's that `is_meant` picks. The first of a name counts.
    fn behind(&self, own: &Table, is_meant: impl Fn(&[u8]) -> bool) -> Table {
        let mut merged = own.clone();
        only(&self.arguments, is_meant).view().iter().for_each(|(key, value)| merged.push(key, value));
        merged
    }

    /// As in RabbitMQ: of two limits the lower counts, and otherwise the queue's own argument.
    pub(super) fn merged_with(&self, queue: &Queue) -> QueueConfig {
        let (declared, own, policy) = (&*queue.declared, &queue.spec.arguments, &self.queue);
        let is_for_it = |key: &[u8]| {
            let strategy = Some(STRATEGY).filter(|_| !declared.is_stream());
            keys_for(declared.queue_type).chain(strategy).any(|known| key.strip_prefix(b"x-") == Some(known.as_bytes()))
        };
        // The queue's own arguments may be among those that are stored although they are invalid.
        let merged = [self.behind(own, is_for_it), self.behind(&Table::default(), is_for_it)].into_iter();
        let read = merged.map(|table| QueueConfig::read(&Arguments { table: &table, of: queue }, declared.queue_type));
        let merged = read.flatten().next().unwrap_or_else(|| declared.clone());
        let for_all = QueueConfig {
            max_bytes: lower(declared.max_bytes, policy.max_bytes),
            consumer_timeout: lower(declared.consumer_timeout, policy.consumer_timeout),
            deduplication: merged.deduplication,
            ..declared.clone()
        };
        if declared.is_stream() {
            return QueueConfig { max_age: lower(declared.max_age, policy.max_age), ..for_all };
        }
        let only_here = |key| own.get(key).is_none() && self.arguments.get(key).is_some();
        QueueConfig {
            message_ttl: lower(declared.message_ttl, policy.message_ttl),
            expires: lower(declared.expires, policy.expires),
            max_length: lower(declared.max_length, policy.max_length),
            overflow: if only_here("x-overflow") { policy.overflow } else { declared.overflow },
            delivery_limit: match only_here("x-delivery-limit") {
                true => policy.delivery_limit,
                false => lower(declared.delivery_limit, policy.delivery_limit),
            },
            at_least_once: merged.at_least_once,
            retry: merged.retry,
            group_header: merged.group_header,
            ..for_all
        }
    }

    /// An operator policy's limits over `base`, which the queue's arguments and its `policy` have made.
    pub(super) fn capping(&self, queue: &Queue, policy: Option<&Self>, base: &QueueConfig) -> QueueConfig {
        let (cap, own) = (&self.queue, &queue.spec.arguments);
        let for_all = QueueConfig { max_bytes: lower(base.max_bytes, cap.max_bytes), ..base.clone() };
        if base.is_stream() {
            return for_all;
        }
        let sets = |key| self.arguments.get(key).is_some() && own.get(key).is_none();
        let replaces_default =
            sets("x-delivery-limit") && policy.is_none_or(|it| it.arguments.get("x-delivery-limit").is_none());
        QueueConfig {
            message_ttl: lower(base.message_ttl, cap.message_ttl),
            expires: lower(base.expires, cap.expires),
            max_length: lower(base.max_length, cap.max_length),
            overflow: if sets("x-overflow") { cap.overflow } else { base.overflow },
            delivery_limit: lower(base.delivery_limit.filter(|_| !replaces_default), cap.delivery_limit),
            ..for_all
        }
    }
}

fn lower(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).min()
}

pub(super) fn deduplication_of(exchange: &Exchange, rules: Option<&Rules>) -> Option<Arc<Deduplication>> {
    let own = &exchange.spec.arguments;
    let merged = rules.map(|rules| rules.behind(own, |_| true));
    Deduplication::read(&Arguments { table: merged.as_ref().unwrap_or(own), of: exchange }).ok()?
}

/// A policy has keys without `x-`, and no queue yet.
fn in_terms_of_keys(refusal: &Refusal, queues: &Target) -> Refusal {
    let detail = refusal.text().split_once(" - ").map_or(refusal.text(), |(_, detail)| detail);
    let detail = detail.replace(&format!(" for {}", refuse::describe(queues)), "");
    refuse::precondition(detail.replace("arg 'x-", "key '").replace(" x-", " "))
}

/// A refusal's text is too short for all the keys.
fn unknown_key(key: &str) -> Refusal {
    let near = nearest(key, QUEUE_KEYS.iter().map(|it| it.0).chain([STRATEGY, ALTERNATE]), 0.8);
    let hint = near.map_or_else(|| "see `wardmq policy set --help`".to_owned(), |near| format!("did you mean {near}?"));
    refuse::precondition(format_args!("'{key}' is no policy key; {hint}"))
}

/// Among keys without `x-`, if one is at least so alike, on a scale up to 1.
fn nearest(key: &str, known: impl Iterator<Item = &'static str>, least: f64) -> Option<&'static str> {
    let spelt = key.to_lowercase().replace('_', "-");
    let scored = known.map(|it| (strsim::jaro(it, spelt.trim_start_matches("x-")), it));
    scored.filter(|(score, _)| *score >= least).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, near)| near)
}
