//! Which accounts a namespace's messages count in.

use std::sync::Arc;

use wardmq_message_store::Log;

use crate::account::{Account, Accounts, Tenant};
use crate::resource::QueueOrExchange;

/// The owners' accounts are listed by slot, so that a publish finds them without a lock.
pub(crate) struct Accounting {
    accounts: Arc<Accounts>,
    pub(crate) namespace: Arc<Account>,
    of_queues: Vec<Option<Arc<Account>>>,
    of_exchanges: Vec<Option<Arc<Account>>>,
}

impl Default for Accounting {
    fn default() -> Self {
        Self::new(&Arc::default(), "".into())
    }
}

impl Accounting {
    pub(crate) fn new(accounts: &Arc<Accounts>, namespace: Arc<str>) -> Self {
        let namespace = accounts.open(Tenant::Namespace(namespace));
        Self { accounts: Arc::clone(accounts), namespace, of_queues: Vec::new(), of_exchanges: Vec::new() }
    }

    #[inline]
    pub(crate) fn of_queue(&self, slot: u32) -> Option<&Arc<Account>> {
        self.of_queues.get(slot as usize)?.as_ref()
    }

    #[inline]
    pub(crate) fn of_exchange(&self, slot: u32) -> Option<&Arc<Account>> {
        self.of_exchanges.get(slot as usize)?.as_ref()
    }

    /// Counts all that a resource holds against its present owner.
    pub(super) fn assign(&mut self, resource: &QueueOrExchange) {
        let owner = self.accounts.open(Tenant::Subject(resource.controls().acl.load().owner().clone()));
        let count = |log: &Log| log.count_in([owner.held.clone(), self.namespace.held.clone()]);
        match resource {
            QueueOrExchange::Queue(queue) => queue.lanes.iter().chain(&queue.parked()).for_each(count),
            QueueOrExchange::Exchange(exchange) => exchange.delay.iter().map(|delay| &delay.log).for_each(count),
        }
        *self.place_of(resource) = Some(owner);
    }

    /// For a log that a queue gets later.
    pub(crate) fn count_with_queue(&self, slot: u32, log: &Log) {
        if let Some(owner) = self.of_queue(slot) {
            log.count_in([owner.held.clone(), self.namespace.held.clone()]);
        }
    }

    /// Its logs leave the sums when they are dropped.
    pub(super) fn forget(&mut self, resource: &QueueOrExchange) {
        *self.place_of(resource) = None;
    }

    fn place_of(&mut self, resource: &QueueOrExchange) -> &mut Option<Arc<Account>> {
        let (places, slot) = match resource {
            QueueOrExchange::Queue(queue) => (&mut self.of_queues, queue.slot as usize),
            QueueOrExchange::Exchange(exchange) => (&mut self.of_exchanges, exchange.slot as usize),
        };
        places.resize(places.len().max(slot + 1), None);
        &mut places[slot]
    }
}
