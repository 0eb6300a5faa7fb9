//! All that the server knows of one connection, apart from its socket. It does no network I/O and never waits.

mod backpressure;
mod basic;
mod channel;
mod confirms;
mod declare;
mod deliver;
mod input;
mod intake;
mod names;
mod presence;
mod rights;
mod settle;
mod stalling;
mod transaction;
mod unacked;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::{Context, Poll};
use std::time::SystemTime;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use wardmq_broker::{Broker, Client, Consumer, Event, Mailbox, OwnedPublish, Parcel, Publisher, Shortage, refuse};
use wardmq_message_store::Lsn;
use wardmq_protocol::methods::{AMQPClass, connection};
use wardmq_protocol::{ChannelId, Connection as Wire, MethodId, Refusal, ReplyCode, write};
use zeroize::Zeroizing;

use self::backpressure::AlarmState;
use self::channel::Channels;
use self::settle::AckClock;
use self::stalling::Stall;
use crate::link::{ConnectionRef, Handshake, Link, Order};
use crate::outgoing::{Outgoing, Room};
use crate::registry::Registry;

/// What the client asked for in its handshake.
#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    pub(crate) frame_max: u32,
    pub(crate) cancel_notify: bool,
    pub(crate) blocked_notify: bool,
    /// Whether a new per-consumer prefetch also applies to the consumers that a channel has already.
    pub(crate) live_prefetch: bool,
}

/// What all sessions share.
pub(crate) struct Shared {
    pub(crate) broker: Broker,
    pub(crate) audit: Option<wardmq_audit::Audit>,
    pub(crate) connections: Registry,
}

pub(crate) struct Session {
    shared: Arc<Shared>,
    client: Client,
    capabilities: Capabilities,
    /// How operators see it.
    link: ConnectionRef,
    bytes_in: u64,
    pub(crate) out: Outgoing,
    channels: Channels,
    publisher: Publisher,
    parcels: VecDeque<Parcel>,
    /// Consumers whose queues are gone, to be reported after the reply that waits for a sync.
    cancelled: Vec<Arc<Consumer>>,
    /// When its credential runs out.
    expires: Option<SystemTime>,
    pause: Option<Pause>,
    alarms: AlarmState,
    ack_clock: AckClock,
    stall: Option<Stall>,
    /// The last turn left whole frames unread, to let other connections go next.
    pub(crate) is_cut_short: bool,
    phase: Phase,
}

/// Why the client's next frame has to wait.
enum Pause {
    /// The reply may leave once the change is synced.
    Sync(Lsn, ChannelId, Box<AMQPClass>),
    /// Publishers are held back. The connection stopped at this message.
    Backpressure(ChannelId, OwnedPublish),
    /// There is no room yet for the rest of a large message or transaction.
    Intake(Shortage),
    /// The connection's task asks the login chain about this secret.
    Renewal(Zeroizing<Vec<u8>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Open,
    /// All that it held has been let go; only the close handshake remains.
    Closing,
    Finished,
}

impl Session {
    pub(crate) fn open(
        shared: &Arc<Shared>,
        client: Client,
        capabilities: Capabilities,
        handshake: Handshake,
    ) -> Result<Self, Refusal> {
        let link = ConnectionRef(Arc::new(Link {
            id: client.id(),
            namespace: Arc::clone(client.namespace()),
            actor: ArcSwap::from_pointee(client.actor().clone()),
            handshake,
            mailbox: Arc::clone(client.mailbox()),
            channels: AtomicUsize::new(0),
            orders: Mutex::default(),
        }));
        shared.connections.join(&link, shared.broker.access())?;
        client.watch_rights();
        client.count(Event::ConnectionOpened, 1);
        let mut session = Self {
            shared: Arc::clone(shared),
            client,
            capabilities,
            link,
            bytes_in: 0,
            out: Outgoing::default(),
            channels: Channels::default(),
            publisher: Publisher::default(),
            parcels: VecDeque::new(),
            cancelled: Vec::new(),
            expires: None,
            pause: None,
            alarms: AlarmState::default(),
            ack_clock: AckClock::starting_at(shared.broker.now()),
            stall: None,
            is_cut_short: false,
            phase: Phase::Open,
        };
        // Asked after joining, so that a shutdown either is seen here or sees this connection.
        if shared.broker.is_stopping() {
            return Err(refuse::shutting_down());
        }
        session.send_to_connection(connection::AMQPMethod::OpenOk(connection::OpenOk {}));
        Ok(session)
    }

    pub(crate) fn mailbox(&self) -> &Mailbox {
        self.client.mailbox()
    }

    /// Does all that can be done now, and returns how much of `input` it used.
    pub(crate) fn turn(&mut self, wire: &mut Wire, input: &[u8]) -> usize {
        self.ack_clock.move_to(self.shared.broker.now(), self.is_held_back());
        self.mailbox().begin_turn(self.out.memory());
        let orders = std::mem::take(&mut *self.link.0.orders.lock());
        orders.into_iter().for_each(|order| self.obey(wire, order));
        self.check_expiry(wire);
        self.recheck_if_rights_changed(wire);
        self.send_if_synced(wire);
        let used = self.read(wire, input);
        self.bytes_in += used as u64;
        self.check_ack_timeouts(wire);
        self.send_confirms();
        self.deliver(wire);
        self.mind_stall(wire);
        self.mind_intake(wire);
        self.announce_backpressure();
        used
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub(crate) fn is_held_back(&self) -> bool {
        matches!(self.pause, Some(Pause::Backpressure(..) | Pause::Intake(_)))
    }

    pub(crate) fn takes_input(&self) -> bool {
        self.pause.is_none() && self.phase != Phase::Finished && self.out.room() > Room::None
    }

    /// Whether its client waits for one answer, and that for a sync, with nothing else to send or to deliver.
    pub(crate) fn awaits_only_a_sync(&self) -> bool {
        let awaits_one = matches!(self.pause, Some(Pause::Sync(..))) || self.channels.confirms.is_one_awaited();
        awaits_one && self.out.unsent_len() == 0 && !self.channels.has_consumer()
    }

    /// Ready when the log has come far enough for a reply or a confirm, or never will.
    pub(crate) fn poll_commit(&mut self, cx: &mut Context) -> Poll<()> {
        let reply = match self.pause {
            Some(Pause::Sync(lsn, ..)) => Some(lsn),
            _ => None,
        };
        let Some(lsn) = reply.into_iter().chain(self.channels.confirms.awaited()).min() else { return Poll::Pending };
        self.shared.broker.store().poll_committed(lsn, cx).map(|outcome| {
            if outcome.is_err() {
                let why = "the message store has failed; send again what was not confirmed";
                self.link.0.order(Order::Close(0, Refusal::new(ReplyCode::InternalError, why)));
            }
        })
    }

    /// In how many milliseconds a turn is due even if nothing happens.
    pub(crate) fn next_deadline(&self) -> Option<u64> {
        self.ack_clock
            .until_next_timeout()
            .into_iter()
            .chain(self.until_expiry_check())
            .chain(self.until_turn())
            .chain(self.until_intake_check())
            .chain(self.until_stall_check())
            .min()
    }

    /// Gives back the buffers that a burst has grown.
    pub(crate) fn shrink(&mut self) {
        self.out.shrink();
        self.publisher.shrink();
        self.channels.settlements.shrink_to_fit();
        self.parcels.shrink_to_fit();
    }

    fn send(&mut self, channel: ChannelId, method: AMQPClass) {
        write::method(self.out.bytes(), channel, method);
    }

    fn send_to_connection(&mut self, method: connection::AMQPMethod) {
        self.send(0, AMQPClass::Connection(method));
    }

    fn send_confirms(&mut self) {
        let accepted = self.channels.confirms.send_committed(self.shared.broker.store().committed(), self.out.bytes());
        self.client.count(Event::Confirmed, accepted);
    }

    fn send_if_synced(&mut self, wire: &Wire) {
        let committed = self.shared.broker.store().committed();
        let is_synced = |pause: &mut Pause| matches!(pause, Pause::Sync(lsn, ..) if *lsn <= committed);
        if let Some(Pause::Sync(_, channel, reply)) = self.pause.take_if(is_synced) {
            if wire.is_channel_open(channel) {
                self.send(channel, *reply);
            }
            std::mem::take(&mut self.cancelled).into_iter().for_each(|consumer| self.report_cancelled(consumer));
        }
    }

    /// Closes the channel or the connection, as the refusal's code says.
    fn refuse(&mut self, wire: &mut Wire, channel: ChannelId, cause: MethodId, refusal: &Refusal) {
        if self.phase == Phase::Open {
            let (user, namespace, why) = (self.client.actor().name(), self.client.namespace(), refusal.text());
            match channel == 0 || refusal.code().closes_connection() {
                true => tracing::info!(?user, ?namespace, ?why, "closing a connection"),
                false => tracing::debug!(?user, ?namespace, channel, ?why, "closing a channel"),
            }
        }
        self.send_confirms();
        wire.refuse(channel, cause, refusal, self.out.bytes());
        if wire.is_closing() { self.let_go() } else { self.close_channel(channel) }
    }

    /// Deletes the exclusive queues that [`Self::let_go`] has left, and lets other connections run between the steps.
    pub(crate) async fn finish_leaving(&mut self) {
        while self.is_leaving() {
            tokio::task::yield_now().await;
            self.client.go_on_leaving();
        }
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.client.is_leaving()
    }

    /// Returns unacked messages, begins to delete exclusive queues and leaves the namespace.
    pub(crate) fn let_go(&mut self) {
        if self.phase != Phase::Open {
            return;
        }
        self.phase = Phase::Closing;
        self.pause = None;
        self.apply_settlements();
        let channels: Vec<ChannelId> = self.channels.open.keys().copied().collect();
        self.close_channels(&channels);
        self.channels.intake = None;
        self.client.begin_leaving();
        self.shared.connections.leave(&self.link);
        self.client.count(Event::ConnectionClosed, 1);
    }
}

fn unexpected_method() -> Refusal {
    Refusal::new(ReplyCode::CommandInvalid, "a client does not send this method")
}

impl Drop for Session {
    fn drop(&mut self) {
        self.let_go();
    }
}
