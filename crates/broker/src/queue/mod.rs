//! A queue: plain state behind one short lock.
//!
//! The messages lie in the store, in one log for each priority. Whoever changes the state, be it a publisher, a
//! consumer or a timer, ends by calling [`Locked::advance`], which hands out messages and applies the limits.
//!
//! Locks are taken in this order: a namespace's topology, queues by slot, then a mailbox or the store.

mod config;
mod consumers;
mod dispatch;
mod head;
mod window;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arc_swap::{ArcSwap, ArcSwapOption, Guard};
use parking_lot::{Mutex, MutexGuard};
use wardmq_access::{Acl, Kind, Permit, Resource, SubjectId, op};
use wardmq_message_store::{Log, Lsn, Run, Taken, Txn};
use wardmq_protocol::{Properties, Refusal};

pub(crate) use self::config::{Overflow, QueueConfig, QueueSpec};
pub(crate) use self::consumers::Consumer;
pub use self::consumers::Wait;
use self::consumers::{Consumers, Seat};
pub(crate) use self::dispatch::Got;
use self::head::Stop;
pub(crate) use self::window::ChannelWindow;
use crate::core::Core;
use crate::dead_letter::{Dead, Followup, Outbox, Reason};
use crate::inspect::{Meters, Step};
use crate::mailbox::Parcel;
use crate::message::Envelope;
use crate::namespace::Namespace;
use crate::policy::PolicyState;
use crate::refuse;
use crate::resource::describe;
use crate::route::NamedRoute;
use crate::timers::Job;

pub(crate) struct Queue {
    pub(crate) id: u64,
    /// Its place in the topology, which another may take once it is deleted.
    pub(crate) slot: u32,
    pub(crate) name: Arc<str>,
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) spec: QueueSpec,
    /// What its own arguments say.
    pub(crate) declared: Arc<QueueConfig>,
    /// That, with its policy merged in. It changes only under the topology's write lock.
    pub(crate) config: ArcSwap<QueueConfig>,
    /// Whose limit on queues it counts against.
    pub(crate) creator: Option<SubjectId>,
    pub(crate) acl: ArcSwap<Acl>,
    pub(crate) dead_letter_route: ArcSwapOption<NamedRoute>,
    pub(crate) policy: Mutex<PolicyState>,
    /// Indexed by priority.
    pub(crate) lanes: Box<[Log]>,
    pub(crate) state: Mutex<State>,
    pub(crate) unacked: AtomicU64,
    pub(crate) meters: Meters,
}

#[derive(Default)]
pub(crate) struct State {
    deleted: bool,
    consumers: Consumers,
    /// False while no message here has an expiration of its own, which spares looking at each.
    has_expirations: bool,
    /// When the first of the lanes' front messages expires; `None` once a front has changed.
    next_expiry: Option<u64>,
    last_used: u64,
    /// When the timer is due, if one is set.
    wakes_at: Option<u64>,
    /// Dispatch waits for the timer. Trying sooner would give back a channel's window, which asks for another try.
    is_stalled: bool,
    outbox: Outbox,
}

impl State {
    /// Recovered messages have not been looked at, so any of them may have an expiration.
    pub(crate) fn new(now: u64, parked: Option<Log>) -> Self {
        Self { has_expirations: true, last_used: now, outbox: Outbox::new(parked), ..Self::default() }
    }
}

/// A queue, locked at one moment.
pub(crate) struct Locked<'a> {
    pub(crate) queue: &'a Arc<Queue>,
    pub(crate) config: Guard<Arc<QueueConfig>>,
    core: &'a Core,
    state: MutexGuard<'a, State>,
    now: u64,
}

/// What becomes of delivered messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Acked,
    Rejected,
    Requeued,
    /// They go back as if they had never left.
    Peeked,
}

impl Queue {
    pub(crate) fn lock<'a>(self: &'a Arc<Self>, core: &'a Core, now: u64) -> Locked<'a> {
        let state = self.state.lock();
        Locked { queue: self, config: self.config.load(), core, state, now }
    }

    #[inline]
    pub(crate) fn count(&self, step: Step, count: u64, now: u64) {
        self.meters.add(step, count, now);
        self.namespace.meters.add(step, count, now);
    }

    pub(crate) fn lane(&self, priority: u8) -> &Log {
        &self.lanes[usize::from(priority).min(self.lanes.len() - 1)]
    }

    pub(crate) fn ready(&self) -> u64 {
        self.lanes.iter().map(Log::ready).sum()
    }

    pub(crate) fn ready_bytes(&self) -> u64 {
        self.lanes.iter().map(Log::ready_weight).sum()
    }

    pub(crate) fn check_not_locked(&self, connection: u64) -> Result<(), Refusal> {
        match self.spec.exclusive_to {
            Some(holder) if holder != connection => Err(refuse::locked(self)),
            _ => Ok(()),
        }
    }
}

pub(crate) fn seqs_of(taken: &Taken) -> Range<u64> {
    taken.first..taken.first + u64::from(taken.run.count())
}

pub(crate) fn purge(core: &Core, permit: &Permit<op::Purge, Arc<Queue>>, now: u64) -> (u64, Lsn) {
    let queue = permit.target();
    let mut locked = queue.lock(core, now);
    let mut txn = core.store.begin();
    let count = queue.lanes.iter().map(|lane| txn.purge(lane)).sum();
    locked.state.next_expiry = None;
    (count, txn.commit())
}

impl Locked<'_> {
    pub(crate) fn is_deleted(&self) -> bool {
        self.state.deleted
    }

    pub(crate) fn consumer_count(&self) -> usize {
        self.state.consumers.len()
    }

    pub(crate) fn seats(&self) -> impl Iterator<Item = &Seat> {
        self.state.consumers.seats()
    }

    /// The timer applies the new limits to what is there.
    pub(crate) fn reconfigure(mut self, config: Arc<QueueConfig>) {
        if config.counts_deliveries() {
            self.queue.lanes.iter().for_each(Log::count_returns);
        }
        self.queue.config.store(config);
        self.state.next_expiry = None;
        self.wake_at(self.now);
    }

    pub(crate) fn outbox(&mut self) -> &mut Outbox {
        &mut self.state.outbox
    }

    /// Counts as use, which puts off `x-expires`.
    pub(crate) fn touch(&mut self) {
        self.state.last_used = self.now;
    }

    /// Whether `x-expires` has run out.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned_at().is_some_and(|at| at <= self.now)
    }

    fn abandoned_at(&self) -> Option<u64> {
        self.config.expires.filter(|_| self.consumer_count() == 0).map(|unused| self.state.last_used + unused)
    }

    /// Whether `count` more messages of `bytes` in all stay within the length limits.
    pub(crate) fn has_room_for(&self, count: u64, bytes: u64) -> bool {
        let config = &self.config;
        config.max_length.is_none_or(|max| self.queue.ready() + count <= max)
            && config.max_bytes.is_none_or(|max| self.queue.ready_bytes() + bytes <= max)
    }

    pub(crate) fn append(&mut self, txn: &mut Txn, run: &Run, traits: Traits) {
        let lane = self.queue.lane(traits.priority);
        self.state.has_expirations |= traits.has_expiration;
        if self.state.next_expiry.is_some() && lane.ready() == 0 {
            self.state.next_expiry = None;
        }
        txn.append(lane, run, traits.persistent);
        self.queue.count(Step::Published, run.count().into(), self.now);
    }

    /// Messages that did not fit, under `reject-publish` or `reject-publish-dlx`.
    pub(crate) fn turn_away(&mut self, run: &Run) {
        if self.config.overflow == Overflow::RejectPublishDlx && self.queue.dead_letter_route.load().is_some() {
            self.state.outbox.push(Dead { reason: Reason::MaxLength, held: None, run: Some(run.clone()) });
        }
    }

    pub(crate) fn settle(&mut self, txn: &mut Txn, priority: u8, seqs: Range<u64>, outcome: Outcome) {
        let lane = self.queue.lane(priority);
        match outcome {
            Outcome::Acked => txn.settle(lane, seqs),
            Outcome::Rejected => self.bury(txn, priority, seqs, None, Reason::Rejected),
            Outcome::Requeued | Outcome::Peeked => {
                txn.release(lane, seqs, outcome == Outcome::Requeued);
                self.state.next_expiry = None;
            }
        }
    }

    /// Dead letters stay taken until they are safe in their target, so a crash in between loses none.
    fn bury(&mut self, txn: &mut Txn, priority: u8, seqs: Range<u64>, run: Option<Run>, reason: Reason) {
        if self.queue.dead_letter_route.load().is_none() || self.state.deleted {
            txn.settle(self.queue.lane(priority), seqs);
        } else {
            self.state.outbox.push(Dead { reason, held: Some((priority, seqs)), run });
        }
    }

    pub(crate) fn add_consumer(&mut self, consumer: &Arc<Consumer>) -> Result<(), Refusal> {
        if self.state.deleted {
            return Err(refuse::not_found(self.queue));
        }
        if !self.state.consumers.admits(consumer) || (consumer.exclusive && self.config.single_active_consumer) {
            return Err(refuse::forbidden(format_args!("{} in exclusive use", describe(self.queue))));
        }
        self.state.consumers.add(Arc::clone(consumer), self.config.single_active_consumer);
        Ok(())
    }

    /// Takes back whatever was handed to the consumer and has not left for its socket.
    pub(crate) fn remove_consumer(&mut self, consumer: &Consumer) {
        self.state.consumers.remove(consumer.id);
        for delivery in consumer.mailbox.recall(consumer.id) {
            consumer.refund_window(delivery.taken.run.count());
            self.take_back(delivery.priority, &delivery.taken);
        }
        self.touch();
    }

    /// For messages that no client has seen, so they do not count as delivered.
    fn take_back(&mut self, priority: u8, taken: &Taken) {
        let mut txn = self.core.store.begin();
        txn.release(self.queue.lane(priority), seqs_of(taken), false);
        txn.commit();
        self.state.next_expiry = None;
    }

    /// Lets a waiting consumer go on, `settled` of its messages having been acked or returned.
    pub(crate) fn resume(&mut self, consumer_id: u64, settled: u64) {
        self.state.consumers.resume(consumer_id, settled);
    }

    /// Cancels the consumers and returns the logs to drop.
    pub(crate) fn delete(&mut self) -> Vec<Log> {
        self.state.deleted = true;
        for consumer in std::mem::take(&mut self.state.consumers).into_all() {
            Arc::clone(&consumer.mailbox).post(Parcel::Cancelled(consumer));
        }
        self.core.timers.disarm(self.queue.id);
        let parked = std::mem::take(&mut self.state.outbox).into_parked();
        self.queue.lanes.iter().cloned().chain(parked).collect()
    }

    pub(crate) fn timer_fired(&mut self) {
        self.state.wakes_at = None;
        self.state.is_stalled = false;
    }

    pub(crate) fn wake_at(&mut self, at: u64) {
        if !self.state.deleted && self.state.wakes_at.is_none_or(|armed| at < armed) {
            self.state.wakes_at = Some(at);
            self.core.timers.arm(self.queue.id, at, Job::Queue(Arc::downgrade(self.queue)));
        }
    }

    /// Brings the queue up to date after any change. The caller must hold no open [`Txn`].
    pub(crate) fn advance(&mut self, followup: &mut Followup) {
        if self.state.deleted {
            return;
        }
        let mut budget = head::Budget::default();
        let dispatched = self.dispatch(&mut budget);
        self.state.is_stalled |= dispatched.as_ref().is_err_and(Stop::is_retried);
        // What waits for a consumer must not be trimmed before that has had its turn.
        let progress = dispatched.and_then(|()| if self.state.is_stalled { Ok(()) } else { self.trim(&mut budget) });
        if let Err(stop) = progress {
            self.retry_after(&stop);
        }
        if let Some(at) = self.abandoned_at() {
            self.wake_at(at);
        }
        if self.state.outbox.has_work() {
            followup.add(self.queue);
        }
    }
}

/// What a queue needs to know of a run of messages, all alike in this.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Traits {
    pub(crate) persistent: bool,
    pub(crate) priority: u8,
    pub(crate) has_expiration: bool,
}

impl Traits {
    #[inline(always)]
    pub(crate) fn of(message: &Envelope, properties: &Properties) -> Self {
        Self {
            persistent: properties.is_persistent(),
            priority: properties.priority().unwrap_or(0),
            has_expiration: message.expiration.is_some(),
        }
    }
}

impl Resource for Queue {
    fn kind(&self) -> Kind {
        Kind::Queues
    }

    fn namespace(&self) -> &str {
        &self.namespace.name
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn acl(&self) -> Option<Arc<Acl>> {
        Some(self.acl.load_full())
    }
}
