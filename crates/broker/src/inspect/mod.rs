//! What operators can see of a running broker.

mod links;
mod lookup;
mod oldest;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use wardmq_access::{Permit, SubjectId, op};
use wardmq_message_store::{Log, Pressure};
use wardmq_protocol::{ChannelId, Table};

pub use self::links::Federated;
use crate::activity::Activity;
use crate::broker::Broker;
use crate::clock::millis;
use crate::memory::{self, MemoryUse};
use crate::meter::{Inflow, Losses, Traffic};
use crate::queue::{QueueType, Wait};
use crate::resource::{QueueOrExchange, ResourceRef};

/// A queue at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueInfo {
    /// As declared.
    pub durable: bool,
    /// As declared.
    pub auto_delete: bool,
    /// As declared.
    pub exclusive: bool,
    /// As declared.
    pub queue_type: QueueType,
    /// As declared.
    pub arguments: Table,
    /// Messages that wait for a consumer.
    pub ready: u64,
    /// The size of their bodies.
    pub ready_bytes: u64,
    /// Messages that were delivered and are not acknowledged.
    pub unacked: u64,
    /// The size of their bodies.
    pub unacked_bytes: u64,
    /// Messages that wait for a delayed retry.
    pub delayed: u64,
    /// The size of their bodies.
    pub delayed_bytes: u64,
    /// Dead letters that wait for their route or their target.
    pub dead_letters_waiting: u64,
    /// How many duplicates it has dropped since the broker started.
    pub duplicates: u64,
    /// Of a stream: from its oldest message to the offset that the next will get.
    pub offsets: Option<Range<u64>>,
    /// Of a stream: how many messages its slowest named reader has ahead of it.
    pub reader_lag: u64,
    /// How many consumers it has.
    pub consumers: usize,
    /// The policy in force on it.
    pub policy: Option<String>,
    /// The operator policy that caps it.
    pub operator_policy: Option<String>,
    /// How often a message may come back, by its arguments, its policy or its type.
    pub delivery_limit: Option<u64>,
    /// Its flows.
    pub traffic: Traffic,
    /// What has left it unacknowledged since the broker started.
    pub losses: Losses,
}

impl QueueInfo {
    /// Those that are ready, unacknowledged or delayed.
    pub fn messages(&self) -> u64 {
        self.ready + self.unacked + self.delayed
    }

    /// The size of their bodies.
    pub fn bytes(&self) -> u64 {
        self.ready_bytes + self.unacked_bytes + self.delayed_bytes
    }
}

/// An exchange at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExchangeInfo {
    /// Its type.
    pub kind: String,
    /// As declared.
    pub durable: bool,
    /// As declared.
    pub auto_delete: bool,
    /// As declared.
    pub internal: bool,
    /// As declared.
    pub arguments: Table,
    /// The policy in force on it.
    pub policy: Option<String>,
    /// How many duplicates it has dropped since the broker started.
    pub duplicates: u64,
    /// What clients have published to it since then.
    pub inflow: Inflow,
}

/// A reader whose place a stream remembers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReaderInfo {
    /// Whose it is. Root is no user.
    pub user: Option<SubjectId>,
    /// Its consumer tag.
    pub name: String,
    /// Where it would go on.
    pub offset: u64,
    /// How many messages lie from there to the end.
    pub lag: u64,
    /// Whether a consumer has the name now.
    pub is_connected: bool,
}

/// A consumer at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Its tag.
    pub tag: String,
    /// The [id](crate::Client::id) of its client.
    pub client: u64,
    /// Its channel.
    pub channel: ChannelId,
    /// Whether it takes messages without acknowledging them.
    pub no_ack: bool,
    /// Whether it keeps all others out.
    pub exclusive: bool,
    /// Its `x-priority`.
    pub priority: i64,
    /// Its limit on unacked messages. 0 is none.
    pub prefetch: u16,
    /// How many it holds.
    pub unacked: u64,
    /// For how many milliseconds it may hold one, if there is a limit.
    pub ack_timeout: Option<u64>,
    /// Why it is not being handed a message.
    pub wait: Wait,
}

/// Sums over one namespace.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Totals {
    /// How many there are.
    pub queues: usize,
    /// How many there are, without the default exchange.
    pub exchanges: usize,
    /// How many there are.
    pub consumers: usize,
    /// Messages that wait for a consumer.
    pub ready: u64,
    /// Messages that were delivered and are not acknowledged.
    pub unacked: u64,
    /// The size of the ready messages' bodies.
    pub ready_bytes: u64,
    /// Publishes that had nowhere to go, since the broker started.
    pub unroutable_dropped: u64,
    /// The same with `mandatory`.
    pub unroutable_returned: u64,
    /// Messages that have met a suspended route since the broker started.
    pub turned_away: u64,
    /// Messages that wait for a delayed retry.
    pub delayed: u64,
    /// Duplicates that have been dropped since the broker started.
    pub duplicates: u64,
    /// The flows through all its queues, deleted ones included.
    pub traffic: Traffic,
}

/// The watermarks.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Alarms {
    /// Whether publishers are held back for memory.
    pub memory: bool,
    /// Whether they are held back for disk space, or because the store has failed.
    pub disk: bool,
    /// The process's resident memory in bytes, if the system tells.
    pub resident: Option<u64>,
    /// The memory watermark in bytes, if there is one.
    pub watermark: Option<u64>,
    /// What holds memory.
    pub memory_use: MemoryUse,
}

/// What retention has removed counts too, or the lag would fall just when a reader misses messages.
fn lag(held: &Range<u64>, offset: u64) -> u64 {
    held.end.saturating_sub(offset)
}

impl Broker {
    /// `None` if it is no queue, or is gone.
    pub fn queue_info(&self, permit: &Permit<op::Get, ResourceRef>) -> Option<QueueInfo> {
        let QueueOrExchange::Queue(queue) = permit.target().existing()? else { return None };
        let now = self.services.clock.now();
        let mut locked = Some(queue.lock(&self.services.store, now)).filter(|locked| !locked.is_deleted())?;
        let offsets = queue.declared.is_stream().then(|| queue.lane(0).bounds());
        let slowest = locked.named_readers().map(|(_, offset, _)| offset).min();
        let (ready_bytes, unacked, (delayed, delayed_bytes)) = (queue.ready_bytes(), queue.unacked(), locked.delayed());
        // The store counts what is ready and what is live. Delayed messages are live too, as are dead letters for a moment.
        let unacked_bytes = match unacked {
            0 => 0,
            _ => queue.lanes.iter().map(Log::live_weight).sum::<u64>().saturating_sub(ready_bytes + delayed_bytes),
        };
        Some(QueueInfo {
            durable: queue.spec.durable,
            auto_delete: queue.spec.auto_delete,
            exclusive: queue.spec.exclusive_to.is_some(),
            queue_type: queue.declared.queue_type,
            arguments: queue.spec.arguments.clone(),
            ready: queue.ready(),
            ready_bytes,
            unacked,
            unacked_bytes,
            delayed,
            delayed_bytes,
            duplicates: locked.keys().duplicates(),
            reader_lag: offsets.as_ref().zip(slowest).map_or(0, |(held, offset)| lag(held, offset)),
            offsets,
            dead_letters_waiting: locked.outbox().waiting(),
            consumers: locked.consumer_count(),
            policy: locked.config.policy.as_deref().map(String::from),
            operator_policy: locked.config.operator_policy.as_deref().map(String::from),
            delivery_limit: locked.config.delivery_limit,
            traffic: queue.meters.read(now),
            losses: locked.losses(),
        })
    }

    /// `None` if it is no exchange, or is gone.
    pub fn exchange_info(&self, permit: &Permit<op::Get, ResourceRef>) -> Option<ExchangeInfo> {
        let QueueOrExchange::Exchange(exchange) = permit.target().existing()? else { return None };
        if !self.services.namespace(&exchange.namespace)?.read().has_exchange(exchange) {
            return None;
        }
        let is_suspended = exchange.controls.route.load().as_ref().is_some_and(|route| !route.entitled);
        Some(ExchangeInfo {
            kind: exchange.spec.kind.clone(),
            durable: exchange.spec.durable,
            auto_delete: exchange.spec.auto_delete,
            internal: exchange.spec.internal,
            arguments: exchange.spec.arguments.clone(),
            policy: exchange.controls.policy.lock().governed_by.as_deref().filter(|_| !is_suspended).map(String::from),
            duplicates: exchange.keys.lock().duplicates(),
            inflow: exchange.inflow.read(),
        })
    }

    /// The named readers of a stream, by user and name.
    pub fn readers(&self, permit: &Permit<op::Get, ResourceRef>) -> Vec<ReaderInfo> {
        let Some(QueueOrExchange::Queue(queue)) = permit.target().existing() else { return Vec::new() };
        let locked = queue.lock(&self.services.store, self.services.clock.now());
        let held = queue.lane(0).bounds();
        let describe = locked.named_readers().map(|(name, offset, is_connected)| ReaderInfo {
            user: name.user.clone(),
            name: name.tag.to_string(),
            offset,
            lag: lag(&held, offset),
            is_connected,
        });
        describe.collect()
    }

    /// A queue's consumers, oldest first.
    pub fn consumers(&self, permit: &Permit<op::Get, ResourceRef>) -> Vec<ConsumerInfo> {
        let Some(QueueOrExchange::Queue(queue)) = permit.target().existing() else { return Vec::new() };
        let seats: Vec<_> = queue.lock(&self.services.store, self.services.clock.now()).seats().cloned().collect();
        let ack_timeout = queue.config.load().consumer_timeout.or(self.services.settings.consumer_timeout.map(millis));
        let describe = seats.into_iter().map(|seat| ConsumerInfo {
            tag: seat.consumer.tag.to_string(),
            client: seat.consumer.client,
            channel: seat.consumer.window.channel(),
            no_ack: seat.consumer.no_ack,
            exclusive: seat.consumer.exclusive,
            priority: seat.consumer.priority,
            prefetch: seat.consumer.prefetch.load(Relaxed),
            unacked: seat.unacked,
            ack_timeout,
            // A stream's reader that has caught up stands in no line.
            wait: if queue.declared.is_stream() && seat.wait == Wait::Standby { Wait::Empty } else { seat.wait },
        });
        describe.collect()
    }

    /// Sums over all of a namespace, for those who may see all of it.
    pub fn totals(&self, namespace: &str) -> Totals {
        let Some(namespace) = self.services.namespace(namespace) else { return Totals::default() };
        let now = self.services.clock.now();
        let (queues, exchanges): (Vec<_>, _) = {
            let topology = namespace.read();
            (topology.queues().cloned().collect(), topology.exchanges().count())
        };
        let locked = queues.iter().map(|queue| queue.lock(&self.services.store, now));
        let (consumers, delayed) = locked.fold((0, 0), |sum, it| (sum.0 + it.consumer_count(), sum.1 + it.delayed().0));
        Totals {
            queues: queues.len(),
            exchanges,
            consumers,
            delayed,
            duplicates: namespace.duplicates.load(Relaxed),
            ready: queues.iter().map(|queue| queue.ready()).sum(),
            unacked: queues.iter().map(|queue| queue.unacked()).sum(),
            ready_bytes: queues.iter().map(|queue| queue.ready_bytes()).sum(),
            unroutable_dropped: namespace.unroutable_dropped.load(Relaxed),
            unroutable_returned: namespace.unroutable_returned.load(Relaxed),
            turned_away: namespace.turned_away.load(Relaxed),
            traffic: namespace.read().meters.read(now),
        }
    }

    /// As [`Totals::traffic`], without a visit to any queue.
    pub fn traffic(&self, namespace: &str) -> Traffic {
        let namespace = self.services.namespace(namespace);
        namespace.map(|namespace| namespace.read().meters.read(self.services.clock.now())).unwrap_or_default()
    }

    /// What clients have done in all namespaces, deleted ones included.
    pub fn activity(&self) -> Activity {
        self.services.activity.read()
    }

    /// Whether publishers are held back, and why.
    pub fn alarms(&self) -> Alarms {
        Alarms {
            memory: self.services.memory.is_over(),
            disk: self.services.store.pressure().is_some_and(|pressure| pressure != Pressure::Behind),
            resident: memory::resident(),
            memory_use: self.services.memory.usage(),
            watermark: self.services.memory.watermark(),
        }
    }
}
