//! Consumers, and handing out what queues have dealt to them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use wardmq_access::{Permit, op};
use wardmq_message_store::{Body, Taken};
use wardmq_protocol::write::Content;
use wardmq_protocol::{Properties, Refusal, Table, Value};

use super::settling::{Held, Via};
use super::{Client, QueueRef};
use crate::activity::Event;
use crate::arguments::Arguments;
use crate::edit::Edit;
use crate::message::Envelope;
use crate::meter::Step;
use crate::queue::{Consumer, Dealt, Locked, OFFSET_HEADER, Outcome, Parcel, Queue, Reading, Subscription, seqs_of};
use crate::refuse;
use crate::services::Services;

pub(super) const DELIVERY_COUNT: &str = "x-delivery-count";
/// An estimate of the memory that a consumer takes, besides its tag.
const CONSUMER_BYTES: usize = 768;
/// A stream's takes this much more, and its filter so many times its size on the wire.
const READER_BYTES: usize = 256;
const FILTER_COPIES: usize = 8;

impl Client {
    /// Its messages arrive in the [mailbox](Self::mailbox). It holds at most `prefetch` unsettled ones; 0 is no limit.
    pub fn subscribe(
        &self,
        permit: &Permit<op::Consume, QueueRef>,
        subscription: Subscription,
        prefetch: u16,
        arguments: &Table,
    ) -> Result<Arc<Consumer>, Refusal> {
        let (Services { memory, clock, .. }, queue) = (&*self.services, self.redeem(permit)?);
        let (mut bytes, arguments) =
            (CONSUMER_BYTES + subscription.tag.len(), Arguments { table: arguments, of: queue });
        let reading = match queue.declared.is_stream() {
            true => Some(Reading::read(&arguments, &subscription, prefetch, &self.actor)?),
            false => Reading::refuse_any(&arguments).map(|()| None)?,
        };
        bytes += reading.as_ref().map_or(0, |_| READER_BYTES + FILTER_COPIES * arguments.table.as_bytes().len());
        let place_bytes = reading.as_ref().and_then(|reading| reading.name.as_ref()).map_or(0, |name| name.bytes());
        memory.check_room_for(&self.actor, bytes + place_bytes)?;
        let consumer = self.with_queue(queue, |locked| {
            locked.check_admits(&subscription)?;
            let id = self.services.next_id();
            let reader = reading.map(|reading| locked.open_reader(id, reading, clock.read(), memory)).transpose()?;
            let consumer = Arc::new(Consumer {
                id,
                client: self.id,
                queue: Arc::clone(queue),
                subscription,
                prefetch: prefetch.into(),
                mailbox: Arc::clone(&self.mailbox),
                reader: reader.map(|reader| Box::new(reader.into())),
            });
            locked.add_consumer(&consumer);
            Ok::<_, Refusal>(consumer)
        })?;
        self.consumers.lock().insert(consumer.id, (Arc::clone(&consumer), memory.charge(self.actor.subject(), bytes)));
        Ok(consumer)
    }

    /// Whether it may go on with a queue that it consumes from, or holds messages of.
    pub fn check_consume(&self, queue: &Arc<Queue>) -> Result<(), Refusal> {
        self.permit::<op::Consume, _>(queue).map(drop)
    }

    /// Changes a consumer's own limit.
    pub fn set_prefetch(&self, consumer: &Consumer, prefetch: u16) {
        self.with_queue(&consumer.queue, |locked| locked.set_prefetch(consumer, prefetch));
    }

    /// Puts a consumer back in line, now that its channel has room.
    pub fn wake(&self, consumer: &Consumer) {
        self.with_queue(&consumer.queue, |locked| locked.resume(consumer.id, 0));
    }

    /// Moves all parcels from the mailbox into `empty`, unless the client [is stale](Self::is_stale).
    #[inline]
    pub fn collect(&self, empty: &mut VecDeque<Parcel>) {
        while let Some(consumer) = self.mailbox.next_starved() {
            self.wake(&consumer);
        }
        self.mailbox.collect(empty, || !self.is_stale());
    }

    /// Shows each message of a delivery to `write`.
    #[inline]
    pub fn hand_out(&self, consumer: Arc<Consumer>, dealt: &Dealt, write: impl FnMut(&Content)) -> HandedOut {
        let no_ack = consumer.no_ack;
        self.hand_out_from(Via::Consumer(consumer), dealt, no_ack, write)
    }

    #[inline]
    pub(super) fn hand_out_from(
        &self,
        via: Via,
        dealt: &Dealt,
        no_ack: bool,
        write: impl FnMut(&Content),
    ) -> HandedOut {
        let (Dealt { level, taken }, queue, now) = (dealt, via.queue(), self.services.clock.now());
        let count = u64::from(taken.run.count());
        let (step, event) = match (&via, no_ack) {
            (Via::Consumer(_), false) => (Step::Delivered, Event::DeliveredManualAck),
            (Via::Consumer(_), true) => (Step::Delivered, Event::DeliveredAutoAck),
            (Via::Get(_), false) => (Step::Fetched, Event::FetchedManualAck),
            (Via::Get(_), true) => (Step::Fetched, Event::FetchedAutoAck),
        };
        queue.count(step, count, now);
        self.count(event, count);
        if taken.redelivered {
            queue.count(Step::Redelivered, count, now);
            self.count(Event::Redelivered, count);
        }
        let written = self.show(queue, taken, write);
        let body = taken.run.body().cloned();
        if no_ack && written.is_some() {
            let mut txn = self.services.store.begin();
            txn.settle(queue.lane(*level), seqs_of(taken));
            txn.commit();
            return HandedOut { held: None, body, written: Ok(()) };
        }
        queue.unacked.fetch_add(count, Relaxed);
        let held = Held { via, level: *level, seqs: seqs_of(taken) };
        HandedOut { held: Some(held), body, written: written.ok_or_else(refuse::garbled_message) }
    }

    /// Shows each message as a client gets it. `None` if one cannot be decoded.
    #[inline]
    pub(super) fn show(&self, queue: &Queue, taken: &Taken, mut write: impl FnMut(&Content)) -> Option<()> {
        // The header that the broker adds, its first value, and by how much that grows.
        let added = match taken.returns {
            _ if queue.declared.is_stream() => Some((OFFSET_HEADER, taken.first, 1)),
            1.. if queue.config.load().counts_deliveries() => Some((DELIVERY_COUNT, taken.returns.into(), 0)),
            _ => None,
        };
        let mut properties = Vec::new();
        (0..).zip(taken.run.records()).try_for_each(|(index, record)| {
            let message = Envelope::decode(record)?;
            self.accept_invitation(&message);
            let mut content = message.content(&taken.run);
            if let Some((name, first, step)) = added {
                properties.clear();
                let value = Value::I64((first + index * step).cast_signed());
                Properties::parse(message.properties).ok()?.encode_with_header(name, value, &mut properties);
                content.properties = &properties;
            }
            write(&content);
            Some(())
        })
    }

    /// Ends consumers and returns messages. Each queue does both under one hold of its lock, so that its next consumer
    /// gets the messages in their order.
    pub fn release(&self, consumers: Vec<Arc<Consumer>>, messages: Vec<Held>, outcome: Outcome) {
        let outcome = if self.is_relay { Outcome::Peeked } else { outcome };
        let mut by_queue = BTreeMap::<u64, (Arc<Queue>, Vec<Arc<Consumer>>, Vec<Held>)>::new();
        let of = |queue: &Arc<Queue>| (Arc::clone(queue), Vec::new(), Vec::new());
        for consumer in consumers {
            self.consumers.lock().remove(&consumer.id);
            by_queue.entry(consumer.queue.id).or_insert_with(|| of(&consumer.queue)).1.push(consumer);
        }
        for held in messages {
            by_queue.entry(held.queue().id).or_insert_with(|| of(held.queue())).2.push(held);
        }
        by_queue
            .into_values()
            .for_each(|(queue, consumers, messages)| self.release_from(&queue, &consumers, messages, outcome));
    }

    fn release_from(&self, queue: &Arc<Queue>, consumers: &[Arc<Consumer>], messages: Vec<Held>, outcome: Outcome) {
        queue.unacked.fetch_sub(messages.iter().map(Held::count).sum(), Relaxed);
        let was_last = self.with_queue(queue, |locked| {
            consumers.iter().for_each(|consumer| locked.remove_consumer(consumer));
            let mut txn = self.services.store.begin();
            for Held { via, level, seqs } in messages {
                locked.settle(&mut txn, via.consumer(), level, seqs, outcome);
            }
            txn.commit();
            !consumers.is_empty() && locked.consumer_count() == 0
        });
        // A restart is not the consumers' choice, so it must not cost them a durable queue.
        if was_last && queue.spec.auto_delete && !self.services.stopping.load(SeqCst) {
            let is_unused = |locked: &mut Locked| locked.consumer_count() == 0;
            Edit::tidy(&self.services, &self.namespace, |edit| edit.delete_queue_if(queue, is_unused));
        }
    }
}

/// What is left to do about messages that were handed out.
#[must_use]
pub struct HandedOut {
    /// The rest of the only message, if it is a large one.
    pub body: Option<Body>,
    /// The messages, unless they need no acknowledgement. The caller has to settle or release them.
    pub held: Option<Held>,
    /// An error if one of them could not be read.
    pub written: Result<(), Refusal>,
}
