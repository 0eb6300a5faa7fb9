//! One batch of a queue's dead letters: each goes to its targets, is parked, or is dropped for want of a target.
//!
//! With at-least-once dead-lettering none is dropped: one without a target is parked, and one with a full target waits.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use wardmq_message_store::{Error, Log, Txn};
use wardmq_protocol::Properties;

use super::batch::{Batch, WhenFull};
use super::crowding::is_crowded;
use super::death_history::{Death, would_circle};
use super::router::{Closed, Destination, Router};
use crate::catalog;
use crate::controls::NamedRoute;
use crate::message::{Envelope, Routable, Traits};
use crate::queue::{Bundle, Followup, Letter, ParkedLetter, Queue};
use crate::turn::{Turn, lacks_room_for};

/// For looking a target up in a letter's history.
const STEPS_PER_TARGET: usize = 8;

/// Where a queue's letters are parked. It is made at first need. The queue must not have been deleted.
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

/// Why the next letter cannot be sent on.
pub(super) enum Stopped {
    /// On the disk, or with the owner of its target.
    NoRoom,
    Unreadable(Error),
}

/// What has become of a letter.
#[derive(Clone, Copy)]
enum Fate {
    Sent,
    Parked,
    Dropped,
}

pub(super) struct Post<'a> {
    router: Router<'a>,
    queue: &'a Arc<Queue>,
    /// `None` once the policy that set it up is gone.
    route: Option<&'a NamedRoute>,
    now: u64,
    at_least_once: bool,
    batch: Batch,
    /// A letter that has to reach all its targets, though one of them may be full.
    doubtful: Batch,
    parked: Vec<ParkedLetter>,
    /// Where the staged letters are to be settled.
    sources: Vec<(Log, Range<u64>)>,
    properties: Vec<u8>,
    found: Vec<Destination>,
    /// How many letters have found a target, and how many are gone for want of one.
    pub(super) sent: u64,
    pub(super) dropped: u64,
}

impl<'a> Post<'a> {
    pub(super) fn new(router: Router<'a>, queue: &'a Arc<Queue>, route: Option<&'a NamedRoute>, now: u64) -> Self {
        let (batch, doubtful, parked, sources, properties, found, sent, dropped) = Default::default();
        let at_least_once = queue.config.load().at_least_once;
        Self {
            router,
            queue,
            route,
            now,
            at_least_once,
            batch,
            doubtful,
            parked,
            sources,
            properties,
            found,
            sent,
            dropped,
        }
    }

    /// Takes letters from the outbox for as long as the turn lasts.
    pub(super) fn stage_all(&mut self, turn: &mut Turn, followup: &mut Followup) -> Result<(), Stopped> {
        let (store, queue) = (&self.router.services.store, self.queue);
        while turn.takes_more(store) {
            let next = queue.lock(store, self.now).outbox().next(&queue.lanes).map_err(Stopped::Unreadable)?;
            let Some(bundle) = next else { break };
            self.spend_on_read(&bundle, turn);
            let (mut sent, mut outcome) = (0, Ok(()));
            for letter in bundle.letters() {
                let source = bundle.source.as_ref().map(|(log, first)| (log, first + u64::from(sent)));
                let staged = letter.map_or(Ok(Fate::Dropped), |letter| self.stage(letter, turn));
                outcome = staged.and_then(|fate| self.let_go(source, followup).map(|()| self.count(fate)));
                if outcome.is_err() {
                    break;
                }
                sent += 1;
                if !turn.takes_more(store) {
                    break;
                }
            }
            if sent < bundle.run.count() {
                queue.lock(store, self.now).outbox().put_back(store, bundle, sent);
                return outcome;
            }
        }
        Ok(())
    }

    fn count(&mut self, fate: Fate) {
        match fate {
            Fate::Sent => self.sent += 1,
            Fate::Dropped => self.dropped += 1,
            Fate::Parked => {}
        }
    }

    fn spend_on_read(&self, bundle: &Bundle, turn: &mut Turn) {
        let Some((log, first)) = &bundle.source else { return };
        match self.sources.last().filter(|(last, _)| last.id() == log.id()) {
            Some((_, seqs)) if seqs.end == *first => {}
            last => turn.spend_on_read(bundle.run.bytes(), last.map_or(0, |(_, seqs)| seqs.end.abs_diff(*first))),
        }
    }

    /// Has the letter that was staged last leave its source as it enters its targets.
    fn let_go(&mut self, source: Option<(&Log, u64)>, followup: &mut Followup) -> Result<(), Stopped> {
        if !self.doubtful.is_empty() {
            self.commit(followup);
            let settle = |txn: &mut Txn| source.into_iter().for_each(|(log, seq)| txn.settle(log, seq..seq + 1));
            let committed = self.doubtful.commit(self.router, self.now, WhenFull::CommitNothing, followup, settle);
            return if committed.met_full_queue { Err(Stopped::NoRoom) } else { Ok(()) };
        }
        match (source, self.sources.last_mut()) {
            (Some((log, seq)), Some((last, seqs))) if (last.id(), seqs.end) == (log.id(), seq) => seqs.end += 1,
            (Some((log, seq)), _) => self.sources.push((log.clone(), seq..seq + 1)),
            (None, _) => {}
        }
        Ok(())
    }

    fn stage(&mut self, letter: Letter, turn: &mut Turn) -> Result<Fate, Stopped> {
        if lacks_room_for(&self.router.services.store, self.queue.lane(0), letter.record, letter.body) {
            return Err(Stopped::NoRoom);
        }
        let before = self.batch.cost();
        let fate = match self.route_letter(letter, turn) {
            Ok(true) if self.found.is_empty() => Fate::Dropped,
            Ok(true) => Fate::Sent,
            Ok(false) => return Err(Stopped::NoRoom),
            // As in RabbitMQ, a target that does not exist takes nothing.
            Err(Closed::Missing) if !letter.was_refused && !self.at_least_once => Fate::Dropped,
            Err(Closed::Missing | Closed::Suspended) => Fate::Parked,
            Err(Closed::TooManySteps) => {
                let Queue { namespace, name, .. } = &**self.queue;
                tracing::warn!(?namespace, queue = ?name, "a dead letter waits: its routing takes too many steps");
                Fate::Parked
            }
        };
        let is_parked = matches!(fate, Fate::Parked);
        if is_parked {
            self.parked.push(Letter { was_refused: true, ..letter }.to_parked(&self.router.services.store, self.queue));
        }
        turn.spend_on_move(
            self.properties.len() + letter.record.len(),
            self.batch.cost() - before + usize::from(is_parked),
        );
        Ok(fate)
    }

    /// Returns whether its targets have room. What cannot be parsed counts as suspended, so that it is kept.
    fn route_letter(&mut self, letter: Letter, turn: &mut Turn) -> Result<bool, Closed> {
        let route = self.route.ok_or(Closed::Missing)?;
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
        self.router.follow(route, self.queue, &routable, turn, &mut self.found)?;
        turn.spend(STEPS_PER_TARGET * self.found.len());
        self.found.retain(|destination| match *destination {
            Destination::Queue(slot) => !would_circle(&properties, &self.router.topology.queue_at(slot).name),
            _ => destination.key_memory().is_none(),
        });
        if self.at_least_once && self.found.is_empty() {
            return Err(Closed::Missing);
        }
        let has_room = !is_crowded(self.router, self.router.topology.accounting.of_queue(self.queue.slot), &self.found);
        if has_room && !self.found.is_empty() {
            let may_refuse = |to: &Destination| matches!(*to, Destination::Queue(slot) if self.router.topology.queue_at(slot).config.load().refuses_when_full());
            let batch = if self.at_least_once && self.found.iter().any(may_refuse) {
                &mut self.doubtful
            } else {
                &mut self.batch
            };
            batch.push(self.router, &message, letter.body, Traits::of(&message, &properties), &self.found);
        }
        Ok(has_room)
    }

    pub(super) fn commit(&mut self, followup: &mut Followup) {
        let waiting_room = (!self.parked.is_empty()).then(|| {
            self.router.namespace.letters_wait.store(true, SeqCst);
            parked_log(self.router, self.queue, self.now)
        });
        self.batch.commit(self.router, self.now, WhenFull::TurnAway, followup, |txn| {
            if let Some(log) = &waiting_room {
                self.parked.drain(..).for_each(|letter| letter.append_to(txn, log));
            }
            self.sources.drain(..).for_each(|(log, seqs)| txn.settle(&log, seqs));
        });
    }
}
