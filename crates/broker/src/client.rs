//! A connection without a socket, for the HTTP API and for imports. It runs the same code as AMQP does, and so meets
//! the same decisions.

use std::fmt;

use wardmq_access::{Actor, Kind};
use wardmq_message_store::Lsn;
use wardmq_protocol::{Publish, Refusal, ReplyCode, Table};

use crate::core::Holdup;
use crate::exchange::ExchangeSpec;
use crate::policy::{PolicyInfo, PolicySpec};
use crate::queue::{Outcome, QueueSpec};
use crate::session::{Ends, Session, open_namespace};
use crate::topology::DeleteIf;
use crate::{Broker, Error, refuse};

/// Properties must fit one frame of the usual size, or no client could be given them.
const MAX_PROPERTIES_BYTES: usize = (128 << 10) - 20;

/// A queue to declare. Start from [`QueueOptions::default`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueOptions {
    /// Whether it outlives a restart.
    pub durable: bool,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
    /// Its arguments.
    pub arguments: Table,
}

/// An exchange to declare. Start from [`ExchangeOptions::default`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExchangeOptions {
    /// Its type.
    pub kind: String,
    /// Whether it outlives a restart.
    pub durable: bool,
    /// Whether it goes with its last binding.
    pub auto_delete: bool,
    /// Whether only other exchanges may publish to it.
    pub internal: bool,
    /// Its arguments.
    pub arguments: Table,
}

/// A binding to make or remove. Start from [`BindingSpec::default`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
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
}

/// What becomes of the messages that [`Client::get`] returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// They are removed.
    Ack,
    /// They go back, flagged as redelivered.
    Requeue,
    /// They are dead-lettered or dropped.
    Reject,
    /// They go back as they were.
    Peek,
}

/// A message from [`Client::get`].
#[derive(Clone)]
#[non_exhaustive]
pub struct Message {
    /// Where it was published.
    pub exchange: Vec<u8>,
    /// Its routing key.
    pub routing_key: Vec<u8>,
    /// As on the wire.
    pub properties: Vec<u8>,
    /// Its body.
    pub body: Vec<u8>,
    /// Whether it may have been delivered before.
    pub redelivered: bool,
    /// How many were ready behind it.
    pub remaining: u64,
}

/// One actor at work in one namespace. What it does takes effect at once, and is synced by [`Client::finish`].
pub struct Client {
    broker: Broker,
    session: Session,
    lsn: Lsn,
}

/// What a short string can carry, and every client can be sent.
fn check_short(what: &str, text: &[u8]) -> Result<(), Refusal> {
    match text.len() > usize::from(u8::MAX) || text.contains(&0) {
        true => Err(refuse::precondition(format_args!("{what} has at most 255 bytes, and no NUL"))),
        false => Ok(()),
    }
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    match name.is_empty() {
        true => Err(refuse::precondition(format_args!("{what} must not be empty"))),
        false => check_short(what, name.as_bytes()),
    }
}

impl QueueOptions {
    pub(crate) fn spec(&self, name: &str) -> Result<QueueSpec, Refusal> {
        check_name("a queue's name", name)?;
        let Self { durable, auto_delete, arguments } = self.clone();
        Ok(QueueSpec { durable, auto_delete, arguments, ..QueueSpec::default() })
    }
}

impl ExchangeOptions {
    pub(crate) fn spec(&self, name: &str) -> Result<ExchangeSpec, Refusal> {
        check_short("an exchange's name", name.as_bytes())?;
        let Self { kind, durable, auto_delete, internal, arguments } = self.clone();
        Ok(ExchangeSpec { kind, durable, auto_delete, internal, arguments })
    }
}

impl BindingSpec {
    pub(crate) fn ends(&self) -> Result<Ends<'_>, Refusal> {
        check_short("a binding key", self.key.as_bytes())?;
        let kind = if self.to_exchange { Kind::Exchanges } else { Kind::Queues };
        Ok(Ends { source: &self.source, kind, destination: &self.destination, key: &self.key })
    }
}

impl Broker {
    /// Opens a namespace for `actor`. It is refused with 530 as a connection would be, and counts against no limit.
    pub fn client(&self, actor: &Actor, namespace: &str) -> Result<Client, Refusal> {
        let session = Session::local(&self.core, &open_namespace(&self.core, actor, namespace)?, actor.clone())?;
        Ok(Client { broker: self.clone(), session, lsn: Lsn::default() })
    }

    /// One policy as it was given, with its authors.
    pub fn policy(&self, namespace: &str, name: &str) -> Option<(PolicySpec, Vec<Actor>)> {
        let policy = self.core.namespace(namespace)?.read().policy(name).cloned()?;
        Some((policy.spec.clone(), policy.authors().iter().cloned().collect()))
    }

    /// A namespace's policies, the highest priority first. The caller checks `policies:get`.
    pub fn policies(&self, namespace: &str) -> Vec<PolicyInfo> {
        let Some(namespace) = self.core.namespace(namespace) else { return Vec::new() };
        let topology = namespace.read();
        let nodes: Vec<_> = topology.nodes().collect();
        topology.policies().iter().map(|policy| policy.info(&self.core.access, &nodes)).collect()
    }
}

impl Client {
    fn run<T>(&mut self, work: impl FnOnce(&mut Session) -> Result<(T, Lsn), Refusal>) -> Result<T, Refusal> {
        let (result, lsn) = self.session.locally(work)?;
        self.lsn = self.lsn.max(lsn);
        Ok(result)
    }

    /// Returns whether it is new.
    pub fn declare_queue(&mut self, name: &str, options: &QueueOptions) -> Result<bool, Refusal> {
        let spec = options.spec(name)?;
        self.run(|session| {
            let ((queue, created), lsn) = session.find_or_create_queue(name, spec)?;
            session.count_as_use(&queue);
            Ok((created, lsn))
        })
    }

    /// Returns whether it is new.
    pub fn declare_exchange(&mut self, name: &str, options: &ExchangeOptions) -> Result<bool, Refusal> {
        let spec = options.spec(name)?;
        self.run(|session| session.declare_exchange(name, Some(spec)))
    }

    /// Returns how many messages were ready. As over AMQP, a queue that is missing is no error.
    pub fn delete_queue(&mut self, name: &str, if_unused: bool, if_empty: bool) -> Result<u64, Refusal> {
        self.run(|session| session.delete_queue(name, DeleteIf { unused: if_unused, empty: if_empty }))
    }

    /// As over AMQP, an exchange that is missing is no error.
    pub fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<(), Refusal> {
        self.run(|session| Ok(((), session.delete_exchange(name, if_unused)?)))
    }

    /// Returns how many messages it removed.
    pub fn purge(&mut self, queue: &str) -> Result<u64, Refusal> {
        self.run(|session| session.purge(queue))
    }

    /// Makes a binding, unless it is there.
    pub fn bind(&mut self, binding: &BindingSpec) -> Result<(), Refusal> {
        self.run(|session| Ok(((), session.bind(binding.ends()?, binding.arguments.clone())?)))
    }

    /// Removes a binding, if it is there.
    pub fn unbind(&mut self, binding: &BindingSpec) -> Result<(), Refusal> {
        self.run(|session| Ok(((), session.unbind(binding.ends()?, binding.arguments.clone())?)))
    }

    /// Adds or replaces a policy, which needs `policies:update`. Returns whether it is new.
    pub fn set_policy(&mut self, policy: &PolicySpec) -> Result<bool, Refusal> {
        self.run(|session| session.change_policy(&policy.name, |edit, actor| edit.set_policy(policy.clone(), actor)))
    }

    /// Needs `policies:update`. Returns whether it was there.
    pub fn delete_policy(&mut self, name: &str) -> Result<bool, Refusal> {
        self.run(|session| session.change_policy(name, |edit, _| Ok(edit.delete_policy(name))))
    }

    /// Repeating it changes nothing. Nor does it add an author to a route: a file says what once was, not what should be.
    pub fn declare(&mut self, declaration: &Declaration) -> Result<(), Refusal> {
        self.session.joins_authors = false;
        let declared = match declaration {
            Declaration::Queue(name, options) => self.declare_queue(name, options).map(drop),
            Declaration::Exchange(name, options) => self.declare_exchange(name, options).map(drop),
            Declaration::Binding(binding) => self.bind(binding),
            Declaration::Policy(policy) => self.run(|session| {
                session.change_policy(&policy.name, |edit, actor| {
                    let is_there = edit.policies().iter().any(|known| known.spec == *policy);
                    if is_there { Ok(()) } else { edit.set_policy(policy.clone(), actor).map(drop) }
                })
            }),
        };
        self.session.joins_authors = true;
        declared
    }

    /// Returns whether it reached a queue. It is refused with 406 by a full queue, and with 506 during an alarm.
    pub async fn publish(&mut self, publish: &Publish<'_>) -> Result<bool, Refusal> {
        let core = &self.broker.core;
        check_short("an exchange's name", publish.exchange)?;
        check_short("a routing key", publish.routing_key)?;
        let limit = core.settings.max_message_size;
        if publish.body.len() > limit || publish.properties.as_bytes().len() > MAX_PROPERTIES_BYTES {
            let limits = format_args!("a body has at most {limit} bytes, and properties {MAX_PROPERTIES_BYTES}");
            return Err(refuse::precondition(limits));
        }
        core.store_catches_up().await;
        if let Some(Holdup::Alarm(reason)) = core.holdup() {
            return Err(Refusal::new(ReplyCode::ResourceError, format_args!("publishers are held back: {reason}")));
        }
        self.run(|session| session.publish_one(publish))
    }

    /// Takes up to `count` messages, and no more once their bodies pass 64 MiB.
    pub fn get(&mut self, queue: &str, count: usize, fate: Fate) -> Result<Vec<Message>, Refusal> {
        let outcome = match fate {
            Fate::Ack => Outcome::Acked,
            Fate::Requeue => Outcome::Requeued,
            Fate::Reject => Outcome::Rejected,
            Fate::Peek => Outcome::Peeked,
        };
        let store = self.broker.core.store.clone();
        self.run(|session| Ok((session.get_many(queue, count, outcome)?, store.latest())))
    }

    /// Waits until all that it did is synced.
    pub async fn finish(self) -> Result<(), Error> {
        Ok(self.broker.core.store.wait(self.lsn).await?)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").field("body_len", &self.body.len()).finish_non_exhaustive()
    }
}
