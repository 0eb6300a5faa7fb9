//! The broker's public face: starting, serving, stopping, and what administration does to it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use wardmq_access::{Access, Acl, Kind, Resource, Target};
use wardmq_message_store::{Lsn, Recovered, Store, Txn};
use wardmq_transport::Greeted;

use crate::core::Core;
use crate::error::{AclError, Error};
use crate::resource::{Node, ResourceRef};
use crate::route::{self, RightsChange, RouteInfo};
use crate::settings::Settings;
use crate::topology::{Edit, Remembered, Topology};
use crate::{catalog, connection, memory, refuse, timers};

/// How long a shutdown waits for clients to answer its close.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// How many subjects may have grants on one resource, whose list is stored whole at each change.
const MAX_GRANTS: usize = 10_000;

/// All namespaces, with their queues, exchanges and connections. Clones share one broker.
#[derive(Clone)]
pub struct Broker {
    pub(crate) core: Arc<Core>,
    intents: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Broker {
    /// Loads the stored topology. From here on every change to `access` is in force by the time it returns.
    pub fn open(store: Store, recovered: Recovered, access: Arc<Access>, settings: Settings) -> Result<Self, Error> {
        let (core, intents) = catalog::load(store, recovered, access, settings)?;
        let core = Arc::new(core);
        let weak = Arc::downgrade(&core);
        core.access.on_change(move || {
            let Some(core) = weak.upgrade() else { return };
            core.namespaces().iter().for_each(|namespace| namespace.tidy(&core, |edit| edit.recheck_rights()));
        });
        Ok(Self { core, intents: Arc::new(Mutex::new(intents)) })
    }

    /// Expires messages and queues, releases delayed messages and watches memory and the clock. It never ends: spawn it once.
    pub async fn run(&self) {
        tokio::join!(memory::watch(&self.core), timers::run(&self.core), self.core.clock.watch(&self.core.store));
    }

    /// Serves one client that has logged in, until its connection ends.
    pub fn serve(&self, client: Greeted) -> impl Future<Output = ()> + Send + use<> {
        let (core, client) = (Arc::clone(&self.core), Box::new(client));
        async move { connection::serve(&core, client).await }
    }

    /// Closes all connections with 320, and waits a moment for them to end. The store is the caller's to close.
    pub async fn shutdown(&self) {
        self.core.stopping.store(true, Ordering::SeqCst);
        self.core.namespaces().iter().for_each(|namespace| namespace.evict_connections(&refuse::shutting_down()));
        _ = tokio::time::timeout(SHUTDOWN_GRACE, self.core.serving.write()).await;
    }

    /// A queue or an exchange by name, whether it exists or not.
    pub fn resource(&self, kind: Kind, namespace: &str, name: &str) -> ResourceRef {
        match self.core.namespace(namespace).and_then(|namespace| namespace.read().node(kind, name)) {
            Some(node) => ResourceRef::of(&node),
            None => ResourceRef::named(&Target::new(kind, namespace, name)),
        }
    }

    /// Every queue and exchange of a namespace, in no order.
    pub fn resources(&self, namespace: &str) -> Vec<ResourceRef> {
        let Some(namespace) = self.core.namespace(namespace) else { return Vec::new() };
        namespace.read().nodes().map(|node| ResourceRef::of(&node)).collect()
    }

    /// The queues and exchanges of a namespace that went by themselves, and whose owners and grants are remembered.
    pub fn remembered(&self, namespace: &str) -> Vec<ResourceRef> {
        let Some(found) = self.core.namespace(namespace) else { return Vec::new() };
        found.read().all_remembered().map(|kept| ResourceRef::named(&kept.target(namespace))).collect()
    }

    /// As [`resource`](Self::resource), with the owner and grants that are remembered if it is not there.
    pub fn resource_or_remembered(&self, kind: Kind, namespace: &str, name: &str) -> ResourceRef {
        let Some(found) = self.core.namespace(namespace) else { return self.resource(kind, namespace, name) };
        current(&found.read(), kind, namespace, name)
    }

    /// The suspended routes of a namespace.
    pub fn suspended_routes(&self, namespace: &str) -> Vec<RouteInfo> {
        let Some(namespace) = self.core.namespace(namespace) else { return Vec::new() };
        route::suspended(&self.core, &namespace.read())
    }

    /// The live routes that a change would suspend.
    pub fn would_suspend(&self, change: RightsChange) -> Vec<RouteInfo> {
        let mut namespaces = self.core.namespaces();
        namespaces.retain(|namespace| change.rights.namespace(&namespace.name).is_some());
        namespaces.retain(|namespace| change.acl.is_none_or(|(resource, _)| *resource.namespace() == *namespace.name));
        namespaces.iter().flat_map(|namespace| route::would_suspend(&self.core, namespace, change)).collect()
    }

    /// Every route of a namespace.
    pub fn routes(&self, namespace: &str) -> Vec<RouteInfo> {
        let Some(namespace) = self.core.namespace(namespace) else { return Vec::new() };
        route::list(&self.core, &namespace.read())
    }

    /// The bindings that lead to one queue or exchange.
    pub fn bindings_to(&self, kind: Kind, namespace: &str, name: &str) -> Vec<RouteInfo> {
        let Some(namespace) = self.core.namespace(namespace) else { return Vec::new() };
        let topology = namespace.read();
        let Some(destination) = topology.node(kind, name) else { return Vec::new() };
        topology.bindings_to(&destination).map(|binding| binding.info(&self.core)).collect()
    }

    /// The bindings that lead from one exchange.
    pub fn bindings_from(&self, namespace: &str, exchange: &str) -> Vec<RouteInfo> {
        let Some(namespace) = self.core.namespace(namespace) else { return Vec::new() };
        let topology = namespace.read();
        let Some(source) = topology.exchange(exchange) else { return Vec::new() };
        topology.bindings_from(source).map(|binding| binding.info(&self.core)).collect()
    }

    /// Changes a resource's owner or grants. On return the change is in force and synced.
    ///
    /// `change` is given the resource as it is now, decides whether its caller may, and returns the new list. It runs
    /// under the namespace's lock, so it must be quick and must not call the broker.
    pub async fn change_acl<E>(
        &self,
        target: &ResourceRef,
        change: impl FnOnce(&ResourceRef, &Acl) -> Result<Acl, E>,
    ) -> Result<(), AclError<E>> {
        let namespace = self.core.namespace(target.namespace()).ok_or(AclError::Missing)?;
        let (changed, lsn) = namespace.edit(&self.core, |edit| {
            let (kind, name) = (target.kind(), target.name());
            let resource = current(edit, kind, target.namespace(), name);
            let before = resource.acl().ok_or(AclError::Missing)?;
            let mut after = change(&resource, &before).map_err(AclError::Refused)?;
            let node = edit.node(kind, name);
            if after.owner() != before.owner() && matches!(&node, Some(Node::Exchange(it)) if it.is_built_in()) {
                return Err(AclError::BuiltIn);
            }
            if after.grants().count() > before.grants().count().max(MAX_GRANTS) {
                return Err(AclError::TooManyGrants(MAX_GRANTS));
            }
            if after != *before {
                after.note_ended_reply_rights(&before, self.core.clock.now());
                match (node, edit.remembered(kind, name).cloned()) {
                    (Some(node), _) => edit.set_acl(&node, after),
                    (None, kept) => kept.into_iter().for_each(|kept| edit.remember(kept.with(after.clone()))),
                }
                edit.recheck_rights();
            }
            Ok(())
        });
        changed?;
        self.synced(lsn).await.map_err(AclError::Failed)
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
        deleted.for_each(|departure| self.core.mark_departing(&departure.subject));
        let retire = |namespace: &str, edit: &mut Edit| {
            route::hand_over(edit, namespace, change);
            for node in edit.nodes().collect::<Vec<_>>() {
                if let Some(acl) = change.edit(&node.acl_cell().load_full()) {
                    edit.set_acl(&node, acl);
                }
            }
            let edited = |kept: &Remembered| Some(kept.clone().with(change.edit(&kept.acl)?));
            edit.all_remembered()
                .filter_map(edited)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|kept| edit.remember(kept));
            edit.recheck_rights();
        };
        let namespaces = self.core.namespaces();
        let last = namespaces.iter().map(|each| each.edit(&self.core, |edit| retire(&each.name, edit)).1).max();
        self.synced(last.unwrap_or_default()).await
    }

    /// Deletes all that a namespace holds, once the policy no longer has it. Repeating it does no harm.
    pub async fn delete_namespace(&self, name: &str) -> Result<(), Error> {
        let Some(namespace) = self.core.remove_namespace(name) else { return Ok(()) };
        namespace.evict_connections(&refuse::namespace_deleted(name));
        let ((), lsn) = namespace.edit(&self.core, |edit| edit.delete_everything());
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
        let mut txn = self.core.store.begin();
        change(&mut txn);
        txn.commit()
    }

    async fn synced(&self, lsn: Lsn) -> Result<(), Error> {
        Ok(self.core.store.wait(lsn).await?)
    }
}

fn current(topology: &Topology, kind: Kind, namespace: &str, name: &str) -> ResourceRef {
    let absent = || ResourceRef::named(&topology.absent(kind, namespace, name));
    topology.node(kind, name).map_or_else(absent, |node| ResourceRef::of(&node))
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").finish_non_exhaustive()
    }
}
