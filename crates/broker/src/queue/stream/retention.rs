//! Removing a stream's oldest messages, by their age and by its size as a quota counts it.

use wardmq_message_store::{Gauge, Mark};

use crate::message::Envelope;
use crate::queue::head::{Budget, STRETCH_BYTES, STRETCH_COUNT, Stop};
use crate::queue::{Followup, Locked};

/// A stream may be this part over its size, up to so many bytes, so that not every publish has to read its front.
const SLACK: u64 = 16;
const MOST_SLACK_BYTES: u64 = 1 << 20;
/// For the same reason, ages are looked at no more often than this.
const INTERVAL_MS: u64 = 1000;
const RETRY_READ_MS: u64 = 60_000;

impl Locked<'_> {
    /// `end` is the end of what is committed. The rest stays, since no reader has had the chance to see it.
    pub(super) fn retain(&mut self, end: u64, followup: &mut Followup) {
        let (max_bytes, max_age) = (self.config.max_bytes, self.config.max_age);
        let Some(stream) = self.state.stream.as_ref().filter(|_| max_bytes.or(max_age).is_some()) else { return };
        let is_too_large = |max: u64| self.queue.lane(0).counted_bytes() > max + (max / SLACK).min(MOST_SLACK_BYTES);
        let mut next_look = self.state.next_expiry.unwrap_or(0);
        if next_look <= self.now || (!stream.is_trimming && max_bytes.is_some_and(is_too_large)) {
            let trimmed = self.remove_oldest(end);
            self.state.stream.iter_mut().for_each(|stream| stream.is_trimming = trimmed.is_err());
            next_look = trimmed.unwrap_or_else(|stop| match stop {
                Stop::Unreadable(error) => {
                    self.queue.log_unreadable(&error);
                    self.now + RETRY_READ_MS
                }
                _ => self.now,
            });
            self.state.next_expiry = Some(next_look);
        }
        if next_look != u64::MAX {
            self.wake_at(next_look, followup);
        }
    }

    /// Returns when to look again. The newest message stays whatever its size.
    fn remove_oldest(&mut self, end: u64) -> Result<u64, Stop> {
        let (log, mut budget) = (self.queue.lane(0), Budget::default());
        let (newest, soon) = (log.bounds().end.saturating_sub(1), self.now + INTERVAL_MS);
        while let Some(front) = log.browse(0..u64::MAX, STRETCH_COUNT, STRETCH_BYTES)? {
            let mut excess = self.config.max_bytes.map_or(0, |max| log.counted_bytes().saturating_sub(max));
            let (mut count, mut next_look) = (0, None);
            for (offset, record) in (front.first..).zip(front.run.records()) {
                let message = Envelope::decode(record).unwrap_or_default();
                let expires_at = self.config.max_age.map_or(u64::MAX, |age| message.time.saturating_add(age));
                let is_due = expires_at <= self.now || (excess > 0 && offset < newest);
                if !is_due || offset >= end {
                    next_look = Some(if is_due { soon } else { expires_at.max(soon) });
                    break;
                }
                let overhead = (record.len() - message.body.len()) as u64;
                excess = excess.saturating_sub(Gauge::size_of(message.body_size(front.run.body()), overhead));
                count += 1;
            }
            if count > 0 {
                let weight = front.run.advance(Mark::default(), count, usize::MAX).weight();
                self.store.begin().remove_front(log, count.into(), weight);
            }
            if let Some(next_look) = next_look {
                return Ok(next_look);
            }
            budget.spend_on(front.run.bytes());
            budget.check()?;
        }
        Ok(u64::MAX)
    }
}
