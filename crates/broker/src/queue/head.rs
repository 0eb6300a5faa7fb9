//! What leaves from the front of a queue undelivered: expired, over its delivery limit, or over the length limits.
//!
//! Only fronts are looked at, so none of this needs the backlog in memory.

use std::sync::Arc;

use wardmq_message_store::{Error, Taken};
use wardmq_protocol::Refusal;

use super::config::Overflow;
use super::letter::Reason;
use super::mailbox::Parcel;
use super::{Followup, Locked, Queue, seqs_of};
use crate::message::Envelope;
use crate::refuse;

pub(super) const STRETCH_COUNT: u32 = 4096;
pub(super) const STRETCH_BYTES: usize = 256 << 10;
const RETRY_READ_MS: u64 = 5_000;
/// What one discarded stretch costs besides its bytes, so that many small ones also end a turn.
const STRETCH_OVERHEAD: usize = 512;

/// With so many dead letters pending, expired messages stay where they are unless a consumer has to get past them.
const PENDING_FOR_EXPIRY: u64 = 1024;
/// The same for those over a length limit, which a consumer would get if they stayed.
const PENDING_FOR_LENGTH: u64 = 1 << 18;

/// What one hold of the lock may discard, or read in vain.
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

impl Budget {
    pub(super) fn check(&self) -> Result<(), Stop> {
        if self.bytes == 0 { Err(Stop::OutOfBudget) } else { Ok(()) }
    }

    pub(super) fn spend_on(&mut self, stretch_bytes: usize) {
        self.bytes = self.bytes.saturating_sub(stretch_bytes + STRETCH_OVERHEAD);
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

    /// Logs the cause, which the refusal does not tell.
    pub(crate) fn unreadable(&self, error: &Error) -> Refusal {
        self.log_unreadable(error);
        refuse::unreadable(self)
    }
}

impl Locked<'_> {
    pub(super) fn needs_vetting(&self) -> bool {
        let config = &self.config;
        self.state.has_expirations || config.message_ttl.is_some() || config.delivery_limit.is_some()
    }

    pub(super) fn expiry_of(&self, record: &[u8]) -> u64 {
        Envelope::decode(record).and_then(|message| message.expires_at(self.config.message_ttl)).unwrap_or(u64::MAX)
    }

    pub(super) fn is_over_delivery_limit(&self, returns: u32) -> bool {
        self.config.delivery_limit.is_some_and(|limit| u64::from(returns) > limit)
    }

    /// Discards until the lane starts with a message that lasts until `cutoff`, then counts up to `wanted` such.
    pub(super) fn clear_front(
        &mut self,
        level: u8,
        cutoff: u64,
        wanted: u32,
        budget: &mut Budget,
    ) -> Result<Option<Front>, Stop> {
        let (queue, mut look_at) = (self.queue, wanted);
        while let Some(front) = queue.lane(level).peek(look_at, STRETCH_BYTES)? {
            if self.is_over_delivery_limit(front.returns) {
                self.discard(level, front.run.count(), Reason::DeliveryLimit, budget)?;
                continue;
            }
            let mut expiries = front.run.records().map(|record| self.expiry_of(record));
            let expires_at = expiries.next().unwrap_or(u64::MAX);
            if expires_at >= cutoff {
                let fit = 1 + expiries.take(wanted as usize - 1).take_while(|&at| at >= cutoff).count() as u32;
                return Ok(Some(Front { fit, expires_at }));
            }
            let expired = 1 + expiries.take_while(|&at| at < cutoff).count() as u32;
            self.discard(level, expired, Reason::Expired, budget)?;
            look_at = look_at.saturating_mul(4).min(STRETCH_COUNT);
        }
        Ok(None)
    }

    fn discard(&mut self, level: u8, count: u32, reason: Reason, budget: &mut Budget) -> Result<(), Stop> {
        if self.state.outbox.pending_count() >= budget.pending_letters {
            return Err(Stop::LettersFirst);
        }
        budget.check()?;
        if let Some(taken) = self.queue.lane(level).take(count, STRETCH_BYTES)? {
            self.discard_taken(level, taken, reason, budget);
        }
        Ok(())
    }

    pub(super) fn discard_taken(&mut self, level: u8, taken: Taken, reason: Reason, budget: &mut Budget) {
        budget.spend_on(taken.run.bytes());
        self.bury(&mut self.store.begin(), level, seqs_of(&taken), Some(taken.run), reason);
        self.state.next_expiry = None;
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
            for (level, _) in self.queue.lanes.levels() {
                if let Some(front) = self.clear_front(level, self.now + 1, 1, budget)? {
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
        for (level, lane) in queue.lanes.levels() {
            while lane.ready() > 0 && !self.has_room_for(0, 0) {
                let too_many = self.config.max_length.map_or(0, |max| queue.ready().saturating_sub(max));
                let count = match too_many {
                    0 => self.count_covering_excess_bytes(level)?,
                    _ => too_many.min(STRETCH_COUNT.into()) as u32,
                };
                self.discard(level, count, Reason::MaxLength, budget)?;
            }
        }
        Ok(())
    }

    fn count_covering_excess_bytes(&self, level: u8) -> Result<u32, Stop> {
        let mut excess = self.config.max_bytes.map_or(0, |max| self.queue.ready_bytes().saturating_sub(max));
        let look_at = excess.clamp(1, STRETCH_COUNT.into()) as u32;
        let Some(front) = self.queue.lane(level).peek(look_at, STRETCH_BYTES)? else { return Ok(1) };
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
