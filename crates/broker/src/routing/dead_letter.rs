//! Sending dead letters on. A letter enters its target and leaves its source in one atomic record.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use wardmq_message_store::{Error, Log, Run};
use wardmq_protocol::Properties;

use super::batch::{Batch, WhenFull};
use super::death_history::{Death, would_circle};
use super::router::{Closed, Destination, Router};
use crate::catalog;
use crate::controls::NamedRoute;
use crate::message::{Envelope, Routable, Traits};
use crate::namespace::Namespace;
use crate::queue::{Dead, Followup, Letter, Outbox, Queue, Reason, seqs_of};
use crate::services::Services;

/// Bounds on what one turn sends on. The timer does the rest, as it must for queues that feed each other.
const ROUNDS: usize = 64;
const ROUND_COUNT: u32 = 1024;
const ROUND_BYTES: usize = 1 << 20;
const RETRY_READ_MS: u64 = 5_000;

/// Does what changes to queues have left to do. The caller holds no lock.
#[inline]
pub(crate) fn follow_up(services: &Services, namespace: &Arc<Namespace>, followup: Followup) {
    if !(followup.dead_letters.is_empty() && followup.timers.is_empty()) {
        work_off(services, namespace, followup);
    }
}

fn work_off(services: &Services, namespace: &Arc<Namespace>, mut followup: Followup) {
    let now = services.clock.now();
    for _ in 0..ROUNDS {
        let Some(queue) = followup.dead_letters.pop() else { break };
        send_on(services, namespace, &queue, now, &mut followup);
    }
    for queue in std::mem::take(&mut followup.dead_letters) {
        queue.lock(&services.store, now).wake_at(now, &mut followup);
    }
    services.timers.arm_queues(namespace, &mut followup);
}

/// Where a queue's letters wait. It is made at first need. The queue must not have been deleted.
pub(crate) fn parked_log(router: Router, queue: &Arc<Queue>, now: u64) -> Log {
    let store = &router.services.store;
    queue.lock(store, now).outbox().parked_or(|| {
        let mut txn = store.begin();
        let log = txn.create_log(queue.spec.is_stored());
        if queue.spec.is_stored() {
            let entry = catalog::parked_entry(queue.id, &log);
            txn.put(&entry.key, &entry.value);
        }
        txn.commit();
        router.topology.accounting.count_with_queue(queue.slot, &log);
        log
    })
}

/// Letters that have been read, and where they are to be settled.
struct Bundle {
    /// `None` for parked letters, which each carry their own.
    reason: Option<Reason>,
    run: Run,
    source: Option<(Log, Range<u64>)>,
}

impl Bundle {
    fn letters(&self) -> impl Iterator<Item = Letter<'_>> {
        self.run.records().filter_map(|record| match self.reason {
            Some(reason) => Some(Letter { reason, was_refused: false, record, body: self.run.body() }),
            None => Letter::unpark(record, self.run.body()),
        })
    }
}

fn send_on(services: &Services, namespace: &Arc<Namespace>, queue: &Arc<Queue>, now: u64, followup: &mut Followup) {
    let mut bundles = Vec::new();
    let gathered = {
        let mut locked = queue.lock(&services.store, now);
        if locked.is_deleted() || !locked.outbox().has_work() {
            return;
        }
        locked.outbox().in_hand = true;
        gather(queue, locked.outbox(), &mut bundles)
    };
    deliver(services, namespace, queue, &bundles, now, followup);
    let mut locked = queue.lock(&services.store, now);
    locked.outbox().in_hand = false;
    match gathered {
        Ok(()) if locked.outbox().has_work() => followup.add_dead_letters(queue),
        Ok(()) => {}
        Err(error) => {
            queue.log_unreadable(&error);
            locked.wake_at(now + RETRY_READ_MS, followup);
        }
    }
}

/// Takes one round's worth from the outbox, the letters that have waited first.
fn gather(queue: &Queue, outbox: &mut Outbox, bundles: &mut Vec<Bundle>) -> Result<(), Error> {
    let (mut count, mut bytes) = (0, 0);
    while count < ROUND_COUNT
        && bytes < ROUND_BYTES
        && let Some(bundle) =
            next_parked(outbox)?.map_or_else(|| next_pending(queue, outbox), |parked| Ok(Some(parked)))?
    {
        (count, bytes) = (count + bundle.run.count(), bytes + bundle.run.bytes());
        bundles.push(bundle);
    }
    Ok(())
}

fn next_parked(outbox: &mut Outbox) -> Result<Option<Bundle>, Error> {
    let Some(log) = outbox.parked().filter(|_| outbox.to_retry > 0).cloned() else { return Ok(None) };
    // If the log cannot be read, this pass ends, so that new letters do not wait behind it.
    let to_retry = std::mem::take(&mut outbox.to_retry);
    let Some(taken) = log.take(to_retry.min(ROUND_COUNT.into()) as u32, ROUND_BYTES)? else { return Ok(None) };
    outbox.to_retry = to_retry - u64::from(taken.run.count());
    Ok(Some(Bundle { reason: None, source: Some((log, seqs_of(&taken))), run: taken.run }))
}

fn next_pending(queue: &Queue, outbox: &mut Outbox) -> Result<Option<Bundle>, Error> {
    while let Some(Dead { reason, held, run }) = outbox.pop() {
        let source = |(priority, seqs)| (queue.lane(priority).clone(), seqs);
        if let Some(run) = run {
            return Ok(Some(Bundle { reason: Some(reason), run, source: held.map(source) }));
        }
        let Some((priority, seqs)) = held else { continue };
        let read = queue.lane(priority).read(seqs.start);
        let rest = seqs.start + u64::from(read.is_ok())..seqs.end;
        if !rest.is_empty() {
            outbox.push_front(Dead { reason, held: Some((priority, rest)), run: None });
        }
        if let Some(taken) = read? {
            let source = Some(source((priority, seqs.start..seqs.start + 1)));
            return Ok(Some(Bundle { reason: Some(reason), run: taken.run, source }));
        }
    }
    Ok(None)
}

fn deliver(
    services: &Services,
    namespace: &Arc<Namespace>,
    queue: &Arc<Queue>,
    bundles: &[Bundle],
    now: u64,
    followup: &mut Followup,
) {
    let topology = namespace.read();
    if !topology.has_queue(queue) {
        return;
    }
    let route = queue.controls.route.load_full();
    let route = route.as_deref().ok_or(Closed::Missing);
    let router = Router { services, namespace, topology: &topology };
    let mut post =
        Post { router, queue, route, now, batch: Batch::default(), properties: Vec::new(), found: Vec::new() };
    let mut parked = Vec::new();
    for letter in bundles.iter().flat_map(Bundle::letters) {
        match post.stage(letter) {
            Ok(()) => {}
            // As in RabbitMQ, a target that does not exist takes nothing.
            Err(Closed::Missing) if !letter.was_refused => {}
            Err(_) => parked.push(Letter { was_refused: true, ..letter }.to_parked(&services.store)),
        }
    }
    let waiting_room = (!parked.is_empty()).then(|| {
        namespace.letters_wait.store(true, SeqCst);
        parked_log(router, queue, now)
    });
    post.batch.commit(router, now, WhenFull::TurnAway, followup, |txn| {
        if let Some(log) = &waiting_room {
            parked.iter().for_each(|letter| letter.append_to(txn, log));
        }
        for (log, seqs) in bundles.iter().filter_map(|bundle| bundle.source.as_ref()) {
            txn.settle(log, seqs.clone());
        }
    });
}

struct Post<'a> {
    router: Router<'a>,
    queue: &'a Arc<Queue>,
    /// Missing once the policy that set it up is gone.
    route: Result<&'a NamedRoute, Closed>,
    now: u64,
    batch: Batch,
    properties: Vec<u8>,
    found: Vec<Destination>,
}

impl Post<'_> {
    /// What cannot be parsed counts as suspended, so that it is kept.
    fn stage(&mut self, letter: Letter) -> Result<(), Closed> {
        let route = self.route?;
        let message = Envelope::decode(letter.record).ok_or(Closed::Suspended)?;
        let original = Properties::parse(message.properties).map_err(|_| Closed::Suspended)?;
        let new_key = route.key.as_deref().map(str::as_bytes);
        let death = Death {
            queue: &self.queue.name,
            reason: letter.reason,
            now: self.router.services.clock.wall_ms(),
            rekeyed: new_key.is_some(),
        };
        self.properties.clear();
        death.record(&message, &original, &mut self.properties);
        let properties = Properties::parse(&self.properties).map_err(|_| Closed::Suspended)?;
        let message = Envelope {
            time: self.now,
            expiration: None,
            dead_lettered: true,
            exchange: route.exchange.as_bytes(),
            routing_key: new_key.unwrap_or(message.routing_key),
            blind_keys: if new_key.is_some() { &[] } else { message.blind_keys },
            properties: &self.properties,
            ..message
        };
        self.found.clear();
        let routable = Routable { keys: &message.keys(&properties), properties: &properties };
        self.router.follow(route, self.queue, &routable, &mut self.found)?;
        self.found.retain(|destination| match *destination {
            Destination::Queue(slot) => !would_circle(&properties, &self.router.topology.queue_at(slot).name),
            _ => true,
        });
        if !self.found.is_empty() {
            self.batch.push(self.router, &message, letter.body, Traits::of(&message, &properties), &self.found);
        }
        Ok(())
    }
}
