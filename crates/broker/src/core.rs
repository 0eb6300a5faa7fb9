//! What all connections and timers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use parking_lot::RwLock;
use wardmq_access::{Access, Actor, Lapsed, SubjectId};
use wardmq_message_store::{Pressure, Store};

use crate::clock::Clock;
use crate::namespace::Namespace;
use crate::quota::Quotas;
use crate::settings::Settings;
use crate::timers::Timers;

pub(crate) struct Core {
    pub(crate) store: Store,
    pub(crate) access: Arc<Access>,
    pub(crate) settings: Settings,
    pub(crate) clock: Clock,
    pub(crate) timers: Timers,
    pub(crate) quotas: Quotas,
    pub(crate) memory_alarm: AtomicBool,
    pub(crate) stopping: AtomicBool,
    /// Every connection holds it for reading, so taking it for writing waits for the last to end.
    pub(crate) serving: tokio::sync::RwLock<()>,
    namespaces: RwLock<HashMap<Arc<str>, Arc<Namespace>>>,
    /// Users whose deletion is under way. The policy still has them, but they have lost their resources.
    departing: RwLock<Vec<SubjectId>>,
    next_id: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holdup {
    /// The disk is catching up, which clients need not hear of.
    Brief,
    /// With the reason for `connection.blocked`.
    Alarm(&'static str),
}

impl Core {
    pub(crate) fn new(store: Store, access: Arc<Access>, settings: Settings, clock: Clock, first_id: u64) -> Self {
        Self {
            store,
            access,
            settings,
            clock,
            timers: Timers::default(),
            quotas: Quotas::default(),
            memory_alarm: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
            serving: tokio::sync::RwLock::new(()),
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
    pub(crate) fn standing(&self, actor: &Actor) -> Result<Option<SystemTime>, Lapsed> {
        if actor.subject().is_some_and(|subject| self.departing.read().contains(subject)) {
            return Err(Lapsed::Deleted);
        }
        self.access.standing(actor, SystemTime::now())
    }

    /// From the next revision on, the subject's own connections end as those of a deleted user do.
    pub(crate) fn mark_departing(&self, gone: &SubjectId) {
        let policy = self.access.policy();
        let mut departing = self.departing.write();
        departing.push(gone.clone());
        departing.retain(|subject| matches!(subject, SubjectId::User(_)) && policy.contains(subject));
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
            let namespace = Namespace::new(self, name);
            namespace.add_built_in_exchanges(self);
            namespace
        });
        Some(Arc::clone(namespace))
    }

    /// For loading what is stored, which is kept even if the policy no longer has its namespace.
    pub(crate) fn stored_namespace(&self, name: &str) -> Arc<Namespace> {
        Arc::clone(self.namespaces.write().entry(name.into()).or_insert_with(|| Namespace::new(self, name)))
    }

    pub(crate) fn remove_namespace(&self, name: &str) -> Option<Arc<Namespace>> {
        self.namespaces.write().remove(name)
    }

    /// Why publishers are held back, if they are.
    #[inline]
    pub(crate) fn holdup(&self) -> Option<Holdup> {
        match self.store.pressure() {
            _ if self.memory_alarm.load(Ordering::Relaxed) => Some(Holdup::Alarm("low on memory")),
            None => None,
            Some(Pressure::Behind) => Some(Holdup::Brief),
            Some(_) => Some(Holdup::Alarm("low on disk")),
        }
    }

    pub(crate) async fn store_catches_up(&self) {
        while self.store.pressure() == Some(Pressure::Behind) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        // Queues point back at their namespace, so they would keep each other alive.
        self.namespaces.get_mut().values().for_each(|namespace| namespace.forget_topology());
    }
}

/// A name that nobody can guess, such as `amq.gen-…`.
pub(crate) fn random_name(prefix: &str) -> Result<String, wardmq_protocol::Refusal> {
    use base64::Engine;
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| {
        wardmq_protocol::Refusal::new(
            wardmq_protocol::ReplyCode::InternalError,
            format_args!("no random numbers: {error}"),
        )
    })?;
    Ok(format!("{prefix}{}", base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(bytes)))
}
