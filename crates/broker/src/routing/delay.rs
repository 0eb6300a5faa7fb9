//! The `x-delayed-message` exchange: messages wait in a log of its own, and are routed when their time comes.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use wardmq_message_store::{Error, Log};
use wardmq_protocol::{Properties, Table, Value};

use super::batch::{Batch, WhenFull};
use super::crowding::is_crowded;
use super::router::{Closed, Destination, Router};
use crate::delayed::{Delayed, Due};
use crate::exchange::{Delay, Exchange};
use crate::message::{DELAY_HEADER, Envelope, Routable, Traits, requested_delay, with_headers};
use crate::namespace::Namespace;
use crate::queue::Followup;
use crate::services::Services;
use crate::timers::When;
use crate::turn::{RETRY_MS, Turn, lacks_room_for, may_move};

const RETRY_READ_MS: u64 = 5_000;

/// One turn of an exchange. Returns when it needs the next.
pub(crate) fn release_due(
    services: &Services,
    namespace: &Arc<Namespace>,
    exchange: &Exchange,
    now: u64,
    followup: &mut Followup,
) -> Option<When> {
    let Delay { log, due } = exchange.delay.as_ref()?;
    let (mut delayed, mut turn) = (due.lock(), Turn::default());
    let unreadable = |error: Error| {
        tracing::error!(namespace = ?exchange.namespace, exchange = ?exchange.name, %error, "cannot read delayed messages");
        Some(When::At(now + RETRY_READ_MS))
    };
    // With a turn of its own, so that a busy publisher cannot stop the release.
    if let Err(error) = delayed.note_arrivals(log, &mut Turn::default()) {
        return unreadable(error);
    }
    if may_move(&services.store) {
        if let Err(error) = delayed.prepare(log, &services.timers.slice_budget, now, &mut turn) {
            return unreadable(error);
        }
        let topology = namespace.read();
        if !topology.has_exchange(exchange) {
            return None;
        }
        let router = Router { services, namespace, topology: &topology };
        let release =
            Release { router, exchange, log, now, turn, batch: Batch::released_by(exchange.slot), found: Vec::new() };
        if !release.hand_out(&mut delayed, followup) && log.ready() == 0 {
            return Some(When::At(now + RETRY_MS));
        }
    }
    match delayed.next_due() {
        _ if log.ready() > 0 => Some(When::At(now)),
        Some(due) if due <= now && !may_move(&services.store) => Some(When::ThereIsRoom),
        _ if delayed.peek().is_some_and(|next| lacks_room_for(&services.store, log, next.record, next.body)) => {
            Some(When::At(now + RETRY_MS))
        }
        due => due.map(When::At),
    }
}

/// Offers the parked messages of a namespace to their exchanges again, since its routes have changed.
pub(crate) fn retry_parked_delays(services: &Services, namespace: &Arc<Namespace>, now: u64) {
    let delaying: Vec<_> = namespace.read().exchanges().filter(|exchange| exchange.delay.is_some()).cloned().collect();
    for exchange in delaying {
        if exchange.delay.as_ref().is_some_and(|delay| delay.due.lock().retry_parked()) {
            services.timers.release_at(namespace, &exchange, now);
        }
    }
}

struct Release<'a> {
    router: Router<'a>,
    exchange: &'a Exchange,
    log: &'a Log,
    now: u64,
    turn: Turn,
    batch: Batch,
    found: Vec<Destination>,
}

impl Release<'_> {
    /// Returns whether the targets had room.
    fn hand_out(mut self, delayed: &mut Delayed, followup: &mut Followup) -> bool {
        let (store, mut released, mut has_room) = (&self.router.services.store, Vec::new(), true);
        while self.turn.takes_more(store)
            && let Some(next) = delayed.peek().filter(|next| !lacks_room_for(store, self.log, next.record, next.body))
        {
            let before = self.batch.cost();
            let staged = self.stage(&next);
            if matches!(staged, Some(Ok(false))) {
                has_room = false;
                break;
            }
            let is_parked = matches!(staged, Some(Err(_)));
            self.turn.spend_on_move(next.record.len(), self.batch.cost() - before);
            if is_parked {
                self.router.namespace.letters_wait.store(true, SeqCst);
                let Exchange { namespace, name, .. } = self.exchange;
                tracing::warn!(?namespace, exchange = ?name, "a delayed message waits: its routing takes too many steps");
            } else {
                released.push(next.seq);
            }
            delayed.pass(is_parked);
        }
        released.sort_unstable();
        self.batch.commit(self.router, self.now, WhenFull::TurnAway, followup, |txn| {
            for neighbours in released.chunk_by(|a, b| a + 1 == *b) {
                txn.settle(self.log, neighbours[0]..neighbours[0] + neighbours.len() as u64);
            }
        });
        has_room
    }

    /// Returns whether its targets have room. The header's sign is turned, as RabbitMQ's plugin does, so that the
    /// message is not delayed again.
    fn stage(&mut self, due: &Due) -> Option<Result<bool, Closed>> {
        let message = Envelope::decode(due.record)?;
        let waited = Properties::parse(message.properties).ok()?;
        let (mut headers, turned) = (Table::default(), Value::I64(-requested_delay(&waited)?));
        for (name, value) in waited.headers()?.iter() {
            headers.push(name, if name == DELAY_HEADER.as_bytes() { turned } else { value });
        }
        let mut encoded = Vec::new();
        with_headers(&waited, &headers).encode(&mut encoded);
        let properties = Properties::parse(&encoded).ok()?;
        let message = Envelope { time: self.now, properties: &encoded, ..message };
        self.found.clear();
        let routable = Routable { keys: &message.keys(&properties), properties: &properties };
        let routed = self.router.release(self.exchange, &routable, &mut self.turn, &mut self.found);
        let owner = self.router.topology.accounting.of_exchange(self.exchange.slot);
        let routed = routed.map(|()| !is_crowded(self.router, owner, &self.found));
        if matches!(routed, Ok(true)) && !self.found.is_empty() {
            self.batch.push(self.router, &message, due.body, Traits::of(&message, &properties), &self.found);
        }
        Some(routed)
    }
}
