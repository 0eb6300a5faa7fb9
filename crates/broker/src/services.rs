//! What routing and operations draw on, in every namespace: the store, the rights, the time and the timers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use wardmq_access::{Access, Actor, Lapsed, SubjectId};
use wardmq_message_store::{Pressure, Store};

use crate::account::Accounts;
use crate::activity::AllCounts;
use crate::clock::BrokerTime;
use crate::globals::Globals;
use crate::history::Progress;
use crate::memory::Memory;
use crate::namespace::Namespace;
use crate::queue::{Queue, QueueSpec, QueueType};
use crate::quota::Tally;
use crate::settings::Settings;
use crate::timers::Timers;
use crate::topology::Accounting;

pub(crate) struct Services {
    pub(crate) store: Store,
    pub(crate) access: Arc<Access>,
    pub(crate) settings: Settings,
    pub(crate) clock: BrokerTime,
    pub(crate) timers: Timers,
    /// By creator rather than by owner, or giving queues away would lift the limit.
    pub(crate) queue_counts: Tally,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) memory: Memory,
    pub(crate) globals: Globals,
    pub(crate) activity: AllCounts,
    pub(crate) sampling: Arc<Mutex<Progress>>,
    /// Told of each edit to a namespace that has parameters, or has just lost its last.
    pub(crate) links_may_change: watch::Sender<()>,
    pub(crate) stopping: AtomicBool,
    pub(crate) is_closed: AtomicBool,
    namespaces: RwLock<HashMap<Arc<str>, Arc<Namespace>>>,
    /// Users whose deletion is under way. The policy still has them, but they have lost their resources.
    departing: RwLock<Vec<SubjectId>>,
    next_id: AtomicU64,
}

/// Why publishers are held back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backpressure {
    /// The disk is catching up, which clients need not hear of.
    Brief,
    /// With the reason for `connection.blocked`.
    Alarm(&'static str),
}

impl Services {
    pub(crate) fn new(store: Store, access: Arc<Access>, settings: Settings, clock: BrokerTime, first_id: u64) -> Self {
        Self {
            memory: Memory::new(settings.watermark()),
            store,
            access,
            settings,
            clock,
            timers: Timers::default(),
            queue_counts: Tally::default(),
            accounts: Arc::default(),
            globals: Globals::default(),
            activity: AllCounts::default(),
            sampling: Arc::default(),
            links_may_change: watch::Sender::default(),
            stopping: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            namespaces: RwLock::default(),
            departing: RwLock::default(),
            next_id: AtomicU64::new(first_id),
        }
    }

    /// One series for everything that has an id, so that ids of different kinds never collide.
    pub(crate) fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Whether a login is still good, and until when.
    pub(crate) fn check_login(&self, actor: &Actor) -> Result<Option<SystemTime>, Lapsed> {
        if actor.subject().is_some_and(|subject| self.departing.read().contains(subject)) {
            return Err(Lapsed::Deleted);
        }
        self.access.valid_until(actor, self.clock.wall_time())
    }

    /// From the next revision on, the subject's own connections end as those of a deleted user do.
    pub(crate) fn mark_departing(&self, gone: &SubjectId) {
        let policy = self.access.policy();
        let mut departing = self.departing.write();
        departing.push(gone.clone());
        departing.retain(|subject| matches!(subject, SubjectId::User(_)) && policy.contains(subject));
    }

    /// Gives a queue's declaration the namespace's default type, if that applies.
    pub(crate) fn with_default_type(
        &self,
        spec: QueueSpec,
        namespace: &str,
        existing: impl FnOnce() -> Option<Arc<Queue>>,
    ) -> QueueSpec {
        match self.access.policy().namespace(namespace).map(|settings| settings.queue_type) {
            None | Some(QueueType::Classic) => spec,
            Some(default) => spec.with_default_type(default, existing().as_ref().map(|queue| &*queue.declared)),
        }
    }

    pub(crate) fn namespaces(&self) -> Vec<Arc<Namespace>> {
        self.namespaces.read().values().cloned().collect()
    }

    /// The policy says which namespaces exist. Each is set up here at its first use.
    pub(crate) fn namespace(&self, name: &str) -> Option<Arc<Namespace>> {
        if let Some(namespace) = self.namespaces.read().get(name) {
            return Some(Arc::clone(namespace));
        }
        let mut namespaces = self.namespaces.write();
        // Asked under the lock, so that a deletion cannot pass in between.
        self.access.policy().namespace(name)?;
        let namespace = namespaces.entry(name.into()).or_insert_with(|| {
            let namespace = self.new_namespace(name);
            namespace.add_built_in_exchanges(|| self.next_id());
            namespace
        });
        Some(Arc::clone(namespace))
    }

    /// For loading what is stored, which is kept even if the policy no longer has its namespace.
    pub(crate) fn stored_namespace(&self, name: &str) -> Arc<Namespace> {
        Arc::clone(self.namespaces.write().entry(name.into()).or_insert_with(|| self.new_namespace(name)))
    }

    fn new_namespace(&self, name: &str) -> Arc<Namespace> {
        let namespace = Namespace::new(name, || self.next_id());
        namespace.write().accounting = Accounting::new(&self.accounts, Arc::clone(&namespace.name));
        namespace
    }

    pub(crate) fn remove_namespace(&self, name: &str) -> Option<Arc<Namespace>> {
        self.namespaces.write().remove(name)
    }

    /// Why publishers are held back, if they are.
    #[inline]
    pub(crate) fn backpressure(&self) -> Option<Backpressure> {
        match self.store.pressure() {
            _ if self.memory.is_over() => Some(Backpressure::Alarm("low on memory")),
            None => None,
            Some(Pressure::Behind) => Some(Backpressure::Brief),
            Some(_) => Some(Backpressure::Alarm("low on disk")),
        }
    }

    pub(crate) async fn store_catches_up(&self) {
        while self.store.pressure() == Some(Pressure::Behind) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
