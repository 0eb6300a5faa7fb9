//! A broker on a simulated disk, with three clients, and the model's terms turned into its operations.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::{Context, Poll, Waker};

use wardmq_access::{Access, Acl, Action, Actor, Kind, Policy, Resource, Scope, SubjectId, UserEntry, op};
use wardmq_broker::{
    BindingSpec, Broker, ChannelWindow, Client, Clock, Consumer, ExchangeOptions, Held, Outcome, Parcel, Publisher,
    QueueInfo, QueueOptions, Repeat, Settings, Staged, Subscription, Terms,
};
use wardmq_message_store::Lsn;
use wardmq_message_store::simulation::{self, SimDisk};
use wardmq_protocol::{Properties, PropertyFields, Publish, Refusal, Table, Value};

use crate::model::{Entry, Key, PREFETCH, Queue, Right, TTL_MS, has_ttl};

pub(crate) const KEYS: [Key; 3] = ["a", "b", "c"];
const AUTHOR: u64 = 10;
const READER: u64 = 11;

pub(crate) struct Harness {
    pub broker: Broker,
    /// Publishes, and owns `in` and `dead`.
    pub root: Client,
    /// Declares and binds the queues, so their routes act with its rights.
    pub author: Client,
    /// Consumes and gets.
    pub reader: Client,
}

fn scope(text: &str) -> Scope {
    Scope::parse(text, "/").unwrap().remove(0)
}

pub(crate) fn access() -> Arc<Access> {
    let mut policy = Policy::initial();
    policy.put_user(AUTHOR, UserEntry::new("author"));
    policy.put_user(READER, UserEntry::new("reader"));
    let scopes = [(AUTHOR, "create"), (AUTHOR, "publish"), (READER, "get"), (READER, "consume")];
    for (user, action) in scopes {
        policy.add_scope(SubjectId::User(user), scope(&format!("queues:{action}")));
    }
    Access::new(policy)
}

/// Queues are named by their numbers.
fn entry(queue: &str, body: &[u8]) -> Entry {
    let (published_at, number) = str::from_utf8(body).unwrap().split_once(' ').unwrap();
    Entry {
        queue: queue.parse().unwrap(),
        published_at: published_at.parse().unwrap(),
        number: number.parse().unwrap(),
    }
}

impl Harness {
    pub(crate) fn open(disk: &SimDisk, access: &Arc<Access>, clock: &Arc<AtomicU64>) -> Self {
        let (store, recovered) = simulation::open(disk).unwrap();
        let clock = Clock::manual(Arc::clone(clock));
        let broker = Broker::open(store, recovered, Arc::clone(access), Settings::default(), clock).unwrap();
        let user = |id| Actor::of(&access.policy(), SubjectId::User(id));
        let [root, author, reader] =
            [Actor::root(), user(AUTHOR), user(READER)].map(|actor| broker.client(&actor, "/").unwrap());
        let mut harness = Self { broker, root, author, reader };
        harness.renew();
        harness
    }

    /// Makes `in` and `dead`, durably.
    pub(crate) fn set_up(&mut self) {
        let exchange = ExchangeOptions { kind: "direct".into(), durable: true, ..ExchangeOptions::default() };
        self.root.declare_exchange("in", &exchange, Repeat::AsAuthor).unwrap();
        let queue = QueueOptions { durable: true, ..QueueOptions::default() };
        self.root.declare_queue(Some("dead"), &queue, Repeat::AsAuthor).unwrap();
        self.set_right(Right::Bind, true);
        simulation::flush(self.broker.store()).unwrap();
        self.renew();
    }

    pub(crate) fn renew(&mut self) {
        for client in [&mut self.root, &mut self.author, &mut self.reader] {
            client.renew().unwrap();
        }
    }

    pub(crate) fn declare(&mut self, queue: Queue) -> Result<Lsn, Refusal> {
        let mut arguments = Table::default();
        arguments.push("x-dead-letter-exchange", Value::Str(b""));
        arguments.push("x-dead-letter-routing-key", Value::Str(b"dead"));
        if has_ttl(queue) {
            arguments.push("x-message-ttl", Value::I64(TTL_MS.cast_signed()));
        }
        let options = QueueOptions { durable: true, arguments, ..QueueOptions::default() };
        self.author.declare_queue(Some(&queue.to_string()), &options, Repeat::AsAuthor)?;
        Ok(self.author.take_unsynced())
    }

    pub(crate) fn bind(&mut self, queue: Queue, key: Key) -> Result<Lsn, Refusal> {
        let (source, destination) = ("in".into(), queue.to_string());
        let binding = BindingSpec { source, destination, key: key.into(), ..BindingSpec::default() };
        self.author.bind(&binding, Repeat::AsAuthor)?;
        Ok(self.author.take_unsynced())
    }

    /// Returns whether the message went anywhere, and what its confirm waits for.
    pub(crate) fn publish(&mut self, exchange: &str, key: &str, number: u64) -> (bool, Lsn) {
        let (mut properties, body) = (Vec::new(), format!("{} {number}", self.broker.now()));
        PropertyFields { delivery_mode: Some(2), ..PropertyFields::default() }.encode(&mut properties);
        let publish = Publish {
            exchange: exchange.as_bytes(),
            routing_key: key.as_bytes(),
            mandatory: false,
            immediate: false,
            properties: Properties::parse(&properties).unwrap(),
            body: body.as_bytes(),
        };
        self.root.renew().unwrap();
        let mut publisher = Publisher::default();
        let mut batch = self.root.publishing(&mut publisher).unwrap();
        (batch.stage(&publish, None, Terms::Confirmed).unwrap() == Staged::Routed, batch.commit().lsn)
    }

    pub(crate) fn subscribe(&self, queue: Queue) -> Result<Arc<Consumer>, Refusal> {
        let (tag, window) = (queue.to_string().into(), Arc::new(ChannelWindow::new(1, 1000)));
        let subscription = Subscription { tag, window, no_ack: false, exclusive: false, priority: 0 };
        self.reader.subscribe(&self.reader.queue(&queue.to_string())?, subscription, PREFETCH, &Table::default())
    }

    pub(crate) fn get(&self, queue: Queue) -> Result<Option<(Entry, Held)>, Refusal> {
        let (name, mut got) = (queue.to_string(), None);
        let permit = self.reader.queue(&name)?;
        let handed = self.reader.get(&permit, false, |content, _, _| got = Some(entry(&name, content.body)))?;
        Ok(got.zip(handed.and_then(|handed| handed.held)))
    }

    /// What has arrived for the consumers, one message at a time and queue by queue.
    pub(crate) fn collect(&self) -> Vec<(Entry, Held)> {
        let (mut parcels, mut all) = (VecDeque::new(), Vec::new());
        self.reader.collect(&mut parcels);
        for parcel in parcels {
            let Parcel::Delivery(consumer, dealt) = parcel else { panic!("only deliveries are expected") };
            let (queue, mut entries) = (Arc::clone(&consumer.tag), Vec::new());
            let handed = self.reader.hand_out(consumer, &dealt, |content| entries.push(entry(&queue, content.body)));
            let mut held = handed.held.unwrap();
            all.extend(entries.into_iter().map(|entry| (entry, held.split_front(1))));
        }
        // Order holds only within a queue.
        all.sort_by_key(|(entry, _)| entry.queue);
        all
    }

    pub(crate) fn set_right(&self, right: Right, is_held: bool) {
        let (user, scope) = match right {
            Right::Bind => return self.set_grant(is_held),
            Right::DeadLetter => (SubjectId::User(AUTHOR), scope("queues:publish")),
            Right::Consume => (SubjectId::User(READER), scope("queues:consume")),
        };
        let mut policy = Policy::clone(&self.broker.access().policy());
        _ = if is_held { policy.add_scope(user, scope) } else { policy.remove_scope(&user, &scope) };
        self.broker.access().install(policy);
    }

    fn set_grant(&self, is_held: bool) {
        let (exchange, author) = (self.broker.resource(Kind::Exchanges, "/", "in"), SubjectId::User(AUTHOR));
        let mut change = pin!(self.broker.change_acl(&exchange, |_, acl| {
            let (mut acl, bind) = (Acl::clone(acl), Action::Bind.into());
            _ = if is_held { acl.grant(author, bind) } else { acl.revoke(&author, bind) };
            Ok::<_, ()>(acl)
        }));
        loop {
            match change.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(outcome) => return outcome.unwrap(),
                Poll::Pending => simulation::flush(self.broker.store()).unwrap(),
            }
        }
    }

    pub(crate) fn has_grant(&self) -> bool {
        self.broker.resource(Kind::Exchanges, "/", "in").acl().unwrap().grants().count() > 0
    }

    pub(crate) fn bindings(&self) -> impl Iterator<Item = (Queue, Key)> {
        self.broker.bindings_from("/", "in").flatten().map(|route| {
            let key = KEYS.into_iter().find(|key| route.key.as_deref() == Some(key));
            (route.target.name().parse().unwrap(), key.unwrap())
        })
    }

    pub(crate) fn info(&self, queue: impl ToString) -> Option<QueueInfo> {
        let queue = self.broker.resource(Kind::Queues, "/", &queue.to_string());
        self.broker.queue_info(&self.broker.access().check::<op::Get, _>(&Actor::root(), queue).ok()?)
    }

    /// The ready messages of a queue, which stay there. A dead letter is named by the queue in which it died.
    pub(crate) fn peek(&mut self, queue: impl ToString) -> Vec<Entry> {
        let name = queue.to_string();
        let messages = self.root.fetch(&self.root.queue(&name).unwrap(), usize::MAX, Outcome::Peeked).unwrap();
        let entries = messages.iter().map(|message| {
            let headers = Properties::parse(&message.properties).unwrap().headers();
            match headers.and_then(|headers| headers.get("x-first-death-queue")) {
                Some(Value::Str(origin)) => entry(str::from_utf8(origin).unwrap(), &message.body),
                _ => entry(&name, &message.body),
            }
        });
        entries.collect()
    }
}
