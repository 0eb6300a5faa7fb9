//! Connections and channels, as operators see and close them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use wardmq_access::Actor;
use wardmq_broker::{Mailbox, refuse};
use wardmq_protocol::{ChannelId, Refusal, Table, Tuning};
use wardmq_sasl::Peer;

/// A connection that is waiting for its login chain does not answer.
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(2);

/// What was settled when a connection opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Handshake {
    /// The client's address, and its TLS.
    pub peer: Peer,
    /// The SASL mechanism.
    pub mechanism: String,
    /// The negotiated limits.
    pub tuning: Tuning,
    /// What the client says of itself. None of it is checked.
    pub client_properties: Table,
    /// When it opened.
    pub connected_at: SystemTime,
}

/// An open connection. It makes no decision: whoever holds one checks `connections:get` or `close` first.
#[derive(Clone)]
pub struct ConnectionRef(pub(crate) Arc<Link>);

pub(crate) struct Link {
    pub(crate) id: u64,
    pub(crate) namespace: Arc<str>,
    pub(crate) actor: ArcSwap<Actor>,
    pub(crate) handshake: Handshake,
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) channels: AtomicUsize,
    pub(crate) orders: Mutex<Vec<Order>>,
}

/// What an operator asks of a connection. Unlike a delivery, it does not wait for room in the socket.
pub(crate) enum Order {
    /// Channel 0 is the connection.
    Close(ChannelId, Refusal),
    Describe(oneshot::Sender<ConnectionDetails>),
}

impl Link {
    pub(crate) fn order(&self, order: Order) {
        self.orders.lock().push(order);
        self.mailbox.nudge();
    }
}

/// A connection's state at one moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConnectionDetails {
    /// Whether it is held back by a watermark, a quota or a slow disk.
    pub blocked: bool,
    /// The bytes read since it opened.
    pub bytes_in: u64,
    /// The bytes written since it opened.
    pub bytes_out: u64,
    /// By number.
    pub channels: Vec<ChannelInfo>,
}

/// A channel's state at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChannelInfo {
    /// Its number within the connection.
    pub number: ChannelId,
    /// Whether it is in confirm mode.
    pub confirm: bool,
    /// Whether it is in transaction mode.
    pub transactional: bool,
    /// The limit for each new consumer. 0 is none.
    pub prefetch: u16,
    /// The limit that its consumers share. 0 is none.
    pub global_prefetch: u16,
    /// How many consumers it has.
    pub consumers: usize,
    /// Deliveries that it has not acknowledged.
    pub unacked: u64,
    /// Publishes that wait for their confirm.
    pub unconfirmed: u64,
    /// Publishes that wait for `tx.commit`.
    pub uncommitted: u64,
}

impl ConnectionRef {
    /// Unique while the broker runs.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The client's address and the id, such as `10.0.0.7:41822 -> 93`.
    pub fn name(&self) -> String {
        match self.0.handshake.peer.address() {
            Some(address) => format!("{address} -> {}", self.0.id),
            None => format!("local -> {}", self.0.id),
        }
    }

    /// The namespace that it has open.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// Who it acts as now.
    pub fn actor(&self) -> Actor {
        Actor::clone(&self.0.actor.load())
    }

    /// What was settled when it opened.
    pub fn handshake(&self) -> &Handshake {
        &self.0.handshake
    }

    /// How many channels it has open.
    pub fn channel_count(&self) -> usize {
        self.0.channels.load(Ordering::Relaxed)
    }

    /// Asks the connection itself, at the call rather than at the first poll, so many can be asked at once.
    /// `None` if it has ended or does not answer.
    pub fn details(&self) -> impl Future<Output = Option<ConnectionDetails>> + use<> {
        let (ask, answer) = oneshot::channel();
        self.0.order(Order::Describe(ask));
        let answer = tokio::time::timeout(DESCRIBE_TIMEOUT, answer);
        async { answer.await.ok()?.ok() }
    }

    /// Closes it with 320.
    pub fn close(&self, reason: &str) {
        self.0.order(Order::Close(0, refuse::forced(reason)));
    }

    /// Closes one channel with 406, which returns its unacked messages.
    pub fn close_channel(&self, number: ChannelId, reason: &str) {
        if number != 0 {
            self.0.order(Order::Close(number, refuse::precondition(reason)));
        }
    }
}
