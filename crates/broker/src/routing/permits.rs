//! A connection's permits to publish, kept for as long as the revision stands.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use wardmq_access::{Access, Actor, Denied, Permit, Resource, op};

use crate::exchange::Exchange;
use crate::queue::Queue;

/// A full cache starts afresh. This also bounds how many deleted resources it can keep in memory.
const MAX_CACHED: usize = 4096;

type Cache<R> = HashMap<u64, Permit<op::Publish, Arc<R>>>;
type Decision<'a, R> = Result<&'a Permit<op::Publish, Arc<R>>, Denied>;

#[derive(Default)]
pub(super) struct Permits {
    revision: u64,
    queues: Cache<Queue>,
    exchanges: Cache<Exchange>,
}

impl Permits {
    pub(super) fn keep_only_for(&mut self, revision: u64) {
        if self.revision != revision {
            self.revision = revision;
            self.queues.clear();
            self.exchanges.clear();
        }
    }

    pub(super) fn queue(&mut self, access: &Access, actor: &Actor, queue: &Arc<Queue>) -> Decision<'_, Queue> {
        cached(&mut self.queues, queue.id, access, actor, queue)
    }

    pub(super) fn exchange(
        &mut self,
        access: &Access,
        actor: &Actor,
        exchange: &Arc<Exchange>,
    ) -> Decision<'_, Exchange> {
        cached(&mut self.exchanges, exchange.id, access, actor, exchange)
    }
}

fn cached<'a, R: Resource>(
    cache: &'a mut Cache<R>,
    id: u64,
    access: &Access,
    actor: &Actor,
    target: &Arc<R>,
) -> Decision<'a, R> {
    if cache.len() == MAX_CACHED && !cache.contains_key(&id) {
        cache.clear();
    }
    Ok(match cache.entry(id) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(place) => place.insert(access.check(actor, Arc::clone(target))?),
    })
}
