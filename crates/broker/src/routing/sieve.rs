//! Finding the duplicates in a batch, and remembering the keys of the rest in the transaction that stores them.
//!
//! The key memories of exchanges are locked after the batch's queues, by slot.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::MutexGuard;
use wardmq_message_store::Txn;
use wardmq_protocol::Properties;

use super::router::{Destination, Router};
use crate::dedup::{Deduplication, Holder, Key, KeyMemory, Sighting};
use crate::exchange::Exchange;
use crate::message::{Envelope, Routable};
use crate::queue::Locked;

pub(super) struct Sieve<'a> {
    router: Router<'a>,
    now: u64,
    exchanges: Vec<(&'a Exchange, MutexGuard<'a, KeyMemory>)>,
    /// The keys of the last message that was sifted, where they are new.
    candidates: Vec<(Destination, Sighting)>,
    /// The keys to remember, each with whether it outlives a restart.
    fresh: BTreeMap<Destination, Vec<(Sighting, bool)>>,
    in_batch: HashMap<(Destination, Key), Sighting>,
    /// Where each duplicate was found.
    duplicates: Vec<Destination>,
}

impl<'a> Sieve<'a> {
    pub(super) fn new(router: Router<'a>, destinations: &[Destination], now: u64) -> Self {
        let mut slots: Vec<_> = destinations.iter().filter_map(|destination| destination.key_memory()).collect();
        slots.sort_unstable();
        slots.dedup();
        let exchanges = slots.into_iter().map(|slot| &**router.topology.exchange_at(slot).0);
        let exchanges = exchanges.map(|exchange| (exchange, exchange.keys.lock())).collect();
        let (candidates, fresh, in_batch, duplicates) = Default::default();
        Self { router, now, exchanges, candidates, fresh, in_batch, duplicates }
    }

    /// The rule and the memory of a place that deduplicates.
    fn at<'s>(
        &'s mut self,
        place: Destination,
        queues: &'s mut [Locked],
    ) -> Option<(Arc<Deduplication>, &'s mut KeyMemory, Holder<'s>)> {
        match place {
            Destination::Queue(slot) => {
                let locked = &mut queues[queues.partition_point(|locked| locked.queue.slot < slot)];
                let (queue, rule) = (locked.queue, locked.config.deduplication.clone()?);
                Some((rule, locked.keys(), Holder { resource: queue, id: queue.id, is_stored: queue.spec.is_stored() }))
            }
            Destination::Keys(slot) => {
                let position = self.exchanges.partition_point(|(exchange, _)| exchange.slot < slot);
                let (exchange, keys) = &mut self.exchanges[position];
                let holder = Holder { resource: *exchange, id: exchange.id, is_stored: exchange.spec.durable };
                Some((exchange.deduplication.load_full()?, keys, holder))
            }
            _ => None,
        }
    }

    /// Leaves in `places` those for which the message is no duplicate. Its way began at the exchange `start`, if not
    /// at the one that it names. [`Self::accept`] has to follow.
    pub(super) fn sift(
        &mut self,
        record: &[u8],
        start: Option<u32>,
        places: &mut Vec<Destination>,
        queues: &mut [Locked],
    ) {
        self.candidates.clear();
        let Some(message) = Envelope::decode(record) else { return };
        let Ok(properties) = Properties::parse(message.properties) else { return };
        let closed: Vec<_> = places
            .iter()
            .filter_map(|&place| place.key_memory().filter(|_| self.is_duplicate(place, &properties, queues)))
            .collect();
        if !closed.is_empty() {
            let routable = Routable { keys: &message.keys(&properties), properties: &properties };
            let open = self.router.walk_around(start, message.exchange, &routable, &closed);
            places.retain(|place| open.binary_search(place).is_ok());
            self.candidates.retain(|(place, _)| open.binary_search(place).is_ok());
        }
        places
            .retain(|&place| !matches!(place, Destination::Queue(_)) || !self.is_duplicate(place, &properties, queues));
    }

    fn is_duplicate(&mut self, place: Destination, properties: &Properties, queues: &mut [Locked]) -> bool {
        let (now, Router { services, topology, .. }) = (self.now, self.router);
        let keeps_all = matches!(place, Destination::Queue(slot) if topology.queue_at(slot).declared.keeps_all());
        let Some((rule, keys, holder)) = self.at(place, queues) else { return false };
        let Some(sighting) = rule.sighting(properties, keeps_all || properties.is_persistent(), now) else {
            return false;
        };
        let is_known = keys.knows(&sighting, now, &services.memory, holder.resource)
            || self.in_batch.get(&(place, sighting.key)).is_some_and(|earlier| earlier.covers(&sighting, now));
        if is_known {
            self.duplicates.push(place)
        } else {
            self.candidates.push((place, sighting))
        }
        is_known
    }

    /// `outlives_restart` is `None` where the last message was refused, so that it passes when it is sent again.
    pub(super) fn accept(&mut self, outlives_restart: impl Fn(Destination) -> Option<bool>) {
        for (place, sighting) in self.candidates.drain(..) {
            if let Some(is_kept) = outlives_restart(place) {
                self.in_batch.insert((place, sighting.key), sighting);
                self.fresh.entry(place).or_default().push((sighting, is_kept));
            }
        }
    }

    /// Returns whether there was a duplicate. Its locks must be held until the transaction has ended.
    pub(super) fn remember(&mut self, txn: &mut Txn, queues: &mut [Locked]) -> bool {
        let (Router { services, namespace, .. }, now) = (self.router, self.now);
        for (place, fresh) in std::mem::take(&mut self.fresh) {
            if let Some((rule, keys, holder)) = self.at(place, queues) {
                keys.remember(txn, (&services.store, &services.memory, now), &holder, &rule, &fresh);
            }
        }
        let duplicates = std::mem::take(&mut self.duplicates);
        for &place in &duplicates {
            self.at(place, queues).into_iter().for_each(|(_, keys, _)| keys.count_duplicate());
        }
        namespace.duplicates.fetch_add(duplicates.len() as u64, Relaxed);
        !duplicates.is_empty()
    }
}
