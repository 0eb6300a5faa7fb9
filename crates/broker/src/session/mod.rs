//! All that the broker knows of one connection, apart from its socket. It does no network I/O and never waits.

mod basic;
mod bindings;
mod channel;
mod confirms;
mod declare;
mod deliver;
mod holdup;
mod input;
mod local;
mod names;
mod outgoing;
mod presence;
mod rights;
mod settle;
mod transaction;
mod unacked;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::SystemTime;

use foldhash::HashMap;
use wardmq_access::{Actor, Permit, op};
use wardmq_message_store::Lsn;
use wardmq_protocol::methods::{AMQPClass, connection};
use wardmq_protocol::{ChannelId, Connection as Wire, MethodId, Refusal, write};
use zeroize::Zeroizing;

pub(crate) use self::bindings::Ends;
use self::channel::Channel;
use self::confirms::Confirms;
pub(crate) use self::declare::not_default;
pub(crate) use self::names::LINE_BREAKS;
pub(crate) use self::outgoing::{Outgoing, Room};
pub(crate) use self::rights::open_namespace;
use self::settle::Settlement;
use crate::core::Core;
use crate::dead_letter::Followup;
use crate::inspect::Link;
use crate::mailbox::{Mailbox, Order, Parcel};
use crate::namespace::Namespace;
use crate::publish::{KeptPublish, Publisher};
use crate::queue::Queue;
use crate::refuse;

/// What the client asked for in its handshake.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wishes {
    pub(crate) frame_max: u32,
    pub(crate) cancel_notify: bool,
    pub(crate) blocked_notify: bool,
    /// Whether a new per-consumer prefetch also applies to the consumers that a channel has already.
    pub(crate) live_prefetch: bool,
}

pub(crate) struct Session {
    core: Arc<Core>,
    namespace: Arc<Namespace>,
    id: u64,
    actor: Actor,
    wishes: Wishes,
    /// Whether repeating a declare or a binding makes the actor an author of its route.
    pub(crate) joins_authors: bool,
    pub(crate) mailbox: Arc<Mailbox>,
    /// How operators see it. A session without a socket has none.
    link: Option<Arc<Link>>,
    bytes_in: u64,
    pub(crate) out: Outgoing,
    channels: HashMap<ChannelId, Channel>,
    exclusive_queues: HashMap<u64, Arc<Queue>>,
    consumer_count: usize,
    transaction_bytes: usize,

    /// The revision for which `stamp`, `expires` and all consumers' rights were last checked.
    revision: u64,
    stamp: bool,
    expires: Option<SystemTime>,

    publisher: Publisher,
    confirms: Confirms,
    settlements: Vec<Settlement>,
    parcels: VecDeque<Parcel>,
    followup: Followup,
    pause: Option<Pause>,
    told_blocked: bool,
    /// Since when it has held much memory during a memory alarm.
    hoards_since: Option<u64>,
    /// The last turn left whole frames unread, to let other connections go next.
    pub(crate) is_cut_short: bool,
    phase: Phase,

    /// The time of this turn.
    now: u64,
    /// How long reading has been held back in all. Ack timeouts do not count that time.
    held_ms: u64,
    /// No delivery times out before this, on the clock that leaves out `held_ms`.
    next_ack_timeout: Option<u64>,
}

/// Why the client's next frame has to wait.
enum Pause {
    /// The reply may leave once the change is synced.
    Sync(Lsn, ChannelId, Box<AMQPClass>),
    /// Publishers are held back. The connection stopped at this message, or in the middle of a large one.
    Holdup(Option<(ChannelId, KeptPublish)>),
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
    fn new(core: &Arc<Core>, permit: &Permit<op::Open, String>, actor: Actor, wishes: Wishes) -> Result<Self, Refusal> {
        let name = permit.target();
        let namespace = core.namespace(name).ok_or_else(|| refuse::namespace_deleted(name))?;
        Ok(Self {
            core: Arc::clone(core),
            namespace,
            id: core.next_id(),
            actor,
            wishes,
            joins_authors: true,
            mailbox: Arc::default(),
            link: None,
            bytes_in: 0,
            out: Outgoing::default(),
            channels: HashMap::default(),
            exclusive_queues: HashMap::default(),
            consumer_count: 0,
            transaction_bytes: 0,
            revision: 0,
            stamp: false,
            expires: None,
            publisher: Publisher::default(),
            confirms: Confirms::default(),
            settlements: Vec::new(),
            parcels: VecDeque::new(),
            followup: Followup::default(),
            pause: None,
            told_blocked: false,
            hoards_since: None,
            is_cut_short: false,
            phase: Phase::Open,
            now: core.clock.now(),
            held_ms: 0,
            next_ack_timeout: None,
        })
    }

    /// Does all that can be done now, and returns how much of `input` it used.
    pub(crate) fn turn(&mut self, wire: &mut Wire, input: &[u8], now: u64) -> usize {
        if self.is_held_back() {
            self.held_ms += now.saturating_sub(self.now);
        }
        self.now = now;
        self.mailbox.begin_turn().into_iter().for_each(|order| self.obey(wire, order));
        self.check_expiry(wire);
        self.recheck_if_rights_changed(wire);
        self.send_if_synced(wire);
        let used = self.read(wire, input);
        self.bytes_in += used as u64;
        self.check_ack_timeouts(wire);
        self.send_confirms();
        self.deliver(wire);
        self.mind_memory(wire);
        self.announce_holdup();
        used
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub(crate) fn is_held_back(&self) -> bool {
        matches!(self.pause, Some(Pause::Holdup(..)))
    }

    pub(crate) fn takes_input(&self) -> bool {
        self.pause.is_none() && self.phase != Phase::Finished && self.out.room() > Room::None
    }

    /// Ready when the log has come far enough for a reply or a confirm, or never will.
    pub(crate) fn poll_commit(&mut self, cx: &mut Context) -> Poll<()> {
        let reply = match self.pause {
            Some(Pause::Sync(lsn, ..)) => Some(lsn),
            _ => None,
        };
        let Some(lsn) = reply.into_iter().chain(self.confirms.awaited()).min() else { return Poll::Pending };
        self.core.store.poll_committed(lsn, cx).map(|outcome| {
            if outcome.is_err() {
                self.mailbox.order(Order::Close(0, refuse::store_failed()));
            }
        })
    }

    /// In how many milliseconds a turn is due even if nothing happens.
    pub(crate) fn next_deadline(&self) -> Option<u64> {
        let acks = self.next_ack_timeout.map(|at| at.saturating_add(self.held_ms).saturating_sub(self.now));
        acks.into_iter().chain(self.until_expiry_check()).min()
    }

    /// Gives back the buffers that a burst has grown.
    pub(crate) fn shrink(&mut self) {
        self.out.shrink();
        self.publisher.shrink();
        self.settlements.shrink_to_fit();
        self.parcels.shrink_to_fit();
    }

    fn send(&mut self, channel: ChannelId, method: AMQPClass) {
        write::method(self.out.bytes(), channel, method);
    }

    fn send_to_connection(&mut self, method: connection::AMQPMethod) {
        self.send(0, AMQPClass::Connection(method));
    }

    fn send_confirms(&mut self) {
        self.confirms.send_committed(self.core.store.committed(), self.out.bytes());
    }

    fn send_if_synced(&mut self, wire: &Wire) {
        let committed = self.core.store.committed();
        let is_synced = |pause: &mut Pause| matches!(pause, Pause::Sync(lsn, ..) if *lsn <= committed);
        if let Some(Pause::Sync(_, channel, reply)) = self.pause.take_if(is_synced)
            && wire.is_channel_open(channel)
        {
            self.send(channel, *reply);
        }
    }

    /// Closes the channel or the connection, as the refusal's code says.
    fn refuse(&mut self, wire: &mut Wire, channel: ChannelId, cause: MethodId, refusal: &Refusal) {
        if self.phase == Phase::Open {
            let (user, namespace, why) = (self.actor.name(), &self.namespace.name, refusal.text());
            match channel == 0 || refusal.code().closes_connection() {
                true => tracing::info!(?user, ?namespace, ?why, "closing a connection"),
                false => tracing::debug!(?user, ?namespace, channel, ?why, "closing a channel"),
            }
        }
        self.send_confirms();
        wire.refuse(channel, cause, refusal, self.out.bytes());
        if wire.is_closing() { self.let_go() } else { self.close_channel(channel) }
    }

    /// Returns unacked messages, deletes exclusive queues and leaves the namespace.
    fn let_go(&mut self) {
        if self.phase != Phase::Open {
            return;
        }
        self.phase = Phase::Closing;
        self.pause = None;
        self.apply_settlements();
        let channels: Vec<ChannelId> = self.channels.keys().copied().collect();
        self.close_channels(&channels);
        if !self.exclusive_queues.is_empty() {
            self.namespace.tidy(&self.core, |edit| {
                self.exclusive_queues.drain().for_each(|(_, queue)| edit.delete_queue_if(&queue, |_| true));
            });
        }
        self.part();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.now = self.core.clock.now();
        self.let_go();
    }
}
