//! Pieces of topology, as callers name them.

use wardmq_access::{Kind, Resource};
use wardmq_protocol::{Refusal, Table};

use crate::exchange::ExchangeOptions;
use crate::names::{check_name, check_short, not_default};
use crate::parameter::ParameterSpec;
use crate::policy::PolicySpec;
use crate::queue::QueueSpec;
use crate::resource::{QueueOrExchange, ResourceRef};

/// A queue to declare.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueOptions {
    /// Whether it outlives a restart.
    pub durable: bool,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
    /// Whether only this client may use it, and it goes with the client.
    pub exclusive: bool,
    /// Its arguments.
    pub arguments: Table,
}

/// A binding to make or remove.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BindingSpec {
    /// The exchange that messages come from.
    pub source: String,
    /// Whether the destination is an exchange rather than a queue.
    pub to_exchange: bool,
    /// Where they go.
    pub destination: String,
    /// The binding key.
    pub key: String,
    /// Its arguments.
    pub arguments: Table,
}

/// One piece of topology.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Declaration {
    /// A queue, with its name.
    Queue(String, QueueOptions),
    /// An exchange, with its name.
    Exchange(String, ExchangeOptions),
    /// A binding.
    Binding(BindingSpec),
    /// A policy.
    Policy(PolicySpec),
    /// A shovel or a federation upstream.
    Parameter(ParameterSpec),
}

impl Declaration {
    /// Refuses names and keys that not every AMQP client could be sent.
    pub(crate) fn check_names(&self) -> Result<(), Refusal> {
        match self {
            Self::Queue(name, _) => check_name("a queue's name", name),
            Self::Exchange(name, _) => check_short("an exchange's name", name.as_bytes()),
            Self::Binding(binding) => check_short("a binding key", binding.key.as_bytes()),
            Self::Policy(policy) => check_name("a policy's name", &policy.name),
            Self::Parameter(parameter) => check_name("a parameter's name", &parameter.name),
        }
    }
}

impl QueueOptions {
    pub(crate) fn spec(&self, client: u64) -> QueueSpec {
        let Self { durable, auto_delete, exclusive, arguments } = self.clone();
        QueueSpec { durable, auto_delete, exclusive_to: exclusive.then_some(client), server_named: false, arguments }
    }
}

impl QueueSpec {
    fn options(&self) -> QueueOptions {
        let Self { durable, auto_delete, exclusive_to, .. } = *self;
        QueueOptions { durable, auto_delete, exclusive: exclusive_to.is_some(), arguments: self.arguments.clone() }
    }
}

impl BindingSpec {
    /// Queues or exchanges.
    pub fn destination_kind(&self) -> Kind {
        if self.to_exchange { Kind::Exchanges } else { Kind::Queues }
    }

    pub(crate) fn check_not_default(&self) -> Result<(), Refusal> {
        not_default(&self.source).and(not_default(&self.destination)).map(drop)
    }
}

impl ResourceRef {
    /// How it was declared, if it exists.
    pub fn declaration(&self) -> Option<Declaration> {
        Some(match self.existing()? {
            QueueOrExchange::Queue(queue) => Declaration::Queue(self.name().into(), queue.spec.options()),
            QueueOrExchange::Exchange(exchange) => Declaration::Exchange(self.name().into(), exchange.spec.clone()),
        })
    }
}
