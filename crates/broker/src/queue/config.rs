//! A queue's declaration, and what its arguments mean.

use std::sync::Arc;

use wardmq_access::{QueueType, Resource};
use wardmq_protocol::{Refusal, Table, Value};

use super::retry_rule::{self, RetryRule};
use super::stream::parse_interval;
use crate::arguments::{Arguments, MAX_LIFETIME_MS, read_stored};
use crate::controls::{Authors, NamedRoute};
use crate::dedup::{self, Deduplication};
use crate::refuse;

/// RabbitMQ's default. Applications count on it to end a loop of redeliveries.
const QUORUM_DELIVERY_LIMIT: i64 = 20;

const TYPE: &str = "x-queue-type";
const STRATEGY: &str = "x-dead-letter-strategy";
const GROUP_HEADER: &str = "x-message-group-header";
const MAX_AGE: &str = "x-max-age";

/// What a stream cannot have.
const QUEUE_ARGUMENTS: [&str; 11] = [
    "x-message-ttl",
    "x-expires",
    "x-max-length",
    "x-overflow",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-max-priority",
    "x-delivery-limit",
    "x-single-active-consumer",
    STRATEGY,
    GROUP_HEADER,
];
/// What format 1 stored whatever its value.
const ONCE_IGNORED: [&[&str]; 4] = [&[STRATEGY], &[GROUP_HEADER], &retry_rule::ARGUMENTS, &dedup::ARGUMENTS];

/// A queue as a client declares it.
#[derive(Clone, Default)]
pub(crate) struct QueueSpec {
    pub(crate) durable: bool,
    pub(crate) auto_delete: bool,
    /// The id of the only connection that may use it.
    pub(crate) exclusive_to: Option<u64>,
    /// Only then may its name start with `amq.`.
    pub(crate) server_named: bool,
    pub(crate) arguments: Table,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overflow {
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

/// Times are in milliseconds.
#[derive(Clone, PartialEq)]
pub(crate) struct QueueConfig {
    /// The policy that has been merged in.
    pub(crate) policy: Option<Arc<str>>,
    pub(crate) operator_policy: Option<Arc<str>>,
    pub(crate) queue_type: QueueType,
    pub(crate) message_ttl: Option<u64>,
    pub(crate) expires: Option<u64>,
    pub(crate) max_length: Option<u64>,
    pub(crate) max_bytes: Option<u64>,
    pub(crate) overflow: Overflow,
    pub(crate) dead_letter_exchange: Option<Arc<str>>,
    pub(crate) dead_letter_key: Option<Arc<str>>,
    pub(crate) max_priority: u8,
    pub(crate) delivery_limit: Option<u64>,
    pub(crate) single_active_consumer: bool,
    pub(crate) consumer_timeout: Option<u64>,
    /// Whether a dead letter waits for a target that is missing or full.
    pub(crate) at_least_once: bool,
    pub(crate) max_age: Option<u64>,
    pub(crate) retry: Option<Arc<RetryRule>>,
    pub(crate) deduplication: Option<Arc<Deduplication>>,
    pub(crate) group_header: Option<Arc<str>>,
}

impl QueueConfig {
    /// What the values mean for a queue of this type, whether or not it may be declared with them.
    pub(crate) fn read(arguments: &Arguments<impl Resource>, queue_type: QueueType) -> Result<Self, Refusal> {
        let overflows = [
            ("drop-head", Overflow::DropHead),
            ("reject-publish", Overflow::RejectPublish),
            ("reject-publish-dlx", Overflow::RejectPublishDlx),
        ];
        let strategies = [("at-most-once", false), ("at-least-once", true)];
        let (is_quorum, delivery_limit) =
            (queue_type == QueueType::Quorum, arguments.integer("x-delivery-limit", i64::MIN..=i64::MAX)?);
        Ok(Self {
            policy: None,
            operator_policy: None,
            queue_type,
            message_ttl: arguments.amount("x-message-ttl", 0..=MAX_LIFETIME_MS)?,
            expires: arguments.amount("x-expires", 1..=MAX_LIFETIME_MS)?,
            max_length: arguments.amount("x-max-length", 0..=i64::MAX)?,
            max_bytes: arguments.amount("x-max-length-bytes", 0..=i64::MAX)?,
            overflow: arguments.choice("x-overflow", &overflows)?.unwrap_or(Overflow::DropHead),
            dead_letter_exchange: arguments.name("x-dead-letter-exchange")?.map(Arc::from),
            dead_letter_key: arguments.name("x-dead-letter-routing-key")?.map(Arc::from),
            max_priority: arguments.amount("x-max-priority", 0..=u8::MAX.into())?.unwrap_or(0) as u8,
            delivery_limit: delivery_limit
                .or(is_quorum.then_some(QUORUM_DELIVERY_LIMIT))
                .and_then(|limit| u64::try_from(limit).ok()),
            single_active_consumer: arguments.flag("x-single-active-consumer")?,
            consumer_timeout: arguments.amount("x-consumer-timeout", 1..=i64::MAX)?,
            at_least_once: arguments.choice(STRATEGY, &strategies)?.unwrap_or(false),
            max_age: if queue_type == QueueType::Stream { read_retention(arguments)? } else { None },
            retry: RetryRule::read(arguments)?,
            deduplication: Deduplication::read(arguments)?,
            group_header: arguments.header_name(GROUP_HEADER)?.map(Arc::from),
        })
    }

    /// Whether the values fit together.
    pub(crate) fn check(&self, arguments: &Arguments<impl Resource>) -> Result<(), Refusal> {
        if self.dead_letter_key.is_some() && self.dead_letter_exchange.is_none() {
            return Err(arguments.invalid("x-dead-letter-routing-key", "it needs x-dead-letter-exchange"));
        }
        self.retry.iter().try_for_each(|rule| rule.check(arguments))
    }

    pub(crate) fn dead_letter_route(&self, authors: Authors) -> Option<NamedRoute> {
        Some(NamedRoute::new(authors, self.dead_letter_exchange.clone()?, self.dead_letter_key.clone()))
    }

    pub(crate) fn is_quorum(&self) -> bool {
        self.queue_type == QueueType::Quorum
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.queue_type == QueueType::Stream
    }

    /// Whether it has a quorum queue's 32 priorities.
    pub(crate) fn is_graded(&self) -> bool {
        self.is_quorum() && self.max_priority == 0
    }

    /// Whether it stores a message whatever its delivery mode.
    #[inline]
    pub(crate) fn keeps_all(&self) -> bool {
        self.queue_type != QueueType::Classic
    }

    pub(crate) fn refuses_when_full(&self) -> bool {
        self.overflow != Overflow::DropHead && (self.max_length.is_some() || self.max_bytes.is_some())
    }

    /// Whether deliveries carry `x-delivery-count`.
    pub(crate) fn counts_deliveries(&self) -> bool {
        self.is_quorum() || self.delivery_limit.is_some() || self.retry.is_some()
    }
}

/// Returns the greatest age. Segments and filters have no size to set here, but a wrong one is still a mistake.
fn read_retention(arguments: &Arguments<impl Resource>) -> Result<Option<u64>, Refusal> {
    arguments.amount("x-stream-max-segment-size-bytes", 1..=i64::MAX)?;
    arguments.amount("x-stream-filter-size-bytes", 16..=255)?;
    let invalid = || arguments.invalid(MAX_AGE, "expected a number and one of the units Y, M, D, h, m and s, as in 7D");
    let read = |age: Value| age.as_str().and_then(parse_interval).filter(|&ms| ms > 0).ok_or_else(invalid);
    arguments.table.get(MAX_AGE).map(read).transpose()
}

impl QueueSpec {
    /// An exclusive queue goes with its connection, so it is never stored, durable or not.
    pub(crate) fn is_stored(&self) -> bool {
        self.durable && self.exclusive_to.is_none()
    }

    pub(crate) fn config(&self, of: &impl Resource) -> Result<QueueConfig, Refusal> {
        self.config_with(&self.arguments, of)
    }

    pub(crate) fn stored_config(&self, of: &impl Resource) -> Result<QueueConfig, Refusal> {
        read_stored(&self.arguments, &ONCE_IGNORED, of, |table| self.config_with(table, of))
    }

    fn config_with(&self, table: &Table, of: &impl Resource) -> Result<QueueConfig, Refusal> {
        let arguments = Arguments { table, of };
        let queue_type = queue_type(&arguments)?;
        if queue_type != QueueType::Classic && !self.is_lasting() {
            let noun = if queue_type == QueueType::Quorum { "quorum queue" } else { "stream" };
            return Err(arguments.invalid(TYPE, format_args!("a {noun} is durable, not exclusive and not auto-delete")));
        }
        let (unfit, why): (&[&[&str]], _) = match queue_type {
            QueueType::Classic => (&[&[STRATEGY]], "only a quorum queue has it"),
            QueueType::Stream => (&[&QUEUE_ARGUMENTS, &retry_rule::ARGUMENTS], "a stream does not have it"),
            _ => (&[], ""),
        };
        if let Some(key) = unfit.iter().copied().flatten().find(|key| table.get(key).is_some()) {
            return Err(arguments.invalid(key, why));
        }
        let config = QueueConfig::read(&arguments, queue_type)?;
        config.check(&arguments).map(|()| config)
    }

    fn is_lasting(&self) -> bool {
        self.is_stored() && !self.auto_delete
    }

    /// For a declaration that names no type, in a namespace whose default is `default`. That applies where a queue of
    /// any type could stand, unless the queue is `existing` as a classic one.
    pub(crate) fn with_default_type(mut self, default: QueueType, existing: Option<&QueueConfig>) -> Self {
        let applies = self.is_lasting() && !self.server_named && existing.is_none_or(QueueConfig::keeps_all);
        if applies && self.arguments.get(TYPE).is_none() {
            self.arguments.push(TYPE, Value::Str(default.word().as_bytes()));
        }
        self
    }

    pub(crate) fn check_repeats(&self, current: &Self, existing: &impl Resource) -> Result<(), Refusal> {
        if self.exclusive_to != current.exclusive_to {
            return Err(refuse::locked(existing));
        }
        let fields = [
            ("durable", self.is_stored() == current.is_stored()),
            ("auto_delete", self.auto_delete == current.auto_delete),
        ];
        if let Some((field, _)) = fields.iter().find(|(_, same)| !same) {
            return Err(refuse::inequivalent(field, existing));
        }
        let config = self.config(existing)?;
        if config.queue_type != queue_type(&Arguments { table: &current.arguments, of: existing })? {
            return Err(refuse::inequivalent(TYPE, existing));
        }
        let retention: &[&str] = if config.is_stream() { &[MAX_AGE] } else { &[] };
        let compared =
            [&QUEUE_ARGUMENTS, &["x-max-length-bytes"][..], retention, &retry_rule::ARGUMENTS, &dedup::ARGUMENTS];
        let arguments = Arguments { table: &self.arguments, of: existing };
        compared.iter().try_for_each(|keys| arguments.match_those_of(&current.arguments, keys))
    }
}

fn queue_type(arguments: &Arguments<impl Resource>) -> Result<QueueType, Refusal> {
    Ok(arguments.choice(TYPE, &QueueType::ALL.map(|it| (it.word(), it)))?.unwrap_or(QueueType::Classic))
}
