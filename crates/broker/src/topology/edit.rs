//! Creating resources and changing who holds them, each in one atomic record with its owner.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::RwLockWriteGuard;
use wardmq_access::{Acl, Actor, Operation, Permit, Resource, Target, op};
use wardmq_message_store::{Log, Lsn};
use wardmq_protocol::{Refusal, Table};

use super::{Load, NewExchange, NewQueue, Topology};
use crate::binding::{BindRights, Binding};
use crate::catalog::{self, Entry};
use crate::core::Core;
use crate::exchange::ExchangeSpec;
use crate::namespace::Namespace;
use crate::policy::{self, MAX_POLICIES, Policy, PolicySpec};
use crate::queue::{Queue, QueueSpec, State};
use crate::refuse;
use crate::resource::{Node, describe};
use crate::session::LINE_BREAKS;
use crate::standing::NamedRoute;

/// The topology under its write lock.
pub(crate) struct Edit<'a> {
    pub(crate) core: &'a Core,
    namespace: &'a Arc<Namespace>,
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
        let dead_letter_route = config.dead_letter_route(actor.as_author());
        self.check_route(actor, dead_letter_route.as_ref())?;
        if dead_letter_route.is_some() {
            self.check_may_divert::<op::Consume>(permit, actor)?;
        }
        self.check_room(Load::of_queue(name, &spec.arguments, config.max_priority))?;
        self.count_new_queue(actor)?;
        if config.quorum {
            tracing::info!(namespace = ?namespace.name, queue = ?name, "this quorum queue is one synced copy on one node");
        }
        let mut acl = Acl::owned_by(permit.owner());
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
        if let Some(entry) = catalog::node_entry(&Node::Queue(Arc::clone(&queue))) {
            txn.put(&entry.key, &entry.value);
        }
        self.stored_at = self.stored_at.max(txn.commit());
        self.welcome(&Node::Queue(Arc::clone(&queue)));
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
        let alternate = config.alternate.map(|exchange| NamedRoute::new(actor.as_author(), exchange, None));
        self.check_route(actor, alternate.as_ref())?;
        if alternate.is_some() {
            self.check_may_divert::<op::Bind>(permit, actor)?;
        }
        self.check_room(Load::of_exchange(name, &spec.arguments))?;
        let mut txn = core.store.begin();
        let new = NewExchange {
            id: core.next_id(),
            name,
            delay: config.delays.then(|| txn.create_log(spec.durable)),
            spec,
            routing: config.routing,
            acl: Acl::owned_by(permit.owner()),
            alternate,
        };
        let exchange = Node::Exchange(self.insert_exchange(namespace, new));
        if let Some(entry) = catalog::node_entry(&exchange) {
            txn.put(&entry.key, &entry.value);
        }
        self.stored_at = self.stored_at.max(txn.commit());
        self.welcome(&exchange);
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

    fn check_route(&self, actor: &Actor, route: Option<&NamedRoute>) -> Result<(), Refusal> {
        route.map_or(Ok(()), |route| route.check_at_declare(self.core, self, actor).map_err(refuse::forbidden))
    }

    /// A creator does not always come to own a resource, and must not send on messages that they could not take.
    fn check_may_divert<A: Operation>(
        &self,
        permit: &Permit<op::Create, Target>,
        actor: &Actor,
    ) -> Result<(), Refusal> {
        let as_created = Target::of(permit.target()).with_acl(Acl::owned_by(permit.owner()));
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
        if let Some(limit) = limit.filter(|&limit| self.queues().len() >= limit as usize) {
            return Err(refuse::precondition(format_args!("queue limit ({limit}) of vhost '{namespace}' is reached")));
        }
        let Some(creator) = actor.subject() else { return Ok(()) };
        self.core.quotas.queues.take(creator, policy.limits_of(creator).queues).map_err(|limit| {
            refuse::precondition(format_args!("queue limit ({limit}) of user '{}' is reached", actor.name()))
        })
    }

    /// Policies apply to it, and waiting dead letters may be for it.
    fn welcome(&mut self, node: &Node) {
        self.apply_policies_to(node);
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
        let binding =
            Binding::new(self.core.next_id(), source, destination, key, arguments, pattern, actor.as_author());
        self.check_room(self.load_of_binding(&binding))?;
        self.insert_binding(&binding);
        self.store_binding(&binding);
        Ok(())
    }

    /// Returns whether it is new.
    pub(crate) fn set_policy(&mut self, spec: PolicySpec, author: Actor) -> Result<bool, Refusal> {
        let policy = Policy::new(self.core.next_id(), &self.namespace.name, spec, author)?;
        if self.deleted {
            return Err(refuse::namespace_deleted(&self.namespace.name));
        }
        let is_new = !self.delete_policy(&policy.spec.name);
        if self.policies.len() >= MAX_POLICIES {
            return Err(refuse::too_many_policies());
        }
        self.changes.push(Change::Put(catalog::policy_entry(&self.namespace.name, &policy)));
        self.unsettle(&policy);
        self.insert_policy(policy);
        Ok(is_new)
    }

    /// Returns whether it was there.
    pub(crate) fn delete_policy(&mut self, name: &str) -> bool {
        let Some(index) = self.policies.iter().position(|policy| policy.spec.name == name) else { return false };
        let policy = self.policies.remove(index);
        self.changes.push(Change::Delete(catalog::policy_key(policy.id)));
        self.unsettle(&policy);
        true
    }

    /// No other resource can be affected. Looking at all would make a list of policies cost the square of its length.
    fn unsettle(&mut self, policy: &Policy) {
        let reached = self.topology.nodes().filter(|node| policy.bears_on(node));
        self.unsettled.extend(reached.map(|node| (node.id(), node)));
    }

    fn settle_policies(&mut self, nodes: &[Node]) {
        nodes.iter().for_each(|node| self.apply_policies_to(node));
        self.namespace.review_soon(self.core);
    }

    fn apply_policies_to(&mut self, node: &Node) {
        if policy::apply(self.core, &self.policies, node) {
            self.store_node(node);
        }
    }

    /// At the commit, to every resource.
    pub(crate) fn apply_policies(&mut self) {
        self.policies_changed = true;
    }

    /// From here on the binding acts with the rights of `author`.
    pub(crate) fn change_author(&mut self, binding: &Binding, author: Actor) {
        binding.set_author(author);
        self.store_binding(binding);
        self.recheck_rights();
    }

    fn store_binding(&mut self, binding: &Binding) {
        self.changes.extend(catalog::binding_entry(binding).map(Change::Put));
    }

    /// The caller also calls [`Self::recheck_rights`], unless the change can take nothing from anyone.
    pub(crate) fn set_acl(&mut self, node: &Node, acl: Acl) {
        self.count_holders(&acl);
        self.discount_holders(&node.acl_cell().swap(Arc::new(acl)));
        self.store_node(node);
    }

    pub(crate) fn store_node(&mut self, node: &Node) {
        self.changes.extend(catalog::node_entry(node).map(Change::Put));
    }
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
