//! Routed messages on their way into queues: one allocation, one lock for each queue and one log record for all.
//!
//! A batch names queues by slot, so it must be committed or cleared before the topology is unlocked.

use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;
use wardmq_message_store::{Body, Lsn, Mark, RunBuilder, Store, Txn};

use super::router::{Destination, Router};
use crate::message::{Envelope, Traits};
use crate::queue::{Followup, Locked, Parcel};
use crate::reply::Recipient;

/// Bounds the time for which one batch of publishes holds its locks, in appends and steps of routing.
const MAX_COST: usize = 16_384;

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
    /// The address of a body whose buffer is about to be handed over, and the group that waits for it.
    promised: Option<(usize, Option<usize>)>,
}

/// Neighbouring messages that go to the same places.
struct Group {
    end: Mark,
    destinations: Range<usize>,
    traits: Traits,
    /// A queue may turn it away, so it holds one message, of this size.
    lone_size: Option<u64>,
    /// Its only message is a large one.
    body: Option<Body>,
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
}

impl Batch {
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
        message.push_to(&mut self.records);
        let end = self.records.mark();
        if let Some(last) = self.groups.last_mut()
            && last.traits == traits
            && last.lone_size.is_none()
            && last.body.is_none()
            && self.destinations[last.destinations.clone()] == *to
        {
            last.end = end;
        } else {
            self.start_group(router, message.body.len(), None, traits, to);
        }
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
        self.records.push(size as u32, |out| Envelope { body: &[], ..*message }.encode(out));
        self.start_group(router, size, body, traits, to);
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

    fn start_group(&mut self, router: Router, size: usize, body: Option<Body>, traits: Traits, to: &[Destination]) {
        let may_refuse = |destination: &Destination| matches!(*destination, Destination::Queue(slot) if router.topology.queue_at(slot).config.load().refuses_when_full());
        let lone_size = to.iter().any(may_refuse).then_some(size as u64);
        let first = self.destinations.len();
        self.destinations.extend_from_slice(to);
        self.charge(to.len());
        self.groups.push(Group {
            end: self.records.mark(),
            destinations: first..self.destinations.len(),
            traits,
            lone_size,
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
        let run = (!self.is_empty()).then(|| self.records.finish(&services.store));
        self.slots.extend(self.destinations.iter().filter_map(|destination| match destination {
            Destination::Queue(slot) => Some(slot),
            _ => None,
        }));
        self.slots.sort_unstable();
        self.slots.dedup();
        let mut queues: SmallVec<[Locked; 4]> =
            self.slots.iter().map(|&slot| topology.queue_at(slot).lock(&services.store, now)).collect();
        self.find_full(&queues);
        let met_full_queue = !self.turned_away.is_empty();
        if met_full_queue && when_full == WhenFull::CommitNothing {
            self.clear();
            return Committed { lsn: Lsn::default(), met_full_queue };
        }

        let mut txn = services.store.begin();
        let mut start = Mark::default();
        for (group, run) in self.groups.iter().zip(run.iter().cycle()) {
            let messages = run.slice(std::mem::replace(&mut start, group.end), group.end).with_body(group.body.clone());
            for index in group.destinations.clone() {
                match self.destinations[index] {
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
        also(&mut txn);
        let lsn = txn.commit();

        queues.into_iter().for_each(|mut queue| queue.advance(followup));
        for destination in &self.destinations {
            if let Destination::Delay(slot) = *destination {
                let exchange = topology.exchange_at(slot).0;
                services.timers.release_at(namespace, exchange, now);
            }
        }
        self.clear();
        Committed { lsn, met_full_queue }
    }

    fn position(&self, slot: u32) -> usize {
        self.slots.partition_point(|&other| other < slot)
    }

    fn find_full(&mut self, queues: &[Locked]) {
        let mut admitted: SmallVec<[(u64, u64); 4]> = SmallVec::new();
        for group in &self.groups {
            let Some(size) = group.lone_size else { continue };
            admitted.resize(queues.len(), (0, 0));
            for index in group.destinations.clone() {
                let Destination::Queue(slot) = self.destinations[index] else { continue };
                let position = self.position(slot);
                let (queue, (count, bytes)) = (&queues[position], admitted[position]);
                if queue.config.refuses_when_full() && !queue.has_room_for(count + 1, bytes + size) {
                    self.turned_away.push(index);
                } else {
                    admitted[position] = (count + 1, bytes + size);
                }
            }
        }
    }
}
