//! Creating resources and changing who holds them, each in one atomic record with its owner.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::RwLockWriteGuard;
use wardmq_access::{Acl, Actor, Operation, Permit, Resource, Target, op};
use wardmq_message_store::{Log, Lsn, Txn};
use wardmq_protocol::{Refusal, Table};

use super::{Load, NewExchange, NewQueue, Remembered, Spec, Topology};
use crate::binding::{BindRights, Binding};
use crate::catalog::{self, Entry};
use crate::core::Core;
use crate::exchange::ExchangeSpec;
use crate::namespace::Namespace;
use crate::policy::{self, MAX_POLICIES, Policy, PolicySpec};
use crate::queue::{Queue, QueueSpec, State};
use crate::refuse;
use crate::resource::{Node, describe};
use crate::route::{self, Authors, NamedRoute, Route, RouteInfo};
use crate::session::LINE_BREAKS;

/// The topology under its write lock.
pub(crate) struct Edit<'a> {
    pub(crate) core: &'a Core,
    pub(super) namespace: &'a Arc<Namespace>,
    topology: RwLockWriteGuard<'a, Topology>,
    /// Gathered rather than written at once: the store's lock must come after those of queues.
    pub(super) changes: Vec<Change>,
    rights_changed: bool,
    policies_changed: bool,
    /// What the policies that were added or removed bear on, by id.
    unsettled: BTreeMap<u64, Node>,
}

pub(super) enum Change {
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
    pub(crate) fn new(core: &'a Core, namespace: &'a Arc<Namespace>, topology: RwLockWriteGuard<'a, Topology>) -> Self {
        Self {
            core,
            namespace,
            topology,
            changes: Vec::new(),
            rights_changed: false,
            policies_changed: false,
            unsettled: BTreeMap::new(),
        }
    }

    pub(crate) fn commit(mut self) -> Lsn {
        if self.policies_changed || (self.rights_changed && !self.policies.is_empty()) {
            self.settle_policies(&self.nodes().collect::<Vec<_>>());
        } else if !self.unsettled.is_empty() {
            let nodes: Vec<_> = std::mem::take(&mut self.unsettled).into_values().collect();
            self.settle_policies(&nodes);
        }
        let mut txn = self.core.store.begin();
        for change in &self.changes {
            match change {
                Change::Put(entry) => txn.put(&entry.key, &entry.value),
                Change::Delete(key) => txn.delete(key),
                Change::DropLog(log) => txn.drop_log(log),
            }
        }
        self.stored_at = self.stored_at.max(txn.commit());
        let (namespace, stored_at) = (self.namespace, self.stored_at);

        if self.rights_changed {
            namespace.move_revision(&self);
            drop(self);
            namespace.nudge_connections();
        }
        stored_at
    }

    /// Has every permit in the namespace asked for anew.
    pub(crate) fn recheck_rights(&mut self) {
        self.rights_changed = true;
    }

    pub(crate) fn declare_queue(
        &mut self,
        permit: &Permit<op::Create, Target>,
        actor: &Actor,
        spec: QueueSpec,
    ) -> Result<Arc<Queue>, Refusal> {
        let (core, namespace, name) = (self.core, self.namespace, permit.target().name());
        self.check_new_name("queue", name, spec.server_named)?;
        let config = spec.config(permit.target())?;
        let returning = self.returning_authors(permit.target(), || Spec::Queue(spec.clone()));
        let dead_letter_route = config.dead_letter_route(returning.clone().unwrap_or_else(|| sole(actor)));
        if let Some(route) = dead_letter_route.as_ref().filter(|_| returning.is_none()) {
            self.check_route::<op::Consume>(permit, actor, route)?;
        }
        self.in_place_of_remembered(permit.target(), |edit| {
            edit.check_room(Load::of_queue(name, &spec.arguments, config.max_priority))?;
            edit.count_new_queue(actor)
        })?;
        if config.quorum {
            tracing::info!(namespace = ?namespace.name, queue = ?name, "this quorum queue is one synced copy on one node");
        }
        let mut acl = first_acl(permit);
        namespace.reply_promises.keep(name, &mut acl);
        let mut txn = core.store.begin();
        let new = NewQueue {
            id: core.next_id(),
            name,
            lanes: (0..=config.max_priority).map(|_| txn.create_log(spec.is_stored())).collect(),
            spec,
            config,
            creator: actor.subject().cloned(),
            acl,
            dead_letter_route,
            state: State::new(core.clock.now(), None),
        };
        let queue = self.insert_queue(namespace, new);
        self.welcome(&Node::Queue(Arc::clone(&queue)), actor, txn);
        Ok(queue)
    }

    pub(crate) fn declare_exchange(
        &mut self,
        permit: &Permit<op::Create, Target>,
        actor: &Actor,
        spec: ExchangeSpec,
    ) -> Result<(), Refusal> {
        let (core, namespace, name) = (self.core, self.namespace, permit.target().name());
        self.check_new_name("exchange", name, false)?;
        let config = spec.config(permit.target())?;
        let returning = self.returning_authors(permit.target(), || Spec::Exchange(spec.clone()));
        let authors = returning.clone().unwrap_or_else(|| sole(actor));
        let alternate = config.alternate.map(|exchange| NamedRoute::new(authors, exchange, None));
        if let Some(route) = alternate.as_ref().filter(|_| returning.is_none()) {
            self.check_route::<op::Bind>(permit, actor, route)?;
        }
        self.in_place_of_remembered(permit.target(), |edit| edit.check_room(Load::of_exchange(name, &spec.arguments)))?;
        let mut txn = core.store.begin();
        let new = NewExchange {
            id: core.next_id(),
            name,
            delay: config.delays.then(|| txn.create_log(spec.durable)),
            spec,
            routing: config.routing,
            acl: first_acl(permit),
            alternate,
        };
        let exchange = Node::Exchange(self.insert_exchange(namespace, new));
        self.welcome(&exchange, actor, txn);
        Ok(())
    }

    fn check_new_name(&self, noun: &str, name: &str, server_named: bool) -> Result<(), Refusal> {
        if self.deleted {
            return Err(refuse::namespace_deleted(&self.namespace.name));
        }
        if server_named { Ok(()) } else { check_free_name(noun, name) }
    }

    fn check_room(&self, more: Load) -> Result<(), Refusal> {
        self.load().check_room(more, &self.core.settings, &self.namespace.name)
    }

    /// A creator does not always come to own a resource, and must not send on messages that they could not take.
    fn check_route<A: Operation>(
        &self,
        permit: &Permit<op::Create, Target>,
        actor: &Actor,
        route: &NamedRoute,
    ) -> Result<(), Refusal> {
        route.check_at_declare(&self.core.access, self, actor).map_err(refuse::forbidden)?;
        let as_created = Target::of(permit.target()).with_acl(first_acl(permit));
        let right = self.core.access.check::<A, _>(actor, as_created).map_err(refuse::forbidden)?;
        if right.any_key() {
            return Ok(());
        }
        Err(refuse::forbidden(format_args!(
            "user '{}' needs bind for every routing key to give {} an alternate exchange",
            actor.name(),
            describe(permit.target())
        )))
    }

    fn count_new_queue(&self, actor: &Actor) -> Result<(), Refusal> {
        let (policy, namespace) = (self.core.access.policy(), &self.namespace.name);
        let limit = policy.namespace(namespace).and_then(|settings| settings.limits.queues);
        if let Some(limit) = limit.filter(|&limit| self.load().queues() >= limit as usize) {
            return Err(refuse::precondition(format_args!("queue limit ({limit}) of vhost '{namespace}' is reached")));
        }
        let Some(creator) = actor.subject() else { return Ok(()) };
        self.core.quotas.queues.take(creator, policy.limits_of(creator).queues).map_err(|limit| {
            refuse::precondition(format_args!("queue limit ({limit}) of user '{}' is reached", actor.name()))
        })
    }

    /// Stores a new resource in one record with its logs. Policies apply to it, and waiting dead letters may be for it.
    fn welcome(&mut self, node: &Node, maker: &Actor, mut txn: Txn) {
        if let Some(kept) = self.take_remembered(node.kind(), node.name()) {
            txn.delete(&catalog::remembered_key(kept.id));
        }
        if let Some(entry) = catalog::node_entry(node) {
            txn.put(&entry.key, &entry.value);
        }
        self.stored_at = self.stored_at.max(txn.commit());
        if let Some(route) = Route::declared_by(node.clone()) {
            self.add_author(&route, maker);
        }
        self.apply_policies_to(node);
        self.review_if_letters_wait();
    }

    fn review_if_letters_wait(&self) {
        if self.namespace.letters_wait.load(Ordering::SeqCst) {
            self.namespace.review_soon(self.core);
        }
    }

    pub(crate) fn bind(
        &mut self,
        rights: &BindRights,
        actor: &Actor,
        key: &str,
        arguments: Table,
    ) -> Result<(), Refusal> {
        let (source, destination) = (Arc::clone(rights.source()), rights.destination());
        let pattern = self.exchange_at(source.slot).1.pattern(&source, key, &arguments)?;
        let binding = Binding::new(self.core.next_id(), source, destination, key, arguments, pattern, sole(actor));
        self.check_room(self.load_of_binding(&binding))?;
        self.insert_binding(&binding);
        let route = Route::Binding(binding);
        self.set_authors(&route, route.repeated_by(&self.core.access, self, actor).unwrap_or_else(|| route.authors()));
        self.review_if_letters_wait();
        Ok(())
    }

    /// Returns whether it is new. Setting it as it is repeats it; any change starts its authors afresh.
    pub(crate) fn set_policy(&mut self, spec: PolicySpec, maker: &Actor) -> Result<bool, Refusal> {
        if let Some(same) = self.policy(&spec.name).filter(|known| known.spec == spec).cloned() {
            self.add_author(&Route::Policy(same), maker);
            return Ok(false);
        }
        let policy = Arc::new(Policy::new(self.core.next_id(), &self.namespace.name, spec, maker)?);
        if self.deleted {
            return Err(refuse::namespace_deleted(&self.namespace.name));
        }
        let is_new = !self.delete_policy(&policy.spec.name);
        if self.policies.len() >= MAX_POLICIES {
            return Err(refuse::too_many_policies());
        }
        self.insert_policy(Arc::clone(&policy));
        let route = Route::Policy(policy);
        self.set_authors(&route, route.repeated_by(&self.core.access, self, maker).unwrap_or_else(|| route.authors()));
        Ok(is_new)
    }

    /// Returns whether it was there.
    pub(crate) fn delete_policy(&mut self, name: &str) -> bool {
        let Some(index) = self.policies.iter().position(|policy| policy.spec.name == name) else { return false };
        let policy = self.policies.remove(index);
        self.changes.push(Change::Delete(catalog::policy_key(policy.id)));
        self.unsettle(&policy);
        // Another of the same name has to earn its place.
        for node in self.nodes().filter(|node| node.policy().as_deref() == Some(name)).collect::<Vec<_>>() {
            node.policy_cell().lock().governed_by = None;
            self.store_node(&node);
        }
        true
    }

    /// No other resource can be affected. Looking at all would make a list of policies cost the square of its length.
    fn unsettle(&mut self, policy: &Policy) {
        let reached = self.topology.nodes().filter(|node| policy.matches(node) != Some(false));
        self.unsettled.extend(reached.map(|node| (node.id(), node)));
    }

    fn settle_policies(&mut self, nodes: &[Node]) {
        nodes.iter().for_each(|node| self.apply_policies_to(node));
        self.namespace.review_soon(self.core);
    }

    fn apply_policies_to(&mut self, node: &Node) {
        let has_limits = || matches!(node, Node::Queue(queue) if queue.config.load().policy.is_some());
        let had_limits = has_limits();
        if policy::apply(self.core, &self.policies, node) {
            self.store_node(node);
        } else if had_limits != has_limits() && node.route_policy().is_none() && !self.policies_changed {
            // One that also sets up a route is reported with that.
            let policy = node.policy().and_then(|name| self.policy(&name));
            policy.inspect(|policy| route::report(self.core, &RouteInfo::of_policy(self.core, policy, node)));
        }
    }

    /// At the commit, to every resource.
    pub(crate) fn apply_policies(&mut self) {
        self.policies_changed = true;
    }

    /// For `maker`, who has asked for this very route.
    pub(crate) fn add_author(&mut self, route: &Route, maker: &Actor) {
        if let Some(authors) = route.repeated_by(&self.core.access, self, maker) {
            let revives = !matches!(route, Route::Binding(binding) if binding.is_live(self.core));
            self.set_authors(route, authors);
            if revives {
                self.namespace.review_soon(self.core);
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
                source.named_route().store(Some(Arc::new(named.by(authors))));
                self.store_node(source);
            }
            Route::Policy(policy) => {
                policy.set_authors(authors);
                self.changes.push(Change::Put(catalog::policy_entry(policy)));
                self.unsettle(policy);
            }
        }
    }

    /// The caller also calls [`Self::recheck_rights`], unless the change can take nothing from anyone.
    pub(crate) fn set_acl(&mut self, node: &Node, acl: Acl) {
        self.count_holders(&acl);
        let was_remembered = !node.is_stored() && Remembered::of(node).is_some();
        self.discount_holders(&node.acl_cell().swap(Arc::new(acl)));
        if was_remembered && Remembered::of(node).is_none() {
            self.changes.push(Change::Delete(catalog::remembered_key(node.id())));
        }
        self.store_node(node);
    }

    pub(crate) fn store_node(&mut self, node: &Node) {
        self.changes.extend(catalog::node_entry(node).map(Change::Put));
    }
}

fn sole(maker: &Actor) -> Authors {
    Authors::from_iter([maker.as_author()])
}

/// The remembered owner and grants of a resource that returns, or else those of a new one.
fn first_acl(permit: &Permit<op::Create, Target>) -> Acl {
    permit.target().acl().map_or_else(|| Acl::owned_by(permit.owner()), Arc::unwrap_or_clone)
}

/// Whether a client may give a new queue or exchange this name.
pub(crate) fn check_free_name(noun: &str, name: &str) -> Result<(), Refusal> {
    if name.starts_with("amq.") {
        return Err(refuse::forbidden(format_args!("{noun} name '{name}' contains reserved prefix 'amq.*'")));
    }
    if name.contains(LINE_BREAKS) {
        return Err(refuse::precondition(format_args!(
            "{noun} name {name:?} holds a line break, so no AMQP client could reach it"
        )));
    }
    Ok(())
}
