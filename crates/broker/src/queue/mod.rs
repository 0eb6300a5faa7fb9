//! A queue: plain state behind one short lock.
//!
//! The messages lie in the store, in one log for each priority. Whoever changes the state, be it a publisher, a
//! consumer or a timer, ends by calling [`Locked::advance`], which hands out messages and applies the limits.
//!
//! A queue knows nothing of exchanges or timers. What has to happen next goes into a [`Followup`].
//!
//! Locks are taken in this order: a namespace's topology, queues by slot, a stream's reader, then a mailbox or the store.

mod config;
mod consumers;
mod dispatch;
mod groups;
mod head;
mod lanes;
mod letter;
mod mailbox;
mod outbox;
mod retries;
mod retry_rule;
mod settling;
mod stream;
mod window;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::{ArcSwap, Guard};
use parking_lot::{Mutex, MutexGuard};
pub use wardmq_access::QueueType;
use wardmq_access::{Acl, Kind, Resource, SubjectId};
use wardmq_message_store::{Log, Lsn, Run, Store, Taken, Txn};
use wardmq_protocol::Refusal;

use self::config::Overflow;
pub(crate) use self::config::{QueueConfig, QueueSpec};
pub use self::consumers::{Consumer, Subscription, Wait};
use self::consumers::{Consumers, Seat};
pub use self::dispatch::Dealt;
use self::groups::Groups;
use self::head::Stop;
pub(crate) use self::lanes::Lanes;
pub(crate) use self::letter::{Letter, ParkedLetter, Reason};
pub use self::mailbox::{Mailbox, Parcel};
pub(crate) use self::outbox::{Bundle, Outbox, TURNED_AWAY_BYTES};
pub(crate) use self::retries::Retries;
pub use self::settling::Outcome;
pub use self::stream::StreamOffset;
pub(crate) use self::stream::{OFFSET_HEADER, Places, Reading, Stream};
pub use self::window::ChannelWindow;
use crate::controls::Controls;
use crate::dedup::KeyMemory;
use crate::message::Traits;
use crate::meter::{Losses, Meters, Step, Stripe};
use crate::refuse;
use crate::refuse::describe;
use crate::side_log::SideLog;
use crate::stirring::{Listed, Stirred};

/// A queue that exists, or existed.
pub struct Queue {
    pub(crate) id: u64,
    /// Its place in the topology, which another may take once it is deleted.
    pub(crate) slot: u32,
    pub(crate) name: Arc<str>,
    pub(crate) namespace: Arc<str>,
    pub(crate) spec: QueueSpec,
    /// What its own arguments say.
    pub(crate) declared: Arc<QueueConfig>,
    /// That, with its policy merged in. It changes only under the topology's write lock.
    pub(crate) config: ArcSwap<QueueConfig>,
    /// Whose limit on queues it counts against.
    pub(crate) creator: Option<SubjectId>,
    pub(crate) controls: Controls,
    pub(crate) lanes: Lanes,
    pub(crate) state: Mutex<State>,
    pub(crate) unacked: AtomicU64,
    pub(crate) meters: Meters,
    pub(crate) namespace_meters: Arc<Stripe>,
    pub(crate) listed: Listed,
    pub(crate) stirred: Arc<Stirred>,
}

/// What changes to queues have left to do. It is done once all locks are released.
#[derive(Default)]
#[must_use]
pub(crate) struct Followup {
    /// The queues whose outboxes have letters to send on.
    pub(crate) dead_letters: Vec<Arc<Queue>>,
    /// The queues that want a visit, each with its time.
    pub(crate) timers: Vec<(Arc<Queue>, Due)>,
}

#[derive(Clone, Copy)]
pub(crate) enum Due {
    At(u64),
    Committed(Lsn),
}

impl Followup {
    pub(crate) fn add_dead_letters(&mut self, queue: &Arc<Queue>) {
        if self.dead_letters.last().is_none_or(|last| last.id != queue.id) {
            self.dead_letters.push(Arc::clone(queue));
        }
    }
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
    /// Few queues ever have any.
    losses: Option<Box<Losses>>,
    pub(crate) keys: KeyMemory,
    pub(crate) retries: Option<Box<Retries>>,
    groups: Option<Box<Groups>>,
    /// A stream has this, and nothing of `outbox`, `retries` and `groups`.
    pub(crate) stream: Option<Box<Stream>>,
}

impl State {
    /// Recovered messages have not been looked at, so any of them may have an expiration.
    pub(crate) fn new(config: &QueueConfig, now: u64, parked: Option<Log>) -> Self {
        let mut state = Self { has_expirations: true, last_used: now, outbox: Outbox::new(parked), ..Self::default() };
        state.stream = config.is_stream().then(Box::default);
        state.group_by(config.group_header.as_ref(), false);
        state
    }

    fn group_by(&mut self, header: Option<&Arc<str>>, some_may_be_out: bool) {
        if self.groups.as_ref().map(|groups| &groups.header) != header {
            self.groups = header.map(|header| Box::new(Groups::by(Arc::clone(header), some_may_be_out)));
        }
    }
}

/// What the store still has of a deleted queue.
pub(crate) struct Remains {
    pub(crate) logs: Vec<Log>,
    /// Of its side logs and its readers' places.
    pub(crate) keys: Vec<Vec<u8>>,
}

/// A queue, locked at one moment.
pub(crate) struct Locked<'a> {
    pub(crate) queue: &'a Arc<Queue>,
    pub(crate) config: Guard<Arc<QueueConfig>>,
    store: &'a Store,
    state: MutexGuard<'a, State>,
    now: u64,
}

impl Queue {
    /// No other queue has it while the broker is open.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn lock<'a>(self: &'a Arc<Self>, store: &'a Store, now: u64) -> Locked<'a> {
        let state = self.state.lock();
        Locked { queue: self, config: self.config.load(), store, state, now }
    }

    #[inline]
    pub(crate) fn count(&self, step: Step, count: u64, now: u64) {
        self.meters.add(step, count, now);
        self.namespace_meters.add(step, count, now);
        self.stir();
    }

    /// Has the history look at it.
    #[inline]
    pub(crate) fn stir(&self) {
        self.listed.ensure(&self.stirred, self.slot);
    }

    #[inline]
    pub(crate) fn lane(&self, level: u8) -> &Log {
        self.lanes.at(level)
    }

    /// Where its dead letters wait, if any ever have.
    pub(crate) fn parked(&self) -> Option<Log> {
        self.state.lock().outbox.parked().cloned()
    }

    pub(crate) fn ready(&self) -> u64 {
        self.lanes.iter().map(Log::ready).sum()
    }

    pub(crate) fn ready_bytes(&self) -> u64 {
        self.lanes.iter().map(Log::ready_weight).sum()
    }

    /// A stream's messages all count as ready, whoever holds them.
    pub(crate) fn unacked(&self) -> u64 {
        if self.declared.is_stream() { 0 } else { self.unacked.load(Relaxed) }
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

impl Locked<'_> {
    /// Delayed retries go too. So do waiting dead letters, which are not counted.
    pub(crate) fn purge(&mut self) -> (u64, Lsn) {
        let mut txn = self.store.begin();
        self.bring_back_all(&mut txn);
        let count = self.queue.lanes.iter().map(|lane| txn.purge(lane)).sum();
        self.state.outbox.purge(&mut txn, &self.queue.lanes);
        let lsn = txn.commit();
        self.queue.stir();
        self.state.groups.iter_mut().for_each(|groups| groups.note_purge(&self.queue.lanes));
        self.state.next_expiry = None;
        (count, lsn)
    }

    /// How many messages wait for a retry, and the size of their bodies.
    pub(crate) fn delayed(&self) -> (u64, u64) {
        self.state.retries.as_ref().map_or((0, 0), |retries| retries.held())
    }

    /// The messages that no consumer holds: those that are ready or delayed, and dead letters.
    pub(crate) fn waiting(&self) -> u64 {
        self.queue.ready() + self.delayed().0 + self.state.outbox.waiting()
    }

    pub(crate) fn losses(&self) -> Losses {
        self.state.losses.as_deref().copied().unwrap_or_default()
    }

    pub(crate) fn losses_mut(&mut self) -> &mut Losses {
        self.state.losses.get_or_insert_default()
    }

    pub(crate) fn keys(&mut self) -> &mut KeyMemory {
        &mut self.state.keys
    }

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
    pub(crate) fn reconfigure(mut self, config: Arc<QueueConfig>, followup: &mut Followup) {
        if config.counts_deliveries() {
            self.queue.lanes.iter().for_each(Log::count_returns);
        }
        if config.deduplication.is_none() {
            self.state.keys.forget_all(self.store);
        }
        self.state.group_by(config.group_header.as_ref(), true);
        self.queue.config.store(config);
        self.state.next_expiry = None;
        self.wake_at(self.now, followup);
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

    /// The same for a publisher, who also has to leave room for what will be ready again or has yet to leave.
    pub(crate) fn has_room_to_publish(&self, count: u64, bytes: u64) -> bool {
        let ((delayed, delayed_bytes), outbox) = (self.delayed(), &self.state.outbox);
        let (dead, dead_bytes) =
            if self.config.at_least_once { (outbox.waiting(), outbox.parked_bytes()) } else { (0, 0) };
        self.has_room_for(count + delayed + dead, bytes + delayed_bytes + dead_bytes)
    }

    /// Whether such a message would outlive a restart here.
    pub(crate) fn would_keep(&self, traits: Traits) -> bool {
        self.config.keeps_all() || (traits.persistent && self.queue.spec.is_stored())
    }

    pub(crate) fn append(&mut self, txn: &mut Txn, run: &Run, traits: Traits) {
        let lane = self.queue.lanes.for_priority(traits.priority, self.queue.id, txn);
        self.state.has_expirations |= traits.has_expiration;
        if self.state.next_expiry.is_some() && lane.ready() == 0 {
            self.state.next_expiry = None;
        }
        txn.append(lane, run, traits.persistent || self.config.keeps_all());
        self.queue.count(Step::Published, run.count().into(), self.now);
    }

    /// Messages that did not fit, under `reject-publish` or `reject-publish-dlx`.
    pub(crate) fn turn_away(&mut self, run: &Run) {
        self.losses_mut().refused += u64::from(run.count());
        if self.config.overflow == Overflow::RejectPublishDlx && self.queue.controls.route.load().is_some() {
            self.state.outbox.push_turned_away(run.clone());
        }
    }

    pub(crate) fn check_admits(&self, subscription: &Subscription) -> Result<(), Refusal> {
        if self.state.deleted {
            return Err(refuse::not_found(self.queue));
        }
        let exclusive = subscription.exclusive;
        if !self.state.consumers.admits(exclusive) || (exclusive && self.config.single_active_consumer) {
            return Err(refuse::forbidden(format_args!("{} in exclusive use", describe(self.queue))));
        }
        Ok(())
    }

    /// For one that it [admits](Self::check_admits).
    pub(crate) fn add_consumer(&mut self, consumer: &Arc<Consumer>) {
        self.state.consumers.add(Arc::clone(consumer), &self.config);
    }

    /// Takes back whatever was handed to the consumer and has not left for its socket.
    pub(crate) fn remove_consumer(&mut self, consumer: &Consumer) {
        self.state.consumers.remove(consumer.id);
        for dealt in consumer.mailbox.recall(consumer.id) {
            consumer.refund_window(dealt.run().count());
            self.take_back(Some(consumer), &dealt);
        }
        self.part_with_reader(consumer);
        self.touch();
    }

    /// Lets a waiting consumer go on, `settled` of its messages having been acked or returned.
    pub(crate) fn resume(&mut self, consumer_id: u64, settled: u64) {
        self.state.consumers.resume(consumer_id, settled);
    }

    /// Cancels the consumers.
    pub(crate) fn delete(&mut self) -> Remains {
        self.state.deleted = true;
        for consumer in std::mem::take(&mut self.state.consumers).into_all() {
            Arc::clone(&consumer.mailbox).post(Parcel::Cancelled(consumer));
        }
        let State { outbox, keys, retries, groups, stream, .. } = &mut *self.state;
        *groups = None;
        let mut logs: Vec<_> = self.queue.lanes.made_later().cloned().collect();
        logs.extend(std::mem::take(keys).into_log().into_iter().chain(retries.take().and_then(|it| it.into_log())));
        let mut keys: Vec<_> = logs.iter().filter(|log| log.is_durable()).map(|log| SideLog::key(log.id())).collect();
        keys.extend(stream.take().into_iter().flat_map(|stream| stream.places.into_keys()));
        logs.extend(self.queue.lanes.declared().iter().cloned().chain(std::mem::take(outbox).into_parked()));
        Remains { logs, keys }
    }

    pub(crate) fn timer_fired(&mut self) {
        self.state.wakes_at = None;
        self.state.is_stalled = false;
        self.state.outbox.awaits_room = false;
        self.state.stream.iter_mut().for_each(|stream| stream.timer_fired());
    }

    pub(crate) fn wake_at(&mut self, at: u64, followup: &mut Followup) {
        if !self.state.deleted && self.state.wakes_at.is_none_or(|armed| at < armed) {
            self.state.wakes_at = Some(at);
            followup.timers.push((Arc::clone(self.queue), Due::At(at)));
        }
    }

    /// Brings the queue up to date after any change. The caller must hold no open [`Txn`].
    pub(crate) fn advance(&mut self, followup: &mut Followup) {
        self.queue.stir();
        if self.state.deleted {
            return;
        } else if self.state.stream.is_some() {
            return self.advance_stream(followup);
        } else if self.state.retries.is_some() {
            self.bring_back_due(followup);
        }
        let mut budget = head::Budget::default();
        let dispatched = self.dispatch(&mut budget);
        self.state.is_stalled |= dispatched.as_ref().is_err_and(Stop::is_retried);
        // What waits for a consumer must not be trimmed before that has had its turn.
        let progress =
            dispatched.and_then(|()| if self.state.is_stalled { Ok(()) } else { self.trim(&mut budget, followup) });
        if let Err(stop) = progress {
            self.retry_after(&stop, followup);
        }
        if let Some(at) = self.abandoned_at() {
            self.wake_at(at, followup);
        }
        if self.state.outbox.has_work() || self.state.outbox.turned_away_bytes() > TURNED_AWAY_BYTES {
            followup.add_dead_letters(self.queue);
        }
    }
}

impl Resource for Queue {
    fn kind(&self) -> Kind {
        Kind::Queues
    }

    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn acl(&self) -> Option<Arc<Acl>> {
        Some(self.controls.acl.load_full())
    }
}
