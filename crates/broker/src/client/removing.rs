//! Purging, deleting and unbinding. As in RabbitMQ, it is no error to remove what is not there.

use std::sync::Arc;

use wardmq_access::{Kind, Permit, SubjectId, op};
use wardmq_protocol::Refusal;

use super::{Client, QueueRef};
use crate::binding::{BindingName, UnbindRight};
use crate::declaration::BindingSpec;
use crate::edit::{DeleteIf, Edit};
use crate::names::not_default;
use crate::queue::Queue;
use crate::refuse;

/// What a purge or a delete took away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removed {
    /// Whether there was anything: the resource, or its remembered owner.
    pub was_there: bool,
    /// Whether that would have outlived a restart.
    pub was_stored: bool,
    /// How many messages were ready.
    pub messages: u64,
}

impl Client {
    /// Removes the messages that are ready or delayed, and the dead letters that wait.
    pub fn purge(&mut self, permit: &Permit<op::Purge, QueueRef>) -> Result<Removed, Refusal> {
        let topology = self.namespace.read();
        let queue = self.redeem(permit)?;
        if !topology.has_queue(queue) {
            return Err(refuse::not_found(queue));
        }
        if queue.declared.is_stream() {
            return Err(refuse::not_for_streams("queue.purge", queue));
        }
        let (messages, lsn) = queue.lock(&self.services.store, self.services.clock.now()).purge();
        drop(topology);
        Ok(self.wait_for((Removed { was_there: true, was_stored: queue.spec.is_stored(), messages }, lsn)))
    }

    /// Forgets the place of the actor's own reader `tag` in a stream. Returns whether it had one.
    pub fn forget_own_reader(&mut self, permit: &Permit<op::Consume, QueueRef>, tag: &str) -> Result<bool, Refusal> {
        let user = self.actor.subject().cloned();
        Ok(self.forget_place(self.redeem(permit)?, user.as_ref(), tag))
    }

    /// The same for any user's, or root's. That reader then misses messages, as after a purge.
    pub fn forget_reader(
        &mut self,
        permit: &Permit<op::Purge, QueueRef>,
        user: Option<&SubjectId>,
        tag: &str,
    ) -> Result<bool, Refusal> {
        Ok(self.forget_place(self.redeem(permit)?, user, tag))
    }

    fn forget_place(&mut self, queue: &Arc<Queue>, user: Option<&SubjectId>, tag: &str) -> bool {
        let forgotten = self.with_queue(queue, |locked| {
            let mut txn = self.services.store.begin();
            (locked.forget_places(&mut txn, |name| name.user.as_ref() == user && *name.tag == *tag) > 0, txn.commit())
        });
        self.wait_for(forgotten)
    }

    /// With its messages and bindings.
    pub fn delete_queue(&mut self, name: &str, only: DeleteIf) -> Result<Removed, Refusal> {
        let removed = self.edit(|edit| {
            let Some(queue) = edit.queue(name).cloned() else { return self.delete_absent(edit, Kind::Queues, name) };
            let permit = self.permit(Arc::clone(&queue))?;
            queue.check_not_locked(self.id)?;
            Ok(Removed {
                was_there: true,
                was_stored: queue.spec.is_stored(),
                messages: edit.delete_queue(&permit, only)?,
            })
        })?;
        Ok(self.wait_for(removed))
    }

    /// With its bindings.
    pub fn delete_exchange(&mut self, name: &str, only: DeleteIf) -> Result<Removed, Refusal> {
        not_default(name)?;
        let removed = self.edit(|edit| {
            let Some(exchange) = edit.exchange(name).cloned() else {
                return self.delete_absent(edit, Kind::Exchanges, name);
            };
            let was_stored = exchange.spec.durable;
            edit.delete_exchange(&self.permit(exchange)?, only)?;
            Ok(Removed { was_there: true, was_stored, messages: 0 })
        })?;
        Ok(self.wait_for(removed))
    }

    /// Removes a binding.
    pub fn unbind(&mut self, binding: &BindingSpec) -> Result<(), Refusal> {
        binding.check_not_default()?;
        let removed = self.edit(|edit| {
            let Some(destination) = edit.resource(binding.destination_kind(), &binding.destination) else {
                return self.probe_destination(edit, binding);
            };
            let source = edit.exchange(&binding.source).cloned();
            let right = UnbindRight::check(self.asker(), source.as_ref(), &destination).map_err(refuse::forbidden)?;
            if !right.overrides_exclusivity() {
                self.check_not_locked(&destination)?;
            }
            let name =
                source.map(|source| BindingName::new(&source, &destination, &binding.key, binding.arguments.clone()));
            if let Some(binding) = name.and_then(|name| edit.binding(&name).cloned()) {
                edit.unbind(&right, &binding);
            }
            Ok(())
        })?;
        self.wait_for(removed);
        Ok(())
    }

    /// Returns whether it was there.
    pub fn delete_policy(&mut self, name: &str) -> Result<bool, Refusal> {
        self.change_policy(name, |edit, _| Ok(edit.delete_policy(name)))
    }

    fn delete_absent(&self, edit: &mut Edit, kind: Kind, name: &str) -> Result<Removed, Refusal> {
        if edit.remembered(kind, name).is_none() {
            return self.probe::<op::Delete>(edit, kind, name).map(|()| Removed::default());
        }
        self.permit::<op::Delete, _>(edit.absent(kind, name))?;
        edit.forget_remembered(kind, name);
        Ok(Removed { was_there: true, was_stored: true, messages: 0 })
    }
}
