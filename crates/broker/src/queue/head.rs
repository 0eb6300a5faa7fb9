//! What leaves from the front of a queue undelivered: expired, over its delivery limit, or over the length limits.
//!
//! Only fronts are looked at, so none of this needs the backlog in memory.

use std::sync::Arc;

use wardmq_message_store::Error;

use super::config::Overflow;
use super::letter::Reason;
use super::mailbox::Parcel;
use super::{Followup, Locked, Queue, seqs_of};
use crate::message::Envelope;

const STRETCH_COUNT: u32 = 4096;
const STRETCH_BYTES: usize = 256 << 10;
const RETRY_READ_MS: u64 = 5_000;
/// What one discarded stretch costs besides its bytes, so that many small ones also end a turn.
const STRETCH_OVERHEAD: usize = 512;

/// With so many dead letters pending, expired messages stay where they are unless a consumer has to get past them.
const PENDING_FOR_EXPIRY: u64 = 1024;
/// The same for those over a length limit, which a consumer would get if they stayed.
const PENDING_FOR_LENGTH: u64 = 1 << 18;

/// What one hold of the lock may discard.
pub(super) struct Budget {
    /// The timer does the rest.
    bytes: usize,
    /// The rest is done when dead letters have left.
    pending_letters: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { bytes: 1 << 20, pending_letters: u64::MAX }
    }
}

pub(super) enum Stop {
    OutOfBudget,
    LettersFirst,
    Unreadable(Error),
}

impl Stop {
    /// Whether the timer tries again.
    pub(super) fn is_retried(&self) -> bool {
        !matches!(self, Self::Unreadable(error) if error.is_damage())
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Unreadable(error)
    }
}

pub(super) struct Front {
    /// How many messages in a row may be delivered.
    pub(super) fit: u32,
    expires_at: u64,
}

impl Queue {
    pub(crate) fn log_unreadable(&self, error: &Error) {
        tracing::error!(namespace = ?self.namespace, queue = ?self.name, %error, "cannot read stored messages");
    }
}

impl Locked<'_> {
    pub(super) fn needs_vetting(&self) -> bool {
        let config = &self.config;
        self.state.has_expirations || config.message_ttl.is_some() || config.delivery_limit.is_some()
    }

    /// Discards until the lane starts with a message that lasts until `cutoff`, then counts up to `wanted` such.
    pub(super) fn clear_front(
        &mut self,
        priority: u8,
        cutoff: u64,
        wanted: u32,
        budget: &mut Budget,
    ) -> Result<Option<Front>, Stop> {
        let (queue, message_ttl) = (self.queue, self.config.message_ttl);
        let expiry = |record: &[u8]| {
            Envelope::decode(record).and_then(|message| message.expires_at(message_ttl)).unwrap_or(u64::MAX)
        };
        let mut look_at = wanted;
        while let Some(front) = queue.lane(priority).peek(look_at, STRETCH_BYTES)? {
            if self.config.delivery_limit.is_some_and(|limit| u64::from(front.returns) > limit) {
                self.discard(priority, front.run.count(), Reason::DeliveryLimit, budget)?;
                continue;
            }
            let mut expiries = front.run.records().map(expiry);
            let expires_at = expiries.next().unwrap_or(u64::MAX);
            if expires_at >= cutoff {
                let fit = 1 + expiries.take(wanted as usize - 1).take_while(|&at| at >= cutoff).count() as u32;
                return Ok(Some(Front { fit, expires_at }));
            }
            let expired = 1 + expiries.take_while(|&at| at < cutoff).count() as u32;
            self.discard(priority, expired, Reason::Expired, budget)?;
            look_at = look_at.saturating_mul(4).min(STRETCH_COUNT);
        }
        Ok(None)
    }

    fn discard(&mut self, priority: u8, count: u32, reason: Reason, budget: &mut Budget) -> Result<(), Stop> {
        if self.state.outbox.pending_count() >= budget.pending_letters {
            return Err(Stop::LettersFirst);
        }
        if budget.bytes == 0 {
            return Err(Stop::OutOfBudget);
        }
        if let Some(taken) = self.queue.lane(priority).take(count, STRETCH_BYTES)? {
            budget.bytes = budget.bytes.saturating_sub(taken.run.bytes() + STRETCH_OVERHEAD);
            let seqs = seqs_of(&taken);
            let mut txn = self.store.begin();
            self.bury(&mut txn, priority, seqs, Some(taken.run), reason);
            txn.commit();
            self.state.next_expiry = None;
        }
        Ok(())
    }

    /// Applies lifetimes and length limits to what no consumer took.
    pub(super) fn trim(&mut self, budget: &mut Budget, followup: &mut Followup) -> Result<(), Stop> {
        let is_too_long = |it: &Self| it.config.overflow == Overflow::DropHead && !it.has_room_for(0, 0);
        budget.pending_letters = if is_too_long(self) { PENDING_FOR_LENGTH } else { PENDING_FOR_EXPIRY };
        self.expire(budget, followup)?;
        if is_too_long(self) {
            self.drop_excess(budget)?;
            self.expire(budget, followup)?;
        }
        Ok(())
    }

    fn expire(&mut self, budget: &mut Budget, followup: &mut Followup) -> Result<(), Stop> {
        if !self.needs_vetting() {
            return Ok(());
        }
        let mut next = self.state.next_expiry.unwrap_or(0);
        if next <= self.now {
            next = u64::MAX;
            for priority in 0..=self.config.max_priority {
                if let Some(front) = self.clear_front(priority, self.now + 1, 1, budget)? {
                    next = next.min(front.expires_at);
                }
            }
            self.state.next_expiry = Some(next);
        }
        if next != u64::MAX {
            self.wake_at(next, followup);
        } else if self.queue.lanes.iter().all(|lane| lane.is_empty()) {
            self.state.has_expirations = false;
        }
        Ok(())
    }

    /// The front is what would be delivered next, so the highest priority goes first, as in RabbitMQ.
    fn drop_excess(&mut self, budget: &mut Budget) -> Result<(), Stop> {
        let queue = self.queue;
        for priority in (0..=self.config.max_priority).rev() {
            while queue.lane(priority).ready() > 0 && !self.has_room_for(0, 0) {
                let too_many = self.config.max_length.map_or(0, |max| queue.ready().saturating_sub(max));
                let count = match too_many {
                    0 => self.count_covering_excess_bytes(priority)?,
                    _ => too_many.min(STRETCH_COUNT.into()) as u32,
                };
                self.discard(priority, count, Reason::MaxLength, budget)?;
            }
        }
        Ok(())
    }

    fn count_covering_excess_bytes(&self, priority: u8) -> Result<u32, Stop> {
        let mut excess = self.config.max_bytes.map_or(0, |max| self.queue.ready_bytes().saturating_sub(max));
        let look_at = excess.clamp(1, STRETCH_COUNT.into()) as u32;
        let Some(front) = self.queue.lane(priority).peek(look_at, STRETCH_BYTES)? else { return Ok(1) };
        let needed = front.run.records().take_while(|record| {
            let is_needed = excess > 0;
            excess = excess.saturating_sub(Envelope::decode(record).map_or(0, |it| it.body_size(front.run.body())));
            is_needed
        });
        Ok(needed.count().max(1) as u32)
    }

    pub(super) fn retry_after(&mut self, stop: &Stop, followup: &mut Followup) {
        match stop {
            Stop::OutOfBudget => self.wake_at(self.now, followup),
            Stop::LettersFirst => {}
            Stop::Unreadable(error) => {
                self.queue.log_unreadable(error);
                if !error.is_damage() {
                    return self.wake_at(self.now + RETRY_READ_MS, followup);
                }
                for consumer in self.state.consumers.all() {
                    consumer.mailbox.post(Parcel::Unreadable(Arc::clone(consumer)));
                }
            }
        }
    }
}
