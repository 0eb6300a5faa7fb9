//! Changing a topology. All that one edit does is stored in one atomic record.

mod charging;
mod declaring;
mod parameters;
mod policies;
mod remembering;
mod removal;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::RwLockWriteGuard;
use wardmq_access::{Acl, Actor};
use wardmq_message_store::{Log, Lsn};
use wardmq_protocol::{Refusal, Table};

pub use self::removal::DeleteIf;
use crate::binding::{Binding, BindingRight};
use crate::catalog;
use crate::catalog::Entry;
use crate::controls::{Authors, Reach};
use crate::namespace::Namespace;
use crate::queue::Followup;
use crate::resource::QueueOrExchange;
use crate::route::{RightsChange, Route, handovers};
use crate::services::Services;
use crate::topology::{Remembered, Topology};

/// The topology under its write lock.
pub(crate) struct Edit<'a> {
    pub(crate) services: &'a Services,
    namespace: &'a Arc<Namespace>,
    topology: RwLockWriteGuard<'a, Topology>,
    /// Gathered rather than written at once: the store's lock must come after those of queues.
    changes: Vec<Change>,
    followup: Followup,
    rights_changed: bool,
    /// Whether that can bear on the policy of any resource, and not only of those in `unsettled`.
    is_rights_change_wide: bool,
    policies_changed: bool,
    /// What the policies that were added or removed bear on, by id.
    unsettled: BTreeMap<u64, QueueOrExchange>,
}

enum Change {
    Put(Entry),
    Delete(Vec<u8>),
    DropLog(Log),
}

impl Deref for Edit<'_> {
    type Target = Topology;

    fn deref(&self) -> &Topology {
        &self.topology
    }
}

impl DerefMut for Edit<'_> {
    fn deref_mut(&mut self) -> &mut Topology {
        &mut self.topology
    }
}

impl<'a> Edit<'a> {
    /// The [`Lsn`] covers what `change` does, and all earlier changes.
    pub(crate) fn run<T>(
        services: &'a Services,
        namespace: &'a Arc<Namespace>,
        change: impl FnOnce(&mut Self) -> T,
    ) -> (T, Lsn) {
        let mut edit = Self {
            services,
            namespace,
            topology: namespace.write(),
            changes: Vec::new(),
            followup: Followup::default(),
            rights_changed: false,
            is_rights_change_wide: false,
            policies_changed: false,
            unsettled: BTreeMap::new(),
        };
        let had_parameters = !edit.parameters.is_empty();
        let result = change(&mut edit);
        let (bears_on_links, lsn) = (had_parameters || !edit.parameters.is_empty(), edit.commit());
        if bears_on_links {
            services.links_may_change.send_replace(());
        }
        (result, lsn)
    }

    /// An edit that nobody waits for.
    pub(crate) fn tidy(services: &'a Services, namespace: &'a Arc<Namespace>, change: impl FnOnce(&mut Self)) {
        Self::run(services, namespace, change);
    }

    fn commit(mut self) -> Lsn {
        if self.policies_changed || (self.is_rights_change_wide && !self.policies().is_empty()) {
            self.settle_policies(&self.resources().collect::<Vec<_>>());
        } else if !self.unsettled.is_empty() {
            let resources: Vec<_> = std::mem::take(&mut self.unsettled).into_values().collect();
            self.settle_policies(&resources);
        }
        let mut txn = self.services.store.begin();
        for change in &self.changes {
            match change {
                Change::Put(entry) => txn.put(&entry.key, &entry.value),
                Change::Delete(key) => txn.delete(key),
                Change::DropLog(log) => txn.drop_log(log),
            }
        }
        self.stored_at = self.stored_at.max(txn.commit());
        let stored_at = self.stored_at;
        self.services.timers.arm_queues(self.namespace, &mut self.followup);
        if self.rights_changed {
            self.review_soon();
            self.namespace.move_revision(self.topology);
        }
        stored_at
    }

    fn review_soon(&self) {
        self.services.timers.review_soon(self.namespace, self.services.clock.now());
    }

    /// Has every permit in the namespace asked for anew.
    pub(crate) fn recheck_rights(&mut self) {
        (self.rights_changed, self.is_rights_change_wide) = (true, true);
    }

    /// As [`Self::recheck_rights`], after a change to the owner or grants of one resource, or of one that is remembered.
    pub(crate) fn recheck_rights_on(&mut self, resource: Option<QueueOrExchange>) {
        self.rights_changed = true;
        self.unsettled.extend(resource.map(|resource| (resource.id(), resource)));
    }

    fn review_if_letters_wait(&self) {
        if self.namespace.letters_wait.load(SeqCst) {
            self.review_soon();
        }
    }

    pub(crate) fn bind(
        &mut self,
        right: &BindingRight,
        actor: &Actor,
        key: &str,
        arguments: Table,
    ) -> Result<(), Refusal> {
        let (source, destination) = right.ends();
        let binding = Binding::new(self.services.next_id(), source, destination, key, arguments, sole(actor));
        self.check_disk(binding.is_stored())?;
        let load = self.load_of_binding(&binding);
        self.check_room(actor, load)?;
        self.insert_binding(&binding)?;
        self.charge(binding.id, actor.subject(), load);
        let route = Route::Binding(binding);
        self.set_authors(
            &route,
            route.repeated_by(&self.services.access, self, actor).unwrap_or_else(|| route.authors()),
        );
        self.review_if_letters_wait();
        Ok(())
    }

    /// For `maker`, who has asked for this very route.
    pub(crate) fn add_author(&mut self, route: &Route, maker: &Actor) {
        if let Some(authors) = route.repeated_by(&self.services.access, self, maker) {
            let revives = !matches!(route, Route::Binding(binding) if binding.reach_at(&self.services.access, self.namespace.revision()) != Reach::Nothing);
            self.set_authors(route, authors);
            if revives {
                self.review_soon();
            }
        }
    }

    pub(crate) fn set_authors(&mut self, route: &Route, authors: Authors) {
        match route {
            Route::Binding(binding) => {
                binding.set_authors(authors);
                self.changes.extend(catalog::binding_entry(binding).map(Change::Put));
            }
            Route::Declared(source, named) => {
                source.controls().route.store(Some(Arc::new(named.by(authors))));
                self.store_resource(source);
            }
            Route::Policy(policy) => {
                policy.set_authors(authors);
                self.changes.push(Change::Put(catalog::policy_entry(policy)));
                self.unsettle(policy);
            }
            Route::Parameter(parameter) => {
                *parameter.authors.lock() = authors;
                self.changes.push(Change::Put(catalog::parameter_entry(parameter)));
            }
        }
    }

    /// The caller also calls [`Self::recheck_rights`], unless the change can take nothing from anyone.
    pub(crate) fn set_acl(&mut self, resource: &QueueOrExchange, acl: Acl) {
        let was_remembered = !resource.is_stored() && Remembered::of(resource).is_some();
        self.replace_acl(resource, acl);
        if was_remembered && Remembered::of(resource).is_none() {
            self.changes.push(Change::Delete(catalog::remembered_key(resource.id())));
        }
        self.store_resource(resource);
    }

    /// Hands over the routes of those who depart. Of one who is deleted, the resources go along and the grants end.
    pub(crate) fn retire(&mut self, change: RightsChange) {
        let (services, mut marked) = (self.services, Vec::new());
        let mark = |resource: &QueueOrExchange| {
            let mut acl = Acl::clone(&resource.controls().acl.load());
            // Ids will not do: that of a deleted resource can be used again after a restart.
            if acl.mark_once(getrandom::u64().unwrap_or_else(|_| services.clock.now())) {
                resource.controls().acl.store(Arc::new(acl));
                marked.push(resource.clone());
            }
        };
        for (route, authors) in handovers(&services.access, self, change, mark) {
            self.set_authors(&route, authors);
        }
        marked.iter().for_each(|resource| self.store_resource(resource));
        let (before, namespace) = (services.access.policy(), self.namespace);
        for resource in self.resources().collect::<Vec<_>>() {
            if let Some(acl) = change.edit(&before, &*resource) {
                self.set_acl(&resource, acl);
            }
        }
        for gone in change.departures.iter().filter(|departure| departure.namespace.is_none()) {
            for stream in self.queues().filter(|queue| queue.declared.is_stream()) {
                let mut locked = stream.lock(&services.store, services.clock.now());
                locked.forget_places(&mut services.store.begin(), |name| name.user.as_ref() == Some(&gone.subject));
            }
        }
        let edited = |kept: &Remembered| Some(kept.clone().with(change.edit(&before, &kept.target(&namespace.name))?));
        for kept in self.all_remembered().filter_map(edited).collect::<Vec<_>>() {
            self.remember(kept);
        }
        self.recheck_rights();
    }

    pub(crate) fn store_resource(&mut self, resource: &QueueOrExchange) {
        self.changes.extend(catalog::resource_entry(resource).map(Change::Put));
    }
}

fn sole(maker: &Actor) -> Authors {
    Authors::from_iter([maker.as_author()])
}
