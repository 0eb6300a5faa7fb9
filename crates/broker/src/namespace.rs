//! A namespace: its topology, its clients, and the revision of the rights in it.
//!
//! A batch of publishes holds the topology's read lock from its first permit to its last append. The revision moves
//! only under the write lock, so no batch can race a revocation.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use wardmq_access::{Acl, SubjectId};

use crate::controls::Controls;
use crate::exchange::{BUILT_IN, ExchangeOptions};
use crate::history::Past;
use crate::matching::Routing;
use crate::queue::Mailbox;
use crate::reply::{Addresses, Promises};
use crate::topology::{NewExchange, Topology};

/// How many queues, exchanges or bindings a long job deals with in one hold of the topology's lock.
pub(crate) const VISITED_AT_ONCE: usize = 256;

pub(crate) struct Namespace {
    pub(crate) name: Arc<str>,
    topology: RwLock<Topology>,
    revision: AtomicU64,
    /// Of the clients that want to hear when the revision moves.
    pub(crate) mailboxes: Mutex<HashMap<u64, Arc<Mailbox>>>,
    pub(crate) is_deleted: AtomicBool,
    pub(crate) reply_addresses: Addresses,
    pub(crate) reply_promises: Promises,
    /// Whether dead letters wait that a new queue or exchange might free.
    pub(crate) letters_wait: AtomicBool,
    /// How many messages have met a suspended route.
    pub(crate) turned_away: AtomicU64,
    /// How many duplicates its queues and exchanges have dropped.
    pub(crate) duplicates: AtomicU64,
    /// How many publishes had nowhere to go, without `mandatory` and with it.
    pub(crate) unroutable_dropped: AtomicU64,
    pub(crate) unroutable_returned: AtomicU64,
    /// It is locked before the topology.
    pub(crate) past: Mutex<Past>,
    pub(crate) review_timer: u64,
    pub(crate) forget_timer: u64,
}

impl Namespace {
    pub(crate) fn new(name: &str, next_id: impl Fn() -> u64) -> Arc<Self> {
        let name: Arc<str> = name.into();
        Arc::new(Self {
            topology: RwLock::new(Topology::new(Arc::clone(&name))),
            name,
            revision: AtomicU64::new(1),
            mailboxes: Mutex::default(),
            is_deleted: AtomicBool::new(false),
            reply_addresses: Addresses::default(),
            reply_promises: Promises::default(),
            letters_wait: AtomicBool::new(false),
            turned_away: AtomicU64::new(0),
            duplicates: AtomicU64::new(0),
            unroutable_dropped: AtomicU64::new(0),
            unroutable_returned: AtomicU64::new(0),
            past: Mutex::default(),
            review_timer: next_id(),
            forget_timer: next_id(),
        })
    }

    /// They are stored only once their grants change, so a fresh namespace costs no write.
    pub(crate) fn add_built_in_exchanges(&self, next_id: impl Fn() -> u64) {
        let mut topology = self.write();
        for (name, kind) in BUILT_IN {
            if let (None, Some(routing)) = (topology.exchange(name), Routing::of_plain_type(kind)) {
                let spec = ExchangeOptions { kind: kind.into(), durable: true, ..ExchangeOptions::default() };
                let controls = Controls::new(Acl::owned_by(SubjectId::ADMINS), None, None);
                let (delay, deduplication, keys) = Default::default();
                topology.insert_exchange(NewExchange {
                    id: next_id(),
                    name,
                    spec,
                    routing,
                    controls,
                    delay,
                    deduplication,
                    keys,
                });
            }
        }
    }

    /// Never take it twice on one thread: a waiting writer would block the second for ever.
    #[inline]
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Topology> {
        self.topology.read()
    }

    /// Visits what `choose` gave, and lets writers in now and then. So an item may be gone by its turn.
    pub(crate) fn visit<T>(&self, choose: impl FnOnce(&Topology) -> Vec<T>, mut visit: impl FnMut(&Topology, T)) {
        let mut chosen = choose(&self.read()).into_iter();
        while chosen.len() > 0 {
            let topology = self.read();
            chosen.by_ref().take(VISITED_AT_ONCE).for_each(|item| visit(&topology, item));
        }
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, Topology> {
        self.topology.write()
    }

    /// Permits made at another revision count for nothing.
    #[inline]
    pub(crate) fn revision(&self) -> u64 {
        self.revision.load(SeqCst)
    }

    /// Holding the write lock proves that no batch is under way. It is released before the clients are woken.
    pub(crate) fn move_revision(&self, topology: RwLockWriteGuard<Topology>) {
        self.revision.fetch_add(1, SeqCst);
        drop(topology);
        self.mailboxes.lock().values().for_each(|mailbox| mailbox.nudge());
    }
}
