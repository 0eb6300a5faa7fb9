//! Deleting resources, with all that goes with them: bindings, messages, and auto-delete exchanges left unused.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use wardmq_access::{Permit, op};
use wardmq_protocol::Refusal;

use super::{Change, Edit};
use crate::activity::Event;
use crate::binding::{Binding, UnbindRight};
use crate::controls::Reach;
use crate::exchange::Exchange;
use crate::observer::RouteInfo;
use crate::queue::{Locked, Queue, Remains};
use crate::refuse::describe;
use crate::resource::QueueOrExchange;
use crate::side_log::SideLog;
use crate::topology::Remembered;
use crate::{catalog, refuse, route};

/// The conditions that a client can put on a delete.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeleteIf {
    /// Only if it has no consumers, or no bindings from it.
    pub unused: bool,
    /// Only if no message waits in the queue.
    pub empty: bool,
    /// Only if no message is lost, not even one that is unacknowledged or delayed.
    pub lossless: bool,
}

impl Edit<'_> {
    /// Returns how many messages were ready.
    pub(crate) fn delete_queue(
        &mut self,
        permit: &Permit<op::Delete, Arc<Queue>>,
        only: DeleteIf,
    ) -> Result<u64, Refusal> {
        let queue = permit.target();
        let mut outcome = Ok(0);
        self.remove_queue_if(queue, |locked| {
            outcome = if only.unused && locked.consumer_count() > 0 {
                Err(refuse::precondition(format_args!("{} in use", describe(queue))))
            } else if only.empty && locked.waiting() > 0 || only.lossless && locked.waiting() + queue.unacked() > 0 {
                Err(refuse::precondition(format_args!("{} not empty", describe(queue))))
            } else {
                Ok(queue.ready())
            };
            outcome.is_ok()
        });
        outcome
    }

    /// For the broker's own deletions, which the queue's declaration asked for. `is_due` runs under the queue's lock.
    pub(crate) fn delete_queue_if(&mut self, queue: &Arc<Queue>, is_due: impl FnOnce(&mut Locked) -> bool) {
        if self.remove_queue_if(queue, is_due) {
            self.remember_if_shared(&QueueOrExchange::Queue(Arc::clone(queue)));
        }
    }

    fn remember_if_shared(&mut self, gone: &QueueOrExchange) {
        if let Some(kept) = Remembered::of(gone) {
            self.remember(kept);
        }
    }

    fn remove_queue_if(&mut self, queue: &Arc<Queue>, is_due: impl FnOnce(&mut Locked) -> bool) -> bool {
        let mut locked = queue.lock(&self.services.store, self.services.clock.now());
        if locked.is_deleted() || !is_due(&mut locked) {
            return false;
        }
        let Remains { logs, keys } = locked.delete();
        self.changes.extend(logs.into_iter().map(Change::DropLog).chain(keys.into_iter().map(Change::Delete)));
        drop(locked);
        self.namespace.reply_promises.note_revocations(&queue.name, queue.controls.acl.load_full());
        self.services.timers.disarm(queue.id);
        self.services.activity.count(Event::QueueDeleted);
        if let Some(creator) = &queue.creator {
            self.services.queue_counts.give_back(creator);
        }
        if queue.spec.is_stored() {
            self.changes.push(Change::Delete(catalog::parked_key(queue.id)));
        }
        let sources = self.forget(&QueueOrExchange::Queue(Arc::clone(queue)));
        self.delete_if_left_unused(sources);
        true
    }

    pub(crate) fn delete_exchange(
        &mut self,
        permit: &Permit<op::Delete, Arc<Exchange>>,
        only: DeleteIf,
    ) -> Result<(), Refusal> {
        let exchange = permit.target();
        if exchange.is_built_in() {
            return Err(refuse::forbidden(format_args!("deletion of system {} not allowed", describe(exchange))));
        }
        if only.unused && self.bindings_from(exchange).next().is_some() {
            return Err(refuse::precondition(format_args!("{} in use", describe(exchange))));
        }
        if only.lossless && exchange.holds_messages() {
            return Err(refuse::precondition(format_args!("{} not empty", describe(exchange))));
        }
        let sources = self.remove_exchange(exchange);
        self.delete_if_left_unused(sources);
        Ok(())
    }

    pub(crate) fn unbind(&mut self, _right: &UnbindRight, binding: &Binding) {
        self.remove_binding(binding);
        self.unstore_binding(binding);
        self.delete_if_left_unused(vec![Arc::clone(&binding.source)]);
    }

    /// For an exclusive queue that is about to go. Returns how many of its bindings went, which is at most `most`.
    pub(crate) fn unbind_some(&mut self, queue: &Arc<Queue>, most: usize) -> usize {
        let queue = QueueOrExchange::Queue(Arc::clone(queue));
        let bindings: Vec<_> = self.bindings_to(&queue).take(most).cloned().collect();
        bindings.iter().for_each(|binding| self.remove_binding(binding));
        self.delete_if_left_unused(bindings.iter().map(|binding| Arc::clone(&binding.source)).collect());
        bindings.len()
    }

    pub(crate) fn delete_everything(&mut self) {
        for queue in self.queues().cloned().collect::<Vec<_>>() {
            self.remove_queue_if(&queue, |_| true);
        }
        for exchange in self.exchanges().cloned().collect::<Vec<_>>() {
            self.remove_exchange(&exchange);
        }
        while let Some(name) = self.policies().last().map(|policy| policy.spec.name.clone()) {
            self.delete_policy(&name);
        }
        while let Some(name) = self.operator_policies().last().map(|policy| policy.spec.name.clone()) {
            self.delete_operator_policy(&name);
        }
        while let Some(parameter) = self.parameters.values().next().cloned() {
            self.delete_parameter(&parameter);
        }
        for kept in self.all_remembered().cloned().collect::<Vec<_>>() {
            self.forget_remembered(kept.spec.kind(), &kept.name);
        }
    }

    /// Returns the exchanges that lost a binding to it.
    fn remove_exchange(&mut self, exchange: &Arc<Exchange>) -> Vec<Arc<Exchange>> {
        let sources = self.forget(&QueueOrExchange::Exchange(Arc::clone(exchange)));
        if let Some(delay) = &exchange.delay {
            self.services.timers.disarm(exchange.id);
            self.changes.push(Change::DropLog(delay.log.clone()));
        }
        if let Some(log) = std::mem::take(&mut *exchange.keys.lock()).into_log() {
            self.changes.extend(log.is_durable().then(|| Change::Delete(SideLog::key(log.id()))));
            self.changes.push(Change::DropLog(log));
        }
        sources
    }

    /// Removes its entry, its holders and its bindings, and returns the exchanges that lost a binding to it.
    fn forget(&mut self, resource: &QueueOrExchange) -> Vec<Arc<Exchange>> {
        if resource.is_stored() {
            self.changes.push(Change::Delete(catalog::resource_key(resource)));
        } else if Remembered::of(resource).is_some() {
            self.changes.push(Change::Delete(catalog::remembered_key(resource.id())));
        }
        let bindings = self.remove(resource);
        bindings.iter().for_each(|binding| self.unstore_binding(binding));
        bindings.iter().map(|binding| Arc::clone(&binding.source)).filter(|source| source.id != resource.id()).collect()
    }

    /// With fewer bindings, the routing of what is parked may take few enough steps.
    fn unstore_binding(&mut self, binding: &Binding) {
        self.review_if_letters_wait();
        // The review that would have reported it will not find it.
        if binding.was_suspended.load(SeqCst) && binding.was_live.swap(false, SeqCst) {
            let info = binding.info(&self.services.access, self.namespace.revision());
            route::report(self.services, &RouteInfo { reach: Reach::Nothing, ..info });
        }
        if binding.is_stored() {
            self.changes.push(Change::Delete(catalog::binding_key(binding.id)));
        }
    }

    fn delete_if_left_unused(&mut self, mut exchanges: Vec<Arc<Exchange>>) {
        while let Some(exchange) = exchanges.pop() {
            let is_present = self.has_exchange(&exchange);
            if exchange.spec.auto_delete && is_present && self.bindings_from(&exchange).next().is_none() {
                exchanges.extend(self.remove_exchange(&exchange));
                self.remember_if_shared(&QueueOrExchange::Exchange(exchange));
            }
        }
    }
}
