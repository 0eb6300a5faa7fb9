//! The broker as a value: opening and closing it, and what administration does to it as a whole.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tokio::sync::watch;
use wardmq_access::{Access, Actor, ChangeListener};
use wardmq_message_store::{Lsn, Recovered, Store, Txn};
use wardmq_protocol::Refusal;

use crate::background::{run_next_timer, run_timers, watch_clock};
use crate::client::Client;
use crate::clock::Clock;
use crate::edit::Edit;
use crate::error::Error;
use crate::fairness::watch_owners;
use crate::namespace::VISITED_AT_ONCE;
use crate::route::RightsChange;
use crate::sampling::{keep_history, sample_if_due};
use crate::services::{Backpressure, Services};
use crate::settings::Settings;
use crate::{catalog, load};

/// All namespaces, with their queues and exchanges. Clones share one broker.
#[derive(Clone)]
pub struct Broker {
    pub(crate) services: Arc<Services>,
    intents: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    /// Keeps it informed of changes of rights until it is closed.
    open: Arc<watch::Sender<Option<ChangeListener>>>,
}

impl Broker {
    /// Loads the stored topology. From here on every change to `access` is in force by the time it returns.
    pub fn open(
        store: Store,
        recovered: Recovered,
        access: Arc<Access>,
        settings: Settings,
        clock: Clock,
    ) -> Result<Self, Error> {
        let (services, intents) = load::load(store, recovered, access, settings, clock)?;
        let services = Arc::new(services);
        let informed = Arc::clone(&services);
        let listener = services.access.on_change(move || {
            for namespace in informed.namespaces() {
                Edit::tidy(&informed, &namespace, Edit::recheck_rights);
            }
        });
        Ok(Self {
            services,
            intents: Arc::new(Mutex::new(intents)),
            open: Arc::new(watch::Sender::new(Some(listener))),
        })
    }

    /// Runs the timers, keeps the history and watches memory and the clock, until the broker is closed. Spawn it once.
    pub async fn run(&self) {
        let (services, mut open) = (&*self.services, self.open.subscribe());
        tokio::select! {
            biased;
            _ = open.wait_for(Option::is_none) => {}
            _ = async { tokio::join!(services.memory.watch(&services.store), run_timers(services), watch_clock(services), watch_owners(services), keep_history(services)) } => {}
        }
    }

    /// Does all that is due by the clock, in place of [`run`](Self::run), for a caller who moves the clock by hand.
    pub fn run_due_timers(&self) {
        while run_next_timer(&self.services).is_ok() {}
        sample_if_due(&self.services);
    }

    /// From here on, a consumer that ends deletes no auto-delete queue.
    pub fn begin_stopping(&self) {
        self.services.stopping.store(true, SeqCst);
    }

    /// Whether it has begun to stop.
    pub fn is_stopping(&self) -> bool {
        self.services.stopping.load(SeqCst)
    }

    /// Ends every client's login and stops the timers. What is left goes once the last [`Client`](crate::Client) and
    /// the last clone are dropped. The store is the caller's to close.
    pub fn close(&self) {
        self.begin_stopping();
        self.services.is_closed.store(true, SeqCst);
        self.open.send_replace(None);
        self.services.namespaces().iter().for_each(|namespace| namespace.move_revision(namespace.write()));
    }

    /// Where it keeps its messages.
    #[inline]
    pub fn store(&self) -> &Store {
        &self.services.store
    }

    /// Its own time, by which messages age.
    pub fn now_ms(&self) -> u64 {
        self.services.clock.now()
    }

    /// Who may do what.
    pub fn access(&self) -> &Arc<Access> {
        &self.services.access
    }

    /// Its limits.
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.services.settings
    }

    /// Its own time, in milliseconds. It never jumps.
    #[inline]
    pub fn now(&self) -> u64 {
        self.services.clock.now()
    }

    /// Why publishers are to be held back, if they are.
    #[inline]
    pub fn backpressure(&self) -> Option<Backpressure> {
        self.services.backpressure()
    }

    /// Whether clients that do not read hold so much memory together that they are to be closed.
    pub fn has_too_much_unread(&self) -> bool {
        self.services.memory.in_flight.is_overfull()
    }

    /// Opens a namespace for `actor`. A missing and a forbidden one both give 530.
    pub fn client(&self, actor: &Actor, namespace: &str) -> Result<Client, Refusal> {
        Client::open(&self.services, actor.clone(), namespace)
    }

    /// Hands the live routes of those who depart to their heirs. Of one who is deleted, the resources go along and the
    /// grants end.
    ///
    /// Call it while they still have their rights, since those decide which routes are live, and once more afterwards
    /// for whatever was declared in between. Repeating it does no harm.
    pub async fn retire(&self, change: RightsChange<'_>) -> Result<(), Error> {
        if change.departures.is_empty() {
            return Ok(());
        }
        let deleted = change.departures.iter().filter(|departure| departure.namespace.is_none());
        deleted.for_each(|departure| self.services.mark_departing(&departure.subject));
        let namespaces = self.services.namespaces();
        let last = namespaces.iter().map(|each| Edit::run(&self.services, each, |edit| edit.retire(change)).1).max();
        self.synced(last.unwrap_or_default()).await
    }

    /// Deletes all that a namespace holds, once the policy no longer has it. Repeating it does no harm.
    pub async fn delete_namespace(&self, name: &str) -> Result<(), Error> {
        let Some(namespace) = self.services.remove_namespace(name) else { return Ok(()) };
        // First, so that its clients hear of this and not of each queue's end.
        namespace.is_deleted.store(true, SeqCst);
        namespace.move_revision(namespace.write());
        let queues: Vec<_> = namespace.read().queues().cloned().collect();
        // An edit also holds the store's lock, which every namespace needs.
        for slice in queues.chunks(VISITED_AT_ONCE) {
            Edit::tidy(&self.services, &namespace, |edit| {
                slice.iter().for_each(|queue| edit.delete_queue_if(queue, |_| true))
            });
        }
        let ((), lsn) = Edit::run(&self.services, &namespace, |edit| edit.delete_everything());
        self.synced(lsn).await
    }

    /// Stores that a change which spans both stores is under way, so that it can be finished after a crash.
    pub async fn put_intent(&self, id: &str, what: &[u8]) -> Result<(), Error> {
        self.intents.lock().insert(id.into(), what.into());
        self.synced(self.record(|txn| txn.put(&catalog::intent_key(id), what))).await
    }

    /// Stores that the change is finished.
    pub async fn clear_intent(&self, id: &str) -> Result<(), Error> {
        self.intents.lock().remove(id);
        self.synced(self.record(|txn| txn.delete(&catalog::intent_key(id)))).await
    }

    /// The changes that are not finished, in the order of their ids.
    pub fn intents(&self) -> Vec<(String, Vec<u8>)> {
        self.intents.lock().clone().into_iter().collect()
    }

    fn record(&self, change: impl FnOnce(&mut Txn)) -> Lsn {
        let mut txn = self.services.store.begin();
        change(&mut txn);
        txn.commit()
    }

    pub(crate) async fn synced(&self, lsn: Lsn) -> Result<(), Error> {
        Ok(self.services.store.wait(lsn).await?)
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").finish_non_exhaustive()
    }
}
