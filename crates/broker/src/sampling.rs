//! Taking the [history's](crate::history) samples, and reading them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wardmq_access::{Permit, Resource, op};

use crate::broker::Broker;
use crate::clock::millis;
use crate::history::{Chart, Past, Progress, Sample, Ticks, Tracks};
use crate::namespace::Namespace;
use crate::resource::{QueueOrExchange, ResourceRef};
use crate::services::Services;
use crate::topology::Topology;

/// Something that has a history. The first two make no decision: they are for a caller who may see all of it.
pub enum Charted<'a> {
    /// All the queues of a namespace, deleted ones included.
    Namespace(&'a str),
    /// A namespace's default exchange.
    DefaultExchange(&'a str),
    /// A queue or an exchange.
    Resource(Permit<op::Get, ResourceRef>),
}

/// The present tick, and the milliseconds until the next.
fn tick(Services { clock, settings, .. }: &Services) -> (u32, u64) {
    let (passed, interval) = (clock.now() - clock.at_start.broker_ms, millis(settings.history_interval).max(1));
    ((passed / interval) as u32, interval - passed % interval)
}

/// It never ends.
pub(crate) async fn keep_history(services: &Services) {
    loop {
        let (progress, namespaces, now) = (Arc::clone(&services.sampling), services.namespaces(), tick(services).0);
        // Very many busy queues take too long for a thread that serves connections.
        _ = tokio::task::spawn_blocking(move || sample(&progress, &namespaces, now)).await;
        tokio::time::sleep(Duration::from_millis(tick(services).1)).await;
    }
}

pub(crate) fn sample_if_due(services: &Services) {
    sample(&services.sampling, &services.namespaces(), tick(services).0);
}

fn sample(progress: &Mutex<Progress>, namespaces: &[Arc<Namespace>], tick: u32) {
    let mut progress = progress.lock();
    let Some(ticks) = progress.ticks_until(tick) else { return };
    for namespace in namespaces {
        let (queues, exchanges, traffic, default_exchange) = {
            let it = namespace.read();
            (it.stirred_queues.take(), it.stirred_exchanges.take(), it.meters.read(0), it.default_inflow.read())
        };
        let past: &mut Past = &mut namespace.past.lock();
        let slots = past.queues.slots_to_read(queues);
        progress.points += record(namespace, &mut past.queues, ticks, slots, Topology::queue_in);
        let slots = past.exchanges.slots_to_read(exchanges);
        progress.points += record(namespace, &mut past.exchanges, ticks, slots, Topology::exchange_in);
        past.record_whole(ticks, traffic, default_exchange);
    }
    progress.finish(ticks, &Vec::from_iter(namespaces.iter().map(|namespace| &namespace.past)));
}

/// Returns how many points it took.
fn record(
    namespace: &Namespace,
    tracks: &mut Tracks,
    ticks: Ticks,
    slots: Vec<u32>,
    find: fn(&Topology, u32) -> Option<QueueOrExchange>,
) -> usize {
    let mut points = 0;
    let record = |it: &Topology, slot| points += usize::from(tracks.record(ticks, slot, find(it, slot).as_ref()));
    namespace.visit(|_| slots, record);
    points
}

impl Broker {
    /// The sum of the histories of `parts`, oldest first. It may wait for a sample that is being taken.
    pub fn history<'a>(&self, parts: impl IntoIterator<Item = Charted<'a>>) -> Vec<Sample> {
        let Services { sampling, clock, settings, .. } = &*self.services;
        let Some(latest) = sampling.lock().latest else { return Vec::new() };
        let mut chart = Chart::until(latest);
        for part in parts {
            let name = match &part {
                Charted::Namespace(name) | Charted::DefaultExchange(name) => name,
                Charted::Resource(permit) => permit.target().namespace(),
            };
            let Some(namespace) = self.services.namespace(name) else { continue };
            let past = &namespace.past.lock();
            match &part {
                Charted::Namespace(_) => chart.add_whole(past),
                Charted::DefaultExchange(_) => chart.add_default_exchange(past),
                Charted::Resource(permit) => permit.target().existing().into_iter().for_each(|it| chart.add(past, it)),
            }
        }
        // A sample keeps its time from one answer to the next, unless the system's clock is set by seconds.
        let drift = clock.read().wall_lead_ms() - clock.at_start.wall_lead_ms();
        let lead = clock.at_start.wall_lead_ms() + drift / 1000 * 1000;
        chart.into_samples(clock.at_start.broker_ms.saturating_add_signed(lead), settings.history_interval)
    }
}
