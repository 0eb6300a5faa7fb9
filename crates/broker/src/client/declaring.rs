//! Declaring queues, exchanges, bindings and policies. Each can be repeated without harm.

use std::sync::Arc;

use wardmq_access::{Action, Actor, Kind, Permit, Resource, Target, op};
use wardmq_message_store::Lsn;
use wardmq_protocol::Refusal;

use super::{Client, QueueRef};
use crate::activity::Event;
use crate::binding::{Asker, BindingName, BindingRight, Feed};
use crate::declaration::{BindingSpec, Declaration, QueueOptions};
use crate::edit::Edit;
use crate::exchange::ExchangeOptions;
use crate::names::{not_default, random_name};
use crate::queue::{Queue, QueueSpec};
use crate::refuse;
use crate::resource::QueueOrExchange;
use crate::route::Route;
use crate::topology::{Spec, Topology};

/// What it means to declare a route that is there already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// The actor wants it too, and becomes one of its authors.
    AsAuthor,
    /// Nothing. A file says what once was, and not who answers for it now.
    Unchanged,
}

/// The answer to declaring a queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeclaredQueue {
    /// Its name, which the broker may have chosen.
    pub name: Arc<str>,
    /// False if it was there already.
    pub is_new: bool,
    /// How many messages wait for a consumer.
    pub ready: u64,
    /// How many consumers it has.
    pub consumers: usize,
}

impl Client {
    /// Declares a piece of topology whose names did not come over AMQP. Returns whether it is new.
    pub fn declare(&mut self, declaration: &Declaration, repeat: Repeat) -> Result<bool, Refusal> {
        declaration.check_names()?;
        self.renew()?;
        match declaration {
            Declaration::Queue(name, options) => Ok(self.declare_queue(Some(name), options, repeat)?.is_new),
            Declaration::Exchange(name, options) => self.declare_exchange(name, options, repeat),
            Declaration::Binding(binding) => self.bind(binding, repeat),
            Declaration::Parameter(parameter) => self.set_parameter(parameter, repeat),
            Declaration::Policy(policy) if policy.is_operator => {
                self.change_operator_policy(|edit| edit.set_operator_policy(policy.clone()))
            }
            Declaration::Policy(policy) => self.change_policy(&policy.name, |edit, actor| {
                let is_there = edit.policy(&policy.name).is_some_and(|known| known.spec == *policy);
                if is_there && repeat == Repeat::Unchanged { Ok(false) } else { edit.set_policy(policy.clone(), actor) }
            }),
        }
    }

    /// Without a name, the broker chooses one.
    pub fn declare_queue(
        &mut self,
        name: Option<&str>,
        options: &QueueOptions,
        repeat: Repeat,
    ) -> Result<DeclaredQueue, Refusal> {
        self.count(Event::QueueDeclared, 1);
        let spec = QueueSpec { server_named: name.is_none(), ..options.spec(self.id) };
        let name = name.map_or_else(|| random_name("amq.gen-"), |name| Ok(name.to_owned()))?;
        let spec =
            self.services.with_default_type(spec, &self.namespace.name, || self.namespace.read().queue(&name).cloned());
        let ((resource, is_new), lsn) = self.find_or_create(&name, Spec::Queue(spec), repeat)?;
        let QueueOrExchange::Queue(queue) = &resource else { return Err(refuse::not_found(&resource)) };
        if queue.spec.exclusive_to.is_some() {
            self.note_exclusive(queue);
        }
        let declared = DeclaredQueue { is_new, ..self.use_queue(queue) };
        Ok(if resource.is_stored() { self.wait_for((declared, lsn)) } else { declared })
    }

    /// A passive declare. It counts as use, and so puts off `x-expires`.
    pub fn touch_queue(&self, permit: &Permit<op::Touch, QueueRef>) -> Result<DeclaredQueue, Refusal> {
        Ok(self.use_queue(self.redeem(permit)?))
    }

    /// Returns whether it is new.
    pub fn declare_exchange(&mut self, name: &str, options: &ExchangeOptions, repeat: Repeat) -> Result<bool, Refusal> {
        let ((resource, is_new), lsn) =
            self.find_or_create(not_default(name)?, Spec::Exchange(options.clone()), repeat)?;
        Ok(if resource.is_stored() { self.wait_for((is_new, lsn)) } else { is_new })
    }

    /// A passive declare.
    pub fn touch_exchange(&self, name: &str) -> Result<(), Refusal> {
        let topology = self.namespace.read();
        let missing = || self.missing::<op::Touch>(&topology, Kind::Exchanges, name);
        self.permit::<op::Touch, _>(topology.exchange(not_default(name)?).ok_or_else(missing)?).map(drop)
    }

    /// Returns whether it is new.
    pub fn bind(&mut self, binding: &BindingSpec, repeat: Repeat) -> Result<bool, Refusal> {
        binding.check_not_default()?;
        let ((is_new, is_stored), lsn) = self.edit(|edit| {
            // The destination is always asked about first, so that the order of refusals tells nothing either.
            let Some(destination) = edit.resource(binding.destination_kind(), &binding.destination) else {
                self.probe_destination(edit, binding)?;
                return Err(refuse::not_found(&edit.absent(binding.destination_kind(), &binding.destination)));
            };
            let Some(source) = edit.exchange(&binding.source).cloned() else {
                Feed::check(self.asker(), &destination).map_err(refuse::forbidden)?;
                return Err(self.missing::<op::Bind>(edit, Kind::Exchanges, &binding.source));
            };
            let name = BindingName::new(&source, &destination, &binding.key, binding.arguments.clone());
            let may_repeat = || self.services.access.check_quietly::<op::Touch, _>(&self.actor, &destination).is_ok();
            let existing = edit.binding(&name).filter(|_| may_repeat()).cloned();
            let is_new = existing.is_none();
            if let Some(existing) = existing {
                self.check_not_locked(&destination)?;
                if repeat == Repeat::AsAuthor {
                    edit.add_author(&Route::Binding(existing), &self.actor);
                }
            } else {
                let right = BindingRight::check(self.asker(), &source, &destination).map_err(refuse::forbidden)?;
                self.check_not_locked(&destination)?;
                edit.bind(&right, &self.actor, &binding.key, name.arguments)?;
            }
            Ok((is_new, source.spec.durable && destination.is_stored()))
        })?;
        Ok(if is_stored { self.wait_for((is_new, lsn)) } else { is_new })
    }

    /// Also returns whether it is new.
    fn find_or_create(
        &self,
        name: &str,
        spec: Spec,
        repeat: Repeat,
    ) -> Result<((QueueOrExchange, bool), Lsn), Refusal> {
        let target = Target::new(spec.kind(), &self.namespace.name, name);
        let find = |topology: &Topology| {
            let found = topology.resource(spec.kind(), name);
            found.map(|found| self.check_repeats(&found, &spec).map(|()| found)).transpose()
        };
        let route_of =
            |found: &QueueOrExchange| Route::declared_by(found.clone()).filter(|_| repeat == Repeat::AsAuthor);

        // Many clients declare before every use, which should not cost the write lock.
        let topology = self.namespace.read();
        let adds_author = |route: Route| route.repeated_by(&self.services.access, &topology, &self.actor).is_some();
        if let Some(found) = find(&topology)?.filter(|found| !route_of(found).is_some_and(adds_author)) {
            return Ok(((found, false), topology.stored_at));
        }
        drop(topology);
        self.edit(|edit| {
            if let Some(found) = find(edit)? {
                route_of(&found).inspect(|route| edit.add_author(route, &self.actor));
                return Ok((found, false));
            }
            let permit = edit.check_may_declare(&self.actor, target, &spec)?;
            let created = match spec.clone() {
                Spec::Queue(spec) => edit.declare_queue(&permit, &self.actor, spec)?,
                Spec::Exchange(spec) => edit.declare_exchange(&permit, &self.actor, spec)?,
            };
            Ok((created, true))
        })
    }

    /// For declaring what exists. Whoever could not have created it either is told only that.
    fn check_repeats(&self, found: &QueueOrExchange, asked: &Spec) -> Result<(), Refusal> {
        if let Err(refusal) = self.permit::<op::Touch, _>(found) {
            let as_new = Target::new(found.kind(), found.namespace(), found.name());
            let may_create = self.services.access.check_quietly::<op::Create, _>(&self.actor, as_new);
            return Err(may_create.map_or_else(refuse::forbidden, |_| refusal));
        }
        asked.check_repeats(&Spec::of(found), found)
    }

    fn use_queue(&self, queue: &Arc<Queue>) -> DeclaredQueue {
        let consumers = self.with_queue(queue, |locked| {
            locked.touch();
            locked.consumer_count()
        });
        DeclaredQueue { name: Arc::clone(&queue.name), is_new: false, ready: queue.ready(), consumers }
    }

    fn note_exclusive(&mut self, queue: &Arc<Queue>) {
        // Those that have gone by themselves are swept out whenever the map would grow.
        if self.exclusive_queues.len() == self.exclusive_queues.capacity() {
            let topology = self.namespace.read();
            self.exclusive_queues.retain(|_, queue| topology.has_queue(queue));
            self.exclusive_queues.reserve(self.exclusive_queues.len());
        }
        self.exclusive_queues.insert(queue.id, Arc::clone(queue));
    }

    pub(super) fn change_policy<T>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Edit, &Actor) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let changed = self.edit(|edit| {
            let authority = self.services.access.authority(&self.actor);
            authority.may(Kind::Policies, Action::Update, &self.namespace.name, name).map_err(refuse::forbidden)?;
            change(edit, &self.actor)
        })?;
        Ok(self.wait_for(changed))
    }

    /// Returns whether it was there.
    pub fn delete_operator_policy(&mut self, name: &str) -> Result<bool, Refusal> {
        self.change_operator_policy(|edit| Ok(edit.delete_operator_policy(name)))
    }

    fn change_operator_policy(
        &mut self,
        change: impl FnOnce(&mut Edit) -> Result<bool, Refusal>,
    ) -> Result<bool, Refusal> {
        let changed =
            self.edit(|edit| self.require_admin("set or delete an operator policy").and_then(|()| change(edit)))?;
        Ok(self.wait_for(changed))
    }

    pub(super) fn probe_destination(&self, topology: &Topology, binding: &BindingSpec) -> Result<(), Refusal> {
        match binding.destination_kind() {
            Kind::Queues => self.probe::<op::Bind>(topology, Kind::Queues, &binding.destination),
            kind => self.probe::<op::Publish>(topology, kind, &binding.destination),
        }
    }

    pub(super) fn asker(&self) -> Asker<'_> {
        Asker { access: &self.services.access, actor: &self.actor, quietly: false }
    }

    pub(super) fn check_not_locked(&self, destination: &QueueOrExchange) -> Result<(), Refusal> {
        match destination {
            QueueOrExchange::Queue(queue) => queue.check_not_locked(self.id),
            QueueOrExchange::Exchange(_) => Ok(()),
        }
    }
}
