//! A bounded number of connections, of which the idle ones make room for newcomers.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use wardmq_sasl::network_of;

/// The connections of one listener, which end when this is dropped. Each has a slot, which is idle unless it is [held](Slot::hold).
///
/// When all are taken, a newcomer gets the slot that has been idle longest in the network that has the most idle
/// ones. So one machine cannot keep others out, however many sockets it opens.
pub struct ConnectionSlots {
    shared: Arc<Shared>,
    capacity: usize,
    grace: Duration,
    tasks: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// A slot has become free or idle.
    changed: Notify,
}

/// Since when a slot is idle, and its id.
type Idle = (Instant, u64);

#[derive(Default)]
struct State {
    next_id: u64,
    occupants: HashMap<u64, Occupant>,
    idle: HashMap<IpAddr, BTreeSet<Idle>>,
    /// Each network by its number of idle slots and then by the oldest of them. The last has to give way.
    ranking: BTreeSet<(usize, Reverse<Idle>, IpAddr)>,
}

struct Occupant {
    network: IpAddr,
    holds: usize,
    idle_since: Instant,
    /// Dropping it is the signal.
    _evicted: watch::Sender<()>,
}

impl State {
    fn edit_idle(&mut self, network: IpAddr, edit: impl FnOnce(&mut BTreeSet<Idle>) -> bool) {
        let rank = |idle: &BTreeSet<Idle>| Some((idle.len(), Reverse(*idle.first()?), network));
        let mut idle = self.idle.remove(&network).unwrap_or_default();
        if let Some(before) = rank(&idle) {
            self.ranking.remove(&before);
        }
        edit(&mut idle);
        if let Some(after) = rank(&idle) {
            self.ranking.insert(after);
            self.idle.insert(network, idle);
        }
    }

    fn insert(&mut self, id: u64, occupant: Occupant) {
        if occupant.holds == 0 {
            self.edit_idle(occupant.network, |idle| idle.insert((occupant.idle_since, id)));
        }
        self.occupants.insert(id, occupant);
    }

    fn remove(&mut self, id: u64) -> Option<Occupant> {
        let occupant = self.occupants.remove(&id)?;
        self.edit_idle(occupant.network, |idle| idle.remove(&(occupant.idle_since, id)));
        Some(occupant)
    }
}

impl ConnectionSlots {
    /// A slot is safe for `grace` after it has become idle, so that a burst of clients waits rather than fails. That
    /// does not hold against a newcomer whose own network has less than half as many idle slots.
    pub fn new(capacity: usize, grace: Duration) -> Self {
        Self { shared: Arc::default(), capacity: capacity.max(1), grace, tasks: JoinSet::new() }
    }

    /// Waits for a slot for the client at `address`, then serves it in a task that ends if the slot is taken over.
    pub async fn admit<F>(&mut self, address: IpAddr, serve: impl FnOnce(Slot) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let slot = self.enter(address).await;
        self.serve_in(slot, address, serve).await;
    }

    pub(crate) async fn serve_in<F>(&mut self, slot: Slot, address: IpAddr, serve: impl FnOnce(Slot) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        while self.tasks.try_join_next().is_some() {}
        // Whoever gave way keeps a descriptor until their task has ended.
        while self.tasks.len() >= self.capacity {
            self.tasks.join_next().await;
        }
        // Boxed, since a task is copied several times on its way in and out, and a login is a large future.
        let connection = Box::pin(serve(slot.clone()));
        self.tasks.spawn(async move {
            if slot.occupy(connection).await.is_none() {
                tracing::debug!(%address, "dropped an idle connection to make room");
            }
        });
    }

    async fn enter(&self, address: IpAddr) -> Slot {
        loop {
            let changed = self.changed();
            match self.try_take(network_of(address), true) {
                Ok(slot) => return slot,
                Err(Some(room_at)) => _ = timeout_at(room_at, changed).await,
                Err(None) => changed.await,
            }
        }
    }

    /// Ready once a slot has become free or idle.
    pub(crate) fn changed(&self) -> Notified<'_> {
        self.shared.changed.notified()
    }

    /// Fails with the time at which a slot can be taken over, if any is idle. Unless it `may_push`, that is never
    /// before the end of the slot's grace.
    pub(crate) fn try_take(&self, network: IpAddr, may_push: bool) -> Result<Slot, Option<Instant>> {
        let (mut state, now) = (self.shared.state.lock(), Instant::now());
        if state.occupants.len() >= self.capacity {
            let &(most, Reverse((since, id)), _) = state.ranking.last().ok_or(None)?;
            let own = state.idle.get(&network).map_or(0, BTreeSet::len);
            if now < since + self.grace && (!may_push || most <= 2 * (own + 1)) {
                return Err(Some(since + self.grace));
            }
            state.remove(id);
        }
        state.next_id += 1;
        let (id, (sender, evicted)) = (state.next_id, watch::channel(()));
        state.insert(id, Occupant { network, holds: 0, idle_since: now, _evicted: sender });
        Ok(Slot(Arc::new(Ticket { shared: Arc::clone(&self.shared), id, evicted })))
    }
}

/// One connection's slot, which is free again once all clones and holds are dropped.
#[derive(Clone, Debug)]
pub struct Slot(Arc<Ticket>);

#[derive(derive_more::Debug)]
#[debug("Ticket({id})")]
struct Ticket {
    shared: Arc<Shared>,
    id: u64,
    evicted: watch::Receiver<()>,
}

/// Keeps a slot from being taken over until it is dropped.
#[derive(Debug)]
pub struct SlotHold(Slot);

impl Slot {
    /// Runs `work`, unless the slot is taken over first.
    async fn occupy<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut evicted = self.0.evicted.clone();
        tokio::select! {
            biased;
            _ = evicted.changed() => None,
            result = work => Some(result),
        }
    }

    /// Counts it against another address, such as the one in a PROXY header.
    pub fn move_to(&self, address: IpAddr) {
        self.edit(|occupant| occupant.network = network_of(address));
    }

    /// Marks it as busy for someone who has logged in.
    pub fn hold(&self) -> SlotHold {
        self.edit(|occupant| occupant.holds += 1);
        SlotHold(self.clone())
    }

    fn edit(&self, change: impl FnOnce(&mut Occupant)) {
        let Ticket { shared, id, .. } = &*self.0;
        let mut state = shared.state.lock();
        if let Some(mut occupant) = state.remove(*id) {
            change(&mut occupant);
            state.insert(*id, occupant);
        }
        drop(state);
        shared.changed.notify_waiters();
    }
}

impl Drop for SlotHold {
    fn drop(&mut self) {
        self.0.edit(|occupant| (occupant.holds, occupant.idle_since) = (occupant.holds - 1, Instant::now()));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.shared.state.lock().remove(self.id);
        self.shared.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    fn enter(slots: &ConnectionSlots, address: &str) -> Option<Slot> {
        slots.try_take(network_of(address.parse().unwrap()), true).ok()
    }

    async fn is_evicted(slot: &Slot) -> bool {
        slot.occupy(async {}).await.is_none()
    }

    #[tokio::test]
    async fn the_network_with_the_most_places_gives_way_at_once_but_not_to_itself() {
        let slots = ConnectionSlots::new(4, LONG);
        let [modest, first, second, _third] =
            ["192.0.2.1", "2001:db8::1", "2001:db8::2", "2001:db8::3"].map(|address| enter(&slots, address).unwrap());
        assert!(enter(&slots, "2001:db8::4").is_none());
        let _newcomer = enter(&slots, "192.0.2.2").unwrap();
        assert_eq!(
            [is_evicted(&modest).await, is_evicted(&first).await, is_evicted(&second).await],
            [false, true, false]
        );
        assert!(enter(&slots, "192.0.2.3").is_none());
    }

    #[tokio::test]
    async fn a_held_place_is_kept_even_after_its_connection_has_gone() {
        let slots = ConnectionSlots::new(1, Duration::ZERO);
        let hold = enter(&slots, "192.0.2.1").unwrap().hold();
        assert!(enter(&slots, "192.0.2.2").is_none());
        let (idle, ()) = tokio::join!(slots.enter("192.0.2.2".parse().unwrap()), async { drop(hold) });
        drop(idle.hold());
        drop(enter(&slots, "192.0.2.2").unwrap());
        assert!(is_evicted(&idle).await);
        let state = slots.shared.state.lock();
        assert!(state.occupants.is_empty() && state.idle.is_empty() && state.ranking.is_empty());
    }
}
