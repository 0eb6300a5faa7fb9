//! Messages that a client holds, and what becomes of them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Client;
use crate::activity::Event;
use crate::clock::millis;
use crate::meter::Step;
use crate::queue::{Consumer, Followup, Outcome, Queue};

/// How a message was delivered.
#[derive(Clone)]
pub(super) enum Via {
    Consumer(Arc<Consumer>),
    Get(Arc<Queue>),
}

impl Via {
    #[inline]
    pub(super) fn queue(&self) -> &Arc<Queue> {
        match self {
            Self::Consumer(consumer) => &consumer.queue,
            Self::Get(queue) => queue,
        }
    }

    #[inline]
    pub(super) fn consumer(&self) -> Option<&Consumer> {
        if let Self::Consumer(consumer) = self { Some(consumer) } else { None }
    }

    #[inline]
    fn id(&self) -> u64 {
        match self {
            Self::Consumer(consumer) => consumer.id,
            Self::Get(queue) => queue.id,
        }
    }
}

/// Neighbouring messages that were delivered and are not settled. They themselves stay in the store.
#[derive(Clone)]
pub struct Held {
    pub(super) via: Via,
    pub(super) level: u8,
    pub(super) seqs: Range<u64>,
}

impl Held {
    /// Where they came from.
    #[inline]
    pub fn queue(&self) -> &Arc<Queue> {
        self.via.queue()
    }

    /// How many they are.
    #[inline]
    pub fn count(&self) -> u64 {
        self.seqs.end - self.seqs.start
    }

    /// Takes `next` in, if it carries on where these end.
    #[inline]
    pub fn absorb(&mut self, next: &Self) -> bool {
        let adjoins = self.seqs.end == next.seqs.start && (self.level, self.via.id()) == (next.level, next.via.id());
        if adjoins {
            self.seqs.end = next.seqs.end;
        }
        adjoins
    }

    /// Removes and returns the first `count`.
    #[inline]
    #[must_use]
    pub fn split_front(&mut self, count: u64) -> Self {
        let middle = self.seqs.start + count;
        Self { seqs: std::mem::replace(&mut self.seqs.start, middle)..middle, ..self.clone() }
    }
}

/// What is to become of some messages.
#[derive(Clone)]
pub struct Settlement {
    /// The messages.
    pub held: Held,
    /// Their fate.
    pub outcome: Outcome,
}

impl Client {
    /// For how many milliseconds they may stay unsettled, if there is a limit.
    #[inline]
    pub fn ack_timeout(&self, held: &Held) -> Option<u64> {
        held.queue()
            .config
            .load()
            .consumer_timeout
            .or(self.services.settings.consumer_timeout.map(millis))
            .filter(|_| !self.is_relay)
    }

    /// Empties the list, with one hold of each queue's lock.
    #[inline]
    pub fn settle(&self, settlements: &mut Vec<Settlement>) {
        if !settlements.is_empty() {
            self.settle_unless_stored(settlements, |_| false);
        }
    }

    /// Of what a transaction has stored, only the counts and the consumer's credit are left to settle.
    pub(super) fn settle_unless_stored(
        &self,
        settlements: &mut Vec<Settlement>,
        is_stored: impl Fn(&Settlement) -> bool,
    ) {
        let (store, now, mut followup) = (&self.services.store, self.services.clock.now(), Followup::default());
        let queue_id = |settlement: &Settlement| settlement.held.queue().id;
        settlements.sort_by_key(queue_id);
        for of_one_queue in settlements.chunk_by(|a, b| queue_id(a) == queue_id(b)) {
            let mut locked = of_one_queue[0].held.queue().lock(store, now);
            let mut txn = store.begin();
            for settlement @ Settlement { held, outcome } in of_one_queue {
                if is_stored(settlement) {
                    locked.note_gone(held.level, held.seqs.clone());
                } else {
                    locked.settle(&mut txn, held.via.consumer(), held.level, held.seqs.clone(), *outcome);
                }
                locked.queue.unacked.fetch_sub(held.count(), Relaxed);
                if *outcome == Outcome::Acked {
                    locked.queue.count(Step::Acked, held.count(), now);
                    self.count(Event::Acked, held.count());
                }
                if let Via::Consumer(consumer) = &held.via {
                    locked.resume(consumer.id, held.count());
                }
            }
            txn.commit();
            locked.advance(&mut followup);
        }
        // Only now, or the queue that was acked would always win the places back from the channel's other queues.
        for Settlement { held, .. } in settlements.drain(..) {
            if let Via::Consumer(consumer) = &held.via {
                consumer.refund_window(held.count());
            }
        }
        self.follow_up(followup);
    }
}
