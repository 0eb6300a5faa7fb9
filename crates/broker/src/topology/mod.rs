//! The queues, exchanges and bindings of one namespace, in memory.

mod accounting;
mod capacity;
mod remembered;

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use slab::Slab;
use wardmq_access::{Acl, Kind, SubjectId};
use wardmq_message_store::{Log, Lsn};
use wardmq_protocol::Refusal;

pub(crate) use self::accounting::Accounting;
pub(crate) use self::capacity::Load;
pub(crate) use self::remembered::{Remembered, Spec};
use crate::arguments::Arguments;
use crate::binding::{Binding, BindingName};
use crate::controls::Controls;
use crate::dedup::{Deduplication, KeyMemory};
use crate::exchange::{Delay, Exchange, ExchangeOptions};
use crate::matching::{Routing, RoutingTable};
use crate::memory::Charge;
use crate::meter::{InflowMeter, Meters, StripedMeters};
use crate::parameter::Parameter;
use crate::policy::ResourcePolicy;
use crate::queue::{Lanes, Queue, QueueConfig, QueueSpec, State};
use crate::quota::Tally;
use crate::resource::QueueOrExchange;
use crate::sparse::shrink_if_sparse;
use crate::stirring::{Listed, Stirred};

#[derive(Default)]
pub(crate) struct Topology {
    pub(crate) namespace: Arc<str>,
    /// The flows through all its queues.
    pub(crate) meters: StripedMeters,
    /// What is published to the default exchange.
    pub(crate) default_inflow: InflowMeter,
    pub(crate) stirred_queues: Arc<Stirred>,
    pub(crate) stirred_exchanges: Stirred,
    /// Covers every stored change so far. A declare that finds its work done waits for this.
    pub(crate) stored_at: Lsn,
    pub(crate) accounting: Accounting,
    queues: Slab<Arc<Queue>>,
    queue_slots: HashMap<Arc<str>, u32>,
    exchanges: Slab<(Arc<Exchange>, RoutingTable<Arc<Binding>>)>,
    exchange_slots: HashMap<Arc<str>, u32>,
    bindings: HashMap<BindingName, Arc<Binding>>,
    outgoing: BindingIndex,
    incoming: BindingIndex,
    /// All but the built-in exchanges.
    load: Load,
    /// What each part counts against its maker, by id.
    pub(crate) charges: BTreeMap<u64, Charge>,
    /// How many resources name each subject as owner or grantee.
    holders: Tally,
    /// The highest priority first, and then by name.
    policies: Vec<Arc<ResourcePolicy>>,
    /// In the same order.
    operator_policies: Vec<Arc<ResourcePolicy>>,
    /// By component and name.
    pub(crate) parameters: BTreeMap<(String, String), Arc<Parameter>>,
    remembered: HashMap<Kind, HashMap<Arc<str>, Remembered>>,
}

/// By the id of one end, then by the binding's own.
type BindingIndex = BTreeMap<(u64, u64), Arc<Binding>>;

fn at_end(index: &BindingIndex, id: u64) -> impl Iterator<Item = &Arc<Binding>> {
    index.range((id, 0)..=(id, u64::MAX)).map(|(_, binding)| binding)
}

pub(crate) struct NewQueue<'a> {
    pub(crate) id: u64,
    pub(crate) name: &'a str,
    pub(crate) spec: QueueSpec,
    pub(crate) config: QueueConfig,
    pub(crate) creator: Option<SubjectId>,
    pub(crate) controls: Controls,
    pub(crate) lanes: Lanes,
    pub(crate) state: State,
}

pub(crate) struct NewExchange<'a> {
    pub(crate) id: u64,
    pub(crate) name: &'a str,
    pub(crate) spec: ExchangeOptions,
    pub(crate) routing: Routing,
    pub(crate) controls: Controls,
    pub(crate) delay: Option<Log>,
    pub(crate) deduplication: Option<Arc<Deduplication>>,
    pub(crate) keys: KeyMemory,
}

impl Topology {
    pub(crate) fn new(namespace: Arc<str>) -> Self {
        Self { namespace, ..Self::default() }
    }

    pub(crate) fn queue(&self, name: &str) -> Option<&Arc<Queue>> {
        self.queue_slots.get(name).map(|&slot| self.queue_at(slot))
    }

    /// Names are UTF-8, so other bytes name nothing.
    pub(crate) fn queue_by_key(&self, key: &[u8]) -> Option<&Arc<Queue>> {
        self.queue(str::from_utf8(key).ok()?)
    }

    pub(crate) fn exchange(&self, name: &str) -> Option<&Arc<Exchange>> {
        self.exchange_slots.get(name).map(|&slot| self.exchange_at(slot).0)
    }

    pub(crate) fn resource(&self, kind: Kind, name: &str) -> Option<QueueOrExchange> {
        match kind {
            Kind::Queues => self.queue(name).cloned().map(QueueOrExchange::Queue),
            Kind::Exchanges => self.exchange(name).cloned().map(QueueOrExchange::Exchange),
            _ => None,
        }
    }

    /// `slot` must have been read under this same hold of the lock.
    pub(crate) fn queue_at(&self, slot: u32) -> &Arc<Queue> {
        &self.queues[slot as usize]
    }

    pub(crate) fn exchange_at(&self, slot: u32) -> (&Arc<Exchange>, &RoutingTable<Arc<Binding>>) {
        let (exchange, table) = &self.exchanges[slot as usize];
        (exchange, table)
    }

    /// What is in a slot that was noted earlier.
    pub(crate) fn queue_in(&self, slot: u32) -> Option<QueueOrExchange> {
        self.queues.get(slot as usize).cloned().map(QueueOrExchange::Queue)
    }

    pub(crate) fn exchange_in(&self, slot: u32) -> Option<QueueOrExchange> {
        self.exchanges.get(slot as usize).map(|(exchange, _)| QueueOrExchange::Exchange(Arc::clone(exchange)))
    }

    pub(crate) fn has_queue(&self, queue: &Queue) -> bool {
        self.queues.get(queue.slot as usize).is_some_and(|present| present.id == queue.id)
    }

    pub(crate) fn has_exchange(&self, exchange: &Exchange) -> bool {
        self.exchange(&exchange.name).is_some_and(|present| present.id == exchange.id)
    }

    pub(crate) fn queues(&self) -> impl ExactSizeIterator<Item = &Arc<Queue>> {
        self.queues.iter().map(|(_, queue)| queue)
    }

    pub(crate) fn exchanges(&self) -> impl Iterator<Item = &Arc<Exchange>> {
        self.exchanges.iter().map(|(_, (exchange, _))| exchange)
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = QueueOrExchange> {
        self.queues()
            .cloned()
            .map(QueueOrExchange::Queue)
            .chain(self.exchanges().cloned().map(QueueOrExchange::Exchange))
    }

    pub(crate) fn binding(&self, name: &BindingName) -> Option<&Arc<Binding>> {
        self.bindings.get(name)
    }

    pub(crate) fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.outgoing.values()
    }

    pub(crate) fn bindings_from(&self, exchange: &Exchange) -> impl Iterator<Item = &Arc<Binding>> {
        at_end(&self.outgoing, exchange.id)
    }

    pub(crate) fn bindings_to(&self, destination: &QueueOrExchange) -> impl Iterator<Item = &Arc<Binding>> {
        at_end(&self.incoming, destination.id())
    }

    pub(crate) fn policies(&self) -> &[Arc<ResourcePolicy>] {
        &self.policies
    }

    pub(crate) fn policy(&self, name: &str) -> Option<&Arc<ResourcePolicy>> {
        self.policies.iter().find(|policy| policy.spec.name == name)
    }

    pub(crate) fn insert_policy(&mut self, policy: Arc<ResourcePolicy>) {
        let comes_before = |other: &Arc<ResourcePolicy>| {
            (policy.spec.priority, &other.spec.name) < (other.spec.priority, &policy.spec.name)
        };
        let all = if policy.spec.is_operator { &mut self.operator_policies } else { &mut self.policies };
        all.insert(all.partition_point(comes_before), policy);
    }

    pub(crate) fn operator_policies(&self) -> &[Arc<ResourcePolicy>] {
        &self.operator_policies
    }

    pub(crate) fn remove_operator_policy(&mut self, name: &str) -> Option<Arc<ResourcePolicy>> {
        let index = self.operator_policies.iter().position(|policy| policy.spec.name == name)?;
        Some(self.operator_policies.remove(index))
    }

    pub(crate) fn parameter(&self, component: &str, name: &str) -> Option<&Arc<Parameter>> {
        self.parameters.get(&(component.to_owned(), name.to_owned()))
    }

    pub(crate) fn insert_parameter(&mut self, parameter: Arc<Parameter>) -> Option<Arc<Parameter>> {
        self.parameters.insert((parameter.spec.component.clone(), parameter.spec.name.clone()), parameter)
    }

    pub(crate) fn load(&self) -> Load {
        self.load
    }

    /// Its source must still be in the topology.
    pub(crate) fn load_of_binding(&self, binding: &Binding) -> Load {
        let is_topic = self.exchange_at(binding.source.slot).1.is_topic();
        Load::of_binding(&binding.name.key, &binding.name.arguments, is_topic)
    }

    pub(crate) fn is_held_by(&self, subject: &SubjectId) -> bool {
        self.holders.has(subject)
    }

    fn count_holders(&self, acl: &Acl) {
        acl.subjects().for_each(|subject| _ = self.holders.take(subject, None));
    }

    fn discount_holders(&self, acl: &Acl) {
        acl.subjects().for_each(|subject| self.holders.give_back(subject));
    }

    pub(crate) fn insert_queue(&mut self, new: NewQueue) -> Arc<Queue> {
        self.count_holders(&new.controls.acl.load());
        if new.config.counts_deliveries() {
            new.lanes.iter().for_each(Log::count_returns);
        }
        let (entry, declared) = (self.queues.vacant_entry(), Arc::new(new.config));
        let queue = Arc::new(Queue {
            id: new.id,
            slot: entry.key() as u32,
            name: new.name.into(),
            namespace: Arc::clone(&self.namespace),
            spec: new.spec,
            config: ArcSwap::new(Arc::clone(&declared)),
            declared,
            unacked: 0.into(),
            meters: Meters::default(),
            creator: new.creator,
            controls: new.controls,
            namespace_meters: self.meters.stripe_for(entry.key()),
            listed: Listed::default(),
            stirred: Arc::clone(&self.stirred_queues),
            lanes: new.lanes,
            state: Mutex::new(new.state),
        });
        queue.stir();
        self.queue_slots.insert(Arc::clone(&queue.name), queue.slot);
        self.load += Load::of(&QueueOrExchange::Queue(Arc::clone(&queue)));
        self.accounting.assign(&QueueOrExchange::Queue(Arc::clone(&queue)));
        Arc::clone(entry.insert(queue))
    }

    pub(crate) fn insert_exchange(&mut self, new: NewExchange) -> Arc<Exchange> {
        self.count_holders(&new.controls.acl.load());
        let entry = self.exchanges.vacant_entry();
        let exchange = Arc::new(Exchange {
            id: new.id,
            slot: entry.key() as u32,
            name: new.name.into(),
            namespace: Arc::clone(&self.namespace),
            spec: new.spec,
            controls: new.controls,
            delay: new.delay.map(|log| Delay { log, due: Mutex::default() }),
            deduplicates: new.deduplication.is_some().into(),
            deduplication: new.deduplication.into(),
            keys: Mutex::new(new.keys),
            inflow: InflowMeter::default(),
            listed: Listed::default(),
        });
        self.exchange_slots.insert(Arc::clone(&exchange.name), exchange.slot);
        self.load += Load::of(&QueueOrExchange::Exchange(Arc::clone(&exchange)));
        self.accounting.assign(&QueueOrExchange::Exchange(Arc::clone(&exchange)));
        entry.insert((Arc::clone(&exchange), RoutingTable::new(new.routing)));
        exchange
    }

    pub(crate) fn insert_binding(&mut self, binding: &Arc<Binding>) -> Result<(), Refusal> {
        let arguments = Arguments { table: &binding.name.arguments, of: &binding.source };
        let table = &mut self.exchanges[binding.source.slot as usize].1;
        table.insert(binding.id, &binding.name.key, &arguments, Arc::clone(binding))?;
        self.load += self.load_of_binding(binding);
        self.bindings.insert(binding.name.clone(), Arc::clone(binding));
        self.outgoing.insert((binding.name.source, binding.id), Arc::clone(binding));
        self.incoming.insert((binding.name.destination, binding.id), Arc::clone(binding));
        Ok(())
    }

    pub(crate) fn remove_binding(&mut self, binding: &Binding) {
        self.load -= self.load_of_binding(binding);
        self.charges.remove(&binding.id);
        self.bindings.remove(&binding.name);
        shrink_if_sparse(&mut self.bindings);
        self.outgoing.remove(&(binding.name.source, binding.id));
        self.incoming.remove(&(binding.name.destination, binding.id));
        self.exchanges[binding.source.slot as usize].1.remove(binding.id, &binding.name.key);
    }

    /// Returns the bindings that went with it.
    pub(crate) fn remove(&mut self, resource: &QueueOrExchange) -> Vec<Arc<Binding>> {
        let mut bindings: Vec<_> = at_end(&self.outgoing, resource.id()).cloned().collect();
        bindings.extend(self.bindings_to(resource).filter(|binding| binding.source.id != resource.id()).cloned());
        bindings.iter().for_each(|binding| self.remove_binding(binding));
        self.discount_holders(&resource.controls().acl.load());
        self.accounting.forget(resource);
        self.load -= Load::of(resource);
        self.charges.remove(&resource.id());
        match resource {
            QueueOrExchange::Queue(queue) => {
                self.queues.remove(queue.slot as usize);
                self.stirred_queues.add(queue.slot);
                self.queue_slots.remove(&queue.name);
                if shrink_if_sparse(&mut self.queue_slots) {
                    self.queues.shrink_to_fit();
                }
            }
            QueueOrExchange::Exchange(exchange) => {
                self.exchanges.remove(exchange.slot as usize);
                self.stirred_exchanges.add(exchange.slot);
                self.exchange_slots.remove(&exchange.name);
                if shrink_if_sparse(&mut self.exchange_slots) {
                    self.exchanges.shrink_to_fit();
                }
            }
        }
        bindings
    }

    pub(crate) fn remove_policy(&mut self, name: &str) -> Option<Arc<ResourcePolicy>> {
        let index = self.policies.iter().position(|policy| policy.spec.name == name)?;
        Some(self.policies.remove(index))
    }

    pub(crate) fn replace_acl(&mut self, resource: &QueueOrExchange, acl: Acl) {
        self.count_holders(&acl);
        self.discount_holders(&resource.controls().acl.swap(Arc::new(acl)));
        self.accounting.assign(resource);
    }
}
