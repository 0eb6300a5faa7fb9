//! Acks, nacks and rejects: gathered over one read, then applied with one lock for each queue.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wardmq_protocol::{ChannelId, Connection as Wire, MethodId, Refusal};

use super::Session;
use super::channel::{Channel, Mode, not_open};
use super::unacked::{Span, Via};
use crate::inspect::Step;
use crate::queue::Outcome;
use crate::refuse;

/// Timeouts that fall this close together are noticed together, so a busy channel is not searched at each.
const ACK_CHECK_INTERVAL_MS: u64 = 250;

pub(super) struct Settlement {
    pub(super) span: Span,
    pub(super) outcome: Outcome,
    /// A transaction has stored it, leaving only the counts and the consumer's credit.
    pub(super) is_stored: bool,
}

impl Session {
    #[inline]
    pub(super) fn settle(&mut self, id: ChannelId, tag: u64, multiple: bool, outcome: Outcome) -> Result<(), Refusal> {
        let channel = self.channels.get_mut(&id).ok_or_else(not_open)?;
        let (settlements, uncommitted) = match &mut channel.mode {
            Mode::Transactional(transaction) => (&mut transaction.settlements, Some(&mut transaction.settled)),
            _ => (&mut self.settlements, None),
        };
        let before = channel.unacked.count();
        channel.unacked.take(tag, multiple, |span| {
            if !settlements.last_mut().is_some_and(|last| last.outcome == outcome && last.span.absorb(&span)) {
                settlements.push(Settlement { span, outcome, is_stored: false });
            }
        })?;
        if let Some(uncommitted) = uncommitted {
            *uncommitted += before - channel.unacked.count();
        }
        Ok(())
    }

    /// The caller holds no lock.
    pub(super) fn apply_settlements(&mut self) {
        let queue_id = |settlement: &Settlement| settlement.span.via.queue().id;
        self.settlements.sort_by_key(queue_id);
        for of_one_queue in self.settlements.chunk_by(|a, b| queue_id(a) == queue_id(b)) {
            let mut locked = of_one_queue[0].span.via.queue().lock(&self.core, self.now);
            let mut txn = self.core.store.begin();
            for Settlement { span, outcome, is_stored } in of_one_queue {
                if !is_stored {
                    locked.settle(&mut txn, span.priority, span.seqs.clone(), *outcome);
                }
                locked.queue.unacked.fetch_sub(span.count(), Relaxed);
                if *outcome == Outcome::Acked {
                    locked.queue.count(Step::Acked, span.count(), self.now);
                }
                if let Via::Consumer(consumer) = &span.via {
                    locked.resume(consumer.id, span.count());
                }
            }
            txn.commit();
            locked.advance(&mut self.followup);
        }
        // Only now, or the queue that was acked would always win the places back from the channel's other queues.
        for Settlement { span, .. } in self.settlements.drain(..) {
            if let Via::Consumer(consumer) = &span.via {
                consumer.refund_window(span.count());
            }
        }
        self.followup.run(&self.core, self.now);
    }

    /// Offers the room in a channel's window to its consumers, going on from the one that had the last offer.
    pub(super) fn share_out_window(&mut self, id: ChannelId) {
        let Some(Channel { consumers, window, last_offered, .. }) = self.channels.get_mut(&id) else { return };
        window.take_announcement();
        let last = last_offered.take().unwrap_or_default();
        let in_turn = consumers.range::<str, _>((Excluded(&*last), Unbounded));
        for (tag, consumer) in in_turn.chain(consumers.range::<str, _>((Unbounded, Included(&*last)))) {
            if !window.has_room() {
                break;
            }
            consumer.wake(&self.core, self.now, &mut self.followup);
            *last_offered = Some(Arc::clone(tag));
        }
        last_offered.get_or_insert(last);
    }

    /// Notes a delivery that the client has to acknowledge.
    pub(super) fn await_ack(&mut self, id: ChannelId, mut span: Span) {
        let queue = span.via.queue();
        queue.unacked.fetch_add(span.count(), Relaxed);
        let timeout =
            queue.config.load().consumer_timeout.or(self.core.settings.consumer_timeout.map(crate::clock::millis));
        span.times_out_at = timeout.map(|timeout| (self.now - self.held_ms).saturating_add(timeout));
        self.next_ack_timeout = self.next_ack_timeout.into_iter().chain(span.times_out_at).min();
        if let Some(channel) = self.channels.get_mut(&id) {
            channel.unacked.insert(span);
        }
    }

    pub(super) fn check_ack_timeouts(&mut self, wire: &mut Wire) {
        let now = self.now - self.held_ms;
        if self.next_ack_timeout.take_if(|at| *at <= now).is_none() {
            return;
        }
        let mut overdue = Vec::new();
        for (&id, channel) in &self.channels {
            match channel.held_spans().filter_map(|span| Some((span.times_out_at?, span))).min_by_key(|(at, _)| *at) {
                Some((at, span)) if at <= now => overdue.push((id, Arc::clone(&span.via.queue().name))),
                Some((at, _)) => {
                    let at = at.max(now + ACK_CHECK_INTERVAL_MS);
                    self.next_ack_timeout = Some(self.next_ack_timeout.map_or(at, |next| next.min(at)));
                }
                None => {}
            }
        }
        for (id, queue) in overdue {
            tracing::warn!(user = ?self.actor.name(), ?queue, "a consumer took too long to acknowledge");
            let why = format_args!("delivery acknowledgement on channel {id} timed out, for queue '{queue}'");
            self.refuse(wire, id, MethodId::NONE, &refuse::precondition(why));
        }
    }
}
