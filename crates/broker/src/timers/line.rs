//! Members in the order in which they are due. Those due at one time go in the order in which they came.

use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::HashMap;

/// A time, and a ticket that breaks ties.
type Place = (u64, u64);

pub(super) struct Line<K, V> {
    order: BTreeMap<Place, K>,
    members: HashMap<K, (Place, V)>,
    tickets: u64,
}

impl<K, V> Default for Line<K, V> {
    fn default() -> Self {
        Self { order: BTreeMap::new(), members: HashMap::default(), tickets: 0 }
    }
}

impl<K: Clone + Eq + Hash, V> Line<K, V> {
    pub(super) fn first_due(&self) -> Option<u64> {
        self.order.first_key_value().map(|(&(at, _), _)| at)
    }

    /// A member that is due by `at` already keeps its place.
    pub(super) fn join(&mut self, key: K, at: u64, new: impl FnOnce() -> V) -> &mut V {
        self.tickets += 1;
        let wanted = (at, self.tickets);
        let (place, value) = self.members.entry(key.clone()).or_insert_with(|| (wanted, new()));
        if wanted <= *place {
            self.order.remove(&std::mem::replace(place, wanted));
            self.order.insert(wanted, key);
        }
        value
    }

    pub(super) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.members.get_mut(key).map(|(_, value)| value)
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        let (place, value) = self.members.remove(key)?;
        self.order.remove(&place);
        shrink_if_sparse(&mut self.members);
        Some(value)
    }

    pub(super) fn pop_due(&mut self, now: u64) -> Option<(K, V)> {
        let key = self.order.first_key_value().filter(|((at, _), _)| *at <= now)?.1.clone();
        self.remove(&key).map(|value| (key, value))
    }
}

pub(super) fn shrink_if_sparse<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    if map.capacity() > 64 + 8 * map.len() {
        map.shrink_to(2 * map.len());
    }
}
