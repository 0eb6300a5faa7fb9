//! Acks, nacks and rejects: gathered over one read, then applied with one lock for each queue.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use wardmq_access::Resource;
use wardmq_broker::{HandedOut, Outcome, Settlement, refuse};
use wardmq_protocol::{ChannelId, Connection as Wire, MethodId, Refusal};

use super::Session;
use super::channel::{Channel, Channels, Mode, not_open};
use super::transaction::Transaction;
use super::unacked::Span;

/// Timeouts that fall this close together are noticed together, so a busy channel is not searched at each.
const ACK_CHECK_INTERVAL_MS: u64 = 250;

/// The time by which deliveries time out. It stands still while the connection is held back, and cannot send acks.
pub(super) struct AckClock {
    last_turn: u64,
    now: u64,
    /// No delivery times out before this.
    next_timeout: Option<u64>,
}

impl AckClock {
    pub(super) fn starting_at(now: u64) -> Self {
        Self { last_turn: now, now, next_timeout: None }
    }

    pub(super) fn move_to(&mut self, broker_time: u64, was_held_back: bool) {
        let passed = broker_time.saturating_sub(std::mem::replace(&mut self.last_turn, broker_time));
        self.now += if was_held_back { 0 } else { passed };
    }

    pub(super) fn until_next_timeout(&self) -> Option<u64> {
        self.next_timeout.map(|at| at.saturating_sub(self.now))
    }

    fn expect(&mut self, at: Option<u64>) {
        self.next_timeout = self.next_timeout.into_iter().chain(at).min();
    }
}

impl Channels {
    #[inline]
    pub(super) fn settle(&mut self, id: ChannelId, tag: u64, multiple: bool, outcome: Outcome) -> Result<(), Refusal> {
        let Channel { mode, unacked, .. } = self.open.get_mut(&id).ok_or_else(not_open)?;
        unacked.take(tag, multiple, |span| match mode {
            Mode::Transactional(Transaction { settlements, settled, .. }) => {
                *settled += span.count();
                if !settlements.last_mut().is_some_and(|last| last.1 == outcome && last.0.absorb(&span)) {
                    settlements.push((span, outcome));
                }
            }
            _ => {
                let extends = |last: &mut Settlement| last.outcome == outcome && last.held.absorb(&span.held);
                if !self.settlements.last_mut().is_some_and(extends) {
                    self.settlements.push(Settlement { held: span.held, outcome });
                }
            }
        })
    }
}

impl Session {
    pub(super) fn apply_settlements(&mut self) {
        self.client.settle(&mut self.channels.settlements);
    }

    /// Offers the room in a channel's window to its consumers, going on from the one that had the last offer.
    pub(super) fn share_out_window(&mut self, id: ChannelId) {
        let Some(Channel { consumers, window, last_offered, .. }) = self.channels.open.get_mut(&id) else { return };
        window.take_announcement();
        let last = last_offered.take().unwrap_or_default();
        let in_turn = consumers.range::<str, _>((Excluded(&*last), Unbounded));
        for (tag, consumer) in in_turn.chain(consumers.range::<str, _>((Unbounded, Included(&*last)))) {
            if !window.has_room() {
                break;
            }
            self.client.wake(consumer);
            *last_offered = Some(Arc::clone(tag));
        }
        last_offered.get_or_insert(last);
    }

    /// Notes what was handed out under the tags from `first_tag` on, if the client has to acknowledge it.
    #[inline]
    pub(super) fn await_ack(&mut self, id: ChannelId, first_tag: u64, handed_out: HandedOut) -> Result<(), Refusal> {
        if let Some(held) = handed_out.held {
            let times_out_at = self.client.ack_timeout(&held).map(|timeout| self.ack_clock.now.saturating_add(timeout));
            self.ack_clock.expect(times_out_at);
            self.channels.get(id)?.unacked.insert(Span { first_tag, held, times_out_at });
        }
        handed_out.written
    }

    pub(super) fn check_ack_timeouts(&mut self, wire: &mut Wire) {
        let now = self.ack_clock.now;
        if self.ack_clock.next_timeout.take_if(|at| *at <= now).is_none() {
            return;
        }
        let mut overdue = Vec::new();
        for (&id, channel) in &self.channels.open {
            match channel.held_spans().filter_map(|span| Some((span.times_out_at?, span))).min_by_key(|(at, _)| *at) {
                Some((at, span)) if at <= now => overdue.push((id, span.held.queue().name().to_owned())),
                Some((at, _)) => self.ack_clock.expect(Some(at.max(now + ACK_CHECK_INTERVAL_MS))),
                None => {}
            }
        }
        for (id, queue) in overdue {
            tracing::warn!(user = ?self.client.actor().name(), ?queue, "a consumer took too long to acknowledge");
            self.channels.open.get_mut(&id).into_iter().for_each(|channel| channel.has_timed_out = true);
            let why = format_args!("delivery acknowledgement on channel {id} timed out, for queue '{queue}'");
            self.refuse(wire, id, MethodId::NONE, &refuse::precondition(why));
        }
    }
}
