//! The keys that one queue or exchange has seen, oldest first, in memory and in a side log.
//!
//! A record is a key and then its expiry, a little-endian `u64`. It is appended in the transaction that stores its
//! message, and outlives a restart exactly if the message does.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use wardmq_access::Resource;
use wardmq_message_store::{Error, Log, RunBuilder, Store, Txn};

use super::{Deduplication, Sighting};
use crate::memory::{Charge, Memory};
use crate::side_log::{Role, SideLog};

/// A key's place in the ring, and at worst in the index.
const BYTES_PER_KEY: usize = size_of::<Sighting>() + 12;
const SMALLEST_ROOM: usize = 64;
/// So many keys are remembered however short memory is.
const ASSURED_ROOM: usize = 4096;
const READ_AT_ONCE: usize = 256 << 10;

/// Whose keys they are.
pub(crate) struct Holder<'a> {
    pub(crate) resource: &'a dyn Resource,
    pub(crate) id: u64,
    pub(crate) is_stored: bool,
}

/// Most resources never see a key.
#[derive(Default)]
pub(crate) struct KeyMemory(Option<Box<Keys>>);

#[derive(Default)]
struct Keys {
    log: Option<Log>,
    /// False after a start, until the first message with a key.
    is_loaded: bool,
    ring: VecDeque<Sighting>,
    /// The number of the oldest in the ring. Numbers wrap.
    first: u32,
    /// The number of each key's latest sighting.
    index: HashTable<u32>,
    hasher: RandomState,
    charge: Option<Charge>,
    has_warned: bool,
    duplicates: u64,
}

impl KeyMemory {
    pub(crate) fn stored_in(log: Option<Log>) -> Self {
        Self(log.map(|log| Box::new(Keys { log: Some(log), ..Keys::default() })))
    }

    pub(crate) fn into_log(self) -> Option<Log> {
        self.0?.log
    }

    /// How many messages were dropped since the broker started.
    pub(crate) fn duplicates(&self) -> u64 {
        self.0.as_ref().map_or(0, |keys| keys.duplicates)
    }

    pub(crate) fn count_duplicate(&mut self) {
        self.0.get_or_insert_default().duplicates += 1;
    }

    /// The first call after a start reads the disk, so the caller must hold no open [`Txn`].
    pub(crate) fn knows(&mut self, seen: &Sighting, now: u64, memory: &Memory, of: &dyn Resource) -> bool {
        let (keys, key) = (self.0.get_or_insert_default(), &seen.key);
        if !std::mem::replace(&mut keys.is_loaded, true)
            && let Err(error) = keys.load(memory, of)
        {
            let (namespace, name) = (of.namespace(), of.name());
            tracing::error!(?namespace, ?name, %error, "cannot read deduplication keys, so duplicates may pass");
        }
        let Keys { ring, first, index, hasher, .. } = &**keys;
        let at = |number: &u32| &ring[number.wrapping_sub(*first) as usize];
        index
            .find(hasher.hash_one(key), |number| at(number).key == *key)
            .is_some_and(|found| at(found).covers(seen, now))
    }

    /// `fresh` are keys that it does not [know](Self::knows), each with whether its message outlives a restart.
    pub(crate) fn remember(
        &mut self,
        txn: &mut Txn,
        (store, memory, now): (&Store, &Memory, u64),
        holder: &Holder,
        rule: &Deduplication,
        fresh: &[(Sighting, bool)],
    ) {
        let keys = self.0.get_or_insert_default();
        let create = || SideLog { of: holder.id, role: Role::Keys }.create(txn, holder.is_stored);
        let (log, mut records) = (keys.log.get_or_insert_with(create).clone(), RunBuilder::default());
        for alike in fresh.chunk_by(|a, b| a.1 == b.1) {
            for (Sighting { key, expires_at }, _) in alike {
                records.push(0, |out| out.extend(key.iter().chain(&expires_at.to_le_bytes())));
            }
            txn.append(&log, &records.finish(store), alike[0].1);
        }
        while keys.ring.front().is_some_and(|oldest| oldest.expires_at <= now) {
            keys.forget_oldest();
        }
        let room = keys.make_room((keys.ring.len() + fresh.len()).min(rule.size), rule.size, memory, holder.resource);
        for (sighting, _) in fresh {
            while keys.ring.len() >= room {
                keys.forget_oldest();
            }
            keys.push(*sighting);
        }
        txn.remove_front(&log, log.ready().saturating_sub(keys.ring.len() as u64), 0);
    }

    /// Once deduplication is turned off.
    pub(crate) fn forget_all(&mut self, store: &Store) {
        if let Some(keys) = &mut self.0 {
            keys.log.iter().for_each(|log| _ = store.begin().purge(log));
            **keys = Keys { log: keys.log.take(), duplicates: keys.duplicates, ..Keys::default() };
        }
    }
}

impl Keys {
    fn load(&mut self, memory: &Memory, of: &dyn Resource) -> Result<(), Error> {
        let Some(log) = self.log.clone() else { return Ok(()) };
        self.ring.reserve_exact(log.ready() as usize);
        self.charge =
            Some(memory.charge(of.acl().as_ref().map(|acl| acl.owner()), self.ring.capacity() * BYTES_PER_KEY));
        let mut next = 0;
        while let Some(read) = log.browse(next..u64::MAX, u32::MAX, READ_AT_ONCE)? {
            next = read.first + u64::from(read.run.count());
            for (key, expiry) in read.run.records().filter_map(<[u8]>::split_first_chunk) {
                self.push(Sighting { key: *key, expires_at: expiry.try_into().map_or(0, u64::from_le_bytes) });
            }
        }
        Ok(())
    }

    /// Grows to hold `wanted` keys if the owner may have the memory, and returns how many it can hold.
    fn make_room(&mut self, wanted: usize, most: usize, memory: &Memory, of: &dyn Resource) -> usize {
        let held = self.ring.capacity();
        if wanted > held || self.charge.is_none() {
            let (acl, room) = (of.acl(), wanted.next_power_of_two().max(SMALLEST_ROOM).min(most).max(held));
            let owner = acl.as_ref().map(|acl| acl.owner());
            let may_grow = memory.has_room_for(owner, (room - held) * BYTES_PER_KEY);
            let room = if may_grow { room } else { room.min(held.max(ASSURED_ROOM)) };
            if room < wanted && !std::mem::replace(&mut self.has_warned, true) {
                let (namespace, name) = (of.namespace(), of.name());
                tracing::warn!(?namespace, ?name, keys = room, "low on memory: deduplication remembers fewer keys");
            }
            self.ring.reserve_exact(room - self.ring.len());
            self.charge = Some(memory.charge(owner, room * BYTES_PER_KEY));
        }
        self.ring.capacity().min(most)
    }

    fn push(&mut self, sighting: Sighting) {
        let Self { ring, first, index, hasher, .. } = self;
        let number = first.wrapping_add(ring.len() as u32);
        ring.push_back(sighting);
        let key_of = |number: &u32| ring[number.wrapping_sub(*first) as usize].key;
        let (hash, rehash) = (hasher.hash_one(sighting.key), |number: &u32| hasher.hash_one(key_of(number)));
        index.entry(hash, |other| key_of(other) == sighting.key, rehash).insert(number);
    }

    fn forget_oldest(&mut self) {
        let Some(oldest) = self.ring.pop_front() else { return };
        if let Ok(entry) = self.index.find_entry(self.hasher.hash_one(oldest.key), |&number| number == self.first) {
            entry.remove();
        }
        self.first = self.first.wrapping_add(1);
    }
}
