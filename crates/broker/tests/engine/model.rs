//! What the broker should do, in the plainest terms.
//!
//! The exchange `in` feeds a few queues, which all dead-letter into the queue `dead`. Odd queues have a message TTL.

use std::collections::{BTreeMap, BTreeSet};

/// The clock moves in tens, so no message is ever at its very last millisecond.
pub(crate) const TTL_MS: u64 = 105;
pub(crate) const PREFETCH: u16 = 2;

pub(crate) type Queue = u64;
pub(crate) type Key = &'static str;

/// One message in one queue. They sort as the queue holds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub queue: Queue,
    pub published_at: u64,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Ready,
    /// A consumer holds it.
    Delivered,
    /// It was taken by a get.
    Fetched,
    /// It is a dead letter, and its route is suspended.
    Waiting,
    /// It is in `dead`.
    Dead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Right {
    /// The grant on `in` that the bindings need.
    Bind,
    /// The scope that the dead-letter routes need.
    DeadLetter,
    /// The scope that consumers and gets need.
    Consume,
}

/// Something that a restart keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fact {
    Queue(Queue),
    Binding(Queue, Key),
    BindGrant,
    Exists(Entry),
    Dead(Entry),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Model {
    pub queues: BTreeSet<Queue>,
    pub bindings: BTreeSet<(Queue, Key)>,
    pub consumers: BTreeSet<Queue>,
    pub revoked: BTreeSet<Right>,
    pub entries: BTreeMap<Entry, Place>,
}

pub(crate) fn has_ttl(queue: Queue) -> bool {
    queue % 2 == 1
}

impl Model {
    pub(crate) fn has(&self, right: Right) -> bool {
        !self.revoked.contains(&right)
    }

    pub(crate) fn at(&self, queue: Queue, place: Place) -> impl Iterator<Item = Entry> {
        self.entries.iter().filter(move |(entry, at)| entry.queue == queue && **at == place).map(|(entry, _)| *entry)
    }

    pub(crate) fn count(&self, place: Place) -> u64 {
        self.entries.values().filter(|at| **at == place).count() as u64
    }

    pub(crate) fn route(&self, key: Key) -> Vec<Queue> {
        let live = self.bindings.iter().filter(|binding| binding.1 == key && self.has(Right::Bind));
        live.map(|binding| binding.0).collect()
    }

    pub(crate) fn suspended_routes(&self) -> usize {
        let unless = |right, routes| if self.has(right) { 0 } else { routes };
        unless(Right::Bind, self.bindings.len()) + unless(Right::DeadLetter, self.queues.len())
    }

    /// Consumers end, and what was held is ready again.
    pub(crate) fn disconnect(&mut self) {
        self.consumers.clear();
        self.move_all(Place::Ready, |_, at| matches!(at, Place::Delivered | Place::Fetched));
    }

    /// Returns how many expired.
    pub(crate) fn expire(&mut self, now: u64) -> usize {
        let is_due = |entry: &Entry| has_ttl(entry.queue) && entry.published_at + TTL_MS < now;
        self.move_all(Place::Waiting, |entry, at| at == Place::Ready && is_due(entry))
    }

    /// Returns how many arrived in `dead`.
    pub(crate) fn send_dead_letters(&mut self) -> usize {
        let is_live = self.has(Right::DeadLetter);
        self.move_all(Place::Dead, |_, at| at == Place::Waiting && is_live)
    }

    /// Fills each consumer's prefetch.
    pub(crate) fn deliver(&mut self) -> Vec<Entry> {
        let room = |queue| usize::from(PREFETCH) - self.at(queue, Place::Delivered).count();
        let next: Vec<_> =
            self.consumers.iter().flat_map(|&queue| self.at(queue, Place::Ready).take(room(queue))).collect();
        self.move_all(Place::Delivered, |entry, _| next.contains(entry));
        next
    }

    /// What a broker that starts from this state at `now` holds, once its dead letters have their route.
    pub(crate) fn facts(&self, now: u64) -> BTreeSet<Fact> {
        let mut state = self.clone();
        state.disconnect();
        state.expire(now);
        let mut facts: BTreeSet<_> = self.queues.iter().copied().map(Fact::Queue).collect();
        facts.extend(self.bindings.iter().map(|&(queue, key)| Fact::Binding(queue, key)));
        facts.extend(self.has(Right::Bind).then_some(Fact::BindGrant));
        for (entry, place) in state.entries {
            facts.insert(Fact::Exists(entry));
            facts.extend((place != Place::Ready).then_some(Fact::Dead(entry)));
        }
        facts
    }

    fn move_all(&mut self, to: Place, is_moved: impl Fn(&Entry, Place) -> bool) -> usize {
        self.entries.iter_mut().filter(|(entry, at)| is_moved(entry, **at)).map(|(_, at)| *at = to).count()
    }
}
