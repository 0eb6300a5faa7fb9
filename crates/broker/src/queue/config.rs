//! A queue's declaration, and what its arguments mean.

use std::sync::Arc;

use wardmq_access::Resource;
use wardmq_protocol::{Refusal, Table};

use crate::arguments::{Arguments, MAX_LIFETIME_MS};
use crate::controls::{Authors, NamedRoute};
use crate::refuse;

/// RabbitMQ's default. Applications count on it to end a loop of redeliveries.
const QUORUM_DELIVERY_LIMIT: i64 = 20;

const COMPARED_ARGUMENTS: [&str; 10] = [
    "x-message-ttl",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-overflow",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-max-priority",
    "x-delivery-limit",
    "x-single-active-consumer",
];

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

/// What `x-queue-type` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueType {
    /// Each message goes to one consumer, and is gone once it is acknowledged.
    Classic,
    /// The same, always durable, and counting deliveries.
    Quorum,
}

/// Times are in milliseconds.
#[derive(Clone, PartialEq)]
pub(crate) struct QueueConfig {
    /// The policy that has been merged in.
    pub(crate) policy: Option<Arc<str>>,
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
}

impl QueueConfig {
    pub(crate) fn dead_letter_route(&self, authors: Authors) -> Option<NamedRoute> {
        Some(NamedRoute::new(authors, self.dead_letter_exchange.clone()?, self.dead_letter_key.clone()))
    }

    pub(crate) fn is_quorum(&self) -> bool {
        self.queue_type == QueueType::Quorum
    }

    pub(crate) fn refuses_when_full(&self) -> bool {
        self.overflow != Overflow::DropHead && (self.max_length.is_some() || self.max_bytes.is_some())
    }

    /// Whether deliveries carry `x-delivery-count`.
    pub(crate) fn counts_deliveries(&self) -> bool {
        self.is_quorum() || self.delivery_limit.is_some()
    }
}

impl QueueSpec {
    /// An exclusive queue goes with its connection, so it is never stored, durable or not.
    pub(crate) fn is_stored(&self) -> bool {
        self.durable && self.exclusive_to.is_none()
    }

    pub(crate) fn config(&self, of: &impl Resource) -> Result<QueueConfig, Refusal> {
        let arguments = Arguments { table: &self.arguments, of };
        let queue_type = self.queue_type(&arguments)?;
        let overflows = [
            ("drop-head", Overflow::DropHead),
            ("reject-publish", Overflow::RejectPublish),
            ("reject-publish-dlx", Overflow::RejectPublishDlx),
        ];
        let delivery_limit = arguments.integer("x-delivery-limit", i64::MIN..=i64::MAX)?;
        let config = QueueConfig {
            policy: None,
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
                .or((queue_type == QueueType::Quorum).then_some(QUORUM_DELIVERY_LIMIT))
                .and_then(|limit| u64::try_from(limit).ok()),
            single_active_consumer: arguments.flag("x-single-active-consumer")?,
            consumer_timeout: arguments.amount("x-consumer-timeout", 1..=i64::MAX)?,
        };
        if config.dead_letter_key.is_some() && config.dead_letter_exchange.is_none() {
            return Err(arguments.invalid("x-dead-letter-routing-key", "it needs x-dead-letter-exchange"));
        }
        Ok(config)
    }

    fn queue_type(&self, arguments: &Arguments<impl Resource>) -> Result<QueueType, Refusal> {
        let types = [("classic", Some(QueueType::Classic)), ("quorum", Some(QueueType::Quorum)), ("stream", None)];
        match arguments.choice("x-queue-type", &types)?.unwrap_or(Some(QueueType::Classic)) {
            Some(QueueType::Quorum) if !self.is_stored() || self.auto_delete => {
                Err(arguments.invalid("x-queue-type", "a quorum queue is durable, not exclusive and not auto-delete"))
            }
            Some(queue_type) => Ok(queue_type),
            None => {
                Err(arguments.invalid("x-queue-type", "WardMQ has no streams; declare a classic or a quorum queue"))
            }
        }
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
        let type_was = current.queue_type(&Arguments { table: &current.arguments, of: existing })?;
        if self.config(existing)?.queue_type != type_was {
            return Err(refuse::inequivalent("x-queue-type", existing));
        }
        Arguments { table: &self.arguments, of: existing }.match_those_of(&current.arguments, &COMPARED_ARGUMENTS)
    }
}
