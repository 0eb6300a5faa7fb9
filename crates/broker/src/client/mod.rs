//! The operations. A [`Client`] is one actor at work in one namespace, whatever protocol it came by.
//!
//! An operation on a queue that exists takes a [`Permit`], which [`Client::queue`] gives. Declaring, binding and
//! publishing get theirs under the topology's lock, since the right that they need depends on what is there.

mod browsing;
mod consuming;
mod declaring;
mod fetching;
mod lease;
mod leaving;
mod moving;
mod parameters;
mod publishing;
mod removing;
mod replies;
mod settling;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::SystemTime;

use foldhash::HashMap;
use parking_lot::Mutex;
use wardmq_access::{Acl, Actor, Kind, Operation, Permit, Resource, op};
use wardmq_message_store::Lsn;
use wardmq_protocol::Refusal;

pub use self::browsing::{BrowseFrom, Browsed, Position};
pub use self::consuming::HandedOut;
pub use self::declaring::{DeclaredQueue, Repeat};
pub use self::fetching::Message;
pub use self::lease::{Lease, Shortage};
pub use self::moving::{MoveTo, Moved, Mover};
pub use self::publishing::Publishing;
pub use self::removing::Removed;
pub use self::replies::ReplyAddress;
pub use self::settling::{Held, Settlement};
use crate::activity::{Counts, Event};
use crate::edit::Edit;
use crate::error::Error;
use crate::memory::Charge;
use crate::namespace::Namespace;
use crate::queue::{Consumer, Followup, Locked, Mailbox, Queue};
use crate::refuse;
use crate::routing::follow_up;
use crate::services::Services;
use crate::topology::Topology;

/// What it does takes effect at once, and is safe once [`Client::take_unsynced`] is committed.
pub struct Client {
    services: Arc<Services>,
    namespace: Arc<Namespace>,
    id: u64,
    actor: Actor,
    mailbox: Arc<Mailbox>,
    /// Those that are not released. Each is in a cycle of references with its queue, which only releasing it ends.
    consumers: Mutex<HashMap<u64, (Arc<Consumer>, Charge)>>,
    exclusive_queues: HashMap<u64, Arc<Queue>>,
    /// Those of them that are still there after it has begun to leave.
    doomed: Vec<Arc<Queue>>,
    /// The revision for which its login and `stamp` were last checked.
    revision: u64,
    stamp: bool,
    is_relay: bool,
    only_queue: Option<String>,
    unsynced: Lsn,
    dead_letter_steps: AtomicUsize,
    counts: Arc<Counts>,
}

/// A queue as it was found, for a [`Permit`].
#[derive(Clone)]
pub struct QueueRef {
    queue: Arc<Queue>,
    revision: u64,
}

impl Resource for QueueRef {
    fn kind(&self) -> Kind {
        Kind::Queues
    }

    fn namespace(&self) -> &str {
        &self.queue.namespace
    }

    fn name(&self) -> &str {
        &self.queue.name
    }

    fn acl(&self) -> Option<Arc<Acl>> {
        self.queue.acl()
    }
}

fn check_open(services: &Services, actor: &Actor, name: &str) -> Result<Permit<op::Open, String>, Refusal> {
    let namespace = services.namespace(name);
    let holds_resource = |subject: &_| namespace.as_ref().is_some_and(|namespace| namespace.read().is_held_by(subject));
    services.access.check_open(actor, name, holds_resource).map_err(refuse::not_allowed)
}

impl Client {
    pub(crate) fn open(services: &Arc<Services>, actor: Actor, namespace: &str) -> Result<Self, Refusal> {
        let name = check_open(services, &actor, namespace)?.into_target();
        let namespace = services.namespace(&name).ok_or_else(|| refuse::namespace_deleted(&name))?;
        let id = services.next_id();
        Ok(Self {
            services: Arc::clone(services),
            namespace,
            id,
            counts: services.activity.join(id),
            actor,
            mailbox: Arc::new(Mailbox::new(&services.memory.in_flight)),
            consumers: Mutex::default(),
            exclusive_queues: HashMap::default(),
            doomed: Vec::new(),
            // No namespace is ever at this one, so the login is checked at the first use.
            revision: 0,
            stamp: false,
            is_relay: false,
            only_queue: None,
            unsynced: Lsn::default(),
            dead_letter_steps: AtomicUsize::new(0),
        })
    }

    /// For a shovel or a federation link, whose messages are other people's work and must gain nothing from its rights.
    ///
    /// They give no reply right, lose a `user_id` that it may not claim, and go to no further queue by `CC`. What it
    /// holds has no ack timeout, and goes back as if it had never left.
    ///
    /// With `only_queue`, all that it publishes goes there, and keeps the exchange and the routing key that it names.
    #[must_use]
    pub fn into_relay(mut self, only_queue: Option<String>) -> Self {
        (self.is_relay, self.only_queue) = (true, only_queue);
        self
    }

    /// No other client has it while the broker is open.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Adds to the broker's [`Activity`](crate::Activity).
    #[inline]
    pub fn count(&self, event: Event, count: u64) {
        self.counts.add(event, count);
    }

    /// Who it acts as.
    pub fn actor(&self) -> &Actor {
        &self.actor
    }

    /// The name of its namespace.
    pub fn namespace(&self) -> &Arc<str> {
        &self.namespace.name
    }

    /// Where its consumers' messages arrive.
    #[inline]
    pub fn mailbox(&self) -> &Arc<Mailbox> {
        &self.mailbox
    }

    /// Has its mailbox nudged whenever rights change.
    pub fn watch_rights(&self) {
        self.namespace.mailboxes.lock().insert(self.id, Arc::clone(&self.mailbox));
    }

    /// Whether rights may have changed since [`renew`](Self::renew). Nothing is delivered or batched while they have.
    #[inline]
    pub fn is_stale(&self) -> bool {
        self.namespace.revision() != self.revision
    }

    /// Checks its login again, and returns until when that is good. The caller then checks what it consumes.
    pub fn renew(&mut self) -> Result<Option<SystemTime>, Refusal> {
        // Read first: a change that comes during the check then moves it again.
        self.revision = self.namespace.revision();
        let (policy, name) = (self.services.access.policy(), &self.namespace.name);
        self.stamp = policy.namespace(name).ok_or_else(|| refuse::namespace_deleted(name))?.stamp;
        self.check_login()
    }

    /// Goes on under a new credential of the same user. The caller then starts a new [`Publisher`], and renews.
    pub fn replace_actor(&mut self, actor: Actor) -> Result<(), Refusal> {
        check_open(&self.services, &actor, &self.namespace.name)?;
        self.actor = actor;
        Ok(())
    }

    /// Finds a queue and checks an operation on it. 403 comes before 404 and 405, so that strangers learn nothing.
    pub fn queue<A: Operation>(&self, name: &str) -> Result<Permit<A, QueueRef>, Refusal> {
        self.queue_in(&self.namespace.read(), name)
    }

    /// What the store has to commit before the operations since the last call are safe.
    pub fn take_unsynced(&mut self) -> Lsn {
        std::mem::take(&mut self.unsynced)
    }

    /// The steps that its operations since the last call have spent on sending dead letters on.
    #[inline]
    pub fn take_dead_letter_steps(&mut self) -> usize {
        std::mem::take(self.dead_letter_steps.get_mut())
    }

    /// Waits until all that it did is synced.
    pub async fn finish(mut self) -> Result<(), Error> {
        let lsn = self.take_unsynced();
        Ok(self.services.store.wait(lsn).await?)
    }

    fn check_login(&self) -> Result<Option<SystemTime>, Refusal> {
        if self.services.is_closed.load(SeqCst) {
            return Err(refuse::shutting_down());
        }
        if self.namespace.is_deleted.load(SeqCst) {
            return Err(refuse::namespace_deleted(&self.namespace.name));
        }
        self.services.check_login(&self.actor).map_err(refuse::forced)
    }

    fn require_admin(&self, to: &str) -> Result<(), Refusal> {
        let is_admin = self.services.access.is_admin(&self.actor);
        if is_admin { Ok(()) } else { Err(refuse::forbidden(format_args!("only admins may {to}"))) }
    }

    fn permit<A: Operation, R: Resource>(&self, target: R) -> Result<Permit<A, R>, Refusal> {
        self.services.access.check(&self.actor, target).map_err(refuse::forbidden)
    }

    fn queue_in<A: Operation>(&self, topology: &Topology, name: &str) -> Result<Permit<A, QueueRef>, Refusal> {
        let queue = topology.queue(name).ok_or_else(|| self.missing::<A>(topology, Kind::Queues, name))?;
        let permit = self.permit(QueueRef { queue: Arc::clone(queue), revision: self.namespace.revision() })?;
        queue.check_not_locked(self.id)?;
        Ok(permit)
    }

    /// The queue that a permit is for, if the permit still holds.
    fn redeem<'p, A: Operation>(&self, permit: &'p Permit<A, QueueRef>) -> Result<&'p Arc<Queue>, Refusal> {
        let QueueRef { queue, revision } = permit.target();
        if queue.namespace != self.namespace.name {
            return Err(refuse::not_found(queue));
        }
        if *revision != self.namespace.revision() || self.is_stale() {
            self.check_login()?;
            self.permit::<A, _>(queue)?;
        }
        Ok(queue)
    }

    fn missing<A: Operation>(&self, topology: &Topology, kind: Kind, name: &str) -> Refusal {
        refuse::missing::<A>(&self.services.access, &self.actor, topology.absent(kind, name))
    }

    fn probe<A: Operation>(&self, topology: &Topology, kind: Kind, name: &str) -> Result<(), Refusal> {
        refuse::probe::<A>(&self.services.access, &self.actor, &topology.absent(kind, name))
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> Result<T, Refusal>) -> Result<(T, Lsn), Refusal> {
        let (result, lsn) = Edit::run(&self.services, &self.namespace, |edit| {
            // A credential may have been revoked while this waited for the lock.
            if self.is_stale() {
                self.check_login()?;
            }
            change(edit)
        });
        Ok((result?, lsn))
    }

    fn wait_for<T>(&mut self, (result, lsn): (T, Lsn)) -> T {
        self.unsynced = self.unsynced.max(lsn);
        result
    }

    /// Changes a queue under its lock, brings it up to date, and does what follows from that.
    #[inline]
    fn with_queue<T>(&self, queue: &Arc<Queue>, change: impl FnOnce(&mut Locked) -> T) -> T {
        let (mut locked, mut followup) =
            (queue.lock(&self.services.store, self.services.clock.now()), Followup::default());
        let result = change(&mut locked);
        locked.advance(&mut followup);
        drop(locked);
        self.follow_up(followup);
        result
    }

    #[inline]
    fn follow_up(&self, followup: Followup) {
        let steps = follow_up(&self.services, &self.namespace, followup);
        if steps > 0 {
            self.dead_letter_steps.fetch_add(steps, Relaxed);
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.leave();
        self.services.activity.leave(self.id);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("actor", &self.actor.name()).finish_non_exhaustive()
    }
}
