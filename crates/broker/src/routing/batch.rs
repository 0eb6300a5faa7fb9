//! Routed messages on their way into queues: one allocation, one lock for each queue and one log record for all.
//!
//! A batch names queues by slot, so it must be committed or cleared before the topology is unlocked.

use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;
use wardmq_message_store::{Body, Lsn, Mark, Run, RunBuilder, Store, Txn};
use wardmq_protocol::Filler;

use super::router::{Destination, Router};
use super::sieve::Sieve;
use crate::message::{Envelope, Traits};
use crate::queue::{Followup, Locked, Parcel};
use crate::reply::Recipient;

/// Bounds the time for which one batch of publishes holds its locks, in appends and steps of routing.
const MAX_COST: usize = 16_384;
/// Looking a key up and remembering it, in the same unit.
const COST_OF_SIFTING: usize = 4;

#[derive(Default)]
pub(crate) struct Batch {
    records: RunBuilder,
    groups: Vec<Group>,
    destinations: Vec<Destination>,
    recipients: Vec<Recipient>,
    recipient_indices: HashMap<u64, u32>,
    cost: usize,
    /// Routing and appending one message is not held against the limit, or a wide fanout would never be batched.
    largest_charge: usize,
    /// The distinct queues, in the order in which they are locked.
    slots: Vec<u32>,
    /// Which group each full queue turned away, by index into `destinations`.
    turned_away: Vec<usize>,
    /// The same for where a group is a duplicate.
    repeated: Vec<usize>,
    /// The slot of the delayed-message exchange that its messages leave, if they do.
    released_by: Option<u32>,
    /// Its messages are moved, and not published again, so none is a duplicate.
    is_move: bool,
    /// The address of a body whose buffer is about to be handed over, and the group that waits for it.
    promised: Option<(usize, Option<usize>)>,
}

/// Neighbouring messages that go to the same places.
struct Group {
    /// Set once the next group starts, or the batch is committed.
    end: Mark,
    takes_more: bool,
    destinations: Range<usize>,
    traits: Traits,
    /// A queue may turn it away, so it holds one message, of this size.
    lone_size: Option<u64>,
    /// It may be a duplicate, so it holds one message. A dead letter never is: it has not been published again.
    is_sifted: bool,
    is_dead_letter: bool,
    /// A quota has kept it from some of its places.
    is_refused: bool,
    /// Its only message is a large one.
    body: Option<Body>,
}

/// Where all but the body of a message lies among the records.
pub(crate) struct Model {
    place: Range<usize>,
    /// The place of its routing key in its payload.
    pub(crate) key: Range<usize>,
}

/// What to do when a queue that refuses publishes is full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    TurnAway,
    CommitNothing,
}

/// What became of a batch of publishes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Committed {
    /// They are safe once the store has committed this.
    pub lsn: Lsn,
    /// Whether a full queue or a quota refused the last of them.
    pub met_full_queue: bool,
    /// Each message counts once for each queue that it was routed to.
    pub(crate) routed: u64,
}

impl Batch {
    pub(crate) fn released_by(exchange: u32) -> Self {
        Self { released_by: Some(exchange), ..Self::default() }
    }

    pub(crate) fn of_move() -> Self {
        Self { is_move: true, ..Self::default() }
    }

    /// Of the message that was pushed last.
    pub(crate) fn note_refusal(&mut self) {
        self.groups.last_mut().into_iter().for_each(|group| group.is_refused = true);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Whether to commit before adding more. A message that may be turned away ends its batch, so that it is the
    /// only one in doubt, and so that consumers can make room for the next.
    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        self.cost >= MAX_COST + 2 * self.largest_charge
            || self.groups.last().is_some_and(|group| group.lone_size.is_some())
    }

    pub(crate) fn cost(&self) -> usize {
        self.cost
    }

    pub(crate) fn charge(&mut self, cost: usize) {
        self.cost += cost;
        self.largest_charge = self.largest_charge.max(cost);
    }

    pub(crate) fn add_recipient(&mut self, recipient: Recipient) -> Destination {
        Destination::Reply(*self.recipient_indices.entry(recipient.id).or_insert_with(|| {
            self.recipients.push(recipient);
            self.recipients.len() as u32 - 1
        }))
    }

    /// `body` is the message's, if that lies apart already.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        router: Router,
        message: &Envelope,
        body: Option<&Body>,
        traits: Traits,
        to: &[Destination],
    ) {
        if body.is_some() || message.body.len() >= Body::SMALLEST {
            return self.push_large(router, message, body, traits, to);
        }
        let joins_last = self.groups.last().is_some_and(|last| {
            last.traits == traits
                && last.takes_more
                && last.is_dead_letter == message.dead_lettered
                && self.destinations[last.destinations.clone()] == *to
        });
        if !joins_last {
            self.start_group(router, message, message.body.len(), None, traits, to);
        }
        message.push_to(&mut self.records);
    }

    pub(crate) fn bytes(&self) -> usize {
        self.records.bytes()
    }

    /// The message that was pushed last, when the batch had `start` bytes, if others may follow it unchecked.
    #[inline]
    pub(crate) fn as_model(&self, start: usize, message: &Envelope) -> Option<Model> {
        self.groups.last()?.takes_more.then(|| {
            let place = start..self.records.bytes() - message.body.len();
            let key_end = place.len() - RunBuilder::FRAMING - message.properties.len();
            Model { place, key: key_end - message.routing_key.len()..key_end }
        })
    }

    /// Adds a message that goes to the same places, and differs only in its body and in a key of the same length.
    #[inline(always)]
    pub(crate) fn push_like(&mut self, model: &Model, key: &[u8], body: &[u8]) {
        let payload = self.records.push_copy(model.place.clone(), body.len() as u32, body);
        Filler::over(&mut payload[model.key.start..]).put_slice(key);
    }

    #[inline(never)]
    fn push_large(
        &mut self,
        router: Router,
        message: &Envelope,
        body: Option<&Body>,
        traits: Traits,
        to: &[Destination],
    ) {
        let size = body.map_or(message.body.len(), |body| body.size() as usize);
        let body = match &mut self.promised {
            Some((address, group @ None)) if *address == message.body.as_ptr().addr() => {
                *group = Some(self.groups.len());
                None
            }
            _ => Some(body.cloned().unwrap_or_else(|| router.services.store.new_body(message.body.to_vec()))),
        };
        self.start_group(router, message, size, body, traits, to);
        self.records.push(size as u32, |out| Envelope { body: &[], ..*message }.encode(out));
    }

    /// A message with this very body is not copied. [`Self::hand_over`] must follow it, before anything else.
    pub(crate) fn promise(&mut self, body: Option<&[u8]>) {
        self.promised = body.map(|body| (body.as_ptr().addr(), None));
    }

    pub(crate) fn hand_over(&mut self, store: &Store, body: &mut Option<Vec<u8>>) {
        if let Some((_, Some(group))) = self.promised.take() {
            self.groups[group].body = body.take().map(|bytes| store.new_body(bytes));
        }
    }

    fn end_group(&mut self) {
        self.groups.last_mut().into_iter().for_each(|last| last.end = self.records.mark());
    }

    #[inline(never)]
    fn start_group(
        &mut self,
        router: Router,
        message: &Envelope,
        size: usize,
        body: Option<Body>,
        traits: Traits,
        to: &[Destination],
    ) {
        let (mut may_refuse, mut is_sifted) = (false, false);
        for destination in to {
            if let Destination::Queue(slot) = *destination {
                let config = router.topology.queue_at(slot).config.load();
                may_refuse |= config.refuses_when_full();
                is_sifted |= config.deduplication.is_some();
            }
            is_sifted |= destination.key_memory().is_some();
        }
        is_sifted &= !message.dead_lettered && !self.is_move;
        let first = self.destinations.len();
        self.destinations.extend_from_slice(to);
        self.charge(to.len() * if is_sifted { COST_OF_SIFTING } else { 1 });
        self.end_group();
        self.groups.push(Group {
            end: Mark::default(),
            takes_more: !may_refuse && !is_sifted && body.is_none() && size < Body::SMALLEST,
            destinations: first..self.destinations.len(),
            traits,
            lone_size: may_refuse.then_some(size as u64),
            is_sifted,
            is_dead_letter: message.dead_lettered,
            is_refused: false,
            body,
        });
    }

    pub(crate) fn clear(&mut self) {
        self.records.clear();
        self.groups.clear();
        self.destinations.clear();
        self.recipients.clear();
        self.recipient_indices.clear();
        (self.cost, self.largest_charge) = (0, 0);
        self.slots.clear();
        self.turned_away.clear();
        self.repeated.clear();
    }

    /// Appends everything, in one atomic record with whatever `also` does, and hands it to consumers.
    pub(crate) fn commit(
        &mut self,
        router: Router,
        now: u64,
        when_full: WhenFull,
        followup: &mut Followup,
        also: impl FnOnce(&mut Txn),
    ) -> Committed {
        let Router { services, namespace, topology } = router;
        self.end_group();
        let run = (!self.is_empty()).then(|| self.records.finish(&services.store));
        self.slots.extend(self.destinations.iter().filter_map(|destination| match destination {
            Destination::Queue(slot) => Some(slot),
            _ => None,
        }));
        self.slots.sort_unstable();
        self.slots.dedup();
        let mut queues: SmallVec<[Locked; 4]> =
            self.slots.iter().map(|&slot| topology.queue_at(slot).lock(&services.store, now)).collect();
        let mut sieve = self.groups.iter().any(|it| it.is_sifted).then(|| Sieve::new(router, &self.destinations, now));
        run.iter().for_each(|run| self.find_refusals(router, run, &mut queues, &mut sieve));
        let met_full_queue = !self.turned_away.is_empty();
        if met_full_queue && when_full == WhenFull::CommitNothing {
            self.clear();
            return Committed { met_full_queue, ..Committed::default() };
        }

        let mut txn = services.store.begin();
        let (mut start, mut routed) = (Mark::default(), 0);
        for (group, run) in self.groups.iter().zip(run.iter().cycle()) {
            let messages = run.slice(std::mem::replace(&mut start, group.end), group.end).with_body(group.body.clone());
            for index in group.destinations.clone() {
                if matches!(self.destinations[index], Destination::Queue(_) | Destination::Reply(_)) {
                    routed += u64::from(messages.count());
                }
                match self.destinations[index] {
                    _ if group.is_sifted && self.repeated.binary_search(&index).is_ok() => {}
                    Destination::Keys(_) => {}
                    Destination::Queue(slot) if self.turned_away.binary_search(&index).is_ok() => {
                        queues[self.position(slot)].turn_away(&messages);
                    }
                    Destination::Queue(slot) => queues[self.position(slot)].append(&mut txn, &messages, group.traits),
                    Destination::Delay(slot) => {
                        if let Some(delay) = &topology.exchange_at(slot).0.delay {
                            txn.append(&delay.log, &messages, group.traits.persistent);
                        }
                    }
                    Destination::Reply(recipient) => {
                        let Recipient { id, channel, mailbox } = &self.recipients[recipient as usize];
                        // Asked again, since one message can name many addresses of the same connection.
                        if mailbox.takes_replies() {
                            mailbox.post(Parcel::Replies(*channel, *id, messages.clone()));
                        }
                    }
                }
            }
        }
        let met_duplicate = sieve.as_mut().is_some_and(|sieve| sieve.remember(&mut txn, &mut queues));
        also(&mut txn);
        let mut lsn = txn.commit();
        // A duplicate is as safe as the message that it repeats, which may not be committed yet.
        if met_duplicate {
            lsn = services.store.latest();
        }
        drop(sieve);

        queues.into_iter().for_each(|mut queue| queue.advance(followup));
        for destination in &self.destinations {
            if let Destination::Delay(slot) = *destination {
                let exchange = topology.exchange_at(slot).0;
                services.timers.release_at(namespace, exchange, now);
            }
        }
        self.clear();
        Committed { lsn, met_full_queue, routed }
    }

    fn position(&self, slot: u32) -> usize {
        self.slots.partition_point(|&other| other < slot)
    }

    /// Finds where each message is a duplicate, and which full queues turn it away.
    fn find_refusals(&mut self, router: Router, run: &Run, queues: &mut [Locked], sieve: &mut Option<Sieve>) {
        let (mut admitted, mut start) = (SmallVec::<[(u64, u64); 4]>::new(), Mark::default());
        let position = |slot| self.slots.partition_point(|&other| other < slot);
        for group in &self.groups {
            let from = std::mem::replace(&mut start, group.end);
            if !group.is_sifted && group.lone_size.is_none() {
                continue;
            }
            let mut sieve = sieve.as_mut().filter(|_| group.is_sifted);
            let (to, turned_away_before) = (&self.destinations[group.destinations.clone()], self.turned_away.len());
            let open = sieve.as_mut().map(|sieve| {
                let mut open = to.to_vec();
                run.slice(from, group.end).records().for_each(|it| sieve.sift(it, self.released_by, &mut open, queues));
                open
            });
            admitted.resize(queues.len(), (0, 0));
            for (index, destination) in group.destinations.clone().zip(to) {
                if open.as_ref().is_some_and(|open| open.binary_search(destination).is_err()) {
                    self.repeated.push(index);
                } else if let (Destination::Queue(slot), Some(size)) = (*destination, group.lone_size) {
                    let (queue, (count, bytes)) = (&queues[position(slot)], admitted[position(slot)]);
                    let has_room =
                        if group.is_dead_letter { Locked::has_room_for } else { Locked::has_room_to_publish };
                    if queue.config.refuses_when_full() && !has_room(queue, count + 1, bytes + size) {
                        self.turned_away.push(index);
                    } else {
                        admitted[position(slot)] = (count + 1, bytes + size);
                    }
                }
            }
            let Some(sieve) = sieve else { continue };
            let full = &self.turned_away[turned_away_before..];
            let is_kept = |place: &Destination| match *place {
                Destination::Queue(slot) => queues[position(slot)].would_keep(group.traits),
                Destination::Delay(slot) => group.traits.persistent && router.topology.exchange_at(slot).0.spec.durable,
                _ => false,
            };
            sieve.accept(|place| match place {
                Destination::Keys(_) => (full.is_empty() && !group.is_refused).then(|| to.iter().any(is_kept)),
                _ => full.iter().all(|&index| self.destinations[index] != place).then(|| is_kept(&place)),
            });
        }
    }
}
