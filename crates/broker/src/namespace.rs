//! A namespace: its topology, its connections, and the revision of the rights in it.
//!
//! A batch of publishes holds the topology's read lock from its first permit to its last append. The revision moves
//! only under the write lock, so no batch can race a revocation.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use wardmq_access::{Acl, SubjectId};
use wardmq_message_store::Lsn;
use wardmq_protocol::Refusal;

use crate::core::Core;
use crate::exchange::{BUILT_IN, ExchangeSpec, Routing};
use crate::inspect::{ConnectionRef, Meters};
use crate::mailbox::Order;
use crate::refuse;
use crate::reply::{Addresses, Promises};
use crate::timers::Job;
use crate::topology::{Edit, NewExchange, Topology};

/// Many changes in a row share one look at the standing routes.
const REVIEW_DELAY_MS: u64 = 20;

pub(crate) struct Namespace {
    review_timer: u64,
    forget_timer: u64,
    pub(crate) name: Arc<str>,
    topology: RwLock<Topology>,
    revision: AtomicU64,
    connections: Mutex<HashMap<u64, ConnectionRef>>,
    pub(crate) meters: Meters,
    pub(crate) reply_addresses: Addresses,
    pub(crate) reply_promises: Promises,
    /// Whether dead letters wait that a new queue or exchange might free.
    pub(crate) letters_wait: AtomicBool,
    /// How many messages have met a suspended route.
    pub(crate) turned_away: AtomicU64,
}

impl Namespace {
    pub(crate) fn new(core: &Core, name: &str) -> Arc<Self> {
        Arc::new(Self {
            review_timer: core.next_id(),
            forget_timer: core.next_id(),
            turned_away: AtomicU64::new(0),
            name: name.into(),
            topology: RwLock::default(),
            revision: AtomicU64::new(1),
            connections: Mutex::default(),
            meters: Meters::default(),
            reply_addresses: Addresses::default(),
            reply_promises: Promises::default(),
            letters_wait: AtomicBool::new(false),
        })
    }

    /// They are stored only once their grants change, so a fresh namespace costs no write.
    pub(crate) fn add_built_in_exchanges(self: &Arc<Self>, core: &Core) {
        let mut topology = self.topology.write();
        for (name, kind) in BUILT_IN {
            if let (None, Some(routing)) = (topology.exchange(name), Routing::of_plain_type(kind)) {
                let spec = ExchangeSpec { kind: kind.into(), durable: true, ..ExchangeSpec::default() };
                let acl = Acl::owned_by(SubjectId::ADMINS);
                let id = core.next_id();
                topology
                    .insert_exchange(self, NewExchange { id, name, spec, routing, acl, alternate: None, delay: None });
            }
        }
    }

    /// Never take it twice on one thread: a waiting writer would block the second for ever.
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Topology> {
        self.topology.read()
    }

    /// Whatever `change` does is one atomic record. The [`Lsn`] covers it and all earlier changes.
    pub(crate) fn edit<T>(self: &Arc<Self>, core: &Core, change: impl FnOnce(&mut Edit) -> T) -> (T, Lsn) {
        let mut edit = Edit::new(core, self, self.topology.write());
        let result = change(&mut edit);
        (result, edit.commit())
    }

    /// An edit that nobody waits for.
    pub(crate) fn tidy(self: &Arc<Self>, core: &Core, change: impl FnOnce(&mut Edit)) {
        self.edit(core, change);
    }

    pub(crate) fn forget_topology(&self) {
        *self.topology.write() = Topology::default();
    }

    /// Permits made at another revision count for nothing.
    #[inline]
    pub(crate) fn revision(&self) -> u64 {
        self.revision.load(SeqCst)
    }

    /// Taking an [`Edit`] proves that no batch is under way.
    pub(crate) fn move_revision(self: &Arc<Self>, edit: &Edit) {
        self.revision.fetch_add(1, SeqCst);
        self.review_soon(edit.core);
    }

    pub(crate) fn review_soon(self: &Arc<Self>, core: &Core) {
        core.timers.arm(self.review_timer, core.clock.now() + REVIEW_DELAY_MS, Job::Review(Arc::downgrade(self)));
    }

    pub(crate) fn forget_at(self: &Arc<Self>, core: &Core, at: u64) {
        core.timers.arm(self.forget_timer, at, Job::Forget(Arc::downgrade(self)));
    }

    pub(crate) fn join(&self, connection: ConnectionRef, limit: Option<u32>) -> Result<(), Refusal> {
        let mut connections = self.connections.lock();
        if let Some(limit) = limit.filter(|&limit| connections.len() >= limit as usize) {
            let name = &self.name;
            return Err(refuse::not_allowed(format_args!("connection limit ({limit}) of vhost '{name}' is reached")));
        }
        connections.insert(connection.id(), connection);
        Ok(())
    }

    pub(crate) fn leave(&self, id: u64) {
        self.connections.lock().remove(&id);
    }

    pub(crate) fn connection(&self, id: u64) -> Option<ConnectionRef> {
        self.connections.lock().get(&id).cloned()
    }

    pub(crate) fn connections(&self) -> Vec<ConnectionRef> {
        self.connections.lock().values().cloned().collect()
    }

    pub(crate) fn nudge_connections(&self) {
        self.connections.lock().values().for_each(|connection| connection.0.mailbox.nudge());
    }

    pub(crate) fn evict_connections(&self, why: &Refusal) {
        self.connections
            .lock()
            .values()
            .for_each(|connection| connection.0.mailbox.order(Order::Close(0, why.clone())));
    }
}
