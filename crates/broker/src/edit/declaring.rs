//! Creating queues and exchanges, each in one atomic record with its owner and its logs.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use wardmq_access::{Acl, Actor, Operation, Permit, Resource, Target, op};
use wardmq_message_store::Txn;
use wardmq_protocol::{Refusal, ReplyCode};

use super::{Edit, sole};
use crate::activity::Event;
use crate::controls::{Controls, NamedRoute};
use crate::dedup::KeyMemory;
use crate::exchange::ExchangeOptions;
use crate::names::check_free_name;
use crate::queue::{Lanes, QueueSpec, State};
use crate::refuse::describe;
use crate::resource::QueueOrExchange;
use crate::route::Route;
use crate::topology::{Load, NewExchange, NewQueue, Spec};
use crate::{catalog, refuse};

impl Edit<'_> {
    pub(crate) fn declare_queue(
        &mut self,
        permit: &Permit<op::Create, Target>,
        actor: &Actor,
        spec: QueueSpec,
    ) -> Result<QueueOrExchange, Refusal> {
        let (services, namespace, name) = (self.services, self.namespace, permit.target().name());
        self.check_new_name("queue", name, spec.server_named)?;
        self.check_disk(spec.is_stored())?;
        let config = spec.config(permit.target())?;
        let returning = self.returning_authors(permit.target(), || Spec::Queue(spec.clone()));
        let dead_letter_route = config.dead_letter_route(returning.clone().unwrap_or_else(|| sole(actor)));
        if let Some(route) = dead_letter_route.as_ref().filter(|_| returning.is_none()) {
            self.check_route::<op::Consume>(permit, actor, route)?;
        }
        let mut acl = first_acl(permit);
        let as_created = || Target::of(permit.target()).with_acl(acl.clone());
        // It would lock its owner out.
        if spec.exclusive_to.is_some() && services.access.declares_for_owner(actor, &as_created()) {
            services.access.check::<op::Consume, _>(actor, as_created()).map_err(refuse::forbidden)?;
        }
        self.in_place_of_remembered(permit.target(), |edit| {
            edit.check_room(actor, Load::of_queue(name, &spec.arguments, config.max_priority))?;
            edit.count_new_queue(actor)
        })?;
        namespace.reply_promises.keep(name, &mut acl);
        let mut txn = services.store.begin();
        let new = NewQueue {
            id: services.next_id(),
            name,
            lanes: Lanes::new(
                (0..=config.max_priority).map(|_| txn.create_log(spec.is_stored())).collect(),
                config.is_graded(),
            ),
            state: State::new(&config, services.clock.now(), None),
            spec,
            config,
            creator: actor.subject().cloned(),
            controls: Controls::new(acl, dead_letter_route, None),
        };
        let queue = QueueOrExchange::Queue(self.insert_queue(new));
        self.welcome(&queue, actor, txn);
        services.activity.count(Event::QueueCreated);
        Ok(queue)
    }

    pub(crate) fn declare_exchange(
        &mut self,
        permit: &Permit<op::Create, Target>,
        actor: &Actor,
        spec: ExchangeOptions,
    ) -> Result<QueueOrExchange, Refusal> {
        let (services, name) = (self.services, permit.target().name());
        self.check_new_name("exchange", name, false)?;
        self.check_disk(spec.durable)?;
        let config = spec.config(permit.target())?;
        let returning = self.returning_authors(permit.target(), || Spec::Exchange(spec.clone()));
        let authors = returning.clone().unwrap_or_else(|| sole(actor));
        let alternate = config.alternate.map(|exchange| NamedRoute::new(authors, exchange, None));
        if let Some(route) = alternate.as_ref().filter(|_| returning.is_none()) {
            self.check_route::<op::Bind>(permit, actor, route)?;
        }
        self.in_place_of_remembered(permit.target(), |edit| {
            edit.check_room(actor, Load::of_exchange(name, &spec.arguments))
        })?;
        let mut txn = services.store.begin();
        let new = NewExchange {
            id: services.next_id(),
            name,
            delay: config.delays.then(|| txn.create_log(spec.durable)),
            spec,
            routing: config.routing,
            deduplication: config.deduplication,
            keys: KeyMemory::default(),
            controls: Controls::new(first_acl(permit), alternate, None),
        };
        let exchange = QueueOrExchange::Exchange(self.insert_exchange(new));
        self.welcome(&exchange, actor, txn);
        Ok(exchange)
    }

    fn check_new_name(&self, noun: &str, name: &str, server_named: bool) -> Result<(), Refusal> {
        if self.namespace.is_deleted.load(SeqCst) {
            return Err(refuse::namespace_deleted(&self.namespace.name));
        }
        if server_named { Ok(()) } else { check_free_name(noun, name) }
    }

    /// The last room on the disk is kept for what frees more, and for taking rights away.
    pub(super) fn check_disk(&self, is_stored: bool) -> Result<(), Refusal> {
        if is_stored && !self.services.store.has_room_to_move() {
            let why =
                "the broker's disk is full, so nothing durable can be added; consume, purge or delete to make room";
            return Err(Refusal::new(ReplyCode::ResourceError, why));
        }
        Ok(())
    }

    /// A creator does not always come to own a resource, and must not send on messages that they could not take.
    fn check_route<A: Operation>(
        &self,
        permit: &Permit<op::Create, Target>,
        actor: &Actor,
        route: &NamedRoute,
    ) -> Result<(), Refusal> {
        let as_created = Target::of(permit.target()).with_acl(first_acl(permit));
        // It is then suspended until someone who holds the rights declares it too.
        if self.services.access.declares_for_owner(actor, &as_created) {
            return Ok(());
        }
        route.check_at_declare(&self.services.access, self, actor).map_err(refuse::forbidden)?;
        let right = self.services.access.check::<A, _>(actor, as_created).map_err(refuse::forbidden)?;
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
        let (policy, namespace) = (self.services.access.policy(), &self.namespace.name);
        let limit = policy.namespace(namespace).and_then(|settings| settings.limits.queues);
        if let Some(limit) = limit.filter(|&limit| self.load().queues() >= limit as usize) {
            return Err(refuse::precondition(format_args!("queue limit ({limit}) of vhost '{namespace}' is reached")));
        }
        let Some(creator) = actor.subject() else { return Ok(()) };
        self.services.queue_counts.take(creator, policy.limits_of(creator).queues).map_err(|limit| {
            refuse::precondition(format_args!("queue limit ({limit}) of user '{}' is reached", actor.name()))
        })
    }

    /// Stores a new resource in one record with its logs. Policies apply to it, and waiting dead letters may be for it.
    fn welcome(&mut self, resource: &QueueOrExchange, maker: &Actor, mut txn: Txn) {
        if let Some(kept) = self.take_remembered(resource.kind(), resource.name()) {
            txn.delete(&catalog::remembered_key(kept.id));
        }
        self.charge(resource.id(), maker.subject(), Load::of(resource));
        if let Some(entry) = catalog::resource_entry(resource) {
            txn.put(&entry.key, &entry.value);
        }
        self.stored_at = self.stored_at.max(txn.commit());
        if let Some(route) = Route::declared_by(resource.clone()) {
            self.add_author(&route, maker);
        }
        self.apply_policies_to(resource);
        self.review_if_letters_wait();
    }
}

/// The remembered owner and grants of a resource that returns, or else those of a new one.
fn first_acl(permit: &Permit<op::Create, Target>) -> Acl {
    permit.target().acl().map_or_else(|| Acl::owned_by(permit.owner()), Arc::unwrap_or_clone)
}
